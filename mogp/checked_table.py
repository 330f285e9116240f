"""Reads a user's array or DataFrame as float64, and names the cell at fault when it cannot."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse
from pandas.api import types

_EPOCH = pd.Timestamp(0).as_unit("s")  # nanoseconds reach back only to 1677
_LARGEST = 1e150  # squares of anything larger overflow


def listed(names: Sequence[Any]) -> str:
    return ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")


@dataclass(frozen=True)
class Table:
    """A user's array, Series or DataFrame as float64 [N, C], with what is needed to point at one of its cells."""

    role: str  # the argument's name
    values: np.ndarray
    names: list[Any] | None
    index: pd.Index | None
    is_vector: bool
    is_time: list[bool]  # dates and times are held as seconds since 1970, UTC

    @classmethod
    def read(cls, data: Any, role: str) -> Self:
        if data is None or scipy.sparse.issparse(data):
            raise ValueError(f"{role} is {type(data).__name__}. Give a dense array or a DataFrame, with NaN for gaps.")
        if isinstance(data, pd.Index):
            data = data.to_series()
        labelled = isinstance(data, pd.Series | pd.DataFrame)
        if isinstance(data, np.ma.MaskedArray):
            data = np.ma.filled(data.astype(float), np.nan)
        if not labelled:
            try:
                data = np.asarray(data, dtype=object if np.asarray(data).dtype.kind in "US" else None)
            except ValueError as error:
                raise ValueError(f"The rows of {role} differ in length. Fill the gaps with NaN.") from error
        if data.ndim not in (1, 2) or 0 in data.shape:
            raise ValueError(f"{role} has shape {data.shape}. Give one row per point, and at least one column.")
        frame = pd.DataFrame(data, copy=False)
        names = list(frame.columns) if labelled and (data.ndim == 2 or data.name is not None) else None
        if names is not None and frame.columns.has_duplicates:
            repeated = list(frame.columns[frame.columns.duplicated()])
            raise ValueError(f"{role} has more than one column named {listed(repeated)}. Rename them.")
        values, is_time = _as_numbers(frame, role)
        return cls(role, values, names, frame.index if labelled else None, data.ndim == 1, is_time)

    def column(self, position: int | np.integer) -> str:
        return f"{self.role} column {int(position) if self.names is None else self.names[position]!r}"

    def reject(self, invalid: np.ndarray, problem: str, mend: str) -> None:
        if invalid.any():
            row, column = np.unravel_index(np.argmax(invalid), invalid.shape)
            count = f" ({invalid.sum():,} cells in all)" if invalid.sum() > 1 else ""
            raise ValueError(f"{self.column(column)} is {problem} in {_row(self.index, row)}{count}. {mend}")

    def check_range(self, mend: str) -> None:
        if max(np.fmax.reduce(self.values, None), -np.fmin.reduce(self.values, None)) > _LARGEST:
            self.reject(np.isinf(self.values), "infinite", mend)
            self.reject(np.abs(self.values) > _LARGEST, f"beyond ±{_LARGEST:g}", mend)


def _row(index: pd.Index | None, position: Any) -> str:
    return f"row {position}" if index is None else f"{'line' if index.name == 'line' else 'row'} {index[position]}"


def _as_numbers(frame: pd.DataFrame, role: str) -> tuple[np.ndarray, list[bool]]:
    if all(dtype.kind in "fiub" for dtype in set(frame.dtypes)):
        return frame.to_numpy(np.float64, na_value=np.nan), [False] * frame.shape[1]
    values, is_time = np.empty(frame.shape), []
    for position, (name, column) in enumerate(frame.items()):
        if isinstance(column.dtype, pd.PeriodDtype):
            column = column.dt.to_timestamp()
        elif types.infer_dtype(column) in ("date", "datetime"):
            column = pd.to_datetime(column, utc=True)
        is_time.append(types.is_datetime64_any_dtype(column))
        if is_time[-1]:
            column = pd.to_datetime(column, utc=True).dt.tz_localize(None) - _EPOCH
        if types.is_timedelta64_dtype(column):
            column = column.dt.total_seconds()
        numbers = pd.to_numeric(column.astype(object) if column.dtype == "category" else column, errors="coerce")
        unreadable = (numbers.isna() & column.notna()).to_numpy() | types.is_complex_dtype(numbers)
        if unreadable.any():
            row = np.argmax(unreadable)
            raise ValueError(
                f"{role} column {name!r} holds {column.iloc[row]!r} in {_row(frame.index, row)}, which is not a "
                "real number. Correct the cell, or leave the column out."
            )
        values[:, position] = numbers.to_numpy(np.float64, na_value=np.nan)
    return values, is_time


def as_dates(seconds: np.ndarray) -> np.ndarray:
    """The dates that a time column of a Table stands for."""
    return np.round(seconds * 1e6).astype("datetime64[us]")


def read_inputs(X: Any) -> Table:
    table = Table.read(X, "X")
    mend = "Inputs must be finite: correct the cell, or drop the row."
    table.reject(np.isnan(table.values), "NaN", mend)
    table.check_range(mend)
    return table


def _is_reordering(index: pd.Index | None, other: pd.Index | None) -> bool:
    if index is None or other is None or index.equals(other):
        return False
    return index.is_unique and other.is_unique and bool(index.isin(other).all())


def read_outputs(Y: Any, role: str, inputs: Table) -> Table:
    table = Table.read(Y, role)
    if len(table.values) != len(inputs.values):
        raise ValueError(
            f"X has {len(inputs.values):,} rows and {role} has {len(table.values):,}. Give one row of each per point."
        )
    if _is_reordering(table.index, inputs.index):
        raise ValueError(
            f"X and {role} have the same row labels in different orders. Line them up with {role}.loc[X.index], "
            f"or pair them by position with {role}.set_axis(X.index)."
        )
    for position in np.flatnonzero(table.is_time):
        raise ValueError(f"{table.column(position)} holds dates, which can only be inputs. Leave it out.")
    table.check_range("Use NaN for a value that was not observed.")
    return table
