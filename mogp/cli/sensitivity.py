"""The `sensitivity` command."""

from typing import Annotated, Any

import typer

from mogp.cli import options
from mogp.cli.destinations import check_destinations
from mogp.tables.file_names import STANDARD_OUTPUT

_RANGES = "Vary these inputs evenly over these ranges. Default: as in the training table."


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
    ranges: Annotated[str | None, typer.Option(metavar="A=0:1,B=5:20", help=_RANGES)] = None,
    overall: Annotated[bool, typer.Option("--overall", help="Pool the outputs, weighted by their variances.")] = False,
) -> None:
    """Write the first-order and total Sobol indices of each input for each output."""
    import pandas as pd

    from mogp.cli.saved import SavedModel
    from mogp.tables import write_frame

    check_destinations([fitted], table=(out, out_format))
    given, saved = _ranges(ranges), SavedModel(fitted)
    names: dict[str, Any] = {str(name): name for name in saved.schema.given_names or range(saved.schema.num_given)}
    found = saved.load().sensitivity({names.get(name, name): ends for name, ends in given.items()})
    by_output = pd.DataFrame({"first_order": found.first_order.stack(), "total": found.total.stack()})
    write_frame(out, found.overall() if overall else by_output.rename_axis(["input", "output"]), format=out_format)
