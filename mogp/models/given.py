"""The tables given to `fit`, read only as far as the planner needs: a large Y stays where it is."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mogp.data.checked_table import CheckedTable, check_lengths, read_inputs, read_outputs, read_tasks
from mogp.data.schema import Schema
from mogp.data.sources import ArraySource, Source, loaded, opened
from mogp.inference.local.survey import TableSurvey
from mogp.inference.plan import BATCH_ROWS, FEW_OUTPUTS, Shape, is_large
from mogp.tables.pivot import pivot, table_rows


def _schema(inputs: CheckedTable, names: list[Any] | None, num_outputs: int) -> Schema:
    """For outputs of which only the names are at hand."""
    return Schema.of(inputs, CheckedTable.of_outputs(np.ones((1, num_outputs)), names))


class GivenTable:
    """Outputs Y [N, P] at inputs X [N, D]."""

    def __init__(self, X: Any, Y: Any, is_batched: bool = False) -> None:
        self.inputs, self._Y, self._is_batched = read_inputs(loaded(X)), opened(Y), is_batched

    @cached_property
    def outputs(self) -> CheckedTable:
        """Loaded whole."""
        return read_outputs(loaded(self._Y, self.inputs.index), "Y", self.inputs)

    @cached_property
    def _large(self) -> Source | None:
        Y = self._Y
        if type(Y) in (np.ndarray, np.memmap) and Y.ndim == 2 and Y.dtype.kind in "fiub":
            Y = ArraySource(Y)
        if not (isinstance(Y, Source) and (self._is_batched or is_large(Shape(*Y.shape)))):
            return None
        check_lengths(self.inputs, Y.shape[0], "Y")
        return Y

    @property
    def source(self) -> Source:
        """To be read a block at a time."""
        return self._large or ArraySource(self.outputs.values)

    @property
    def schema(self) -> Schema:
        if self._large is None:
            return Schema.of(self.inputs, self.outputs)
        return _schema(self.inputs, self._large.names, self._large.shape[1])

    @cached_property
    def shape(self) -> Shape:
        shape = Shape(*self.source.shape, self.inputs.values.shape[1], has_dates=any(self.inputs.is_time))
        if shape.outputs > FEW_OUTPUTS:
            return shape
        counts = np.concatenate([(~np.isnan(batch)).sum(1) for batch in self.source.batches(BATCH_ROWS)])
        # A table with no value at all is refused when it is read, with its columns' names.
        return replace(shape, rows=max(np.count_nonzero(counts), 1), cells=int(counts.sum(dtype=np.int64)))

    def survey(self, num_outputs: int) -> TableSurvey | None:
        """Of so many outputs, spread over the table."""
        if not num_outputs:
            return None
        Y = self.source.columns(np.linspace(0, self.source.shape[1] - 1, num_outputs).round().astype(int))
        return TableSurvey.of(self.inputs.values, np.asarray(Y, float), np.array(self.inputs.is_time))


class GivenTasks(GivenTable):
    """A value y [C] and a task for each row of X. As a table, they are pivoted to a column for each task."""

    _large = None

    def __init__(self, X: Any, y: Any, tasks: Any) -> None:
        inputs = read_inputs(loaded(X))
        values, labels = read_outputs(loaded(y, inputs.index), "Y", inputs), read_tasks(tasks, inputs)
        if (width := values.values.shape[1]) != 1:
            raise ValueError(f"Y has {width:,} columns. With tasks=, give one value for each row of X.")
        values.check_not_vanishing()
        numbers, names = pd.factorize(labels, sort=labels.dtype.kind in "iuf")  # so that task k is column k
        seen = ~np.isnan(values.values[:, 0])
        for name in names[np.bincount(numbers[seen], minlength=len(names)) == 0][:1].tolist():
            raise ValueError(f"Task {name!r} has no value, so nothing ties it to the others. Drop it, or give it some.")
        if seen.sum() == len(names) > 1:
            raise ValueError("Every task has one value, so signal and noise cannot be told apart. Omit tasks=.")
        index = pd.RangeIndex(len(seen)) if values.index is None else values.index
        self._inputs, self._names = inputs, names.tolist()
        self.X, self.tasks = inputs.values[seen], numbers[seen]
        self.values = replace(values, values=values.values[seen], index=index[seen])

    @cached_property
    def _pivoted(self) -> tuple[np.ndarray, np.ndarray]:
        return pivot(self.X, self.tasks, self.values.values[:, 0])

    @cached_property
    def inputs(self) -> CheckedTable:  # type: ignore[override]
        return replace(self._inputs, values=self._pivoted[0])

    @cached_property
    def outputs(self) -> CheckedTable:
        return CheckedTable.of_outputs(self._pivoted[1], self._names)

    @property
    def schema(self) -> Schema:
        return _schema(self._inputs, self._names, len(self._names))

    @cached_property
    def shape(self) -> Shape:
        num_rows = int(table_rows(self.X, self.tasks).max()) + 1
        return Shape(num_rows, len(self._names), self.X.shape[1], len(self.X), True, any(self._inputs.is_time))
