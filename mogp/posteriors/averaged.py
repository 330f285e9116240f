"""Several posteriors of one table as one: their means averaged for each output, with the covariance of one of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mogp.linalg.low_rank import LowRank
from mogp.linalg.ops import Array
from mogp.posteriors.base import Component, Marginals, Posterior, Sampler, chunks
from mogp.posteriors.draws import Streams
from mogp.posteriors.stacked import StackedPosterior


@dataclass(frozen=True)
class AveragedPosterior(Posterior):
    members: tuple[Posterior, ...]  # the first is the network, whose nodes, weights and kernels are reported
    weights: np.ndarray  # [J, P]
    lead: int  # the member whose covariance it has

    @property
    def _lead(self) -> Posterior:
        return self.members[self.lead]

    @property
    def noise(self) -> np.ndarray:
        return self._lead.noise

    @property
    def _used(self) -> list[Posterior]:
        return [self._lead, *(member for member, row in zip(self.members, self.weights, strict=True) if row.any())]

    @property
    def row_cost(self) -> int:
        return max(member.row_cost for member in self._used)

    @property
    def marginal_cost(self) -> int:
        return max(member.marginal_cost for member in self._used)

    def components(self) -> list[Component]:
        return self.members[0].components()

    def columns(self, outputs: np.ndarray) -> Self | None:
        parts = [member.columns(outputs) for member in self.members]
        return None if None in parts else replace(self, members=tuple(parts), weights=self.weights[:, outputs])  # type: ignore[arg-type]

    def _mean(self, X: Array, of_lead: Array, mean_of: Callable[[Posterior], Array]) -> Array:
        pairs, last = zip(self.members, self.weights, strict=True), self.members[-1]
        mean = sum((of_lead if member is self._lead else mean_of(member)) * row for member, row in pairs if row.any())
        return last.extrapolated(X, mean, 1.0 * (self.weights[-1] > 0)) if isinstance(last, StackedPosterior) else mean

    def marginals(self, X: Array, noise: bool, with_variance: bool = True) -> Marginals:
        mean, variance = self._lead.marginals(X, noise, with_variance)
        return Marginals(self._mean(X, mean, lambda member: member.marginals(X, noise, False).mean), variance)

    def rows(self, X: np.ndarray, known: np.ndarray, noise: bool) -> LowRank:
        rows = self._lead.rows(X, known, noise)
        return rows._replace(
            mean=self._mean(X, np.asarray(rows.mean), lambda member: means_at(member, X, known, noise))
        )

    def signal_covariance(self, X: np.ndarray) -> LowRank:
        return self.members[0].signal_covariance(X)

    def noise_covariance(self, X: np.ndarray) -> LowRank:
        return self._lead.noise_covariance(X)

    def sampler(self, X: np.ndarray, known: np.ndarray, streams: Streams) -> Sampler:
        draw = self._lead.sampler(X, known, streams)
        shifts = [
            (means_at(self, X, known, noise) - means_at(self._lead, X, known, noise))[:, None]
            for noise in (False, True)
        ]

        def shifted(count: int) -> tuple[np.ndarray, np.ndarray]:
            signal, noisy = draw(count)
            return np.asarray(signal) + shifts[0], np.asarray(noisy) + shifts[1]

        return shifted


def means_at(posterior: Posterior, X: np.ndarray, known: np.ndarray, noise: bool) -> np.ndarray:
    """[N, P]. At new rows they need no covariances."""
    if (known < 0).all():
        return np.asarray(posterior.chunked_marginals(X, noise, False).mean)
    return np.vstack([posterior.rows(X[rows], known[rows], noise).mean for rows in chunks(len(X), posterior.row_cost)])
