"""The `volatility` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter

import mogp
from mogp.cli import options
from mogp.cli.console import import_tensorflow_quietly, say
from mogp.cli.destinations import check_destinations
from mogp.cli.names import FORECASTERS, USUAL_FORECASTERS, forecaster_names
from mogp.cli.options import BACKTEST, PRICES, RISK, option
from mogp.tables.file_names import STANDARD_OUTPUT, check_destination

if TYPE_CHECKING:
    import pandas as pd

    from mogp.cli.backtests import Backtesting
    from mogp.volatility import Backtest


def volatility(
    *,
    data: options.TablePath,
    update: Annotated[
        Path | None, option("MODEL", "Add the table's new rows to this saved model, and save it again.", PRICES)
    ] = None,
    returns: options.Returns = False,
    date: options.Date = None,
    assets: options.Assets = None,
    exclude: options.Exclude = None,
    long: options.Long = None,
    stale_after: options.StaleAfter = None,
    differences: options.Differences = None,
    accept: options.Accept = None,
    models: Annotated[
        str, option("NAMES", f"The first one forecasts. Of {', '.join(FORECASTERS)}.", BACKTEST)
    ] = USUAL_FORECASTERS,
    start: options.Start = None,
    refit_every: options.RefitEvery = None,
    window: options.Window = None,
    backtest_horizon: options.BacktestHorizon = 1,
    backtest: Annotated[bool, option(None, "Whether to run it, or only to forecast.", BACKTEST)] = True,
    weights: options.Weights = None,
    positions: options.Positions = None,
    level: options.RiskLevel = options.USUAL_RISK_LEVEL,
    horizon: Annotated[int, option("N", "Days ahead, over which returns are summed.", RISK, min=1, max=2520)] = 1,
    out: Annotated[
        str | None, option("FILE", "Write the scores, or with no backtest the risk; - for them alone.", "Results")
    ] = None,
    out_dir: Annotated[
        Path | None, option("DIR", "Write every table and plot, and a page.", "Results", file_okay=False)
    ] = None,
    out_format: options.OutFormat = None,
    save: Annotated[Path | None, option("FILE", "Save the first model, fitted on all rows.", "Results")] = None,
    log_dir: options.LogDir = None,
    reading: options.Reading,
    quiet: options.Quiet = False,
) -> None:
    """Forecast covariance and value at risk from a table of prices, and backtest against the usual rivals."""
    from mogp.cli.backtests import Backtesting, Pricing
    from mogp.cli.holdings import Holdings
    from mogp.cli.panels import left_out, read_panel
    from mogp.cli.results_folder import ResultsFolder
    from mogp.cli.volatility_results import FILE_NAMES, RiskResults
    from mogp.tables import write_frame

    fitting = {
        "--models": models != USUAL_FORECASTERS,
        "--stale-after": stale_after is not None,
        "--log-dir": log_dir,
        "--start": start,
        "--refit-every": refit_every,
        "--window": window,
        "--backtest-horizon": backtest_horizon > 1,
    }
    if update and (name := next((name for name, value in fitting.items() if value), None)):
        raise BadParameter("It is for a new fit, so it cannot go with --update.", param_hint=name)
    pricing, holdings = Pricing(returns, stale_after, differences, accept), Holdings(weights, positions, level)
    plan = Backtesting(forecaster_names(models), holdings, start, refit_every, window, backtest_horizon)
    out, save = out or (STANDARD_OUTPUT if out_format and not out_dir else None), save or update
    folder = ResultsFolder(out_dir, FILE_NAMES) if out_dir else None
    check_destinations(
        [data, holdings.file],
        files={"--out": out} | {f"--out-dir ({name})": out_dir / name for name in FILE_NAMES if out_dir},
        models={"--save": save},
        folders={"--log-dir": log_dir, "--out-dir": out_dir},
    )
    if out:
        check_destination(out, out_format)
    if folder:
        folder.check()

    table, result = reading.table(data), None
    if update:
        model = _load(update)
        name, before = type(model).__name__, model.last_date_
        pricing.update(model, read_panel(table, date, assets, exclude, long, quiet, model._fitted.left_out))
        if model.last_date_ == before:
            say(f"Warning: {data} has no row after the model's last date, so the risk is as it was then.")
    else:
        panel, name = read_panel(table, date, assets, exclude, long, quiet), plan.names[0]
        result = _backtest(plan, pricing.returns(panel), quiet) if backtest else None
        model = pricing.fit(plan.forecasters[name], panel, window, log_dir)
        model._fitted.left_out = left_out(table, panel, long) if assets or exclude else ()
    results = RiskResults(name, model.forecast(horizon, True), holdings.arguments(model.output_names_), result)
    main = results.tables["summary" if result else "risk"]
    if save:  # before any printing: a reader that closes the pipe must not cost the model a day
        model.save(save)
    if folder:
        results.write_all(folder, out_format or "csv")
    if out:
        write_frame(out, main, format=out_format)
    if out != STANDARD_OUTPUT:
        print(results.readable())
    if folder and not quiet:
        say(f"Wrote the results in {out_dir}")


def _load(path: Path) -> Any:
    from mogp.io.archive import read_archive

    header = read_archive(path)[0]
    if header.get("class") not in {name for name, _ in FORECASTERS.values()}:
        raise ValueError(f"{path} does not hold a volatility model. Give a file from `mogp volatility --save`.")
    if header["class"] == "WishartProcess":
        import_tensorflow_quietly()
    model = mogp.load(path)
    if model.output_names_ is None:
        raise ValueError(f"The assets in {path} have no names to match with the table's. Fit it on a table with names.")
    return model


def _backtest(plan: "Backtesting", returns: "pd.DataFrame", quiet: bool) -> "Backtest":
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, disable=quiet or not console.is_terminal, transient=True) as bar:
        task = bar.add_task("Fitting", total=None)
        return plan.run(
            returns, lambda name, done, total: bar.update(task, description=name, completed=done, total=total)
        )
