"""Plots of priors, components and objectives. Each function returns a Matplotlib `Figure`; keep it with `savefig`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mogp.data.checked_table import as_dates, read_inputs
from mogp.figures import canvas
from mogp.kernels.analysis import sample_prior
from mogp.models import GP
from mogp.selection.surface import objective_surface

_PANELS_PER_ROW = 3
_SHOWN_NATS = 12  # below the surface's top


def _panels(count: int, per_row: int, size: tuple[float, float]) -> tuple[Figure, list[Any]]:
    if not 0 < count <= canvas.MOST_PANELS:
        raise ValueError(f"The figure would have {count} panels. It can have 1 to {canvas.MOST_PANELS}.")
    return canvas.grid(size[1] * canvas.num_rows(count, per_row), count, per_row, size[0] * min(count, per_row))


def _title(axes: Any, text: Any) -> None:
    axes.set_title(str(text), fontsize="medium", parse_math=False)


def plot_prior(kernels: Any, X: Any = None, num_samples: int = 3, seed: int = 0) -> Figure:
    """Functions drawn from a kernel or expression, or from each in a dict or list. X defaults to [-5, 5].

    One input gives curves. Two give a map of the first sample.
    """
    X = np.linspace(-5, 5, 400) if X is None else X
    inputs = read_inputs(X)
    if inputs.values.shape[1] > 2:
        raise ValueError(f"X has {inputs.values.shape[1]} columns. Give one or two to plot over.")
    if not isinstance(kernels, Mapping):
        given = kernels if isinstance(kernels, list | tuple) else [kernels]
        kernels = {f"{n}: {k if isinstance(k, str) else type(k).__name__}": k for n, k in enumerate(given, 1)}
    figure, panels = _panels(len(kernels), _PANELS_PER_ROW, (4.0, 3.0))
    shown = [as_dates(x) if is_time else x for x, is_time in zip(inputs.values.T, inputs.is_time, strict=True)]
    for axes, (name, kernel) in zip(panels, kernels.items(), strict=True):
        samples, order = sample_prior(kernel, X, num_samples, seed), np.argsort(shown[0])
        if len(shown) == 1:
            axes.plot(shown[0][order], samples.T[order], lw=1.2)
        else:
            figure.colorbar(axes.scatter(*shown, c=samples[0], marker="s", cmap=canvas.SIGNED))
        _title(axes, name)
    return figure


def plot_components(model: GP, X: Any, output: Any = None) -> Figure:
    """Each term of the kernel's sum over the first input, with two standard deviations, for one output."""
    schema = model._fitted.schema
    x, column = schema.inputs(X).values[:, 0], schema.positions(output)[0]
    order, parts = np.argsort(x), model.components(X)
    shown = (as_dates(x) if schema.time_inputs[0] else x)[order]
    figure, panels = _panels(len(parts), 1, (9.0, 2.0))
    for axes, (name, moments) in zip(panels, parts.items(), strict=True):
        mean, variance = (np.reshape(np.asarray(moment), (len(x), -1))[order, column] for moment in moments)
        axes.fill_between(shown, mean - 2 * np.sqrt(variance), mean + 2 * np.sqrt(variance), alpha=0.2, lw=0)
        axes.plot(shown, mean, lw=1.0)
        _title(axes, name)
    panels[-1].set_xlabel(str((schema.input_names or ["input 0"])[0]), parse_math=False)
    return figure


def plot_surface(model: GP, grid: Mapping[str, Any]) -> Figure:
    """Contours of `objective_surface`, with the optima that the fit found. Positive axes are logarithmic."""
    surface = objective_surface(model, grid)
    (figure, (axes,)), x, y = _panels(1, 1, (6.0, 4.5)), surface.columns, surface.index
    levels = surface.max(axis=None) - _SHOWN_NATS * np.linspace(1, 0, 13) ** 2
    figure.colorbar(axes.contourf(x, y, surface, levels, extend="min"), label="objective", format="%.1f")
    axes.autoscale(False)
    axes.plot(model.optima_[x.name], model.optima_[y.name], "r+", markersize=12)
    scales = ["log" if values.min() > 0 else "linear" for values in (x, y)]
    axes.set(xlabel=x.name, ylabel=y.name, xscale=scales[0], yscale=scales[1])
    return figure
