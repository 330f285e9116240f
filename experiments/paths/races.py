"""Whole fits beside the same fits in GPflow and GPyTorch, to the same held-out score.

A peer's time is that of its first step whose test MSLL is within `stopwatch.MARGIN` of ours. For one that stops
improving or runs out of time first, it is the time at which it stopped, as a lower bound; a note says when it had come
as near to its own best. The peers are told the family of kernels that our fit had to choose.
"""

import os
import pkgutil
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import mogp
from experiments.paths.bench import Bench
from experiments.paths.cases import Shape, simulate
from experiments.paths.timing import Timing, timed
from experiments.peers.peer import FEW_OUTPUTS
from experiments.peers.stopwatch import MARGIN, arrival, follow
from mogp import datasets, metrics

_SEED = 90_210  # which no default was chosen on
_NETWORK_SECONDS, _BASELINE_SECONDS = 30.0, 8.0  # that a peer may take


class Case(NamedTuple):
    name: str
    file: Path  # a split, which a peer's interpreter may have no means to make

    @classmethod
    def saved(cls, bench: Bench, name: object, split: datasets.Split) -> "Case":
        np.savez(file := bench.folder / "split.npz", *split)
        return cls(str(name), file)

    def load(self) -> datasets.Split:
        with np.load(self.file) as arrays:
            return datasets.Split(*arrays.values())


class Entry(NamedTuple):
    """A peer's class in `experiments.peers`, its settings, and those of our timings that it is set beside."""

    by: str
    peer: str
    settings: dict[str, Any]
    rivals: list[Timing]


def _msll(model: Any, split: datasets.Split) -> float:
    hides_cells = np.array_equal(split.X, split.X_test)
    prediction = model.impute(split.X, split.Y) if hides_cells else model.predict_distribution(split.X_test)
    return metrics.msll(split.Y_test, prediction.mean, prediction.variance, split.Y)


def fit_networks(case: Case) -> Iterator[Timing]:
    split = case.load()
    for turn in ("first", "second"):
        model = mogp.GPRN(4, progress=False)
        with timed(f"`GPRN(4).fit`, the {turn} in its process", case.name) as timing:
            model.fit(split.X, split.Y)
        yield timing.scored("MSLL", _msll(model, split))


def fit_baselines(case: Case, latents: int, rank: int) -> Iterator[Timing]:
    split = case.load()
    names = f"SLFM({latents})", f"LMC([{rank}, {rank}])", "IndependentGP()"
    for name, model in zip(names, (mogp.SLFM(latents), mogp.LMC([rank, rank]), mogp.IndependentGP()), strict=True):
        with timed(f"`{name}.fit`", case.name) as timing:
            model.set_params(progress=False).fit(split.X, split.Y)
        kernel = model.kernels_[0]
        timing.note = " + ".join(type(term).__name__ for term in getattr(kernel, "kernels", [kernel]))
        yield timing.scored("MSLL", _msll(model, split))


def fit_peers(case: Case, entries: list[Entry], most_seconds: float) -> Iterator[Timing]:
    split = case.load()
    for by, name, settings, rivals in entries:
        peer = pkgutil.resolve_name(f"experiments.peers.{name}")(**settings)
        with timed("", case.name, by) as whole:
            goal = min(ours.score for ours in rivals) - MARGIN
            steps = follow(peer, split.X, split.Y, partial(_msll, peer, split), most_seconds, goal=goal)
        best = min(step.score for step in steps)
        for ours in rivals:
            step, arrived = arrival(steps, ours.score)
            note = "goes on to beat our score" if best < goal else ""
            if not arrived and len(steps) > 1:
                step, note = steps[-1], f"near its best after {step.seconds:.2g} s"
            times = {"seconds": step.seconds, "cpu_seconds": step.cpu_seconds, "is_lower_bound": not arrived}
            yield replace(whole, operation=ours.operation, note=note, **times).scored("MSLL", best)


def _race(bench: Bench, case: Case, in_gpflow: list[Entry], in_gpytorch: list[Entry], seconds: float) -> None:
    most_seconds = 0.0 if bench.quick else seconds
    bench.run(fit_peers, case, in_gpflow, most_seconds)
    bench.run_peer(f"{__name__}:fit_peers", case, in_gpytorch, most_seconds)


def _race_network(bench: Bench, rows: int, outputs: int) -> None:
    """The LMCs have 32 latents, and are given the nodes' true lengthscale."""
    case = Case.saved(bench, f"Simulated, {rows:,} × {outputs:,}", datasets.simulate(rows, 200, outputs, seed=_SEED))
    if not (both := bench.run(fit_networks, case)):
        return
    first, lmc = both[:1], {"lengthscale": datasets.NODE_LENGTHSCALE}
    shared = {"kernel": "SquaredExponential"}
    single, sampled = shared | {"precision": "float32"}, {"most_outputs": 256}
    full_batch = lmc | {"batch_size": rows, "natural_rate": 1.0}
    # GPyTorch's own bound holds several arrays of 32 times the batch's cells, so a wide table needs small steps.
    library = full_batch if outputs <= 1000 else lmc | {"batch_size": 500, "natural_rate": 0.02, "learning_rate": 5e-4}
    in_gpflow = [
        Entry("GPflow LMC", "gpflow_sparse:SparseLMC", lmc, both),
        Entry("GPflow LMC, its closed-form start alone", "gpflow_sparse:SparseLMC", lmc | {"num_steps": 0}, first),
        Entry("GPflow `SGPR`", "gpflow_independent:SharedKernelGP", single, first),
        Entry("GPflow `SGPR`, kernel from 256 outputs", "gpflow_independent:SharedKernelGP", single | sampled, first),
    ]
    in_gpytorch = [
        Entry("GPyTorch LMC", "gpytorch_sparse:LibraryLMC", library, both),
        Entry("GPyTorch LMC, loss expanded by hand", "gpytorch_sparse:TorchLMC", full_batch, first),
        Entry("GPyTorch LMC, its closed-form start alone", "gpytorch_sparse:TorchLMC", lmc | {"num_steps": 0}, first),
    ]
    _race(bench, case, in_gpflow, in_gpytorch, _NETWORK_SECONDS)


def _same_models(library: str, ours: list[Timing], shape: tuple[int, ...], latents: int, rank: int) -> list[Entry]:
    """Exact for a few outputs. For many, the LMCs are variational, on every row if the rows are few."""
    (rows, outputs), prefix, (*mixed, independent) = shape, library.lower(), ours
    single = {"precision": "float32"} if library == "GPflow" else {}
    if outputs <= FEW_OUTPUTS:
        lmc, settings, alone, own_settings = "exact:ExactLMC", single | {"stretch": 0.5}, "OwnLevelsGP", {}
    else:
        lmc, settings = "sparse:SparseLMC", {"num_inducing": rows if rows < 300 else 100}
        alone, own_settings = "SharedKernelGP", single | {"most_outputs": 256}
        if library == "GPyTorch":
            lmc, settings = "sparse:TorchLMC", settings | {"batch_size": rows, "natural_rate": 0.8}
    entries = [
        Entry(library, f"{prefix}_{lmc}", settings | {"kernel": own.note, "ranks": ranks}, [own])
        for own, ranks in zip(mixed, ((1,) * latents, (rank, rank)), strict=True)
    ]
    own_settings |= {"kernel": independent.note}
    return [*entries, Entry(library, f"{prefix}_independent:{alone}", own_settings, [independent])]


def _race_baselines(bench: Bench, name: object, split: datasets.Split, latents: int, rank: int) -> None:
    case = Case.saved(bench, name, split)
    if ours := bench.run(fit_baselines, case, latents, rank):
        entries = [_same_models(library, ours, split.Y.shape, latents, rank) for library in ("GPflow", "GPyTorch")]
        _race(bench, case, *entries, _BASELINE_SECONDS)


def run(bench: Bench) -> None:
    from experiments import tasks  # needs pandas, which the peers' interpreter may lack

    for rows, outputs in [(120, 40)] if bench.quick else [(2000, 1000), (2000, 10_000)]:
        _race_network(bench, rows, outputs)
    small, large = Shape(180, 6, kernel="matern52", gaps="blocks"), Shape(5000, 700, latents=3)
    shapes = [(small._replace(rows=20), 2, 1)] if bench.quick else [(small, 4, 3), (large, 32, 16)]
    for shape, latents, rank in shapes:
        _race_baselines(bench, shape, simulate(shape), latents, rank)
    if os.environ.get("MOGP_DATA_DIR") and not bench.quick:
        for name, latents, rank in (("jura", 2, 2), ("sst_oisst", 16, 8)):
            _race_baselines(bench, f"`{name}`", tasks.load(name), latents, rank)
