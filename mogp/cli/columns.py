"""From the columns named on the command line to the library's X and Y, and from results back to the table's rows."""

import csv
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mogp.checked_table import read_inputs
from mogp.tables import LongForm, Table
from mogp.tables.layout import list_names


def split_names(option: str | None) -> list[str]:
    """The names in `x,y`. One that holds a comma is put in double quotes."""
    cells = next(csv.reader((option or "").splitlines(), skipinitialspace=True), [])
    return [cell.strip() for cell in cells if cell.strip()]


@dataclass(frozen=True)
class Data:
    """A table's inputs and outputs, with a column for each output. `long` holds them as they were before a pivot."""

    table: Table
    X: pd.DataFrame
    Y: pd.DataFrame
    long: LongForm | None = None

    def by_row(self, values: Any, names: Sequence[str]) -> pd.DataFrame:
        """Results [N, P] for the outputs `names`, with a row for each of the table's own."""
        wide = pd.DataFrame(np.reshape(np.asarray(values), (-1, len(names))), columns=names, copy=False)
        return self.long.unpivot(wide).to_frame() if self.long else wide

    def results(self, prediction: Any, names: Sequence[str], level: float, with_mean: bool = True) -> pd.DataFrame:
        """Columns NAME_mean, NAME_sd, NAME_lower and NAME_upper for each of the table's value columns in turn."""
        lower, upper = prediction.interval(level)
        parts = {"mean": prediction.mean} if with_mean else {}
        parts |= {"sd": np.sqrt(prediction.variance), "lower": lower, "upper": upper}
        frames = [self.by_row(part, names) for part in parts.values()]
        values = np.stack([frame.to_numpy() for frame in frames], axis=-1).reshape(len(frames[0]), -1)
        return pd.DataFrame(values, columns=[f"{name}_{part}" for name in frames[0] for part in parts], copy=False)

    def describe(self) -> list[str]:
        """Lines that say which columns are modelled, and why the others are not."""
        lines = [f"Inputs: {list_names(self.X)}"]
        for name, column in self.X.select_dtypes("category").items():
            lines.append(f"Categories of {name!r}: {list_names(column.cat.categories)}")
        lines.append(f"Outputs ({self.Y.shape[1]:,}): {list_names(self.Y, 8)}")
        used = {*self.X, *((self.long.tasks.name, self.long.values.name) if self.long else self.Y)}
        skipped: dict[str, list[str]] = {}
        for name, kind in self.table.kinds.items():
            if name not in used:
                skipped.setdefault("not asked for" if kind == "number" else kind, []).append(name)
        return lines + [f"Skipped ({reason}): {list_names(names)}" for reason, names in skipped.items()]


def training_data(
    table: Table,
    inputs: str | None,
    outputs: str | None = None,
    exclude: str | None = None,
    categorical: str | None = None,
    long: str | None = None,
    groups: str | None = None,
) -> Data:
    """X and Y under the table's own names. The column `groups` is no output, and a pivot keeps its groups apart."""
    input_names, kinds = table.expand(split_names(inputs)), table.kinds
    if not input_names:
        raise ValueError(f"Name the input columns with --inputs. {table.path} has {list_names(kinds)}.")
    categories = {*table.find(split_names(categorical)), *(name for name in input_names if kinds[name] == "text")}
    for name in categories - set(input_names):
        raise ValueError(f"Column {name!r} is in --categorical, which is for inputs. Add it to --inputs too.")
    X = table.select(input_names, categories)
    read_inputs(X)  # only for a quick answer, before TensorFlow is imported
    if long:
        X_and_groups = X.assign(**{groups: table.categories(groups)}) if groups and groups not in X else X
        form = long_form(table, X_and_groups, long)
        pivoted, Y = form.pivot()
        chosen, excluded = split_names(outputs), split_names(exclude)
        for name in {*chosen, *excluded} - set(Y):
            raise ValueError(
                f"Column {form.tasks.name!r} of {table.path} never holds {name!r}. It has {list_names(Y)}."
            )
        names = [name for name in chosen or Y.columns[Y.notna().any()] if name not in excluded]
        data = Data(table, pivoted[input_names], Y[names], form)
    else:
        chosen, excluded = table.expand(split_names(outputs)), table.expand(split_names(exclude))
        for name in set(input_names) & {*chosen, *excluded}:
            raise ValueError(f"Column {name!r} is in --inputs and in --outputs or --exclude. Keep it in one of them.")
        taken = {*input_names, *excluded, groups}
        candidates = chosen or [name for name, kind in kinds.items() if kind == "number"]
        data = Data(table, X, select_outputs(table, [name for name in candidates if name not in taken]))
        _warn_if_long(data, groups)
    if data.Y.empty:
        raise ValueError(f"{table.path} has no number column left to model. Name the outputs with --outputs.")
    return data


def held_out_data(table: Table, training: Data, long: str | None) -> Data:
    kinds = (training.X.select_dtypes(kind).columns for kind in ("category", "number"))
    return matching_data(table, table.select(list(training.X), *kinds), list(training.Y), long)


def matching_data(
    table: Table, X: pd.DataFrame, outputs: Sequence[str], long: str | None, read: Collection[str] | None = None
) -> Data:
    """The table's values of a model's `outputs`. Given `read`, only those columns are read, and the rest is NaN."""
    if not long:
        return Data(table, X, select_outputs(table, list(outputs if read is None else read)).reindex(columns=outputs))
    form = long_form(table, X, long, need_values=read is None or bool(read))
    X, Y = form.pivot()
    if unknown := list(Y.columns.difference(outputs)):
        raise ValueError(
            f"Column {form.tasks.name!r} of {table.path} holds {list_names(unknown)}, which the model has no output "
            f"for. It has {list_names(outputs)}."
        )
    return Data(table, X, Y.reindex(columns=outputs), form)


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
