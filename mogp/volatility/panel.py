"""Reading tables of returns, with dates in order and assets by name."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mogp.data.checked_table import CheckedTable
from mogp.data.schema import Schema
from mogp.support.arrays import as_pandas
from mogp.volatility.dates import in_time_order

_ENOUGH_TO_TELL = 10  # rows, to tell prices from returns
_CLIP = 5.0
_LARGEST = 1e30  # a backtest takes fourth powers


class PanelWarning(UserWarning):
    """The table has something that may be an error in the data."""


def read_panel(data: Any, role: str) -> CheckedTable:
    table = CheckedTable.read(in_time_order(data, role), role)
    for position in np.flatnonzero(table.is_time):
        raise ValueError(f"{table.column(position)} holds dates. Make it the index or the first column, or drop it.")
    mend = "Correct the cell, or leave it empty."
    table.reject(np.isinf(table.values), "infinite", mend)
    table.reject(np.abs(table.values) > _LARGEST, f"beyond ±{_LARGEST:g}", mend)
    table.check_codes()
    return table


def read_returns(data: Any) -> CheckedTable:
    """In time order. Prices are refused: they are never negative, and far from zero beside their daily moves."""
    table = read_panel(data, "returns")
    frame = pd.DataFrame(table.values)
    if len(frame) >= _ENOUGH_TO_TELL and (positive := frame.min() > 0).any():
        moves = frame.diff().abs().median()
        is_level = positive & (frame.count() >= _ENOUGH_TO_TELL) & (frame.median() > 5 * moves)
        # A lone column of steady gains, such as interest on cash, is tiny beside the others' moves.
        for position in np.flatnonzero(is_level & (frame.median() > moves.median()))[:1]:
            raise ValueError(
                f"{table.column(position)} looks like prices, not returns: it stays above zero and moves little from "
                "row to row. Convert the table with returns_from_prices, or on the command line leave out --returns."
            )
    return table


def as_rows(data: Any, schema: Schema) -> Any:
    """One day may come as a vector, a Series or a mapping."""
    if isinstance(data := as_pandas(data), Mapping):
        return pd.DataFrame([data])
    if isinstance(data, pd.Series) and not schema.is_vector and not isinstance(data.index, pd.DatetimeIndex):
        return pd.DataFrame(data.to_numpy()[None], [data.name or 0], data.index).infer_objects()
    if not isinstance(data, pd.Series | pd.DataFrame) and np.ndim(data) < 2 and data is not None:
        return np.reshape(data, (-1, 1) if schema.num_outputs == 1 else (1, -1))
    return data


def in_fitted_order(table: CheckedTable, schema: Schema) -> np.ndarray:
    ordered = table.values if table.names is None else pd.DataFrame(table.values, columns=table.names)
    return schema.outputs(ordered, table.role, replace(table, index=None))


def some_rows(table: CheckedTable, rows: slice) -> CheckedTable:
    return replace(table, values=table.values[rows], index=None if table.index is None else table.index[rows])


def read_rows(data: Any, schema: Schema) -> tuple[np.ndarray, pd.Index | None]:
    """New returns [k, P] in the fitted order, and their labels."""
    P = schema.num_outputs
    is_plain_day = type(data) is np.ndarray and data.dtype == float and data.shape in ((P,), (1, P))
    if is_plain_day and not (np.abs(data) > _LARGEST).any():  # a daily update should not wait for pandas
        return data.reshape(1, P), None
    table = read_returns(as_rows(data, schema))
    return in_fitted_order(table, schema), table.index


def typical_sizes(returns: np.ndarray) -> np.ndarray:
    """Each column's root mean square [P], with outliers clipped. One that is empty or all zero gets the others'."""
    counts, squares = np.maximum(np.isfinite(returns).sum(0), 1), np.square(np.nan_to_num(returns))
    if not squares.any():
        raise ValueError("returns holds only zeros and gaps, so it shows no volatility. Give prices that move.")
    moved = squares.any(0)
    variances = np.full(len(counts), np.nan)
    variances[moved] = np.nanmedian(np.where(squares > 0, squares, np.nan)[:, moved], 0)
    for _ in range(6):
        variances = np.minimum(squares, _CLIP**2 * variances).sum(0) / counts
        variances = np.maximum(variances, 1e-2 * np.where(squares > 0, squares, np.inf).min(0))
    return np.sqrt(np.where(moved, variances, np.median(variances[moved])))
