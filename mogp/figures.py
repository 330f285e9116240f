"""Figures of a fitted model, on inputs and outputs that have been checked. No window or pyplot state is involved."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure, FigureBase

from mogp.checked_table import as_dates
from mogp.fitted import FittedModel

_MOST_ROWS = 400
_FIT_PANELS = 3
_CORRELATED_OUTPUTS = 20
_BLUE, _GREY = "#1f6fb2", "#444444"


def _spaced(count: int, most: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int))


def _shown_rows(X: np.ndarray) -> np.ndarray:
    return np.argsort(X[:, 0], kind="stable")[_spaced(len(X), _MOST_ROWS)]


def _text(label: Any) -> str:
    return str(label).replace("$", r"\$")  # or Matplotlib reads it as mathematics


def _output_name(fitted: FittedModel, position: int) -> str:
    return _text(fitted.schema.output_label(position)) if fitted.schema.output_names else f"output {position}"


def _input_axis(fitted: FittedModel, X: np.ndarray, column: int) -> tuple[np.ndarray, str]:
    names, values = fitted.schema.input_names, X[:, column]
    shown = as_dates(values) if fitted.schema.time_inputs[column] else values
    return shown, _text(names[column]) if names else f"input {column}"


def _canvas(width: float, height: float) -> Figure:
    return Figure((width, height), dpi=100, layout="constrained")


def _draw_fit(
    target: FigureBase, fitted: FittedModel, X: np.ndarray, Y: np.ndarray, shown: np.ndarray | None = None
) -> None:
    """Curves with bands over a single input; with more inputs, observed against predicted.

    Y holds the outputs `shown`, or all of them.
    """
    rows = _shown_rows(X)
    columns = _spaced(Y.shape[1], _FIT_PANELS)
    X, Y, outputs = X[rows], Y[np.ix_(rows, columns)], columns if shown is None else shown[columns]
    mean, lower, upper = fitted.marginals(fitted.schema.as_given(X), outputs)
    for i, axes in enumerate(target.subplots(1, len(outputs), squeeze=False)[0]):
        if X.shape[1] == 1:
            x, label = _input_axis(fitted, X, 0)
        else:
            x, label = mean[:, i], "predicted"
        order = np.argsort(x, kind="stable")
        axes.fill_between(
            x[order], lower[order, i], upper[order, i], color=_BLUE, alpha=0.2, lw=0, label="95% interval"
        )
        axes.plot(x[order], mean[order, i], color=_BLUE, label="mean")
        axes.plot(x, Y[:, i], ".", color=_GREY, markersize=3, label="observed")
        axes.set(title=_output_name(fitted, outputs[i]), xlabel=label)
        axes.locator_params(axis="y", nbins=5)
        if X.shape[1] == 1 and fitted.schema.time_inputs[0]:
            axes.tick_params(axis="x", rotation=30)
    axes.legend(fontsize="small")


def _correlation(covariance: np.ndarray) -> np.ndarray:
    deviation = np.sqrt(np.maximum(np.diagonal(covariance, axis1=1, axis2=2), 1e-300))
    return covariance / deviation[:, :, None] / deviation[:, None, :]


def _draw_over_inputs(axes: Axes, fitted: FittedModel, X: np.ndarray, correlation: np.ndarray) -> None:
    x, label = _input_axis(fitted, X, 0)
    if X.shape[1] == 1:
        axes.plot(x, correlation, color=_BLUE)
        axes.set(xlabel=label, ylim=(-1.05, 1.05))
    else:
        y, other = _input_axis(fitted, X, 1)
        axes.scatter(x, y, c=correlation, cmap="RdBu_r", vmin=-1, vmax=1, s=30, edgecolors="#bbbbbb", linewidths=0.3)
        axes.set(xlabel=label, ylabel=other)


def _draw_correlations(target: FigureBase, fitted: FittedModel, X: np.ndarray) -> None:
    """Mean signal and noise correlations of some outputs, and the pair whose signal correlation changes most."""
    X = X[_shown_rows(X)]
    outputs, given = _spaced(fitted.schema.num_outputs, _CORRELATED_OUTPUTS), fitted.schema.as_given(X)
    signal, noise = (_correlation(fitted.covariance(part, given, outputs)) for part in ("signal", "noise"))
    panels = target.subplots(1, 3)
    labels = [_text(fitted.schema.output_label(i)) for i in outputs]
    for axes, correlation, title in zip(panels, (signal, noise), ("signal", "noise"), strict=False):
        image = axes.imshow(correlation.mean(0), cmap="RdBu_r", vmin=-1, vmax=1)
        axes.set_title(f"mean {title} correlation")
        axes.set_xticks(range(len(outputs)), labels, rotation=90, fontsize="x-small")
        axes.set_yticks(range(len(outputs)), labels, fontsize="x-small")
    change = np.ptp(signal, axis=0) - np.eye(len(outputs))
    i, k = np.unravel_index(change.argmax(), change.shape)
    _draw_over_inputs(panels[2], fitted, X, signal[:, i, k])
    panels[2].set_title(f"signal correlation of {labels[i]} and {labels[k]}")
    target.colorbar(image, ax=panels[2])


def fit(fitted: FittedModel, X: np.ndarray, Y: np.ndarray, shown: np.ndarray | None) -> Figure:
    figure = _canvas(11, 3.4)
    _draw_fit(figure, fitted, X, Y, shown)
    return figure


def correlations(fitted: FittedModel, X: np.ndarray) -> Figure:
    figure = _canvas(11, 3.6)
    _draw_correlations(figure, fitted, X)
    return figure


def overview(fitted: FittedModel, X: np.ndarray, Y: np.ndarray) -> Figure:
    figure = _canvas(11, 7)
    top, bottom = figure.subfigures(2, 1, squeeze=False)[:, 0]
    _draw_fit(top, fitted, X, Y)
    _draw_correlations(bottom, fitted, X)
    return figure


def pixels(figure: Figure) -> np.ndarray:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())
