"""The SARCOS robot arm's first torque from 21 inputs, by a squared exponential with a lengthscale for each.

"speed" times mogp against GPflow and scikit-learn. "objectives" compares the evidence with leave-one-out.
"""

import argparse
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.io

import mogp
from experiments import tasks
from experiments.options import positive_integer
from experiments.paths.exact_peers import gpflow_regression, scikit_learn_regression
from mogp import metrics
from mogp.datasets import Split
from mogp.inference.exact.fit import RegressionFit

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


class Clock:
    def __init__(self) -> None:
        self._started = time.perf_counter(), time.process_time()

    def read(self) -> dict[str, float]:
        return {"seconds": time.perf_counter() - self._started[0], "cpu": time.process_time() - self._started[1]}


class Finished(Exception):
    """A peer has come near the target, or has used its time."""


def time_peer(fit: Callable, X: np.ndarray, y: np.ndarray, target: float, limit: float) -> dict[str, float]:
    """On standardised data, and stopped as soon as it is near the target, which it could not know by itself."""
    values, clock = [], Clock()

    def seen(value: float) -> None:
        values.append(value - len(y) * np.log(y.std()))
        if values[-1] > target - _NEAR or clock.read()["cpu"] > limit:
            raise Finished

    with suppress(Finished):
        fit((X - X.mean(0)) / X.std(0), (y - y.mean()) / y.std(), seen)
    return {"log_evidence": values[-1], "steps": len(values)} | clock.read()


def step_costs(model: mogp.GP) -> pd.DataFrame:
    """The least time of five evaluations of each objective with its gradient, at the fitted values."""
    posterior, rows = model._exact("steps"), {}
    position = np.concatenate([posterior.signal.parameters, posterior.white.parameters])
    for objective in ("evidence", "loo", "loo_squared"):
        fit = RegressionFit(posterior.X, posterior.Y, posterior.scale, posterior.white, objective)
        problem, times = fit.problem(posterior.signal), []
        for _ in range(5):
            clock = Clock()
            problem.at(position)
            times.append(clock.read())
        rows[objective] = pd.DataFrame(times).min()
    return pd.DataFrame(rows).T


def speed(split: Split, limit: float) -> None:
    clock = Clock()
    model = mogp.GP("se").fit(split.X, split.Y)
    rows = {"mogp": {"log_evidence": model.log_evidence_, "steps": len(model.history_) - 1} | clock.read()}
    print(f"One step:\n{step_costs(model).round(3)}\n", flush=True)
    for name, fit in PEERS.items():
        rows[name] = time_peer(fit, split.X, split.Y, model.log_evidence_, limit)
    print(pd.DataFrame(rows).T.round(2))


def fit_and_score(model: mogp.GP, split: Split) -> dict[str, float]:
    clock = Clock()
    model.fit(split.X, split.Y)
    times, prediction = clock.read(), model.predict_distribution(split.X_test)
    return {
        "smse": metrics.smse(split.Y_test, prediction.mean, split.Y),
        "msll": metrics.msll(split.Y_test, prediction.mean, prediction.variance, split.Y),
        "coverage": metrics.coverage(split.Y_test, *prediction.interval()),
        "log_evidence": model.log_evidence_,
        "steps": len(model.history_) - 1,
    } | times


def objectives(split: Split) -> None:
    rows = {name: fit_and_score(mogp.GP("se", objective=name), split) for name in ("evidence", "loo", "loo_squared")}
    print(pd.DataFrame(rows).T.round(4).to_string())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["speed", "objectives"])
    parser.add_argument("--rows", type=positive_integer, default=2000, help="the number of training rows")
    parser.add_argument("--training-file", type=Path, help="sarcos_inv.mat, with the 44,484 training rows")
    parser.add_argument("--limit", type=positive_integer, default=600, help="CPU seconds after which a peer is stopped")
    options = parser.parse_args()
    split = load(options.rows, options.training_file)
    if options.part == "speed":
        speed(split, options.limit)
    else:
        objectives(split)


if __name__ == "__main__":
    main()
