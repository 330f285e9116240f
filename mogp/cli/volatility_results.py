"""What the `volatility` command prints and writes. Each table states its date, horizon, units and portfolio."""

import hashlib
import json
from functools import partial
from pathlib import Path
from typing import Any, get_args

import pandas as pd

import mogp
from mogp.cli.destinations import write_figure
from mogp.support.files import atomic_write
from mogp.tables import write_frame
from mogp.tables.file_names import Format
from mogp.volatility import Backtest, Forecast
from mogp.volatility.portfolios import MEASURES

_TABLES = "risk contributions assets covariance correlation summary coverage breaches daily comparisons"
_FIGURES = "log_score value_at_risk minimum_variance correlations"
_PAGE = "report.html"
FILE_NAMES = [
    _PAGE,
    *(f"{name}.png" for name in _FIGURES.split()),
    *(f"{name}.{format}" for name in _TABLES.split() for format in get_args(Format)),
]
_LEDGER = ".mogp-results.json"  # the digest of each file that was written
_SHOWN_ROWS = 20


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1e3 else f"{value:.4g}"


def _text(heading: str, frame: pd.DataFrame) -> str:
    text = f"{heading}\n{frame.head(_SHOWN_ROWS).rename_axis(columns=None).to_string(float_format=_number)}"
    more = len(frame) - _SHOWN_ROWS
    return text + (f"\n... and {more:,} more; --out-dir writes them all." if more > 0 else "")


def of_forecast(forecast: Forecast, held: dict[str, Any]) -> dict[str, pd.DataFrame]:
    """`held` has the arguments of `Forecast.risk`."""
    risk, last = forecast.risk(**held), forecast.last_step()
    assets = pd.concat([last.volatility.iloc[0], last.minimum_variance_weights().iloc[0]], axis=1)
    assets = assets.set_axis(["volatility", "minimum_variance_weight"], axis=1).rename_axis("asset")
    stated = risk.iloc[-1].drop([*MEASURES, "level"]).to_dict() | {"units": last.units}
    return {
        "risk": risk,
        "contributions": forecast.contributions(**held),
        "assets": assets.assign(**stated),
        # A matrix stays square, so its corner says what it holds.
        "covariance": last.covariance_table().droplevel(0).rename_axis(f"{last._title}, in {last.units} squared"),
        "correlation": last.correlation_table().droplevel(0).rename_axis(last._title),
    }


def of_backtest(result: Backtest) -> dict[str, pd.DataFrame]:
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


def readable(name: str, tables: dict[str, pd.DataFrame], forecast: Forecast, result: Backtest | None) -> str:
    risk, shares, last = tables["risk"], tables["contributions"], forecast.last_step()
    terms = f"in {risk['units'].iloc[0]}, at the {100 * risk['level'].iloc[0]:g}% level"
    ends = risk[risk["horizon"].isin([1, risk["horizon"].max()])].set_index("horizon", append=True)
    largest = shares.loc[shares.index[0][0]].sort_values("value_at_risk", ascending=False)
    parts = [
        _text(f"Risk{forecast._since} by {name}, {terms}", ends[MEASURES]),
        _text(f"Shares of {shares.index[0][0]} in {last._title}, {terms}", largest.iloc[:, :4]),
    ]
    if result:
        parts.append(str(result))
        lights = tables["coverage"].loc[name, ["recent_exceedances", "traffic_light"]]
        parts.append(_text(f"Basel traffic light of {name}, on its last 250 forecasts at most", lights))
        if len(tests := result.comparisons[result.comparisons["model"] == name]):
            verdicts = [f"{row.statistic:+.1f} (p {row.p_value:.2g})" for row in tests.itertuples()]
            grid = tests.assign(verdict=verdicts).pivot(index="loss", columns="rival", values="verdict")
            heading = f"Diebold-Mariano tests: a negative statistic favours {name}"
            parts.append(_text(heading, grid[tests["rival"].unique()].rename_axis(None)))
    return "\n\n".join(parts)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class ResultsFolder:
    """Holds one run's results and none of an earlier run's. A file is replaced or removed only as a run left it."""

    def __init__(self, path: Path) -> None:
        path.mkdir(parents=True, exist_ok=True)
        self.path, self._earlier = path, [path / name for name in FILE_NAMES if (path / name).exists()]

    def check(self) -> None:
        ledger = self.path / _LEDGER
        digests = json.loads(ledger.read_text()) if ledger.exists() else {}
        for file in self._earlier:
            if digests.get(file.name) != _digest(file):
                raise FileExistsError(
                    f"{file} has the name of a result, but is not as this command left it, so it would be lost or "
                    "taken for one. Move or delete it, or choose another --out-dir."
                )

    def fill(self, tables: dict, format: str, forecast: Forecast, held: dict, result: Backtest | None) -> None:
        if result:
            page = mogp.report.of_backtest(result, forecast=forecast, title="Risk and its backtest")
        else:
            page = mogp.report.of_forecast(forecast, **held)
        writers = {f"{name}.{format}": partial(write_frame, frame=frame) for name, frame in tables.items()}
        for name, figure in result.figures(forecast).items() if result else ():
            writers[f"{name}.png"] = partial(write_figure, figure=figure)
        for file in self._earlier:
            file.unlink(missing_ok=True)
        digests = {}
        for name, write in (writers | {_PAGE: page.save}).items():
            write(self.path / name)
            digests[name] = _digest(self.path / name)
            with atomic_write(self.path / _LEDGER) as ledger:  # each time, so that a run cut short blocks no other
                ledger.write(json.dumps(digests, indent=1).encode())
