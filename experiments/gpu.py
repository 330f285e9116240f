"""Time whole fits and predictions on a GPU, beside a wide sweep's two products alone and GPyTorch's LMC.

`--device cpu:1` takes a GPU's path on a second logical CPU. The wide table takes 4 bytes a cell, twice with a peer.
"""

import argparse
import json
import signal
import subprocess
import tempfile
import time
import timeit
import traceback
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

import mogp
from experiments.large_data import Network
from experiments.options import positive_integer
from experiments.tasks import hides_cells
from experiments.trials import TRIALS
from mogp.datasets import Split
from mogp.linalg.devices import Placement, find_device

# Rows, outputs, rows to predict, and the share of the cells that are missing. The wide table's size is an option.
SIMULATED = {"gaps": (5000, 2000, 100, 0.3), "prediction": (2000, 1000, 100_000, 0.0)}


def _split(task: str, options: argparse.Namespace) -> Split:
    if task in TRIALS:
        return TRIALS[task](0)
    rows, outputs, test_rows, missing = SIMULATED.get(task, (options.rows, options.outputs, 100, 0.0))
    network = Network(outputs)
    X, X_test = network.inputs(rows), network.inputs(test_rows)
    Y, Y_test = (network.table(inputs).astype(np.float32) for inputs in (X, X_test))
    if missing:
        Y[network.rng.random(Y.shape) < missing] = np.nan
    return Split(X, Y, X_test, Y_test)


def _timed(name: str, work: Callable[[], Any], profiles: bool) -> tuple[Any, dict[str, float]]:
    """The profile samples this thread's stack, as tracing would slow Python alone. Run it with OMP_NUM_THREADS=1."""
    spent, clock, start = Counter[bool](), [time.process_time()], time.perf_counter()

    def sample(_: int, frame: Any) -> None:
        is_inside = any("/tensorflow/" in caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame))
        spent[is_inside] += time.process_time() - clock[0]
        clock[0] = time.process_time()

    signal.signal(signal.SIGPROF, sample)
    signal.setitimer(signal.ITIMER_PROF, 0.004 * profiles, 0.004)
    result = work()
    signal.setitimer(signal.ITIMER_PROF, 0)
    row = {f"{name}_seconds": time.perf_counter() - start}
    return result, row | ({f"{name}_cpu": spent.total(), f"{name}_in_tensorflow": spent[True]} if profiles else {})


def _product_seconds(shape: tuple[int, ...], features: int, device: str) -> float:
    with Placement.on(find_device(device, True)).entered():
        Y, design = tf.random.normal(shape), tf.random.normal((shape[0], features))
        return min(timeit.repeat(lambda: float((Y @ tf.matmul(Y, design, transpose_a=True))[0, 0]), number=1))


def _peers(split: Split, target: float, options: argparse.Namespace) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        for name in ("X", "Y", "X_test", "Y_test"):
            np.save(Path(folder, name), getattr(split, name))
        command = [options.peer_python, "-m", "experiments.peers.gpytorch_race", folder, f"--target={target}"]
        return json.loads(subprocess.check_output([*command, "--device", "cuda" if "gpu" in options.device else "cpu"]))


def _measure(task: str, options: argparse.Namespace) -> list[dict[str, Any]]:
    split, model = _split(task, options), mogp.GPRN(options.latents, device=options.device, progress=False)

    def moments() -> list[np.ndarray]:
        fills = hides_cells(split)
        prediction = model.impute(split.X, split.Y) if fills else model.predict_distribution(split.X_test)
        return [np.asarray(prediction.mean), np.asarray(prediction.variance)]

    row = {"method": f"mogp: {task}"} | _timed("fit", lambda: model.fit(split.X, split.Y), options.profile)[1]
    (mean, variance), times = _timed("predict", moments, options.profile)
    is_scored, sweeps = ~np.isnan(truth := np.asarray(split.Y_test)), model.history_.query("not is_trial")["seconds"]
    errors, variance = (truth - mean)[is_scored], variance[is_scored]
    row |= times | {"log_loss": 0.5 * np.mean(np.log(2 * np.pi * variance) + errors**2 / variance)}
    row |= {"sweeps": len(sweeps), "sweep_seconds": sweeps.min()}
    if task != "wide":
        return [row]
    features = sum(model._fitted.posterior.prior.sizes)
    row["share_of_product_rate"] = _product_seconds(split.Y.shape, features, options.device) / sweeps.min()
    return [row, *(_peers(split, row["log_loss"], options) if options.peer_python else ())]


def main(arguments: list[str] | None = None) -> None:
    parser, tasks = argparse.ArgumentParser(description=__doc__), ["wide", *SIMULATED, "series_100000"]
    parser.add_argument("--tasks", nargs="+", choices=["wide", *SIMULATED, *TRIALS], default=tasks)
    parser.add_argument("--rows", type=positive_integer, default=10_000)
    parser.add_argument("--outputs", type=positive_integer, default=100_000, help="more than 4,096")
    parser.add_argument("--latents", type=lambda text: text if text == "auto" else int(text), default=4)
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--profile", action="store_true", help="give the CPU seconds inside TensorFlow")
    parser.add_argument("--peer-python", help="a Python that has GPyTorch; without it the peer is not run")
    options = parser.parse_args(arguments)
    if options.device == "cpu:1":
        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    mogp.GPRN(1, solver="wide", device=options.device).fit(*mogp.datasets.simulate(50, 1, 4)[:2])  # loads the libraries
    rows = pd.DataFrame(row for task in options.tasks for row in _measure(task, options))
    print(rows.to_markdown(index=False, floatfmt=".4g"))


if __name__ == "__main__":
    main()
