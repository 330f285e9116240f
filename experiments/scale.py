"""Fit wide, long, gappy and long-form simulated tables, each in a fresh process, and report time, memory and scores.

Data are made beforehand, and take about 1 GB in a temporary folder. Peak memory is the whole process's, libraries and Y
included, except that a memory-mapped file's pages are not counted.
"""

import argparse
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
from experiments.report import markdown_table

_TEST_CELLS = 5_000_000


class Case(NamedTuple):
    rows: int  # for tasks, of each
    outputs: int
    form: str = "array"  # or "file", or "tasks"
    missing: float = 0.0
    used_rows: int | None = None
    precision: str = "auto"


CASES = {
    "wide-10k": Case(500, 10_000),
    "wide-100k": Case(500, 100_000),
    "short-100k": Case(100, 100_000),
    "short-1m": Case(100, 1_000_000),
    "long-50k": Case(1_000_000, 100, used_rows=50_000),
    "long-1m": Case(1_000_000, 100, "file"),
    "complete": Case(2000, 5000),
    "scattered": Case(2000, 5000, missing=0.3),
    "tasks": Case(100, 5000, "tasks"),
    "float64": Case(2000, 20_000, precision="float64"),
    "float32": Case(2000, 20_000, precision="float32"),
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
    Y_test, X = network.table(X_test), network.inputs(case.rows)[: case.used_rows]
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


def _product_seconds(rows: int, outputs: int, features: int, dtype: str) -> float:
    """The two products of a sweep, alone."""
    import tensorflow as tf

    Y, design, times = tf.ones((rows, outputs), dtype), tf.ones((rows, features), dtype), []
    for _ in range(3):
        start = time.perf_counter()
        tf.matmul(Y, tf.matmul(Y, design, transpose_a=True))
        times.append(time.perf_counter() - start)
    return min(times)


def _measure(case: Case, folder: Path, latents: int | str) -> dict[str, Any]:
    model, peak, rest = mogp.GPRN(latents, precision=case.precision), [0, 0], np.load(folder / "rest.npz")
    threading.Thread(target=_watch_memory, args=(peak,), daemon=True).start()
    Y = folder / "Y.npy" if case.form == "file" else np.load(folder / "Y.npy")
    start = time.perf_counter()
    model.fit(rest["X"], Y, tasks=rest.get("tasks"))
    fitted = time.perf_counter()
    prediction = model.predict_distribution(rest["X_test"], tasks=rest.get("test_tasks"))
    mean, variance, seconds = prediction.mean, prediction.variance, time.perf_counter() - fitted
    sweeps = model.history_.query("not is_trial")["seconds"]
    row = {
        "table_megabytes": (folder / "Y.npy").stat().st_size / 1e6,
        "peak_megabytes": peak[0] / 1e6,
        "fit_seconds": fitted - start,
    }
    row |= {"sweeps": len(sweeps), "sweep_seconds": sweeps.iloc[-1], "predict_seconds": seconds}
    squares = np.square(mean - rest["Y_test"]) / variance
    row |= {"log_loss": 0.5 * np.mean(np.log(2 * np.pi * variance) + squares), "coverage": np.mean(squares < 1.96**2)}
    if case.precision != "auto":
        features = sum(model._fitted.posterior.prior.sizes)
        row["product_seconds"] = _product_seconds(case.rows, case.outputs, features, case.precision)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--latents", type=lambda text: text if text == "auto" else int(text), default=4)
    options, rows = parser.parse_args(), []
    for name in options.cases:
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as pool:
            _write(CASES[name], Path(folder))
            rows.append({"task": name} | pool.submit(_measure, CASES[name], Path(folder), options.latents).result())
        print(rows[-1], file=sys.stderr)
    print(markdown_table(rows))


if __name__ == "__main__":
    main()
