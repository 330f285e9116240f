"""The distribution of single returns, of assets or of portfolios, as mixtures of Student-t densities."""

from typing import NamedTuple

import numpy as np
from scipy.special import poch, stdtr, stdtrit

from mogp.support.quantiles import solve_quantile

MOST_FREEDOM = 1e9  # stands for the Gaussian


def student_log_density(z: np.ndarray, freedom: np.ndarray | float) -> np.ndarray:
    """Of the textbook t, whose variance is freedom / (freedom - 2)."""
    return np.log(poch(freedom / 2, 0.5) / np.sqrt(np.pi * freedom)) - (freedom + 1) / 2 * np.log1p(z * z / freedom)


def log_mix(terms: np.ndarray, shares: np.ndarray) -> np.ndarray:
    top = terms.max(-1)
    return top + np.log(np.exp(terms - top[..., None]) @ shares)


class StudentMixtures(NamedTuple):
    """K returns, each a mixture of C components."""

    shares: np.ndarray  # [C]
    means: np.ndarray  # [K, C]
    deviations: np.ndarray  # [K, C]
    freedom: np.ndarray  # [K, 1] or [K, C]

    @staticmethod
    def mixed(parts: "list[tuple[float, StudentMixtures]]") -> "StudentMixtures":
        """From mixtures of the same returns, each with its share."""
        if len(parts) == 1:
            return parts[0][1]
        columns = zip(*(np.broadcast_arrays(*own[1:]) for _, own in parts), strict=True)
        return StudentMixtures(np.concatenate([share * own.shares for share, own in parts]), *map(np.hstack, columns))

    @property
    def _scales(self) -> np.ndarray:
        return self.deviations * np.sqrt(1 - 2 / self.freedom)

    def log_density(self, values: np.ndarray) -> np.ndarray:
        scales = self._scales
        terms = student_log_density((values[:, None] - self.means) / scales, self.freedom) - np.log(scales)
        return log_mix(terms, self.shares)

    def quantile(self, probability: float) -> np.ndarray:
        scales = self._scales
        freedoms, positions = np.unique(self.freedom, return_inverse=True)  # few differ, and the inverse is slow
        own = self.means + scales * stdtrit(freedoms, probability)[positions].reshape(self.freedom.shape)
        if len(self.shares) == 1:
            return own[:, 0]

        def distribution(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            z = (values[:, None] - self.means) / scales
            densities = np.exp(student_log_density(z, self.freedom)) / scales
            return stdtr(self.freedom, z) @ self.shares, densities @ self.shares

        return solve_quantile(distribution, probability, own @ self.shares, (own.min(1), own.max(1)))

    def partial_mean(self, limits: np.ndarray) -> np.ndarray:
        """E[y; y < limit]."""
        scales, freedom = self._scales, self.freedom
        z = (limits[:, None] - self.means) / scales
        tail = np.exp(student_log_density(z, freedom)) * (freedom + z * z) / (freedom - 1)
        return (self.means * stdtr(freedom, z) - scales * tail) @ self.shares

    def risk(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        """Value at risk and expected shortfall, as positive losses."""
        limits = self.quantile(1 - level)
        return -limits, -self.partial_mean(limits) / (1 - level)
