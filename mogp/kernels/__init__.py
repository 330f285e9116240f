"""Covariance functions, as GPflow kernels. Names load on first use, so that expressions parse without TensorFlow."""

from importlib import import_module
from typing import Any

_FROM_GPFLOW = (
    *("ChangePoints", "Constant", "Exponential", "Linear", "Matern12", "Matern32", "Matern52"),
    *("Periodic", "RationalQuadratic", "SquaredExponential", "White"),
)
_HOMES = dict.fromkeys(_FROM_GPFLOW, "gpflow.kernels") | {
    "FactorAnalysis": "mogp.kernels.library",
    "FunctionalANOVA": "mogp.kernels.library",
    "NeuralNetwork": "mogp.kernels.library",
    "Trend": "mogp.kernels.library",
    "Warped": "mogp.kernels.library",
    "alignment": "mogp.kernels.analysis",
    "from_expression": "mogp.kernels.analysis",
    "sample_prior": "mogp.kernels.analysis",
    "plot_prior": "mogp.selection.plot",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mogp.kernels' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
