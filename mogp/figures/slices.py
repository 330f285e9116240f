"""A line or a plane through the inputs, along which a quantity is drawn as a curve or a map."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from matplotlib.axes import Axes

from mogp.data.checked_table import as_dates
from mogp.data.schema import Schema
from mogp.figures import canvas
from mogp.posteriors.local import LocalPosterior
from mogp.prediction.fitted import FittedModel
from mogp.support.wording import listed

MOST_CURVE_POINTS = 1200
_FEWEST_CURVE_POINTS = 100
_MAP_SIDE = 40
_FINE_CURVE_POINTS, _FINE_MAP_SIDE = 12_000, 120  # for the local solver, whose detail grows with the rows
_STRETCHES = 300  # that a longer curve is summed up in
_MOST_CATEGORIES = 20
_REACH = 0.06  # of a map's side: how far beyond the data it is drawn


class Input(NamedTuple):
    """One of the user's columns. A categorical one has a column of the checked inputs for each label."""

    name: Any
    title: str
    columns: list[int]
    is_time: bool
    labels: list[str] | None
    schema: Schema

    def values(self, X: np.ndarray) -> np.ndarray:
        """Numbers, seconds, or the categories' positions [N]."""
        return X[:, self.columns].argmax(1) if self.labels else self.schema.listed_inputs(X)[:, self.columns[0]]

    def shown(self, values: np.ndarray) -> np.ndarray:
        return as_dates(values) if self.is_time else values

    def commonest(self, X: np.ndarray, most: int) -> np.ndarray:
        """The positions of a categorical input's commonest labels, in order."""
        counts = X[:, self.columns].sum(0)
        return np.sort(np.argsort(-counts, kind="stable")[: min(most, np.count_nonzero(counts))])

    def put(self, X: np.ndarray, values: Any) -> None:
        rows = self.schema.listed_inputs(X)
        rows[:, self.columns] = np.eye(len(self.labels))[values] if self.labels else np.reshape(values, (-1, 1))
        X[:] = self.schema.embedded(rows)


def inputs_of(schema: Schema) -> list[Input]:
    found, labels = [], dict(schema.categories)
    for name, columns in schema.columns.items():
        title = canvas.literal(name) if schema.input_names else f"input {name}"
        zone = " (UTC)" if schema.zoned_inputs and schema.zoned_inputs[columns[0]] else ""
        found.append(Input(name, title + zone, columns, schema.time_inputs[columns[0]], labels.get(name), schema))
    return found


def varying_inputs(schema: Schema, X: np.ndarray) -> tuple[list[Input], list[Input]]:
    """The numeric and the categorical inputs that have more than one value in X."""
    varying = [column for column in inputs_of(schema) if np.ptp(column.values(X)) > 0]
    return [column for column in varying if not column.labels], [column for column in varying if column.labels]


def _named(schema: Schema, X: np.ndarray, over: Any) -> list[Input]:
    known = {column.name: column for column in inputs_of(schema)}
    names = list(over) if isinstance(over, list | tuple) else [over]
    if len(names) not in (1, 2) or len(set(names)) < len(names) or not set(names) <= known.keys():
        raise ValueError(f"over is {over!r}. Give one or two of the inputs {listed(known)}.")
    for column in (known[name] for name in names if len(names) == 2):
        if column.labels or not np.ptp(column.values(X)) > 0:
            raise ValueError(
                f"A map needs two numbers or dates that vary in X, and {column.name!r} is not. Give one input."
            )
    return [known[name] for name in names]


def _ticks(along: Input, X: np.ndarray, is_fine: bool) -> np.ndarray:
    """The data's own values, since a rough process looks different between them, and more where they are sparse."""
    if along.labels:
        return along.commonest(X, _MOST_CATEGORIES)
    seen = np.unique(along.values(X))
    if is_fine:  # at random, since even steps may fall in with a cycle
        seen = np.union1d(np.random.default_rng(0).permutation(seen)[:_FINE_CURVE_POINTS], seen[[0, -1]])
    else:
        seen = seen[canvas.spaced(len(seen), MOST_CURVE_POINTS)]
    even = np.linspace(seen[0], seen[-1], 2 * _FEWEST_CURVE_POINTS)
    gaps = np.diff(seen, append=seen[-1])[np.searchsorted(seen, even, "right") - 1]
    return np.union1d(seen, even[gaps > np.ptp(seen) / _FEWEST_CURVE_POINTS])


@dataclass(frozen=True)
class Slice:
    along: list[Input]  # one or two
    ticks: list[np.ndarray]
    points: np.ndarray  # [G, D]
    near: np.ndarray  # which of the ticks' combinations the points are
    note: str  # on the other inputs

    @classmethod
    def of_model(cls, fitted: FittedModel, X: np.ndarray, over: Any = None) -> Self:
        return cls.of(fitted.schema, X, over, fitted.relevances, isinstance(fitted.posterior, LocalPosterior))

    @classmethod
    def of(
        cls,
        schema: Schema,
        X: np.ndarray,
        over: Any = None,
        relevances: Callable[[], np.ndarray] | None = None,
        is_fine: bool = False,
    ) -> Self:
        """Along the inputs `over`: by default the one or two numeric ones that matter most."""
        numeric, categorical = varying_inputs(schema, X)
        if over is None and len(numeric) > 2 and relevances:
            shares = relevances()
            best = np.argsort([-shares[column.columns[0]] for column in numeric], kind="stable")[:2]
            along = [numeric[k] for k in np.sort(best)]
        else:
            along = (numeric[:2] or (categorical or inputs_of(schema))[:1]) if over is None else _named(schema, X, over)
        if len(along) == 1:
            ticks = [_ticks(along[0], X, is_fine)]
            places, near = ticks, np.ones(len(ticks[0]), bool)
        else:
            side = _FINE_MAP_SIDE if is_fine else _MAP_SIDE
            ticks = [np.linspace(column.values(X).min(), column.values(X).max(), side) for column in along]
            near = _near_data(np.column_stack([column.values(X) for column in along]), side)
            places = [part[near] for part in np.meshgrid(*ticks)]
        points = np.tile(np.median(X, 0), (near.sum(), 1))
        for column in inputs_of(schema):
            if column.labels:
                column.put(points, column.commonest(X, 1))
        for column, values in zip(along, places, strict=True):
            column.put(points, values)
        held = [f"{column.title} = {_held(column, points)}" for column in numeric + categorical if column not in along]
        note = "other inputs at their medians or commonest values" if len(held) > 3 else ", ".join(held)
        return cls(along, ticks, points, near, note and f"with {note}")

    @property
    def is_map(self) -> bool:
        return len(self.along) == 2

    def x(self, X: np.ndarray | None = None) -> np.ndarray:
        """Where the points, or rows of data, lie on the horizontal axis."""
        along = self.along[0]
        values = self.ticks[0] if X is None else along.values(X)
        if along.labels:
            return np.where(np.isin(values, self.ticks[0]), np.searchsorted(self.ticks[0], values), np.nan)
        return along.shown(values)

    def label(self, axes: Axes) -> None:
        for column, axis in zip(self.along, (axes.xaxis, axes.yaxis), strict=False):
            axis.set_label_text(column.title)
            if column.is_time:
                canvas.as_date_axis(axis)
            if column.labels:
                names = [canvas.literal(column.labels[k], 16) for k in self.ticks[0]]
                axes.set_xticks(self.x(), names, rotation=40, ha="right", rotation_mode="anchor")
                axes.set_xlim(-0.5, len(names) - 0.5)

    def curve(self, axes: Axes, values: np.ndarray, band: Any = None, color: Any = canvas.BLUE) -> Any:
        """A line, or a dot for each category. `band` holds the lower and upper ends of intervals."""
        x, is_categorical = self.x(), bool(self.along[0].labels) or len(self.points) == 1
        if len(x) > 2 * MOST_CURVE_POINTS:
            x, values, band = _in_stretches(axes, x, values, band, color)
        if band is not None and is_categorical:
            axes.vlines(x, *band, color=color, alpha=0.25, lw=9)
        elif band is not None:
            axes.fill_between(x, *band, color=color, alpha=0.22, lw=0)
        (line,) = axes.plot(x, values, "D" if is_categorical else "-", color=color, lw=1.3, markersize=5)
        self.label(axes)
        return line

    def map(self, axes: Axes, values: np.ndarray, **colours: Any) -> None:
        image = np.full(self.near.shape, np.nan)
        image[self.near] = values
        sides = (column.shown(ticks) for column, ticks in zip(self.along, self.ticks, strict=True))
        canvas.colour_bar(axes, axes.pcolormesh(*sides, image, rasterized=True, **colours))
        self.label(axes)

    def dots(self, axes: Axes, X: np.ndarray, **style: Any) -> Any:
        """Rows of data on a map."""
        return axes.scatter(*(column.shown(column.values(X)) for column in self.along), **style)

    def caption(self, target: Any) -> None:
        if self.note:
            target.supxlabel(self.note, fontsize="small", color=canvas.GREY)


def _in_stretches(axes: Axes, x: np.ndarray, values: np.ndarray, band: Any, color: Any) -> tuple[Any, Any, Any]:
    """Too many points for a line: shades their range in each stretch, and gives its middle, mean and widest band."""
    starts = canvas.spaced(len(x), _STRETCHES + 1)[:-1]
    counts = np.diff(starts, append=len(x))
    x, least, most = x[starts + counts // 2], np.minimum.reduceat, np.maximum.reduceat
    axes.fill_between(x, least(values, starts), most(values, starts), color=color, alpha=0.35, lw=0)
    band = band and (least(band[0], starts), most(band[1], starts))
    return x, np.add.reduceat(values, starts) / counts, band


def _held(column: Input, points: np.ndarray) -> str:
    value = column.values(points[:1])
    if column.labels:
        return canvas.literal(column.labels[value[0]])
    return str(np.datetime_as_string(as_dates(value.round())[0], "auto")) if column.is_time else f"{value[0]:.4g}"


def describe_row(schema: Schema, X: np.ndarray) -> str:
    """The first row's inputs, as text."""
    parts = [f"{column.title} = {_held(column, X)}" for column in inputs_of(schema)]
    return ", ".join(parts[:3]) + ", …" * (len(parts) > 3)


def _near_data(places: np.ndarray, side: int) -> np.ndarray:
    """Which cells of the map [side, side] are in or near the convex hull of the places [N, 2]."""
    unit, angles = (places - places.min(0)) / np.ptp(places, axis=0), np.linspace(0, 2 * np.pi, 32, endpoint=False)
    directions = np.stack([np.cos(angles), np.sin(angles)])
    cells = np.stack(np.meshgrid(*[np.linspace(0, 1, side)] * 2), -1)
    return (cells @ directions <= [(unit @ direction).max() + _REACH for direction in directions.T]).all(-1)
