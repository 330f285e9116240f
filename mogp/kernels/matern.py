"""Distances, and the Matérn family as functions of them: what every stationary kernel is evaluated by."""

from collections.abc import Callable
from functools import reduce
from operator import add

import numpy as np
import tensorflow as tf
from scipy.spatial.distance import cdist

from mogp.linalg import ops
from mogp.linalg.ops import Array

DISTANCE_FACTORS = {"Matern12": 1.0, "Matern32": 3.0, "Matern52": 5.0, "SquaredExponential": -0.5}
ROUNDING = 1.0 - 2e-15  # shortens the norms by their rounding error, so that equal points are at distance zero
_SAME_POINT = 1e-20  # at a lower r², the roughest kernel's slope is all rounding error, and fades to zero


def squared_distances(
    a: Array, b: np.ndarray, is_subtracted: np.ndarray, factor: float, like: Array, times: Callable = ops.matmul
) -> Array:
    """`factor` r² [N, M] between the rows of a [N, D] and b [M, D], as an array or a tensor as `like` is.

    Inputs that are not subtracted [D] go into one product ‖a‖² - 2 a·b + ‖b‖², which is faster, but off by 1e-16 ‖a‖².
    """
    if not is_subtracted.any():
        left = ops.concat([-2 * a, ROUNDING * ops.total(a * a, 1)[:, None], ops.filled(a[:, :1], 1.0)], 1)
        right = np.hstack([b, np.ones((len(b), 1)), ROUNDING * np.square(b).sum(1, keepdims=True)])
        return times(ops.like(left, like), factor * right.T)
    subtracted, rest = np.flatnonzero(is_subtracted), np.flatnonzero(~is_subtracted)
    if ops.on_host(like):
        squares = cdist(a[:, subtracted], b[:, subtracted], "sqeuclidean")
    else:
        squares = reduce(add, (tf.math.squared_difference(a[:, d, None], b[:, d]) for d in subtracted.tolist()))
    squares *= factor
    if len(rest):
        squares += squared_distances(ops.gather(a, rest, 1), b[:, rest], is_subtracted[rest], factor, like, times)
    return squares


def profile(family: str, scaled: Array, variance: Array = None) -> tuple[Array, Callable[[], Array], float]:
    """k, and -2 dk/dr² as a function's result times a number, from r² times the family's factor.

    An array `scaled` is overwritten. Rounding may have made it negative.
    """
    r = None if family == "SquaredExponential" else ops.root_of_square(scaled, _SAME_POINT)
    decay = ops.exp(scaled if r is None else -r, overwrite=True)
    if variance is not None:
        decay *= variance
    if r is None:
        return decay, lambda: decay, 1.0
    if family == "Matern12":
        return decay, lambda: decay * (r / (r * r + _SAME_POINT)), 1.0
    linear = r * decay
    linear += decay
    if family == "Matern32":
        return linear, lambda: decay, 3.0
    r *= r  # in place, since fresh arrays cost more than the arithmetic
    r *= decay
    r /= 3.0
    r += linear
    return r, lambda: linear, 5.0 / 3.0
