"""Fitted independent Gaussian processes, joined into one posterior."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from mogp.algebra.linalg import tensor
from mogp.algebra.low_rank import LowRank
from mogp.inference.draws import Streams
from mogp.inference.posterior import NetworkPosterior
from mogp.inference.predictive import Component


@dataclass(frozen=True)
class IndependentPosterior:
    parts: tuple[NetworkPosterior, ...]  # one for each kernel, without nodes
    owners: np.ndarray  # the part that holds each output [P]; within a part they keep their order

    def _join(self, per_part: list[tf.Tensor]) -> tf.Tensor:
        if len(per_part) == 1:
            return tensor(per_part[0])
        return tensor(np.concatenate(per_part, -1).take(np.argsort(np.argsort(self.owners, kind="stable")), -1))

    @property
    def noise(self) -> np.ndarray:
        return self._join([part.noise for part in self.parts]).numpy()

    @property
    def row_cost(self) -> int:
        return max(2 * len(self.owners), *(part.row_cost for part in self.parts))

    def components(self) -> list[Component]:
        found = [part.components()[0] for part in self.parts]
        return [own._replace(name=f"kernel {number}") for number, own in enumerate(found, 1)]

    def prior_variances(self) -> np.ndarray:
        """The factor on each output's kernel, and the variance of its constant [2, P]."""
        return self._join([part.weights.prior.loadings() * part.weights.scales for part in self.parts]).numpy()

    def rows(self, X: np.ndarray, known: np.ndarray, noise: bool) -> LowRank:
        means, _, variances = zip(*(part.rows(X, known, noise) for part in self.parts), strict=True)
        return LowRank.uncorrelated(self._join(list(means)), self._join(list(variances)))

    def signal_covariance(self, X: np.ndarray) -> LowRank:
        """The prior variance of each output, without its constant."""
        diagonals = np.stack([part.weights.prior.bases[0].kernel.diagonal(X)[0] for part in self.parts], 1)
        variance = tensor(diagonals[:, self.owners] * self.prior_variances()[0])
        return LowRank.uncorrelated(tf.zeros_like(variance), variance)

    def noise_covariance(self, X: np.ndarray) -> LowRank:
        variance = tensor(np.tile(self.noise, (len(X), 1)))
        return LowRank.uncorrelated(tf.zeros_like(variance), variance)

    def sampler(
        self, X: np.ndarray, known: np.ndarray, streams: Streams
    ) -> Callable[[int], tuple[tf.Tensor, tf.Tensor]]:
        # The parts name their streams alike, so each needs a set of its own.
        seeds = streams.normal("parts", len(self.parts)).numpy().view(np.uint64).tolist()
        samplers = [part.sampler(X, known, Streams(seed)) for part, seed in zip(self.parts, seeds, strict=True)]

        def draw(count: int) -> tuple[tf.Tensor, tf.Tensor]:
            signals, noisy = zip(*(sampler(count) for sampler in samplers), strict=True)
            return self._join(list(signals)), self._join(list(noisy))

        return draw
