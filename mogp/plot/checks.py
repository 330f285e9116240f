"""Whether a fit can be trusted: its intervals, its errors, and the inputs that it rests on."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mogp.figures import canvas
from mogp.figures.canvas import BLUE, GREY
from mogp.figures.cells import LEVELS, MOST_OUTPUTS, Scored, Subtable
from mogp.figures.places import Places
from mogp.models.classifier import GPClassifier
from mogp.plot import classes
from mogp.plot.arguments import chosen, regression

_MOST_INPUTS = 20
_WORST_R2 = -1.0  # lower ones are drawn here, or one of them would squeeze all the rest together


def draw_calibration(scored: Scored) -> Figure:
    table = scored.by_output
    figure, (levels, tenths, outputs) = canvas.grid(max(3.5, canvas.bars_height(len(table))), 3)
    levels.plot([0, 1], [0, 1], "--", color=GREY, lw=0.9)
    levels.plot([0, *LEVELS], [0, *scored.coverage], "o-", color=BLUE, markersize=4, markevery=slice(1, None))
    levels.text(0.04, 0.96, "too wide", va="top", color=GREY, size="small", transform=levels.transAxes)
    levels.text(0.96, 0.04, "too narrow", ha="right", color=GREY, size="small", transform=levels.transAxes)
    levels.set(xlabel="the interval's level", ylabel="cells inside it", xlim=(0, 1.02), ylim=(0, 1.02))
    canvas.title(levels, f"95% intervals hold {scored.coverage_95:.1%}")
    tenths.bar(np.arange(10) / 10, scored.tenths, 0.1, align="edge", color=BLUE, edgecolor="w")
    tenths.axhline(0.1, ls="--", color=GREY, lw=0.9)
    tenths.set(xlabel="quantile of the prediction", ylabel="cells")
    canvas.title(tenths, "where the values fell")
    canvas.by_output(outputs, scored.fitted.schema, table["coverage"], "cells inside")
    outputs.axvline(0.95, ls="--", color=GREY, lw=0.9)
    canvas.title(outputs, "95% intervals, by output")
    for axis in (levels.xaxis, levels.yaxis, tenths.xaxis, tenths.yaxis, outputs.xaxis):
        canvas.as_percent_axis(axis)
    return figure


def draw_errors(scored: Scored) -> Figure:
    schema, table = scored.fitted.schema, scored.by_output
    r2, places = table["r2"].clip(lower=_WORST_R2), Places.of(schema, int(table.index[0]))
    if places and np.isin(places.positions, table.index).mean() > 0.9:
        (figure, (left, right)), table = canvas.grid(places.height(2, 2), 2), table.reindex(places.positions)
        places.map(left, table["r2"].to_numpy(), "min" if r2.min() < 0 else "neither", cmap="viridis", vmin=0, vmax=1)
        places.map(right, table["rmse"].to_numpy(), cmap="Oranges", vmin=0)
        canvas.title(left, "R²")
        canvas.title(right, "root mean squared error")
        return figure
    figure, (axes,) = canvas.grid(canvas.bars_height(len(table)) - 0.8 * (len(table) < 8))
    label = f"R² (values below {_WORST_R2:g} are drawn there)" if (r2 == _WORST_R2).any() else "R²"
    canvas.by_output(axes, schema, r2, label)
    axes.set_xlim(right=1)
    canvas.title(axes, "The share of each output's variance that is predicted")
    return figure


def _scored(model: Any, X: Any, Y: Any, outputs: Any) -> Scored:
    fitted = regression(model)
    return Scored.of(fitted, Subtable.read(fitted, X, Y, chosen(fitted, outputs, MOST_OUTPUTS, MOST_OUTPUTS)))


def calibration(model: Any, X: Any = None, Y: Any = None, outputs: Any = None) -> Figure:
    """How often intervals hold held-out values. A classifier needs no data: it can leave each training row out."""
    if isinstance(model, GPClassifier):
        return classes.reliability(*classes.predictions(model, X, Y))
    return draw_calibration(_scored(model, X, Y, outputs))


def errors(model: Any, X: Any, Y: Any, outputs: Any = None) -> Figure:
    """Each output's R² on (X, Y): as bars, as a histogram of many, or as maps of a field."""
    return draw_errors(_scored(model, X, Y, outputs))


def relevances(model: Any) -> Figure:
    """The share of the outputs' variance that depends on each input: `model.relevances_`."""
    shares, names = regression(model).relevances(), model._fitted.schema.input_names
    order = np.argsort(-shares, kind="stable")[:_MOST_INPUTS]
    figure, (axes,) = canvas.grid(1.1 + 0.26 * max(len(order), 4))
    drawn = canvas.bars(axes, [canvas.literal(names[d]) if names else f"input {d}" for d in order], shares[order])
    axes.bar_label(drawn, fmt="{:.1%}", padding=3, size="small")
    canvas.as_percent_axis(axes.xaxis)
    axes.margins(x=0.08)
    shown = f", for {len(order)} of {len(shares):,}" if len(order) < len(shares) else ""
    canvas.title(axes, f"The share of the outputs' variance that depends on each input{shown}")
    return figure
