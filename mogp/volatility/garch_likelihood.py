"""The likelihood of a GARCH recursion on a matrix, and its maximum."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.signal import lfilter
from scipy.special import expit, logit

from mogp.volatility.forecaster import Recorder
from mogp.volatility.matrices import correlations, diagonal_of
from mogp.volatility.recursions import LEAST_VARIANCE
from mogp.volatility.tails import student_log_densities

NARROW = 25  # assets, up to which the full likelihood is affordable, and the sample target good enough


def _paths(products: np.ndarray, target: np.ndarray, news: Any, memory: Any) -> np.ndarray:
    """C_t [T, ...] from C_1 = target, each before its own day's products. Coefficients are numbers, or one per cell."""
    if np.ndim(news):
        cells = np.ndindex(target.shape)
        each = [_paths(products[:, *cell], target[cell], news[cell], memory[cell]) for cell in cells]
        return np.stack(each, -1).reshape(products.shape)
    return target + lfilter([0.0, news], [1.0, -memory], products - target, axis=0)


def likelihood(X: np.ndarray, target: np.ndarray, normalised: bool) -> Callable[[Any, Any, float | None], float]:
    """The log likelihood per cell, of the coefficients and the degrees of freedom.

    Wide panels take that of neighbouring pairs, which costs O(P) a day (Pakel, Shephard, Sheppard and Engle, 2021).
    """
    P = X.shape[1]
    groups = np.arange(P)[None] if P <= NARROW else np.column_stack([np.arange(P - 1), np.arange(1, P)])
    seen, x = np.isfinite(X)[:, groups], np.nan_to_num(X)[:, groups]  # [T, G, K]
    targets, identity = target[groups[:, :, None], groups[:, None]], np.eye(groups.shape[1])
    both = seen[..., None] & seen[..., None, :]
    neither = ~seen[..., None] & ~seen[..., None, :]
    products = np.where(neither, targets, x[..., None] * x[..., None, :])

    def value(news: Any, memory: Any, freedom: float | None) -> float:
        C = _paths(products, targets, news, memory)
        C = np.where(both, correlations(C) if normalised else C, identity) + LEAST_VARIANCE * identity
        if groups.shape[1] == 2:
            first, second, cross = C[..., 0, 0], C[..., 1, 1], C[..., 0, 1]
            determinants = first * second - cross**2
            squares = (second * x[..., 0] ** 2 + first * x[..., 1] ** 2 - 2 * cross * x.prod(-1)) / determinants
            log_determinants = np.log(determinants)
        else:
            log_determinants = 2 * np.log(diagonal_of(np.linalg.cholesky(C))).sum(-1)
            squares = (x * np.linalg.solve(C, x[..., None])[..., 0]).sum(-1)
        counts = groups.shape[1] if seen.all() else seen.sum(-1)
        return float((student_log_densities(squares, counts, freedom) - 0.5 * log_determinants).sum() / seen.sum())

    return value


def maximise(value: Callable[..., float], start: np.ndarray, is_t: bool, record: Recorder) -> tuple[Any, Any, bool]:
    """News and memory from `start` [2] or [2, P], over their sum, news's share of it and the degrees of freedom."""

    def unpack(free: np.ndarray) -> tuple[Any, Any, float | None]:
        total, share = expit(free[: start.size].reshape(start.shape))
        own = (total * share, total * (1 - share))
        news, memory = (np.sqrt(np.outer(part, part))[None] if start.ndim > 1 else float(part) for part in own)
        return news, memory, 2 + np.exp(free[-1]) if is_t else None

    def report(intermediate_result: Any) -> None:
        record({"log_score": -intermediate_result.fun})

    free = np.append(logit([start.sum(0), start[0] / start.sum(0)]), [np.log(6.0)] * is_t)
    bounds = [(-9.0, 9.0)] * start.size + [(-2.0, 6.0)] * is_t
    options = {"ftol": 1e-9, "gtol": 1e-6, "maxiter": 60}
    found = minimize(
        lambda at: -value(*unpack(at)), free, method="L-BFGS-B", bounds=bounds, callback=report, options=options
    )
    return *unpack(found.x)[:2], found.status != 1
