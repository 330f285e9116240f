"""The `predict` command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from mogp.cli import options
from mogp.cli.destinations import check_destinations
from mogp.cli.options import split_names
from mogp.support.wording import listed
from mogp.tables.file_names import STANDARD_OUTPUT

_COMBINE = "Predict weighted sums instead: a table of outputs' names, and then a column of weights for each sum."


def predict(
    *,
    fitted: options.ModelPath,
    data: options.TablePath,
    out: options.TableOut = STANDARD_OUTPUT,
    out_format: options.OutFormat = None,
    level: options.Level = 0.95,
    condition: Annotated[bool, typer.Option("--condition", help="Use the outputs that each row already has.")] = False,
    errors: options.Errors = None,
    noise: Annotated[bool, typer.Option(help="Predict new observations, or the signal alone.")] = True,
    combine: Annotated[Path | None, typer.Option(metavar="FILE", help=_COMBINE)] = None,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    long: options.Long = None,
    reading: options.Reading,
) -> None:
    """Predict every output at a table's inputs: mean, standard deviation and interval."""
    from mogp.cli import columns
    from mogp.cli.data import TaskData, TaskPrediction, suited
    from mogp.cli.saved import SavedModel
    from mogp.tables import write_table

    if combine and long:
        raise typer.BadParameter("A long table's row holds one output, not a sum. Omit it.", param_hint="--combine")
    if errors and not condition:
        raise typer.BadParameter("They are those of the outputs in a row. Add --condition.", param_hint="--errors")
    check_destinations([fitted, data, combine], table=(out, out_format))
    saved = SavedModel(fitted)
    table = reading.table(data)
    X = saved.inputs(table, inputs)
    is_unnamed = saved.schema.output_names is None and not (outputs or condition or long)
    names = [f"y{number}" for number in range(saved.schema.num_outputs)] if is_unnamed else saved.output_names(outputs)
    present = {} if is_unnamed else table.match(split_names(long)[1:] or names)
    if condition and not present:
        raise ValueError(f"{data} has none of the model's outputs to condition on. Add some, or omit --condition.")
    new = columns.matching_data(table, X, names, long, read=present if condition else (), pivots=condition)
    if (weights := columns.by_output(combine, reading)) is not None:
        for name in weights.index.difference(names):
            raise ValueError(f"{combine} names {name!r}, which is no output. Those are {listed(names)}.")
        weights = weights.groupby(level=0).sum().reindex(names, fill_value=0.0)
    estimator = saved.load()
    new = suited(new, estimator)
    if isinstance(new, TaskData):
        prediction: Any = TaskPrediction(estimator, saved.as_inputs(new.X), new, noise)
    else:
        observed, known = saved.as_outputs(new.Y) if condition else None, new.errors(errors) if errors else None
        prediction = estimator.predict_distribution(saved.as_inputs(new.X), observed, noise, errors=known)
    if weights is not None:
        prediction, names = prediction.combine(weights.to_numpy()), list(weights)
    write_table(out, table, drop=present.values(), append=new.results(prediction, names, level), format=out_format)
