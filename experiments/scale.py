"""Fit wide, long, gappy and long-form simulated tables, each in a fresh process, and report time, memory and scores.

Name the cases to run. Data are made beforehand, and take about 1 GB in a temporary folder. Peak memory is the whole
process's, libraries and Y included, except that a memory-mapped file's pages are not counted.
"""

import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

import mogp
from experiments.large_data import Network

_TEST_CELLS = 5_000_000


class Case(NamedTuple):
    rows: int  # for tasks, of each
    outputs: int
    form: str = "array"  # or "file", or "tasks"
    missing: float = 0.0


CASES = {
    "wide-100k": Case(500, 100_000),
    "short-1m": Case(100, 1_000_000),
    "long-1m": Case(1_000_000, 100, "file"),
    "complete": Case(2000, 5000),
    "scattered": Case(2000, 5000, missing=0.3),
    "tasks": Case(100, 5000, "tasks"),
}


def _write(case: Case, folder: Path) -> None:
    network = Network(case.outputs)
    if case.form == "tasks":
        tasks = [np.repeat(np.arange(case.outputs), count) for count in (10, case.rows)]
        inputs = [network.inputs(len(own)) for own in tasks]
        Y_test, Y = map(network.cells, inputs, tasks)
        np.save(folder / "Y.npy", Y)
        np.savez(folder / "rest.npz", X=inputs[1], X_test=inputs[0], Y_test=Y_test, tasks=tasks[1], test_tasks=tasks[0])
        return
    X_test = network.inputs(min(max(_TEST_CELLS // case.outputs, 10), 20_000))
    Y_test, X = network.table(X_test), network.inputs(case.rows)
    Y = network.table(X, folder / "Y.npy")
    if case.missing:
        Y[network.rng.random(Y.shape) < case.missing] = np.nan
    np.savez(folder / "rest.npz", X=X, X_test=X_test, Y_test=Y_test)


def _watch_memory(peak: list[int]) -> None:
    process = psutil.Process()
    while True:
        memory = process.memory_info()
        peak[1] = peak[1] or memory.shared  # the libraries' own files
        peak[0] = max(peak[0], memory.rss - memory.shared + peak[1])
        time.sleep(0.01)


def _measure(case: Case, folder: Path) -> dict[str, Any]:
    model, peak, rest = mogp.GPRN(4), [0, 0], np.load(folder / "rest.npz")
    threading.Thread(target=_watch_memory, args=(peak,), daemon=True).start()
    Y = folder / "Y.npy" if case.form == "file" else np.load(folder / "Y.npy")
    start = time.perf_counter()
    model.fit(rest["X"], Y, tasks=rest.get("tasks"))
    fitted = time.perf_counter()
    prediction = model.predict_distribution(rest["X_test"], tasks=rest.get("test_tasks"))
    mean, variance, seconds = prediction.mean, prediction.variance, time.perf_counter() - fitted
    row = {"fit_seconds": fitted - start, "predict_seconds": seconds, "peak_megabytes": peak[0] / 1e6}
    squares = np.square(mean - rest["Y_test"]) / variance
    return row | {"log_loss": np.mean(np.log(2 * np.pi * variance) + squares) / 2, "coverage": np.mean(squares < 3.84)}


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as pool:
            _write(CASES[name], Path(folder))
            print(name, pool.submit(_measure, CASES[name], Path(folder)).result(), flush=True)
