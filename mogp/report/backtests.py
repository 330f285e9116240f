"""The report of a volatility backtest."""

from collections.abc import Iterable

import pandas as pd

from mogp.plot.scores import Score
from mogp.report.comparisons import score_grid
from mogp.report.forecasts import amount, risk_parts
from mogp.report.page import Grid, Picture, Report, Section, Text, Tile, notes_section, number
from mogp.support.wording import counted
from mogp.volatility import Backtest, Forecast, figures
from mogp.volatility.dates import shown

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
        [shown(date), str(name), *(amount(own, result.units) for own in row)]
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
    own, model, portfolio = coverage.iloc[0], result.models[first], result.portfolio_names[0]
    forecast = forecast or model.forecast(result.horizon, cumulative=True)
    tiles, ahead = risk_parts(forecast, result.weights, result.level, result.money)
    terms = f"{100 * result.level:g}% value at risk over {result._span}"
    record = "{exceedances:,} losses beyond it in the whole backtest, {expected_exceedances:,.1f} expected".format(
        **own
    )
    tiles.append(Tile(own["traffic_light"], f"Basel traffic light of the {terms}; {record}"))
    cautions = [
        f"For {portfolio}, the value at risk of {first} fails {test} (p {number(own[name], '.2g')})."
        for name, test in (
            ("kupiec_p", "the test of how often it is exceeded"),
            ("independence_p", "the test that its misses do not cluster"),
        )
        if own[name] < _SIGNIFICANT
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
        Section("Models", [Text(f"{name}: {own.summary()}", "lines") for name, own in result.models.items()]),
    ]
    assets = counted(model._fitted.schema.num_outputs, "asset")
    subtitle = f"The risk of {assets}{forecast._since} by {first}, and {counted(len(days), 'forecast')} {dates}"
    return Report(title, subtitle, tiles, sections, cautions)
