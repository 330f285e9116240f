"""Maps of the inputs after which a kernel is a function of a distance or of an inner product alone.

Each gives the features [N, F], and a function that takes the gradient by them, adds the parameters' share to a total,
and returns the gradient by the inputs where a warping may need it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from mogp.kernels.formulas.coordinates import Values
from mogp.linalg import ops
from mogp.linalg.ops import Array

Features = tuple[Array, Callable[[np.ndarray, np.ndarray], Any]]
FeatureMap = Callable[[Values, Array], Features]


def scaled(kernel: Any, centre: np.ndarray, values: Values, X: Array) -> Features:
    lengthscales = values[kernel.lengthscales]
    features = (X - centre) / lengthscales

    def back(gradient: np.ndarray, total: np.ndarray) -> np.ndarray:
        values.add(total, kernel.lengthscales, -(gradient * features).sum(0) / lengthscales)
        return gradient / lengthscales

    return features, back


def projected(kernel: Any, centre: np.ndarray, values: Values, X: Array) -> Features:
    (axes, by_axes), directions, D = scaled(kernel, centre, values, X), values[kernel.directions], X.shape[1]

    def back(gradient: np.ndarray, total: np.ndarray) -> np.ndarray:
        values.add(total, kernel.directions, (X - centre).T @ gradient[:, D:])
        return by_axes(gradient[:, :D], total) + gradient[:, D:] @ directions.T

    return ops.concat([axes, (X - centre) @ directions], 1), back


def circular(kernel: Any, centre: np.ndarray, values: Values, X: Array) -> Features:
    """Points on a circle of radius ½ are |sin(π (x - x') / period)| apart."""
    period, lengthscales = values[kernel.period], values[kernel.base_kernel.lengthscales]
    angles = 2 * np.pi * (X - centre) / period
    cosines, sines = ops.cos(angles) / (2 * lengthscales), ops.sin(angles) / (2 * lengthscales)

    def back(gradient: np.ndarray, total: np.ndarray) -> np.ndarray:
        by_cosines, by_sines = np.split(gradient, 2, 1)
        by_angles, by_radii = by_sines * cosines - by_cosines * sines, by_cosines * cosines + by_sines * sines
        values.add(total, kernel.base_kernel.lengthscales, -by_radii.sum(0) / lengthscales)
        values.add(total, kernel.period, -(by_angles * angles).sum(0) / period)
        return 2 * np.pi * by_angles / period

    return ops.concat([cosines, sines], 1), back


def warped(kernel: Any, inner: FeatureMap, values: Values, X: Array) -> Features:
    """The warp is linear in its rates: each multiplies the part of the input that lies in its stretch."""
    knots, columns = values[kernel.knots], kernel.base_kernel.active_dims
    width = (knots[:, -1:] - knots[:, :1]) / (4 * (knots.shape[1] - 1))
    ramps = ops.softplus((X[..., None] - knots) / width) * width
    edges = ops.concat([(X - knots[:, 0])[..., None], ramps, ops.filled(ramps[..., :1], 0.0)], 2)
    stretches = edges[..., :-1] - edges[..., 1:]
    warp = ops.total(stretches * values[kernel.rates], 2) + knots[:, 0]
    features, by_features = inner(values, ops.take_columns(warp, columns))

    def back(gradient: np.ndarray, total: np.ndarray) -> None:
        by_inputs = np.zeros_like(X)
        by_inputs[:, columns] = by_features(gradient, total)
        values.add(total, kernel.rates, np.einsum("nd,ndh->dh", by_inputs, stretches))

    return features, back


def weighted(variances: Any, origin: Any, values: Values, X: Array) -> Features:
    features = (X if origin is None else X - values[origin]) * np.sqrt(values[variances])

    def back(gradient: np.ndarray, total: np.ndarray) -> None:
        values.add(total, variances, 0.5 * (gradient * features).sum(0) / values[variances])

    return features, back


def spherical(kernel: Any, values: Values, X: Array) -> Features:
    """Points in the unit ball, whose inner product is the argument of the neural network's arcsine."""
    inputs, by_inputs = weighted(kernel.weight_variances, kernel.origin, values, X)
    bias = values[kernel.bias_variance]
    norms = ops.sqrt(ops.total(inputs * inputs, 1)[:, None] + (0.5 + bias))
    features = ops.pad(inputs, [1], float(np.sqrt(bias))) / norms

    def back(gradient: np.ndarray, total: np.ndarray) -> None:
        gradient = (gradient - features * (gradient * features).sum(1, keepdims=True)) / norms
        values.add(total, kernel.bias_variance, 0.5 * gradient[:, 0].sum() / np.sqrt(bias))
        by_inputs(gradient[:, 1:], total)

    return features, back
