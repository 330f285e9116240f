"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

_COLUMNS, _MODEL, _FORMAT = "Columns", "Model", "Table format"


def _check_level(level: float) -> float:
    if not 0 < level < 1:
        raise BadParameter(f"{level:g} is not between 0 and 1. For 95% intervals, give 0.95.")
    return level


def _check_latents(latents: str | None) -> str | None:
    if latents not in (None, "auto") and not str(latents).isdecimal():
        raise BadParameter(f"{latents!r} is neither a whole number nor auto.")
    return latents


TablePath = Annotated[Path, Argument(metavar="TABLE", help="A CSV or TSV file with a row of column names.")]
TableOut = Annotated[str, Option(metavar="FILE", help="The table to write, or - for standard output.")]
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

Model = Annotated[
    Literal["gprn", "independent", "slfm", "lmc", "cmogp"] | None,
    Option(help="The model to fit. Default: gprn.", rich_help_panel=_MODEL),
]
Inference = Annotated[
    Literal["vb", "ess"] | None,
    Option(help="For gprn: variational Bayes, or posterior sampling. Default: vb.", rich_help_panel=_MODEL),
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

Decimal = Annotated[str | None, Option(metavar="MARK", help="The decimal mark: . or ,", rich_help_panel=_FORMAT)]
DayFirst = Annotated[
    bool | None, Option("--day-first/--month-first", help="How to read 01/02/2024.", rich_help_panel=_FORMAT)
]
Encoding = Annotated[str | None, Option(metavar="NAME", help="Such as cp1252, if not UTF-8.", rich_help_panel=_FORMAT)]
