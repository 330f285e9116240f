"""Volatilities and correlations through time, each forecast one step ahead."""

from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mogp.figures import canvas
from mogp.figures.canvas import BLUE, GREY
from mogp.volatility.forecaster import Forecaster
from mogp.volatility.matrices import correlations
from mogp.volatility.panel import read_rows


def _time(axes: Axes, index: pd.Index | None, count: int) -> Any:
    if isinstance(index, pd.DatetimeIndex):
        canvas.as_date_axis(axes.xaxis)
        return index.tz_localize(None)
    return index if index is not None and pd.api.types.is_numeric_dtype(index) else np.arange(count)


def _legend(axes: Axes, handles: list[Any], names: list[str]) -> None:
    axes.legend(handles, names, loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", frameon=False)


def one_step_covariances(model: Forecaster, values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """[T, K, K] of the assets at `positions`, each before its row of `values` [T, P]. The model is left as it is."""
    state, (unique, repeats), found = deepcopy(model._fitted), np.unique(positions, return_inverse=True), []
    for row in values:
        found.append(state.ahead(1)[0].columns(unique).matrix()[np.ix_(repeats, repeats)])
        state.step(row)
    return np.array(found)


def assets(model: Forecaster, returns: Any, positions: np.ndarray) -> Figure:
    schema, calendar = model._fitted.schema, model._fitted.calendar
    values, index = read_rows(returns, schema)
    if calendar:
        calendar.after(index, len(values))  # refuses days that the model has seen
    covariances, count = one_step_covariances(model, values, positions), len(positions)
    figure = canvas.canvas(0.6 + 1.9 * (count + (count > 1)))
    panels = [canvas.tidy(own) for own in figure.subplots(count + (count > 1), sharex=True, squeeze=False)[:, 0]]
    time, names = _time(panels[-1], index, len(values)), [canvas.output_name(schema, k, 20) for k in positions]
    for k, position in enumerate(positions):
        width = 2 * np.sqrt(covariances[:, k, k])
        band = panels[k].fill_between(time, -width, width, color=BLUE, alpha=0.25, lw=0)
        (dots,) = panels[k].plot(time, values[:, position], ".", color=GREY, markersize=2.5)
        canvas.title(panels[k], names[k])
    _legend(panels[0], [dots, band], ["return", "± 2 volatilities"])
    if count > 1:
        _legend(panels[-1], panels[-1].plot(time, correlations(covariances)[:, 0, 1:], lw=1.2), names[1:])
        canvas.title(panels[-1], f"correlation with {names[0]}")
    return figure


def portfolio(daily: pd.DataFrame) -> Figure:
    figure, models = canvas.canvas(4, 10), list(daily.columns.unique("model"))
    (axes,) = canvas.panels(figure, 1, 1)
    time, paths = _time(axes, daily.index, len(daily)), daily.xs("portfolio_volatility", axis=1, level="quantity")
    sizes = daily[models[0], "portfolio_return"].abs()
    dots = axes.plot(time, sizes, ".", color=canvas.LIGHT, markersize=2.5)
    lines = [axes.plot(time, paths[own], color=f"C{k}", lw=1.2, zorder=3 + (k == 0))[0] for k, own in enumerate(models)]
    _legend(axes, lines + dots, [*map(canvas.literal, models), "size of the return"])
    axes.set_ylim(bottom=0)
    axes.set_title("The portfolio's volatility, forecast one step ahead")
    return figure
