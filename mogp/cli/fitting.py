"""The commands that fit a model to a table: `fit` and `impute`."""

from pathlib import Path
from typing import Annotated

import typer

from mogp import tables
from mogp.cli import options
from mogp.cli.console import say
from mogp.cli.destinations import check_destinations
from mogp.cli.options import option, switch
from mogp.cli.recipe import Recipe
from mogp.cli.training import Training
from mogp.tables.file_names import STANDARD_OUTPUT

_INPUTS_FROM = "A table of the inputs, if TABLE holds only outputs."


def fit(
    *,
    data: options.TablePath,
    out: Annotated[Path, option("FILE", "The model file to write.")],
    chosen: options.ColumnChoice,
    inputs_from: Annotated[Path | None, option("FILE", _INPUTS_FROM, options.COLUMNS)] = None,
    training: Training,
    reading: options.Reading,
) -> None:
    """Fit a model to a table, save it and print its summary."""
    from mogp.cli.stored import StoredTable, is_large

    if inputs_from and chosen.long:
        raise typer.BadParameter("A long table holds its own inputs. Omit it.", param_hint="--inputs-from")
    if training.is_chief:
        check_destinations([data, inputs_from, *training.files], models={"--out": out}, folders=training.folders)
    may_stream = training.takes_tasks and not training.errors
    streams = inputs_from or (may_stream and not chosen.long and reading.sheet is None and is_large(data))
    table = StoredTable(data, reading, prefix="y" if inputs_from else "") if streams else reading.table(data)
    inputs = reading.table(inputs_from) if inputs_from else None
    with training.fitted(*training.read(table, chosen, reading, inputs), if_interrupted=out) as estimator:
        if training.is_chief:
            estimator.save(out)
            print(estimator.summary())


def impute(
    *,
    data: options.TablePath,
    out: options.TableOut = STANDARD_OUTPUT,
    out_format: options.OutFormat = None,
    fitted: Annotated[Path | None, option("MODEL", "Use this model instead of fitting.")] = None,
    median: Annotated[bool, switch("--median", "Fill with medians, which suit --log-outputs.")] = False,
    intervals: Annotated[bool, switch("--intervals", "Add sd, lower and upper columns.")] = False,
    level: options.Level = 0.95,
    chosen: options.ColumnChoice,
    training: Training,
    reading: options.Reading,
) -> None:
    """Fill the gaps in a table's outputs, and leave every other cell as it is."""
    from mogp.cli import columns
    from mogp.cli.data import TaskData, predict_tasks, suited
    from mogp.cli.saved import SavedModel

    for_any_model = Training(Recipe(), errors=training.errors, quiet=training.quiet)
    if fitted and (training != for_any_model or chosen.exclude or chosen.categorical):
        message = "Omit --exclude, --categorical and the model options, which are for a new fit."
        raise typer.BadParameter(message, param_hint="--fitted")
    if training.is_chief:
        check_destinations([data, fitted, *training.files], table=(out, out_format), folders=training.folders)
    table = reading.table(data)
    if fitted:
        saved = SavedModel(fitted)
        X, names = saved.inputs(table, chosen.inputs), saved.output_names(chosen.outputs)
        given = columns.matching_data(table, X, names, chosen.long, pivots=False)
        estimator = saved.load()
        given = suited(given, estimator)
        X, Y = saved.as_inputs(given.X), saved.as_outputs(given.Y)
    else:
        given, held_out = training.read(table, chosen, reading)
        with training.fitted(given, held_out) as estimator:
            X, Y = given.X, given.Y
    if not training.is_chief:
        return
    if isinstance(given, TaskData):
        prediction = predict_tasks(estimator, X, given)
    else:
        prediction = estimator.impute(X, Y, errors=given.errors(training.errors) if training.errors else None)
    names = list(given.Y)
    before, filled = given.given(), given.by_row(prediction.median if median else prediction.mean, names)
    spread = given.results(prediction, names, level, with_mean=False) if intervals else None
    tables.write_table(out, table, fill=filled, append=spread, format=out_format)
    if not training.quiet:
        count, gaps = filled.notna().sum(axis=None), (before.isna() & filled.notna()).sum(axis=None)
        say(f"Filled {gaps:,} of {count:,} cells.")
