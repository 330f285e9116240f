"""What each parameter of a kernel does, and so which values suit the data: for starts, step sizes and priors."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gpflow import kernels

from mogp.kernels import library

_REPEAT_SHRINKAGE = 0.25  # of the lengthscales of a sum's second kernel of a kind, since equal kernels would stay equal


class Role(NamedTuple):
    parameter: Any
    typical: Any  # a value that suits the data
    width: float = 1.5  # of the default prior about it, in the parameter's logarithm or in `unit`s
    power: int = 0  # the value goes with this power of the lengthscales
    kind: str = ""  # "period", "location", "direction", or "amplitude" if it helps to multiply the whole kernel
    unit: Any = 1.0  # a large step, for a parameter that may have either sign


def roles(kernel: Any, centre: np.ndarray, spread: np.ndarray, level: float = 1.0) -> list[Role]:
    """For a function of variance `level` on inputs with this centre and spread [D]. Unknown parameters get none."""
    return list(_walk(kernel, centre, np.where(spread > 0, spread, 1.0), level, True, 1.0))


def is_scalable(kernel: Any) -> bool:
    """Whether some trainable parameters together multiply the kernel."""
    if isinstance(kernel, kernels.Combination):
        return (any if isinstance(kernel, kernels.Product) else all)(map(is_scalable, kernel.kernels))
    if isinstance(kernel, kernels.Periodic | library.Warped):
        return is_scalable(kernel.base_kernel)
    variance = getattr(kernel, "variance", getattr(kernel, "variances", None))
    return getattr(variance, "trainable", False) and not isinstance(kernel, kernels.Polynomial)


def _walk(
    kernel: Any, centre: np.ndarray, spread: np.ndarray, level: float, scales: bool, reach: float
) -> Iterator[Role]:
    if isinstance(kernel, kernels.Product):
        first = next((part for part in kernel.kernels if is_scalable(part)), None)
        for part in kernel.kernels:
            yield from _walk(part, centre, spread, level if part is first else 1.0, scales and part is first, reach)
        return
    if isinstance(kernel, kernels.Combination):
        share, seen = level / len(kernel.kernels) if isinstance(kernel, kernels.Sum) else level, Counter[Any]()
        for part in kernel.kernels:
            key = type(part), str(part.active_dims)
            yield from _walk(part, centre, spread, share, scales, reach * _REPEAT_SHRINKAGE ** seen[key])
            seen[key] += 1
        if isinstance(kernel, kernels.ChangePoints):
            yield Role(kernel.locations, centre[0], 1.0, kind="location", unit=spread[0])
            yield Role(kernel.steepness, 4 / spread[0], 2.0, -1)
        return
    centre, spread = centre[kernel.active_dims], spread[kernel.active_dims]
    if isinstance(kernel, library.Warped):
        yield Role(kernel.rates, 1.0, 1.0)
        yield from _walk(kernel.base_kernel, centre, spread, level, scales, reach)
    else:
        yield from _leaf(kernel, centre, spread, level, "amplitude" * scales, reach * np.sqrt(len(spread)) * spread)


def _leaf(
    kernel: Any, centre: np.ndarray, spread: np.ndarray, level: float, kind: str, lengths: np.ndarray
) -> Iterator[Role]:
    def per_input(parameter: Any, typical: np.ndarray) -> np.ndarray:
        return np.reshape(typical if np.prod(parameter.shape) > 1 else typical.mean(), parameter.shape)

    def variance(parameter: Any, share: Any = 1.0) -> Role:
        return Role(parameter, level * share, 3.0, kind=kind)

    if isinstance(kernel, kernels.Periodic):
        yield variance(kernel.base_kernel.variance)
        yield Role(kernel.base_kernel.lengthscales, 1.0, 1.0)  # it measures distance in periods
        yield Role(kernel.period, per_input(kernel.period, spread), 2.0, kind="period")
    elif isinstance(kernel, library.FunctionalANOVA):
        yield variance(kernel.variances, 1 / len(spread))
        yield variance(kernel.pair_variances, 0.2 / max(len(kernel.pairs[0]), 1))
        yield Role(kernel.lengthscales, per_input(kernel.lengthscales, lengths / np.sqrt(len(spread))), 2.0, 1)
    elif isinstance(kernel, kernels.Linear) and not isinstance(kernel, kernels.Polynomial):
        squares = np.square(centre - np.asarray(getattr(kernel, "origin", 0.0))) + np.square(spread)
        yield variance(kernel.variance, 1 / per_input(kernel.variance, len(spread) * squares))
    elif isinstance(kernel, library.NeuralNetwork):
        yield variance(kernel.variance)
        yield Role(kernel.bias_variance, 1.0, 3.0)
        yield Role(kernel.weight_variances, per_input(kernel.weight_variances, lengths) ** -2.0, 3.0, -2)
    elif isinstance(kernel, kernels.Static | kernels.ArcCosine):
        yield variance(kernel.variance)
    elif isinstance(kernel, kernels.Stationary | library.FactorAnalysis):
        yield variance(kernel.variance)
        yield Role(kernel.lengthscales, per_input(kernel.lengthscales, lengths), 2.0, 1, unit=lengths)
        if isinstance(kernel, kernels.RationalQuadratic):
            yield Role(kernel.alpha, 1.0)
        if isinstance(kernel, library.FactorAnalysis):
            pattern = np.random.default_rng(0).normal(size=kernel.directions.shape)
            typical, width = pattern / lengths[:, None], len(spread) ** -0.5
            yield Role(kernel.directions, typical, width, -1, "direction", 1 / spread[:, None])
