"""The report of a volatility backtest."""

from collections.abc import Iterable

from mogp.figures.scores import Score
from mogp.plot import risk
from mogp.report.comparisons import score_grid
from mogp.report.page import Grid, Picture, Report, Section, Text, Tile, notes_section, number
from mogp.support.wording import counted
from mogp.volatility import Backtest, figures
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


def _tests(result: Backtest, first: str) -> Grid:
    tests, rivals = result.comparisons.set_index(["model", "rival", "loss"]).sort_index(), list(result.models)[1:]

    def verdict(rival: str, loss: str) -> str:
        statistic, p = tests.loc[(first, rival, loss), ["statistic", "p_value"]]
        word = "no clear difference" if not p < _SIGNIFICANT else "better" if statistic < 0 else "worse"
        return f"{word} (p < 0.001)" if p < 0.001 else f"{word} (p {number(p, '.3f')})"

    rows = [[name, *(verdict(rival, loss) for rival in rivals)] for loss, name in _LOSSES.items()]
    return Grid([f"{first} against", *rivals], rows, "Diebold-Mariano tests at the 5% level.")


def of_backtest(result: Backtest, *, title: str = "Volatility backtest", notes: Iterable[str] = ()) -> Report:
    """What `mogp.volatility.backtest` returned: scores and tests, volatility paths, value at risk and the forecast."""
    paths = Picture.of(risk.portfolio_volatility(result), "Each forecast was made before its day was seen.")
    summary, days, (first, *rivals) = result.summary, result.daily.index, result.models
    own, level, model = summary.loc[first], f"{100 * result.level:g}%", result.models[first]
    tiles = [Tile(str(summary["log_score"].idxmax()), "best log score")] if rivals else []
    tiles += [
        Tile(number(own["log_score"], ".3f"), f"log score of {first}, per asset and day"),
        Tile(
            f"{own['exceedances']:,.0f}",
            f"losses beyond its {level} value at risk; {own['expected_exceedances']:,.1f} expected",
        ),
        Tile(number(own["minimum_variance_volatility"], "#.3g"), "annual volatility of its minimum-variance portfolio"),
    ]
    cautions = [
        f"The value at risk of {first} fails {test} (p {number(own[name], '.2g')})."
        for name, test in (
            ("kupiec_p", "the test of how often it is exceeded"),
            ("independence_p", "the test that its misses do not cluster"),
        )
        if own[name] < _SIGNIFICANT
    ]
    scores: list[Grid | Picture] = [
        score_grid(
            summary, _SCORES, "Log scores are per asset and day. Volatilities are in the returns' units.", _STYLES
        ),
        *([_tests(result, first)] if rivals else []),
        Picture.of(risk.log_score(result), "The log score through time."),
    ]
    exceedances: list[Grid | Picture] = [
        score_grid(summary, _RISK, "A p below 0.05 speaks against the model.", _STYLES),
        Picture.of(risk.value_at_risk(result), "Crosses mark the losses beyond the value at risk."),
    ]
    portfolios = Picture.of(risk.minimum_variance(result), "A better covariance forecast gives a calmer portfolio.")
    forecast = Picture.of(
        figures.forecast(model.forecast(), first), "The next day. Of a large panel, a sample of the assets."
    )
    sections = [
        Section("Scores", scores),
        Section("Volatility", [paths, portfolios]),
        Section("Value at risk", exceedances),
        Section("Forecast", [forecast]),
        *notes_section(notes),
        Section("Models", [Text(f"{name}: {own.summary()}", "lines") for name, own in result.models.items()]),
    ]
    assets = counted(model._fitted.schema.num_outputs, "asset")
    subtitle = f"{counted(len(days), 'one-step forecast')} of {assets}, from {shown(days[0])} to {shown(days[-1])}"
    return Report(title, subtitle, tiles, sections, cautions)
