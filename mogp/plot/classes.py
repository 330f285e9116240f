"""A classifier's probabilities, and whether they are honest."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import beta

from mogp.figures import canvas
from mogp.figures.canvas import BLUE, GREY, RED
from mogp.figures.slices import Slice
from mogp.models import GPClassifier

_MOST_DOTS = 1000
_BINS = 10


def read_rows(model: GPClassifier, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Checked inputs, and whether each row is of the second class. By default, the training rows."""
    fitted = model._fitted
    if X is None and y is None:
        return fitted.posterior.X, fitted.posterior.y > 0
    points, labels = fitted.schema.inputs(X).values, np.ravel(y)
    if len(labels) != len(points) or not np.isin(labels, fitted.classes).all():
        raise ValueError(f"y must hold one of {fitted.classes.tolist()} for each of the {len(points):,} rows of X.")
    return points, labels == fitted.classes[1]


def predictions(model: GPClassifier, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    """The second class's probabilities, and the outcomes. By default, each training row's without its own label."""
    outcomes = read_rows(model, X, y)[1]
    return (model.leave_one_out() if X is None else model.predict_proba(X))[:, 1], outcomes


def probabilities(model: GPClassifier, X: Any, y: Any, over: Any = None) -> Figure:
    schema, (points, is_second) = model._fitted.schema, read_rows(model, X, y)
    cut, rows = Slice.of(schema, points, over), canvas.spaced(len(points), _MOST_DOTS)
    (figure, (axes,)), names = canvas.grid(5.0 if cut.is_map else 3.4), list(map(canvas.literal, model.classes_))
    values, groups = model.predict_proba(schema.as_given(cut.points))[:, 1], (~is_second[rows], is_second[rows])
    if cut.is_map:
        cut.map(axes, values, cmap=canvas.SIGNED, vmin=0, vmax=1)
        axes.set_box_aspect(0.7)
        styles = {"color": BLUE, "marker": "o"}, {"color": RED, "marker": "^"}
        dots = [cut.dots(axes, points[rows[group]], edgecolors="w", **styles[k]) for k, group in enumerate(groups)]
    else:
        cut.curve(axes, values, color=GREY)
        places = [cut.x(points[rows[group]]) for group in groups]
        dots = [axes.scatter(x, np.full(len(x), k), marker="|", color=(BLUE, RED)[k]) for k, x in enumerate(places)]
    figure.legend(dots, names, loc="outside upper right", ncols=2, fontsize="small", frameon=False)
    canvas.title(axes, f"Probability of {names[1]}")
    cut.caption(figure)
    return figure


def reliability(predicted: np.ndarray, outcomes: np.ndarray) -> Figure:
    """How often the class came, in bins of its probability, with 95% Jeffreys intervals."""
    bins = np.minimum(predicted * _BINS, _BINS - 1).astype(int)
    counts, sums, hits = (np.bincount(bins, weights)[np.unique(bins)] for weights in (None, predicted, outcomes))
    figure, (left, right) = canvas.grid(3.6, 2)
    left.plot([0, 1], [0, 1], "--", color=GREY, lw=0.9)
    left.vlines(sums / counts, *beta.interval(0.95, hits + 0.5, counts - hits + 0.5), color=BLUE, alpha=0.3, lw=3)
    left.plot(sums / counts, hits / counts, "o", color=BLUE)
    left.set(xlabel="predicted probability", ylabel="observed share")
    right.hist(predicted, _BINS, range=(0, 1), color=BLUE, edgecolor="w")
    right.set(xlabel="predicted probability", ylabel="rows")
    for axis in (left.xaxis, left.yaxis, right.xaxis):
        canvas.as_percent_axis(axis)
    return figure
