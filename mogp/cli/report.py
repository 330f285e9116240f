"""The `report` command."""

import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Literal

import typer

from mogp.cli import options
from mogp.cli.console import say
from mogp.cli.destinations import check_destinations
from mogp.cli.options import option, switch
from mogp.cli.recipe import Recipe
from mogp.cli.risk_options import Backtesting, Pricing
from mogp.tables.file_names import STANDARD_OUTPUT, is_page

_FOLDS = "How rows are held out for scoring. Default: random, or none with --fitted."
_COMMON = "out title quiet sheet decimal day_first encoding missing real"


def report(
    *,
    context: typer.Context,
    data: Annotated[Path | None, typer.Argument(metavar="TABLE", help=options.TABLE_HELP)] = None,
    out: Annotated[str, option("FILE", "The .html file to write, or - for standard output.")] = "mogp-report.html",
    title: Annotated[str | None, option("TEXT", "Default: the table's name.")] = None,
    fitted: Annotated[Path | None, option("MODEL", "Show this model; TABLE is then optional.", "Page")] = None,
    is_comparison: Annotated[bool, switch("--compare", "Cross-validate several models.", "Page")] = False,
    scores: Annotated[Path | None, option("FILE", "Show the scores from mogp compare --out.", "Page")] = None,
    is_backtest: Annotated[bool, switch("--backtest", "Backtest volatility models on prices.", "Page")] = False,
    models: Annotated[str | None, option("NAMES", "For --compare or --backtest.", "Page")] = None,
    folds: Annotated[Literal["random", "blocked", "time", "none"] | None, option(None, _FOLDS, "Page")] = None,
    num_folds: Annotated[int | None, option("N", "For --compare. Default: 5.", "Page", min=2)] = None,
    show: Annotated[str | None, option("NAMES", "The outputs to draw. Default: a few.", "Page")] = None,
    save: Annotated[Path | None, option("FILE", "Also save the fitted model.", "Page")] = None,
    chosen: options.ColumnChoice,
    recipe: Recipe,
    log_dir: options.LogDir = None,
    validation: options.Validation = None,
    pricing: Pricing,
    plan: Backtesting,
    reading: options.Reading,
    quiet: options.Quiet = False,
) -> None:
    """Write one self-contained HTML page on a fit to a table, a comparison of models, or a backtest."""
    given = SimpleNamespace(**locals())
    from mogp.cli.report_pages import PAGES

    flags = {"--backtest": is_backtest, "--scores": scores, "--compare": is_comparison or models, "--fitted": fitted}
    kind = next((flag for flag, value in flags.items() if value), "a new fit")
    make_page, taken = PAGES[kind]
    _check_options(context, kind, taken, given)
    sources = [path for path in (data, fitted, scores, validation) if path]
    check_destinations(sources, files={"--out": out}, models={"--save": save}, folders={"--log-dir": log_dir})
    given.title = title or sources[0].name
    page = make_page(given)
    if out == STANDARD_OUTPUT:
        sys.stdout.buffer.write(page.html.encode(errors="replace"))
    else:
        page.save(out)
    for caution in page.cautions:
        say(f"Warning: {caution}")
    if not quiet and out != STANDARD_OUTPUT:
        say(f"Wrote {out}")


def _check_options(context: typer.Context, kind: str, taken: str, given: SimpleNamespace) -> None:
    for name, flag in options.given_options(context).items():
        if name not in f"{_COMMON} {taken}".split():
            raise typer.BadParameter(f"It does not go with {kind}. Omit it.", param_hint=flag)
    for is_wrong, hint, message in (
        (not (given.data or given.fitted or given.scores), "TABLE", "Give a table, or a model with --fitted."),
        (given.out != STANDARD_OUTPUT and not is_page(given.out), "--out", "End its name in .html."),
        (given.save and is_page(given.save), "--save", "Name a .mogp file."),
        (given.folds and given.validation, "--folds", "The rows of --validation are scored instead. Omit one."),
        (given.folds and not given.data, "--folds", "It holds out rows of a table. Give that too."),
        (given.folds == "none" and kind == "--compare", "--folds", "A comparison needs held-out rows."),
    ):
        if is_wrong:
            raise typer.BadParameter(message, param_hint=hint)
