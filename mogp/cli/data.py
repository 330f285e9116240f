"""A table as the library takes it, and the library's results back on the table's rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter, methodcaller
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from mogp.data.sources import Source
from mogp.inference.plan import Shape, makes_a_table
from mogp.support.wording import listed
from mogp.tables import LongForm, Table


@dataclass(frozen=True)
class Data:
    """A table's inputs and outputs, with a column for each output. `long` holds them as they were before a pivot."""

    table: Table
    X: pd.DataFrame
    Y: pd.DataFrame
    long: LongForm | None = None
    source: Source | None = None  # if the outputs stay in their file, and Y has only their names
    places: pd.DataFrame | None = None  # of the outputs

    def for_fit(self) -> dict[str, Any]:
        places = {} if self.places is None else {"output_inputs": self.places}
        return {"X": self.X, "Y": self.source or self.Y, **places}

    def _error_columns(self, suffix: str | None) -> dict[str, str]:
        """The table's name for the errors of each of its columns of values that has some."""
        names = [self.long.values.name] if self.long else list(self.Y)
        found = self.table.match(f"{name}{suffix}" for name in names if suffix)
        if suffix and not found:
            raise ValueError(
                f"{self.table.path} has no column of errors, such as '{names[0]}{suffix}'. Check --errors."
            )
        return {name: found[f"{name}{suffix}"] for name in names if f"{name}{suffix}" in found}

    def _listed_errors(self, suffix: str) -> pd.DataFrame:
        columns = self._error_columns(suffix)
        return self.table.select(list(columns.values()), numeric=set(columns.values())).set_axis(list(columns), axis=1)

    def errors(self, suffix: str) -> Any:
        """The standard errors of Y, laid out as it is."""
        errors = self._listed_errors(suffix)
        errors = replace(self.long, values=errors.iloc[:, 0]).pivot()[1] if self.long else errors
        return errors.reindex(columns=self.Y.columns).to_numpy()

    def pivoted(self) -> "Data":
        """With a column for each output."""
        return self

    def given(self) -> pd.DataFrame:
        """The outputs, as `by_row` lays them out."""
        return self.by_row(self.Y, list(self.Y))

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

    def describe(self, error_suffix: str | None = None) -> list[str]:
        """Lines that say which columns are modelled, and why the others are not."""
        lines = [f"Inputs: {listed(self.X)}"]
        for name, column in self.X.select_dtypes("category").items():
            lines.append(f"Categories of {name!r}: {listed(column.cat.categories)}")
        lines.append(f"Outputs ({self.Y.shape[1]:,}): {listed(self.Y, 8)}")
        lines += [] if self.places is None else [f"Their places: {listed(self.places)}"]
        errors = self._error_columns(error_suffix).values()
        lines += [f"Their errors: {listed(errors, 8)}"] * bool(errors)
        used = {*self.X, *errors, *((self.long.tasks.name, self.long.values.name) if self.long else self.Y)}
        skipped: dict[str, list[str]] = {}
        for name, kind in self.table.kinds.items():
            if name not in used:
                skipped.setdefault("not asked for" if kind == "number" else kind, []).append(name)
        return lines + [f"Skipped ({reason}): {listed(names)}" for reason, names in skipped.items()]


def header(names: Sequence[str]) -> pd.DataFrame:
    """The Y, without rows, of outputs that are not held as a table."""
    return pd.DataFrame(np.empty((0, len(names))), columns=names)


@dataclass(frozen=True)
class TaskData(Data):
    """A long table that is not pivoted. X and results have one row for each of its own."""

    long: LongForm = field()  # without the default

    def for_fit(self) -> dict[str, Any]:
        used = self.long.labels.isin(self.Y.columns).to_numpy()
        return {"X": self.X[used], "Y": self.long.values[used], "tasks": self.long.labels[used]}

    def errors(self, suffix: str) -> Any:
        return self._listed_errors(suffix).to_numpy()[self.long.labels.isin(self.Y.columns), 0]

    def given(self) -> pd.DataFrame:
        return self.long.values.where(self.long.labels.isin(self.Y.columns)).to_frame()

    def by_row(self, values: Any, names: Sequence[str]) -> pd.DataFrame:
        return pd.Series(values, self.X.index, name=self.long.values.name).to_frame()

    def pivoted(self) -> Data:
        X, Y = self.long.pivot()
        return Data(self.table, X[self.X.columns], Y.reindex(columns=self.Y.columns), self.long)


def suited(data: Data, model: Any) -> Data:
    """A long table stays unpivoted if its tasks have inputs of their own, and the model takes `tasks=`."""
    is_able = type(model).__name__ == "GPRN" and model.inference == "vb" and not model.output_kinds
    shape = isinstance(data, TaskData) and Shape(data.long.shape[0], data.Y.shape[1], cells=len(data.long.X))
    return data if is_able and shape and not makes_a_table(shape) else data.pivoted()


def predict_tasks(model: Any, X: pd.DataFrame, data: TaskData, noise: bool = True) -> Any:
    """Each row's own output, with the parts of `mogp.Prediction` that the commands write.

    Values that the table holds stay as they are, and rows of outputs that the model lacks are NaN.
    """
    given, parts = data.given().to_numpy()[:, 0], []
    names = pd.Index(model._fitted.schema.output_labels)
    positions = (names.map(str) if model.output_names_ else data.Y.columns).get_indexer(data.long.labels)
    is_logged = model._fitted.scaling.logged[positions]
    for on_scale in (is_logged, ~is_logged):  # one prediction is on one scale
        if len(rows := np.flatnonzero(on_scale & (positions >= 0) & np.isnan(given))):
            parts.append((rows, model.predict_distribution(X.iloc[rows], noise=noise, tasks=names[positions[rows]])))

    def joined(answer: Callable[[Any], np.ndarray], elsewhere: np.ndarray = given) -> np.ndarray:
        values = elsewhere.copy()
        for rows, prediction in parts:
            values[rows] = answer(prediction)
        return values

    return SimpleNamespace(
        mean=joined(attrgetter("mean")),
        median=joined(attrgetter("median")),
        variance=joined(attrgetter("variance"), 0 * np.abs(given)),
        interval=lambda level: [joined(methodcaller("quantile", 0.5 + side * level / 2)) for side in (-1, 1)],
    )
