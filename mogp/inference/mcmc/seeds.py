"""Stateless random numbers for traced code."""

from collections.abc import Sequence
from itertools import count

import numpy as np
import tensorflow as tf


def seed_from(rng: np.random.Generator) -> np.ndarray:
    return rng.integers(2**31, size=2, dtype=np.int32)


class Seeds:
    """Each use takes the next seed derived from one, so the numbers depend on that seed and the order of use alone."""

    def __init__(self, seed: tf.Tensor) -> None:
        self._seed, self._uses = seed, count()

    def next(self) -> tf.Tensor:
        return tf.random.fold_in(self._seed, next(self._uses), "philox")

    def normal(self, shape: Sequence[int]) -> tf.Tensor:
        return tf.random.stateless_normal(shape, self.next(), dtype=tf.float64, alg="philox")

    def uniform(self, shape: Sequence[int]) -> tf.Tensor:
        return tf.random.stateless_uniform(shape, self.next(), dtype=tf.float64, alg="philox")

    def accepts(self, log_ratio: tf.Tensor) -> tf.Tensor:
        """Metropolis's test of each entry. NaN fails it."""
        return tf.math.log(self.uniform(log_ratio.shape)) < log_ratio
