"""A fitted classifier: the posterior that its sites exp(ν f - ½ τ f²) give, and the PAC-Bayes bound on its error."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.blas import dsymv
from scipy.linalg.lapack import dlauum, dtrtri
from scipy.optimize import brentq
from scipy.special import ndtr, rel_entr

from mogp.linalg import dense
from mogp.linalg.dense import check_memory
from mogp.posteriors.base import chunks

if TYPE_CHECKING:
    from mogp.kernels.gpflow_kernel import GPflowKernel

_LEAST_PRECISION = 1e-30
SITE_MATRICES = 3  # beyond those of a regression


class LabelSites(NamedTuple):
    precision: np.ndarray  # τ [N]
    shift: np.ndarray  # ν [N]


def _squares_off_diagonal(triangle: np.ndarray, subscripts: str) -> np.ndarray:
    strict = triangle.copy("F")
    np.fill_diagonal(strict, 0.0)
    return np.einsum(subscripts, strict, strict)


class Approximation:
    """N(mean, (K⁻¹ + S²)⁻¹) with S = diag √τ, through B = I + S K S, which is well conditioned whatever K is."""

    def __init__(self, K: np.ndarray, sites: LabelSites) -> None:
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
        pivots, later = self.factor.diagonal() ** -2, _squares_off_diagonal(self._inverse_factor, "ij,ij->j")
        return pivots + later, excess * pivots - later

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


class PacBayes(NamedTuple):
    """The Gibbs classifier labels each case by the sign of a fresh draw from the posterior of f."""

    training_error: float  # of the Gibbs classifier
    divergence: float  # KL from the posterior to the prior, in nats
    gibbs_bound: float  # on its expected error on new cases
    predictive_bound: float  # on that of `predict`, which is at most twice as large


@dataclass(frozen=True)
class ClassPosterior:
    signal: "GPflowKernel"
    link: str
    X: np.ndarray  # [N, D]
    y: np.ndarray  # ±1 [N]
    precision: np.ndarray  # of the sites [N]
    shift: np.ndarray  # [N]

    @cached_property
    def approximation(self) -> Approximation:
        check_memory([len(self.X)], self.signal.num_matrices + SITE_MATRICES, "Use a machine with more memory.")
        return Approximation(self.signal.matrix(self.X)[0], LabelSites(self.precision, self.shift))

    def moments(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of f [N]."""
        q, (mean, variance) = self.approximation, np.empty((2, len(X)))
        for rows in chunks(len(X), len(self.X)):
            cross = self.signal.matrix(X[rows], self.X)[0]
            explained = solve_triangular(q.factor, (cross * q.root).T, lower=True, check_finite=False)
            mean[rows], variance[rows] = cross @ q.alpha, self.signal.diagonal(X[rows])[0] - (explained**2).sum(0)
        return mean, np.maximum(variance, 0.0)

    def pac_bayes(self, delta: float) -> PacBayes:
        """Seeger (2002): with probability 1 - δ, kl(training error ‖ true error) ≤ (KL + log((N + 1) / δ)) / N."""
        (mean, variance), N = self.moments(self.X), len(self.y)
        error, divergence = ndtr(-self.y * mean / np.sqrt(variance + 1e-300)).mean(), self.approximation.divergence()

        def excess(p: float) -> float:
            return rel_entr(error, p) + rel_entr(1 - error, 1 - p) - (divergence + np.log((N + 1) / delta)) / N

        bound = brentq(excess, error, 1 - 1e-12) if excess(1 - 1e-12) > 0 else 1.0
        return PacBayes(float(error), divergence, bound, min(2 * bound, 1.0))
