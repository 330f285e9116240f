"""What the `volatility` command prints and writes. Each table states its date, horizon, units and portfolio."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, get_args

import pandas as pd

import mogp
from mogp.cli.results_folder import ResultsFolder
from mogp.support.files import atomic_write
from mogp.tables import write_frame
from mogp.tables.file_names import Format
from mogp.volatility.portfolios import MEASURES

if TYPE_CHECKING:
    from mogp.volatility import Backtest, Forecast

_TABLES = "risk contributions assets covariance correlation summary coverage breaches daily comparisons"
_FIGURES = "log_score value_at_risk minimum_variance correlations"
_PAGE = "report.html"
FILE_NAMES = [
    _PAGE,
    *(f"{name}.png" for name in _FIGURES.split()),
    *(f"{name}.{format}" for name in _TABLES.split() for format in get_args(Format)),
]
_SHOWN_ROWS = 20


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1e3 else f"{value:.4g}"


def _text(heading: str, frame: pd.DataFrame) -> str:
    text = f"{heading}\n{frame.head(_SHOWN_ROWS).rename_axis(columns=None).to_string(float_format=_number)}"
    more = len(frame) - _SHOWN_ROWS
    return text + (f"\n... and {more:,} more; --out-dir writes them all." if more > 0 else "")


class RiskResults:
    """`held` has the arguments of `Forecast.risk`."""

    def __init__(self, name: str, forecast: "Forecast", held: dict[str, Any], backtest: "Backtest | None") -> None:
        self.name, self.forecast, self.held, self.backtest = name, forecast, held, backtest

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        return self._forecast_tables() | (self._backtest_tables(self.backtest) if self.backtest else {})

    def _forecast_tables(self) -> dict[str, pd.DataFrame]:
        risk, last = self.forecast.risk(**self.held), self.forecast.last_step()
        assets = pd.concat([last.volatility.iloc[0], last.minimum_variance_weights().iloc[0]], axis=1)
        assets = assets.set_axis(["volatility", "minimum_variance_weight"], axis=1).rename_axis("asset")
        stated = risk.iloc[-1].drop([*MEASURES, "level"]).to_dict() | {"units": last.units}
        return {
            "risk": risk,
            "contributions": self.forecast.contributions(**self.held),
            "assets": assets.assign(**stated),
            # A matrix stays square, so its corner says what it holds.
            "covariance": last.covariance_table().droplevel(0).rename_axis(f"{last._title}, in {last.units} squared"),
            "correlation": last.correlation_table().droplevel(0).rename_axis(last._title),
        }

    @staticmethod
    def _backtest_tables(result: "Backtest") -> dict[str, pd.DataFrame]:
        stated = {"horizon": result.horizon, "level": result.level, "units": result.units}
        span = {"first_date": result.daily.index[0], "last_date": result.daily.index[-1]}
        first = {"portfolio": result.portfolio_names[0]}
        return {
            "summary": result.summary.assign(**first, **stated, **span),
            "coverage": result.coverage.assign(**stated, **span),
            "breaches": result.breaches.assign(**stated),
            "daily": result.daily.stack("model").assign(**first, **stated),
            "comparisons": result.comparisons.assign(horizon=result.horizon, **span),
        }

    def readable(self) -> str:
        risk, shares, last = self.tables["risk"], self.tables["contributions"], self.forecast.last_step()
        terms = f"in {risk['units'].iloc[0]}, at the {100 * self.held['level']:g}% level"
        ends = risk[risk["horizon"].isin([1, risk["horizon"].max()])].set_index("horizon", append=True)
        largest = shares.loc[shares.index[0][0]].sort_values("value_at_risk", ascending=False)
        parts = [
            _text(f"Risk{self.forecast._since} by {self.name}, {terms}", ends[MEASURES]),
            _text(f"Shares of {shares.index[0][0]} in {last._title}, {terms}", largest.iloc[:, :4]),
        ]
        if result := self.backtest:
            parts.append(str(result))
            lights = self.tables["coverage"].loc[self.name, ["recent_exceedances", "traffic_light"]]
            parts.append(_text(f"Basel traffic light of {self.name}, on its last 250 forecasts at most", lights))
            if len(tests := result.comparisons[result.comparisons["model"] == self.name]):
                verdicts = [f"{row.statistic:+.1f} (p {row.p_value:.2g})" for row in tests.itertuples()]
                grid = tests.assign(verdict=verdicts).pivot(index="loss", columns="rival", values="verdict")
                heading = f"Diebold-Mariano tests: a negative statistic favours {self.name}"
                parts.append(_text(heading, grid[tests["rival"].unique()].rename_axis(None)))
        return "\n\n".join(parts)

    def write_all(self, folder: ResultsFolder, format: str) -> None:
        if self.backtest:
            page = mogp.report.of_backtest(self.backtest, forecast=self.forecast, title="Risk and its backtest")
        else:
            page = mogp.report.of_forecast(self.forecast, **self.held)
        figures = self.backtest.figures(self.forecast) if self.backtest else {}
        folder.clear()
        for name, frame in self.tables.items():
            write_frame(folder.path / f"{name}.{format}", frame)
            folder.record(f"{name}.{format}")
        for name, figure in figures.items():
            with atomic_write(folder.path / f"{name}.png") as file:
                figure.savefig(file, format="png")
            folder.record(f"{name}.png")
        page.save(folder.path / _PAGE)
        folder.record(_PAGE)
