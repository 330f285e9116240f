"""The `compare` command."""

from typing import Annotated

import typer

import mogp
from mogp.cli import options
from mogp.cli.destinations import check_destinations
from mogp.cli.names import USUAL_MODELS, model_names
from mogp.tables.file_names import STANDARD_OUTPUT, check_destination

_FOLDS = "Folds"


def compare(
    *,
    data: options.TablePath,
    chosen: options.ColumnChoice,
    models: Annotated[
        str | None,
        typer.Option(metavar="NAMES", help=f"The models to compare. Default: {USUAL_MODELS}, or none with --kernel."),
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
            help="random, blocked, grouped, time, or none with --evidence. Default: random, or grouped by --groups.",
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
    reading: options.Reading,
    quiet: options.Quiet = False,
) -> None:
    """Cross-validate several models on a table, and print their scores with standard errors."""
    from mogp.cli import columns, comparisons
    from mogp.data.folds import SCHEMES
    from mogp.tables import write_frame

    folds = folds or ("grouped" if groups else "random")
    if folds not in SCHEMES and not (evidence and folds == "none"):
        raise typer.BadParameter(f"Give one of {', '.join(SCHEMES)}; or none, with --evidence.", param_hint="--folds")
    if bool(groups) != (folds == "grouped"):
        raise typer.BadParameter("Grouped folds need it, and no other kind uses it.", param_hint="--groups")
    out = out or (STANDARD_OUTPUT if out_format else None)
    if out:
        check_destinations([data], files={"--out": out})
        check_destination(out, out_format)
    names = [] if kernel and models is None else model_names(USUAL_MODELS if models is None else models)
    expressions = [str(options.check_kernel(expression)) for expression in kernel or ()]
    if average and len({*expressions, *(name for name in names if name.lower() == "gp")}) < 2:
        raise typer.BadParameter("It averages exact GPs. Give two or more with --kernel.", param_hint="--average")
    table = reading.table(data)
    groups = groups and table.find([groups])[0]
    labels = comparisons.group_labels(table, groups) if groups else None
    given = columns.training_data(table, chosen, groups)
    estimators = comparisons.estimators(names, expressions, given, seed or 0, quiet)
    labels = None if labels is None else labels.loc[given.X.index]
    scheme = None if folds == "none" else folds
    scores = mogp.compare(estimators, given.X, given.Y, scheme, num_folds, labels, seed or 0, evidence, average)
    if out != STANDARD_OUTPUT:
        print(comparisons.readable(scores))
    if out:
        write_frame(out, scores, format=out_format)
