"""Forecasts over history, each made before its days were seen."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from mogp.data.checked_table import CheckedTable
from mogp.data.schema import Schema
from mogp.support import checks
from mogp.volatility.dates import is_weekend
from mogp.volatility.forecaster import FEWEST_ROWS, MOST_STEPS, Forecaster
from mogp.volatility.outlook import Outlook, checked_simulation
from mogp.volatility.panel import Convention, read_returns, some_rows
from mogp.volatility.portfolios import EQUAL, read_portfolios
from mogp.volatility.results import PORTFOLIO_COLUMNS, SCORE_COLUMNS, Backtest

_SEASONING = 20  # returns that an asset needs before it is scored or held


def _named(models: Any) -> dict[str, Forecaster]:
    if not isinstance(models, Mapping):
        listed, seen = list(models) if isinstance(models, list | tuple) else [models], Counter[str]()
        models = {}
        for model in listed:
            seen[name := type(model).__name__] += 1
            models[name if seen[name] == 1 else f"{name} {seen[name]}"] = model
    if not models or not all(isinstance(model, Forecaster) for model in models.values()):
        raise ValueError("models must be a forecaster such as GPRNVolatility(), a list of them, or a dict by name.")
    return {str(name): model for name, model in models.items()}


def _first_row(start: Any, table: CheckedTable) -> int:
    T = len(table.values)
    if start is None:
        start = max(T // 2, FEWEST_ROWS)
    elif not isinstance(start, Integral):
        if not isinstance(table.index, pd.DatetimeIndex) or isinstance(start, float):
            raise ValueError(f"start is {start!r}. Give a number of rows, or a date if the returns have dates.")
        try:
            date = pd.Timestamp(start)
        except (TypeError, ValueError) as error:
            raise ValueError(f"start is {start!r}. Give a number of rows, or a date such as 2020-01-31.") from error
        start = table.index.searchsorted(date.tz_localize(table.index.tz) if date.tz is None else date)
    if not FEWEST_ROWS <= start < T:
        raise ValueError(
            f"The backtest would start after {start:,} of {T:,} rows. It needs {FEWEST_ROWS} rows to fit on, and one "
            "or more to score. Move the start, or give more rows."
        )
    return int(start)


def _scores(outlook: Outlook, returns: np.ndarray, used: np.ndarray, truth: np.ndarray | None) -> tuple[float, ...]:
    """The values of `SCORE_COLUMNS` for the outlook's last row, over the `used` assets."""
    covariance, y, count = outlook.covariance(len(outlook.steps) - 1).columns(used), returns[used], int(used.sum())
    core, scale, _ = covariance
    z, log_determinant = covariance.whiten(y), covariance.log_determinant()
    if truth is None:  # the proxy y yᵀ, which is never formed
        misfit = z @ z
        error = core.squared_norm(scale) - 2 * np.square(covariance.exposures(y)).sum() + (y @ y) ** 2
    else:
        truth = truth[np.ix_(used, used)]
        misfit = np.trace(core.solve(truth / np.outer(scale, scale)))
        error = np.square(covariance.matrix() - truth).sum()
    return (
        count,
        outlook.tails.log_density(covariance, y),
        -0.5 * (z @ z + log_determinant + count * np.log(2 * np.pi)),
        (log_determinant + misfit) / count,
        max(error, 0.0) / count**2,
        covariance.minimum_variance_weights() @ y,
    )


def _risks(outlook: Outlook, returns: np.ndarray, weights: np.ndarray, level: float) -> np.ndarray:
    """The values of `PORTFOLIO_COLUMNS` [K, 4]; NaN for a portfolio that holds nothing."""
    found, rows = np.full((len(weights), len(PORTFOLIO_COLUMNS)), np.nan), range(len(outlook.steps))[-1:]
    if (is_held := weights.any(1)).any():
        held = weights[is_held]
        volatilities = outlook.covariance(rows[0]).volatilities(held)
        gains = held @ outlook.convention.simple(returns)
        found[is_held] = np.transpose([gains, volatilities, *outlook.losses(held, level, rows)[0]])
    return found


def backtest(
    models: Any,
    returns: Any,
    start: Any = None,
    *,
    horizon: int = 1,
    every: int | None = None,
    refit_every: int | None = None,
    window: int | None = None,
    weights: Any = None,
    money: bool = False,
    level: float = 0.99,
    num_paths: int | None = 5000,
    truth: Any = None,
    log_dir: Any = None,
    progress: Callable[[str, int, int], None] | None = None,
) -> Backtest:
    """Clones each model, fits it on the rows before `start`, and then forecasts, scores and updates day by day.

    A forecast is scored on the assets that have a return in its days, and 20 earlier ones.

    Args:
        models: a forecaster, a list of them, or a dict by name.
        start: the number of rows to fit on, or the first date to score; by default half the rows.
        horizon: the days over which returns are summed.
        every: the days between forecasts; by default `horizon`, so that they do not overlap.
        refit_every: fit afresh after this many days; None never does.
        window: fit on only this many of the latest rows (rolling); None takes them all (expanding).
        weights: the portfolio, or several, whose value at risk is tested, as for a `Forecast`; by default equal.
        money: whether the weights are money held, so that gains and losses are money too.
        level: of the value at risk and the expected shortfall.
        num_paths: the simulated paths behind each value at risk of a sum.
        truth: true or realised covariances [T, P, P] for QLIKE and the error; by default each day's y yᵀ.
        log_dir: a folder for TensorBoard logs of each model's fits.
        progress: called after each day with the model's name, the days done and their total.
    """
    named, table = _named(models), read_returns(returns)
    values, first, level = table.values, _first_row(start, table), checks.between("level", level, 0.5, 1, 0.99)
    T, P = values.shape
    horizon = checks.whole_number("horizon", horizon, 1, min(MOST_STEPS, T - first))
    every = horizon if every is None else checks.whole_number("every", every, 1)
    refit_every = T if refit_every is None else checks.whole_number("refit_every", refit_every, 1)
    span = T if window is None else checks.whole_number("window", window, FEWEST_ROWS)
    convention, weekends = Convention.of(returns, table), is_weekend(table.index, T)
    checked_simulation(num_paths, 0, P)
    held = None if weights is None and not money else read_portfolios(weights, Schema(None, table.names, [], P, False))
    if held and money:
        held = held._replace(weights=convention.in_money(held.weights))
    if truth is not None and np.shape(truth) != (T, P, P):
        mend = f"Give a covariance matrix for each row of returns, oldest first: {(T, P, P)}."
        raise ValueError(f"truth has shape {np.shape(truth)}. {mend}")
    truth, seen = None if truth is None else np.asarray(truth, float), ~np.isnan(values)
    is_seasoned = seen.cumsum(0, dtype=np.int32) - seen >= _SEASONING
    used = {day: is_seasoned[day] & seen[day : day + horizon].any(0) for day in range(first, T - horizon + 1, every)}
    if not (rows := {day: row for row, day in enumerate(day for day in used if used[day].any())}):
        raise ValueError("No row after the start has a return to score. Move the start earlier.")
    index = pd.RangeIndex(T, name="row") if table.index is None else table.index
    portfolios = held.names if held else [EQUAL]
    labels = index[np.array(list(rows)) + horizon - 1]
    daily, risks, fitted, seconds = {}, {}, {}, {}
    for number, (name, template) in enumerate(named.items(), 1):
        scores, clock = np.empty((len(rows), len(SCORE_COLUMNS))), time.perf_counter()
        found = np.empty((len(rows), len(portfolios), len(PORTFOLIO_COLUMNS)))
        for day in range(first, T):
            if (day - first) % refit_every == 0:
                model = clone(template)
                folder = log_dir and f"{log_dir}/{number}-{type(model).__name__}"
                state = model._fit(some_rows(table, slice(max(day - span, 0), day)), convention, folder)._fitted
            if day in rows:
                days, chosen = slice(day, day + horizon), used[day]
                outlook = state.outlook(horizon, True, chosen, num_paths=num_paths, seed=day)
                outcome = np.nansum(values[days], 0)
                scores[rows[day]] = _scores(outlook, outcome, chosen, None if truth is None else truth[days].sum(0))
                traded = chosen * (held.weights if held else [[1 / chosen.sum()]])
                found[rows[day]] = _risks(outlook, outcome, traded, level)
            state.step(values[day], weekends[day])
            if progress:
                progress(name, day + 1 - first, T - first)
        state.calendar = state.calendar and replace(state.calendar, last=index[-1])
        daily[name] = pd.DataFrame(np.hstack([scores, found[:, 0]]), labels, [*SCORE_COLUMNS, *PORTFOLIO_COLUMNS])
        columns = pd.MultiIndex.from_product([portfolios, PORTFOLIO_COLUMNS])
        risks[name] = pd.DataFrame(found.reshape(len(rows), -1), labels, columns)
        fitted[name], seconds[name] = model, time.perf_counter() - clock
    by_day = pd.concat(daily, axis=1, names=["model", "quantity"])
    by_portfolio = pd.concat(risks, axis=1, names=["model", "portfolio", "quantity"])
    return Backtest(by_day, fitted, seconds, level, by_portfolio, horizon, every, weights, bool(money))
