"""The columns that a model was fitted on: checks tables against them, and puts their labels back on results."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from mogp.checked_table import Table, as_dates, listed, read_inputs, read_outputs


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
        columns = [as_dates(x) if is_time else x for x, is_time in zip(X.T, self.time_inputs, strict=True)]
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
        by_name = self._positions_by_name()
        if unknown := [name for name in table.names if name not in by_name]:
            raise ValueError(
                f"{role} has column {listed(unknown)}, which the model was not fitted on. "
                f"Give only its outputs: {listed(self.output_names)}."
            )
        values = np.full((len(table.values), self.num_outputs), np.nan)
        values[:, [by_name[name] for name in table.names]] = table.values
        return values

    def _positions_by_name(self) -> dict[Any, int]:
        return {name: position for position, name in enumerate(self.output_names or ())}

    def positions(self, outputs: Any) -> np.ndarray:
        """Where the given outputs are: by name if they have that name, or else by position. None means all."""
        if outputs is None:
            return np.arange(self.num_outputs)
        by_name, count = self._positions_by_name(), self.num_outputs
        names_are_numbers = any(isinstance(name, Integral) for name in by_name)

        def position(output: Any) -> int:
            # True equals 1, so a mask would otherwise pass for a list of positions.
            if isinstance(output, Hashable) and not isinstance(output, bool | np.bool_):
                if output in by_name:
                    return by_name[output]
                if isinstance(output, Integral) and not names_are_numbers and -count <= int(output) < count:
                    return int(output) % count
            known = listed(self.output_names) if self.output_names else f"0 to {count - 1}"
            raise ValueError(f"The model has no output {output!r}. Its outputs are {known}.")

        is_single = not pd.api.types.is_list_like(outputs) or (isinstance(outputs, tuple) and outputs in by_name)
        return np.array([position(output) for output in ([outputs] if is_single else outputs)], int)

    def mask(self, outputs: Any) -> np.ndarray:
        """[P]: true for the outputs given by name or position. True means all, and False or None none."""
        if outputs is None or isinstance(outputs, bool | np.bool_):
            return np.full(self.num_outputs, bool(outputs))
        return np.isin(np.arange(self.num_outputs), self.positions(outputs))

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
            f"{role} lacks column {listed(missing)}, which the model was fitted on. It has {listed(list(columns))}."
        )
