"""The `fit` command."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from mogp.cli import options
from mogp.cli.destinations import check_destinations
from mogp.cli.names import split_names


def fit(
    data: options.TablePath,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The model file to write.")],
    inputs: options.Inputs = None,
    inputs_from: options.InputsFrom = None,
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
    """Fit a model to a table, save it and print its summary."""
    from mogp.cli import columns
    from mogp.cli.recipe import Recipe
    from mogp.cli.stored import StoredTable, is_large
    from mogp.cli.training import Training
    from mogp.tables import Table

    recipe = Recipe(model, latents, inducing, log_outputs, seed, published, inference, kernel, objective, restarts)
    training = Training(recipe, log_dir, quiet, checkpoint_dir, precision, distribute, bool(validation))
    if inputs_from and long:
        raise typer.BadParameter("A long table holds its own inputs. Omit it.", param_hint="--inputs-from")
    if training.is_chief:
        check_destinations([data, inputs_from, validation], models={"--out": out}, folders=training.folders)
    read = partial(Table, decimal=decimal, day_first=day_first, encoding=encoding, missing=split_names(missing))
    table: Table
    if inputs_from:
        table, others = StoredTable(data, read, split_names(missing), "y"), read(inputs_from, sheet=sheet)
    else:
        streams = recipe.scales and not long and sheet is None and is_large(data)
        table, others = StoredTable(data, read, split_names(missing)) if streams else read(data, sheet=sheet), None
    given = columns.training_data(
        table, inputs, outputs, exclude, categorical, long, takes_tasks=recipe.scales, inputs_from=others
    )
    held_out = columns.held_out_data(read(validation), given, long) if validation else None
    with training.fitted(given, held_out, if_interrupted=out) as estimator:
        if training.is_chief:
            estimator.save(out)
            print(estimator.summary())
