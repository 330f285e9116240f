"""Maps of the inputs after which a kernel is a function of a distance or of an inner product alone.

Each gives the features [N, F], and a function that takes the gradient by them, adds the parameters' share to a total,
and returns the gradient by the inputs where a warping may need it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from mogp.kernels.formulas.coordinates import Values

Features = tuple[np.ndarray, Callable[[np.ndarray, np.ndarray], Any]]
FeatureMap = Callable[[Values, np.ndarray], Features]


def scaled(kernel: Any, centre: np.ndarray, values: Values, X: np.ndarray) -> Features:
    lengthscales = values[kernel.lengthscales]
    features = (X - centre) / lengthscales

    def back(gradient: np.ndarray, total: np.ndarray) -> np.ndarray:
        values.add(total, kernel.lengthscales, -(gradient * features).sum(0) / lengthscales)
        return gradient / lengthscales

    return features, back


def projected(kernel: Any, centre: np.ndarray, values: Values, X: np.ndarray) -> Features:
    (axes, by_axes), directions, D = scaled(kernel, centre, values, X), values[kernel.directions], X.shape[1]

    def back(gradient: np.ndarray, total: np.ndarray) -> np.ndarray:
        values.add(total, kernel.directions, (X - centre).T @ gradient[:, D:])
        return by_axes(gradient[:, :D], total) + gradient[:, D:] @ directions.T

    return np.hstack([axes, (X - centre) @ directions]), back


def circular(kernel: Any, centre: np.ndarray, values: Values, X: np.ndarray) -> Features:
    """Points on a circle of radius ½ are |sin(π (x - x') / period)| apart."""
    period, lengthscales = values[kernel.period], values[kernel.base_kernel.lengthscales]
    angles = 2 * np.pi * (X - centre) / period
    cosines, sines = np.cos(angles) / (2 * lengthscales), np.sin(angles) / (2 * lengthscales)

    def back(gradient: np.ndarray, total: np.ndarray) -> np.ndarray:
        by_cosines, by_sines = np.split(gradient, 2, 1)
        by_angles, by_radii = by_sines * cosines - by_cosines * sines, by_cosines * cosines + by_sines * sines
        values.add(total, kernel.base_kernel.lengthscales, -by_radii.sum(0) / lengthscales)
        values.add(total, kernel.period, -(by_angles * angles).sum(0) / period)
        return 2 * np.pi * by_angles / period

    return np.hstack([cosines, sines]), back


def warped(kernel: Any, inner: FeatureMap, values: Values, X: np.ndarray) -> Features:
    """The warp is linear in its rates: each multiplies the part of the input that lies in its stretch."""
    knots, columns = values[kernel.knots], kernel.base_kernel.active_dims
    width = (knots[:, -1:] - knots[:, :1]) / (4 * (knots.shape[1] - 1))
    ramps = width * np.logaddexp(0.0, (X[..., None] - knots) / width)
    stretches = -np.diff(ramps, prepend=(X - knots[:, 0])[..., None], append=0.0)
    features, by_features = inner(values, (knots[:, 0] + (stretches * values[kernel.rates]).sum(2))[:, columns])

    def back(gradient: np.ndarray, total: np.ndarray) -> None:
        by_inputs = np.zeros_like(X)
        by_inputs[:, columns] = by_features(gradient, total)
        values.add(total, kernel.rates, np.einsum("nd,ndh->dh", by_inputs, stretches))

    return features, back


def weighted(variances: Any, origin: Any, values: Values, X: np.ndarray) -> Features:
    features = (X if origin is None else X - values[origin]) * np.sqrt(values[variances])

    def back(gradient: np.ndarray, total: np.ndarray) -> None:
        values.add(total, variances, 0.5 * (gradient * features).sum(0) / values[variances])

    return features, back


def spherical(kernel: Any, values: Values, X: np.ndarray) -> Features:
    """Points in the unit ball, whose inner product is the argument of the neural network's arcsine."""
    (inputs, by_inputs), bias = (
        weighted(kernel.weight_variances, kernel.origin, values, X),
        values[kernel.bias_variance],
    )
    norms = np.sqrt(0.5 + bias + np.square(inputs).sum(1, keepdims=True))
    features = np.hstack([np.full((len(X), 1), np.sqrt(bias)), inputs]) / norms

    def back(gradient: np.ndarray, total: np.ndarray) -> None:
        gradient = (gradient - features * (gradient * features).sum(1, keepdims=True)) / norms
        values.add(total, kernel.bias_variance, 0.5 * gradient[:, 0].sum() / np.sqrt(bias))
        by_inputs(gradient[:, 1:], total)

    return features, back
