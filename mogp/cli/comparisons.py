"""What `compare` and `report --compare` give the library, and how its scores are printed."""

from typing import Any

import numpy as np
import pandas as pd

from mogp.cli.console import import_tensorflow_quietly, say
from mogp.cli.data import Data
from mogp.cli.recipe import by_position
from mogp.tables import Table
from mogp.tables.layout import row_name
from mogp.tables.numbers import MISSING


def estimators(names: list[str], expressions: list[str], data: Data, seed: int, quiet: bool) -> dict[str, Any]:
    """The named models, and an exact GP for each kernel expression."""
    kernels = {kernel: by_position(kernel, data) for kernel in expressions}
    for line in () if quiet else data.describe():
        say(line)
    import_tensorflow_quietly()
    from mogp.models import MODELS

    common = {"seed": seed, "progress": False if quiet else None}
    named = {name: MODELS[name.lower()](**common) for name in names}
    return named | {name: MODELS["gp"](kernel, **common) for name, kernel in kernels.items()}


def group_labels(table: Table, name: str) -> pd.Series:
    labels = pd.Series(table.categories(name), table.index)
    for row in np.flatnonzero(labels.isna() | labels.isin(MISSING))[:1]:
        place = row_name(table.index, row)
        raise ValueError(f"Column {name!r} of {table.path} is empty in {place}. Give every row a group.")
    return labels


def readable(scores: pd.DataFrame) -> str:
    """A column for each model, so that the table fits a terminal."""
    rows = {}
    for name in scores.columns[~scores.columns.isin(scores.columns + "_se")]:
        style = "{:.2f}" if name in ("log_evidence", "bound") else "{:.4g}"
        rows[name] = scores[name].map(style.format)
        if f"{name}_se" in scores:
            rows[name] += scores[f"{name}_se"].map(" ± {:.2g}".format)
        rows[name] = rows[name].where(scores[name].notna(), "")
    return pd.DataFrame(rows).T.rename_axis(columns=None).to_string()
