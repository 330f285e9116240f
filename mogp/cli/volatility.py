"""The `volatility` command."""

from pathlib import Path
from typing import Annotated

from mogp.cli import options
from mogp.cli.console import say
from mogp.cli.names import FORECASTERS, USUAL_FORECASTERS, asset_weights, forecaster_names
from mogp.cli.options import BACKTEST, RISK, option
from mogp.support.files import check_writable
from mogp.tables.file_names import STANDARD_OUTPUT, check_destination


def volatility(
    *,
    data: options.TablePath,
    returns: options.Returns = False,
    date: options.Date = None,
    assets: options.Assets = None,
    exclude: options.Exclude = None,
    long: options.Long = None,
    stale_after: options.StaleAfter = None,
    models: Annotated[
        str, option("NAMES", f"The first one forecasts. Of {', '.join(FORECASTERS)}.", BACKTEST)
    ] = USUAL_FORECASTERS,
    start: options.Start = None,
    refit_every: options.RefitEvery = None,
    window: options.Window = None,
    backtest: Annotated[bool, option(None, "Whether to run it, or only to forecast.", BACKTEST)] = True,
    weights: options.Weights = None,
    level: options.RiskLevel = options.USUAL_RISK_LEVEL,
    horizon: Annotated[int, option("N", "Days ahead, over which returns are summed.", RISK, min=1, max=2520)] = 1,
    out: Annotated[
        str | None, option("FILE", "Write the scores, or with no backtest the risk; - for them alone.", "Results")
    ] = None,
    out_dir: Annotated[Path | None, option("DIR", "Write every table and plot.", "Results", file_okay=False)] = None,
    out_format: options.OutFormat = None,
    save: Annotated[Path | None, option("FILE", "Save the first model, fitted on all rows.", "Results")] = None,
    log_dir: options.LogDir = None,
    reading: options.Reading,
    quiet: options.Quiet = False,
) -> None:
    """Forecast covariance and value at risk from a table of prices, and backtest against the usual rivals."""
    from rich.console import Console
    from rich.progress import Progress

    from mogp.cli import volatility_results
    from mogp.cli.backtests import Backtesting
    from mogp.cli.panels import read_panel
    from mogp.tables import write_frame

    names, held = forecaster_names(models), asset_weights(weights)
    plan = Backtesting(names, held, returns, stale_after, start, refit_every, window, level)
    out = out or (STANDARD_OUTPUT if out_format and not out_dir else None)
    if out:
        check_destination(out, out_format, [data])
    if save:
        check_writable(save, [data])
    table = reading.table(data)
    panel = plan.returns(read_panel(table, date, assets, exclude, long, quiet))
    files = volatility_results.destinations(out_dir, out_format or "csv", data) if out_dir else {}
    first = plan.forecasters[names[0]]

    result, console = None, Console(stderr=True)
    with Progress(console=console, disable=quiet or not console.is_terminal, transient=True) as bar:
        task = bar.add_task("Fitting", total=None)
        if backtest:
            result = plan.run(
                panel, lambda name, done, total: bar.update(task, description=name, completed=done, total=total)
            )
        model = first.fit(panel.sort_index().tail(window or len(panel)), log_dir=log_dir)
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
