"""The `volatility` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Context

import mogp
from mogp import tables
from mogp.cli import options, risk_options
from mogp.cli.console import import_tensorflow_quietly, say
from mogp.cli.destinations import check_destinations
from mogp.cli.options import option
from mogp.cli.risk_options import BACKTEST, FORECASTERS, PRICES, RISK, Backtesting, Pricing
from mogp.tables.file_names import STANDARD_OUTPUT

_UPDATE = "Add the table's new rows to this saved model, and save it again."
_MODELS = f"The first one forecasts. Of {', '.join(FORECASTERS)}."
_OUT = "Write the scores, or with no backtest the risk; - for them alone."
_OUT_DIR = "Write every table and plot, and a page."
_FOR_A_FIT = ("models", "stale_after", "log_dir", "start", "refit_every", "window", "backtest_horizon")


def volatility(
    *,
    context: Context,
    data: options.TablePath,
    update: Annotated[Path | None, option("MODEL", _UPDATE, PRICES)] = None,
    pricing: Pricing,
    exclude: options.Exclude = None,
    long: options.Long = None,
    models: Annotated[str, option("NAMES", _MODELS, BACKTEST)] = risk_options.USUAL_FORECASTERS,
    plan: Backtesting,
    backtest: Annotated[bool, option(None, "Whether to run it, or only to forecast.", BACKTEST)] = True,
    horizon: Annotated[int, option("N", "Days ahead, over which returns are summed.", RISK, min=1, max=2520)] = 1,
    out: Annotated[str | None, option("FILE", _OUT, "Results")] = None,
    out_dir: Annotated[Path | None, option("DIR", _OUT_DIR, "Results", file_okay=False)] = None,
    out_format: options.OutFormat = None,
    save: Annotated[Path | None, option("FILE", "Save the first model, fitted on all rows.", "Results")] = None,
    log_dir: options.LogDir = None,
    reading: options.Reading,
    quiet: options.Quiet = False,
) -> None:
    """Forecast covariance and value at risk from a table of prices, and backtest against the usual rivals."""
    from mogp.cli import volatility_results as results
    from mogp.cli.panels import left_out, read_panel

    for name, flag in options.given_options(context).items():
        if update and name in _FOR_A_FIT:
            raise BadParameter("It is for a new fit, so it cannot go with --update.", param_hint=flag)
    rivals = risk_options.forecasters(models)
    out, save = out or (STANDARD_OUTPUT if out_format and not out_dir else None), save or update
    folder = results.ResultsFolder(out_dir) if out_dir else None
    check_destinations(
        [data, plan.holdings.file],
        table=(out, out_format),
        files={f"--out-dir ({name})": out_dir / name for name in results.FILE_NAMES if out_dir},
        models={"--save": save},
        folders={"--log-dir": log_dir, "--out-dir": out_dir},
    )
    if folder:
        folder.check()

    table, result = reading.table(data), None
    if update:
        model = _load(update)
        name, before = type(model).__name__, model.last_date_
        pricing.update(model, read_panel(table, pricing, exclude, long, quiet, model._fitted.left_out))
        if model.last_date_ == before:
            say(f"Warning: {data} has no row after the model's last date, so the risk is as it was then.")
    else:
        panel, name = read_panel(table, pricing, exclude, long, quiet), next(iter(rivals))
        result = plan.run(rivals, pricing.as_returns(panel), quiet) if backtest else None
        model = pricing.fit(rivals[name], panel, plan.window, log_dir)
        model._fitted.left_out = left_out(table, panel, long) if pricing.assets or exclude else ()
    forecast, held = model.forecast(horizon, True), plan.holdings.arguments(model.output_names_)
    found = results.of_forecast(forecast, held) | (results.of_backtest(result) if result else {})
    if save:  # before any printing: a reader that closes the pipe must not cost the model a day
        model.save(save)
    if folder:
        folder.fill(found, out_format or "csv", forecast, held, result)
    if out:
        tables.write_frame(out, found["summary" if result else "risk"], format=out_format)
    if out != STANDARD_OUTPUT:
        print(results.readable(name, found, forecast, result))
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
