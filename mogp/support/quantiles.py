"""Quantiles of mixtures, whose distribution functions have no inverse in closed form."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

_MOST_STEPS = 100
_PROBIT_TOLERANCE = 1e-5  # which the step just taken has squared
_NARROWEST = 1e-10  # of the first bracket. At a point mass, no value has the wanted probability.


def solve_quantile(
    distribution: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    probability: float,
    start: np.ndarray,
    bracket: tuple[np.ndarray, np.ndarray],
) -> np.ndarray:
    """Newton's method on the probit, with bisection where that leaves the bracket.

    `distribution` gives the probability below each value, and the density there.
    """
    (low, high), wanted = bracket, ndtri(probability)
    value, narrowest = np.clip(start, low, high), _NARROWEST * (high - low) + 4 * np.spacing(np.abs(high))
    for _ in range(_MOST_STEPS):
        with np.errstate(all="ignore"):  # far from every component the step is not finite, and is not taken
            below, density = distribution(value)
            probit = ndtri(below)
            newton = value + (wanted - probit) * np.exp(-0.5 * probit**2) / (np.sqrt(2 * np.pi) * density)
        low, high = np.where(probit < wanted, value, low), np.where(probit < wanted, high, value)
        is_near = np.abs(probit - wanted) < _PROBIT_TOLERANCE
        is_inside = (newton > low) & (newton < high)
        value = np.where(is_inside, newton, np.where(is_near, value, 0.5 * (low + high)))
        if np.all(is_near | ~(high - low > narrowest)):
            break
    return value
