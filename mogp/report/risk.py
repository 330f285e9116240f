"""The reports of tomorrow's risk, and of a volatility backtest."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from mogp.plot.scores import Score
from mogp.report.comparisons import score_grid
from mogp.report.page import Block, Grid, Picture, Report, Section, Text, Tile, notes_section, number
from mogp.support.wording import counted
from mogp.volatility import Backtest, Forecast, figures
from mogp.volatility.dates import shown
from mogp.volatility.portfolios import MEASURES

_TITLES = ["Volatility", "Value at risk", "Expected shortfall"]
_MOST_PORTFOLIOS = 20  # whose assets' shares are listed
_SCORES = {
    "log_score": Score("Log score", "higher"),
    "gaussian_log_score": Score("Gaussian log score", "higher"),
    "qlike": Score("QLIKE", "lower"),
    "covariance_rmse": Score("Covariance RMSE", "lower"),
    "minimum_variance_volatility": Score("Minimum-variance volatility", "lower"),
    "seconds": Score("Seconds", "lower"),
}
_RISK = {
    "exceedances": Score("Losses beyond the value at risk", None),
    "expected_exceedances": Score("Expected", None),
    "kupiec_p": Score("p of their number (Kupiec)", None),
    "independence_p": Score("p of their independence (Christoffersen)", None),
    "conditional_coverage_p": Score("p of both", None),
    "shortfall_ratio": Score("Their size over the expected shortfall", 1.0),
}
_STYLES = {"exceedances": ",", "expected_exceedances": ",.1f", "seconds": ",.1f", "shortfall_ratio": ".2f"}
_STYLES |= {name: ".3f" for name in _RISK if name.endswith("_p")}
_LOSSES = {
    "log_score": "Log score",
    "qlike": "QLIKE",
    "squared_error": "Squared error",
    "minimum_variance": "Minimum variance",
}
_SIGNIFICANT = 0.05
_MOST_BREACHES = 500


def _amount(value: float, units: str) -> str:
    return number(value, "#.3g") + "%" * (units == "percent")


def _rows(table: pd.DataFrame, labels: Iterable[list[str]]) -> list[list[str]]:
    values = zip(labels, table[MEASURES].to_numpy(), table["units"], strict=True)
    return [[*label, *(_amount(value, units) for value in row)] for label, row, units in values]


def _risk_parts(forecast: Forecast, weights: Any, level: float, money: bool) -> tuple[list[Tile], list[Section]]:
    """For the first step and the last."""
    risk, shares = forecast.risk(weights, level, money=money), forecast.contributions(weights, level, money=money)
    dates, names = risk.index.unique(0), risk.index.unique("portfolio")
    risk, last = risk.loc[dates[[0, -1]].unique()], forecast.last_step()
    units, percent = risk["units"].iloc[0], f"{100 * level:g}%"
    tiles = [
        Tile(_amount(row[measure], units), f"{name} of {names[0]}, {forecast._span(row['horizon'])} to {shown(date)}")
        for date, row in risk.xs(names[0], level="portfolio").iterrows()
        for measure, name in zip(MEASURES[1:], (f"{percent} value at risk", "expected shortfall"), strict=True)
    ]
    labels = [[str(name), forecast._span(steps), shown(date)] for (date, name), steps in risk["horizon"].items()]
    terms = f"in {units}, at the {percent} level"
    totals = Grid(["Portfolio", "Horizon", "To", *_TITLES], _rows(risk, labels), f"Risk{forecast._since}, {terms}.")
    caption = "The assets' shares sum to the portfolio's risk. A hedge's is negative."
    blocks: list[Block] = [Picture.of(figures.contributions(shares.loc[names[0]], names[0], last._title), caption)]
    for name in names[:_MOST_PORTFOLIOS]:
        largest = shares.loc[name].sort_values("value_at_risk", ascending=False)
        rows = _rows(largest, ([str(asset), number(size)] for asset, size in largest.iloc[:, 0].items()))
        header = ["Asset", largest.columns[0].capitalize(), *_TITLES]
        blocks.append(Grid(header, rows, f"For {last._title}, {terms}.", fold=f"Each asset's share of {name}"))
    assets = Picture.of(figures.forecast(last), "Of a large panel, a sample of the assets.")
    return tiles, [Section("Risk", [totals]), Section("Contributions", blocks), Section("Assets", [assets])]


def of_forecast(
    forecast: Forecast,
    weights: Any = None,
    level: float = 0.99,
    *,
    money: bool = False,
    title: str = "Risk",
    notes: Iterable[str] = (),
) -> Report:
    """A volatility model's forecast: portfolios' risk as from `Forecast.risk`, each asset's share, and correlations."""
    if not isinstance(forecast, Forecast):
        raise ValueError(f"forecast is a {type(forecast).__name__}. Give what a forecaster's forecast() returned.")
    tiles, sections = _risk_parts(forecast, weights, level, money)
    subtitle = f"A forecast of {counted(forecast._schema.num_outputs, 'asset')}{forecast._since}"
    return Report(title, subtitle, tiles, [*sections, *notes_section(notes)])


def _tests(result: Backtest, first: str) -> Grid:
    tests, rivals = result.comparisons.set_index(["model", "rival", "loss"]).sort_index(), list(result.models)[1:]

    def verdict(rival: str, loss: str) -> str:
        statistic, p = tests.loc[(first, rival, loss), ["statistic", "p_value"]]
        word = "no clear difference" if not p < _SIGNIFICANT else "better" if statistic < 0 else "worse"
        return f"{word} (p < 0.001)" if p < 0.001 else f"{word} (p {number(p, '.3f')})"

    rows = [[name, *(verdict(rival, loss) for rival in rivals)] for loss, name in _LOSSES.items()]
    return Grid([f"{first} against", *rivals], rows, f"Diebold-Mariano tests at the 5% level, over {result._span}.")


def _breaches(result: Backtest, first: str) -> Grid:
    found = result.breaches
    found = found[found.index.get_level_values("model") == first].iloc[::-1]
    rows = [
        [shown(date), str(name), *(_amount(value, result.units) for value in row)]
        for (date, _, name), *row in found[:_MOST_BREACHES].itertuples()
    ]
    caption = f"Losses over {result._span} to each date, in {result.units}; the latest {len(rows):,}, newest first."
    fold = f"The dates of {counted(len(found), 'exceedance')} of {first}"
    return Grid(["Date", "Portfolio", "Loss", "Value at risk", "Expected shortfall"], rows, caption, fold=fold)


def _lights(coverage: pd.DataFrame, terms: str) -> Grid:
    cells = coverage["traffic_light"] + coverage["recent_exceedances"].map(" ({})".format)
    models, names = (cells.index.unique(level) for level in ("model", "portfolio"))
    rows = [[str(name), *(cells[model, name] for model in models)] for name in names]
    return Grid(["Basel traffic light", *models], rows, f"With the exceedances in the last 250 forecasts, of {terms}.")


def of_backtest(
    result: Backtest, *, forecast: Forecast | None = None, title: str = "Volatility backtest", notes: Iterable[str] = ()
) -> Report:
    """What `mogp.volatility.backtest` returned: tomorrow's risk, then value at risk's record, scores and tests.

    The risk is that of `forecast`, by default the first model's over the backtest's horizon.
    """
    paths = Picture.of(figures.portfolio_volatility(result), "Each forecast was made before its days were seen.")
    summary, coverage, days, (first, *rivals) = result.summary, result.coverage, result.daily.index, result.models
    tests, model, portfolio = coverage.iloc[0], result.models[first], result.portfolio_names[0]
    forecast = forecast or model.forecast(result.horizon, cumulative=True)
    tiles, ahead = _risk_parts(forecast, result.weights, result.level, result.money)
    terms = f"{100 * result.level:g}% value at risk over {result._span}"
    record = f"{tests.exceedances:,} losses beyond it in the whole backtest, {tests.expected_exceedances:,.1f} expected"
    tiles.append(Tile(tests["traffic_light"], f"Basel traffic light of the {terms}; {record}"))
    cautions = [
        f"For {portfolio}, the value at risk of {first} fails {test} (p {number(tests[name], '.2g')})."
        for name, test in (
            ("kupiec_p", "the test of how often it is exceeded"),
            ("independence_p", "the test that its misses do not cluster"),
        )
        if tests[name] < _SIGNIFICANT
    ]
    dates = f"from {shown(days[0])} to {shown(days[-1])}"
    exceedances: list[Grid | Picture] = [
        _lights(coverage, terms),
        score_grid(summary, _RISK, f"The {terms} of {portfolio}, {dates}. A p below 0.05 speaks against it.", _STYLES),
        Picture.of(figures.value_at_risk(result), "Crosses mark the losses beyond the value at risk."),
        _breaches(result, first),
    ]
    units = f"Log scores are per asset. Volatilities are annualised, in {model._fitted.convention.name}."
    scores: list[Grid | Picture] = [
        score_grid(summary, _SCORES, f"Returns over {result._span}, {dates}. {units}", _STYLES),
        *([_tests(result, first)] if rivals else []),
        Picture.of(figures.log_score(result), "The log score through time."),
    ]
    portfolios = Picture.of(figures.minimum_variance(result), "A better covariance forecast gives a calmer portfolio.")
    sections = [
        *ahead,
        Section("Value at risk in the backtest", exceedances),
        Section("Scores", scores),
        Section("Volatility", [paths, portfolios]),
        *notes_section(notes),
        Section("Models", [Text(f"{name}: {fit.summary()}", "lines") for name, fit in result.models.items()]),
    ]
    assets = counted(model._fitted.schema.num_outputs, "asset")
    subtitle = f"The risk of {assets}{forecast._since} by {first}, and {counted(len(days), 'forecast')} {dates}"
    return Report(title, subtitle, tiles, sections, cautions)
