"""xarray objects as tables: each cell of a grid is an output, and results go back on the grid."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from mogp.support.arrays import without_fill_values
from mogp.support.wording import listed
from mogp.tables.arrays import axis_labels, cell_names

_VARIABLE = "variable"  # the dimension along which a Dataset's variables are stacked


def inputs_as_pandas(X: Any) -> pd.Series | pd.DataFrame:
    """A coordinate, a DataArray [row, input], or a Dataset of variables along one dimension."""
    X, is_dataset = without_fill_values(X), hasattr(X, "data_vars")
    if not 1 <= len(X.sizes) <= (1 if is_dataset else 2):
        raise ValueError(f"X has the dimensions {tuple(X.sizes)}. Give inputs along one, such as field.time.")
    if not is_dataset and X.dims == (X.name,):  # field.time + 1 still has the old times as its coordinate.
        return pd.Index(X.to_numpy(), name=X.name).to_series()
    return X.to_dataframe()[list(X.data_vars) or list(X.sizes)] if is_dataset else X.to_pandas()


@dataclass(frozen=True)
class Field:
    """Where a model's outputs lie. The fields are plain data, and part of the model file."""

    rows: str  # the dimension along which the inputs vary
    sizes: dict[str, int]  # of the other dimensions
    coordinates: dict[str, dict[str, Any]]  # the arguments of each one's xarray.Variable
    cells: np.ndarray  # [P]: positions in the flattened grid
    name: str | None
    is_dataset: bool

    @classmethod
    def read(
        cls, Y: Any, role: str, index: pd.Index, fitted: Self | None, keeps_empty: bool
    ) -> tuple[Self, pd.DataFrame]:
        """Y's grid, and a column for each cell, or each that is ever observed. `index` is that of the inputs."""
        Y, is_dataset = without_fill_values(Y), hasattr(Y, "data_vars")
        if is_dataset:
            if len({frozenset(variable.dims) for variable in Y.data_vars.values()}) != 1:
                raise ValueError(
                    f'The variables of {role} differ in their dimensions. Choose some: {role}[["a", "b"]].'
                )
            Y = Y.to_dataarray(_VARIABLE)
        rows = _row_dimension(Y, role, index, fitted)
        Y = fitted._with_own_precision(Y) if fitted else Y
        order = fitted.sizes if fitted else ()
        Y = Y.transpose(rows, *(dimension for dimension in order if dimension in Y.dims), ...)
        sizes = {dimension: Y.sizes[dimension] for dimension in Y.dims[1:]}
        coordinates = {name: _plain(values) for name, values in Y.coords.items() if rows not in values.dims}
        name = fitted.name if fitted else None if Y.name is None else str(Y.name)
        axes = [
            axis_labels(size, {key: coordinates[key]["data"]} if key in Y.coords else {}) for key, size in sizes.items()
        ]
        names = cell_names(name or "y", axes)
        values = Y.to_numpy().reshape(Y.sizes[rows], len(names))
        cells = np.flatnonzero(~pd.isna(values).all(0) | keeps_empty)
        if not len(cells):  # One empty column stands for a field with nothing in it.
            cells = fitted.cells[:1] % len(names) if fitted else np.array([0])
        labels = Y.indexes.get(rows, index if len(index) == len(values) else None)
        frame = pd.DataFrame(values[:, cells], labels, [names[cell] for cell in cells], copy=False)
        return cls(rows, sizes, coordinates, cells, name, is_dataset), frame

    def _with_own_precision(self, Y: Any) -> Any:
        """Y with the fitted coordinates in place of those that equal them in float32, as after a cast."""
        for name in self.sizes.keys() & self.coordinates.keys() & Y.indexes.keys():
            known, given = self.coordinates[name]["data"], Y[name].to_numpy()
            if known.dtype.kind == given.dtype.kind == "f" and (rounded := pd.Index(np.float32(known))).is_unique:
                positions = rounded.get_indexer(pd.Index(np.float32(given)))
                Y = Y.assign_coords({name: known[positions]}) if (positions >= 0).all() else Y
        return Y

    def places(self, names: list[str] | None) -> tuple[pd.DataFrame, np.ndarray]:
        """Each output's value of these coordinates [P, K], and its position along the dimensions that they leave out.

        By default they are all that hold numbers or dates, but not a dimension's own where it has others, as a
        station's number has a longitude.
        """
        numeric = {name: axis for name, axis in self.coordinates.items() if axis["data"].dtype.kind in "fiuMm"}
        known = {name: axis for name, axis in numeric.items() if axis["dims"]}
        spanned = {dimension for name, axis in known.items() if name not in self.sizes for dimension in axis["dims"]}
        names = [name for name in known if name not in spanned] if names is None else names
        if not names or not known.keys() >= set(names):
            raise ValueError(
                f"output_inputs must name numeric coordinates of Y's cells, and Y has {listed(known) or 'none'}."
            )
        positions = dict(zip(self.sizes, np.unravel_index(self.cells, tuple(self.sizes.values())), strict=True))
        columns = {name: known[name]["data"][tuple(positions[key] for key in known[name]["dims"])] for name in names}
        others = [at for key, at in positions.items() if not any(key in known[name]["dims"] for name in names)]
        return pd.DataFrame(columns), np.reshape(others, (len(others), len(self.cells))).T

    def weights(self, weights: Any) -> pd.Series | pd.DataFrame:
        """A DataArray over some of the grid's dimensions [P], and perhaps over one of its own [P, K]."""
        numbers = self.wrap(np.arange(len(self.cells))[None], pd.RangeIndex(1)).isel({self.rows: 0}, drop=True)
        numbers = numbers.to_dataarray(_VARIABLE) if self.is_dataset else numbers
        weights = weights.reindex_like(numbers).broadcast_like(numbers).transpose(*self.sizes, ...)
        if len(new := weights.dims[len(self.sizes) :]) > 1:
            raise ValueError(
                f"weights has the dimensions {listed(new)}, which Y lacked. At most one can list the sums."
            )
        values = weights.to_numpy().reshape(numbers.size, -1)[self.cells]
        return pd.DataFrame(values, columns=weights.indexes.get(new[0])) if new else pd.Series(values[:, 0])

    def wrap(self, values: np.ndarray, index: pd.Index) -> Any:
        """Values [N, P] on the grid, with NaN in the masked cells."""
        import xarray as xr

        grid = np.full((len(values), math.prod(self.sizes.values())), np.nan)
        grid[:, self.cells] = values
        coordinates = {name: xr.Variable(**parts) for name, parts in self.coordinates.items()}
        grid = grid.reshape(len(values), *self.sizes.values())
        result = xr.DataArray(grid, {self.rows: index, **coordinates}, [self.rows, *self.sizes], self.name)
        return result.to_dataset(_VARIABLE) if self.is_dataset else result


def _row_dimension(Y: Any, role: str, index: pd.Index, fitted: Field | None) -> str:
    named = [name for name in Y.dims if name == (fitted.rows if fitted else index.name)]
    candidates = named[:1] or [name for name, size in Y.sizes.items() if size == len(index)]
    if len(candidates) != 1:
        raise ValueError(
            f"X has {len(index):,} rows, and {role} has the dimensions {dict(Y.sizes)}, so it is unclear which goes "
            f"with X. Give X as one of the coordinates, such as {role}.time."
        )
    return candidates[0]


def _plain(coordinate: Any) -> dict[str, Any]:
    data = coordinate.to_numpy()
    attributes = {key: value for key, value in coordinate.attrs.items() if isinstance(value, str | int | float)}
    data = data.astype(str) if data.dtype == object else data
    return {"dims": list(coordinate.dims), "data": data, "attrs": attributes}
