"""The `compare` command."""

from typing import Annotated, Any

import pandas as pd
import typer

import mogp
from mogp.cli import columns, options
from mogp.cli.console import import_tensorflow_quietly, say
from mogp.files import atomic_write, check_writable
from mogp.folds import SCHEMES
from mogp.tables import Table
from mogp.tables.numbers import MISSING
from mogp.tables.reading import DEFAULT_ENCODING
from mogp.tables.writing import STANDARD_OUTPUT

_FOLDS = "Folds"


def compare(
    data: options.TablePath,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    exclude: options.Exclude = None,
    models: Annotated[str, typer.Option(metavar="NAMES", help="The models to compare.")] = "gprn,independent,slfm,lmc",
    folds: Annotated[
        str | None,
        typer.Option(
            metavar="KIND",
            help=f"{', '.join(SCHEMES)}. Default: random, or grouped by --groups.",
            rich_help_panel=_FOLDS,
        ),
    ] = None,
    num_folds: Annotated[int, typer.Option(min=2, help="The number of folds.", rich_help_panel=_FOLDS)] = 5,
    groups: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Hold out its groups whole.", rich_help_panel=_FOLDS)
    ] = None,
    out: Annotated[str | None, typer.Option(metavar="FILE", help="Also write CSV here; - for CSV alone.")] = None,
    seed: options.Seed = None,
    decimal: options.Decimal = None,
    day_first: options.DayFirst = None,
    encoding: options.Encoding = None,
    quiet: options.Quiet = False,
) -> None:
    """Cross-validate several models on a table, and print their scores with standard errors."""
    folds = folds or ("grouped" if groups else "random")
    if folds not in SCHEMES:
        raise typer.BadParameter(f"Give one of {', '.join(SCHEMES)}.", param_hint="--folds")
    if bool(groups) != (folds == "grouped"):
        raise typer.BadParameter("Grouped folds need it, and no other kind uses it.", param_hint="--groups")
    if out not in (None, STANDARD_OUTPUT):
        check_writable(str(out), inputs=[data])
    table = Table(data, decimal=decimal, day_first=day_first, encoding=encoding or DEFAULT_ENCODING)
    X, Y = columns.training_frames(table, inputs, outputs, exclude)
    labels = None
    if groups:
        (name,) = table.find([groups])
        labels, Y = _group_labels(table, name), Y.drop(columns=name, errors="ignore")
    if not quiet:
        for line in columns.describe_roles(table, X, Y):
            say(line)
    import_tensorflow_quietly()
    estimators = _estimators(columns.split_names(models), seed=seed or 0, progress=False if quiet else None)
    scores = mogp.compare(estimators, X, Y, folds, num_folds, labels, seed or 0)
    print(scores.to_csv(lineterminator="\n").rstrip() if out == STANDARD_OUTPUT else _readable(scores))
    if out not in (None, STANDARD_OUTPUT):
        with atomic_write(str(out)) as file:
            scores.to_csv(file, lineterminator="\n")


def _group_labels(table: Table, name: str) -> list[str]:
    labels = list(table.categories(name).add_categories("").fillna(""))
    for line, label in zip(table.index, labels, strict=True):
        if label in MISSING:
            raise ValueError(f"Column {name!r} of {table.path} is empty in line {line}. Give every row a group.")
    return labels


def _estimators(names: list[str], **settings: Any) -> dict[str, Any]:
    from mogp.models import MODELS  # It imports TensorFlow.

    if not names or any(name.lower() not in MODELS for name in names):
        raise typer.BadParameter(f"Choose among {', '.join(MODELS)}.", param_hint="--models")
    return {name: MODELS[name.lower()](**settings) for name in names}


def _readable(scores: pd.DataFrame) -> str:
    """A column for each model, so that the table fits a terminal."""
    rows = {}
    for name in scores.columns[~scores.columns.str.endswith("_se")]:
        rows[name] = scores[name].map("{:.4g}".format)
        if f"{name}_se" in scores:
            rows[name] += scores[f"{name}_se"].map(" ± {:.2g}".format)
    return pd.DataFrame(rows).T.rename_axis(columns=None).to_string()
