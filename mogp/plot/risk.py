"""Volatility paths, and the figures of backtests and forecasts."""

from typing import Any

from matplotlib.figure import Figure

from mogp.figures import canvas
from mogp.plot import paths
from mogp.volatility import Backtest, Forecaster, figures

_MOST_ASSETS = 10


def _checked(result: Any) -> Backtest:
    if not isinstance(result, Backtest):
        raise ValueError(f"result is a {type(result).__name__}. Give what mogp.volatility.backtest returned.")
    return result


def _forecaster(model: Any) -> Forecaster:
    if not isinstance(model, Forecaster):
        raise ValueError(
            f"model is a {type(model).__name__}. Give a fitted forecaster such as GPRNVolatility. A backtest has "
            "plot.portfolio_volatility, and a regression plot.noise."
        )
    return model


def volatility(model: Forecaster, returns: Any, outputs: Any = None) -> Figure:
    """Some assets' volatilities and correlations over `returns`, which follow the rows that the model has seen."""
    schema = _forecaster(model)._fitted.schema
    positions = canvas.spaced(schema.num_outputs, 3) if outputs is None else schema.positions(outputs)
    if not 0 < len(positions) <= _MOST_ASSETS:
        raise ValueError(f"outputs names {len(positions):,}, and this plot shows 1 to {_MOST_ASSETS}. Choose some.")
    return paths.assets(model, returns, positions)


def forecast(model: Forecaster) -> Figure:
    """The next step's correlations and volatilities."""
    return figures.forecast(_forecaster(model).forecast())


def portfolio_volatility(result: Backtest) -> Figure:
    """Each model's forecasts of the portfolio's volatility, beside the sizes of its returns."""
    return figures.portfolio_volatility(_checked(result))


def value_at_risk(result: Backtest) -> Figure:
    """The portfolio's returns against each model's value at risk."""
    return figures.value_at_risk(_checked(result))


def log_score(result: Backtest) -> Figure:
    """The first model's running lead over each of the others."""
    return figures.log_score(_checked(result).daily, result._span)


def minimum_variance(result: Backtest) -> Figure:
    """The realised volatility of each model's minimum-variance portfolio."""
    return figures.minimum_variance(_checked(result))
