"""The two ways to choose a classifier's sites: Laplace's method, and expectation propagation."""

from typing import NamedTuple

import numpy as np

from mogp.inference.classification import links
from mogp.posteriors.classifier import Approximation, LabelSites

_MOST_ITERATIONS = 200
_NEWTON_TOLERANCE = 1e-9  # of the last step in f, relative to f
_PROPAGATION_TOLERANCE = 1e-5  # of the moments' mismatch, in standard deviations; the evidence is off by its square
_NEAR = 0.3  # likewise
_REMEMBERED_STEPS = 5


class Solution(NamedTuple):
    posterior: Approximation
    log_evidence: float
    converged: bool


def laplace(K: np.ndarray, y: np.ndarray, link: str, start: LabelSites | None) -> Solution:
    """Newton's method for the mode, with steps halved until they gain."""

    def height(alpha: np.ndarray, f: np.ndarray) -> float:
        return float(links.at_point(link, y, f).value.sum() - 0.5 * alpha @ f)

    alpha = f = np.zeros(len(y))
    if start is not None and height((warm := Approximation(K, start)).alpha, warm.mean) > height(alpha, f):
        alpha, f = warm.alpha, warm.mean
    for _ in range(_MOST_ITERATIONS):
        _, first, second, _ = links.at_point(link, y, f)
        q, before = Approximation(K, LabelSites(-second, first - second * f)), height(alpha, f)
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


def propagate(
    K: np.ndarray, y: np.ndarray, link: str, start: LabelSites | None, max_iterations: int = _MOST_ITERATIONS
) -> Solution:
    """Expectation propagation with all sites updated at once: extrapolated when near, damped once they overshoot."""
    sites, damping, mismatch = start or LabelSites(*np.zeros((2, len(y)))), 1.0, np.inf
    steps: list[tuple[np.ndarray, np.ndarray]] = []
    for _ in range(max_iterations):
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
        sites = LabelSites(*(_extrapolated(steps) if len(steps) > 1 and mismatch < _NEAR else moved))
    (tau, nu), widening = q.sites, 1 + q.sites.precision * variance
    site_masses = 0.5 * ((nu**2 * variance + 2 * mean * nu - mean**2 * tau) / widening - np.log(widening))
    log_evidence = np.sum(value - site_masses) + 0.5 * (nu @ q.mean - q.log_determinant)
    return Solution(q, float(log_evidence), mismatch <= _PROPAGATION_TOLERANCE)


METHODS = {"ep": propagate, "laplace": laplace}
