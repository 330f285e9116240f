"""The default forecaster."""

from dataclasses import asdict

import numpy as np

from mogp.support import checks
from mogp.support.blas import one_blas_thread
from mogp.volatility.filtering import Filter
from mogp.volatility.forecaster import FittedEngine, Forecaster, Recorder
from mogp.volatility.learning import choose_nodes, learn_dynamics, ordinary_returns
from mogp.volatility.rare import Floored
from mogp.volatility.recalibration import Recalibrated
from mogp.volatility.start import factor_analysis

_MOST_NODES = 100
_LARGEST_SHARE = 3.0  # the market is equal weights, but no asset brings more than this many times the usual risk
_MOST_ROWS = 2500  # of the latest; the filter has forgotten older ones


class GPRNVolatility(Forecaster):
    """A score-driven factor model with the GPRN's form of covariance, Σ(t) = W(t) diag(σ_f²(t)) W(t)ᵀ + diag(σ_y²(t)).

    Each day moves the weights and the log levels along that day's score, in O(P Q²). It has heavy tails, but no kernel
    and no posterior over Σ; `WishartProcess` has both.

    Args:
        num_latents: the number of nodes Q. "auto" chooses it by the one-step log score of the fitting rows.
    """

    _most_assets = 10_000

    def __init__(self, num_latents: int | str = "auto") -> None:
        self.num_latents = num_latents

    def _learn(self, X: np.ndarray, units: np.ndarray, record: Recorder) -> FittedEngine:
        with one_blas_thread():  # its products are too small to share out
            return self._filter(X, units, record)

    def _filter(self, X: np.ndarray, units: np.ndarray, record: Recorder) -> FittedEngine:
        X = X[np.flatnonzero(np.isfinite(X).any(1))[-_MOST_ROWS:][0] :]
        most = min(_MOST_NODES, X.shape[1], int(np.isfinite(X).any(1).sum()) // 3)
        wanted = checks.whole_number("num_latents", self.num_latents, 1, most, auto=True)
        ordinary, market = ordinary_returns(X), np.minimum(units / np.median(units), _LARGEST_SHARE)
        dynamics, prior, converged = learn_dynamics(ordinary, market, wanted, record)
        count, dynamics, tails = choose_nodes(ordinary, market, dynamics, wanted, record)
        filter = Filter.at(factor_analysis(X, count, market), dynamics)
        engine = Recalibrated(Floored.around(filter, units), tails)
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
