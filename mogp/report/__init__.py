"""One self-contained HTML page for a fit, a comparison, a forecast or a backtest.

Each function returns a `Report` to `save`. Names load on first use, because only the report of a fit needs TensorFlow.
"""

from typing import TYPE_CHECKING

from mogp.support.lazy import lazy_names

if TYPE_CHECKING:
    from mogp.report.comparisons import of_comparison
    from mogp.report.fits import of_fit
    from mogp.report.page import Report
    from mogp.report.risk import of_backtest, of_forecast

__getattr__, __dir__, __all__ = lazy_names(__name__)
