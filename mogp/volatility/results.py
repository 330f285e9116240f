"""What a backtest found: a table by day, a summary, tests and plots."""

from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mogp.volatility.dates import shown
from mogp.volatility.forecaster import Forecaster
from mogp.volatility.statistics import christoffersen, diebold_mariano, kupiec

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLUMNS = [
    "assets",
    "log_density",
    "gaussian_log_density",
    "qlike",
    "squared_error",
    "minimum_variance_return",
    "portfolio_return",
    "portfolio_volatility",
    "value_at_risk",
    "expected_shortfall",
]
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
        daily: a row for each scored day, labelled by the date of the return; columns by model and quantity.
        models: each model by name, updated to the last row, and so ready to forecast.
        seconds: the time that each took.
        level: of the value at risk.
    """

    daily: pd.DataFrame
    models: dict[str, Forecaster]
    seconds: dict[str, float]
    level: float

    @property
    def periods_per_year(self) -> float:
        """252 for trading days and for rows with no dates; otherwise the dates' own rate."""
        dates = self.daily.index
        if not isinstance(dates, pd.DatetimeIndex) or len(dates) < 2:
            return TRADING_DAYS
        rate = (len(dates) - 1) / ((dates[-1] - dates[0]) / pd.Timedelta(days=365.25))
        is_daily = round((dates[1:] - dates[:-1]).median() / pd.Timedelta(days=1)) == 1
        return TRADING_DAYS if is_daily and dates.dayofweek.max() < 5 else rate

    def exceeded(self, model: str) -> pd.Series:
        """For each day on which the portfolio had a return, whether its loss was beyond the value at risk."""
        days = self.daily[model].dropna(subset="value_at_risk")
        return (-days["portfolio_return"] > days["value_at_risk"]).rename("exceeded")

    def _summarise(self, model: str) -> dict[str, float]:
        days, exceeded = self.daily[model], self.exceeded(model)
        bad = days.dropna(subset="value_at_risk")[exceeded.to_numpy()]
        return {
            "log_score": days["log_density"].sum() / days["assets"].sum(),
            "gaussian_log_score": days["gaussian_log_density"].sum() / days["assets"].sum(),
            "qlike": days["qlike"].mean(),
            "covariance_rmse": np.sqrt(days["squared_error"].mean()),
            "minimum_variance_volatility": days["minimum_variance_return"].std() * np.sqrt(self.periods_per_year),
            "exceedances": int(exceeded.sum()),
            "expected_exceedances": len(exceeded) * (1 - self.level),
            "kupiec_p": kupiec(exceeded, self.level).p_value,
            "independence_p": christoffersen(exceeded).p_value,
            "conditional_coverage_p": christoffersen(exceeded, self.level).p_value,
            "shortfall_ratio": (-bad["portfolio_return"] / bad["expected_shortfall"]).mean(),
            "seconds": self.seconds[model],
        }

    @property
    def summary(self) -> pd.DataFrame:
        """A row for each model."""
        return pd.DataFrame([self._summarise(model) for model in self.models], pd.Index(self.models, name="model"))

    @property
    def comparisons(self) -> pd.DataFrame:
        """Diebold-Mariano tests of each pair of models on each loss. A negative statistic favours `model`."""
        losses, rows = {model: _losses(self.daily[model]) for model in self.models}, []
        for model, rival in combinations(self.models, 2):
            for loss, own in losses[model].items():
                difference = (own - losses[rival][loss]).mean()
                rows.append((model, rival, loss, difference, *diebold_mariano(own, losses[rival][loss])))
        return pd.DataFrame(rows, columns=["model", "rival", "loss", "difference", "statistic", "p_value"])

    def figures(self) -> "dict[str, Figure]":
        """Matplotlib figures by name: log_score, value_at_risk, minimum_variance and correlations."""
        from mogp.volatility import figures  # Matplotlib takes half a second to import

        first = next(iter(self.models))
        return {
            "log_score": figures.log_score(self.daily),
            "value_at_risk": figures.value_at_risk(self.daily, self.level),
            "minimum_variance": figures.minimum_variance(self.daily, self.periods_per_year),
            "correlations": figures.forecast(self.models[first].forecast(), first),
        }

    def __repr__(self) -> str:
        span = f"{shown(self.daily.index[0])} to {shown(self.daily.index[-1])}"
        table = self.summary.T.rename_axis(columns=None).to_string(float_format="{:.4g}".format)
        return f"Backtest of {len(self.daily):,} days, {span}\n{table}"
