"""The response functions p(y | f) = r(y f), for y = ±1."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit, log_ndtr
from scipy.stats import kstwobign

# A logistic variable is a normal one times twice a Kolmogorov variable (Andrews and Mallows 1974). The trapezoid rule
# in the scale's logarithm makes the logistic function a mixture of probits, whose Gaussian integrals are closed.
_SCALES = np.geomspace(0.35, 14.0, 40)
_WEIGHTS = _SCALES * kstwobign.pdf(_SCALES / 2)
_MIXTURES = {"probit": (np.ones(1), np.zeros(1)), "logistic": (_SCALES, np.log(_WEIGHTS / _WEIGHTS.sum()))}
LINKS = tuple(_MIXTURES)


class Derivatives(NamedTuple):
    """A log likelihood at each row, and its derivatives by f or by f's mean."""

    value: np.ndarray
    first: np.ndarray
    second: np.ndarray
    third: np.ndarray | None = None


def _mills(z: np.ndarray, log_probability: np.ndarray) -> np.ndarray:
    """φ(z) / Φ(z)"""
    return np.exp(-0.5 * (z * z + np.log(2 * np.pi)) - log_probability)


def at_point(link: str, y: np.ndarray, f: np.ndarray) -> Derivatives:
    z = y * f
    if link == "logistic":
        right, wrong = expit(z), expit(-z)
        return Derivatives(log_expit(z), y * wrong, -right * wrong, y * right * wrong * (right - wrong))
    value = log_ndtr(z)
    ratio = _mills(z, value)
    return Derivatives(value, y * ratio, -ratio * (z + ratio), y * ratio * ((z + ratio) * (z + 2 * ratio) - 1))


def averaged(link: str, y: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> Derivatives:
    """Of log E r(y f), for f ~ N(mean, variance)."""
    scales, log_weights = _MIXTURES[link]
    spread = np.sqrt(variance[:, None] + scales**2)
    z = (y * mean)[:, None] / spread
    each = log_ndtr(z)
    largest = (each + log_weights).max(1, keepdims=True)
    shares = np.exp(each + log_weights - largest)
    total = shares.sum(1, keepdims=True)
    value, slopes = (largest + np.log(total))[:, 0], shares / total * _mills(z, each) / spread
    first = slopes.sum(1)
    return Derivatives(value, y * first, -(slopes * z / spread).sum(1) - first**2)
