"""The `compare` command."""

from typing import Annotated, get_args

import numpy as np
import pandas as pd
import typer

import mogp
from mogp.cli import columns, options
from mogp.cli.console import import_tensorflow_quietly, say
from mogp.cli.recipe import by_position
from mogp.folds import SCHEMES
from mogp.tables import Table, write_frame
from mogp.tables.layout import row_name
from mogp.tables.numbers import MISSING
from mogp.tables.writing import STANDARD_OUTPUT, check_destination

_FOLDS = "Folds"
_USUAL = "gprn,independent,slfm,lmc"


def compare(
    data: options.TablePath,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    exclude: options.Exclude = None,
    categorical: options.Categorical = None,
    long: options.Long = None,
    models: Annotated[
        str | None,
        typer.Option(metavar="NAMES", help=f"The models to compare. Default: {_USUAL}, or none with --kernel."),
    ] = None,
    kernel: Annotated[
        list[str] | None,
        typer.Option(metavar="EXPRESSION", help="Add an exact GP with this kernel. Repeat it for more."),
    ] = None,
    evidence: Annotated[
        bool, typer.Option("--evidence", help="Add each GP's evidence and probability, and the inputs' relevances.")
    ] = False,
    average: Annotated[bool, typer.Option("--average", help="Also score the GPs' Bayesian model average.")] = False,
    folds: Annotated[
        str | None,
        typer.Option(
            metavar="KIND",
            help=f"{', '.join(SCHEMES)}, or none with --evidence. Default: random, or grouped by --groups.",
            rich_help_panel=_FOLDS,
        ),
    ] = None,
    num_folds: Annotated[int, typer.Option(min=2, help="The number of folds.", rich_help_panel=_FOLDS)] = 5,
    groups: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Hold out its groups whole.", rich_help_panel=_FOLDS)
    ] = None,
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="Also write the scores here; - for them alone.")
    ] = None,
    out_format: options.OutFormat = None,
    seed: options.Seed = None,
    sheet: options.Sheet = None,
    decimal: options.Decimal = None,
    day_first: options.DayFirst = None,
    encoding: options.Encoding = None,
    quiet: options.Quiet = False,
) -> None:
    """Cross-validate several models on a table, and print their scores with standard errors."""
    folds = folds or ("grouped" if groups else "random")
    if folds not in SCHEMES and not (evidence and folds == "none"):
        raise typer.BadParameter(f"Give one of {', '.join(SCHEMES)}; or none, with --evidence.", param_hint="--folds")
    if bool(groups) != (folds == "grouped"):
        raise typer.BadParameter("Grouped folds need it, and no other kind uses it.", param_hint="--groups")
    out = out or (STANDARD_OUTPUT if out_format else None)
    if out:
        check_destination(out, out_format, [data])
    names = [] if kernel and models is None else _model_names(_USUAL if models is None else models)
    expressions = [str(options.check_kernel(own)) for own in kernel or ()]
    if average and len({*expressions, *(name for name in names if name.lower() == "gp")}) < 2:
        raise typer.BadParameter("It averages exact GPs. Give two or more with --kernel.", param_hint="--average")
    table = Table(data, decimal=decimal, day_first=day_first, encoding=encoding, sheet=sheet)
    groups = groups and table.find([groups])[0]
    labels = _group_labels(table, groups) if groups else None
    given = columns.training_data(table, inputs, outputs, exclude, categorical, long, groups)
    kernels = {own: by_position(own, given) for own in expressions}
    if not quiet:
        for line in given.describe():
            say(line)
    import_tensorflow_quietly()
    from mogp.models import MODELS

    common = {"seed": seed or 0, "progress": False if quiet else None}
    estimators = {name: MODELS[name.lower()](**common) for name in names}
    estimators |= {name: MODELS["gp"](own, **common) for name, own in kernels.items()}
    labels = None if labels is None else labels.loc[given.X.index]
    scheme = None if folds == "none" else folds
    scores = mogp.compare(estimators, given.X, given.Y, scheme, num_folds, labels, seed or 0, evidence, average)
    if out != STANDARD_OUTPUT:
        print(_readable(scores))
    if out:
        write_frame(out, scores, format=out_format)


def _group_labels(table: Table, name: str) -> pd.Series:
    labels = pd.Series(table.categories(name), table.index)
    for row in np.flatnonzero(labels.isna() | labels.isin(MISSING))[:1]:
        place = row_name(table.index, row)
        raise ValueError(f"Column {name!r} of {table.path} is empty in {place}. Give every row a group.")
    return labels


def _model_names(option: str) -> list[str]:
    names, known = columns.split_names(option), get_args(options.ModelName)
    if not names or any(name.lower() not in known for name in names):
        raise typer.BadParameter(f"Choose among {', '.join(known)}.", param_hint="--models")
    return names


def _readable(scores: pd.DataFrame) -> str:
    """A column for each model, so that the table fits a terminal."""
    rows = {}
    for name in scores.columns[~scores.columns.isin(scores.columns + "_se")]:
        style = "{:.2f}" if name in ("log_evidence", "bound") else "{:.4g}"
        rows[name] = scores[name].map(style.format)
        if f"{name}_se" in scores:
            rows[name] += scores[f"{name}_se"].map(" ± {:.2g}".format)
        rows[name] = rows[name].where(scores[name].notna(), "")
    return pd.DataFrame(rows).T.rename_axis(columns=None).to_string()
