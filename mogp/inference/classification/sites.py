"""The Gaussian posterior that sites exp(ν f - ½ τ f²) give, and the two ways to choose them."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dsymv

from mogp.algebra import dense
from mogp.inference.classification import links

_LEAST_PRECISION = 1e-30
_MOST_ITERATIONS = 200
_NEWTON_TOLERANCE = 1e-9  # of the last step in f, relative to f
_PROPAGATION_TOLERANCE = 1e-5  # of the moments' mismatch, in standard deviations; the evidence is off by its square


class Sites(NamedTuple):
    precision: np.ndarray  # τ [N]
    shift: np.ndarray  # ν [N]


class Approximation:
    """N(mean, (K⁻¹ + S²)⁻¹) with S = diag √τ, through B = I + S K S, which is well conditioned whatever K is."""

    def __init__(self, K: np.ndarray, sites: Sites) -> None:
        self.K, self.sites, self.root = K, sites, np.sqrt(np.maximum(sites.precision, _LEAST_PRECISION))
        self.factor = dense.cholesky(self.root[:, None] * K * self.root, 1.0)
        self.log_determinant = dense.log_determinant(self.factor)
        self.alpha = self.discounted(sites.shift)  # K⁻¹ mean
        self.mean = self.smoothed(self.alpha)

    def smoothed(self, vector: np.ndarray) -> np.ndarray:
        return dsymv(1.0, self.K.T, vector)

    def discounted(self, vector: np.ndarray) -> np.ndarray:
        """(I + S² K)⁻¹ vector"""
        return vector - self.root * dense.solve(self.factor, self.root * self.smoothed(vector))

    @cached_property
    def inverse(self) -> np.ndarray:
        """B⁻¹"""
        return dense.mirrored(dense.lower_inverse(self.factor.copy("F"))).T

    @cached_property
    def variance(self) -> np.ndarray:
        """diag(K S B⁻¹ S⁻¹), which unlike (1 - diag B⁻¹) / τ keeps its precision where τ is tiny."""
        return np.maximum(np.einsum("ij,ij,j->i", self.K, self.inverse, self.root) / self.root, 1e-300)

    def cavities(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of each f without its own site: the approximate leave-one-out posterior."""
        variance = self.variance / self.inverse.diagonal()
        return self.mean - variance * self.alpha, variance

    def divergence(self) -> float:
        """KL from this to the prior."""
        return 0.5 * float(self.log_determinant + self.inverse.trace() - len(self.K) + self.mean @ self.alpha)


class Solution(NamedTuple):
    posterior: Approximation
    log_evidence: float
    converged: bool


def laplace(K: np.ndarray, y: np.ndarray, link: str, start: Sites | None) -> Solution:
    """Newton's method for the mode, with steps halved until they gain."""

    def height(alpha: np.ndarray, f: np.ndarray) -> float:
        return float(links.at_point(link, y, f).value.sum() - 0.5 * alpha @ f)

    alpha = f = np.zeros(len(y))
    if start is not None and height((warm := Approximation(K, start)).alpha, warm.mean) > height(alpha, f):
        alpha, f = warm.alpha, warm.mean
    for _ in range(_MOST_ITERATIONS):
        _, first, second, _ = links.at_point(link, y, f)
        q, before = Approximation(K, Sites(-second, first - second * f)), height(alpha, f)
        for step in 0.5 ** np.arange(30):
            moved = alpha + step * (q.alpha - alpha), f + step * (q.mean - f)
            if height(*moved) >= before - 1e-12 * abs(before):
                break
        converged = bool(step * np.abs(q.mean - f).max() < _NEWTON_TOLERANCE * (1 + np.abs(f).max() + K.max() / 1e3))
        alpha, f = moved
        if converged:
            break
    return Solution(q, height(alpha, f) - 0.5 * q.log_determinant, converged)


def propagate(K: np.ndarray, y: np.ndarray, link: str, start: Sites | None) -> Solution:
    """Expectation propagation with all sites updated at once, and damped further whenever that overshoots."""
    sites, damping, mismatch = start or Sites(*np.zeros((2, len(y)))), 0.8, np.inf
    for _ in range(_MOST_ITERATIONS):
        q = Approximation(K, sites)
        mean, variance = q.cavities()
        value, first, second, _ = links.averaged(link, y, mean, variance)
        shrinkage = np.maximum(1 + variance * second, 1e-12)  # the tilted variance over the cavity's
        errors = (mean + variance * first - q.mean) / np.sqrt(q.variance), shrinkage / q.inverse.diagonal() - 1
        previous, mismatch = mismatch, float(np.abs(errors).max())
        if not mismatch > _PROPAGATION_TOLERANCE:
            break
        damping = max(0.7 * damping, 0.2) if mismatch > previous else damping
        matched = np.maximum(-second, 0.0) / shrinkage, (first - mean * second) / shrinkage
        sites = Sites(*(old + damping * (new - old) for old, new in zip(sites, matched, strict=True)))
    (tau, nu), widening = q.sites, 1 + q.sites.precision * variance
    site_masses = 0.5 * ((nu**2 * variance + 2 * mean * nu - mean**2 * tau) / widening - np.log(widening))
    log_evidence = np.sum(value - site_masses) + 0.5 * (nu @ q.mean - q.log_determinant)
    return Solution(q, float(log_evidence), mismatch <= _PROPAGATION_TOLERANCE)


METHODS = {"ep": propagate, "laplace": laplace}
