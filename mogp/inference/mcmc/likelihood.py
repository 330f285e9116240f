"""The training table as the inducing samplers see it: its gaps, and Gaussian or Student-t noise on its cells.

The noise variance σ² is that of the Gaussian noise that is as informative as the real one. Student-t noise with ν
degrees of freedom then has the squared scale σ² (ν + 1) / (ν + 3).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import tensorflow as tf
from scipy.special import gammaln

from mogp.inference.mcmc.seeds import Seeds
from mogp.inference.plan import SAMPLED_PATTERNS
from mogp.inference.shared.observations import Observations
from mogp.linalg.batched import tensor
from mogp.posteriors.student import gaussian_log_density


def squared_scale(noise: tf.Tensor, freedom: float) -> tf.Tensor:
    return noise * ((freedom + 1) / (freedom + 3))


@dataclass(frozen=True)
class Likelihood:
    """Outputs are in the order of their groups. Each group's regression takes in the rows of its pattern."""

    Y: tf.Tensor  # [N, P], zero in the gaps of the table itself
    seen: tf.Tensor  # [N, P], one or zero
    patterns: np.ndarray  # [G, N]
    sizes: list[int]  # [G]
    freedom: float | None  # None: Gaussian

    @classmethod
    def of(cls, data: Observations, freedom: float | None, set_aside: np.ndarray | None = None) -> Self:
        """Cells `set_aside` [N, P], with the outputs as the caller numbers them, count as gaps."""
        aside = np.zeros(data.Y.shape, bool) if set_aside is None else set_aside[:, data.order]
        seen = tensor((data.patterns[data.groups].T & ~aside) * 1.0)
        if len(data.sizes) > SAMPLED_PATTERNS or aside.any():
            return cls(tensor(data.Y), seen, np.ones((1, len(data.X)), bool), [len(data.order)], freedom)
        return cls(tensor(data.Y), seen, data.patterns, data.sizes, freedom)

    @property
    def groups(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @property
    def fills_gaps(self) -> bool:
        """Whether the regressions take in cells that were not seen, which must then be drawn."""
        return self.counts.sum() < self.patterns.sum(1) @ self.sizes

    @cached_property
    def counts(self) -> np.ndarray:
        return self.seen.numpy().sum(0)

    def log_density(self, squares: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        """Of each output [P], from its cells' squared errors [N, P]."""
        if (nu := self.freedom) is None:
            return tf.reduce_sum(self.seen * gaussian_log_density(squares, noise), 0)
        spread = nu * squared_scale(noise, nu)
        constant = gammaln((nu + 1) / 2) - gammaln(nu / 2) - 0.5 * tf.math.log(np.pi * spread)
        return self.counts * constant - 0.5 * (nu + 1) * tf.reduce_sum(self.seen * tf.math.log1p(squares / spread), 0)

    def draw_precisions(self, squares: tf.Tensor, noise: tf.Tensor, seeds: Seeds) -> tf.Tensor:
        """[N, P]. Student-t noise is Gaussian given a Gamma precision in each cell."""
        assert self.freedom is not None
        gamma = tf.random.stateless_gamma(squares.shape, seeds.next(), tensor((self.freedom + 1) / 2), dtype=tf.float64)
        return self.seen * 2 * gamma / (self.freedom * squared_scale(noise, self.freedom) + squares)

    def stand_in(self, signal: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        """The table whose Gaussian likelihood has the real one's slope at `signal`. Outliers are gone from it."""
        if (nu := self.freedom) is None:
            return self.Y
        errors = self.Y - signal
        return self.seen * (signal + errors * noise * (nu + 1) / (nu * squared_scale(noise, nu) + tf.square(errors)))

    def filled(self, table: tf.Tensor, signal: tf.Tensor, noise: tf.Tensor, seeds: Seeds) -> tf.Tensor:
        return self.seen * table + (1 - self.seen) * (signal + tf.sqrt(noise) * seeds.normal(signal.shape))
