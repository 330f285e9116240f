"""What the weights and the nodes tell each other about each row."""

from typing import NamedTuple, Self

import numpy as np

from mogp.linalg import ops
from mogp.linalg.batched import tensor
from mogp.linalg.ops import Array


class Moments(NamedTuple):
    """Mean [N, J] and covariance [N, J, J] of the nodes at each row."""

    mean: Array
    covariance: Array

    @classmethod
    def of_nothing(cls, num_rows: int) -> Self:
        return cls(tensor(np.zeros((num_rows, 0))), tensor(np.zeros((num_rows, 0, 0))))

    def second(self) -> Array:
        return self.covariance + self.mean[:, :, None] * self.mean[:, None]

    def padded(self, size: int) -> "Moments":
        """With the mean process's node, which is fixed at 1, put first if `size` leaves room for it."""
        extra = size - self.mean.shape[1]
        return Moments(ops.pad(self.mean, [extra], 1.0), ops.pad(self.covariance, [extra, extra]))


class Sites(NamedTuple):
    """The expected log likelihood of row n, as hᵀ f - ½ fᵀ P f in its nodes f, up to a constant."""

    linear: Array  # h [N, J]
    precision: Array  # P [N, J, J]

    def total(self, moments: Moments) -> Array:
        return ops.dot(self.linear, moments.mean) - 0.5 * ops.dot(self.precision, moments.second())

    def expectation(self, moments: Moments) -> float:
        return float(self.total(moments))

    def unpadded(self, size: int) -> "Sites":
        """The sites on the last `size` nodes, given that the one before them, if any, is 1."""
        if size == self.linear.shape[1]:
            return self
        return Sites(self.linear[:, 1:] - self.precision[:, 1:, 0], self.precision[:, 1:, 1:])
