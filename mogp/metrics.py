"""Scores for predictions of many outputs.

Each function takes arrays or DataFrames of shape [N, P]; a 1-D array is one output. NaN or a mask in `Y_test`
marks a cell that is not scored. When `Y_test` and another argument are both DataFrames, columns are
matched by name. Rows are always matched by position.
"""

from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import pdist

from mogp.support.arrays import as_floats, as_pandas

__all__ = ["coverage", "crps", "energy_score", "joint_log_score", "mae", "msll", "smse"]


class UndefinedScoreError(ValueError):
    """The cells are valid, but the reference that a standardised score divides by is zero."""


class _HasLogDensity(Protocol):
    def log_density(self, Y: Any, /) -> ArrayLike: ...


def smse(Y_test: ArrayLike, mean: ArrayLike, Y_train: ArrayLike) -> float:
    """Standardised mean squared error: 0 is perfect, and 1 is no better than the training mean.

    Each output's squared error is divided by that of its training mean, and the ratios are averaged.
    Outputs that the training mean predicts exactly have no such ratio and are left out.
    """
    test = _TestData(Y_test)
    training_mean, _ = test.training_moments(Y_train)
    error = np.nansum((test.values - test.match("mean", mean)) ** 2, axis=0)
    naive_error = np.nansum((test.values - training_mean) ** 2, axis=0)
    usable = naive_error > 0
    if not usable.any():
        raise UndefinedScoreError("SMSE is undefined: the training mean predicts every scored output exactly. Use mae.")
    return float(np.mean(error[usable] / naive_error[usable]))


def msll(Y_test: ArrayLike, mean: ArrayLike, variance: ArrayLike, Y_train: ArrayLike) -> float:
    """Mean standardised log loss: lower is better, and 0 is no better than the training mean and variance.

    The mean over cells of log N(y | training mean, training variance) - log N(y | mean, variance).
    Outputs that are constant in training have no such reference density and are left out.
    """
    test = _TestData(Y_test)
    training_mean, training_variance = test.training_moments(Y_train)
    means, variances = test.match("mean", mean), test.match("variance", variance)
    usable = test.scored & (training_variance > 0)
    if not usable.any():
        raise UndefinedScoreError("MSLL is undefined: every scored output is constant in Y_train. Use crps.")
    test.reject(usable & (variances <= 0), "variance is not positive")

    def log_loss(centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
        spread = np.broadcast_to(spread, usable.shape)[usable]
        return 0.5 * (np.log(spread) + (test.values - centre)[usable] ** 2 / spread)

    return float(np.mean(log_loss(means, variances) - log_loss(training_mean, training_variance)))


def mae(Y_test: ArrayLike, predicted: ArrayLike) -> float:
    """Mean absolute error over the scored cells, in the units of Y."""
    test = _TestData(Y_test)
    return float(np.mean(np.abs(test.values - test.match("predicted", predicted))[test.scored]))


def coverage(Y_test: ArrayLike, lower: ArrayLike, upper: ArrayLike) -> float:
    """Fraction of the scored cells with lower <= y <= upper. An infinite bound makes an interval one-sided."""
    test = _TestData(Y_test)
    low, high = test.match("lower", lower, allow_infinite=True), test.match("upper", upper, allow_infinite=True)
    test.reject(test.scored & (low > high), "lower is above upper")
    return float(np.mean(((low <= test.values) & (test.values <= high))[test.scored]))


def crps(Y_test: ArrayLike, samples: ArrayLike) -> float:
    """Continuous ranked probability score, E|x - y| - ½ E|x - x'|, averaged over cells. Lower is better.

    `samples` is [S, N, P], with outputs in the order of `Y_test`. The second term averages over distinct
    pairs, so the estimate is unbiased for any S >= 2. Sorting gives it in O(S log S) for each cell.
    """
    test = _TestData(Y_test)
    draws = test.match_samples(samples)
    count = len(draws)
    # The k-th smallest draw is the larger one in k pairs and the smaller one in S - 1 - k.
    rank_weights = (2 * np.arange(count) - count + 1) / (count * (count - 1))
    errors = (np.sort(test.row_errors(draws, row), axis=0) for row in test.scored_rows)
    total = sum(np.sum(np.abs(error).mean(axis=0) - rank_weights @ error) for error in errors)
    return float(total / test.scored.sum())


def energy_score(Y_test: ArrayLike, samples: ArrayLike) -> float:
    """E‖x - y‖ - ½ E‖x - x'‖ over each row's scored cells, averaged over rows. Lower is better.

    The multivariate form of `crps`, with the same `samples` and the same unbiased estimate. Distances are
    in the units of Y, so put the outputs on comparable scales first. Works on one row at a time, in O(S² P).
    """
    test = _TestData(Y_test)
    draws = test.match_samples(samples)
    errors = (test.row_errors(draws, row) for row in test.scored_rows)
    return float(np.mean([np.linalg.norm(error, axis=1).mean() - 0.5 * pdist(error).mean() for error in errors]))


def joint_log_score(Y_test: ArrayLike, prediction: _HasLogDensity) -> float:
    """Sum of the rows' joint log densities, divided by the number of scored cells. Higher is better."""
    test = _TestData(Y_test)
    log_density = np.asarray(prediction.log_density(Y_test), dtype=float)
    if log_density.shape != (len(test.values),):
        raise ValueError(
            f"prediction.log_density returned shape {log_density.shape}; "
            f"expected one value for each of the {len(test.values)} rows of Y_test."
        )
    return float(log_density[test.scored_rows].sum() / test.scored.sum())


class _TestData:
    """`Y_test` as an [N, P] array, which checks the other arguments and lines them up with itself."""

    def __init__(self, Y_test: ArrayLike) -> None:
        self.names = _column_names(Y_test)
        self.values = _as_matrix("Y_test", Y_test)
        self.scored = ~np.isnan(self.values)
        self.scored_rows = np.flatnonzero(self.scored.any(axis=1))
        if not self.scored_rows.size:
            raise ValueError("Y_test has no observed cells, so there is nothing to score.")
        self.reject(np.isinf(self.values), "Y_test is infinite")

    def reject(self, invalid: np.ndarray, problem: str) -> None:
        if invalid.any():
            row, column = np.argwhere(invalid)[0]
            raise ValueError(f"{problem} in row {row}, column {self._label(column)}.")

    def match(self, name: str, table: ArrayLike, allow_infinite: bool = False) -> np.ndarray:
        values = self._match_columns(name, table)
        if len(values) != len(self.values):
            raise ValueError(f"{name} has {len(values)} rows, but Y_test has {len(self.values)}.")
        self.reject(self.scored & np.isnan(values), f"{name} is NaN")
        if not allow_infinite:
            self.reject(self.scored & np.isinf(values), f"{name} is infinite")
        return values

    def match_samples(self, samples: ArrayLike) -> np.ndarray:
        given = _as_floats("samples", samples)
        draws = given[..., None] if given.ndim == 2 else given
        if draws.shape[1:] != self.values.shape:
            num_rows, num_outputs = self.values.shape
            raise ValueError(f"samples has shape {given.shape}, but Y_test needs (S, {num_rows}, {num_outputs}).")
        if len(draws) < 2:
            raise ValueError(f"At least 2 samples are needed to estimate their spread, got {len(draws)}.")
        self.reject(self.scored & ~np.isfinite(draws).all(axis=0), "a sample is NaN or infinite")
        return draws

    def row_errors(self, draws: np.ndarray, row: int) -> np.ndarray:
        """Draws minus the truth in one row: [S, its scored cells]."""
        return (draws[:, row] - self.values[row])[:, self.scored[row]]

    def training_moments(self, Y_train: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Mean and variance [P] of each output, over its observed training values."""
        values = self._match_columns("Y_train", Y_train)
        self.reject(np.isinf(values), "Y_train is infinite")
        observed = ~np.isnan(values)
        unseen = np.flatnonzero(self.scored.any(axis=0) & ~observed.any(axis=0))
        if unseen.size:
            raise ValueError(f"Y_train column {self._label(unseen[0])} has no observed values to standardise by.")
        counts = np.maximum(observed.sum(axis=0), 1)
        # Measured from one of its own values, a constant output has a variance of exactly zero.
        origin = np.fmax.reduce(values, axis=0)
        mean = origin + np.nansum(values - origin, axis=0) / counts
        return mean, np.nansum((values - mean) ** 2, axis=0) / counts

    def _match_columns(self, name: str, table: ArrayLike) -> np.ndarray:
        values, names = _as_matrix(name, table), _column_names(table)
        if self.names is not None and names is not None and names != self.names:
            positions = {label: position for position, label in enumerate(names)}
            if len(positions) < len(names) or len(set(self.names)) < len(self.names):
                raise ValueError(f"Column names repeat, so {name} cannot be matched with Y_test. Make them unique.")
            missing = [label for label in self.names if label not in positions]
            if missing:
                raise ValueError(f"{name} has no column {missing[0]!r}, which Y_test has.")
            values = values[:, [positions[label] for label in self.names]]
        if values.shape[1] != self.values.shape[1]:
            raise ValueError(f"{name} has {values.shape[1]} columns, but Y_test has {self.values.shape[1]}.")
        return values

    def _label(self, column: int) -> str:
        return str(column) if self.names is None else repr(self.names[column])


def _column_names(table: Any) -> list[Any] | None:
    table = as_pandas(table)
    return list(table.columns) if hasattr(table, "columns") else None


def _as_floats(name: str, values: Any) -> np.ndarray:
    try:
        return as_floats(values)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold only numbers: {error}") from error


def _as_matrix(name: str, table: ArrayLike) -> np.ndarray:
    values = _as_floats(name, table)
    if values.ndim not in (1, 2):
        raise ValueError(f"{name} must have shape [N, P] or [N], got {values.shape}.")
    return values[:, None] if values.ndim == 1 else values
