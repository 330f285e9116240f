"""What a model predicts.

`outputs` takes names or positions, and by default a few are spread evenly over all. `over` names one input for a curve
or two for a map, and by default those that matter most. Without X, the training inputs that the model kept are used.
"""

from numbers import Integral
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mogp.figures import canvas, correlations, fits
from mogp.figures.canvas import GREY, output_name
from mogp.figures.cells import Subtable, typical_outputs
from mogp.figures.slices import MOST_CURVE_POINTS, Slice, describe_row, varying_inputs
from mogp.models import GPClassifier
from mogp.plot import classes
from mogp.plot.arguments import chosen, field_of, regression
from mogp.posteriors.local import LocalPosterior
from mogp.prediction.fitted import FittedModel

_CLOSE_ROWS = 240


def overview(model: Any, X: Any, Y: Any) -> Figure:
    """Three outputs' fits to (X, Y), above the signal and noise correlations and how they change with X."""
    fitted, figure = regression(model), canvas.canvas(7.2)
    cells = Subtable.read(fitted, X, Y, typical_outputs(fitted, 3))
    top, bottom = figure.subfigures(2, 1, squeeze=False)[:, 0]
    fits.draw_fit(canvas.panels(top, len(cells.positions), 3), fitted, cells)
    correlations.draw_summary(canvas.panels(bottom, 3, 3), fitted, cells.X)
    return figure


def fit(model: Any, X: Any = None, Y: Any = None, outputs: Any = None) -> Figure:
    """Means and 95% intervals with the data: as curves over one input, or else observed against predicted.

    Without Y, several inputs give the `response`. A classifier gives its probabilities.
    """
    if isinstance(model, GPClassifier):
        return classes.probabilities(model, X, Y)
    fitted = regression(model)
    cells = Subtable.read(fitted, X, Y, chosen(fitted, outputs, 6))
    count, has_curves = len(cells.positions), fits.has_curves(fitted, cells.X)
    if not (cells.has_values or has_curves):
        return response(model, X, Y, outputs)
    if isinstance(fitted.posterior, LocalPosterior) and has_curves and len(cells.X) > MOST_CURVE_POINTS:
        for column in varying_inputs(fitted.schema, cells.X)[0]:
            return _long_series(fitted, cells, column.values(cells.X))
    per_row, height = 2 if count == 4 else 3, 3.1
    if has_curves and len(np.unique(cells.X, axis=0)) >= fits.LONG_SERIES:
        per_row, height = 1 if count <= 3 else 2, 2.3
    figure, panels = canvas.grid(0.4 + max(3.3, height * canvas.num_rows(count, per_row)), count, per_row)
    fits.draw_fit(panels, fitted, cells)
    return figure


def _long_series(fitted: FittedModel, cells: Subtable, along: np.ndarray) -> Figure:
    """Each output whole, beside a close-up: the last stretch in which most nearly a third of one output is missing."""
    order = np.argsort(along, kind="stable")
    gaps = np.cumsum(np.isnan(cells.Y[order]), 0)
    misfits = np.abs(gaps[_CLOSE_ROWS:] - gaps[:-_CLOSE_ROWS] - _CLOSE_ROWS / 3).min(1)
    figure, panels = canvas.grid(0.4 + max(3.3, 2.0 * len(cells.positions)), 2 * len(cells.positions), 2)
    fits.draw_curves(panels[1::2], fitted, cells.rows(order[len(misfits) - np.argmin(misfits[::-1]) :][:_CLOSE_ROWS]))
    for axes in panels[1::2]:
        canvas.title(axes, "close up")
    fits.draw_fit(panels[::2], fitted, cells)
    return figure


def response(model: Any, X: Any = None, Y: Any = None, outputs: Any = None, over: Any = None) -> Figure:
    """Predictions along one input, or maps over two, with the other inputs fixed. Dots mark where Y has values."""
    if isinstance(model, GPClassifier):
        return classes.probabilities(model, X, Y, over)
    fitted = regression(model)
    cells = Subtable.read(fitted, X, Y, chosen(fitted, outputs, 3))
    cut, count = Slice.of_model(fitted, cells.X, over), len(cells.positions)
    mean, lower, upper = fits.marginals(fitted, cut.points, cells.positions)
    if cut.is_map:
        per_row, seen = 3 if count == 3 else 2, cells.some_rows(500)
        figure, panels = canvas.grid(0.3 + 2.9 * canvas.num_rows(2 * count, per_row), 2 * count, per_row)
        means, widths = (panels[:3], panels[3:]) if count == 3 else (panels[::2], panels[1::2])
        for k, position in enumerate(cells.positions):
            cut.map(means[k], mean[:, k], cmap="viridis")
            cut.map(widths[k], (upper[:, k] - lower[:, k]) / 2, cmap="Oranges")
            cut.dots(widths[k], seen.X[~np.isnan(seen.Y[:, k])], s=2, color=GREY, lw=0)
            canvas.title(means[k], output_name(fitted.schema, position))
            canvas.title(widths[k], "± of its 95% interval")
    else:
        figure, panels = canvas.grid(0.6 + 3.1 * canvas.num_rows(count, 3), count, 3)
        for k, axes in enumerate(panels):
            cut.curve(axes, mean[:, k], (lower[:, k], upper[:, k]))
        fits.finish(panels, fitted, cells, fits.legend_key(False))
    cut.caption(figure)
    return figure


def field(model: Any, X: Any, Y: Any = None, row: int = -1, output: Any = None) -> Figure:
    """Maps of a gridded field at one row of X, by position. Of several variables or depths, that of `output`."""
    fitted = regression(model)
    places = field_of(fitted, output)
    cells = Subtable.read(fitted, X, Y, places.positions)
    if not isinstance(row, Integral) or not -len(cells.X) <= row < len(cells.X):
        raise ValueError(f"row is {row!r}. Give a position among the {len(cells.X):,} rows of X.")
    cells = cells.rows([row])
    (mean,), (lower,), (upper,) = fits.marginals(fitted, cells.X, places.positions)
    observed, both = cells.Y[0], np.concatenate([mean, cells.Y[0]])
    shared = {"cmap": "viridis", "vmin": np.nanmin(both), "vmax": np.nanmax(both)}
    maps = [("predicted", mean, shared), ("± of its 95% interval", (upper - lower) / 2, {"cmap": "Oranges"})]
    if not np.isnan(observed).all():
        errors = observed - mean
        maps += [("observed", observed, shared), ("observed less predicted", errors, canvas.around_zero(errors))]
    figure, panels = canvas.grid(0.3 + places.height(len(maps), 2), len(maps), 2)
    for axes, (name, values, colours) in zip(panels, maps, strict=True):
        places.map(axes, values, **colours)
        canvas.title(axes, name)
    figure.suptitle(f"{places.layer} at {describe_row(fitted.schema, cells.X)}")
    return figure
