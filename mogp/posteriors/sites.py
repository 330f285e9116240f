"""The Gaussian posterior that a classifier's sites exp(ν f - ½ τ f²) give."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dsymv
from scipy.linalg.lapack import dlauum, dtrtri

from mogp.linalg import dense

_LEAST_PRECISION = 1e-30


class Sites(NamedTuple):
    precision: np.ndarray  # τ [N]
    shift: np.ndarray  # ν [N]


def _squares_off_diagonal(triangle: np.ndarray, subscripts: str) -> np.ndarray:
    strict = triangle.copy("F")
    np.fill_diagonal(strict, 0.0)
    return np.einsum(subscripts, strict, strict)


class Approximation:
    """N(mean, (K⁻¹ + S²)⁻¹) with S = diag √τ, through B = I + S K S, which is well conditioned whatever K is."""

    def __init__(self, K: np.ndarray, sites: Sites) -> None:
        self.K, self.sites, self.root = K, sites, np.sqrt(np.maximum(sites.precision, _LEAST_PRECISION))
        scaled = self.root[:, None] * K
        scaled *= self.root
        self.factor = dense.cholesky(scaled, 1.0)
        self.log_determinant = dense.log_determinant(self.factor)
        self.alpha = self.discounted(sites.shift)  # K⁻¹ mean
        self.mean = self.smoothed(self.alpha)

    def smoothed(self, vector: np.ndarray) -> np.ndarray:
        return dsymv(1.0, self.K.T, vector)

    def discounted(self, vector: np.ndarray) -> np.ndarray:
        """(I + S² K)⁻¹ vector"""
        return vector - self.root * dense.solve(self.factor, self.root * self.smoothed(vector))

    @cached_property
    def _inverse_factor(self) -> np.ndarray:
        return dtrtri(self.factor, lower=True)[0]

    def inverse(self) -> np.ndarray:
        """B⁻¹"""
        return dense.mirrored(dlauum(self._inverse_factor, lower=True)[0]).T

    @cached_property
    def _shares(self) -> tuple[np.ndarray, np.ndarray]:
        """diag B⁻¹ and 1 - diag B⁻¹. The second is summed from terms in τ, so it stays precise where τ is tiny."""
        excess = self.root**2 * self.K.diagonal() - _squares_off_diagonal(self.factor, "ij,ij->i")  # L_ii² - 1
        own, later = self.factor.diagonal() ** -2, _squares_off_diagonal(self._inverse_factor, "ij,ij->j")
        return own + later, excess * own - later

    @property
    def cavity_share(self) -> np.ndarray:
        """Of each f's precision, the share that is not its own site's."""
        return self._shares[0]

    @cached_property
    def variance(self) -> np.ndarray:
        return np.maximum(self._shares[1] / self.root**2, 1e-300)

    def cavities(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of each f without its own site: the approximate leave-one-out posterior."""
        variance = self.variance / self.cavity_share
        return self.mean - variance * self.alpha, variance

    def divergence(self) -> float:
        """KL from this to the prior."""
        return 0.5 * float(self.log_determinant - self._shares[1].sum() + self.mean @ self.alpha)
