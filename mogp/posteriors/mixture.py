"""An equal mixture of posteriors: one for each stored draw of a sampler."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
import tensorflow as tf

from mogp.linalg import ops
from mogp.linalg.low_rank import LowRank
from mogp.linalg.ops import Array
from mogp.posteriors.base import Marginals, Posterior
from mogp.posteriors.student import StudentNoise


class Mixture(Posterior):
    """It has moments. Its densities and samples come from its `parts`."""

    num_few = 8

    @cached_property
    def draws(self) -> list[Any]:
        """What `part` is given."""
        raise NotImplementedError

    def part(self, draw: Any) -> Posterior:
        raise NotImplementedError

    def tails(self, draw: Any) -> StudentNoise | None:
        """Student-t output noise, which is in no part's own covariances."""
        return None

    @property
    def has_tails(self) -> bool:
        return self.tails(self.draws[0]) is not None

    def parts(self) -> Iterator[tuple[Posterior, StudentNoise | None]]:
        """Built one at a time, because each holds its kernels' factorisations."""
        return ((self.part(draw), self.tails(draw)) for draw in self.draws)

    def of_draws(self, numbers: Iterable[int]) -> Self:
        """For predictions only: it cannot be saved."""
        vars(fewer := copy(self))["draws"] = [self.draws[number] for number in numbers]
        return fewer

    def few(self) -> list[Posterior]:
        """Evenly spaced draws, for summaries that need only be rough."""
        return list(map(self.part, self.draws[:: 1 + len(self.draws) // self.num_few]))

    @cached_property
    def marginal_cost(self) -> int:
        return max(self.row_cost, self.part(self.draws[0]).marginal_cost)

    def marginals(self, X: Array, noise: bool, with_variance: bool = True) -> Marginals:
        """By the law of total variance, in running sums."""
        mean: Array = 0.0
        squares: Array = 0.0
        for count, (part, tails) in enumerate(self.parts(), 1):
            if not ops.on_host(X):
                with tf.init_scope():  # what a part works out once is no part of the graph
                    part.marginals(np.zeros((1, X.shape[1])), noise, with_variance)
            drawn = (part.chunked_marginals if ops.on_host(X) else part.marginals)(X, noise, with_variance)
            step = drawn.mean - mean
            mean += step / count
            if with_variance:
                squares += step * (drawn.mean - mean) + drawn.variance + (tails.variance if tails and noise else 0.0)
        return Marginals(mean, squares / len(self.draws) if with_variance else None)

    def _average(self, covariance: Callable[[Posterior], LowRank]) -> LowRank:
        parts = [covariance(posterior) for posterior, _ in self.parts()]
        loadings = np.concatenate([part.loadings for part in parts], 1) / np.sqrt(len(parts))
        return LowRank(parts[0].mean, loadings, np.mean([part.diagonal for part in parts], 0))

    def signal_covariance(self, X: np.ndarray) -> LowRank:
        return self._average(lambda posterior: posterior.signal_covariance(X))

    def noise_covariance(self, X: np.ndarray) -> LowRank:
        average = self._average(lambda posterior: posterior.noise_covariance(X))
        return average._replace(diagonal=average.diagonal + self.noise) if self.has_tails else average
