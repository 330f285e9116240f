"""What the weights and the nodes tell each other about each row."""

from typing import NamedTuple, Self

import numpy as np
import tensorflow as tf

from mogp.algebra.linalg import tensor


class Moments(NamedTuple):
    """Mean [N, J] and covariance [N, J, J] of the nodes at each row."""

    mean: tf.Tensor
    covariance: tf.Tensor

    @classmethod
    def of_nothing(cls, num_rows: int) -> Self:
        return cls(tensor(np.zeros((num_rows, 0))), tensor(np.zeros((num_rows, 0, 0))))

    def second(self) -> tf.Tensor:
        return self.covariance + tf.expand_dims(self.mean, 2) * tf.expand_dims(self.mean, 1)

    def padded(self, size: int) -> "Moments":
        """With the mean process's node, which is fixed at 1, put first if `size` leaves room for it."""
        extra = [size - self.mean.shape[1], 0]
        mean = tf.pad(self.mean, [[0, 0], extra], constant_values=1.0)
        return Moments(mean, tf.pad(self.covariance, [[0, 0], extra, extra]))


class Sites(NamedTuple):
    """The expected log likelihood of row n, as hᵀ f - ½ fᵀ P f in its nodes f, up to a constant."""

    linear: tf.Tensor  # h [N, J]
    precision: tf.Tensor  # P [N, J, J]

    def total(self, moments: Moments) -> tf.Tensor:
        return tf.reduce_sum(self.linear * moments.mean) - 0.5 * tf.reduce_sum(self.precision * moments.second())

    def expectation(self, moments: Moments) -> float:
        return float(self.total(moments))

    def unpadded(self, size: int) -> "Sites":
        """The sites on the last `size` nodes, given that the one before them, if any, is 1."""
        if size == self.linear.shape[1]:
            return self
        return Sites(self.linear[:, 1:] - self.precision[:, 1:, 0], self.precision[:, 1:, 1:])
