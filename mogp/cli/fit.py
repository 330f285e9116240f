"""The `fit` command."""

from pathlib import Path
from typing import Annotated

import typer

from mogp.cli import options
from mogp.cli.destinations import check_destinations
from mogp.cli.training import Training


def fit(
    *,
    data: options.TablePath,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The model file to write.")],
    chosen: options.ColumnChoice,
    inputs_from: Annotated[
        Path | None, options.option("FILE", "A table of the inputs, if TABLE holds only outputs.", options.COLUMNS)
    ] = None,
    training: Training,
    reading: options.Reading,
) -> None:
    """Fit a model to a table, save it and print its summary."""
    from mogp.cli import columns
    from mogp.cli.stored import StoredTable, is_large

    if inputs_from and chosen.long:
        raise typer.BadParameter("A long table holds its own inputs. Omit it.", param_hint="--inputs-from")
    if training.is_chief:
        check_destinations([data, inputs_from, *training.files], models={"--out": out}, folders=training.folders)
    may_stream = training.takes_tasks and not training.errors
    streams = inputs_from or (may_stream and not chosen.long and reading.sheet is None and is_large(data))
    table = StoredTable(data, reading, prefix="y" if inputs_from else "") if streams else reading.table(data)
    inputs = reading.table(inputs_from) if inputs_from else None
    places = columns.by_output(training.output_inputs, reading)
    given = columns.training_data(
        table, chosen, takes_tasks=training.takes_tasks, inputs_from=inputs, places=places, error_suffix=training.errors
    )
    held_out = columns.held_out_data(training.validation, reading, given, chosen.long)
    with training.fitted(given, held_out, if_interrupted=out) as estimator:
        if training.is_chief:
            estimator.save(out)
            print(estimator.summary())
