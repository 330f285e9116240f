"""Volatilities and correlations through time, each forecast one step ahead."""

from copy import deepcopy
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mogp.figures import canvas
from mogp.figures.canvas import BLUE, GREY
from mogp.volatility.figures import legend, time_axis
from mogp.volatility.forecaster import Forecaster
from mogp.volatility.matrices import correlations
from mogp.volatility.panel import read_rows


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
