"""A posterior whose variances are scaled, and whose means are blended, as held-out errors asked."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mogp.inducing.prior import Prior
from mogp.inducing.readout import Readout
from mogp.linalg import ops
from mogp.linalg.low_rank import LowRank
from mogp.linalg.ops import Array
from mogp.linalg.tracing import times
from mogp.posteriors.base import Component, Marginals, Posterior, Sampler, chunks
from mogp.posteriors.draws import Streams


@dataclass(frozen=True)
class Calibrated(Posterior):
    """Covariances are multiplied by one factor at new rows, and by another in the training table's gaps.

    At new rows, `nested_share` of each mean is that of a fit without nodes, as a wide table averages them.
    """

    posterior: Posterior
    new_rows: float
    gaps: float
    nested_share: float = 0.0
    nested_prior: Prior | None = None
    nested_means: np.ndarray | None = None  # of its coefficients [P, R]

    @property
    def row_cost(self) -> int:
        return self.posterior.row_cost

    @property
    def takes_tensors(self) -> bool:  # type: ignore[override]
        return self.posterior.takes_tensors

    @property
    def noise(self) -> np.ndarray:
        return self.posterior.noise * self.new_rows

    def components(self) -> list[Component]:
        return self.posterior.components()

    def columns(self, outputs: np.ndarray) -> Self | None:
        if (part := self.posterior.columns(outputs)) is None:
            return None
        return replace(
            self, posterior=part, nested_means=None if self.nested_means is None else self.nested_means[outputs]
        )

    @cached_property
    def _nested(self) -> tuple[Readout, np.ndarray]:
        assert self.nested_prior is not None and self.nested_means is not None
        readout = Readout(self.nested_prior)
        return readout, readout.all_folded(self.nested_means.T)

    def _factors(self, known: np.ndarray) -> np.ndarray:
        return np.where(known < 0, self.new_rows, self.gaps)

    def _blended(self, X: Array, mean: Array, is_new: np.ndarray | float = 1.0) -> Array:
        """An array `mean` is overwritten."""
        if self.nested_prior is None:
            return mean
        (readout, coefficients), share = self._nested, self.nested_share * is_new
        mean *= 1 - share
        mean += times(ops.take_columns(readout.columns(X), readout.reads[0]) * share, coefficients)
        return mean

    def marginals(self, X: Array, noise: bool, with_variance: bool = True) -> Marginals:
        mean, variance = self.posterior.marginals(X, noise, with_variance)
        if with_variance:
            variance *= self.new_rows
        return Marginals(self._blended(X, mean), variance)

    def rows(self, X: np.ndarray, known: np.ndarray, noise: bool) -> LowRank:
        rows = self.posterior.rows(X, known, noise).widened(self._factors(known))
        return rows._replace(mean=self._blended(X, rows.mean + 0.0, (known < 0)[:, None]))

    @property
    def marginal_cost(self) -> int:
        return self.posterior.marginal_cost

    def signal_covariance(self, X: np.ndarray) -> LowRank:
        return self.posterior.signal_covariance(X)

    def noise_covariance(self, X: np.ndarray) -> LowRank:
        return self.posterior.noise_covariance(X).widened(self.new_rows)

    def sampler(self, X: np.ndarray, known: np.ndarray, streams: Streams) -> Sampler:
        draw = self.posterior.sampler(X, known, streams)
        if self.new_rows == self.gaps == 1 and self.nested_prior is None:
            return draw
        stretch, shift = np.sqrt(self._factors(known))[:, None], np.empty((len(X), len(self.noise)))
        for rows in chunks(len(X), self.row_cost):
            is_new, inner = known[rows] < 0, self.posterior
            mean = (
                inner.marginals(X[rows], True, False) if is_new.all() else inner.rows(X[rows], known[rows], True)
            ).mean
            shift[rows] = self._blended(X[rows], np.array(mean), is_new[:, None]) - stretch[rows] * mean

        def stretched(count: int) -> tuple[np.ndarray, np.ndarray]:
            signal, noisy = (np.asarray(drawn) * stretch[:, None] + shift[:, None] for drawn in draw(count))
            return signal, noisy

        return stretched
