"""What the `volatility` command prints and writes."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from mogp.support.files import atomic_write, check_writable
from mogp.tables import write_frame

if TYPE_CHECKING:
    from mogp.volatility import Backtest, Forecast

_TABLES = ("risk", "assets", "covariance", "correlation", "summary", "daily", "comparisons")
_FIGURES = ("log_score", "value_at_risk", "minimum_variance", "correlations")
_SHOWN_ASSETS = 20


def destinations(folder: Path, format: str, source: Path) -> dict[str, Path]:
    folder.mkdir(parents=True, exist_ok=True)
    files = {name: folder / f"{name}.{format}" for name in _TABLES} | {
        name: folder / f"{name}.png" for name in _FIGURES
    }
    for path in files.values():
        check_writable(path, [source])
    return files


def forecast_tables(forecast: "Forecast", weights: Any, level: float) -> dict[str, pd.DataFrame]:
    """The portfolio's risk up to each step, and the assets' over the whole horizon."""
    risk = forecast.portfolio_volatility(weights), forecast.value_at_risk(weights, level)
    last = forecast.last_step()
    assets = {"volatility": last.volatility.iloc[0], "minimum_variance_weight": last.minimum_variance_weights().iloc[0]}
    names = assets["volatility"].index.rename("asset")
    return {
        "risk": pd.concat([*risk, forecast.expected_shortfall(weights, level)], axis=1),
        "assets": pd.DataFrame(assets).set_axis(names),
        "covariance": pd.DataFrame(last.covariance()[0], names, list(names)),
        "correlation": pd.DataFrame(last.correlation()[0], names, list(names)),
    }


def readable(model: str, tables: dict[str, pd.DataFrame], result: "Backtest | None", level: float, units: str) -> str:
    def text(frame: pd.DataFrame) -> str:
        return frame.rename_axis(index=None, columns=None).to_string(float_format="{:.4g}".format)

    assets, parts = tables["assets"], []
    if result:
        parts.append(str(result))
        if len(tests := result.comparisons.query("model == @model")):
            verdicts = [f"{row.statistic:+.1f} (p {row.p_value:.2g})" for row in tests.itertuples()]
            grid = tests.assign(verdict=verdicts).pivot(index="loss", columns="rival", values="verdict")
            parts.append(
                f"Diebold-Mariano tests: a negative statistic favours {model}\n{text(grid[tests['rival'].unique()])}"
            )
    heading = (
        f"Forecast by {model} of the portfolio's return up to each step, in {units}, at the {100 * level:g}% level"
    )
    parts += [f"{heading}\n{text(tables['risk'].tail(_SHOWN_ASSETS))}", text(assets.head(_SHOWN_ASSETS))]
    if len(assets) > _SHOWN_ASSETS:
        parts[-1] += f"\n... and {len(assets) - _SHOWN_ASSETS:,} more; --out-dir writes them all."
    return "\n\n".join(parts)


def write_all(files: dict[str, Path], tables: dict[str, pd.DataFrame], result: "Backtest | None") -> None:
    for name, frame in tables.items():
        write_frame(files[name], frame)
    for name, figure in result.figures().items() if result else ():
        with atomic_write(files[name]) as file:
            figure.savefig(file, format="png")
