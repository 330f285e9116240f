"""The default forecaster."""

from dataclasses import asdict

import numpy as np

from mogp.support import checks
from mogp.support.blas import one_blas_thread
from mogp.volatility.dispersion import Recalibrated
from mogp.volatility.filtering import Filter
from mogp.volatility.forecaster import FittedEngine, Forecaster, Record
from mogp.volatility.learning import choose_nodes, learn_dynamics, ordinary_returns
from mogp.volatility.rare import Floored
from mogp.volatility.start import factor_analysis

_MOST_NODES = 100
_MOST_ROWS = 2500  # of the latest; the filter has forgotten older ones


class GPRNVolatility(Forecaster):
    """The GPRN's noise process in Markov form: Σ(t) = W(t) diag(σ_f²(t)) W(t)ᵀ + diag(σ_y²(t)), with heavy tails.

    The weights and the log noise levels are Matérn-1/2 processes, so a day's update costs O(P Q²).

    Args:
        num_latents: the number of nodes Q. "auto" chooses it by the one-step log score of the fitting rows.
    """

    _most_assets = 10_000

    def __init__(self, num_latents: int | str = "auto") -> None:
        self.num_latents = num_latents

    def _learn(self, X: np.ndarray, units: np.ndarray, record: Record) -> FittedEngine:
        with one_blas_thread():  # its products are too small to share out
            return self._filter(X, units, record)

    def _filter(self, X: np.ndarray, units: np.ndarray, record: Record) -> FittedEngine:
        X = X[np.flatnonzero(np.isfinite(X).any(1))[-_MOST_ROWS:][0] :]
        most = min(_MOST_NODES, X.shape[1], int(np.isfinite(X).any(1).sum()) // 3)
        wanted = checks.whole_number("num_latents", self.num_latents, 1, most, auto=True)
        ordinary = ordinary_returns(X)
        dynamics, prior, converged = learn_dynamics(ordinary, wanted, record)
        count, dynamics, tails = choose_nodes(ordinary, dynamics, wanted, record)
        engine = Recalibrated(Floored.around(Filter.at(factor_analysis(X, count), dynamics), units))
        for row in X:
            engine.step(row)
        notes = (f"Nodes: {count}. Of the two priors on the dynamics, {prior!r} had more evidence.",)
        return FittedEngine(engine, tails, {"num_latents": count} | asdict(dynamics) | asdict(tails), converged, notes)

    def _values_per_step(self) -> int:
        return 4 * (self.num_latents_ + 2) * self._fitted.schema.num_outputs

    @property
    def num_latents_(self) -> int:
        """The number of nodes."""
        return int(self._fitted.parameters["num_latents"])
