"""From the columns named on the command line to the library's X and Y."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from mogp.cli.data import Data, TaskData, header
from mogp.cli.options import ColumnChoice, Reading, split_names
from mogp.cli.stored import StoredTable
from mogp.data.checked_table import CheckedTable, read_inputs
from mogp.inference.plan import Shape, makes_a_table
from mogp.support.wording import listed
from mogp.tables import LongForm, Table
from mogp.tables.layout import row_name
from mogp.tables.numbers import MISSING


def training_data(
    table: Table,
    chosen: ColumnChoice,
    groups: str | None = None,
    *,
    takes_tasks: bool = False,
    inputs_from: Table | None = None,
    places: pd.DataFrame | None = None,
    error_suffix: str | None = None,
) -> Data:
    """X and Y under the table's own names. The column `groups` is no output, and a pivot keeps its groups apart."""
    X = _inputs(inputs_from or table, chosen.inputs, chosen.categorical, inputs_from is not None)
    placed = set() if places is None else set(places.index)  # outputs, even without a value
    if chosen.long:
        X_and_groups = X.assign(**{groups: table.categories(groups)}) if groups and groups not in X else X
        form = long_form(table, X_and_groups, chosen.long)
        known = pd.Index(form.labels.unique())
        wanted = split_names(chosen.outputs)
        excluded = split_names(chosen.exclude)
        for name in {*wanted, *excluded} - set(known):
            raise ValueError(
                f"Column {form.tasks.name!r} of {table.path} never holds {name!r}. It has {listed(known)}."
            )
        with_values = known[known.isin(form.labels[form.values.notna()]) | known.isin(placed)]
        cells = TaskData(table, X, header([name for name in wanted or with_values if name not in excluded]), form)
        are_tasks = takes_tasks and not placed and not makes_a_table(Shape(*form.shape, cells=len(form.X)))
        data: Data = cells if are_tasks else cells.pivoted()
    else:
        wanted, excluded = table.expand(split_names(chosen.outputs)), table.expand(split_names(chosen.exclude))
        for name in set(X) & {*wanted, *excluded}:
            raise ValueError(f"Column {name!r} is in --inputs and in --outputs or --exclude. Keep it in one of them.")
        errors = table.match(f"{name}{error_suffix}" for name in table.kinds if error_suffix).values()
        taken = {*X, *excluded, *errors, groups}
        candidates = wanted or [name for name, kind in table.kinds.items() if kind == "number" or name in placed]
        data = _wide_data(table, X, [name for name in candidates if name not in taken])
        _warn_if_long(data, groups)
    if data.Y.columns.empty:
        raise ValueError(f"{table.path} has no number column left to model. Name the outputs with --outputs.")
    return replace(data, places=places)


def by_output(path: Path, reading: Reading) -> pd.DataFrame:
    """The numbers and dates of a table whose first column names outputs or assets."""
    table = reading.other_table(path)
    key, *others = table.kinds
    if not (names := [name for name in others if table.kinds[name] not in ("text", "identifier", "empty")]):
        raise ValueError(f"{path} must have names in its first column, and numbers in the next.")
    values = table.select(names).set_axis(pd.Index(table.categories(key), dtype=object))
    for row in np.flatnonzero(values.index.isna() & values.notna().any(axis=1))[:1]:
        raise ValueError(f"{table.place(row, key)} is empty. Give the row a name, or delete it.")
    return values


def _inputs(table: Table, inputs: str | None, categorical: str | None, all_by_default: bool) -> pd.DataFrame:
    kinds = table.kinds
    names = table.expand(split_names(inputs)) or [
        name for name, kind in kinds.items() if all_by_default and kind not in ("identifier", "empty")
    ]
    if not names:
        raise ValueError(f"Name the input columns with --inputs. {table.path} has {listed(kinds)}.")
    categories = {*table.find(split_names(categorical)), *(name for name in names if kinds[name] == "text")}
    for name in categories - set(names):
        raise ValueError(f"Column {name!r} is in --categorical, which is for inputs. Add it to --inputs too.")
    X = table.select(names, categories)
    read_inputs(X)  # only for a quick answer, before TensorFlow is imported
    return X


def _wide_data(table: Table, X: pd.DataFrame, names: list[str]) -> Data:
    if not isinstance(table, StoredTable):
        Y = select_outputs(table, names)
        if names:
            CheckedTable.read(Y, "Y").check_codes()  # only for a quick answer, before TensorFlow is imported
        return Data(table, X, Y)
    if len(X) != table.num_rows:
        raise ValueError(
            f"{table.path} has {table.num_rows:,} rows and --inputs-from has {len(X):,}. Give one of each per point."
        )
    return Data(table, X, header(names), source=table.source(names) if names else None)


def held_out_data(path: Path | None, reading: Reading, training: Data, long: str | None) -> Data | None:
    if path is None:
        return None
    table = reading.other_table(path)
    kinds = (training.X.select_dtypes(kind).columns for kind in ("category", "number"))
    return matching_data(table, table.select(list(training.X), *kinds), list(training.Y), long)


def matching_data(
    table: Table,
    X: pd.DataFrame,
    outputs: Sequence[str],
    long: str | None,
    read: Collection[str] | None = None,
    pivots: bool = True,
) -> Data:
    """The table's values of a model's `outputs`. Given `read`, only those columns are read, and the rest is NaN."""
    if not long:
        return Data(table, X, select_outputs(table, list(outputs if read is None else read)).reindex(columns=outputs))
    form = long_form(table, X, long, need_values=read is None or bool(read))
    if unknown := list(pd.Index(form.labels.unique()).difference(outputs)):
        raise ValueError(
            f"Column {form.tasks.name!r} of {table.path} holds {listed(unknown)}, which the model has no output "
            f"for. It has {listed(outputs)}."
        )
    cells = TaskData(table, X, header(outputs), form)
    return cells.pivoted() if pivots else cells


def long_form(table: Table, X: pd.DataFrame, long: str, need_values: bool = True) -> LongForm:
    names = split_names(long)
    tasks, values = table.find(names) if need_values else (*table.find(names[:1]), names[1])
    for name in {tasks, values} & set(X):
        raise ValueError(f"Column {name!r} is in --long, and is also an input. Keep it in one of them.")
    numbers = select_outputs(table, [values])[values] if need_values else pd.Series(np.nan, X.index, name=values)
    return LongForm(X, pd.Series(table.categories(tasks), X.index, name=tasks), numbers)


def select_outputs(table: Table, names: Sequence[str]) -> pd.DataFrame:
    Y = table.select(names, numeric=set(names))
    for name in Y.select_dtypes(["datetime", "datetimetz"]):
        raise ValueError(f"Column {name!r} of {table.path} holds dates, which cannot be outputs. Leave it out.")
    return Y


def group_labels(table: Table, name: str) -> pd.Series:
    labels = pd.Series(table.categories(name), table.index)
    for row in np.flatnonzero(labels.isna() | labels.isin(MISSING))[:1]:
        place = row_name(table.index, row)
        raise ValueError(f"Column {name!r} of {table.path} is empty in {place}. Give every row a group.")
    return labels


def _warn_if_long(data: Data, groups: str | None) -> None:
    """A long table read as a wide one would pool all its outputs into one."""
    if data.Y.shape[1] != 1 or not data.X.duplicated().any():
        return
    for name, kind in data.table.kinds.items():
        if kind == "text" and name not in {*data.X, groups}:
            labels = data.table.categories(name)
            if 2 * len(labels.categories) <= len(labels) and not data.X.assign(**{name: labels}).duplicated().any():
                warnings.warn(
                    f"Rows with the same inputs differ in {name!r}, and are all modelled as one output. If it names "
                    f"the outputs, add --long {name},{data.Y.columns[0]}.",
                    stacklevel=1,
                )
