"""The Gaussian posterior that sites exp(ν f - ½ τ f²) give, and the two ways to choose them."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dsymv
from scipy.linalg.lapack import dlauum, dtrtri

from mogp.inference.classification import links
from mogp.linalg import dense

_LEAST_PRECISION = 1e-30
_MOST_ITERATIONS = 200
_NEWTON_TOLERANCE = 1e-9  # of the last step in f, relative to f
_PROPAGATION_TOLERANCE = 1e-5  # of the moments' mismatch, in standard deviations; the evidence is off by its square
_NEAR = 0.3  # likewise
_REMEMBERED_STEPS = 5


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
        size = 1 + np.abs(f).max() + K.max() / 1e3
        converged = bool(step * np.abs(q.mean - f).max() < _NEWTON_TOLERANCE * size)
        alpha, f = moved
        if converged:
            break
    return Solution(q, height(alpha, f) - 0.5 * q.log_determinant, converged)


def _extrapolated(steps: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Anderson's mix of the sites [2, N] that some steps led to, weighted to cancel the errors they began with."""
    sites, errors = (np.array(part).reshape(len(steps), -1) for part in zip(*steps, strict=True))
    weights = np.linalg.lstsq((errors[:-1] - errors[-1]).T, -errors[-1], rcond=1e-6)[0]
    mixed, last = (sites[-1] + weights @ (sites[:-1] - sites[-1])).reshape(2, -1), steps[-1][0]
    return np.where(mixed[0] > 0.5 * last[0], mixed, last)


def propagate(K: np.ndarray, y: np.ndarray, link: str, start: Sites | None) -> Solution:
    """Expectation propagation with all sites updated at once: extrapolated when near, damped once they overshoot."""
    sites, damping, mismatch = start or Sites(*np.zeros((2, len(y)))), 1.0, np.inf
    steps: list[tuple[np.ndarray, np.ndarray]] = []
    for _ in range(_MOST_ITERATIONS):
        q = Approximation(K, sites)
        mean, variance = q.cavities()
        value, first, second, _ = links.averaged(link, y, mean, variance)
        shrinkage = np.maximum(1 + variance * second, 1e-12)  # the tilted variance over the cavity's
        errors = (mean + variance * first - q.mean) / np.sqrt(q.variance), shrinkage / q.cavity_share - 1
        previous, mismatch = mismatch, float(np.abs(errors).max())
        if not mismatch > _PROPAGATION_TOLERANCE:
            break
        if mismatch > previous:
            damping, steps = max(0.7 * damping, 0.2), []
        matched = np.array([np.maximum(-second, 0.0), first - mean * second]) / shrinkage
        moved = (1 - damping) * np.array(sites) + damping * matched
        steps = [*steps, (moved, np.array(errors))][-_REMEMBERED_STEPS:]
        sites = Sites(*(_extrapolated(steps) if len(steps) > 1 and mismatch < _NEAR else moved))
    (tau, nu), widening = q.sites, 1 + q.sites.precision * variance
    site_masses = 0.5 * ((nu**2 * variance + 2 * mean * nu - mean**2 * tau) / widening - np.log(widening))
    log_evidence = np.sum(value - site_masses) + 0.5 * (nu @ q.mean - q.log_determinant)
    return Solution(q, float(log_evidence), mismatch <= _PROPAGATION_TOLERANCE)


METHODS = {"ep": propagate, "laplace": laplace}
