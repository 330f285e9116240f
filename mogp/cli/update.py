"""The `update` command."""

from pathlib import Path
from typing import Annotated

import typer

from mogp.cli import options
from mogp.cli.console import say
from mogp.cli.destinations import check_destinations
from mogp.cli.options import split_names
from mogp.support.wording import counted, listed


def update(
    *,
    fitted: options.ModelPath,
    data: options.TablePath,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The model file to write. It may be MODEL itself.")],
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    long: options.Long = None,
    reading: options.Reading,
    quiet: options.Quiet = False,
) -> None:
    """Condition a saved model on a table of new rows, without the old table or a new fit."""
    from mogp.cli import columns
    from mogp.cli.saved import SavedModel

    check_destinations([data], models={"--out": out})  # a model is replaced in one step, once the new one is written
    saved, table = SavedModel(fitted), reading.table(data)
    X, names = saved.inputs(table, inputs), saved.output_names(outputs)
    if not (present := table.match(split_names(long)[1:] or names)):
        raise ValueError(f"{data} has none of the model's outputs, which are {listed(names)}. Add some.")
    new = columns.matching_data(table, X, names, long, read=present)
    saved.load().update(saved.as_inputs(new.X), saved.as_outputs(new.Y)).save(out)
    if not quiet:
        say(f"Took in {counted(int(new.Y.count().sum()), 'value')} from {counted(len(new.Y), 'row')}. Wrote {out}")
