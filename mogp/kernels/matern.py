"""The Matérn family as functions of distance, for arrays and tensors alike."""

from collections.abc import Callable
from typing import Any

import numpy as np

DISTANCE_FACTORS = {"Matern12": 1.0, "Matern32": 3.0, "Matern52": 5.0, "SquaredExponential": -0.5}
_SAME_POINT = 1e-20  # at a lower r², the roughest kernel's slope is all rounding error, and fades to zero


def profile(
    family: str, scaled: Any, exp: Callable[[Any], Any] = np.exp, sqrt: Callable[[Any], Any] = np.sqrt
) -> tuple[Any, Callable[[], Any], float]:
    """k, and -2 dk/dr² as a function's result times a number, from r² times the family's factor.

    `exp` and `sqrt` may overwrite their arguments, and a factor in `exp` multiplies both k and its slope.
    """
    if family == "SquaredExponential":
        k = exp(scaled)
        return k, lambda: k, 1.0
    r = sqrt(scaled)
    decay = exp(-r)
    if family == "Matern12":
        return decay, lambda: decay * (r / (r * r + _SAME_POINT)), 1.0
    linear = decay + r * decay
    if family == "Matern32":
        return linear, lambda: decay, 3.0
    return linear + r * r * decay / 3.0, lambda: linear, 5.0 / 3.0
