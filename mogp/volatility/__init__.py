"""Forecasts of many assets' covariance, value at risk, and backtests against the usual rivals."""

from typing import TYPE_CHECKING

from mogp.support.lazy import lazy_names

if TYPE_CHECKING:
    from mogp.volatility.backtesting import backtest
    from mogp.volatility.forecast import Forecast
    from mogp.volatility.forecaster import Forecaster
    from mogp.volatility.garch import BEKK, DCC
    from mogp.volatility.gprn import GPRNVolatility
    from mogp.volatility.panel import PanelWarning
    from mogp.volatility.prices import returns_from_prices
    from mogp.volatility.results import Backtest
    from mogp.volatility.rivals import EWMA, IteratedEWMA, RollingWindow
    from mogp.volatility.simulation import simulate
    from mogp.volatility.statistics import christoffersen, diebold_mariano, kupiec, traffic_light
    from mogp.volatility.wishart import WishartProcess

__getattr__, __dir__, __all__ = lazy_names(__name__)  # only `WishartProcess` needs TensorFlow
