"""The nodes, and the weights that carry them to the outputs."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mogp.figures import canvas
from mogp.figures.canvas import output_name
from mogp.figures.cells import typical_outputs
from mogp.figures.places import Places
from mogp.figures.slices import Slice
from mogp.plot.arguments import chosen, points, regression
from mogp.posteriors import inspection
from mogp.prediction.fitted import FittedModel
from mogp.support.checks import whole_number

_ROWS_AVERAGED = 50
_TYPICAL_OUTPUTS = 1000
_MOST_CURVES, _MOST_MAPS, _MOST_WEIGHTS = 6, 3, 10
_CONSTANT = 0.03  # a weight's standard deviation over the inputs, as a share of the weights' size


def _read(fitted: FittedModel, X: np.ndarray, positions: np.ndarray) -> inspection.Network:
    """The weights are those of standardised outputs."""
    places = fitted.scaling.places(positions)
    found = inspection.network(fitted.posterior, X, places.clip(0))
    return found._replace(weights=found.weights * (places >= 0))  # a constant output has none


def _draw_node(axes: Axes, cut: Slice, mean: np.ndarray, variance: np.ndarray) -> None:
    if cut.is_map:
        cut.map(axes, mean, **canvas.around_zero(mean))
    else:
        cut.curve(axes, mean, (mean - 1.96 * np.sqrt(variance), mean + 1.96 * np.sqrt(variance)))


def network(model: Any, X: Any = None, outputs: Any = None, over: Any = None, nodes: int = 4) -> Figure:
    """The `nodes` nodes that move the outputs most, each beside its weights. After sampling, those of one draw."""
    fitted, most_nodes = regression(model), whole_number("nodes", nodes, 1, canvas.MOST_PANELS)
    if not inspection.num_nodes(fitted.posterior):
        raise ValueError(f"This {type(model).__name__} has no nodes: its outputs are independent. Use plot.fit.")
    X, outputs = points(fitted, X), None if outputs is None else chosen(fitted, outputs, 0, _MOST_WEIGHTS)
    schema, cut = fitted.schema, Slice.of_model(fitted, X, over)
    places = Places.of(schema) if outputs is None else None
    many = places.positions if places else typical_outputs(fitted, _TYPICAL_OUTPUTS) if outputs is None else outputs
    few = typical_outputs(fitted, _MOST_MAPS if cut.is_map else _MOST_CURVES) if outputs is None else outputs
    typical, along = _read(fitted, X[canvas.spaced(len(X), _ROWS_AVERAGED)], many), _read(fitted, cut.points, few)
    order = np.argsort(-(typical.weights * typical.node_means[..., None]).var(0).mean(1), kind="stable")[:most_nodes]
    varies = (along.weights.std(0).max(1) > _CONSTANT * np.abs(along.weights).max((0, 2))) & (places is None)
    columns = 1 + (len(few) if cut.is_map and varies[order].any() else 1)
    height = max(2.4, 1.0 + 0.17 * len(many)) if len(many) <= canvas.MOST_BARS and not varies[order].all() else 2.4
    height = max(places.height(1, 2), 2.2) if places else 3.2 if cut.is_map and columns == 2 else height
    figure, lines = canvas.canvas(0.5 + height * len(order), max(canvas.WIDTH, 2.7 * columns)), []
    grid = figure.add_gridspec(len(order), columns)
    for row, node in enumerate(order):
        axes = canvas.tidy(figure.add_subplot(grid[row, 0]))
        _draw_node(axes, cut, along.node_means[:, node], along.node_variances[:, node])
        canvas.title(axes, f"node {node + 1}")
        weights, means = along.weights[:, node], typical.weights[:, node].mean(0)
        if varies[node] and cut.is_map:
            for k, position in enumerate(few):
                axes = canvas.tidy(figure.add_subplot(grid[row, 1 + k]))
                cut.map(axes, weights[:, k], **canvas.around_zero(weights))
                canvas.title(axes, f"weight in {output_name(schema, position, 14)}")
            continue
        axes = canvas.tidy(figure.add_subplot(grid[row, 1:]))
        canvas.title(axes, "its weights" if varies[node] else "its mean weights")
        if places:
            places.map(axes, means, **canvas.around_zero(means))
        elif varies[node]:
            axes.axhline(0, color=canvas.LIGHT, lw=0.8)
            lines = [cut.curve(axes, weight, color=f"C{k}") for k, weight in enumerate(weights.T)]
        else:
            canvas.by_output(axes, schema, pd.Series(means, many), "weight")
    if lines:
        names = [output_name(schema, position, 20) for position in few]
        figure.legend(lines, names, loc="outside upper right", ncols=_MOST_CURVES, fontsize="small", frameon=False)
    cut.caption(figure)
    return figure
