"""Fitted independent Gaussian processes, joined into one posterior."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mogp.linalg.low_rank import LowRank
from mogp.linalg.ops import Array
from mogp.posteriors.base import Component, Marginals, Posterior, Sampler
from mogp.posteriors.draws import Streams
from mogp.posteriors.network import NetworkPosterior


@dataclass(frozen=True)
class IndependentPosterior(Posterior):
    parts: tuple[NetworkPosterior, ...]  # one for each kernel, without nodes
    owners: np.ndarray  # the part that holds each output [P]; within a part they keep their order

    @cached_property
    def _back(self) -> np.ndarray:
        return np.argsort(np.argsort(self.owners, kind="stable"))

    def _join(self, per_part: list[np.ndarray]) -> np.ndarray:
        return per_part[0] if len(per_part) == 1 else np.concatenate(per_part, -1).take(self._back, -1)

    def columns(self, outputs: np.ndarray) -> "IndependentPosterior":
        used, owners = np.unique(self.owners[outputs], return_inverse=True)
        firsts = np.cumsum(np.bincount(1 + self.owners))[used]
        places = (self._back[outputs[owners == k]] - first for k, first in enumerate(firsts))
        return IndependentPosterior(
            tuple(self.parts[k].columns(place) for k, place in zip(used, places, strict=True)), owners
        )

    @property
    def noise(self) -> np.ndarray:
        return self._join([part.noise for part in self.parts])

    @cached_property
    def row_cost(self) -> int:
        return max(2 * len(self.owners), *(part.row_cost for part in self.parts))

    def components(self) -> list[Component]:
        found = [part.components()[0] for part in self.parts]
        return [component._replace(kind="kernel", number=number) for number, component in enumerate(found, 1)]

    def prior_variances(self) -> np.ndarray:
        """The factor on each output's kernel, and the variance of its constant [2, P]."""
        return self._join([part.weights.prior.loadings() * part.weights.scales for part in self.parts])

    def marginals(self, X: Array, noise: bool, with_variance: bool = True) -> Marginals:
        return Marginals.joined([part.marginals(X, noise, with_variance) for part in self.parts], 1, self._back)

    def signal_covariance(self, X: np.ndarray) -> LowRank:
        """The prior variance of each output, without its constant."""
        diagonals = np.stack([part.weights.prior.bases[0].kernel.diagonal(X)[0] for part in self.parts], 1)
        variance = diagonals[:, self.owners] * self.prior_variances()[0]
        return LowRank.uncorrelated(np.zeros_like(variance), variance)

    def sampler(self, X: np.ndarray, known: np.ndarray, streams: Streams) -> Sampler:
        # The parts name their streams alike, so each needs a set of its own.
        seeds = streams.normal("parts", len(self.parts)).view(np.uint64).tolist()
        samplers = [part.sampler(X, known, Streams(seed)) for part, seed in zip(self.parts, seeds, strict=True)]

        def draw(count: int) -> tuple[np.ndarray, np.ndarray]:
            signals, noisy = zip(*(sampler(count) for sampler in samplers), strict=True)
            return self._join(list(signals)), self._join(list(noisy))

        return draw
