"""Figures of backtests and forecasts. No window or pyplot state is involved."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from mogp.figures.canvas import RED, SIGNED, canvas, spaced
from mogp.volatility.dates import shown
from mogp.volatility.forecast import Forecast

_MOST_ASSETS = 40
_ROLLING_DAYS = 60
_GREY = "#8a8a8a"


def _literal_text() -> Any:
    return rc_context({"text.parse_math": False})  # names may hold dollar signs


def _models(daily: pd.DataFrame) -> list[str]:
    return list(daily.columns.unique("model"))


def _time(daily: pd.DataFrame) -> Any:
    is_plottable = isinstance(daily.index, pd.DatetimeIndex) or pd.api.types.is_numeric_dtype(daily.index)
    return daily.index if is_plottable else np.arange(len(daily))


def _lines(daily: pd.DataFrame, lines: dict[str, pd.Series], title: str, label: str) -> Figure:
    figure = canvas(4)
    axes, models = figure.subplots(), _models(daily)
    drawn = [axes.plot(_time(daily), line, color=f"C{models.index(name)}", lw=1.3)[0] for name, line in lines.items()]
    axes.set(title=title, ylabel=label)
    axes.grid(alpha=0.3)
    figure.legend(drawn, list(lines), loc="outside right upper")
    return figure


def log_score(daily: pd.DataFrame) -> Figure:
    first, *others = _models(daily)
    scores = {model: daily[model, "log_density"] / daily[model, "assets"] for model in (first, *others)}
    with _literal_text():
        if not others:
            mean = scores[first].rolling(_ROLLING_DAYS, min_periods=1).mean()
            return _lines(
                daily, {first: mean}, f"Log score over the last {_ROLLING_DAYS} days", "nats per asset and day"
            )
        leads = {model: (scores[first] - scores[model]).cumsum() for model in others}
        return _lines(
            daily, leads, f"Lead of {first} in log score: rising means it is better", "nats per asset, summed"
        )


def minimum_variance(daily: pd.DataFrame, periods_per_year: float) -> Figure:
    least = min(_ROLLING_DAYS // 3, len(daily))
    squares = {model: daily[model, "minimum_variance_return"] ** 2 for model in _models(daily)}
    lines = {
        model: (periods_per_year * own.rolling(_ROLLING_DAYS, least).mean()) ** 0.5 for model, own in squares.items()
    }
    with _literal_text():
        title = f"Realised volatility of the minimum-variance portfolio, over {_ROLLING_DAYS} days"
        return _lines(daily, lines, title, "annualised")


def value_at_risk(daily: pd.DataFrame, level: float) -> Figure:
    models, time = _models(daily), _time(daily)
    with _literal_text():
        figure = canvas(0.8 + 2.0 * len(models))
        panels = figure.subplots(len(models), sharex=True, sharey=True, squeeze=False)[:, 0]
        for number, (axes, model) in enumerate(zip(panels, models, strict=True)):
            returns, limit = daily[model, "portfolio_return"].to_numpy(), -daily[model, "value_at_risk"].to_numpy()
            beyond, expected = returns < limit, np.isfinite(limit).sum() * (1 - level)
            axes.plot(time, returns, ".", color=_GREY, markersize=2.5)
            axes.plot(time, limit, color=f"C{number}", lw=1)
            axes.plot(time[beyond], returns[beyond], "x", color=RED, markersize=5)
            axes.set_title(f"{model}: exceeded {beyond.sum()} times, {expected:.1f} expected", fontsize="medium")
        figure.suptitle(f"The portfolio's returns, and its {100 * level:g}% value at risk")
    return figure


def forecast(prediction: Forecast, name: str) -> Figure:
    """The first step's correlations and volatilities, of evenly spaced assets that still trade."""
    active = np.flatnonzero(prediction._active)
    chosen = active[spaced(len(active), _MOST_ASSETS)]
    assets = [prediction._schema.output_label(position) for position in chosen]
    with _literal_text():
        figure = canvas(6.5)
        left, right = figure.subplots(1, 2, width_ratios=[3, 1], sharey=True)
        image = left.imshow(prediction.correlation(assets)[0], cmap=SIGNED, vmin=-1, vmax=1, aspect="auto")
        left.set_xticks(range(len(assets)), map(str, assets), rotation=90, fontsize="x-small")
        left.set_yticks(range(len(assets)), map(str, assets), fontsize="x-small")
        right.barh(range(len(assets)), np.sqrt(np.diag(prediction.covariance(assets)[0])))
        left.set_title("Correlation")
        right.set_title("Volatility")
        figure.colorbar(image, ax=left)
        dates = prediction.index
        figure.suptitle(f"{name}: forecast for {shown(dates[0]) if isinstance(dates, pd.DatetimeIndex) else 'step 1'}")
    return figure
