"""Covariance functions, as GPflow kernels. Names load on first use, so that expressions parse without TensorFlow."""

from typing import TYPE_CHECKING

from mogp.support.lazy import lazy_names

if TYPE_CHECKING:
    from gpflow.kernels import (
        ChangePoints,
        Constant,
        Exponential,
        Linear,
        Matern12,
        Matern32,
        Matern52,
        Periodic,
        RationalQuadratic,
        SquaredExponential,
        White,
    )

    from mogp.kernels.analysis import alignment, from_expression, sample_prior
    from mogp.kernels.library import FactorAnalysis, FunctionalANOVA, NeuralNetwork, Trend, Warped

__getattr__, __dir__, __all__ = lazy_names(__name__, plot_prior="mogp.selection.plot")
