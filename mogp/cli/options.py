"""Arguments and options that several commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Context, Option

import mogp
from mogp.cli.names import split_names
from mogp.kernels.expression import parse
from mogp.tables.file_names import Format

if TYPE_CHECKING:
    from mogp.tables import Table

COLUMNS, MODEL, LARGE, _FORMAT = "Columns", "Model", "Large fits", "Table format"
PRICES, BACKTEST, RISK = "Prices", "Backtest", "Risk"
USUAL_RISK_LEVEL = 0.99
TABLE_HELP = "A CSV, TSV, Excel, Parquet, NetCDF, .npy or .npz file."


def option(metavar: str | None, text: str, panel: str, *names: str, **more: Any) -> Any:
    return Option(*names, metavar=metavar, help=text, rich_help_panel=panel, **more)


def _check_level(level: float) -> float:
    if not 0 < level < 1:
        raise BadParameter(f"{level:g} is not between 0 and 1. For 95% intervals, give 0.95.")
    return level


def _check_risk_level(level: float) -> float:
    if not 0.5 < level < 1:
        raise BadParameter(f"{level:g} is not between 0.5 and 1. For 99%, give 0.99.")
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
TableOut = Annotated[
    str, Option(metavar="FILE", help="The .csv, .tsv, .parquet or .json file to write, or - for standard output.")
]
OutFormat = Annotated[Format | None, Option("--format", help="The format to write, whatever the file's name.")]
Level = Annotated[float, Option(callback=_check_level, help="The probability that each interval holds.")]
Quiet = Annotated[bool, Option("--quiet", help="Show only results, warnings and errors.")]

Inputs = Annotated[str | None, option("NAMES", "Input columns, such as x,y.", COLUMNS)]
Outputs = Annotated[str | None, option("NAMES", "Output columns. A fit defaults to the other number columns.", COLUMNS)]
Exclude = Annotated[str | None, option("NAMES", "Columns not to model.", COLUMNS)]
_LONG = "For a table with one value in each row: the columns of the output's name and of its value."
Long = Annotated[str | None, option("NAME,VALUE", _LONG, COLUMNS, callback=_check_long)]
Seed = Annotated[int | None, option(None, "Fixes every random choice.", MODEL, min=0)]
LogDir = Annotated[Path | None, option("DIR", "Write TensorBoard logs here.", MODEL, file_okay=False)]
Validation = Annotated[Path | None, option("FILE", "A held-out table to score while fitting.", MODEL)]

Returns = Annotated[bool, option(None, "The table holds returns, not prices.", PRICES, "--returns")]
Date = Annotated[str | None, option("COLUMN", "Default: the first that holds dates.", PRICES)]
Assets = Annotated[str | None, option("NAMES", "Default: all number columns.", PRICES)]
StaleAfter = Annotated[
    int | None, option("N", "Take a price as missing from its Nth repeat on; 0 never does.", PRICES, min=0)
]
Differences = Annotated[str | None, option("NAMES|all|none", "Yields and spreads: model their changes.", PRICES)]
Accept = Annotated[str | None, option("NAMES|all", "Their huge moves are real, not splits or bad ticks.", PRICES)]
BacktestHorizon = Annotated[int, option("N", "Days over which each scored return is summed.", BACKTEST, min=1)]
Start = Annotated[str | None, option("N|DATE", "Rows to fit on, or the first day to score. Default: half.", BACKTEST)]
RefitEvery = Annotated[int | None, option("N", "Fit afresh after this many days.", BACKTEST, min=1)]
Window = Annotated[int | None, option("N", "Fit on only the latest rows.", BACKTEST, min=30)]
Weights = Annotated[
    str | None, option("A=0.6,B=0.4|FILE", "The portfolio, or a table with a column for each. Default: equal.", RISK)
]
Positions = Annotated[str | None, option("A=5e6,B=-2e6|FILE", "As --weights, but in money; so is the risk.", RISK)]
RiskLevel = Annotated[float, option(None, "Of the value at risk.", RISK, callback=_check_risk_level)]


@dataclass(frozen=True)
class ColumnChoice:
    """Which columns of a table are modelled, and as what."""

    inputs: Inputs = None
    outputs: Outputs = None
    exclude: Exclude = None
    categorical: Annotated[str | None, option("NAMES", "Inputs whose numbers are codes for categories.", COLUMNS)] = (
        None
    )
    long: Long = None


@dataclass(frozen=True)
class Reading:
    """How a command's tables are read."""

    sheet: Annotated[str | None, option("NAME", "A workbook's sheet, if not the first.", _FORMAT)] = None
    decimal: Annotated[str | None, option("MARK", "The decimal mark: . or ,", _FORMAT)] = None
    day_first: Annotated[bool | None, option(None, "How to read 01/02/2024.", _FORMAT, "--day-first/--month-first")] = (
        None
    )
    encoding: Annotated[str | None, option("NAME", "Such as cp1252, if not UTF-8.", _FORMAT)] = None
    missing: Annotated[str | None, option("CODES", "Numbers or words that mark a gap, such as -999.", _FORMAT)] = None
    real: Annotated[
        str | None, option("NUMBERS", "Numbers such as 9999 that are data, not codes.", _FORMAT, callback=_declare_real)
    ] = None

    def table(self, path: Path) -> "Table":
        return self.other_table(path, sheet=self.sheet)

    def other_table(self, path: Path, **more: Any) -> "Table":
        """One that --sheet does not apply to."""
        from mogp.tables import Table

        missing = split_names(self.missing)
        return Table(
            path, decimal=self.decimal, day_first=self.day_first, encoding=self.encoding, missing=missing, **more
        )
