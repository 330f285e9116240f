"""What a model predicts, and how well.

`outputs` takes names or positions, and by default a few are spread evenly over all. `over` names one input for a curve
or two for a map, and by default those that matter most. Without X, the training inputs that the model kept are used.
"""

from numbers import Integral
from typing import Any

from matplotlib.figure import Figure

from mogp.figures import canvas, checks, correlations, fits
from mogp.figures.cells import MOST_OUTPUTS, Scored, Subtable, typical_outputs
from mogp.models import GPClassifier
from mogp.plot import classes
from mogp.plot.arguments import chosen, field_of, regression


def overview(model: Any, X: Any, Y: Any) -> Figure:
    """Three outputs' fits to (X, Y), above the signal and noise correlations and how they change with X."""
    fitted, figure = regression(model), canvas.canvas(7.2)
    cells = Subtable.read(fitted, X, Y, typical_outputs(fitted, 3))
    top, bottom = figure.subfigures(2, 1, squeeze=False)[:, 0]
    fits.draw_fit(canvas.panels(top, len(cells.positions), 3), fitted, cells)
    correlations.draw_summary(
        canvas.panels(bottom, 3, 3), fitted, cells.X, typical_outputs(fitted, correlations.TYPICAL_OUTPUTS)
    )
    return figure


def fit(model: Any, X: Any = None, Y: Any = None, outputs: Any = None) -> Figure:
    """Means and 95% intervals with the data: as curves over one input, or else observed against predicted.

    Without Y, several inputs give the `response`. A classifier gives its probabilities.
    """
    if isinstance(model, GPClassifier):
        return classes.probabilities(model, X, Y)
    fitted = regression(model)
    cells = Subtable.read(fitted, X, Y, chosen(fitted, outputs, 6))
    return (
        fits.fit(fitted, cells)
        if cells.has_values or fits.has_curves(fitted, cells.X)
        else response(model, X, Y, outputs)
    )


def response(model: Any, X: Any = None, Y: Any = None, outputs: Any = None, over: Any = None) -> Figure:
    """Predictions along one input, or maps over two, with the other inputs fixed. Dots mark where Y has values."""
    if isinstance(model, GPClassifier):
        return classes.probabilities(model, X, Y, over)
    fitted = regression(model)
    return fits.response(fitted, Subtable.read(fitted, X, Y, chosen(fitted, outputs, 3)), over)


def field(model: Any, X: Any, Y: Any = None, row: int = -1, output: Any = None) -> Figure:
    """Maps of a gridded field at one row of X, by position. Of several variables or depths, that of `output`."""
    fitted = regression(model)
    places = field_of(fitted, output)
    cells = Subtable.read(fitted, X, Y, places.positions)
    if not isinstance(row, Integral) or not -len(cells.X) <= row < len(cells.X):
        raise ValueError(f"row is {row!r}. Give a position among the {len(cells.X):,} rows of X.")
    return fits.field(fitted, places, Subtable(cells.X[[row]], cells.Y[[row]], cells.positions))


def _scored(model: Any, X: Any, Y: Any, outputs: Any) -> Scored:
    fitted = regression(model)
    return Scored.of(fitted, Subtable.read(fitted, X, Y, chosen(fitted, outputs, MOST_OUTPUTS, MOST_OUTPUTS)))


def calibration(model: Any, X: Any = None, Y: Any = None, outputs: Any = None) -> Figure:
    """How often intervals hold held-out values. A classifier needs no data: it can leave each training row out."""
    if isinstance(model, GPClassifier):
        return classes.reliability(*classes.predictions(model, X, Y))
    return checks.calibration(_scored(model, X, Y, outputs))


def errors(model: Any, X: Any, Y: Any, outputs: Any = None) -> Figure:
    """Each output's R² on (X, Y): as bars, as a histogram of many, or as maps of a field."""
    return checks.errors(_scored(model, X, Y, outputs))
