"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Context, Option

import mogp
from mogp.cli.names import ModelName, split_names
from mogp.kernels.expression import parse
from mogp.tables.file_names import Format

_COLUMNS, _MODEL, _LARGE, _FORMAT = "Columns", "Model", "Large fits", "Table format"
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


def _check_latents(latents: str | None) -> str | None:
    if latents not in (None, "auto") and not str(latents).isdecimal():
        raise BadParameter(f"{latents!r} is neither a whole number nor auto.")
    return latents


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

Inputs = Annotated[str | None, Option(metavar="NAMES", help="Input columns, such as x,y.", rich_help_panel=_COLUMNS)]
Outputs = Annotated[
    str | None,
    Option(
        metavar="NAMES", help="Output columns. A fit defaults to the other number columns.", rich_help_panel=_COLUMNS
    ),
]
Exclude = Annotated[str | None, Option(metavar="NAMES", help="Columns not to model.", rich_help_panel=_COLUMNS)]
Categorical = Annotated[
    str | None, Option(metavar="NAMES", help="Inputs whose numbers are codes for categories.", rich_help_panel=_COLUMNS)
]
Long = Annotated[
    str | None,
    Option(
        metavar="NAME,VALUE",
        callback=_check_long,
        help="For a table with one value in each row: the columns of the output's name and of its value.",
        rich_help_panel=_COLUMNS,
    ),
]

Model = Annotated[
    ModelName | None,
    Option(help="The model to fit. Default: gprn.", rich_help_panel=_MODEL),
]
Inference = Annotated[
    Literal["vb", "ess", "mcmc"] | None,
    Option(help="For gprn: vb (the default) or ess. For gp: mcmc over hyperparameters.", rich_help_panel=_MODEL),
]
Kernel = Annotated[
    str | None,
    Option(
        metavar="EXPRESSION",
        callback=check_kernel,
        help="Such as 'se + periodic(period=1) * se'.",
        rich_help_panel=_MODEL,
    ),
]
Objective = Annotated[
    Literal["evidence", "map", "loo", "loo_squared"] | None,
    Option(help="For gp: what its hyperparameters maximise. Default: evidence.", rich_help_panel=_MODEL),
]
Restarts = Annotated[
    int | None, Option(min=0, help="For gp: further climbs from random hyperparameters.", rich_help_panel=_MODEL)
]
Latents = Annotated[
    str | None,
    Option(metavar="N|auto", callback=_check_latents, help="The number of latent functions.", rich_help_panel=_MODEL),
]
LogOutputs = Annotated[
    str | None, Option(metavar="NAMES", help="Outputs to model on the log scale.", rich_help_panel=_MODEL)
]
Inducing = Annotated[int | None, Option(min=1, help="The number of inducing points.", rich_help_panel=_MODEL)]
Seed = Annotated[int | None, Option(min=0, help="Fixes every random choice.", rich_help_panel=_MODEL)]
Published = Annotated[
    bool,
    Option("--published", help="No mean process, zero-mean weights and one noise level.", rich_help_panel=_MODEL),
]
LogDir = Annotated[
    Path | None, Option(metavar="DIR", file_okay=False, help="Write TensorBoard logs here.", rich_help_panel=_MODEL)
]
Validation = Annotated[
    Path | None, Option(metavar="FILE", help="A held-out table to score while fitting.", rich_help_panel=_MODEL)
]

InputsFrom = Annotated[
    Path | None,
    Option(metavar="FILE", help="A table of the inputs, if TABLE holds only outputs.", rich_help_panel=_COLUMNS),
]
CheckpointDir = Annotated[
    Path | None,
    Option(
        metavar="DIR",
        file_okay=False,
        help="Record each sweep here. The same command goes on from the last.",
        rich_help_panel=_LARGE,
    ),
]
Precision = Annotated[
    Literal["auto", "float32", "float64"] | None,
    Option(help="Of a fit's large products. Default: auto.", rich_help_panel=_LARGE),
]
Distribute = Annotated[
    Literal["devices", "workers"] | None,
    Option(
        help="Share a wide table among this machine's GPUs, or among the workers in TF_CONFIG, which each open a "
        "port with no authentication.",
        rich_help_panel=_LARGE,
    ),
]

Returns = Annotated[bool, option(None, "The table holds returns, not prices.", PRICES, "--returns")]
Date = Annotated[str | None, option("COLUMN", "Default: the first that holds dates.", PRICES)]
Assets = Annotated[str | None, option("NAMES", "Default: all number columns.", PRICES)]
StaleAfter = Annotated[int | None, option("N", "Take a price as missing from its Nth repeat on.", PRICES, min=1)]
Start = Annotated[str | None, option("N|DATE", "Rows to fit on, or the first day to score. Default: half.", BACKTEST)]
RefitEvery = Annotated[int | None, option("N", "Fit afresh after this many days.", BACKTEST, min=1)]
Window = Annotated[int | None, option("N", "Fit on only the latest rows.", BACKTEST, min=30)]
Weights = Annotated[str | None, option("A=0.6,B=0.4", "The portfolio. Default: equal weights.", RISK)]
RiskLevel = Annotated[float, option(None, "Of the value at risk.", RISK, callback=_check_risk_level)]

Sheet = Annotated[
    str | None, Option(metavar="NAME", help="A workbook's sheet, if not the first.", rich_help_panel=_FORMAT)
]
Decimal = Annotated[str | None, Option(metavar="MARK", help="The decimal mark: . or ,", rich_help_panel=_FORMAT)]
DayFirst = Annotated[
    bool | None, Option("--day-first/--month-first", help="How to read 01/02/2024.", rich_help_panel=_FORMAT)
]
Encoding = Annotated[str | None, Option(metavar="NAME", help="Such as cp1252, if not UTF-8.", rich_help_panel=_FORMAT)]
Missing = Annotated[str | None, option("CODES", "Numbers or words that mark a gap, such as -999,n.d.", _FORMAT)]
Real = Annotated[
    str | None, option("NUMBERS", "Numbers such as 9999 that are data, not codes.", _FORMAT, callback=_declare_real)
]
