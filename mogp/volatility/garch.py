"""The multivariate GARCH rivals: DCC, with margins from `arch`, and BEKK. `news` is α, and `memory` β."""

import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.signal import lfilter
from scipy.special import expit, logit

from mogp.support import checks
from mogp.volatility.forecaster import FittedEngine, Forecaster, Recorder
from mogp.volatility.matrices import correlations, diagonal_of
from mogp.volatility.recursions import LEAST_SHRINKAGE, LEAST_VARIANCE, PLAIN_GARCH, Margins, Recursion
from mogp.volatility.rivals import fitted_engine, one_step_score, second_moments
from mogp.volatility.shrinkage import nonlinear_shrinkage
from mogp.volatility.tails import student_log_densities

_NARROW = 25  # assets, up to which the full likelihood is affordable, and the sample target good enough
_FEWEST_FOR_GARCH = 30
_FEWEST_DEGREES = 2.5  # of freedom. A t with fewer has latched on to a peg's zeros, and its variance means nothing
_MOST_CUTS = 3
_NO_LIMIT = 1e6
_MOST_DIAGONAL_ASSETS = 10


def _paths(products: np.ndarray, target: np.ndarray, news: Any, memory: Any) -> np.ndarray:
    """C_t [T, ...] from C_1 = target, each before its own day's products. Coefficients are numbers, or one per cell."""
    if np.ndim(news):
        cells = np.ndindex(target.shape)
        each = [_paths(products[:, *cell], target[cell], news[cell], memory[cell]) for cell in cells]
        return np.stack(each, -1).reshape(products.shape)
    return target + lfilter([0.0, news], [1.0, -memory], products - target, axis=0)


def _likelihood(X: np.ndarray, target: np.ndarray, normalised: bool) -> Callable[[Any, Any, float | None], float]:
    """The log likelihood per cell, of the coefficients and the degrees of freedom.

    Wide panels take that of neighbouring pairs, which costs O(P) a day (Pakel, Shephard, Sheppard and Engle, 2021).
    """
    P = X.shape[1]
    groups = np.arange(P)[None] if P <= _NARROW else np.column_stack([np.arange(P - 1), np.arange(1, P)])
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


def _maximise(value: Callable[..., float], start: np.ndarray, is_t: bool, record: Recorder) -> tuple[Any, Any, bool]:
    """News and memory from `start` [2] or [2, P], over their sum, news's share of it and the degrees of freedom."""

    def unpack(free: np.ndarray) -> tuple[Any, Any, float | None]:
        total, share = expit(free[: start.size].reshape(start.shape))
        parts = total * share, total * (1 - share)
        news, memory = (np.sqrt(np.outer(part, part))[None] if start.ndim > 1 else float(part) for part in parts)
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


def _given(coefficients: Any) -> tuple[float, float, bool] | None:
    if coefficients is None:
        return None
    if np.shape(coefficients) != (2,):
        raise ValueError(f"coefficients is {coefficients!r}. Give a pair such as (0.02, 0.97), or None to fit them.")
    news, memory = (checks.between("A coefficient", value, 0, 1, 0.02, closed=True) for value in coefficients)
    if news + memory >= 1:
        raise ValueError(f"coefficients is {coefficients!r}, whose sum is not below 1. Lower them, or use an EWMA.")
    return news, memory, True


def _target(X: np.ndarray, shrinkage: Any) -> np.ndarray:
    """The long-run second moments, whose correlations are shrunk in a wide panel."""
    moments, rows = second_moments(X), int(np.nan_to_num(X).any(1).sum())
    is_wide = X.shape[1] > min(_NARROW, rows // 2)
    shrinks = is_wide if checks.is_auto(shrinkage) else checks.one_of("shrinkage", shrinkage, "auto", True, False)
    shape = correlations(nonlinear_shrinkage(correlations(moments), rows) if shrinks else moments)
    return (shape + LEAST_SHRINKAGE * np.eye(len(shape))) * np.sqrt(np.outer(moments.diagonal(), moments.diagonal()))


def _garch(returns: np.ndarray, asymmetric: bool, errors: str) -> tuple[float, ...]:
    """The constant, news, bad news and memory of one asset."""
    from arch import arch_model  # takes a second

    returns = returns[np.isfinite(returns)]
    if np.count_nonzero(returns) < _FEWEST_FOR_GARCH:
        return PLAIN_GARCH
    model = arch_model(returns, mean="zero", o=int(asymmetric), dist="t" if errors == "t" else "normal", rescale=False)
    with warnings.catch_warnings(action="ignore"):
        found = model.fit(disp="off", show_warning=False).params
    if found.get("nu", np.inf) < _FEWEST_DEGREES:
        return _garch(returns, asymmetric, "gaussian")
    constant, news, memory = found["omega"], found["alpha[1]"], found["beta[1]"]
    bad_news = max(found.get("gamma[1]", 0.0), -news)
    is_sound = 0 <= constant < 100 and news + bad_news / 2 + memory < 1.001
    return (constant, news, bad_news, memory) if is_sound else PLAIN_GARCH


def _finish(model: Any, build: Callable[[Any, Any], Recursion], X: np.ndarray, fit: tuple) -> FittedEngine:
    """Runs the recursion through X. The pairwise likelihood overstates α for a wide matrix, so less is tried there."""
    (news, memory, converged), best = fit, -np.inf
    for _ in range(1 if model.coefficients is not None or X.shape[1] <= _NARROW else _MOST_CUTS):
        score, tails = one_step_score(engine := build(news, memory), X, 0, model.distribution)
        if score <= best:
            break
        means = [float(np.atleast_2d(part).diagonal().mean()) for part in (news, memory)]
        best, found = score, fitted_engine(engine, tails, {"news": means[0], "memory": means[1]}, converged)
        news, memory = news / 4, memory + 0.75 * news
    return found


@dataclass(eq=False, repr=False)
class DCC(Forecaster):
    """Engle's dynamic conditional correlation (2002), on GARCH(1, 1) margins fitted by `arch`.

    Args:
        distribution: "t" or "gaussian", for the joint forecast and the fit of the correlations.
        margins: likewise, for the fit of the margins. None is as `distribution`.
        asymmetric: whether falls raise an asset's variance more than rises do (GJR-GARCH).
        shrinkage: whether the long-run correlations get nonlinear shrinkage; "auto" is beyond 25 assets.
        coefficients: the correlations' news and memory, (a, b), to use in place of fitted ones.
    """

    distribution: str = "t"
    _: KW_ONLY
    margins: str | None = None
    asymmetric: bool = False
    shrinkage: bool | str = "auto"
    coefficients: tuple[float, float] | None = None

    def _learn(self, X: np.ndarray, units: np.ndarray, record: Recorder) -> FittedEngine:
        distribution = checks.one_of("distribution", self.distribution, "t", "gaussian")
        errors = checks.one_of("margins", self.margins, None, "t", "gaussian") or distribution
        asymmetric = checks.one_of("asymmetric", self.asymmetric, True, False)
        given = _given(self.coefficients)
        coefficients = np.transpose([_garch(column, asymmetric, errors) for column in X.T])
        margins = Margins(second_moments(X[:75]).diagonal().copy(), *coefficients)
        running, Z = replace(margins), np.empty(X.shape)
        for row, standardised in zip(X, Z, strict=True):
            standardised[:] = row / np.sqrt(running.variances)
            running.step(row)
        target = _target(Z, self.shrinkage)
        value = _likelihood(Z, target, normalised=True)
        fit = given or _maximise(value, np.array([0.01, 0.96]), distribution == "t", record)

        def build(news: float, memory: float) -> Recursion:
            return Recursion(replace(margins), target.copy(), (1 - news - memory) * target, news, memory, _NO_LIMIT)

        return _finish(self, build, X, fit)


@dataclass(eq=False, repr=False)
class BEKK(Forecaster):
    """Σ ← C + A y yᵀ A + B Σ B (Engle and Kroner, 1995), with C set so that Σ returns to the sample's.

    Args:
        diagonal: whether each asset has its own entry of A and B, for up to 10 assets; otherwise they are scalars.
        distribution, shrinkage, coefficients: as for `DCC`.
    """

    diagonal: bool = False
    _: KW_ONLY
    distribution: str = "t"
    shrinkage: bool | str = "auto"
    coefficients: tuple[float, float] | None = None

    def _learn(self, X: np.ndarray, units: np.ndarray, record: Recorder) -> FittedEngine:
        distribution, P = checks.one_of("distribution", self.distribution, "t", "gaussian"), X.shape[1]
        if checks.one_of("diagonal", self.diagonal, True, False) and P > _MOST_DIAGONAL_ASSETS:
            raise ValueError(f"Diagonal BEKK takes up to {_MOST_DIAGONAL_ASSETS} assets, not {P}. Set diagonal=False.")
        target = _target(X, self.shrinkage)
        value = _likelihood(X, target, normalised=False)
        fit = _given(self.coefficients) or _maximise(value, np.array([0.03, 0.95]), distribution == "t", record)
        if self.diagonal and self.coefficients is None:
            fit = self._by_asset(value, target, np.array(fit[:2]), record)

        def build(news: Any, memory: Any) -> Recursion:
            constant = (1 - news - memory) * target
            v, c, a, b = (M.diagonal().copy() if np.ndim(M) else M for M in (target, constant, news, memory))
            return Recursion(Margins(v, c, a, 0.0, b), target.copy(), constant, news, memory, None)

        return _finish(self, build, X, fit)

    def _by_asset(self, value: Callable[..., float], target: np.ndarray, scalar: np.ndarray, record: Recorder) -> tuple:
        """C must stay positive definite, so coefficients that break that are drawn back towards the scalar fit's."""

        def feasible(news: np.ndarray, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
            roots, home = np.sqrt(diagonal_of(np.vstack([news, memory]))), np.sqrt(scalar)[:, None]

            def at(share: float) -> list[np.ndarray]:
                return [np.outer(root, root) for root in home + share * (roots - home)]

            def least_eigenvalue(share: float) -> float:
                return np.linalg.eigvalsh((1 - sum(at(share))) * target)[0]

            share = 1.0 if least_eigenvalue(1.0) >= 0 else (1 - 1e-9) * brentq(least_eigenvalue, 0.0, 1.0)
            news, memory = at(share)
            return news, memory, 1 - share

        def guarded(news: np.ndarray, memory: np.ndarray, freedom: float | None) -> float:
            news, memory, excess = feasible(news, memory)
            return value(news[None], memory[None], freedom) - 1e-3 * excess**2

        start = np.outer(scalar, np.ones(len(target)))
        news, memory, converged = _maximise(guarded, start, self.distribution == "t", record)
        return *feasible(news, memory)[:2], converged
