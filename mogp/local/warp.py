"""Square roots for outputs, such as concentrations and counts, whose changes grow with their level."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mogp.linalg import ops
from mogp.linalg.ops import Array

_MARGIN = 0.1  # standard deviations below an output's least value, from which its root is taken
_LEAST_GAIN = 0.04  # nats a cell
_FEWEST_VALUES = 100  # with fewer, the least one says little of how low an output goes


@dataclass(frozen=True)
class Warp:
    """Where `is_root` [P] is 1, y = low + r², and the process is z = (r - centre) / scale. Elsewhere z = y.

    To first order that is a weight, 2 scale r, which follows the output's own level.
    """

    is_root: np.ndarray
    low: np.ndarray
    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def none(cls, num_outputs: int) -> Self:
        return cls(np.zeros(num_outputs), np.zeros(num_outputs), np.zeros(num_outputs), np.ones(num_outputs))

    @classmethod
    def chosen(cls, Y: np.ndarray, pairs: np.ndarray) -> Self:
        """By the Gaussian likelihood of the differences within pairs of neighbouring rows [2, N] of Y.

        Like outputs relate best if they are treated alike, so the mean gain of all counts as much as an output's own.
        """
        low = np.nanmin(Y, 0) - _MARGIN
        first, second = roots = np.ma.masked_invalid(np.sqrt(Y[pairs] - low))
        steps = np.ma.masked_equal(first - second, 0.0)  # a value that stays says nothing of the size of changes
        slopes = first + second + 0 * steps
        growth = np.square(steps * slopes).mean(0) / np.square(steps).mean(0)
        gains = np.ma.filled(0.5 * np.ma.log(growth) - np.ma.log(slopes).mean(0), 0.0)
        is_root = (gains > 0) & (gains + gains.mean() > 2 * _LEAST_GAIN) & ((~np.isnan(Y)).sum(0) >= _FEWEST_VALUES)
        parts = low, roots.mean((0, 1)).filled(), roots.std((0, 1)).filled()
        return cls(is_root.astype(float), *np.where(is_root, parts, [[0.0], [0.0], [1.0]]))

    def forward(self, Y: np.ndarray) -> np.ndarray:
        """Later values below `low` get negative roots."""
        if not self.is_root.any():
            return Y
        shifted = Y - self.low
        return (np.where(self.is_root, np.copysign(np.sqrt(np.abs(shifted)), shifted), Y) - self.centre) / self.scale

    def backward(self, Z: Array) -> Array:
        if not self.is_root.any():
            return Z
        root = self.centre + self.scale * Z
        return self.low + root * (self.is_root * abs(root) + (1 - self.is_root))

    def moments(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """The mean of y where z is normal, and the ratio of their variances."""
        if not self.is_root.any():
            return mean, 1.0
        root, spread = self.centre + self.scale * mean, self.scale**2 * variance
        ratio = self.is_root * self.scale**2 * (4 * root * root + 2 * spread) + (1 - self.is_root)
        return self.backward(mean) + self.is_root * spread, ops.maximum(ratio, 1e-12)

    def log_jacobian(self, Z: np.ndarray) -> float:
        """Σ log dz/dy over the cells that are not NaN."""
        roots = self.is_root > 0
        return -float(
            np.nansum(np.log(2 * self.scale[roots] * np.abs(self.centre[roots] + self.scale[roots] * Z[:, roots])))
        )
