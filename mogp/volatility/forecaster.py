"""What every volatility model offers: fitting, updating, forecasting and saving, on tables in the user's units."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from mogp.data.checked_table import CheckedTable
from mogp.data.schema import Schema
from mogp.io.persistence import Persistent
from mogp.support import checks
from mogp.support.files import FilePath
from mogp.volatility.dates import Calendar, shown
from mogp.volatility.forecast import Forecast
from mogp.volatility.matrices import Covariance
from mogp.volatility.panel import check_sizes, read_returns, read_rows, typical_sizes
from mogp.volatility.saving import FORECASTER_RECORDS
from mogp.volatility.tails import Tails

FEWEST_ROWS = 30
MOST_STEPS = 2520
_IDLE_ROWS = 20  # without a return, after which an asset counts as delisted

Record = Callable[[dict[str, float]], None]


class Engine(Protocol):
    """A model's recursion, on standardised returns."""

    def step(self, returns: np.ndarray) -> None:
        """Take in one row [P], with NaN in its gaps."""

    def ahead(self, horizon: int) -> Iterator[Covariance]:
        """The covariance at each step, in arrays that later steps do not change."""


class Outcome(NamedTuple):
    engine: Engine  # having seen all the rows
    tails: Tails
    parameters: dict[str, float]
    converged: bool = True
    notes: tuple[str, ...] = ()


@dataclass
class State:
    """All that a fitted forecaster holds. Its size does not grow with the rows that it sees."""

    engine: Engine
    tails: Tails
    parameters: dict[str, float]
    converged: bool
    notes: tuple[str, ...]
    schema: Schema
    units: np.ndarray  # [P]: each asset's typical return in the fitting rows
    calendar: Calendar | None
    num_rows: int = 0
    last_seen: np.ndarray = field(default_factory=lambda: np.zeros(0))  # [P]: row numbers from 1; -inf for never
    history: dict[str, np.ndarray] = field(default_factory=dict)

    def ahead(self, horizon: int) -> list[Covariance]:
        return [own._replace(scale=own.scale * self.units) for own in self.engine.ahead(horizon)]

    def step(self, returns: np.ndarray) -> None:
        self.engine.step(returns / self.units)
        self.num_rows += 1
        self.last_seen[returns == returns] = self.num_rows

    @property
    def active(self) -> np.ndarray:
        return self.last_seen > self.last_seen.max() - _IDLE_ROWS


class Forecaster(Persistent, BaseEstimator):
    """Settings go to the constructor and stay untouched; learned values end in `_`."""

    _most_assets = 2000
    _records = FORECASTER_RECORDS
    _state: State

    def _learn(self, X: np.ndarray, units: np.ndarray, record: Record) -> Outcome:
        """Fit returns X [T, P], which have been divided by `units` [P], with NaN in the gaps."""
        raise NotImplementedError

    def fit(self, returns: Any, log_dir: FilePath | None = None) -> Self:
        """Fit returns [T, P], as fractions or percent, with NaN where there is none. `log_dir` is for TensorBoard."""
        return self._fit(read_returns(returns), log_dir)

    def _fit(self, table: CheckedTable, log_dir: FilePath | None, **more: Any) -> Self:
        seen, name = ~np.isnan(table.values), type(self).__name__
        if (most := seen.sum(0).max()) < FEWEST_ROWS:
            raise ValueError(f"No asset has more than {most} returns, and a fit needs {FEWEST_ROWS}. Give more rows.")
        if seen.shape[1] > self._most_assets:
            raise ValueError(
                f"returns has {seen.shape[1]:,} assets, and {name} takes at most {self._most_assets:,}. "
                "Check that rows are days and columns are assets, or give fewer."
            )
        units, rows, clock = typical_sizes(table.values), [], time.perf_counter()
        to_user_units = -float(seen.sum(0) @ np.log(units) / seen.sum())
        with ExitStack() as stack:
            board = None
            if log_dir is not None:
                from mogp.volatility.board import Board

                board = stack.enter_context(Board(log_dir))

            def record(row: dict[str, float]) -> None:
                nonlocal clock
                rows.append(
                    row | {"log_score": row["log_score"] + to_user_units, "seconds": time.perf_counter() - clock}
                )
                if board:
                    board.write(len(rows), rows[-1])
                clock = time.perf_counter()

            outcome = self._learn(table.values / units, units, record, **more)
            schema = Schema(None, table.names, [], seen.shape[1], table.is_vector)
            last_seen = np.where(seen.any(0), len(seen) - np.argmax(seen[::-1], 0), -np.inf)
            history = {key: column.to_numpy() for key, column in pd.DataFrame(rows).items()}
            self._state = State(*outcome, schema, units, Calendar.of(table.index), len(seen), last_seen, history)
            if board:
                board.finish(len(rows), outcome.parameters, self._first_forecast())
        return self

    @property
    def _fitted(self) -> State:
        if "_state" not in self.__dict__:
            raise NotFittedError(f"This {type(self).__name__} has not been fitted. Call fit(returns) first.")
        return self._state

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in self.__dict__

    def update(self, returns: Any) -> Self:
        """Take in the next rows [k, P], or one row, in place. The parameters stay as they were fitted."""
        state = self._fitted
        if getattr(returns, "shape", ())[:1] == (0,):
            return self
        values, index = read_rows(returns, state.schema)
        check_sizes(values / state.units)
        calendar = state.calendar and state.calendar.after(index, len(values))
        for row in values:
            state.step(row)
        state.calendar = calendar
        return self

    def forecast(self, horizon: int = 1, cumulative: bool = False) -> Forecast:
        """The returns at each of the next `horizon` steps; if `cumulative`, their sums up to each step."""
        state, horizon = self._fitted, checks.whole_number("horizon", horizon, 1, MOST_STEPS)
        checks.fits_memory("The forecast", horizon * self._values_per_step(), "Give a shorter horizon.")
        return Forecast(state.ahead(horizon), state.tails, state.schema, state.calendar, state.active, bool(cumulative))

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

    def summary(self) -> str:
        """What was fitted and chosen, as text."""
        state = self._fitted
        until = f" up to {shown(state.calendar.last)}" if state.calendar else ""
        lines = [f"{type(self).__name__} of {len(state.units):,} assets, after {state.num_rows:,} rows{until}."]
        if idle := int((~state.active).sum()):
            lines.append(f"Assets with no return in the last {_IDLE_ROWS} rows: {idle:,}.")
        if not state.converged:
            lines.append("The fit stopped at its limit, before it had converged.")
        return "\n".join(
            [*lines, *state.notes, *(f"  {key:<20}{value:.4g}" for key, value in state.parameters.items())]
        )

    def _content(self) -> dict[str, Any]:
        return {"settings": self.get_params(deep=False), "state": self._fitted}

    def _restore(self, state: State) -> None:
        self._state = state
        if not np.isfinite(np.asarray(self._first_forecast().value_at_risk())).all():
            raise ValueError("its forecast is not a number")

    def _first_forecast(self) -> Forecast:
        return self.forecast()
