"""Replay the programs of `experiments.gpu_export` through JAX's PJRT client, on its default device.

It checks them against the product's CPU results, fits a table made on the device, and times a plain matrix product and
GPyTorch's LMC there. It imports neither TensorFlow nor mogp.
"""

import argparse
import json
import os
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import backend

from experiments.gpu_report import SQUARE, fastest, log_loss, print_report

_AGREEMENT = 1e-8


@jax.jit
def _eigenbasis(gram: jax.Array) -> list[jax.Array]:
    """By the device's own solver, between the compiled programs, as in the product."""
    values, vectors = jnp.linalg.eigh(gram)
    return [jnp.maximum(values, 0.0), vectors[0]]


class Case:
    """Compiled programs, and the named groups of arrays on the device that they take and replace."""

    def __init__(self, folder: Path) -> None:
        self.facts, device = json.loads((folder / "case.json").read_text()), jax.devices()[0]
        self.start: dict[str, list[jax.Array]] = defaultdict(list)
        for key, values in np.load(folder / "groups.npz").items():
            self.start[key.split()[0]].append(jax.device_put(values, device))
        self.groups, clock, options = dict(self.start), time.perf_counter(), backend.get_compile_options(1, 1)
        self._programs = {
            name: device.client.compile_and_load((folder / f"{name}.mlir").read_text(), [device], options)
            for name in self.facts["calls"]
        }
        self.compile_seconds = time.perf_counter() - clock

    def take(self, tables: list[jax.Array]) -> None:
        """Standardised chunks of outputs."""
        squares = jax.jit(lambda Y: jnp.square(Y.astype(float)).sum(0))
        self.start["chunks"] = [part for Y in tables for part in (Y, squares(Y))]

    def run(self, name: str) -> None:
        call = self.facts["calls"][name]
        results = iter(self._programs[name].execute([own for group in call["takes"] for own in self.groups[group]]))
        self.groups |= {group: [next(results) for _ in range(count)] for group, count in call["makes"].items()}

    def _turn(self) -> None:
        self.run("gram")
        self.groups["basis"] = _eigenbasis(*self.groups["gram"])

    def sweep(self) -> float:
        """The bound, which is all that comes back to the host."""
        self._turn()
        self.run("weight_half")
        self.run("node_half")
        return float(self.groups["value"][0]) + float(self.groups["gain"][0])

    def fit(self, max_sweeps: int, enough: float) -> list[float]:
        self.groups, bounds = dict(self.start), [-np.inf]
        while len(bounds) <= max_sweeps and not (len(bounds) > 1 and bounds[-1] - bounds[-2] < enough):
            bounds.append(self.sweep())
        self._turn()
        self.run("weights")
        jax.block_until_ready(self.groups["weights"])
        return bounds[1:]

    def predict(self) -> list[jax.Array]:
        self.run("predict")
        return jax.block_until_ready(self.groups["prediction"])


def disagreement(case: Case) -> float:
    """The largest difference from the CPU in the bounds, means or variances, relative to the largest of each."""
    case.take(case.start["tables"])
    expected = case.start["expected"]
    actual = np.array(case.fit(len(expected[0]), -np.inf)), *case.predict()
    return float(np.max([abs(a - b).max() / abs(b).max() for a, b in zip(actual, expected, strict=True)]))


def _simulated(designs: list[jax.Array], count: int, key: jax.Array, dtype: str) -> list[jax.Array]:
    """More outputs of `experiments.large_data.Network`, at the training and test rows, standardised by the first."""
    keys = jax.random.split(key, 4)
    weights = jax.random.normal(keys[0], (designs[0].shape[1], count), np.float32)
    noise = 0.3 * jax.random.uniform(keys[1], (count,), np.float32, 0.5, 1.5)
    Y, Y_test = (
        (design @ weights + noise * jax.random.normal(own, (len(design), count), np.float32)).astype(dtype)
        for design, own in zip(designs, keys[2:], strict=True)
    )
    return [(own - Y.mean(0)) / Y.std(0) for own in (Y, Y_test)]


def _peers(case: Case, tables: tuple[jax.Array, ...], Y_test: jax.Array, target: float) -> list[dict[str, Any]]:
    import torch

    from experiments.peers.gpytorch_race import race

    (X, X_test), Y = map(torch.from_dlpack, case.start["inputs"]), torch.cat(list(map(torch.from_dlpack, tables)), 1)
    return race((X, Y), (X_test, torch.from_dlpack(Y_test)), target, str(Y.device))


def benchmark(case: Case, with_peer: bool) -> None:
    facts, designs = case.facts, case.start["designs"]
    N, P, R, dtype = len(designs[0]), sum(facts["sizes"]), facts["features"], facts["dtype"]
    parts = (_simulated(designs, count, jax.random.key(k), dtype) for k, count in enumerate(facts["sizes"]))
    tables, tests = zip(*parts, strict=True)
    case.take(list(tables))
    case.fit(1, 0.0)  # loads the device's libraries
    start = time.perf_counter()
    bounds = case.fit(facts["max_sweeps"], facts["tolerance"] * N * P)
    seconds, Y_test = time.perf_counter() - start, jnp.hstack(tests)
    row = {"method": "mogp, replayed", "log_loss": log_loss(Y_test, *case.predict()), "sweeps": len(bounds)}
    row |= {"fit_seconds": facts["sample_seconds"] + case.compile_seconds + seconds}
    row |= {"predict_seconds": fastest(case.predict), "sweep_seconds": fastest(case.sweep)}

    side, key = min(SQUARE, N), jax.random.key(0)
    square, design = (jax.random.normal(key, shape, dtype) for shape in ((side, side), (N, R)))
    two_products = jax.jit(lambda tables, design: sum(Y @ (Y.T @ design) for Y in tables))
    row["product_seconds"] = fastest(lambda: two_products(tables, design).block_until_ready())
    square_seconds = fastest(lambda: (square @ square).block_until_ready())
    peers = _peers(case, tables, Y_test, row["log_loss"]) if with_peer else []
    print_report([row, *peers], jax.devices()[0].device_kind, (N, P, R), side, square_seconds)
    print(
        f"mogp's fit is {facts['sample_seconds']:.2f} s for the sample, on the machine that exported it, "
        f"{case.compile_seconds:.2f} s of compiling and {seconds:.2f} s of sweeps here."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--no-peer", action="store_true", help="leave out GPyTorch")
    options = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # which leaves PyTorch some of the card
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")  # no TF32, as in the exported programs
    difference = disagreement(Case(options.folder / "check"))
    print(f"The replayed bounds and predictions differ from the CPU's by {difference:.1e}.")
    if not difference <= _AGREEMENT:
        raise SystemExit(f"That is more than {_AGREEMENT:g}, so nothing was timed.")
    benchmark(Case(options.folder / "benchmark"), not options.no_peer)


if __name__ == "__main__":
    main()
