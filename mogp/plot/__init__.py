"""Plots. Each function returns a Matplotlib `Figure`; keep it with `savefig`.

Names load on first use, because the plots of comparisons and of volatility need no TensorFlow.
"""

from typing import TYPE_CHECKING

from mogp.support.lazy import lazy_names

if TYPE_CHECKING:
    from mogp.plot.histories import comparison, convergence
    from mogp.plot.predictions import calibration, errors, field, fit, overview, response
    from mogp.plot.risk import forecast, volatility
    from mogp.plot.structure import correlation, correlation_field, correlation_matrix, network, noise, relevances
    from mogp.selection.plot import plot_components as components
    from mogp.selection.plot import plot_prior as prior
    from mogp.selection.plot import plot_surface as surface
    from mogp.volatility.figures import log_score, minimum_variance, portfolio_volatility, value_at_risk

__getattr__, __dir__, __all__ = lazy_names(__name__)
