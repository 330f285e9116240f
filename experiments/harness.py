"""Measures one method on one task in a fresh process, so that no run inherits another's traces or memory."""

import multiprocessing
import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from experiments import tasks
from experiments.methods import METHODS
from experiments.peers.peer import Peer
from experiments.peers.stopwatch import follow
from mogp import metrics
from mogp.datasets import Split

Measurements = dict[str, float]


def measure(task: str, method: str, num_simulated_outputs: int, repeats: int) -> Measurements:
    """The median of each measurement over `repeats` runs, made one after another."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    runs = []
    for repeat in range(repeats):
        print(f"Running {method} on {task} ({repeat + 1} of {repeats})", file=sys.stderr)
        with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as process:
            runs.append(process.submit(_measure_once, task, method, num_simulated_outputs).result())
    return pd.DataFrame(runs).median().to_dict()


def _measure_once(task: str, method: str, num_simulated_outputs: int) -> Measurements:
    split = tasks.load(task, num_simulated_outputs)
    import_module("gpflow")  # keeps TensorFlow's import out of the timing even if a method defers it
    return fit_and_score(task, split, METHODS[method].build(task))


def fit_and_score(task: str, split: Split, model: Any) -> Measurements:
    started = time.perf_counter()
    followed = _followed_fit(task, split, model) if isinstance(model, Peer) and tasks.hides_cells(split) else {}
    if not followed:
        model.fit(split.X, split.Y)
    fitted = time.perf_counter()
    prediction = _predict(model, split)
    mean, variance, (lower, upper) = prediction.mean, prediction.variance, prediction.interval(0.95)
    predicted = time.perf_counter()
    peak_memory = _peak_resident_megabytes()

    measurements = {
        "fit_seconds": fitted - started,
        "predict_seconds": predicted - fitted,
        "peak_megabytes": peak_memory,
        "msll": metrics.msll(split.Y_test, mean, variance, split.Y),
        "coverage": metrics.coverage(split.Y_test, lower, upper),
        **_errors(task, split, mean),
    }
    if hasattr(model, "history_"):
        measurements["joint_log_score"] = metrics.joint_log_score(split.Y_test, prediction)
        measurements["sweep_seconds"] = _median_sweep_seconds(model.history_)
    return measurements | followed


def _predict(model: Any, split: Split) -> Any:
    return model.impute(split.X, split.Y) if tasks.hides_cells(split) else model.predict_distribution(split.X_test)


def _errors(task: str, split: Split, mean: np.ndarray) -> Measurements:
    """SMSE, and last the error that the literature reports for this task where that is another one."""
    Y_test = split.Y_test
    errors = {"smse": metrics.smse(Y_test, mean, split.Y)}
    if task == "jura":
        errors["cadmium_mae"] = metrics.mae(np.exp(Y_test), np.exp(mean))
    elif task == "heat":
        errors["nrmse"] = float(np.linalg.norm(mean - Y_test) / np.linalg.norm(Y_test))
    elif task == "eeg":
        errors["smse_over_test_variance"] = metrics.smse(Y_test, mean, Y_train=Y_test)
    return errors


def _followed_fit(task: str, split: Split, peer: Peer) -> Measurements:
    """With when the task's own error first came within 3% of its best, as if the optimiser could see the test data."""

    def error() -> float:
        return list(_errors(task, split, _predict(peer, split).mean).values())[-1]

    steps = follow(peer, split.X, split.Y, error, patience=np.inf)
    best = min(step.score for step in steps)
    near_best = next(step for step in steps if step.score <= 1.03 * best)
    return {"fit_seconds": steps[-1].seconds, "best_error": best, "near_best_seconds": near_best.seconds}


def _median_sweep_seconds(history: pd.DataFrame) -> float:
    """The first row includes the start."""
    return float(history["seconds"].iloc[1:].median())


def _peak_resident_megabytes() -> float:
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e6
