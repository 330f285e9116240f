"""The report of tomorrow's risk."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from mogp.report.page import Block, Grid, Picture, Report, Section, Tile, notes_section, number
from mogp.support.wording import counted
from mogp.volatility import Forecast, figures
from mogp.volatility.dates import shown
from mogp.volatility.portfolios import MEASURES

_TITLES = ["Volatility", "Value at risk", "Expected shortfall"]
_MOST_PORTFOLIOS = 20  # whose assets' shares are listed


def amount(value: float, units: str) -> str:
    return number(value, "#.3g") + "%" * (units == "percent")


def _rows(table: pd.DataFrame, labels: Iterable[list[str]]) -> list[list[str]]:
    values = zip(labels, table[MEASURES].to_numpy(), table["units"], strict=True)
    return [[*label, *(amount(own, units) for own in row)] for label, row, units in values]


def risk_parts(forecast: Forecast, weights: Any, level: float, money: bool) -> tuple[list[Tile], list[Section]]:
    """For the first step and the last."""
    risk, shares = forecast.risk(weights, level, money=money), forecast.contributions(weights, level, money=money)
    dates, names = risk.index.unique(0), risk.index.unique("portfolio")
    risk, last = risk.loc[dates[[0, -1]].unique()], forecast.last_step()
    units, percent = risk["units"].iloc[0], f"{100 * level:g}%"
    tiles = [
        Tile(amount(row[measure], units), f"{name} of {names[0]}, {forecast._span(row['horizon'])} to {shown(date)}")
        for date, row in risk.xs(names[0], level="portfolio").iterrows()
        for measure, name in zip(MEASURES[1:], (f"{percent} value at risk", "expected shortfall"), strict=True)
    ]
    labels = [[str(name), forecast._span(steps), shown(date)] for (date, name), steps in risk["horizon"].items()]
    terms = f"in {units}, at the {percent} level"
    totals = Grid(["Portfolio", "Horizon", "To", *_TITLES], _rows(risk, labels), f"Risk{forecast._since}, {terms}.")
    caption = "The assets' shares sum to the portfolio's risk. A hedge's is negative."
    blocks: list[Block] = [Picture.of(figures.contributions(shares.loc[names[0]], names[0], last._title), caption)]
    for name in names[:_MOST_PORTFOLIOS]:
        own = shares.loc[name].sort_values("value_at_risk", ascending=False)
        rows = _rows(own, ([str(asset), number(size)] for asset, size in own.iloc[:, 0].items()))
        header = ["Asset", own.columns[0].capitalize(), *_TITLES]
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
    tiles, sections = risk_parts(forecast, weights, level, money)
    subtitle = f"A forecast of {counted(forecast._schema.num_outputs, 'asset')}{forecast._since}"
    return Report(title, subtitle, tiles, [*sections, *notes_section(notes)])
