"""Where a field's outputs lie, as their names tell: `sst[lat=14.5 lon=150.5]`, or `Y[3 7]`."""

import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes

from mogp.data.schema import Schema
from mogp.figures import canvas

_COORDINATE = r"(?:([^\s=\[]+)=)?(-?\d+(?:\.\d*)?(?:e[-+]?\d+)?)"
_CELL = re.compile(rf"(.*[\[ ]){_COORDINATE} {_COORDINATE}\]")
_ACROSS = re.compile(r"x$|lon|east", re.IGNORECASE)
_MOST_SIDE = 160
_MOST_SCATTERED = 10_000
_FULL_ENOUGH = 0.2  # of the rectangle, for the places to count as a grid


@dataclass(frozen=True)
class Places:
    """The last two coordinates give the place. What comes before them, such as a variable or a depth, is a layer."""

    positions: np.ndarray  # [K] of the outputs, thinned if they are more than a figure can show
    coordinates: np.ndarray  # [2, K]: across, then up
    titles: tuple[str, str]
    layer: str
    is_grid: bool

    @classmethod
    def of(cls, schema: Schema, output: int = 0) -> Self | None:
        """Of the layer that holds this output; None if the outputs are no field."""
        names = schema.output_names or [""] * (output + 1)
        if not (first := _CELL.fullmatch(str(names[output]))):
            return None
        cells = ((k, _CELL.fullmatch(str(name))) for k, name in enumerate(names))
        table = np.array([(k, float(cell[5]), float(cell[3])) for k, cell in cells if cell and cell[1] == first[1]]).T
        positions, coordinates, titles = table[0].astype(int), table[1:], (first[4] or "", first[2] or "")
        if _ACROSS.match(titles[1]):
            coordinates, titles = coordinates[::-1], titles[::-1]
        steps = np.array([np.unique(axis, return_inverse=True)[1] for axis in coordinates])
        sides = steps.max(1) + 1
        if sides.min() < 2:
            return None
        is_grid = bool(len(positions) >= _FULL_ENOUGH * sides.prod())
        strides = -(-sides[:, None] // _MOST_SIDE)
        kept = (steps % strides == 0).all(0) if is_grid else canvas.spaced(len(positions), _MOST_SCATTERED)
        layer = canvas.literal(first[1].replace("[", " ").strip())
        return cls(positions[kept], coordinates[:, kept], titles, layer, is_grid)

    @property
    def shape(self) -> float:
        """A map's height over its width."""
        across, up = np.ptp(self.coordinates, axis=1)
        return float(np.clip(up / across, 0.3, 1.2))

    @property
    def middle(self) -> int:
        """The output nearest to the centre."""
        offsets = (self.coordinates.T - self.coordinates.mean(1)) / np.ptp(self.coordinates, axis=1)
        return int(self.positions[np.square(offsets).sum(1).argmin()])

    def height(self, num_panels: int, per_row: int) -> float:
        width = canvas.WIDTH / per_row - 1.3
        return canvas.num_rows(num_panels, per_row) * (self.shape * width + 0.95)

    def map(self, axes: Axes, values: np.ndarray, extend: str = "neither", **colours: Any) -> None:
        """Values [K]. Grey shows where there are none."""
        if self.is_grid:
            (x, across), (y, up) = (np.unique(axis, return_inverse=True) for axis in self.coordinates)
            image = np.full((len(y), len(x)), np.nan)
            image[up, across] = values
            drawn: Any = axes.pcolormesh(x, y, image, rasterized=True, **colours)
        else:
            size = np.clip(20_000 / len(values), 4, 60)
            drawn = axes.scatter(*self.coordinates, c=values, s=size, lw=0, rasterized=True, **colours)  # type: ignore[misc]
        axes.set(xlabel=canvas.literal(self.titles[0]), ylabel=canvas.literal(self.titles[1]), facecolor="#cfcfcf")
        axes.set_box_aspect(self.shape)
        canvas.colour_bar(axes, drawn, extend=extend)
