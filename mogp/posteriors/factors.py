"""The weights' posterior as a fit leaves it, with each output's variances implied by a few numbers."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


class Factors(NamedTuple):
    """q(v_i) = N(means_i, U diag(scales_i / (1 + ratios_i λ)) Uᵀ), with the U and λ of output i's group."""

    means: np.ndarray  # [P, R]
    groups: np.ndarray  # [P]
    ratios: np.ndarray  # [P]
    scales: np.ndarray  # [P]
    noise: np.ndarray  # E σ² [P]
    eigenvalues: np.ndarray  # [G, R]
    eigenvectors: np.ndarray  # [G, R, R]

    def columns(self, outputs: np.ndarray | slice) -> "Factors":
        used, groups = np.unique(self.groups[outputs], return_inverse=True)
        levels = self.ratios[outputs], self.scales[outputs], self.noise[outputs]
        return Factors(self.means[outputs], groups, *levels, self.eigenvalues[used], self.eigenvectors[used])

    @classmethod
    def joined(cls, parts: Iterable["Factors"], num_outputs: int) -> "Factors":
        """The means are never held twice."""
        rest: list[tuple] = []
        done, num_groups = 0, 0
        for part in parts:
            if not rest:
                means = np.empty((num_outputs, part.means.shape[1]), part.means.dtype)
            means[done : done + len(part.means)] = part.means
            rest.append((part.groups + num_groups, *part[2:]))
            done, num_groups = done + len(part.means), num_groups + len(part.eigenvalues)
        return cls(means, *map(np.concatenate, zip(*rest, strict=True)))

    def variances(self) -> np.ndarray:
        return self.scales[:, None] / (1 + self.ratios[:, None] * self.eigenvalues[self.groups])
