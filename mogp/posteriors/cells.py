"""Where means and variances are to be written, and in what units."""

from typing import NamedTuple, Self

import numpy as np

from mogp.linalg.low_rank import LowRank
from mogp.linalg.ops import Array


class Cells(NamedTuple):
    """Standardised moments go into the tables as centre + scale · mean, and variance_scale · variance."""

    mean: np.ndarray  # [N, P]
    variance: np.ndarray | None  # None if only means are wanted
    centre: np.ndarray | float = 0.0  # [P]
    scale: np.ndarray | float = 1.0
    variance_scale: np.ndarray | float = 1.0

    @classmethod
    def empty(cls, num_rows: int, num_outputs: int, with_variance: bool = True) -> Self:
        return cls(np.empty((num_rows, num_outputs)), np.empty((num_rows, num_outputs)) if with_variance else None)

    def put(self, mean: Array, variance: Array | None = None) -> None:
        np.add(np.multiply(mean, self.scale, out=self.mean), self.centre, out=self.mean)
        if self.variance is not None and variance is not None:
            np.multiply(variance, self.variance_scale, out=self.variance)

    def put_rows(self, gaussian: LowRank) -> None:
        self.put(gaussian.mean, None if self.variance is None else gaussian.variance())

    def put_means(self, design: np.ndarray, coefficients: np.ndarray) -> None:
        """Their product. For many rows, the units go into the coefficients."""
        if len(design) <= 2 * len(coefficients):
            self.put(design @ coefficients)
            return
        right = np.vstack([coefficients * self.scale, np.broadcast_to(self.centre, coefficients.shape[1])])
        np.matmul(np.hstack([design, np.ones((len(design), 1))]), right, out=self.mean)
