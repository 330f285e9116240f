"""Reads a user's array, DataFrame or xarray object as float64, and names the cell at fault when it cannot."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse
from pandas.api import types

from mogp.data.categories import Categories, find_labels, indicator_names, indicators
from mogp.data.fields import Field, inputs_as_pandas
from mogp.data.frame_columns import as_numbers, typed_column
from mogp.data.missing_codes import SMALLEST_CODE, find_code
from mogp.support.arrays import as_array, as_pandas, is_xarray
from mogp.support.wording import listed
from mogp.tables.layout import row_name

GAP_MEND = "Use NaN for a value that was not observed."
_LARGEST = 1e150  # squares of anything larger overflow
_NARROW = 16  # NumPy is slow to reduce along the rows of fewer columns
_SMALLEST = 1e-140  # squares of differences between anything smaller vanish


@dataclass(frozen=True)
class CheckedTable:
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
        if (converted := as_pandas(data)) is not data:
            return replace(cls.read(converted, role, categories), index=None)  # its rows had no labels
        if isinstance(data, pd.Index):
            data = data.to_series()
        labelled = isinstance(data, pd.Series | pd.DataFrame)
        if not labelled:
            try:
                data = as_array(data)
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
            typed = None if name in known else typed_column(column, role, categories is None and is_named)
            if typed is None:
                labels = known.get(name) or find_labels(column)
                found.append((name, labels))
                parts.append(indicators(column, labels))
                names += indicator_names(name, labels)
            else:
                parts.append(as_numbers(typed, role)[:, None])
                names.append(name)
            dtype = None if typed is None else typed.dtype
            is_time += [types.is_datetime64_any_dtype(dtype)] * parts[-1].shape[1]
            is_zoned += [isinstance(dtype, pd.DatetimeTZDtype)] * parts[-1].shape[1]
        _check_distinct(pd.Index(names), role)
        return cls(role, np.hstack(parts), names if is_named else None, index, is_vector, is_time, is_zoned, found)

    @property
    def labels(self) -> Sequence[Any]:
        """The columns' names, or else their positions."""
        return self.names or range(self.values.shape[1])

    def column(self, position: int | np.integer) -> str:
        return f"{self.role} column {self.labels[int(position)]!r}"

    def reject(self, invalid: np.ndarray, problem: str, mend: str) -> None:
        if invalid.any():
            row, column = np.unravel_index(np.argmax(invalid), invalid.shape)
            count = f" ({invalid.sum():,} cells in all)" if invalid.sum() > 1 else ""
            raise ValueError(f"{self.column(column)} is {problem} in {row_name(self.index, row)}{count}. {mend}")

    @cached_property
    def spans(self) -> np.ndarray:
        """[2, C]: the least and the greatest value of each column."""
        is_narrow = self.values.shape[1] <= _NARROW and len(self.values) > 1000
        columns = np.ascontiguousarray(self.values.T) if is_narrow else self.values.T
        return np.array([np.fmin.reduce(columns, 1), np.fmax.reduce(columns, 1)])

    @cached_property
    def _largest(self) -> float:
        return max(np.fmax.reduce(self.values, None), -np.fmin.reduce(self.values, None))

    def check_codes(self, fitted_spans: np.ndarray | None = None) -> None:
        """Refuses -999 and its kind. Later rows are also held to the `spans` of the training table."""
        if fitted_spans is not None and fitted_spans.shape != (2, self.values.shape[1]):
            fitted_spans = None  # The caller will say that these are not the fitted columns.
        if self._largest >= SMALLEST_CODE and (found := find_code(self.values, self.spans, fitted_spans)):
            position, code = found
            shown = str(np.float32(code)) if code % 1 or abs(code) > 1e19 else f"{code:.0f}"
            gap = "drop those rows" if self.role == "X" else f"make it NaN (on the command line, --missing {shown})"
            self.reject(
                (self.values == code) & (np.arange(self.values.shape[1]) == position),
                shown,
                f"So far from the column's other values, that looks like a code for a missing value. If it is, {gap}. "
                f"If it is data, work inside `with mogp.real_values({shown}):` (on the command line, --real {shown}).",
            )

    def check_range(self, mend: str, fitted_spans: np.ndarray | None = None) -> None:
        if self._largest > _LARGEST:
            self.reject(np.isinf(self.values), "infinite", mend)
            self.reject(np.abs(self.values) > _LARGEST, f"beyond ±{_LARGEST:g}", mend)
        self.check_codes(fitted_spans)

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
        raise ValueError(f"{role} has more than one column named {listed(names[names.duplicated()])}. Rename them.")


def as_dates(seconds: np.ndarray) -> np.ndarray:
    """The dates that a time column of a CheckedTable stands for."""
    return np.round(seconds * 1e6).astype("datetime64[us]")


def read_inputs(X: Any, categories: Categories | None = None, fitted_spans: np.ndarray | None = None) -> CheckedTable:
    table = CheckedTable.read(inputs_as_pandas(X) if is_xarray(X) else X, "X", categories)
    mend = "Inputs must be finite: correct the cell, or drop the row."
    table.reject(np.isnan(table.values), "NaN", mend)
    table.check_range(mend, fitted_spans)
    return table


def _check_aligned(index: pd.Index | None, other: pd.Index | None, role: str) -> None:
    """Rows are paired by position, so labels that would pair them in another way leave the meaning open."""
    if index is None or other is None or index.equals(other):
        return
    if index.nlevels != other.nlevels or index.is_unique != other.is_unique:  # they cannot label the same rows
        return
    if (is_shared := index.isin(other)).any():
        row = np.argmax(index.to_numpy(object) != other.to_numpy(object))
        cause = "the same row labels in different orders" if is_shared.all() else "only some row labels in common"
        raise ValueError(
            f"X and {role} have {cause}: {row_name(index, row)} of X stands beside {row_name(other, row)} of {role}. "
            f'Line them up with X.align({role}, "inner", axis=0), or pair them by position with '
            f"{role}.set_axis(X.index)."
        )


def check_lengths(inputs: CheckedTable, num_rows: int, role: str) -> None:
    if num_rows != len(inputs.values):
        raise ValueError(
            f"X has {len(inputs.values):,} rows and {role} has {num_rows:,}. Give one row of each per point."
        )


def read_tasks(tasks: Any, inputs: CheckedTable) -> pd.Index:
    """The name of each row's task."""
    given, tasks = tasks, as_array(as_pandas(tasks))
    if np.ndim(tasks) != 1:
        raise ValueError(f"tasks has shape {np.shape(tasks)}. Give one name or number for each row of X.")
    check_lengths(inputs, len(tasks), "tasks")
    _check_aligned(inputs.index, given.index if isinstance(given, pd.Series) else None, "tasks")
    labels = pd.Index(tasks).infer_objects()
    for row in np.flatnonzero(labels.isna())[:1]:
        raise ValueError(f"tasks is empty in {row_name(inputs.index, row)}. Give every row a task.")
    return labels


def read_outputs(Y: Any, role: str, inputs: CheckedTable, keeps_empty: bool = False) -> CheckedTable:
    """With `keeps_empty`, a field's cells that are never observed are outputs too."""
    table = paired_outputs(Y, role, inputs, None, keeps_empty)
    table.check_range(GAP_MEND)
    return table


def paired_outputs(
    Y: Any, role: str, inputs: CheckedTable, fitted: Field | None, keeps_empty: bool = False
) -> CheckedTable:
    """With a row for each of the inputs. Their range is yet to be checked."""
    grid = None
    if is_xarray(Y):
        index = pd.RangeIndex(len(inputs.values)) if inputs.index is None else inputs.index
        grid, Y = Field.read(Y, role, index, fitted, keeps_empty)
    table = replace(CheckedTable.read(Y, role), grid=grid)
    check_lengths(inputs, len(table.values), role)
    _check_aligned(inputs.index, table.index, role)
    for position in np.flatnonzero(table.is_time):
        raise ValueError(f"{table.column(position)} holds dates, which can only be inputs. Leave it out.")
    return table
