"""A quick look at a table, for the planner: whether it has detail that inducing points would call noise."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.linalg import solve
from scipy.spatial.distance import cdist

from mogp.inference.local.cycles import periods_of
from mogp.local.grid import TimeGrid
from mogp.local.vecchia import tree_of

_FITTED_ROWS, _NUM_FEATURES, _ROWS_PER_FEATURE = 2000, 256, 3
_FEWEST_ROWS = 100
_MOST_PATTERNS = 8  # of gaps, each of which takes a regression of its own
_LEAST_CORRELATION = 0.05  # between neighbours' residuals
_LEAST_SHARE = 1e-3  # of an output's variance, that the detail must have


def _time_input(X: np.ndarray, is_date: np.ndarray) -> int | None:
    """The first date, the only input, or one that the rows are sorted by, with more values than a grid's axis has."""
    for column in [*np.flatnonzero(is_date), *range(X.shape[1])]:
        steps = np.diff(X[:, column])
        is_sorted = ((steps >= 0).all() or (steps <= 0).all()) and np.count_nonzero(steps) > 4 * np.sqrt(len(X))
        if (is_sorted or is_date[column] or X.shape[1] == 1) and len(np.unique(X[:100_000, column])) > 30:
            return int(column)
    return None


def standardised(X: np.ndarray) -> np.ndarray:
    return (X - X.mean(0)) / np.where(X.std(0) > 0, X.std(0), 1)


def is_shared(products: np.ndarray, variance: np.ndarray, least_correlation: float, least_share: float) -> np.ndarray:
    """Whether products [pairs, ...] of neighbours' residuals show a correlation, by four standard errors."""
    least = least_correlation * variance + 4 * products.std(0) / np.sqrt(len(products))
    return products.mean(0) > np.maximum(least, least_share)


def _has_detail(X: np.ndarray, Y: np.ndarray, time: int | None, rng: np.random.Generator) -> bool:
    """Whether neighbouring rows share what a regression on a few hundred smooth features leaves of complete outputs Y.

    One row of each pair is fitted and the other is not, so white noise leaves their residuals uncorrelated. If they
    are not, the inputs are weighted by the regression's slopes and it is tried again, as lengthscales would allow.
    """
    points, order = standardised(X), rng.permutation(len(X))
    # A row that is repeated exactly shares its noise with its copy.
    rows = np.hstack([points, Y])
    keys = (rows * np.sin(1 + np.arange(rows.shape[1]))).sum(1)
    order = order[~pd.Index(keys).duplicated()[order]]
    if len(order) <= _FEWEST_ROWS:
        return False
    fitted, others = np.split(order, [min(len(order) // 2, _FITTED_ROWS)])
    centres, weights = fitted[: min(_NUM_FEATURES, len(fitted) // _ROWS_PER_FEATURE)], np.ones(X.shape[1])
    views = [slice(None)] + ([] if time is None or X.shape[1] == 1 else [[time]])
    partners = [others[tree_of(points[others][:, view]).query(points[fitted][:, view])[1]] for view in views]
    for _ in range(1 if X.shape[1] == 1 else 3):
        scaled = points[centres] * weights
        width = 1.5 * np.median(np.sort(cdist(scaled, scaled), 1)[:, min(2 + 2 * X.shape[1], len(centres) - 1)]) + 1e-9

        def features(
            rows: np.ndarray, scaled: np.ndarray = scaled, stretch: np.ndarray = weights, width: float = width
        ) -> np.ndarray:
            return np.exp(np.maximum(cdist(points[rows] * stretch, scaled, "sqeuclidean") / (-2 * width**2), -60))

        design = features(fitted)
        gram = design.T @ design
        coefficients = solve(
            gram + 1e-9 * np.trace(gram) / len(gram) * np.eye(len(gram)), design.T @ Y[fitted], assume_a="pos"
        )
        residuals = Y[fitted] - design @ coefficients
        are_shared = []
        for rows in partners:
            products = residuals * np.clip(
                Y[rows] - features(rows) @ coefficients, -5 * residuals.std(0), 5 * residuals.std(0)
            )
            are_shared.append(is_shared(products, residuals.var(0), _LEAST_CORRELATION, _LEAST_SHARE))
        if not np.any(are_shared):
            return False
        offsets = scaled.T[:, None] - (points[fitted[:300]] * weights).T[..., None]
        slopes = weights * np.sqrt(np.square(offsets * design[:300] @ coefficients).mean((1, 2)))
        weights = slopes / slopes.max() + 1e-3
    return True


@dataclass(frozen=True)
class TableSurvey:
    time: int | None  # the input that is time, if one is
    is_date: bool
    grid: TimeGrid | None  # if it is the only input, and evenly spaced
    periods: list[float]
    has_cycles: bool  # clear ones, which a forecast should keep
    has_detail: bool

    @property
    def needs_local(self) -> bool:
        return self.has_cycles or self.has_detail

    @classmethod
    def of(cls, X: np.ndarray, Y: np.ndarray, is_date: np.ndarray) -> Self:
        """Of some of the outputs [N, P], in any units, with NaN for gaps."""
        rng, time = np.random.default_rng(0), _time_input(X, is_date)
        Y = Y[:, (np.fmax.reduce(Y) > np.fmin.reduce(Y)) & ~np.isinf(Y).any(0)]  # faults are reported when Y is read
        Y, is_seen = (Y - np.nanmean(Y, 0)) / np.nanstd(Y, 0), ~np.isnan(Y)
        is_complete, used = is_seen.all(0), is_seen.any(1)
        gappy = np.flatnonzero(~is_complete & (is_seen.sum(0) > _FEWEST_ROWS))
        patterns = [np.flatnonzero(is_complete), *gappy[:: len(gappy) // _MOST_PATTERNS + 1, None]]
        has_detail = any(
            _has_detail(X[is_seen[:, group[0]]], Y[is_seen[:, group[0]]][:, group], time, rng)
            for group in patterns
            if len(group)
        )
        if time is None or not Y.size:
            return cls(None, False, None, [], False, has_detail)
        grid = TimeGrid.of(X[used, 0]) if X.shape[1] == 1 else None
        return cls(
            time, bool(is_date[time]), grid, *periods_of(X[used, time], Y[used], grid, is_date[time]), has_detail
        )
