"""What all figures share: size, colours, and users' names as literal text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure, FigureBase
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import MaxNLocator

from mogp.data.schema import Schema

BLUE, GREY, LIGHT, RED = "#1f6fb2", "#444444", "#b9b9b9", "#c0272d"
SIGNED = "RdBu_r"
WIDTH = 11.0
MOST_BARS, MOST_PANELS = 30, 24
_BINS = 40
_LONGEST_NAME = 30


def spaced(count: int, most: int) -> np.ndarray:
    """At most `most` of `count` positions, evenly spread."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int))


def literal(name: Any, longest: int = _LONGEST_NAME) -> str:
    """On one line, without its middle if it is long, and never read as mathematics."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    if len(text) > longest:
        text = f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"
    return text.replace("$", r"\$")


def output_name(schema: Schema, position: Any, longest: int = _LONGEST_NAME) -> str:
    return literal(schema.output_label(position), longest) if schema.output_names else f"output {position}"


def canvas(height: float, width: float = WIDTH) -> Figure:
    return Figure((width, height), dpi=100, layout=ConstrainedLayoutEngine(h_pad=0.08, w_pad=0.07))


def num_rows(count: int, per_row: int) -> int:
    return -(-count // per_row)


def panels(target: FigureBase, count: int, per_row: int) -> list[Axes]:
    grid = target.add_gridspec(num_rows(count, per_row), min(count, per_row))
    return [tidy(target.add_subplot(grid[number])) for number in range(count)]


def grid(height: float, count: int = 1, per_row: int = 3, width: float = WIDTH) -> tuple[Figure, list[Axes]]:
    figure = canvas(height, width)
    return figure, panels(figure, count, per_row)


def cards(count: int) -> tuple[list[Figure], list[Axes]]:
    """Figures of one panel each, which stay legible as TensorBoard's thumbnails."""
    figures = [canvas(3.5, 3.9) for _ in range(count)]
    return figures, [tidy(figure.subplots()) for figure in figures]


def tidy(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize="small")
    return axes


def title(axes: Axes, text: str) -> None:
    axes.set_title(text, fontsize="medium")


def as_date_axis(axis: Any) -> None:
    locator = AutoDateLocator(minticks=3, maxticks=7)
    axis.set_major_locator(locator)
    axis.set_major_formatter(ConciseDateFormatter(locator))


def as_percent_axis(axis: Any) -> None:
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter((lambda value, _: f"{100 * value:.4g}%"))


def colour_bar(axes: Axes, image: Any, **options: Any) -> None:
    """Beside the drawn area, which is less than the panel's when a map keeps its shape."""
    bar = axes.figure.colorbar(image, cax=axes.inset_axes((1.02, 0, 0.035, 1)), **options)
    bar.ax.tick_params(labelsize="small")
    bar.outline.set_visible(False)


def around_zero(values: np.ndarray) -> dict[str, Any]:
    """Colours for signed values."""
    limit = np.fmax.reduce(np.abs(values), None, initial=1e-300)
    return {"cmap": SIGNED, "vmin": -limit, "vmax": limit}


def bars(axes: Axes, names: Sequence[str], values: Any) -> Any:
    """Horizontal, from the top down."""
    drawn = axes.barh(range(len(names)), values, 0.7, color=BLUE)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(max(len(names), 4) / 2 + len(names) / 2 - 0.5, len(names) / 2 - 0.5 - max(len(names), 4) / 2)
    return drawn


def by_output(axes: Axes, schema: Schema, values: pd.Series, label: str) -> None:
    """A bar for each of a few outputs, or a histogram of many. The index holds their positions."""
    if len(values) <= MOST_BARS:
        bars(axes, [output_name(schema, position) for position in values.index], values)
    else:
        distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
        if len(distinct) > _BINS:
            axes.hist(distinct, _BINS, weights=counts, color=BLUE)
        else:  # such as shares of a few rows, which even bins would split unevenly
            axes.bar(distinct, counts, np.median(np.diff(distinct)) if len(distinct) > 1 else 0.01, color=BLUE)
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.set_ylabel("outputs")
    axes.set_xlabel(label)


def bars_height(count: int) -> float:
    return max(3.2, 1.0 + 0.19 * count) if count <= MOST_BARS else 3.2


def pixels(figure: Figure) -> np.ndarray:
    drawn = FigureCanvasAgg(figure)
    drawn.draw()
    return np.asarray(drawn.buffer_rgba())
