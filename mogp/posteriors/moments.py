"""The nodes' moments at each row, before and after their noise."""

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


class NoisyNodes(NamedTuple):
    """f̂_n | f_n ~ N(offset + gainᵀ f_n, covariance)."""

    offset: Array  # C h [N, Q]
    gain: Array  # T = (I + P D)⁻¹ [N, Q, Q]
    covariance: Array  # C = D T [N, Q, Q]

    def moments(self, clean: Moments) -> Moments:
        spread = ops.matmul(self.gain, ops.matmul(clean.covariance, self.gain), transpose_a=True)
        return Moments(self.offset + ops.matvec(self.gain, clean.mean, transpose_a=True), self.covariance + spread)
