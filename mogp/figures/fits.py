"""Predictions, with their intervals, beside the data."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from mogp.figures import canvas
from mogp.figures.canvas import BLUE, GREY, output_name
from mogp.figures.cells import Subtable, narrowed
from mogp.figures.places import Places
from mogp.figures.slices import MOST_CURVE_POINTS, Slice, describe_row, varying_inputs
from mogp.posteriors.inspection import thinned
from mogp.posteriors.local import LocalPosterior
from mogp.prediction.fitted import FittedModel

_MOST_INTERVALS = 400
_MOST_GROUPS = 6
_CLOSE_ROWS = 240
_LONG_SERIES = 150  # distinct inputs, from which a curve needs more than a third of the width


def _marginals(fitted: FittedModel, X: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, ...]:
    """The means and the ends of the 95% intervals [N, K] of some outputs."""
    narrow, places = narrowed(replace(fitted, posterior=thinned(fitted.posterior)), positions)
    prediction = narrow.predict_distribution(fitted.schema.as_given(X))
    return tuple(np.asarray(part)[:, places] for part in (prediction.mean, *prediction.interval()))


def has_curves(fitted: FittedModel, X: np.ndarray) -> bool:
    """Whether one axis, and perhaps a colour for each category, can show all that varies."""
    return max(map(len, varying_inputs(fitted.schema, X))) <= 1


def _key(with_data: bool, colour: str = BLUE) -> dict[str, Any]:
    key = {"mean": Line2D([], [], color=colour), "95% interval": Patch(color=colour, alpha=0.22, lw=0)}
    return key | ({"observed": Line2D([], [], color=GREY, marker=".", ls="")} if with_data else {})


def _draw_curves(panels: list[Axes], fitted: FittedModel, cells: Subtable) -> list[tuple[str, Any]]:
    numeric, categorical = varying_inputs(fitted.schema, cells.X)
    groups: list[tuple[Any, str]] = [(slice(None), BLUE)]
    key = list(_key(cells.has_values, GREY if numeric and categorical else BLUE).items())
    if numeric and categorical:
        by, codes = categorical[0], categorical[0].commonest(cells.X, _MOST_GROUPS)
        groups = [(by.values(cells.X) == code, f"C{number}") for number, code in enumerate(codes)]
        names = [f"{by.title}: {canvas.literal((by.labels or [])[code], 16)}" for code in codes]
        key += [(name, Patch(color=colour)) for name, (_, colour) in zip(names, groups, strict=True)]
    for rows, colour in groups:
        group = Subtable(cells.X[rows], cells.Y[rows], cells.positions)
        line = Slice.of_model(fitted, group.X, numeric[0].name if numeric else None)
        seen = group.some_rows(MOST_CURVE_POINTS)
        mean, lower, upper = _marginals(fitted, line.points, cells.positions)
        for k, axes in enumerate(panels):
            line.curve(axes, mean[:, k], (lower[:, k], upper[:, k]), colour)
            size, shade = 4 if len(seen.X) < _LONG_SERIES else 2.2, colour if len(groups) > 1 else GREY
            axes.plot(line.x(seen.X), seen.Y[:, k], ".", color=shade, markersize=size)
    return key


def _draw_against_observed(panels: list[Axes], fitted: FittedModel, cells: Subtable) -> list[tuple[str, Any]]:
    rows = canvas.spaced(len(cells.X), _MOST_INTERVALS)
    cells = (
        cells.some_rows(_MOST_INTERVALS)
        if cells.has_values
        else Subtable(cells.X[rows], cells.Y[rows], cells.positions)
    )
    mean, lower, upper = _marginals(fitted, cells.X, cells.positions)
    for k, axes in enumerate(panels):
        order = np.argsort(mean[:, k], kind="stable")
        axes.vlines(mean[:, k], lower[:, k], upper[:, k], color="#cbdfef", lw=1.5)
        axes.plot(mean[order, k], mean[order, k], color=BLUE, lw=1.3)
        axes.plot(mean[:, k], cells.Y[:, k], ".", color=GREY, markersize=3.5)
        axes.set_xlabel("predicted")
    return list(_key(True).items())


def _finish(panels: list[Axes], fitted: FittedModel, cells: Subtable, key: list) -> None:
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
    draw = _draw_curves if has_curves(fitted, cells.X) else _draw_against_observed
    _finish(panels, fitted, cells, draw(panels, fitted, cells))


def _close_up(cells: Subtable, along: np.ndarray) -> Subtable:
    """Consecutive rows: those with the most nearly a third of one output's cells missing, and of those the last."""
    order = np.argsort(along, kind="stable")
    gaps = np.cumsum(np.isnan(cells.Y[order]), 0)
    misfits = np.abs(gaps[_CLOSE_ROWS:] - gaps[:-_CLOSE_ROWS] - _CLOSE_ROWS / 3).min(1)
    rows = order[len(misfits) - np.argmin(misfits[::-1]) :][:_CLOSE_ROWS]
    return Subtable(cells.X[rows], cells.Y[rows], cells.positions)


def _long_series(fitted: FittedModel, cells: Subtable, along: np.ndarray) -> Figure:
    """Each output whole, beside a stretch that is short enough to show the detail."""
    figure = canvas.canvas(0.4 + max(3.3, 2.0 * len(cells.positions)))
    panels = canvas.panels(figure, 2 * len(cells.positions), 2)
    _draw_curves(panels[1::2], fitted, _close_up(cells, along))
    for axes in panels[1::2]:
        canvas.title(axes, "close up")
    draw_fit(panels[::2], fitted, cells)
    return figure


def fit(fitted: FittedModel, cells: Subtable) -> Figure:
    if (
        isinstance(fitted.posterior, LocalPosterior)
        and has_curves(fitted, cells.X)
        and len(cells.X) > MOST_CURVE_POINTS
    ):
        for column in varying_inputs(fitted.schema, cells.X)[0]:
            return _long_series(fitted, cells, column.values(cells.X))
    count, per_row, height = len(cells.positions), 2 if len(cells.positions) == 4 else 3, 3.1
    if has_curves(fitted, cells.X) and len(np.unique(cells.X, axis=0)) >= _LONG_SERIES:
        per_row, height = 1 if count <= 3 else 2, 2.3
    figure = canvas.canvas(0.4 + max(3.3, height * canvas.num_rows(count, per_row)))
    draw_fit(canvas.panels(figure, count, per_row), fitted, cells)
    return figure


def against_observed(fitted: FittedModel, cells: Subtable) -> Figure:
    figure = canvas.canvas(3.6)
    panels = canvas.panels(figure, len(cells.positions), 3)
    _finish(panels, fitted, cells, _draw_against_observed(panels, fitted, cells))
    return figure


def response(fitted: FittedModel, cells: Subtable, over: Any = None) -> Figure:
    """Along one input, or as maps of the mean and of its uncertainty over two."""
    cut, count = Slice.of_model(fitted, cells.X, over), len(cells.positions)
    mean, lower, upper = _marginals(fitted, cut.points, cells.positions)
    if cut.is_map:
        per_row, seen = 3 if count == 3 else 2, cells.some_rows(500)
        figure = canvas.canvas(0.3 + 2.9 * canvas.num_rows(2 * count, per_row))
        panels = canvas.panels(figure, 2 * count, per_row)
        means, widths = (panels[:3], panels[3:]) if count == 3 else (panels[::2], panels[1::2])
        for k, position in enumerate(cells.positions):
            cut.map(means[k], mean[:, k], cmap="viridis")
            cut.map(widths[k], (upper[:, k] - lower[:, k]) / 2, cmap="Oranges")
            cut.dots(widths[k], seen.X[~np.isnan(seen.Y[:, k])], s=2, color=GREY, lw=0)
            canvas.title(means[k], output_name(fitted.schema, position))
            canvas.title(widths[k], "± of its 95% interval")
    else:
        figure = canvas.canvas(0.6 + 3.1 * canvas.num_rows(count, 3))
        panels = canvas.panels(figure, count, 3)
        for k, axes in enumerate(panels):
            cut.curve(axes, mean[:, k], (lower[:, k], upper[:, k]))
        _finish(panels, fitted, cells, list(_key(False).items()))
    cut.caption(figure)
    return figure


def field(fitted: FittedModel, places: Places, cells: Subtable) -> Figure:
    """Maps at the one row of `cells`, whose outputs are those of `places`."""
    (mean,), (lower,), (upper,) = _marginals(fitted, cells.X, places.positions)
    observed, both = cells.Y[0], np.concatenate([mean, cells.Y[0]])
    shared = {"cmap": "viridis", "vmin": np.nanmin(both), "vmax": np.nanmax(both)}
    maps = [("predicted", mean, shared), ("± of its 95% interval", (upper - lower) / 2, {"cmap": "Oranges"})]
    if not np.isnan(observed).all():
        errors = observed - mean
        maps += [("observed", observed, shared), ("observed less predicted", errors, canvas.around_zero(errors))]
    figure = canvas.canvas(0.3 + places.height(len(maps), 2))
    for axes, (name, values, colours) in zip(canvas.panels(figure, len(maps), 2), maps, strict=True):
        places.map(axes, values, **colours)
        canvas.title(axes, name)
    figure.suptitle(f"{places.layer} at {describe_row(fitted.schema, cells.X)}")
    return figure
