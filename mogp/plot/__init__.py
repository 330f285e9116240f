"""Plots. Each function returns a Matplotlib `Figure`; keep it with `savefig`.

Names load on first use, because the plots of comparisons and of volatility need no TensorFlow.
"""

from typing import TYPE_CHECKING

from mogp.support.lazy import lazy_names

if TYPE_CHECKING:
    from mogp.plot.checks import calibration, errors, relevances
    from mogp.plot.nodes import network
    from mogp.plot.predictions import field, fit, overview, response
    from mogp.plot.progress import convergence
    from mogp.plot.risk import forecast, volatility
    from mogp.plot.scores import comparison
    from mogp.plot.structure import correlation, correlation_field, correlation_matrix, noise
    from mogp.selection.plot import plot_components as components
    from mogp.selection.plot import plot_prior as prior
    from mogp.selection.plot import plot_surface as surface
    from mogp.volatility.figures import log_score, minimum_variance, portfolio_volatility, value_at_risk

__getattr__, __dir__, __all__ = lazy_names(__name__)
