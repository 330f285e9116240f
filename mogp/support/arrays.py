"""Other libraries' frames as pandas, and masked arrays as plain ones, with their names, units and gaps."""

from collections.abc import Collection
from typing import Any

import numpy as np

_READ_AS_THEY_ARE = ("builtins", "numpy", "pandas", "xarray")


def as_pandas(data: Any) -> Any:
    """A frame or column of polars, pyarrow or any other library that narwhals knows. Anything else is left as it is."""
    if type(data).__module__.partition(".")[0] in _READ_AS_THEY_ARE:
        return data
    import narwhals as nw  # only those who bring such frames wait for it

    frame = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, nw.Series):
        return frame.to_pandas().rename(frame.name or None)
    if isinstance(frame, nw.DataFrame):
        return frame.to_pandas()
    return nw.from_arrow(data, backend="pyarrow").to_pandas() if hasattr(data, "schema") else data


def as_array(data: Any) -> np.ndarray:
    """As `np.asarray`, which would show what lies under a mask. Masked cells become NaN, in lists of rows too."""
    if isinstance(data, list | tuple):
        if any(isinstance(row, np.ma.MaskedArray) for row in data):
            return np.array([as_array(row) for row in data])
        array = np.asarray(data)
        return np.asarray(data, object) if array.dtype.kind in "US" else array  # NumPy would spell numbers as text
    array = np.asanyarray(data)
    if np.ma.is_masked(array):
        array = np.ma.filled(array.astype(float if array.dtype.kind in "fiub" else object), np.nan)
    return np.asarray(array)


def as_floats(data: Any) -> np.ndarray:
    """Float64, with NaN for each kind of gap."""
    data = as_pandas(data)
    if hasattr(data, "iloc"):  # NumPy cannot convert pandas' own missing value
        return data.to_numpy(dtype=float, na_value=np.nan)
    return np.asarray(as_array(without_fill_values(data)), float)


def without_codes(values: np.ndarray, codes: Collection[float]) -> np.ndarray:
    """Float64 values with NaN for these codes, also where they were once stored as float32."""
    if not len(codes):
        return values
    return np.where(np.isin(values, [*codes, *np.array(list(codes), np.float32)]), np.nan, values)


def is_xarray(data: Any) -> bool:
    return type(data).__module__.startswith("xarray.")  # isinstance would make everyone wait for its import


def without_fill_values(data: Any) -> Any:
    """An xarray object with NaN where its own attributes, not yet decoded, say that a value is missing."""
    if not is_xarray(data):
        return data
    if hasattr(data, "data_vars"):
        return data.assign({name: without_fill_values(variable) for name, variable in data.data_vars.items()})
    codes = [code for key in ("_FillValue", "missing_value") for code in np.ravel(data.attrs.get(key, []))]
    if not codes or data.dtype.kind not in "fiu":
        return data
    return data.where(~data.isin(np.array(codes, data.dtype if data.dtype.kind == "f" else float)))
