"""The columns that a model was fitted on: checks tables against them, and puts their labels back on results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse
from pandas.api import types

_EPOCH = pd.Timestamp(0)
_LARGEST = 1e150  # squares of anything larger overflow


def _listed(names: Sequence[Any]) -> str:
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
            data = data.astype(float).filled(np.nan)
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
            raise ValueError(f"{role} has more than one column named {_listed(repeated)}. Rename them.")
        values, is_time = _as_numbers(frame, role)
        return cls(role, values, names, frame.index if labelled else None, data.ndim == 1, is_time)

    def column(self, position: int) -> str:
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


def read_inputs(X: Any) -> Table:
    table = Table.read(X, "X")
    mend = "Inputs must be finite: correct the cell, or drop the row."
    table.reject(np.isnan(table.values), "NaN", mend)
    table.check_range(mend)
    return table


def read_outputs(Y: Any, role: str, inputs: "Table") -> Table:
    table = Table.read(Y, role)
    if len(table.values) != len(inputs.values):
        raise ValueError(
            f"X has {len(inputs.values):,} rows and {role} has {len(table.values):,}. Give one row of each per point."
        )
    if table.index is not None and inputs.index is not None and not table.index.equals(inputs.index):
        if table.index.is_unique and table.index.isin(inputs.index).all() and inputs.index.is_unique:
            raise ValueError(
                f"X and {role} have the same row labels in different orders. Line them up with {role}.loc[X.index], "
                f"or pair them by position with {role}.set_axis(X.index)."
            )
    for position in np.flatnonzero(table.is_time):
        raise ValueError(f"{table.column(position)} holds dates, which can only be inputs. Leave it out.")
    table.check_range("Use NaN for a value that was not observed.")
    return table


@dataclass(frozen=True)
class Schema:
    input_names: list[Any] | None
    output_names: list[Any] | None
    time_inputs: list[bool]
    num_outputs: int
    is_vector: bool  # Y had one dimension, so results do

    @classmethod
    def of(cls, X: Table, Y: Table) -> Self:
        return cls(X.names, Y.names, X.is_time, Y.values.shape[1], Y.is_vector)

    def inputs(self, X: Any) -> Table:
        """X with its columns in the fitted order. Other columns of a DataFrame are ignored."""
        if self.input_names is not None and isinstance(X, pd.DataFrame):
            _require(self.input_names, X.columns, "X")
            X = X[self.input_names]
        table = read_inputs(X)
        if table.values.shape[1] != len(self.time_inputs):
            hint = " Give a single point as [[x1, x2, ...]]." if table.is_vector else " Give the same columns."
            raise ValueError(
                f"X has {table.values.shape[1]} columns, but the model was fitted on {len(self.time_inputs)}.{hint}"
            )
        for position in np.flatnonzero(np.not_equal(table.is_time, self.time_inputs)):
            kind = "dates" if self.time_inputs[position] else "numbers"
            raise ValueError(f"{table.column(position)} held {kind} when the model was fitted. Give {kind} again.")
        return table

    def as_given(self, X: np.ndarray) -> Any:
        """Checked inputs, in a form that `inputs` accepts again."""
        if not any(self.time_inputs):
            return X
        columns = [
            pd.to_datetime(x, unit="s") if is_time else x for x, is_time in zip(X.T, self.time_inputs, strict=True)
        ]
        return pd.DataFrame(dict(zip(self.input_names or range(X.shape[1]), columns, strict=True)))

    def outputs(self, Y: Any, role: str, inputs: Table) -> np.ndarray:
        """Y [N, P] with its columns in the fitted order. Labelled columns may be any subset; the rest are NaN."""
        table = read_outputs(Y, role, inputs)
        if self.output_names is None or table.names is None:
            if table.values.shape[1] != self.num_outputs:
                raise ValueError(
                    f"{role} has {table.values.shape[1]} columns, but the model has {self.num_outputs} outputs. "
                    "Give them all, with NaN where a value is not known."
                )
            return table.values
        if table.names == self.output_names:
            return table.values
        values = np.full((len(table.values), self.num_outputs), np.nan)
        values[:, self.positions(table.names)] = table.values
        return values

    def positions(self, outputs: Any) -> np.ndarray:
        """Where the given outputs are: by name if they have that name, or else by position. None means all."""
        if outputs is None:
            return np.arange(self.num_outputs)
        by_name = {name: position for position, name in enumerate(self.output_names or ())}
        by_position = not any(isinstance(name, int) for name in by_name)
        positions = []
        for output in [outputs] if np.isscalar(outputs) else outputs:
            is_number = isinstance(output, int | np.integer) and not isinstance(output, bool)
            if output in by_name:
                positions.append(by_name[output])
            elif by_position and is_number and -self.num_outputs <= output < self.num_outputs:
                positions.append(output % self.num_outputs)
            else:
                known = _listed(self.output_names) if self.output_names else f"0 to {self.num_outputs - 1}"
                raise ValueError(f"The model has no output {output!r}. Its outputs are {known}.")
        return np.array(positions, int)

    def output_label(self, position: Any) -> Any:
        return int(position) if self.output_names is None else self.output_names[position]

    def label(self, values: np.ndarray, index: pd.Index | None) -> Any:
        """Values [N, P] in the form that Y had, labelled if either the new X or the training Y was."""
        if self.output_names is None and index is None:
            return values[:, 0] if self.is_vector else values
        if self.is_vector:
            return pd.Series(values[:, 0], index, name=self.output_names[0] if self.output_names else None)
        return pd.DataFrame(
            values, index, None if self.output_names is None else pd.Index(self.output_names), copy=False
        )


def _require(names: Sequence[Any], columns: pd.Index, role: str) -> None:
    missing = [name for name in names if name not in columns]
    if missing:
        raise ValueError(
            f"{role} lacks column {_listed(missing)}, which the model was fitted on. It has {_listed(list(columns))}."
        )
