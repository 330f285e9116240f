"""The tables given to `fit`, read only as far as the planner needs: a large Y stays where it is."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mogp.data.checked_table import CheckedTable, check_lengths, read_inputs, read_outputs, read_tasks
from mogp.data.errors import read_errors
from mogp.data.globe import Globe
from mogp.data.places import Loan, OutputPlaces
from mogp.data.schema import Schema
from mogp.data.sources import ArraySource, Source, loaded, opened
from mogp.inference.local.survey import TableSurvey
from mogp.inference.plan import BATCH_ROWS, CHUNK_CELLS, FEW_OUTPUTS, Shape, is_large
from mogp.support.wording import listed
from mogp.tables.pivot import pivot, table_rows


class GivenTable:
    """Outputs Y [N, P] at inputs X [N, D]."""

    places: OutputPlaces | None = None
    loans: Sequence[Loan] = ()  # the outputs that are left out of the fit, to borrow from their neighbours
    errors: Any = None  # as they were given

    def __init__(self, X: Any, Y: Any, is_batched: bool = False, globe: Any = None, has_places: bool = False) -> None:
        self.inputs, self._Y = self._read_inputs(X, globe), opened(Y)
        self._is_batched, self._has_places = is_batched, has_places

    def _read_inputs(self, X: Any, globe: Any) -> CheckedTable:
        """`globe` is the setting, or an earlier fit's `Globe`."""
        self._listed = read_inputs(loaded(X))
        self._globe = globe if isinstance(globe, Globe) else Globe.of(globe, self._listed)
        return self._globe.table(self._listed) if self._globe else self._listed

    def place(self, output_inputs: Any, globe: Any, log_outputs: Any) -> None:
        """Reads where the outputs lie, if that is given. `globe` must have named columns of that or of X."""
        if output_inputs is not None:
            self.places = OutputPlaces.read(output_inputs, schema := self.schema, globe)
            self.loans = self.places.loans(self.batches(), schema, schema.mask(log_outputs))
        if globe is not None and not self._globe and not (self.places and self.places.on_globe):
            known = listed(self._listed.labels)
            raise ValueError(f"globe is {globe!r}, but X has the columns {known}. Name two of X or of output_inputs.")

    @property
    def borrowers(self) -> list[int]:
        return [position for loan in self.loans for position in loan.borrowers]

    def batches(self) -> Iterator[np.ndarray]:
        """Of the rows of Y."""
        return self.source.batches(CHUNK_CELLS // self.source.shape[1] + 1)

    def _schema(self, names: list[Any] | None, num_outputs: int) -> Schema:
        """For outputs of which only the names are at hand."""
        return Schema.of(self._listed, CheckedTable.of_outputs(np.ones((1, num_outputs)), names), self._globe)

    @cached_property
    def outputs(self) -> CheckedTable:
        """Loaded whole."""
        return read_outputs(loaded(self._Y, self.inputs.index), "Y", self.inputs, self._has_places)

    def known_errors(self, has_kind: np.ndarray) -> np.ndarray:
        """[N, P]"""
        return read_errors(self.errors, self.outputs.values, self.schema, self.inputs, has_kind)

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
            return Schema.of(self._listed, self.outputs, self._globe)
        return self._schema(self._large.names, self._large.shape[1])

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

    def __init__(self, X: Any, y: Any, tasks: Any, globe: Any = None) -> None:
        inputs = self._read_inputs(X, globe)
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
        self._inputs, self._names, self._all_values = inputs, names.tolist(), values
        self.X, self.tasks = inputs.values[seen], numbers[seen]
        self.values = replace(values, values=values.values[seen], index=index[seen])

    @cached_property
    def _pivoted(self) -> tuple[np.ndarray, np.ndarray]:
        return pivot(self.X, self.tasks, self.values.values[:, 0])

    def known_errors(self, has_kind: np.ndarray) -> np.ndarray:
        values, schema = self._all_values.values, Schema.of(self._inputs, self._all_values)
        errors = read_errors(self.errors, values, schema, self._inputs, np.zeros(1, bool))
        errors = pivot(self.X, self.tasks, errors[~np.isnan(values)])[1]
        return read_errors(errors, self.outputs.values, self.schema, replace(self.inputs, index=None), has_kind)

    @cached_property
    def inputs(self) -> CheckedTable:  # type: ignore[override]
        return replace(self._inputs, values=self._pivoted[0])

    @cached_property
    def outputs(self) -> CheckedTable:
        return CheckedTable.of_outputs(self._pivoted[1], self._names)

    @property
    def schema(self) -> Schema:
        return self._schema(self._names, len(self._names))

    @cached_property
    def shape(self) -> Shape:
        num_rows = int(table_rows(self.X, self.tasks).max()) + 1
        return Shape(num_rows, len(self._names), self.X.shape[1], len(self.X), True, any(self._inputs.is_time))
