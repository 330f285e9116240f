"""A NetCDF file as columns: a row for each time, and a column for each cell of each variable's grid."""

from collections.abc import Hashable
from contextlib import suppress
from typing import IO

import numpy as np
import xarray as xr

from mogp.tables.arrays import axis_labels, cell_names
from mogp.tables.dates import is_cftime, ordinary_dates
from mogp.tables.layout import check_size

_DEFAULT_FILL = 9.969209968386869e36  # marks the gaps of a variable that declares no fill value


def netcdf_columns(file: IO[bytes]) -> dict[str, np.ndarray]:
    """Unpacked, with NaN for fill values, and named as the cells of the same field are in Python."""
    with _opened(file) as dataset:
        with suppress(ValueError):  # Times that are no dates, such as months since 1960, stay numbers.
            dataset = xr.decode_cf(dataset, decode_timedelta=False)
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


def _opened(file: IO[bytes]) -> xr.Dataset:
    signature = file.read(4)
    file.seek(0)
    if signature == b"CDF\x05":
        raise ValueError("is in the CDF-5 format. Convert it to NetCDF-4, as with nccopy -k nc4.")
    engine = "scipy" if signature.startswith(b"CDF") else "h5netcdf"
    try:  # With all coordinates decoded, cell bounds and map projections are not taken for data.
        return xr.open_dataset(file, engine=engine, decode_coords="all", decode_times=False, decode_timedelta=False)
    except (IndexError, TypeError, ValueError) as error:  # how its readers report damage
        raise OSError(str(error).partition("\n")[0]) from error


def _row_dimension(dataset: xr.Dataset) -> Hashable:
    """Time, or else the first dimension of the largest variable."""
    largest = max(dataset.data_vars.values(), key=lambda array: (array.ndim > 0, array.size), default=None)
    if largest is None or not largest.ndim or not largest.size:
        raise ValueError("has no rows of data.")
    times = (name for name in largest.dims if name == "time" or _plain(largest[name].to_numpy()).dtype.kind == "M")
    return next(times, largest.dims[0])


def _labels(array: xr.DataArray, dimension: Hashable) -> list[str]:
    coordinates = {str(dimension): _plain(array[dimension].to_numpy())} if dimension in array.coords else {}
    return axis_labels(array.sizes[dimension], coordinates)


def _plain(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f":
        return np.where(values == _DEFAULT_FILL, np.nan, values)
    if values.dtype != object:
        return values
    return ordinary_dates(values.flat).reshape(values.shape) if is_cftime(values.flat[0]) else values.astype(str)
