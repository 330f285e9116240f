"""What every volatility model offers: fitting, updating, forecasting and saving, on tables in the user's units."""

import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from mogp.data.checked_table import CheckedTable
from mogp.data.schema import Schema
from mogp.io.persistence import Persistent
from mogp.support import checks
from mogp.support.files import FilePath
from mogp.support.wording import listed
from mogp.volatility.dates import Calendar, is_weekend, shown
from mogp.volatility.feeds import read_feed
from mogp.volatility.forecast import Forecast
from mogp.volatility.lags import LaggedMoments
from mogp.volatility.outlook import checked_simulation
from mogp.volatility.panel import Convention, PanelWarning, read_panel, read_returns, read_rows, typical_sizes
from mogp.volatility.prices import convert
from mogp.volatility.saving import FORECASTER_RECORDS, upgrade_record
from mogp.volatility.state import IDLE_ROWS, Engine, ForecasterState, per_day
from mogp.volatility.tails import Tails

FEWEST_ROWS = 30
MOST_STEPS = 2520

Recorder = Callable[[dict[str, float]], None]


class FittedEngine(NamedTuple):
    engine: Engine  # having seen all the rows
    tails: Tails
    parameters: dict[str, float]
    converged: bool = True
    notes: tuple[str, ...] = ()


class Forecaster(Persistent, BaseEstimator):
    """Settings go to the constructor and stay untouched; learned values end in `_`."""

    _most_assets = 2000
    _records = FORECASTER_RECORDS
    _upgrade_record = staticmethod(upgrade_record)
    _state: ForecasterState

    def _learn(self, X: np.ndarray, units: np.ndarray, record: Recorder) -> FittedEngine:
        """Fit returns X [T, P], which have been divided by `units` [P], with NaN in the gaps."""
        raise NotImplementedError

    def fit(self, returns: Any, log_dir: FilePath | None = None) -> Self:
        """Fit returns [T, P], as fractions or percent, with NaN where there is none. `log_dir` is for TensorBoard."""
        table = read_returns(returns)
        return self._fit(table, Convention.of(returns, table), log_dir)

    def fit_prices(
        self,
        prices: Any,
        percent: bool = False,
        stale_after: int | None = None,
        *,
        differences: Any = None,
        accept: Any = False,
        log_dir: FilePath | None = None,
    ) -> Self:
        """Fit what `returns_from_prices` gives with these arguments, and remember the last prices for `update_prices`.

        A named column with no price yet is left out until it has one.
        """
        table = read_panel(prices, "prices")
        if table.names and (has_price := np.isfinite(table.values).any(0)).any():
            kept = list(compress(table.names, has_price))
            table = replace(table, values=table.values[:, has_price], names=kept)
        returns, convention, last = convert(table, percent, stale_after, differences, accept)
        self._fit(returns, convention, log_dir)._fitted.prices = last
        return self

    def _fit(self, table: CheckedTable, convention: Convention, log_dir: FilePath | None, **more: Any) -> Self:
        seen, name = ~np.isnan(table.values), type(self).__name__
        if (most := seen.sum(0).max()) < FEWEST_ROWS:
            raise ValueError(f"No asset has more than {most} returns, and a fit needs {FEWEST_ROWS}. Give more rows.")
        if seen.shape[1] > self._most_assets:
            raise ValueError(
                f"returns has {seen.shape[1]:,} assets, and {name} takes at most {self._most_assets:,}. "
                "Check that rows are days and columns are assets, or give fewer."
            )
        daily, pending = table.values, None
        if convention.scale:
            pending, weekends = np.full(seen.shape[1], np.nan), is_weekend(table.index, len(seen))
            daily = np.array([per_day(row, pending, weekend) for row, weekend in zip(daily, weekends, strict=True)])
        units, rows, clock = typical_sizes(daily), [], time.perf_counter()
        to_user_units = -float(seen.sum(0) @ np.log(units) / seen.sum())
        with ExitStack() as stack:
            board = None
            if log_dir is not None:
                from mogp.volatility.board import ForecasterLog

                board = stack.enter_context(ForecasterLog(log_dir))

            def record(row: dict[str, float]) -> None:
                nonlocal clock
                seconds = time.perf_counter() - clock
                rows.append(row | {"log_score": row["log_score"] + to_user_units, "seconds": seconds})
                if board:
                    board.write(len(rows), rows[-1])
                clock = time.perf_counter()

            outcome = self._learn(daily / units, units, record, **more)
            schema = Schema(None, table.names, [], seen.shape[1], table.is_vector)
            last_seen = np.where(seen.any(0), len(seen) - np.argmax(seen[::-1], 0), -np.inf)
            history = {key: column.to_numpy() for key, column in pd.DataFrame(rows).items()}
            calendar, lags = Calendar.of(table.index), LaggedMoments.of(daily / units)
            self._state = ForecasterState(
                *outcome, schema, units, calendar, len(seen), last_seen, history, convention, pending, lags
            )
            if board:
                board.finish(len(rows), outcome.parameters, self._first_forecast())
        return self._dated(table.index)

    @property
    def _fitted(self) -> ForecasterState:
        if "_state" not in self.__dict__:
            raise NotFittedError(f"This {type(self).__name__} has not been fitted. Call fit(returns) first.")
        return self._state

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in self.__dict__

    def update(self, returns: Any, accept: bool = False) -> Self:
        """Take in the next rows [k, P], or one row, in place. The parameters stay as they were fitted.

        Rows that seem to be in other units, or to skip days, are refused unless `accept` is true.
        """
        state = self._over_time("update")
        if getattr(returns, "shape", ())[:1] == (0,):
            return self
        values, index = read_rows(returns, state.schema)
        calendar = state.calendar and state.calendar.after(index, len(values), accept)
        if not accept:
            state.convention.check(returns, values, state.sizes, lambda: state.ahead(1)[0])
        for row, weekend in zip(values, state.weekends(index, len(values)), strict=True):
            state.step(row, weekend)
        if state.prices and state.convention.scale:
            state.prices = state.prices.moved(values / state.convention.scale)
        state.calendar = calendar
        return self._dated(index)

    def update_prices(self, prices: Any, *, differences: Any = None, accept: Any = False) -> Self:
        """Take in the rows of `prices` that are after `last_date_`, in place. Earlier rows may be there too.

        An asset that is new to the model joins it, and is modelled by differences if it is named in `differences`.
        `accept` is as for `returns_from_prices`; True also lets days be skipped.
        """
        state = self._over_time("update_prices")
        if (feed := read_feed(state, prices, differences, accept)) is None:
            return self
        values, index = feed.returns.values, feed.returns.index
        calendar = state.calendar and state.calendar.after(index, len(values), accept is True)
        if feed.listings:
            self._check_room(feed.listings)
            message = f"New assets join the model, as typical ones until they have a history: {listed(feed.listings)}."
            warnings.warn(message, PanelWarning, stacklevel=2)
        for day, (row, weekend) in enumerate(zip(values, state.weekends(index, len(values)), strict=True)):
            if len(joining := np.flatnonzero(feed.first_rows == day)):
                state.add_assets([feed.listings[k] for k in joining], feed.differenced[joining])
            state.step(row[: len(state.sizes)], weekend)
        state.prices, state.calendar = feed.prices, calendar
        return self._dated(index)

    def _over_time(self, method: str) -> ForecasterState:
        """The state, for a method that needs a model of time."""
        return self._fitted

    def _check_room(self, listings: list[Any]) -> None:
        if len(self._fitted.sizes) + len(listings) > (most := self._most_assets):
            raise ValueError(f"{type(self).__name__} takes at most {most:,} assets. Drop {listed(listings)}.")

    def _dated(self, index: pd.Index | None) -> Self:
        """Once the rows with these labels have been taken in."""
        return self

    def forecast(
        self, horizon: int = 1, cumulative: bool = False, *, num_paths: int | None = None, seed: int = 0
    ) -> Forecast:
        """The returns at each of the next `horizon` steps; if `cumulative`, their sums up to each step.

        The quantiles and risk of sums come from `num_paths` simulated paths: by default 20,000, or down to 2,000 for a
        wide panel or a long horizon.
        """
        state, horizon = self._over_time("forecast"), checks.whole_number("horizon", horizon, 1, MOST_STEPS)
        checks.fits_memory("The forecast", horizon * self._values_per_step(), "Give a shorter horizon.")
        simulation = checked_simulation(num_paths, seed, len(state.sizes))
        outlook = state.outlook(horizon, bool(cumulative), **simulation)
        return Forecast(outlook, state.schema, state.calendar, state.active, range(horizon))

    def _values_per_step(self) -> int:
        return 3 * self._fitted.schema.num_outputs**2

    @property
    def parameters_(self) -> dict[str, float]:
        """The fitted hyperparameters, by name."""
        return dict(self._fitted.parameters)

    @property
    def converged_(self) -> bool:
        """Whether the fit ended by itself."""
        return self._fitted.converged

    @property
    def history_(self) -> pd.DataFrame:
        """One row for each pass that the fit made over the returns."""
        return pd.DataFrame(self._fitted.history).rename(index=lambda row: row + 1).rename_axis("pass")

    @property
    def output_names_(self) -> list[Any] | None:
        """The assets' names, or None."""
        return self._fitted.schema.output_names

    @property
    def last_date_(self) -> pd.Timestamp | None:
        """The date of the last row seen, if the returns had dates."""
        return self._fitted.calendar.last if self._fitted.calendar else None

    @property
    def units_(self) -> str | None:
        """Either "fractions" or "percent" if the returns were made from prices, and otherwise None."""
        return self._fitted.convention.name if self._fitted.convention.scale else None

    def summary(self) -> str:
        """What was fitted and chosen, as text."""
        state = self._fitted
        until = f" up to {shown(state.calendar.last)}" if state.calendar else ""
        lines = [f"{type(self).__name__} of {len(state.sizes):,} assets, after {state.num_rows:,} rows{until}."]
        if state.convention.scale:
            lines.append(f"Returns are made from prices, in {state.convention.name}.")
        if idle := int((~state.active).sum()):
            lines.append(f"Assets with no return in the last {IDLE_ROWS} rows: {idle:,}.")
        if not state.converged:
            lines.append("The fit stopped at its limit, before it had converged.")
        values = (f"  {key:<20}{value:.4g}" for key, value in state.parameters.items())
        return "\n".join([*lines, *state.notes, *values])

    def _content(self) -> dict[str, Any]:
        return {"settings": self.get_params(deep=False), "state": self._fitted}

    def _restore(self, state: ForecasterState) -> None:
        self._state = state
        if not np.isfinite(np.asarray(self._first_forecast().value_at_risk())).all():
            raise ValueError("its forecast is not a number")

    def _first_forecast(self) -> Forecast:
        return self.forecast()
