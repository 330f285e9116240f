"""Plots. Each function returns a Matplotlib `Figure`; keep it with `savefig`.

Names load on first use, because the plots of comparisons and of volatility need no TensorFlow.
"""

from mogp.support.lazy import lazy_names

__getattr__, __dir__ = lazy_names(
    __name__,
    {
        ".predictions": "overview fit response field calibration errors",
        ".structure": "correlation_matrix correlation correlation_field noise network relevances",
        ".histories": "convergence comparison",
        ".risk": "volatility portfolio_volatility value_at_risk log_score minimum_variance forecast",
        ".kernels": "prior components surface",
    },
)
__all__ = __dir__()
