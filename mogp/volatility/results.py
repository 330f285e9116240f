"""What a backtest found: a table by day, a summary, tests and plots."""

from dataclasses import dataclass
from itertools import combinations, product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mogp.volatility.dates import shown, span
from mogp.volatility.forecast import Forecast
from mogp.volatility.forecaster import Forecaster
from mogp.volatility.statistics import BASEL_DAYS, christoffersen, diebold_mariano, kupiec, traffic_light

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SCORE_COLUMNS = ["assets", "log_density", "gaussian_log_density", "qlike", "squared_error", "minimum_variance_return"]
PORTFOLIO_COLUMNS = ["portfolio_return", "portfolio_volatility", "value_at_risk", "expected_shortfall"]
TRADING_DAYS = 252


def _losses(days: pd.DataFrame) -> dict[str, pd.Series]:
    return {
        "log_score": -days["log_density"] / days["assets"],
        "qlike": days["qlike"],
        "squared_error": days["squared_error"],
        "minimum_variance": days["minimum_variance_return"] ** 2,
    }


@dataclass(frozen=True, repr=False)
class Backtest:
    """The result of `backtest`.

    Attributes:
        daily: a row for each forecast, labelled by the date on which its return ends; columns by model and quantity.
            Those of a portfolio are the first portfolio's.
        models: each model by name, updated to the last row, and so ready to forecast.
        seconds: the time that each took.
        portfolios: rows as in `daily`; columns by model, portfolio and quantity.
        level, horizon, every, weights, money: as given to `backtest`.
    """

    daily: pd.DataFrame
    models: dict[str, Forecaster]
    seconds: dict[str, float]
    level: float
    portfolios: pd.DataFrame
    horizon: int
    every: int
    weights: Any
    money: bool

    @property
    def _first(self) -> Forecaster:
        return next(iter(self.models.values()))

    @property
    def _span(self) -> str:
        return span(self.horizon, self._first._fitted.calendar)

    @property
    def units(self) -> str:
        """Of the portfolios' returns and risk, in words."""
        return "money" if self.money else self._first._fitted.convention.name

    @property
    def portfolio_names(self) -> list[Any]:
        """In the order given."""
        return list(self.portfolios.columns.unique("portfolio"))

    @property
    def periods_per_year(self) -> float:
        """Horizons in a year of 252 trading days, or for other dates at their own rate."""
        dates, calendar = self.daily.index, self._first._fitted.calendar
        if calendar is None or calendar.step == "B" or len(dates) < 2:
            return TRADING_DAYS / self.horizon
        return (len(dates) - 1) / ((dates[-1] - dates[0]) / pd.Timedelta(days=365.25)) * self.every / self.horizon

    def _non_overlapping(self, rows: Any) -> Any:
        """The forecasts whose days do not overlap, which is what every test assumes."""
        return rows.iloc[:: -(-self.horizon // self.every)]

    def _held(self, model: str, portfolio: Any) -> pd.DataFrame:
        name = self.portfolio_names[0] if portfolio is None else portfolio
        return self.portfolios[model][name].dropna(subset="value_at_risk")

    def exceeded(self, model: str, portfolio: Any = None) -> pd.Series:
        """For each return that the portfolio had, whether its loss was beyond the value at risk. None is the first."""
        days = self._held(model, portfolio)
        return (-days["portfolio_return"] > days["value_at_risk"]).rename("exceeded")

    def _coverage(self, model: str, portfolio: Any = None) -> dict[str, Any]:
        exceeded = self.exceeded(model, portfolio)
        bad, separate = self._held(model, portfolio)[exceeded.to_numpy()], self._non_overlapping(exceeded)
        return {
            "exceedances": int(exceeded.sum()),
            "expected_exceedances": len(exceeded) * (1 - self.level),
            "kupiec_p": kupiec(separate, self.level).p_value,
            "independence_p": christoffersen(separate).p_value,
            "conditional_coverage_p": christoffersen(separate, self.level).p_value,
            "shortfall_ratio": (-bad["portfolio_return"] / bad["expected_shortfall"]).mean(),
        }

    @property
    def coverage(self) -> pd.DataFrame:
        """The tests of value at risk by model and portfolio, with the Basel traffic light of the last 250 forecasts."""
        rows = {}
        for key in product(self.models, self.portfolio_names):
            recent = self._non_overlapping(self.exceeded(*key))[-BASEL_DAYS:]
            light = {"recent_exceedances": int(recent.sum()), "traffic_light": traffic_light(recent, self.level)}
            rows[key] = self._coverage(*key) | light
        return pd.DataFrame(rows.values(), pd.MultiIndex.from_tuples(rows, names=["model", "portfolio"]))

    @property
    def breaches(self) -> pd.DataFrame:
        """Each loss beyond a value at risk, by the date on which it ended, model and portfolio."""
        days = self.portfolios.stack(["model", "portfolio"]).rename_axis(columns=None)
        days = days.assign(loss=-days["portfolio_return"])[["loss", "value_at_risk", "expected_shortfall"]]
        return days[days["loss"] > days["value_at_risk"]]

    def _summarise(self, model: str) -> dict[str, float]:
        days = self.daily[model]
        return {
            "log_score": days["log_density"].sum() / days["assets"].sum(),
            "gaussian_log_score": days["gaussian_log_density"].sum() / days["assets"].sum(),
            "qlike": days["qlike"].mean(),
            "covariance_rmse": np.sqrt(days["squared_error"].mean()),
            "minimum_variance_volatility": days["minimum_variance_return"].std() * np.sqrt(self.periods_per_year),
            **self._coverage(model),
            "seconds": self.seconds[model],
        }

    @property
    def summary(self) -> pd.DataFrame:
        """A row for each model. Its value at risk is the first portfolio's."""
        return pd.DataFrame([self._summarise(model) for model in self.models], pd.Index(self.models, name="model"))

    @property
    def comparisons(self) -> pd.DataFrame:
        """Diebold-Mariano tests of each pair of models on each loss. A negative statistic favours `model`."""
        losses, rows = {model: _losses(self._non_overlapping(self.daily[model])) for model in self.models}, []
        for model, rival in combinations(self.models, 2):
            for loss in losses[model]:
                first, second = losses[model][loss], losses[rival][loss]
                rows.append((model, rival, loss, (first - second).mean(), *diebold_mariano(first, second)))
        return pd.DataFrame(rows, columns=["model", "rival", "loss", "difference", "statistic", "p_value"])

    def figures(self, forecast: Forecast | None = None) -> "dict[str, Figure]":
        """Matplotlib figures by name: log_score, value_at_risk, minimum_variance and correlations.

        The last is of `forecast`, by default the first model's for the next step.
        """
        from mogp.volatility import figures  # Matplotlib takes half a second to import

        return {
            "log_score": figures.log_score(self),
            "value_at_risk": figures.value_at_risk(self),
            "minimum_variance": figures.minimum_variance(self),
            "correlations": figures.forecast((forecast or self._first.forecast()).last_step()),
        }

    def __repr__(self) -> str:
        dates = f"{shown(self.daily.index[0])} to {shown(self.daily.index[-1])}"
        table = self.summary.T.rename_axis(columns=None).to_string(float_format="{:.4g}".format)
        return (
            f"Backtest of {len(self.daily):,} forecasts over {self._span}, {dates}; "
            f"{100 * self.level:g}% value at risk of {self.portfolio_names[0]}\n{table}"
        )
