"""The SARCOS robot arm's first torque from 21 inputs, by a squared exponential with a lengthscale for each."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import scipy.io

from experiments import tasks
from experiments.paths.exact_peers import gpflow_regression, scikit_learn_regression
from mogp.datasets import Split

PEERS = {"GPflow": gpflow_regression, "scikit-learn": scikit_learn_regression}
_NEAR = 0.1  # nats
_INPUTS = 21


def load(num_rows: int, training_file: Path | None) -> Split:
    """Evenly spaced training rows. Without the full file, every fifth block of 50 rows is held out."""
    X, Y, X_test, Y_test = tasks.load("sarcos")
    if training_file is not None:
        full = scipy.io.loadmat(training_file)["sarcos_inv"]
        X_test, Y_test = np.vstack([X, X_test]), np.vstack([Y, Y_test])
        tested = set(map(tuple, X_test.round(5)))  # the full file repeats most test rows
        X, Y = np.hsplit(full[[tuple(row) not in tested for row in full[:, :_INPUTS].round(5)]], [_INPUTS])
    rows = np.unique(np.linspace(0, len(X) - 1, num_rows).round().astype(int))
    return Split(X[rows], Y[rows, 0], X_test, Y_test[:, 0])


class Finished(Exception):
    """A peer has come near the target, or has used its time."""


def time_peer(fit: Callable, X: np.ndarray, y: np.ndarray, target: float, limit: float) -> dict[str, float]:
    """On standardised data, and stopped as soon as it is near the target, which it could not know by itself."""
    values, started = [], time.process_time()

    def seen(value: float) -> None:
        values.append(value - len(y) * np.log(y.std()))
        if values[-1] > target - _NEAR or time.process_time() > started + limit:
            raise Finished

    with suppress(Finished):
        fit((X - X.mean(0)) / X.std(0), (y - y.mean()) / y.std(), seen)
    return {"log_evidence": values[-1], "cpu": time.process_time() - started}
