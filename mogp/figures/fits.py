"""Predictions, with their intervals, beside the data."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from mogp.figures import canvas
from mogp.figures.canvas import BLUE, GREY, output_name
from mogp.figures.cells import Subtable, narrowed
from mogp.figures.slices import MOST_CURVE_POINTS, Slice, varying_inputs
from mogp.posteriors.inspection import thinned
from mogp.prediction.fitted import FittedModel

_MOST_INTERVALS = 400
_MOST_GROUPS = 6
LONG_SERIES = 150  # distinct inputs, from which a curve needs more than a third of the width


def marginals(fitted: FittedModel, X: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, ...]:
    """The means and the ends of the 95% intervals [N, K] of some outputs."""
    narrow, places = narrowed(replace(fitted, posterior=thinned(fitted.posterior)), positions)
    prediction = narrow.predict_distribution(fitted.schema.as_given(X))
    return tuple(np.asarray(part)[:, places] for part in (prediction.mean, *prediction.interval()))


def has_curves(fitted: FittedModel, X: np.ndarray) -> bool:
    """Whether one axis, and perhaps a colour for each category, can show all that varies."""
    return max(map(len, varying_inputs(fitted.schema, X))) <= 1


def legend_key(with_data: bool, colour: str = BLUE) -> list[tuple[str, Any]]:
    key = [("mean", Line2D([], [], color=colour)), ("95% interval", Patch(color=colour, alpha=0.22, lw=0))]
    return key + [("observed", Line2D([], [], color=GREY, marker=".", ls=""))] * with_data


def draw_curves(panels: list[Axes], fitted: FittedModel, cells: Subtable) -> list[tuple[str, Any]]:
    numeric, categorical = varying_inputs(fitted.schema, cells.X)
    groups: list[tuple[Any, str]] = [(slice(None), BLUE)]
    key = legend_key(cells.has_values, GREY if numeric and categorical else BLUE)
    if numeric and categorical:
        by, codes = categorical[0], categorical[0].commonest(cells.X, _MOST_GROUPS)
        groups = [(by.values(cells.X) == code, f"C{number}") for number, code in enumerate(codes)]
        names = [f"{by.title}: {canvas.literal((by.labels or [])[code], 16)}" for code in codes]
        key += [(name, Patch(color=colour)) for name, (_, colour) in zip(names, groups, strict=True)]
    for rows, colour in groups:
        group = cells.rows(rows)
        line = Slice.of_model(fitted, group.X, numeric[0].name if numeric else None)
        seen = group.some_rows(MOST_CURVE_POINTS)
        mean, lower, upper = marginals(fitted, line.points, cells.positions)
        for k, axes in enumerate(panels):
            line.curve(axes, mean[:, k], (lower[:, k], upper[:, k]), colour)
            size, shade = 4 if len(seen.X) < LONG_SERIES else 2.2, colour if len(groups) > 1 else GREY
            axes.plot(line.x(seen.X), seen.Y[:, k], ".", color=shade, markersize=size)
    return key


def draw_against_observed(panels: list[Axes], fitted: FittedModel, cells: Subtable) -> None:
    rows = canvas.spaced(len(cells.X), _MOST_INTERVALS)
    cells = cells.some_rows(_MOST_INTERVALS) if cells.has_values else cells.rows(rows)
    mean, lower, upper = marginals(fitted, cells.X, cells.positions)
    for k, axes in enumerate(panels):
        order = np.argsort(mean[:, k], kind="stable")
        axes.vlines(mean[:, k], lower[:, k], upper[:, k], color="#cbdfef", lw=1.5)
        axes.plot(mean[order, k], mean[order, k], color=BLUE, lw=1.3)
        axes.plot(mean[:, k], cells.Y[:, k], ".", color=GREY, markersize=3.5)
        axes.set_xlabel("predicted")
    finish(panels, fitted, cells, legend_key(True))


def finish(panels: list[Axes], fitted: FittedModel, cells: Subtable, key: list) -> None:
    for axes, position in zip(panels, cells.positions, strict=True):
        canvas.title(axes, output_name(fitted.schema, position))
        axes.locator_params(axis="y", nbins=5)
    names, handles = zip(*key, strict=True)
    for target in dict.fromkeys(axes.figure for axes in panels):
        columns = min(len(key), 6 if target.bbox.width > 600 else 3)
        options = {"fontsize": "small", "frameon": False, "columnspacing": 1.2, "handlelength": 1.4}
        target.legend(handles, names, loc="outside upper right", ncols=columns, **options)


def draw_fit(panels: list[Axes], fitted: FittedModel, cells: Subtable) -> None:
    """Curves with bands over a single input; with more inputs, observed against predicted."""
    if has_curves(fitted, cells.X):
        finish(panels, fitted, cells, draw_curves(panels, fitted, cells))
    else:
        draw_against_observed(panels, fitted, cells)
