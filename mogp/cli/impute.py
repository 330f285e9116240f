"""The `impute` command."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from mogp.cli import options
from mogp.cli.console import say
from mogp.cli.destinations import check_destinations
from mogp.cli.names import split_names
from mogp.tables.file_names import STANDARD_OUTPUT, check_destination


def impute(
    data: options.TablePath,
    out: options.TableOut = STANDARD_OUTPUT,
    out_format: options.OutFormat = None,
    fitted: Annotated[Path | None, typer.Option(metavar="MODEL", help="Use this model instead of fitting.")] = None,
    median: Annotated[bool, typer.Option("--median", help="Fill with medians, which suit --log-outputs.")] = False,
    intervals: Annotated[bool, typer.Option("--intervals", help="Add sd, lower and upper columns.")] = False,
    level: options.Level = 0.95,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    exclude: options.Exclude = None,
    categorical: options.Categorical = None,
    long: options.Long = None,
    model: options.Model = None,
    kernel: options.Kernel = None,
    inference: options.Inference = None,
    objective: options.Objective = None,
    restarts: options.Restarts = None,
    latents: options.Latents = None,
    inducing: options.Inducing = None,
    log_outputs: options.LogOutputs = None,
    seed: options.Seed = None,
    published: options.Published = False,
    log_dir: options.LogDir = None,
    validation: options.Validation = None,
    checkpoint_dir: options.CheckpointDir = None,
    precision: options.Precision = None,
    distribute: options.Distribute = None,
    sheet: options.Sheet = None,
    decimal: options.Decimal = None,
    day_first: options.DayFirst = None,
    encoding: options.Encoding = None,
    missing: options.Missing = None,
    real: options.Real = None,
    quiet: options.Quiet = False,
) -> None:
    """Fill the gaps in a table's outputs, and leave every other cell as it is."""
    from mogp.cli import columns
    from mogp.cli.data import TaskData, TaskPrediction, suited
    from mogp.cli.recipe import Recipe
    from mogp.cli.saved import SavedModel
    from mogp.cli.training import Training
    from mogp.tables import Table, write_table

    recipe = Recipe(model, latents, inducing, log_outputs, seed, published, inference, kernel, objective, restarts)
    training = Training(recipe, log_dir, quiet, checkpoint_dir, precision, distribute, bool(validation))
    for_new_fit = exclude, categorical, log_dir, validation, *training.large_options.values()
    if fitted and (recipe != Recipe() or any(for_new_fit)):
        raise typer.BadParameter(
            "Omit --exclude, --categorical and the model options, which are for a new fit.", param_hint="--fitted"
        )
    if training.is_chief:
        check_destinations([data, fitted, validation], files={"--out": out}, folders=training.folders)
        check_destination(out, out_format)
    read = partial(Table, decimal=decimal, day_first=day_first, encoding=encoding, missing=split_names(missing))
    table = read(data, sheet=sheet)
    if fitted:
        saved = SavedModel(fitted)
        given = columns.matching_data(
            table, saved.inputs(table, inputs), saved.output_names(outputs), long, pivots=False
        )
        estimator = saved.load()
        given = suited(given, estimator)
        X, Y = saved.as_inputs(given.X), saved.as_outputs(given.Y)
    else:
        given = columns.training_data(table, inputs, outputs, exclude, categorical, long, takes_tasks=recipe.scales)
        held_out = columns.held_out_data(read(validation), given, long) if validation else None
        with training.fitted(given, held_out) as estimator:
            X, Y = given.X, given.Y
    if not training.is_chief:
        return
    prediction = TaskPrediction(estimator, X, given) if isinstance(given, TaskData) else estimator.impute(X, Y)
    names = list(given.Y)
    before, filled = given.given(), given.by_row(prediction.median if median else prediction.mean, names)
    spread = given.results(prediction, names, level, with_mean=False) if intervals else None
    write_table(out, table, fill=filled, append=spread, format=out_format)
    if not quiet:
        count, gaps = filled.notna().sum(axis=None), (before.isna() & filled.notna()).sum(axis=None)
        say(f"Filled {gaps:,} of {count:,} cells.")
