"""What a model has learned of its outputs and inputs. `X`, `outputs` and `over` are as for its predictions."""

from typing import Any

from matplotlib.figure import Figure

from mogp.figures import checks, correlations
from mogp.figures.canvas import MOST_PANELS
from mogp.figures.network import nodes_and_weights
from mogp.plot.arguments import chosen, field_of, points, regression
from mogp.posteriors.inspection import num_nodes
from mogp.support.checks import whole_number

_MOST_CORRELATED = 300
_MOST_WEIGHTS = 10


def correlation_matrix(model: Any, X: Any = None, outputs: Any = None) -> Figure:
    """The signal and the noise correlations between outputs, averaged over X."""
    fitted = regression(model)
    positions = chosen(fitted, outputs, correlations.TYPICAL_OUTPUTS, _MOST_CORRELATED)
    return correlations.matrices(fitted, correlations.at_rows(fitted, points(fitted, X), positions), positions)


def correlation(model: Any, X: Any = None, outputs: Any = None, over: Any = None) -> Figure:
    """Two outputs' correlations as curves or maps over the input. Of more outputs, the pair that changes most."""
    fitted = regression(model)
    X, positions = points(fitted, X), chosen(fitted, outputs, correlations.TYPICAL_OUTPUTS, _MOST_CORRELATED)
    if len(positions) < 2:
        raise ValueError("A correlation needs two outputs that vary, and there is one.")
    pair = correlations.most_changing(correlations.at_rows(fitted, X, positions), positions)
    return correlations.over_inputs(fitted, X, pair, over)


def correlation_field(model: Any, X: Any = None, output: Any = None) -> Figure:
    """Maps of a gridded field's correlations with one of its cells, by default the middle one, averaged over X."""
    fitted = regression(model)
    places = field_of(fitted, output)
    position = places.middle if output is None else int(fitted.schema.positions(output)[0])
    return correlations.field(fitted, points(fitted, X), places, position)


def noise(model: Any, X: Any = None, outputs: Any = None, over: Any = None) -> Figure:
    """The noise's standard deviation over the input. Over time, these are the outputs' volatility paths."""
    fitted = regression(model)
    return correlations.noise(fitted, points(fitted, X), chosen(fitted, outputs, 3), over)


def network(model: Any, X: Any = None, outputs: Any = None, over: Any = None, nodes: int = 4) -> Figure:
    """The `nodes` nodes that move the outputs most, each beside its weights. After sampling, those of one draw."""
    fitted, most = regression(model), whole_number("nodes", nodes, 1, MOST_PANELS)
    if not num_nodes(fitted.posterior):
        raise ValueError(f"This {type(model).__name__} has no nodes: its outputs are independent. Use plot.fit.")
    positions = None if outputs is None else chosen(fitted, outputs, 0, _MOST_WEIGHTS)
    return nodes_and_weights(fitted, points(fitted, X), positions, over, most)


def relevances(model: Any) -> Figure:
    """The share of the outputs' variance that depends on each input: `model.relevances_`."""
    return checks.relevances(regression(model))
