"""Covariance functions, as GPflow kernels. Names load on first use, so that expressions parse without TensorFlow."""

from mogp.support.lazy import lazy_names

__getattr__, __dir__ = lazy_names(
    __name__,
    {
        "gpflow.kernels": "ChangePoints Constant Exponential Linear Matern12 Matern32 Matern52 Periodic "
        "RationalQuadratic SquaredExponential White",
        ".library": "FactorAnalysis FunctionalANOVA NeuralNetwork Trend Warped",
        ".analysis": "alignment from_expression sample_prior",
        "mogp.selection.plot": "plot_prior",
    },
)
__all__ = sorted(__dir__())
