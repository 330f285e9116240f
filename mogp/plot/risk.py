"""A forecaster's volatilities and correlations."""

from copy import deepcopy
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mogp.figures import canvas
from mogp.figures.canvas import BLUE, GREY
from mogp.volatility import Forecaster, figures
from mogp.volatility.figures import legend, time_axis
from mogp.volatility.matrices import correlations
from mogp.volatility.panel import read_rows

_MOST_ASSETS = 10


def _forecaster(model: Any) -> Forecaster:
    if not isinstance(model, Forecaster):
        raise ValueError(
            f"model is a {type(model).__name__}. Give a fitted forecaster such as GPRNVolatility. A backtest has "
            "plot.portfolio_volatility, and a regression plot.noise."
        )
    return model


def volatility(model: Forecaster, returns: Any, outputs: Any = None) -> Figure:
    """Some assets' volatilities and correlations over `returns`, which follow the rows that the model has seen."""
    schema, calendar = _forecaster(model)._fitted.schema, model._fitted.calendar
    positions = canvas.spaced(schema.num_outputs, 3) if outputs is None else schema.positions(outputs)
    if not 0 < len(positions) <= _MOST_ASSETS:
        raise ValueError(f"outputs names {len(positions):,}, and this plot shows 1 to {_MOST_ASSETS}. Choose some.")
    values, index = read_rows(returns, schema)
    if calendar:
        calendar.after(index, len(values))  # refuses days that the model has seen
    state, count, found = deepcopy(model._fitted), len(positions), []
    for row in values:
        found.append(state.ahead(1)[0].block(positions))
        state.step(row)
    covariances = np.array(found)
    figure = canvas.canvas(0.6 + 1.9 * (count + (count > 1)))
    panels = [canvas.tidy(axes) for axes in figure.subplots(count + (count > 1), sharex=True, squeeze=False)[:, 0]]
    time, names = time_axis(panels[-1], index, len(values)), [canvas.output_name(schema, k, 20) for k in positions]
    for k, position in enumerate(positions):
        width = 2 * np.sqrt(covariances[:, k, k])
        band = panels[k].fill_between(time, -width, width, color=BLUE, alpha=0.25, lw=0)
        (dots,) = panels[k].plot(time, values[:, position], ".", color=GREY, markersize=2.5)
        panels[k].set_ylabel(f"in {model._fitted.convention.name}")
        canvas.title(panels[k], names[k])
    legend(panels[0], [dots, band], ["return", "± 2 volatilities,\none step ahead"])
    if count > 1:
        legend(panels[-1], panels[-1].plot(time, correlations(covariances)[:, 0, 1:], lw=1.2), names[1:])
        canvas.title(panels[-1], f"correlation with {names[0]}")
    return figure


def forecast(model: Forecaster) -> Figure:
    """The next step's correlations and volatilities."""
    return figures.forecast(_forecaster(model).forecast())
