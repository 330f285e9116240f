"""The commands that use a saved model: `predict`, `update` and `sensitivity`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from mogp import tables
from mogp.cli import options
from mogp.cli.console import say
from mogp.cli.destinations import check_destinations
from mogp.cli.options import option, switch
from mogp.support.wording import counted, listed
from mogp.tables.file_names import STANDARD_OUTPUT

_COMBINE = "Predict weighted sums instead: a table of outputs' names, and then a column of weights for each sum."
_RANGES = "Vary these inputs evenly over these ranges. Default: as in the training table."


def predict(
    *,
    fitted: options.ModelPath,
    data: options.TablePath,
    out: options.TableOut = STANDARD_OUTPUT,
    out_format: options.OutFormat = None,
    level: options.Level = 0.95,
    condition: Annotated[bool, switch("--condition", "Use the outputs that each row already has.")] = False,
    errors: options.Errors = None,
    noise: Annotated[bool, typer.Option(help="Predict new observations, or the signal alone.")] = True,
    combine: Annotated[Path | None, option("FILE", _COMBINE)] = None,
    chosen: options.ColumnNames,
    reading: options.Reading,
) -> None:
    """Predict every output at a table's inputs: mean, standard deviation and interval."""
    from mogp.cli import columns
    from mogp.cli.data import TaskData, predict_tasks, suited
    from mogp.cli.saved import SavedModel

    if combine and chosen.long:
        raise typer.BadParameter("A long table's row holds one output, not a sum. Omit it.", param_hint="--combine")
    if errors and not condition:
        raise typer.BadParameter("They are those of the outputs in a row. Add --condition.", param_hint="--errors")
    check_destinations([fitted, data, combine], table=(out, out_format))
    saved, table = SavedModel(fitted), reading.table(data)
    is_unnamed = saved.schema.output_names is None and not (chosen.outputs or condition or chosen.long)
    names = [f"y{k}" for k in range(saved.schema.num_outputs)] if is_unnamed else saved.output_names(chosen.outputs)
    new, present = saved.read(table, chosen, names, with_values=condition)
    if condition and not present:
        raise ValueError(f"{data} has none of the model's outputs to condition on. Add some, or omit --condition.")
    if combine:
        weights = columns.by_output(combine, reading)
        for name in weights.index.difference(names):
            raise ValueError(f"{combine} names {name!r}, which is no output. Those are {listed(names)}.")
        weights = weights.groupby(level=0).sum().reindex(names, fill_value=0.0)
    estimator = saved.load()
    new = suited(new, estimator)
    if isinstance(new, TaskData):
        prediction = predict_tasks(estimator, saved.as_inputs(new.X), new, noise)
    else:
        observed, known = saved.as_outputs(new.Y) if condition else None, new.errors(errors) if errors else None
        prediction = estimator.predict_distribution(saved.as_inputs(new.X), observed, noise, errors=known)
    if combine:
        prediction, names = prediction.combine(weights.to_numpy()), list(weights)
    results = new.results(prediction, names, level)
    tables.write_table(out, table, drop=() if is_unnamed else present, append=results, format=out_format)


def update(
    *,
    fitted: options.ModelPath,
    data: options.TablePath,
    out: Annotated[Path, option("FILE", "The model file to write. It may be MODEL itself.")],
    chosen: options.ColumnNames,
    reading: options.Reading,
    quiet: options.Quiet = False,
) -> None:
    """Condition a saved model on a table of new rows, without the old table or a new fit."""
    from mogp.cli.saved import SavedModel

    check_destinations([data], models={"--out": out})  # a model is replaced in one step, once the new one is written
    saved, table = SavedModel(fitted), reading.table(data)
    new, present = saved.read(table, chosen, saved.output_names(chosen.outputs))
    if not present:
        raise ValueError(f"{data} has none of the model's outputs, which are {listed(new.Y)}. Add some.")
    saved.load().update(saved.as_inputs(new.X), saved.as_outputs(new.Y)).save(out)
    if not quiet:
        say(f"Took in {counted(int(new.Y.count().sum()), 'value')} from {counted(len(new.Y), 'row')}. Wrote {out}")


def _ranges(text: str | None) -> dict[str, tuple[float, ...]]:
    try:
        pairs = (item.rpartition("=") for item in options.split_names(text))
        return {name.strip(): tuple(map(float, ends.split(":"))) for name, _, ends in pairs}
    except ValueError:
        raise typer.BadParameter("Give names and numbers, such as a=0:1,b=5:20.", param_hint="--ranges") from None


def sensitivity(
    *,
    fitted: options.ModelPath,
    out: options.TableOut = STANDARD_OUTPUT,
    out_format: options.OutFormat = None,
    ranges: Annotated[str | None, option("A=0:1,B=5:20", _RANGES)] = None,
    overall: Annotated[bool, switch("--overall", "Pool the outputs, weighted by their variances.")] = False,
) -> None:
    """Write the first-order and total Sobol indices of each input for each output."""
    from mogp.cli.saved import SavedModel

    check_destinations([fitted], table=(out, out_format))
    given, saved = _ranges(ranges), SavedModel(fitted)
    names: dict[str, Any] = {str(name): name for name in saved.schema.columns}
    found = saved.load().sensitivity({names.get(name, name): ends for name, ends in given.items()})
    by_output = found.first_order.stack().to_frame("first_order").assign(total=found.total.stack())
    indices = found.overall() if overall else by_output.rename_axis(["input", "output"])
    tables.write_frame(out, indices, format=out_format)
