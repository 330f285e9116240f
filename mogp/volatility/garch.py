"""The multivariate GARCH rivals: DCC, with margins from `arch`, and BEKK."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from mogp.support import checks
from mogp.volatility.forecaster import FittedEngine, Forecaster, Recorder
from mogp.volatility.garch_likelihood import NARROW, likelihood, maximise
from mogp.volatility.matrices import correlations, diagonal_of
from mogp.volatility.recursions import LEAST_SHRINKAGE, PLAIN_GARCH, Margins, Recursion
from mogp.volatility.rivals import outcome, run, second_moments
from mogp.volatility.shrinkage import nonlinear_shrinkage

_FEWEST_FOR_GARCH = 30
_FEWEST_DEGREES = 2.5  # of freedom. A t with fewer has latched on to a peg's zeros, and its variance means nothing
_MOST_CUTS = 3
_NO_LIMIT = 1e6
_MOST_DIAGONAL_ASSETS = 10


def _given(coefficients: Any) -> tuple[float, float, bool] | None:
    if coefficients is None:
        return None
    if np.shape(coefficients) != (2,):
        raise ValueError(f"coefficients is {coefficients!r}. Give a pair such as (0.02, 0.97), or None to fit them.")
    news, memory = (checks.between("A coefficient", own, 0, 1, 0.02, closed=True) for own in coefficients)
    if news + memory >= 1:
        raise ValueError(f"coefficients is {coefficients!r}, whose sum is not below 1. Lower them, or use an EWMA.")
    return news, memory, True


def _target(X: np.ndarray, shrinkage: Any) -> np.ndarray:
    """The long-run second moments, whose correlations are shrunk in a wide panel."""
    moments, rows = second_moments(X), int(np.nan_to_num(X).any(1).sum())
    is_wide = X.shape[1] > min(NARROW, rows // 2)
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


def _finish(
    build: Callable[[Any, Any], Recursion],
    news: Any,
    memory: Any,
    converged: bool,
    X: np.ndarray,
    distribution: str,
    is_given: bool,
) -> FittedEngine:
    """Runs the recursion through X. Pairs ask for more news than a wide matrix can take, so less is tried there."""
    best = -np.inf
    for _ in range(1 if is_given or X.shape[1] <= NARROW else _MOST_CUTS):
        score, tails = run(engine := build(news, memory), X, 0, distribution)
        if score <= best:
            break
        means = {
            name: float(np.mean(np.diagonal(np.atleast_2d(own)))) for name, own in (("news", news), ("memory", memory))
        }
        best, found = score, outcome(engine, tails, means, converged)
        news, memory = news / 4, memory + 0.75 * news
    return found


class DCC(Forecaster):
    """Engle's dynamic conditional correlation (2002), on GARCH(1, 1) margins fitted by `arch`.

    Args:
        distribution: "t" or "gaussian", for the joint forecast and the fit of the correlations.
        margins: likewise, for the fit of the margins. None is as `distribution`.
        asymmetric: whether falls raise an asset's variance more than rises do (GJR-GARCH).
        shrinkage: whether the long-run correlations get nonlinear shrinkage; "auto" is beyond 25 assets.
        coefficients: the correlations' news and memory, (a, b), to use in place of fitted ones.
    """

    def __init__(
        self,
        distribution: str = "t",
        *,
        margins: str | None = None,
        asymmetric: bool = False,
        shrinkage: bool | str = "auto",
        coefficients: tuple[float, float] | None = None,
    ) -> None:
        self.distribution = distribution
        self.margins = margins
        self.asymmetric = asymmetric
        self.shrinkage = shrinkage
        self.coefficients = coefficients

    def _fit_margins(self, X: np.ndarray, asymmetric: bool, errors: str) -> np.ndarray:
        return np.array([_garch(column, asymmetric, errors) for column in X.T]).T

    def _learn(self, X: np.ndarray, units: np.ndarray, record: Recorder) -> FittedEngine:
        distribution = checks.one_of("distribution", self.distribution, "t", "gaussian")
        errors = checks.one_of("margins", self.margins, None, "t", "gaussian") or distribution
        asymmetric = checks.one_of("asymmetric", self.asymmetric, True, False)
        given = _given(self.coefficients)
        margins = Margins(second_moments(X[:75]).diagonal().copy(), *self._fit_margins(X, asymmetric, errors))
        running, Z = replace(margins), np.empty(X.shape)
        for row, standardised in zip(X, Z, strict=True):
            standardised[:] = row / np.sqrt(running.variances)
            running.step(row)
        target = _target(Z, self.shrinkage)
        value = likelihood(Z, target, normalised=True)
        news, memory, converged = given or maximise(value, np.array([0.01, 0.96]), distribution == "t", record)

        def build(news: float, memory: float) -> Recursion:
            return Recursion(replace(margins), target.copy(), (1 - news - memory) * target, news, memory, _NO_LIMIT)

        return _finish(build, news, memory, converged, X, distribution, given is not None)


class BEKK(Forecaster):
    """Σ ← C + A y yᵀ A + B Σ B (Engle and Kroner, 1995), with C set so that Σ returns to the sample's.

    Args:
        diagonal: whether each asset has its own entry of A and B, for up to 10 assets; otherwise they are scalars.
        distribution, shrinkage, coefficients: as for `DCC`.
    """

    def __init__(
        self,
        diagonal: bool = False,
        *,
        distribution: str = "t",
        shrinkage: bool | str = "auto",
        coefficients: tuple[float, float] | None = None,
    ) -> None:
        self.diagonal = diagonal
        self.distribution = distribution
        self.shrinkage = shrinkage
        self.coefficients = coefficients

    def _learn(self, X: np.ndarray, units: np.ndarray, record: Recorder) -> FittedEngine:
        distribution, P = checks.one_of("distribution", self.distribution, "t", "gaussian"), X.shape[1]
        if checks.one_of("diagonal", self.diagonal, True, False) and P > _MOST_DIAGONAL_ASSETS:
            raise ValueError(f"Diagonal BEKK takes up to {_MOST_DIAGONAL_ASSETS} assets, not {P}. Set diagonal=False.")
        target = _target(X, self.shrinkage)
        value = likelihood(X, target, normalised=False)
        news, memory, converged = _given(self.coefficients) or maximise(
            value, np.array([0.03, 0.95]), distribution == "t", record
        )
        if self.diagonal and self.coefficients is None:
            news, memory, converged = self._by_asset(value, target, np.outer([news, memory], np.ones(P)), record)

        def build(news: Any, memory: Any) -> Recursion:
            constant = (1 - news - memory) * target
            own = [np.diagonal(part).copy() if np.ndim(part) else part for part in (target, constant, news, memory)]
            return Recursion(Margins(own[0], own[1], own[2], 0.0, own[3]), target.copy(), constant, news, memory, None)

        return _finish(build, news, memory, converged, X, distribution, self.coefficients is not None)

    def _by_asset(
        self, value: Callable[..., float], target: np.ndarray, start: np.ndarray, record: Recorder
    ) -> tuple[np.ndarray, np.ndarray, bool]:
        """C must stay positive definite, so coefficients that break that are drawn back towards the scalar fit's."""
        scalar = start[:, 0]

        def feasible(news: np.ndarray, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
            roots, home, low, high = np.sqrt(diagonal_of(np.vstack([news, memory]))), np.sqrt(scalar)[:, None], 0.0, 1.0
            for attempt in range(30):
                share = 0.5 * (low + high) if attempt else 1.0
                a, b = home + share * (roots - home)
                is_sound = np.linalg.eigvalsh((1 - np.outer(a, a) - np.outer(b, b)) * target)[0] >= 0
                low, high = (share, high) if is_sound else (low, share)
                if low == 1:
                    break
            a, b = home + low * (roots - home)
            return np.outer(a, a), np.outer(b, b), 1 - low

        def guarded(news: np.ndarray, memory: np.ndarray, freedom: float | None) -> float:
            news, memory, excess = feasible(news, memory)
            return value(news[None], memory[None], freedom) - 1e-3 * excess**2

        news, memory, converged = maximise(guarded, start, self.distribution == "t", record)
        return *feasible(news, memory)[:2], converged
