"""A NetCDF file as columns: a row for each time, and a column for each cell of each variable's grid."""

from typing import IO, Any

import numpy as np

from mogp.tables.arrays import axis_labels, cell_names
from mogp.tables.calendars import is_cftime, ordinary_dates
from mogp.tables.layout import check_size


def netcdf_columns(file: IO[bytes]) -> dict[str, np.ndarray]:
    """Unpacked, with NaN for fill values, and named as the cells of the same field are in Python."""
    import xarray as xr  # only those who bring such files wait for it

    is_classic = file.read(3) == b"CDF"
    file.seek(0)
    engine = "scipy" if is_classic else "h5netcdf"
    # With all coordinates decoded, cell bounds and map projections are not taken for data.
    try:
        dataset = xr.open_dataset(file, engine=engine, decode_coords="all", decode_timedelta=False)
    except (IndexError, TypeError, ValueError) as error:  # how its readers report damage
        raise OSError(str(error).partition("\n")[0]) from error
    with dataset:
        rows = _row_dimension(dataset)
        along = {name: array for name, array in dataset.coords.items() if array.dims == (rows,)}
        along |= {name: array for name, array in dataset.data_vars.items() if rows in array.dims}
        check_size(dataset.sizes[rows], sum(array.size for array in along.values()) // dataset.sizes[rows])
        columns: dict[str, np.ndarray] = {}
        for name, array in along.items():
            array = array.load().transpose(rows, ...)
            names = cell_names(str(name), [_labels(array, dimension) for dimension in array.dims[1:]])
            values = _plain(array.to_numpy()).reshape(len(array), len(names))
            columns |= zip(names, np.ascontiguousarray(values.T), strict=True)
    return columns


def _row_dimension(dataset: Any) -> str:
    """Time, or else the first dimension of the largest variable."""
    largest = max(dataset.data_vars.values(), key=lambda array: (array.ndim > 0, array.size), default=None)
    if largest is None or not largest.ndim or not largest.size:
        raise ValueError("has no rows of data.")
    times = (name for name in largest.dims if name == "time" or _plain(largest[name].to_numpy()).dtype.kind == "M")
    return next(times, largest.dims[0])


def _labels(array: Any, dimension: str) -> list[str]:
    coordinates = {dimension: _plain(array[dimension].to_numpy())} if dimension in array.coords else {}
    return axis_labels(array.sizes[dimension], coordinates)


def _plain(values: np.ndarray) -> np.ndarray:
    if values.dtype != object:
        return values
    return ordinary_dates(values.flat).reshape(values.shape) if is_cftime(values.flat[0]) else values.astype(str)
