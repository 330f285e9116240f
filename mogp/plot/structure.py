"""How the outputs move together, and their noise. `X`, `outputs` and `over` are as for a model's predictions."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mogp.figures import canvas, correlations
from mogp.figures.canvas import output_name
from mogp.figures.correlations import PARTS
from mogp.figures.slices import Slice
from mogp.plot.arguments import chosen, field_of, points, regression
from mogp.posteriors.base import chunks
from mogp.posteriors.inspection import thinned
from mogp.prediction.covariances import Part, restricted
from mogp.prediction.fitted import FittedModel

_MOST_CORRELATED = 300
_ROWS_FOR_A_FIELD = 24


def correlation_matrix(model: Any, X: Any = None, outputs: Any = None) -> Figure:
    """The signal and the noise correlations between outputs, averaged over X."""
    fitted = regression(model)
    positions = chosen(fitted, outputs, correlations.TYPICAL_OUTPUTS, _MOST_CORRELATED)
    return draw_matrices(fitted, correlations.at_rows(fitted, points(fitted, X), positions), positions)


def draw_matrices(fitted: FittedModel, found: dict[Part, np.ndarray], positions: np.ndarray) -> Figure:
    figure, panels = canvas.grid(3.4 if len(positions) <= correlations.MOST_NUMBERED else 5.0, 2)
    for axes, part in zip(panels, PARTS, strict=True):
        canvas.colour_bar(axes, correlations.draw_matrix(axes, fitted, positions, found[part].mean(0), part))
    return figure


def correlation(model: Any, X: Any = None, outputs: Any = None, over: Any = None) -> Figure:
    """Two outputs' correlations as curves or maps over the input. Of more outputs, the pair that changes most."""
    fitted = regression(model)
    X, positions = points(fitted, X), chosen(fitted, outputs, correlations.TYPICAL_OUTPUTS, _MOST_CORRELATED)
    if len(positions) < 2:
        raise ValueError("A correlation needs two outputs that vary, and there is one.")
    pair = correlations.most_changing(correlations.at_rows(fitted, X, positions), positions)
    return draw_over_inputs(fitted, X, pair, over)


def draw_over_inputs(fitted: FittedModel, X: np.ndarray, pair: np.ndarray, over: Any) -> Figure:
    cut = Slice.of_model(fitted, X, over)
    figure, panels = canvas.grid(4.4, 2) if cut.is_map else canvas.grid(3.4)
    for axes, part in zip(panels, PARTS, strict=False):
        correlations.draw_pair(axes, fitted, cut, pair, (part,) if cut.is_map else PARTS)
        canvas.title(axes, part * cut.is_map)
    figure.suptitle(f"Correlation of {correlations.pair_name(fitted, pair)}")
    cut.caption(figure)
    return figure


def _with_one_output(fitted: FittedModel, part: Part, X: np.ndarray, output: int, positions: np.ndarray) -> np.ndarray:
    """Its mean correlation with K others, without their [K, K] matrix."""
    posterior, scaling, places = restricted(thinned(fitted.posterior), fitted.scaling, np.append(positions, output))
    at, total = posterior.signal_covariance if part == "signal" else posterior.noise_covariance, np.zeros(len(places))
    for rows in chunks(len(X), posterior.row_cost):
        gaussian = scaling.widen_rows(at(X[rows])).columns(places)
        loadings = gaussian.loadings / np.sqrt(np.maximum(gaussian.variance(), 1e-300))[:, None]
        total += np.einsum("nkp,nk->p", loadings, loadings[..., -1])
    return np.where(positions == output, 1.0, total[:-1] / len(X))


def correlation_field(model: Any, X: Any = None, output: Any = None) -> Figure:
    """Maps of a gridded field's correlations with one of its cells, by default the middle one, averaged over X."""
    fitted = regression(model)
    places = field_of(fitted, output)
    position = places.middle if output is None else int(fitted.schema.positions(output)[0])
    (figure, panels), X = canvas.grid(0.3 + places.height(2, 2), 2), points(fitted, X)
    X = X[canvas.spaced(len(X), _ROWS_FOR_A_FIELD)]
    for axes, part in zip(panels, PARTS, strict=True):
        places.map(axes, _with_one_output(fitted, part, X, position, places.positions), **correlations.COLOURS)
        axes.plot(*places.coordinates[:, places.positions == position], "o", color="w", mec="k", markersize=5)
        canvas.title(axes, part)
    figure.suptitle(f"Mean correlation with {output_name(fitted.schema, position, 60)}")
    return figure


def noise(model: Any, X: Any = None, outputs: Any = None, over: Any = None) -> Figure:
    """The noise's standard deviation over the input. Over time, these are the outputs' volatility paths."""
    fitted = regression(model)
    positions, cut = chosen(fitted, outputs, 3), Slice.of_model(fitted, points(fitted, X), over)
    figure, panels = canvas.grid(0.6 + 2.8 * canvas.num_rows(len(positions), 3), len(positions))
    levels = correlations.noise_levels(fitted, cut.points, positions).T
    for axes, position, level in zip(panels, positions, levels, strict=True):
        if cut.is_map:
            cut.map(axes, level, cmap="Oranges", vmin=0.9 * level.min(), vmax=1.1 * level.max())
        else:
            cut.curve(axes, level)
            axes.set_ylim(0, 1.1 * level.max())
        name = output_name(fitted.schema, position)
        canvas.title(axes, f"log {name}" if fitted.scaling.logged[position] else name)
    figure.suptitle("Standard deviation of the noise")
    cut.caption(figure)
    return figure
