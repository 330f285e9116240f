"""The `volatility` command."""

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import Progress

from mogp import volatility as library
from mogp.cli import columns, options, volatility_results
from mogp.cli.console import import_tensorflow_quietly, say
from mogp.cli.panels import read_panel
from mogp.files import check_writable
from mogp.tables import Table, write_frame
from mogp.tables.layout import list_names
from mogp.tables.writing import STANDARD_OUTPUT, check_destination

_MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "gprn": ("GPRNVolatility", {}),
    "dcc": ("DCC", {}),
    "bekk": ("BEKK", {}),
    "iterated-ewma": ("IteratedEWMA", {}),
    "ewma": ("EWMA", {}),
    "diagonal-ewma": ("EWMA", {"diagonal": True}),
    "riskmetrics": ("EWMA", {"decay": 0.94, "shrinkage": 0.0, "distribution": "gaussian"}),
    "rolling": ("RollingWindow", {}),
    "wishart": ("WishartProcess", {}),
}


def _option(metavar: str | None, text: str, panel: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=panel, **more)


def volatility(
    data: options.TablePath,
    returns: Annotated[bool, _option(None, "The table holds returns, not prices.", "Columns", "--returns")] = False,
    date: Annotated[str | None, _option("COLUMN", "Default: the first that holds dates.", "Columns")] = None,
    assets: Annotated[str | None, _option("NAMES", "Default: all number columns.", "Columns")] = None,
    exclude: options.Exclude = None,
    long: options.Long = None,
    stale_after: Annotated[
        int | None, _option("N", "Take a price as missing from its Nth repeat on.", "Columns", min=1)
    ] = None,
    models: Annotated[
        str, _option("NAMES", f"The first one forecasts. Of {', '.join(_MODELS)}.", "Backtest")
    ] = "gprn,dcc,iterated-ewma,ewma",
    start: Annotated[
        str | None, _option("N|DATE", "Rows to fit on, or the first day to score. Default: half.", "Backtest")
    ] = None,
    refit_every: Annotated[int | None, _option("N", "Fit afresh after this many days.", "Backtest", min=1)] = None,
    window: Annotated[int | None, _option("N", "Fit on only the latest rows.", "Backtest", min=30)] = None,
    backtest: Annotated[bool, _option(None, "Whether to run it, or only to forecast.", "Backtest")] = True,
    weights: Annotated[str | None, _option("A=0.6,B=0.4", "The portfolio. Default: equal weights.", "Risk")] = None,
    level: Annotated[float, _option(None, "Of the value at risk.", "Risk")] = 0.99,
    horizon: Annotated[int, _option("N", "Days ahead, over which returns are summed.", "Risk", min=1, max=2520)] = 1,
    out: Annotated[
        str | None, _option("FILE", "Write the scores, or with no backtest the risk; - for them alone.", "Results")
    ] = None,
    out_dir: Annotated[Path | None, _option("DIR", "Write every table and plot.", "Results", file_okay=False)] = None,
    out_format: options.OutFormat = None,
    save: Annotated[Path | None, _option("FILE", "Save the first model, fitted on all rows.", "Results")] = None,
    log_dir: options.LogDir = None,
    sheet: options.Sheet = None,
    decimal: options.Decimal = None,
    day_first: options.DayFirst = None,
    encoding: options.Encoding = None,
    quiet: options.Quiet = False,
) -> None:
    """Forecast covariance and value at risk from a table of prices, and backtest against the usual rivals."""
    names, held = _model_names(models), _read_weights(weights)
    if not 0.5 < level < 1:
        raise typer.BadParameter(f"{level:g} is not between 0.5 and 1. For 99%, give 0.99.", param_hint="--level")
    if returns and stale_after:
        raise typer.BadParameter("It is for prices, so it cannot go with --returns.", param_hint="--stale-after")
    out = out or (STANDARD_OUTPUT if out_format and not out_dir else None)
    if out:
        check_destination(out, out_format, [data])
    if save:
        check_writable(save, [data])
    table = Table(data, decimal=decimal, day_first=day_first, encoding=encoding, sheet=sheet)
    panel = read_panel(table, date, assets, exclude, long, quiet)
    panel = panel if returns else library.returns_from_prices(panel, percent=True, stale_after=stale_after)
    for name in sorted(set(held or ()) - set(panel)):
        raise ValueError(f"--weights names {name!r}, which is not among the assets: {list_names(panel)}.")
    files = volatility_results.destinations(out_dir, out_format or "csv", data) if out_dir else {}
    if "wishart" in names:
        import_tensorflow_quietly()
    forecasters = {name: getattr(library, _MODELS[name][0])(**_MODELS[name][1]) for name in names}

    result, console = None, Console(stderr=True)
    with Progress(console=console, disable=quiet or not console.is_terminal, transient=True) as bar:
        task = bar.add_task("Fitting", total=None)
        if backtest:
            result = library.backtest(
                forecasters,
                panel,
                int(start) if start and start.isdecimal() else start,
                refit_every=refit_every,
                window=window,
                weights=held,
                level=level,
                progress=lambda name, done, total: bar.update(task, description=name, completed=done, total=total),
            )
        model = forecasters[names[0]].fit(panel.sort_index().tail(window or len(panel)), log_dir=log_dir)
    tables = volatility_results.forecast_tables(model.forecast(horizon, cumulative=True), held, level)
    if out != STANDARD_OUTPUT:
        print(
            volatility_results.readable(names[0], tables, result, level, "the table's units" if returns else "percent")
        )
    if result:
        daily = result.daily.stack("model").rename_axis([result.daily.index.name, "model"])
        tables |= {"summary": result.summary, "daily": daily, "comparisons": result.comparisons}
    if out:
        write_frame(out, tables["summary" if result else "risk"], format=out_format)
    if save:
        model.save(save)
    if files:
        volatility_results.write_all(files, tables, result)
        if not quiet:
            say(f"Wrote the results in {out_dir}")


def _model_names(option: str) -> list[str]:
    names = [name.lower() for name in columns.split_names(option)]
    if not names or not set(names) <= _MODELS.keys():
        raise typer.BadParameter(f"Choose among {', '.join(_MODELS)}.", param_hint="--models")
    return names


def _read_weights(option: str | None) -> dict[str, float] | None:
    pairs = [item.rpartition("=") for item in columns.split_names(option)]
    try:
        weights = {name.strip(): float(value) for name, _, value in pairs}
    except ValueError:
        weights = {}
    if len(weights) < len(pairs) or "" in weights:
        raise typer.BadParameter("Name each asset once, as in AAA=0.6,BBB=0.4.", param_hint="--weights")
    return weights or None
