"""A posterior whose variances are scaled, and whose means are blended, as held-out errors asked."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mogp.inducing.prior import Prior
from mogp.inducing.readout import Readout
from mogp.linalg.low_rank import LowRank
from mogp.posteriors.cells import Cells
from mogp.posteriors.draws import Streams
from mogp.posteriors.network import NetworkPosterior
from mogp.posteriors.predictive import Component, Posterior, Sampler, chunks, marginal_cost, of_outputs, write_marginals


@dataclass(frozen=True)
class Calibrated:
    """Covariances are multiplied by one factor at new rows, and by another in the training table's gaps.

    At new rows, `nested_share` of each mean is that of a fit without nodes.
    """

    posterior: Posterior
    new_rows: float
    gaps: float
    nested_share: float = 0.0
    nested_prior: Prior | None = None
    nested_means: np.ndarray | None = None  # of its coefficients [P, R]

    @classmethod
    def blended(cls, posterior: Posterior, factors: tuple[float, float], share: float, nested: Posterior) -> Self:
        assert isinstance(nested, NetworkPosterior)
        return cls(posterior, *factors, share, nested.weights.prior, nested.weights.means)

    @property
    def row_cost(self) -> int:
        return self.posterior.row_cost

    @property
    def noise(self) -> np.ndarray:
        return self.posterior.noise * self.new_rows

    def components(self) -> list[Component]:
        return self.posterior.components()

    def columns(self, outputs: np.ndarray) -> Self | None:
        if (own := of_outputs(self.posterior, outputs)) is None:
            return None
        return replace(
            self, posterior=own, nested_means=None if self.nested_means is None else self.nested_means[outputs]
        )

    @cached_property
    def _nested(self) -> tuple[Readout, np.ndarray]:
        assert self.nested_prior is not None and self.nested_means is not None
        readout = Readout(self.nested_prior)
        return readout, readout.all_folded(self.nested_means.T)

    def _factors(self, known: np.ndarray) -> np.ndarray:
        return np.where(known < 0, self.new_rows, self.gaps)

    def _blend(self, X: np.ndarray, known: np.ndarray, out: Cells) -> None:
        """Moves the means, which are there already."""
        if self.nested_prior is not None:
            (readout, means), nested = self._nested, out._replace(mean=np.empty(out.mean.shape))
            nested.put_means(readout.columns(X)[:, readout.reads[0]], means)
            out.mean[:] += (nested.mean - out.mean) * (self.nested_share * (known < 0)[:, None])

    def rows(self, X: np.ndarray, known: np.ndarray, noise: bool) -> LowRank:
        rows = self.posterior.rows(X, known, noise).widened(self._factors(known))
        self._blend(X, known, Cells(mean := np.array(rows.mean), None))
        return rows._replace(mean=mean)

    def write_marginals(self, X: np.ndarray, known: np.ndarray, noise: bool, out: Cells) -> None:
        write_marginals(self.posterior, X, known, noise, Cells(*out[:-1], out.variance_scale * self.new_rows))
        self._blend(X, known, out)
        if out.variance is not None and known.max() >= 0:
            out.variance[known >= 0] *= self.gaps / self.new_rows

    @property
    def marginal_cost(self) -> int:
        return marginal_cost(self.posterior)

    def signal_covariance(self, X: np.ndarray) -> LowRank:
        return self.posterior.signal_covariance(X)

    def noise_covariance(self, X: np.ndarray) -> LowRank:
        return self.posterior.noise_covariance(X).widened(self.new_rows)

    def sampler(self, X: np.ndarray, known: np.ndarray, streams: Streams) -> Sampler:
        draw = self.posterior.sampler(X, known, streams)
        if self.new_rows == self.gaps == 1 and self.nested_prior is None:
            return draw
        stretch, shift = np.sqrt(self._factors(known))[:, None], np.empty((len(X), len(self.noise)))
        for rows in chunks(len(X), self.marginal_cost):
            write_marginals(self.posterior, X[rows], known[rows], True, out := Cells(shift[rows], None))
            stretched_mean = stretch[rows] * out.mean
            self._blend(X[rows], known[rows], out)
            shift[rows] -= stretched_mean

        def stretched(count: int) -> tuple[np.ndarray, np.ndarray]:
            signal, noisy = (np.asarray(own) * stretch[:, None] + shift[:, None] for own in draw(count))
            return signal, noisy

        return stretched
