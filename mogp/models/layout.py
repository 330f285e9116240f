"""How a GPRN's training table is taken: whole, in chunks of outputs, as a stream of rows, or task by task."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from mogp.data.checked_table import Table, check_lengths, read_inputs, read_outputs, read_tasks
from mogp.data.schema import Schema
from mogp.data.sources import ArraySource, Source, loaded, opened
from mogp.inference.dense.fit import MOST_OUTPUTS as FEW_OUTPUTS
from mogp.inference.large.cluster import Cluster
from mogp.inference.shared.observations import MOST_ROWS
from mogp.models.large_sets import SAMPLE_OUTPUTS, LongSet, TaskSet, WideSet
from mogp.models.training_set import TrainingSet
from mogp.tables.long_form import FEW_TASKS, makes_a_table
from mogp.tables.pivot import pivot, table_rows

Kind = Literal["whole", "wide", "long", "tasks"]
WHOLE_OUTPUTS, WHOLE_ROWS, WHOLE_CELLS = 4096, 100_000, 50_000_000
_PIVOTED_TASKS = FEW_TASKS


class Layout(NamedTuple):
    kind: Kind
    X: np.ndarray
    shape: tuple[int, int]  # for tasks: cells, and tasks
    training_set: Callable[[], TrainingSet]  # reads the table, once it is known to fit


def kind_of(num_rows: int, num_outputs: int) -> Kind:
    if num_rows > WHOLE_ROWS:
        return "long"
    is_wide = num_outputs > WHOLE_OUTPUTS or (num_rows * num_outputs > WHOLE_CELLS and num_outputs > SAMPLE_OUTPUTS)
    return "wide" if is_wide else "whole"


def _schema(inputs: Table, names: list[Any] | None, num_outputs: int) -> Schema:
    return Schema.of(inputs, Table.of_outputs(np.ones((1, num_outputs)), names))


def _of_table(inputs: Table, source: Source, schema: Schema, log_outputs: Any, cluster: Cluster) -> Layout:
    (N, P), X = source.shape, inputs.values
    kind = kind_of(N, P)
    # Few outputs fill each other's long gaps better in a family that needs the whole table.
    if kind == "long" and P <= FEW_OUTPUTS and N <= MOST_ROWS and any(np.isnan(own).any() for own in source.batches(N)):
        kind = "whole"
    sets: dict[str, Callable[[], TrainingSet]] = {
        "whole": lambda: TrainingSet.of_arrays(X, source.columns(slice(None)), schema, log_outputs),
        "wide": lambda: WideSet(X, source, schema, log_outputs, cluster),
        "long": lambda: LongSet(X, source, schema, log_outputs),
    }
    return Layout(kind, X, source.shape, sets[kind])


def table_layout(X: Any, Y: Any, log_outputs: Any, cluster: Cluster) -> Layout:
    inputs, source = read_inputs(loaded(X)), opened(Y)
    is_plain = type(source) in (np.ndarray, np.memmap) and source.ndim == 2 and source.dtype.kind in "fiub"
    if is_plain and kind_of(*source.shape) != "whole":  # so that it is never copied whole
        source = ArraySource(source)
    if isinstance(source, Source) and kind_of(*source.shape) != "whole":
        check_lengths(inputs, source.shape[0], "Y")
        return _of_table(inputs, source, _schema(inputs, source.names, source.shape[1]), log_outputs, cluster)
    outputs = read_outputs(loaded(source), "Y", inputs)
    return _of_table(inputs, ArraySource(outputs.values), Schema.of(inputs, outputs), log_outputs, cluster)


def task_layout(X: Any, y: Any, tasks: Any, log_outputs: Any, cluster: Cluster) -> Layout:
    inputs = read_inputs(loaded(X))
    values, labels = read_outputs(loaded(y), "Y", inputs), read_tasks(tasks, inputs)
    if values.values.shape[1] != 1:
        raise ValueError(f"Y has {values.values.shape[1]:,} columns. With tasks=, give one value for each row of X.")
    values.check_not_vanishing()
    numbers, names = pd.factorize(labels, sort=labels.dtype.kind in "iuf")  # so that task k is column k
    seen, schema = ~np.isnan(values.values[:, 0]), _schema(inputs, names.tolist(), len(names))
    for name in names[np.bincount(numbers[seen], minlength=len(names)) == 0][:1].tolist():
        raise ValueError(f"Task {name!r} has no value, so nothing ties it to the others. Drop it, or give it some.")
    if seen.sum() == len(names) > 1:
        raise ValueError("Every task has one value, so signal and noise cannot be told apart. Omit tasks=.")
    X, numbers = inputs.values[seen], numbers[seen]
    if makes_a_table(len(X), table_rows(X, numbers).max() + 1, len(names), _PIVOTED_TASKS):
        X, Y = pivot(X, numbers, values.values[seen, 0])
        return _of_table(replace(inputs, values=X), ArraySource(Y), schema, log_outputs, cluster)
    index = pd.RangeIndex(len(seen)) if values.index is None else values.index
    values = replace(values, values=values.values[seen], index=index[seen])
    return Layout("tasks", X, (len(X), len(names)), lambda: TaskSet(X, numbers, values, schema, log_outputs))
