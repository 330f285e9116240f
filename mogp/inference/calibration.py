"""Widens or narrows a posterior's predictions by the factor that held-out errors ask for."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from mogp.algebra.linalg import tensor
from mogp.algebra.low_rank import LowRank
from mogp.inference.draws import Streams
from mogp.inference.holdout import Losses
from mogp.inference.predictive import Component, Posterior, chunks

# How far off the log variances are expected to be, before any evidence: the structured family is close to exact.
_EXPECTED_ERROR = {True: 0.15, False: 0.5}
_NARROWEST = 0.5  # held-out rows are easier than some that will come, and too narrow is the worse mistake


def variance_factor(losses: Losses, is_structured: bool) -> float:
    """The mean squared standardised error, drawn towards 1 as far as it is uncertain."""
    mean = max(losses.standardised.sum() / losses.cells.sum(), 1e-3)
    spread = np.square(losses.standardised / mean - losses.cells).sum() / losses.cells.sum() ** 2
    doubt = max(spread, 2 / losses.cells.sum()) + 1 / len(losses.cells) ** 2
    factor = float(mean ** (1 / (1 + doubt / _EXPECTED_ERROR[is_structured] ** 2)))
    return max(factor, _NARROWEST) if np.isfinite(factor) else 1.0


@dataclass(frozen=True)
class Calibrated:
    """Covariances are multiplied by one factor at new rows, and by another in the training table's gaps."""

    posterior: Posterior
    new_rows: float
    gaps: float

    @property
    def row_cost(self) -> int:
        return self.posterior.row_cost

    @property
    def noise(self) -> np.ndarray:
        return self.posterior.noise * self.new_rows

    def components(self) -> list[Component]:
        return self.posterior.components()

    def _factors(self, known: np.ndarray) -> np.ndarray:
        return np.where(known < 0, self.new_rows, self.gaps)

    def rows(self, X: np.ndarray, known: np.ndarray, noise: bool) -> LowRank:
        return self.posterior.rows(X, known, noise).widened(self._factors(known))

    def signal_covariance(self, X: np.ndarray) -> LowRank:
        return self.posterior.signal_covariance(X)

    def noise_covariance(self, X: np.ndarray) -> LowRank:
        return self.posterior.noise_covariance(X).widened(self.new_rows)

    def sampler(
        self, X: np.ndarray, known: np.ndarray, streams: Streams
    ) -> Callable[[int], tuple[tf.Tensor, tf.Tensor]]:
        draw, stretch = self.posterior.sampler(X, known, streams), tensor(np.sqrt(self._factors(known))[:, None, None])
        parts = chunks(len(X), self.row_cost)
        mean = tf.concat([self.posterior.rows(X[rows], known[rows], True).mean for rows in parts], 0)[:, None]

        def stretched(count: int) -> tuple[tf.Tensor, tf.Tensor]:
            signal, noisy = draw(count)
            return mean + stretch * (signal - mean), mean + stretch * (noisy - mean)

        return stretched
