"""Figures of backtests and forecasts. No window or pyplot state is involved."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mogp.figures import canvas
from mogp.figures.canvas import BLUE, LIGHT, RED, SIGNED, literal
from mogp.volatility.forecast import Forecast
from mogp.volatility.results import Backtest

_MOST_ASSETS, _MOST_BARS = 40, 20
_IN_FULL = "{x:,.10g}"  # money, with no power of ten in a corner
_ROLLING = 60  # forecasts


def time_axis(axes: Axes, index: pd.Index | None, count: int) -> Any:
    """Labels the axis, and gives the rows' places on it."""
    if isinstance(index, pd.DatetimeIndex):
        canvas.as_date_axis(axes.xaxis)
        axes.set_xlabel("date on which the return ends")
        return index.tz_localize(None)
    axes.set_xlabel("row")
    return index if index is not None and pd.api.types.is_numeric_dtype(index) else np.arange(count)


def legend(axes: Axes, handles: list[Any], names: list[str]) -> None:
    axes.legend(handles, names, loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", frameon=False)


def _daily(result: Any) -> pd.DataFrame:
    if not isinstance(result, Backtest):
        raise ValueError(f"result is a {type(result).__name__}. Give what mogp.volatility.backtest returned.")
    return result.daily


def _lines(daily: pd.DataFrame, lines: dict[str, pd.Series], title: str, label: str) -> Figure:
    (figure, (axes,)), models = canvas.grid(4), list(daily.columns.unique("model"))
    time = time_axis(axes, daily.index, len(daily))
    drawn = [
        axes.plot(time, line, color=f"C{models.index(name)}", lw=1.2, zorder=3 + (name == models[0]))[0]
        for name, line in lines.items()
    ]
    axes.set(title=title, ylabel=label)
    axes.grid(alpha=0.3)
    legend(axes, drawn, [*map(literal, lines)])
    return figure


def log_score(result: Backtest) -> Figure:
    """The first model's running lead over each of the others."""
    return log_score_lead(_daily(result), result._span)


def log_score_lead(daily: pd.DataFrame, span: str = "1 day") -> Figure:
    first, *others = daily.columns.unique("model")
    scores = {model: daily[model, "log_density"] / daily[model, "assets"] for model in (first, *others)}
    if not others:
        title = f"Log score of returns over {span}: mean of the last {_ROLLING} forecasts"
        return _lines(daily, {first: scores[first].rolling(_ROLLING, min_periods=1).mean()}, title, "nats per asset")
    title = f"Lead of {literal(first)} in the log score of returns over {span}: rising means it is better"
    leads = {model: (scores[first] - scores[model]).cumsum() for model in others}
    return _lines(daily, leads, title, "nats per asset, summed")


def minimum_variance(result: Backtest) -> Figure:
    """The realised volatility of each model's minimum-variance portfolio."""
    squares = _daily(result).xs("minimum_variance_return", axis=1, level="quantity") ** 2
    lines = (result.periods_per_year * squares.rolling(_ROLLING, min(_ROLLING // 3, len(squares))).mean()) ** 0.5
    title = f"Realised volatility of the minimum-variance portfolio: its last {_ROLLING} returns over {result._span}"
    return _lines(result.daily, dict(lines.items()), title, f"annualised, in {result._first._fitted.convention.name}")


def portfolio_volatility(result: Backtest) -> Figure:
    """Each model's forecasts of the portfolio's volatility, beside the sizes of its returns."""
    daily, name = _daily(result), literal(result.portfolio_names[0])
    lines = dict(daily.xs("portfolio_volatility", axis=1, level="quantity").items())
    title = f"Forecast volatility of {name} over {result._span}, and the sizes of its returns (dots)"
    figure = _lines(daily, lines, title, f"in {result.units}")
    (axes,) = figure.axes
    sizes = daily[next(iter(lines)), "portfolio_return"].abs()
    axes.plot(axes.lines[0].get_xdata(), sizes, ".", color=LIGHT, markersize=2.5)
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(_IN_FULL)
    return figure


def value_at_risk(result: Backtest) -> Figure:
    """The portfolio's returns against each model's value at risk."""
    daily, figure = _daily(result), canvas.canvas(1.0 + 2.0 * len(result.models))
    panels = figure.subplots(len(result.models), sharex=True, sharey=True, squeeze=False)[:, 0]
    time = time_axis(panels[-1], daily.index, len(daily))
    for number, (axes, model) in enumerate(zip(map(canvas.tidy, panels), result.models, strict=True)):
        returns, limit = daily[model, "portfolio_return"].to_numpy(), -daily[model, "value_at_risk"].to_numpy()
        beyond, expected = returns < limit, np.isfinite(limit).sum() * (1 - result.level)
        axes.plot(time, returns, ".", color=LIGHT, markersize=2.5)
        axes.plot(time, limit, color=f"C{number}", lw=1)
        axes.plot(time[beyond], returns[beyond], "x", color=RED, markersize=5)
        axes.set_ylabel(f"in {result.units}")
        axes.yaxis.set_major_formatter(_IN_FULL)
        canvas.title(axes, f"{literal(model)}: exceeded {beyond.sum()} times, {expected:.1f} expected")
    name = literal(result.portfolio_names[0])
    figure.suptitle(f"Gains of {name} over {result._span}, and its {100 * result.level:g}% value at risk")
    return figure


def contributions(shares: pd.DataFrame, portfolio: Any, title: str) -> Figure:
    """The largest of one portfolio's rows of `Forecast.contributions`."""
    largest = shares.iloc[np.argsort(-shares["value_at_risk"].abs().to_numpy())[:_MOST_BARS]]
    largest, first = largest.sort_values("value_at_risk", ascending=False), shares.iloc[0]
    figure = canvas.canvas(canvas.bars_height(len(largest)))
    panels = figure.subplots(1, 2, sharey=True)
    for axes, measure in zip(map(canvas.tidy, panels), ("value_at_risk", "expected_shortfall"), strict=True):
        canvas.bars(axes, [*map(literal, largest.index)], largest[measure])
        axes.set_xlabel(f"share of the {100 * first['level']:g}% {measure.replace('_', ' ')}, in {first['units']}")
        axes.xaxis.set_major_formatter(_IN_FULL)
        axes.locator_params("x", nbins=5)
    some = f"The {len(largest)} largest shares" if len(largest) < len(shares) else "Shares"
    figure.suptitle(f"{some} of the risk of {literal(portfolio)}: {title}")
    return figure


def forecast(prediction: Forecast) -> Figure:
    """The first row's correlations and volatilities, of evenly spaced assets that still trade."""
    active, schema = np.flatnonzero(prediction._active), prediction._schema
    chosen = active[canvas.spaced(len(active), _MOST_ASSETS)]
    assets, names = schema.labels_at(chosen), [canvas.output_name(schema, position) for position in chosen]
    figure = canvas.canvas(6.5)
    left, right = figure.subplots(1, 2, width_ratios=[3, 1], sharey=True)
    image = left.imshow(prediction.correlation(assets)[0], cmap=SIGNED, vmin=-1, vmax=1, aspect="auto")
    left.set_xticks(range(len(names)), names, rotation=90, fontsize="x-small")
    left.set_yticks(range(len(names)), names, fontsize="x-small")
    right.barh(range(len(names)), np.sqrt(np.diag(prediction.covariance(assets)[0])), color=BLUE)
    left.set_title("Correlation")
    right.set(title="Volatility", xlabel=f"in {prediction.units}")
    figure.colorbar(image, ax=left)
    figure.suptitle(f"Forecast of {prediction._title}")
    return figure
