"""One-step forecasts over history, each made before its day was seen."""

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
from mogp.volatility.forecaster import FEWEST_ROWS, Forecaster, State
from mogp.volatility.panel import read_returns, read_weights
from mogp.volatility.results import COLUMNS, Backtest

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


def _read_truth(truth: Any, shape: tuple[int, ...]) -> np.ndarray | None:
    if truth is not None and np.shape(truth) != (*shape, shape[1]):
        raise ValueError(
            f"truth has shape {np.shape(truth)}. Give a covariance matrix for each row of returns, oldest first: "
            f"{(*shape, shape[1])}."
        )
    return None if truth is None else np.asarray(truth, float)


def _score_day(
    state: State, returns: np.ndarray, used: np.ndarray, held: np.ndarray | None, level: float, truth: np.ndarray | None
) -> tuple[float, ...]:
    """The values of `COLUMNS`, over the `used` assets."""
    covariance, y, count = state.ahead(1)[0].columns(used), returns[used], int(used.sum())
    core, scale, _ = covariance
    z, log_determinant = covariance.whiten(y), covariance.log_determinant()
    if truth is None:  # the proxy y yᵀ, which is never formed
        misfit = z @ z
        error = core.squared_norm(scale) - 2 * np.square(covariance.exposures(y)).sum() + (y @ y) ** 2
    else:
        truth = truth[np.ix_(used, used)]
        misfit = np.trace(core.solve(truth / np.outer(scale, scale)))
        error = np.square(covariance.matrix() - truth).sum()
    weights = np.full((1, count), 1 / count) if held is None else held[None, used]
    risk: list[Any] = [np.nan] * 4
    if weights.any():
        losses = np.ravel(state.tails.marginals(covariance, weights).risk(level))
        risk = [weights[0] @ y, np.linalg.norm(covariance.exposures(weights)), *losses]
    return (
        count,
        state.tails.log_density(covariance, y),
        -0.5 * (z @ z + log_determinant + count * np.log(2 * np.pi)),
        (log_determinant + misfit) / count,
        max(error, 0.0) / count**2,
        covariance.minimum_variance_weights() @ y,
        *risk,
    )


def _rows(table: CheckedTable, rows: slice) -> CheckedTable:
    return replace(table, values=table.values[rows], index=None if table.index is None else table.index[rows])


def backtest(
    models: Any,
    returns: Any,
    start: Any = None,
    *,
    refit_every: int | None = None,
    window: int | None = None,
    weights: Any = None,
    level: float = 0.99,
    truth: Any = None,
    log_dir: Any = None,
    progress: Callable[[str, int, int], None] | None = None,
) -> Backtest:
    """Clones each model, fits it on the rows before `start`, and then forecasts, scores and updates day by day.

    A day is scored on the assets that have a return on it and 20 earlier ones.

    Args:
        models: a forecaster, a list of them, or a dict by name.
        start: the number of rows to fit on, or the first date to score; by default half the rows.
        refit_every: fit afresh after this many days; None never does.
        window: fit on only this many of the latest rows (rolling); None takes them all (expanding).
        weights: the portfolio whose value at risk is tested, as a list or by name; by default equal each day.
        level: of the value at risk and the expected shortfall.
        truth: true or realised covariances [T, P, P] for QLIKE and the error; by default each day's y yᵀ.
        log_dir: a folder for TensorBoard logs of each model's fits.
        progress: called after each day with the model's name, the days done and their total.
    """
    named, table = _named(models), read_returns(returns)
    values, first, level = table.values, _first_row(start, table), checks.between("level", level, 0.5, 1, 0.99)
    T, P = values.shape
    every = T if refit_every is None else checks.whole_number("refit_every", refit_every, 1)
    span = T if window is None else checks.whole_number("window", window, FEWEST_ROWS)
    held = None if weights is None else read_weights(weights, Schema(None, table.names, [], P, False))
    truth, seen = _read_truth(truth, values.shape), ~np.isnan(values)
    used = seen & (seen.cumsum(0, dtype=np.int32) > _SEASONING)
    if not used[first:].any():
        raise ValueError("No row after the start has a return to score. Move the start earlier.")
    labels = (pd.RangeIndex(T, name="row") if table.index is None else table.index)[first:]
    days, fitted, seconds = {}, {}, {}
    for number, (name, template) in enumerate(named.items(), 1):
        scores, clock = np.full((T - first, len(COLUMNS)), np.nan), time.perf_counter()
        for day in range(first, T):
            if (day - first) % every == 0:
                model = clone(template)
                folder = log_dir and f"{log_dir}/{number}-{type(model).__name__}"
                state = model._fit(_rows(table, slice(max(day - span, 0), day)), folder)._fitted
            if used[day].any():
                known = None if truth is None else truth[day]
                scores[day - first] = _score_day(state, values[day], used[day], held, level, known)
            state.step(values[day])
            if progress:
                progress(name, day + 1 - first, T - first)
        state.calendar = state.calendar and replace(state.calendar, last=labels[-1])
        days[name], fitted[name] = pd.DataFrame(scores, labels, COLUMNS).dropna(how="all"), model
        seconds[name] = time.perf_counter() - clock
    return Backtest(pd.concat(days, axis=1, names=["model", "quantity"]), fitted, seconds, level)
