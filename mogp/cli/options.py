"""Arguments and options that several commands share."""

import csv
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Context, Option

import mogp
from mogp import tables
from mogp.kernels.expression import parse
from mogp.tables.file_names import Format

COLUMNS, MODEL, LARGE, _FORMAT = "Columns", "Model", "Large fits", "Table format"
TABLE_HELP = "A CSV, TSV, Excel, Parquet, NetCDF, .npy or .npz file."


def option(metavar: str | None, text: str, panel: str | None = None, **more: Any) -> Any:
    return Option(metavar=metavar, help=text, rich_help_panel=panel, **more)


def switch(flag: str, text: str, panel: str | None = None) -> Any:
    return Option(flag, help=text, rich_help_panel=panel)


def split_names(option: str | None) -> list[str]:
    """The names in `x,y`. One that holds a comma is put in double quotes."""
    cells = next(csv.reader((option or "").splitlines(), skipinitialspace=True), [])
    return [cell.strip() for cell in cells if cell.strip()]


def chosen_models(option: str, known: Collection[str]) -> list[str]:
    """As they were spelled, since they label the results."""
    names = split_names(option)
    if not names or any(name.lower() not in known for name in names):
        raise BadParameter(f"Choose among {', '.join(known)}.", param_hint="--models")
    return names


def given_options(context: Context) -> dict[str, str]:
    """The parameters that are not at their defaults, and how the user names each."""
    given = (param for param in context.command.params if context.params[str(param.name)] != param.default)
    return {str(param.name): "TABLE" if param.name == "data" else param.opts[0] for param in given}


def _check_level(level: float) -> float:
    if not 0 < level < 1:
        raise BadParameter(f"{level:g} is not between 0 and 1. For 95% intervals, give 0.95.")
    return level


def check_kernel(expression: str | None) -> str | None:
    try:
        if expression is not None:
            parse(expression)
    except ValueError as error:
        raise BadParameter(str(error), param_hint="--kernel") from error
    return expression


def _check_long(long: str | None) -> str | None:
    if long is not None and len(split_names(long)) != 2:
        raise BadParameter("Name two columns: that of the outputs' names, then that of the values.")
    return long


def _declare_real(context: Context, values: str | None) -> str | None:
    """For as long as the command runs."""
    try:
        if values:
            context.with_resource(mogp.real_values(*map(float, split_names(values))))
    except ValueError:
        raise BadParameter("Give numbers, such as 999,9999.") from None
    return values


TablePath = Annotated[Path, Argument(metavar="TABLE", help=TABLE_HELP)]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A file from `mogp fit` or `model.save`.")]
TableOut = Annotated[str, option("FILE", "The .csv, .tsv, .parquet or .json file to write, or - for standard output.")]
OutFormat = Annotated[Format | None, Option("--format", help="The format to write, whatever the file's name.")]
Level = Annotated[float, Option(callback=_check_level, help="The probability that each interval holds.")]
Quiet = Annotated[bool, switch("--quiet", "Show only results, warnings and errors.")]

Exclude = Annotated[str | None, option("NAMES", "Columns not to model.", COLUMNS)]
_LONG = "For a table with one value in each row: the columns of the output's name and of its value."
Long = Annotated[str | None, option("NAME,VALUE", _LONG, COLUMNS, callback=_check_long)]
_ERRORS = "The standard errors of each output are in the column whose name adds this to its own, such as _err."
Errors = Annotated[str | None, option("SUFFIX", _ERRORS, COLUMNS)]
Seed = Annotated[int | None, option(None, "Fixes every random choice.", MODEL, min=0)]
LogDir = Annotated[Path | None, option("DIR", "Write TensorBoard logs here.", MODEL, file_okay=False)]
Validation = Annotated[Path | None, option("FILE", "A held-out table to score while fitting.", MODEL)]
_DayFirst = Annotated[bool | None, switch("--day-first/--month-first", "How to read 01/02/2024.", _FORMAT)]


@dataclass(frozen=True)
class ColumnNames:
    """Where a table has a model's inputs and outputs."""

    inputs: Annotated[str | None, option("NAMES", "Input columns, such as x,y.", COLUMNS)] = None
    outputs: Annotated[str | None, option("NAMES", "Output columns. By default all other numbers.", COLUMNS)] = None
    long: Long = None


@dataclass(frozen=True)
class ColumnChoice(ColumnNames):
    """Which columns of a table are modelled, and as what."""

    exclude: Exclude = None
    categorical: Annotated[str | None, option("NAMES", "Inputs whose numbers code for categories.", COLUMNS)] = None


@dataclass(frozen=True)
class Reading:
    """How a command's tables are read."""

    sheet: Annotated[str | None, option("NAME", "A workbook's sheet, if not the first.", _FORMAT)] = None
    decimal: Annotated[str | None, option("MARK", "The decimal mark: . or ,", _FORMAT)] = None
    day_first: _DayFirst = None
    encoding: Annotated[str | None, option("NAME", "Such as cp1252, if not UTF-8.", _FORMAT)] = None
    missing: Annotated[str | None, option("CODES", "Numbers or words that mark a gap, such as -999.", _FORMAT)] = None
    real: Annotated[
        str | None, option("NUMBERS", "Numbers such as 9999 that are data, not codes.", _FORMAT, callback=_declare_real)
    ] = None

    def table(self, path: Path) -> "tables.Table":
        return self.other_table(path, sheet=self.sheet)

    def other_table(self, path: Path, **more: Any) -> "tables.Table":
        """One that --sheet does not apply to."""
        spelling: dict[str, Any] = {"decimal": self.decimal, "day_first": self.day_first, "encoding": self.encoding}
        return tables.Table(path, missing=split_names(self.missing), **spelling, **more)
