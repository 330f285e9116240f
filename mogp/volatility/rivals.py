"""The moving-average rivals. What is left on "auto" is chosen by the one-step log score of the fitting rows."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from mogp.support import checks
from mogp.volatility.forecaster import FittedEngine, Forecaster, Recorder
from mogp.volatility.recursions import LEAST_VARIANCE, Margins, Recursion, Window
from mogp.volatility.state import Engine
from mogp.volatility.tails import Student, student_log_densities

_DECAYS = (0.8, 0.88, 0.92, 0.94, 0.96, 0.97, 0.98, 0.99, 0.995, 0.998)
_WINDOWS = (20, 40, 60, 125, 250, 500, 1000)
_SHRINKAGES = (0.0, 0.003, 0.01, 0.03, 0.06, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0)
_SCORED_CUBES = 4e9  # days times P³: wide panels are scored on a sample of days
_SCORED_DAYS = (40, 500)
_STANDARD_LIMIT = 4.2


def second_moments(X: np.ndarray) -> np.ndarray:
    """[P, P], positive semidefinite whatever the gaps. An asset that is never seen has variance 1."""
    counts = np.isfinite(X).sum(0)
    rows = np.nan_to_num(X) / np.sqrt(np.maximum(counts, 1))
    return rows.T @ rows + np.diag(np.where(counts, LEAST_VARIANCE, 1.0))


def one_step_score(engine: Engine, X: np.ndarray, skipped: int, distribution: str) -> tuple[float, Student]:
    """Takes the engine through X. Returns the log score per cell after `skipped` rows, under the tails that suit it."""
    days = np.flatnonzero(np.isfinite(X).any(1))[skipped:]
    wanted = set(days[:: 1 + len(days) // int(np.clip(_SCORED_CUBES / X.shape[1] ** 3, *_SCORED_DAYS))].tolist())
    terms = []
    for day, (row, seen) in enumerate(zip(X, np.isfinite(X), strict=True)):
        if day in wanted:
            covariance = next(engine.ahead(1)).columns(seen)
            terms.append((np.square(covariance.whiten(row[seen])).sum(), seen.sum(), covariance.log_determinant()))
        engine.step(row)
    squares, counts, log_determinants = np.transpose(terms)
    tails = Student.fitted(squares, counts) if distribution == "t" else Student(None)
    return (student_log_densities(squares, counts, tails.freedom) - 0.5 * log_determinants).sum() / counts.sum(), tails


def fitted_engine(engine: Engine, tails: Student, parameters: dict[str, float], converged: bool = True) -> FittedEngine:
    return FittedEngine(engine, tails, parameters | ({"freedom": tails.freedom} if tails.freedom else {}), converged)


def _search(model: Any, build: Callable[..., Engine], X: np.ndarray, record: Recorder, **grids: tuple) -> FittedEngine:
    """Local search on the grids, from their middle. Each engine is initialised on the first rows."""
    distribution = checks.one_of("distribution", model.distribution, "t", "gaussian")
    days = np.flatnonzero(np.isfinite(X).any(1))
    skipped = min(len(days) // 3, 250)
    first, scores, best = X[: days[skipped]], {}, None
    waiting = [tuple(len(grid) // 2 for grid in grids.values())]
    while waiting:
        if (point := waiting.pop()) in scores:
            continue
        settings = {name: grid[position] for (name, grid), position in zip(grids.items(), point, strict=True)}
        engine = build(first, **settings)
        scores[point], tails = one_step_score(engine, X, skipped, distribution)
        record(settings | {"log_score": scores[point]})
        if best is None or scores[point] > max(score for other, score in scores.items() if other != point):
            best = fitted_engine(engine, tails, settings)
            waiting = [
                (*point[:axis], position, *point[axis + 1 :])
                for axis, grid in enumerate(grids.values())
                for position in (point[axis] - 1, point[axis] + 1)
                if 0 <= position < len(grid)
            ]
    assert best is not None
    return best


def _decays(name: str, value: Any) -> tuple[float, ...]:
    return _DECAYS if checks.is_auto(value) else (checks.between(name, value, 0, 1, 0.97),)


def _shrinkages(value: Any) -> tuple[float, ...]:
    return _SHRINKAGES if checks.is_auto(value) else (checks.between("shrinkage", value, 0, 1, 0.1, closed=True),)


@dataclass(eq=False, repr=False)
class RollingWindow(Forecaster):
    """The second moments of the last `window` rows.

    Args:
        shrinkage: the share by which correlations are drawn towards zero.
        distribution: "t" for a multivariate Student-t with fitted degrees of freedom, or "gaussian".
    """

    window: int | str = "auto"
    _: KW_ONLY
    shrinkage: float | str = "auto"
    distribution: str = "t"

    def _learn(self, X: np.ndarray, units: np.ndarray, record: Recorder) -> FittedEngine:
        def build(first: np.ndarray, window: int, shrinkage: float) -> Window:
            return Window(np.full((window, X.shape[1]), np.nan), shrinkage)

        windows = _WINDOWS if checks.is_auto(self.window) else (checks.whole_number("window", self.window, 2, 10_000),)
        return _search(self, build, X, record, window=windows, shrinkage=_shrinkages(self.shrinkage))


@dataclass(eq=False, repr=False)
class EWMA(Forecaster):
    """Σ ← decay Σ + (1 - decay) y yᵀ. RiskMetrics is `EWMA(0.94, shrinkage=0, distribution="gaussian")`.

    Args:
        diagonal: whether to keep the variances alone. Other settings are as for `RollingWindow`.
    """

    decay: float | str = "auto"
    _: KW_ONLY
    diagonal: bool = False
    shrinkage: float | str = "auto"
    distribution: str = "t"

    def _learn(self, X: np.ndarray, units: np.ndarray, record: Recorder) -> FittedEngine:
        def build(first: np.ndarray, decay: float, shrinkage: float) -> Recursion:
            moments = second_moments(first)
            margins = Margins(moments.diagonal().copy(), 0.0, 1 - decay, 0.0, decay)
            return Recursion(margins, moments, 0.0, 1 - decay, decay, None, shrinkage)

        shrinkages = (1.0,) if checks.one_of("diagonal", self.diagonal, True, False) else _shrinkages(self.shrinkage)
        return _search(self, build, X, record, decay=_decays("decay", self.decay), shrinkage=shrinkages)


@dataclass(eq=False, repr=False)
class IteratedEWMA(Forecaster):
    """One EWMA for the variances, and a slower one for the correlations of the returns that it has standardised.

    Those are clipped at ±4.2, as by Barratt and Boyd (2022). Other settings are as for `RollingWindow`.
    """

    volatility_decay: float | str = "auto"
    correlation_decay: float | str = "auto"
    _: KW_ONLY
    shrinkage: float | str = "auto"
    distribution: str = "t"

    def _learn(self, X: np.ndarray, units: np.ndarray, record: Recorder) -> FittedEngine:
        def build(first: np.ndarray, volatility_decay: float, correlation_decay: float, shrinkage: float) -> Recursion:
            variances = second_moments(first).diagonal().copy()
            margins = Margins(variances, 0.0, 1 - volatility_decay, 0.0, volatility_decay)
            products = second_moments(np.clip(first / np.sqrt(variances), -_STANDARD_LIMIT, _STANDARD_LIMIT))
            news = 1 - correlation_decay
            return Recursion(margins, products, 0.0, news, correlation_decay, _STANDARD_LIMIT, shrinkage)

        grids = {
            "volatility_decay": _decays("volatility_decay", self.volatility_decay),
            "correlation_decay": _decays("correlation_decay", self.correlation_decay)[-6:],
        }
        return _search(self, build, X, record, **grids, shrinkage=_shrinkages(self.shrinkage))
