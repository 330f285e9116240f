"""Reads a user's array, DataFrame or xarray object as float64, and names the cell at fault when it cannot."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse
from pandas.api import types

from mogp.data.categories import Categories, find_labels, indicator_names, indicators
from mogp.data.fields import Field, inputs_as_pandas, is_xarray
from mogp.support.wording import listed
from mogp.tables.cells import read_text, without_gaps
from mogp.tables.formats import plain_column
from mogp.tables.layout import row_name

_EPOCH = pd.Timestamp(0).as_unit("s")  # nanoseconds reach back only to 1677
_LARGEST = 1e150  # squares of anything larger overflow
_SMALLEST = 1e-140  # squares of differences between anything smaller vanish


@dataclass(frozen=True)
class Table:
    """A user's table as float64 [N, C], with what is needed to point at one of its cells."""

    role: str  # the argument's name
    values: np.ndarray
    names: list[Any] | None
    index: pd.Index | None
    is_vector: bool
    is_time: list[bool]  # dates and times are held as seconds since 1970, UTC
    is_zoned: list[bool]
    categories: Categories = ()  # the columns that were replaced by indicators
    grid: Field | None = None

    @classmethod
    def of_outputs(cls, values: np.ndarray, names: list[Any] | None, index: pd.Index | None = None) -> Self:
        """From numbers that have been read already."""
        untimed = [False] * values.shape[1]
        return cls("Y", values, names, index, False, untimed, untimed)

    @classmethod
    def read(cls, data: Any, role: str, categories: Categories | None = ()) -> Self:
        """`categories` are those of a fitted model. If None, the named columns that hold categories or text are."""
        # Some of these messages hold phrases that scikit-learn's tools look for.
        if data is None:
            raise ValueError(f"{role} is missing. Expected array-like (array or non-string sequence), got None.")
        if scipy.sparse.issparse(data):
            raise ValueError(f"{role} is sparse. Give a dense array or a DataFrame, with NaN for gaps.")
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
        if data.shape[1:] == (0,):
            raise ValueError(
                f"{role} has 0 feature(s) (shape={data.shape}) while a minimum of 1 is required. Add some."
            )
        if data.ndim not in (1, 2) or 0 in data.shape:
            raise ValueError(f"{role} has shape {data.shape}. Give one row per point, and at least one column.")
        if not labelled and not categories and data.dtype.kind in "fiub":  # a frame would cost more than a prediction
            values = np.asarray(data, float).reshape(len(data), -1)
            return replace(cls.of_outputs(values, None), role=role, is_vector=data.ndim == 1)
        frame, is_vector = pd.DataFrame(data, copy=False), data.ndim == 1
        is_named, index = labelled and (data.ndim == 2 or data.name is not None), frame.index if labelled else None
        _check_distinct(frame.columns, role)
        if not categories and all(dtype.kind in "fiub" for dtype in set(frame.dtypes)):
            values, untimed = frame.to_numpy(np.float64, na_value=np.nan), [False] * frame.shape[1]
            return cls(role, values, list(frame.columns) if is_named else None, index, is_vector, untimed, untimed)

        known, found, parts, names, is_time, is_zoned = dict(categories or ()), [], [], [], [], []
        for name, column in frame.items():
            typed = None if name in known else _typed(column, role, categories is None and is_named)
            if typed is None:
                labels = known.get(name) or find_labels(column)
                found.append((name, labels))
                parts.append(indicators(column, labels))
                names += indicator_names(name, labels)
            else:
                parts.append(_as_numbers(typed, role)[:, None])
                names.append(name)
            dtype = None if typed is None else typed.dtype
            is_time += [types.is_datetime64_any_dtype(dtype)] * parts[-1].shape[1]
            is_zoned += [isinstance(dtype, pd.DatetimeTZDtype)] * parts[-1].shape[1]
        _check_distinct(pd.Index(names), role)
        return cls(role, np.hstack(parts), names if is_named else None, index, is_vector, is_time, is_zoned, found)

    def column(self, position: int | np.integer) -> str:
        return f"{self.role} column {int(position) if self.names is None else self.names[position]!r}"

    def reject(self, invalid: np.ndarray, problem: str, mend: str) -> None:
        if invalid.any():
            row, column = np.unravel_index(np.argmax(invalid), invalid.shape)
            count = f" ({invalid.sum():,} cells in all)" if invalid.sum() > 1 else ""
            raise ValueError(f"{self.column(column)} is {problem} in {row_name(self.index, row)}{count}. {mend}")

    def check_range(self, mend: str) -> None:
        if max(np.fmax.reduce(self.values, None), -np.fmin.reduce(self.values, None)) > _LARGEST:
            self.reject(np.isinf(self.values), "infinite", mend)
            self.reject(np.abs(self.values) > _LARGEST, f"beyond ±{_LARGEST:g}", mend)

    def check_not_vanishing(self) -> None:
        """Only for training: new rows may well be tiny throughout."""
        for position in np.flatnonzero(~(np.abs(self.values[0]) >= _SMALLEST)):
            largest = np.fmax.reduce(np.abs(self.values[:, position]))
            if 0 < largest < _SMALLEST:
                raise ValueError(
                    f"{self.column(position)} is at most {largest:.3g} in size, and below {_SMALLEST:g} its variance "
                    "is too small to compute with. Multiply it by a power of ten."
                )


def _check_distinct(names: pd.Index, role: str) -> None:
    if names.has_duplicates:
        raise ValueError(
            f"{role} has more than one column named {listed(list(names[names.duplicated()]))}. Rename them."
        )


def _typed(column: pd.Series, role: str, may_be_categorical: bool) -> pd.Series | None:
    """The column with dates and times as such, however they were given; None if it holds categories."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        if may_be_categorical:
            return None
        column = column.astype(object)
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if not (types.is_object_dtype(column) or isinstance(column.dtype, pd.StringDtype)):
        return column
    held = types.infer_dtype(column)
    if held in ("date", "datetime"):
        return pd.to_datetime(column, utc=any(getattr(cell, "tzinfo", None) for cell in column))
    if held not in ("string", "time"):
        return column
    cells = without_gaps(plain_column(pa.array(column.astype(str).to_numpy(object), pa.string(), from_pandas=True)))
    text = read_text(cells, ".", None)
    if text.kind in ("date", "time"):
        if text.fault:
            row = text.fault[0]
            raise ValueError(
                f"{role} column {column.name!r} holds {column.iloc[row]!r} in {row_name(column.index, row)}, which "
                "is not clearly a date. Correct it, or convert the column with pd.to_datetime and a format."
            )
        return pd.Series(text.values, column.index, name=column.name)
    return None if text.kind == "text" and may_be_categorical else column.mask(np.asarray(cells.is_null()))


def _as_numbers(column: pd.Series, role: str) -> np.ndarray:
    if types.is_datetime64_any_dtype(column):
        column = pd.to_datetime(column, utc=True).dt.tz_localize(None) - _EPOCH
    if types.is_timedelta64_dtype(column):
        column = column.dt.total_seconds()
    numbers = pd.to_numeric(column, errors="coerce")
    unreadable = (numbers.isna() & column.notna()).to_numpy() | types.is_complex_dtype(numbers)
    for row in np.flatnonzero(unreadable)[:1]:
        hint = ' For categories, fit on a DataFrame column of dtype "category".' * (role == "X")
        hint = " Complex data not supported." if types.is_complex_dtype(numbers) else hint
        raise ValueError(
            f"{role} column {column.name!r} holds {column.iloc[row]!r} in {row_name(column.index, row)}, which is not "
            f"a real number. Correct the cell, or leave the column out.{hint}"
        )
    return numbers.to_numpy(np.float64, na_value=np.nan)


def as_dates(seconds: np.ndarray) -> np.ndarray:
    """The dates that a time column of a Table stands for."""
    return np.round(seconds * 1e6).astype("datetime64[us]")


def read_inputs(X: Any, categories: Categories | None = None) -> Table:
    table = Table.read(inputs_as_pandas(X) if is_xarray(X) else X, "X", categories)
    mend = "Inputs must be finite: correct the cell, or drop the row."
    table.reject(np.isnan(table.values), "NaN", mend)
    table.check_range(mend)
    return table


def _is_reordering(index: pd.Index | None, other: pd.Index | None) -> bool:
    if index is None or other is None or index.equals(other):
        return False
    return index.is_unique and other.is_unique and bool(index.isin(other).all())


def check_lengths(inputs: Table, num_rows: int, role: str) -> None:
    if num_rows != len(inputs.values):
        raise ValueError(
            f"X has {len(inputs.values):,} rows and {role} has {num_rows:,}. Give one row of each per point."
        )


def read_tasks(tasks: Any, inputs: Table) -> pd.Index:
    """The name of each row's task."""
    if np.ndim(tasks) != 1:
        raise ValueError(f"tasks has shape {np.shape(tasks)}. Give one name or number for each row of X.")
    check_lengths(inputs, len(tasks), "tasks")
    if isinstance(tasks, pd.Series) and _is_reordering(tasks.index, inputs.index):
        raise ValueError(
            "X and tasks have the same row labels in different orders. Line them up with tasks.loc[X.index]."
        )
    labels = pd.Index(np.asarray(tasks) if isinstance(tasks, pd.Series) else tasks)
    for row in np.flatnonzero(labels.isna())[:1]:
        raise ValueError(f"tasks is empty in {row_name(inputs.index, row)}. Give every row a task.")
    return labels


def read_outputs(Y: Any, role: str, inputs: Table, fitted: Field | None = None) -> Table:
    grid = None
    if is_xarray(Y):
        index = pd.RangeIndex(len(inputs.values)) if inputs.index is None else inputs.index
        grid, Y = Field.read(Y, role, index, fitted)
    table = replace(Table.read(Y, role), grid=grid)
    check_lengths(inputs, len(table.values), role)
    if _is_reordering(table.index, inputs.index):
        raise ValueError(
            f"X and {role} have the same row labels in different orders. Line them up with {role}.loc[X.index], "
            f"or pair them by position with {role}.set_axis(X.index)."
        )
    for position in np.flatnonzero(table.is_time):
        raise ValueError(f"{table.column(position)} holds dates, which can only be inputs. Leave it out.")
    table.check_range("Use NaN for a value that was not observed.")
    return table
