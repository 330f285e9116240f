"""From the columns named on the command line, or in a fitted model, to the library's X and Y and back."""

import csv
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mogp.tables import Table
from mogp.tables.reading import list_names


def split_names(option: str | None) -> list[str]:
    """The names in `x,y`. One that holds a comma is put in double quotes."""
    cells = next(csv.reader((option or "").splitlines(), skipinitialspace=True), [])
    return [cell.strip() for cell in cells if cell.strip()]


def training_frames(
    table: Table, inputs: str | None, outputs: str | None, exclude: str | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """X and Y, under the table's own column names."""
    input_names, output_names, excluded = (table.find(split_names(option)) for option in (inputs, outputs, exclude))
    if not input_names:
        raise ValueError(f"Name the input columns with --inputs. {table.path} has {list_names(table.kinds)}.")
    for name in set(input_names) & {*output_names, *excluded}:
        raise ValueError(f"Column {name!r} is in --inputs and in --outputs or --exclude. Keep it in one of them.")
    candidates = output_names or [name for name, kind in table.kinds.items() if kind == "number"]
    taken = {*input_names, *excluded}
    output_names = [name for name in candidates if name not in taken]
    if not output_names:
        raise ValueError(f"{table.path} has no number column left to model. Name the outputs with --outputs.")
    return table.select(input_names), select_outputs(table, output_names)


def select_outputs(table: Table, names: Sequence[str]) -> pd.DataFrame:
    Y = table.select(names)
    for name in Y.select_dtypes("datetime"):
        raise ValueError(f"Column {name!r} of {table.path} holds dates, which cannot be outputs. Leave it out.")
    return Y


def describe_roles(table: Table, X: pd.DataFrame, Y: pd.DataFrame) -> list[str]:
    """Lines that say which columns are modelled, and why the others are not."""
    lines = [f"Inputs: {list_names(X)}", f"Outputs ({Y.shape[1]:,}): {list_names(Y)}"]
    skipped: dict[str, list[str]] = {}
    for name, kind in table.kinds.items():
        if name not in X and name not in Y:
            skipped.setdefault("not asked for" if kind == "number" else kind, []).append(name)
    return lines + [f"Skipped ({reason}): {list_names(names)}" for reason, names in skipped.items()]


def model_columns(fitted_names: Sequence[Any] | None, count: int, given: str | None, option: str) -> list[str]:
    """The names of a fitted model's inputs or outputs: its own, or those of `option` if it was fitted on arrays."""
    names = split_names(given)
    if fitted_names is not None:
        if names:
            raise ValueError(f"The model names its own columns ({list_names(map(str, fitted_names))}). Omit {option}.")
        return list(map(str, fitted_names))
    if len(names) != count:
        raise ValueError(f"The model was fitted without column names. Name its {count}, in order, with {option}.")
    return names


def as_fitted(frame: pd.DataFrame, fitted_names: Sequence[Any] | None) -> pd.DataFrame | np.ndarray:
    """`frame` labelled as the model's training data were: by names that need not be text, or not at all."""
    if fitted_names is None:
        return frame.to_numpy()
    return frame.rename(columns={str(name): name for name in fitted_names})


def result_columns(prediction: Any, names: Sequence[str], level: float, with_mean: bool = True) -> pd.DataFrame:
    """Columns NAME_mean, NAME_sd, NAME_lower and NAME_upper for each output in turn."""
    lower, upper = prediction.interval(level)
    parts = {"mean": prediction.mean} if with_mean else {}
    parts |= {"sd": np.sqrt(prediction.variance), "lower": lower, "upper": upper}
    values = np.stack([np.reshape(np.asarray(part), (-1, len(names))) for part in parts.values()], axis=-1)
    return pd.DataFrame(values.reshape(len(values), -1), columns=[f"{name}_{part}" for name in names for part in parts])
