"""The default forecaster, fitted on the sum of its one-step log densities, which is its likelihood.

The filter starts from the first third of the rows and is scored on the rest, so no score has seen its own day.
Gradients are differences within one batch of filters: the loop's cost is its overhead, which the batch shares.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.linalg
from scipy.optimize import minimize

from mogp.support import checks
from mogp.support.blas import one_blas_thread
from mogp.volatility.corrections import LARGEST_JUMP, Recalibrated
from mogp.volatility.dynamics import PRIOR_DEVIATIONS, PRIOR_MEANS, Dynamics
from mogp.volatility.filtering import Filter
from mogp.volatility.forecaster import FEWEST_ROWS, FittedEngine, Forecaster, Recorder
from mogp.volatility.start import InitialFactors, factor_analysis
from mogp.volatility.tails import MARKET_PRIOR, Jumps, jumpy_log_densities

_NODE_COUNTS = (1, 2, 3, 5, 8, 12, 18, 27, 40)
_MOST_START_ROWS = 250
_MOST_LEARNING_ASSETS = 48  # hyperparameters are shared by all assets, so a sample tells them well enough
_LEAST_SPECIFIC_SHARE = 0.01  # of an asset's variance
_MOST_PASSES = 12
_TOLERANCE = 1e-4  # nats per cell: a gain that is not worth another pass
_SIGNIFICANCE = 1.5  # standard errors by which fewer nodes must win
_MOST_SLOWINGS = 2
_DIFFERENCE = 1e-4
_MOST_NODES = 100
_LARGEST_SHARE = 3.0  # the market is equal weights, but no asset brings more than this many times the usual risk
_MOST_ROWS = 2500  # of the latest; the filter has forgotten older ones


def _ordinary_returns(X: np.ndarray) -> np.ndarray:
    """With runs of zeros and huge jumps as gaps, or one peg or bad tick would decide every asset's hyperparameters."""
    is_zero = pd.DataFrame(np.where(np.isnan(X), np.nan, X == 0))
    is_still = (X == 0) & ((is_zero.ffill().shift(1) == 1) | (is_zero.bfill().shift(-1) == 1)).to_numpy()
    ordinary = np.where(is_still | (np.abs(X) > LARGEST_JUMP), np.nan, X)
    return ordinary if np.isfinite(ordinary).sum(0).max() >= FEWEST_ROWS else X


def _split(X: np.ndarray) -> list[np.ndarray]:
    rows = X[np.isfinite(X).any(1)]
    return np.split(rows, [min(len(rows) // 3, _MOST_START_ROWS)])


def _scores(start: InitialFactors, dynamics: Dynamics, X: np.ndarray, with_market: bool = False) -> Iterator[tuple]:
    """Each day's log density [...]; and `with_market`, the result of `Factored.along_market`."""
    state = Filter.at(start, dynamics)
    for row, seen in zip(X, np.isfinite(X), strict=True):
        if seen.any():
            core, x = state.core if seen.all() else state.core.ignoring(seen), np.where(seen, row, 0.0) / state.scale
            shape = jumpy_log_densities(core.whiten(x), seen.sum(), dynamics.excess_freedom, dynamics.day_spread)
            market = core.along_market(x) if with_market else None
            yield shape - 0.5 * (core.log_determinant() + state.size @ seen), market
        state.step(row)


class _Laplace(NamedTuple):
    """The log posterior near hyperparameters that lie `offsets` prior deviations from their prior's mean."""

    prior: str
    offsets: np.ndarray
    value: float
    gradient: np.ndarray
    curvature: np.ndarray  # from the outer products of the days' gradients

    @property
    def dynamics(self) -> Dynamics:
        return Dynamics.at(PRIOR_MEANS[self.prior] + PRIOR_DEVIATIONS * self.offsets)

    @property
    def evidence(self) -> float:
        """Laplace's estimate."""
        rise = self.gradient @ np.linalg.solve(self.curvature, self.gradient)
        return self.value + 0.5 * (rise - np.linalg.slogdet(self.curvature)[1])


def _evaluate(prior: str, offsets: np.ndarray, start: InitialFactors, X: np.ndarray) -> _Laplace:
    K = len(offsets)
    batch = PRIOR_MEANS[prior] + PRIOR_DEVIATIONS * (offsets + _DIFFERENCE * np.eye(K + 1, K, -1))
    scores = np.array([score for score, _ in _scores(start, Dynamics.at(batch), X)])
    slopes = (scores[:, 1:] - scores[:, :1]) / _DIFFERENCE
    gradient, centred = slopes.sum(0) - offsets, slopes - slopes.mean(0)
    value = scores[:, 0].sum() - 0.5 * offsets @ offsets
    return _Laplace(prior, offsets, value, gradient, centred.T @ centred + np.eye(K))


def _node_counts(num_assets: int, num_rows: int) -> tuple[list[int], int]:
    """The numbers of nodes that the table can carry, and the position of the first to try."""
    counts = [count for count in _NODE_COUNTS if count <= max(min(num_assets, num_rows // 3), 1)]
    return counts, int(np.argmin(np.abs(np.log(counts) - 0.5 * np.log(num_assets))))


def _sample_of_assets(X: np.ndarray) -> np.ndarray:
    """Those with long histories, less any that is nearly a combination of others: its density would be unbounded."""
    usable = np.flatnonzero(np.isfinite(X).sum(0) >= 0.5 * np.isfinite(X).sum(0).max())
    usable = usable[np.linspace(0, len(usable) - 1, min(len(usable), _MOST_LEARNING_ASSETS)).round().astype(int)]
    Z = np.nan_to_num(X[:, usable])
    Z = Z / np.maximum(np.abs(Z).max(1, keepdims=True), 3.0)  # tames wild days, and keeps linear relations
    R, order = scipy.linalg.qr(Z / np.maximum(np.linalg.norm(Z, axis=0), 1e-300), mode="r", pivoting=True)
    count = np.count_nonzero(np.square(R.diagonal()) > _LEAST_SPECIFIC_SHARE)
    return usable[np.sort(order[: max(count, 1)])]


def _learn_dynamics(
    X: np.ndarray, market: np.ndarray, num_nodes: int | None, record: Recorder
) -> tuple[Dynamics, str, bool]:
    """The hyperparameters, the prior that had more evidence, and whether the ascent ended by itself."""
    chosen = _sample_of_assets(X)
    X, market = X[:, chosen], market[chosen]
    first, rest = _split(X)
    counts, choice = _node_counts(X.shape[1], len(first))
    count = min(num_nodes or counts[choice], counts[min(choice + 1, len(counts) - 1)])
    start, cells = factor_analysis(first, count, market), np.isfinite(rest).sum()

    def evaluate(prior: str, offsets: np.ndarray) -> _Laplace:
        point = _evaluate(prior, offsets, start, rest)
        record({"num_latents": count, "is_trial": False, "log_score": point.value / cells})
        return point

    best = max((evaluate(prior, np.zeros(len(PRIOR_DEVIATIONS))) for prior in PRIOR_MEANS), key=lambda at: at.evidence)
    curvature, trust_radius = best.curvature, 1.5
    for _ in range(_MOST_PASSES):
        step = np.linalg.solve(curvature, best.gradient)
        if 0.5 * step @ best.gradient < max(_TOLERANCE * cells, 0.5) or trust_radius < 0.05:
            return best.dynamics, best.prior, True
        step *= min(1.0, trust_radius / np.abs(step).max())
        trial = evaluate(best.prior, best.offsets + step)
        change, pushed = best.gradient - trial.gradient, curvature @ step
        if change @ step > 0:  # BFGS
            curvature = curvature + np.outer(change, change) / (change @ step)
            curvature -= np.outer(pushed, pushed) / (pushed @ step)
        best, trust_radius = (trial, trust_radius) if trial.value > best.value else (best, 0.5 * np.abs(step).max())
    return best.dynamics, best.prior, False


def _market_tails(dynamics: Dynamics, market: np.ndarray) -> Jumps:
    """The spread and skew of the market, from its whitened returns and their concentrations [T, 2]."""
    (means, deviations), concentration = MARKET_PRIOR, market[:, 1].mean()

    def tails(offsets: np.ndarray) -> Jumps:
        log_spread, skew = (means + deviations * offsets).tolist()
        return Jumps(2 + dynamics.excess_freedom, dynamics.day_spread, float(np.exp(log_spread)), skew)

    def loss(offsets: np.ndarray) -> float:
        return 0.5 * offsets @ offsets - tails(offsets).market_log_densities(market[:, 0], concentration).sum()

    return tails(minimize(loss, np.zeros(2), method="L-BFGS-B", bounds=[(-4, 3)] * 2, options={"ftol": 1e-6}).x)


class _Candidate(NamedTuple):
    choice: int  # its position among the numbers of nodes
    dynamics: Dynamics
    scores: np.ndarray  # of each recent day
    market: np.ndarray  # [T, 2]

    def lead_over(self, other: "_Candidate") -> float:
        """In standard errors."""
        differences = self.scores - other.scores
        return float(differences.sum() / (np.sqrt(len(differences)) * differences.std() + 1e-12))


def _choose_nodes(
    X: np.ndarray, market: np.ndarray, dynamics: Dynamics, num_nodes: int | None, record: Recorder
) -> tuple[int, Dynamics, Jumps]:
    """On all the assets: tries more nodes or fewer while the score rises, and fits the tails to the winner's errors.

    Many faint nodes need steadier weights than the few of the sample did, so slower ones are tried on the way.
    """
    first, rest = _split(X)
    counts, initial = ([min(num_nodes, len(first))], 0) if num_nodes else _node_counts(X.shape[1], len(first))
    recent = len(rest) // 3  # by then, the start's short history no longer holds back the larger candidates
    cells, start = np.isfinite(rest[recent:]).sum(), cache(lambda k: factor_analysis(first, counts[k], market))

    def trial(choice: int, dynamics: Dynamics) -> _Candidate:
        scores, along = map(np.array, zip(*_scores(start(choice), dynamics, rest, with_market=True), strict=True))
        record({"num_latents": counts[choice], "is_trial": True, "log_score": scores[recent:].sum() / cells})
        return _Candidate(choice, dynamics, scores[recent:], along)

    def slower(h: Dynamics) -> Dynamics:
        return replace(h, weight_drift=0.6 * h.weight_drift, weight_gain=0.6 * h.weight_gain)

    best = trial(initial, dynamics)
    for _ in range(_MOST_SLOWINGS if X.shape[1] > _MOST_LEARNING_ASSETS else 0):
        if (other := trial(best.choice, slower(best.dynamics))).lead_over(best) <= 0:
            break
        best = other
    for direction in (1, -1):
        while 0 <= best.choice + direction < len(counts) and (direction > 0 or best.choice <= initial):
            # A spare node costs little, and pays once the history is longer or a new factor appears.
            if (other := trial(best.choice + direction, best.dynamics)).lead_over(best) < -direction * _SIGNIFICANCE:
                break
            best = other
    return num_nodes or counts[best.choice], best.dynamics, _market_tails(best.dynamics, best.market)


@dataclass(eq=False, repr=False)
class GPRNVolatility(Forecaster):
    """A score-driven factor model with the GPRN's form of covariance, Σ(t) = W(t) diag(σ_f²(t)) W(t)ᵀ + diag(σ_y²(t)).

    Each day moves the weights and the log levels along that day's score, in O(P Q²). It has heavy tails, but no kernel
    and no posterior over Σ; `WishartProcess` has both.

    Args:
        num_latents: the number of nodes Q. "auto" chooses it by the one-step log score of the fitting rows.
    """

    _most_assets = 10_000

    num_latents: int | str = "auto"

    @one_blas_thread()  # its products are too small to share out
    def _learn(self, X: np.ndarray, units: np.ndarray, record: Recorder) -> FittedEngine:
        X = X[np.flatnonzero(np.isfinite(X).any(1))[-_MOST_ROWS:][0] :]
        most = min(_MOST_NODES, X.shape[1], int(np.isfinite(X).any(1).sum()) // 3)
        wanted = checks.whole_number("num_latents", self.num_latents, 1, most, auto=True)
        ordinary, market = _ordinary_returns(X), np.minimum(units / np.median(units), _LARGEST_SHARE)
        dynamics, prior, converged = _learn_dynamics(ordinary, market, wanted, record)
        count, dynamics, tails = _choose_nodes(ordinary, market, dynamics, wanted, record)
        filter = Filter.at(factor_analysis(X, count, market), dynamics)
        engine = Recalibrated.around(filter, units, tails=tails)
        for row in X:
            tails = engine.step(row)
        notes = (f"Nodes: {count}. Of the two priors on the dynamics, {prior!r} had more evidence.",)
        return FittedEngine(engine, tails, {"num_latents": count} | asdict(dynamics) | asdict(tails), converged, notes)

    def _values_per_step(self) -> int:
        return 4 * (self.num_latents_ + 2) * self._fitted.schema.num_outputs

    @property
    def num_latents_(self) -> int:
        """The number of nodes."""
        return int(self._fitted.parameters["num_latents"])
