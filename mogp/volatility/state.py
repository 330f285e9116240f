"""All that a fitted forecaster holds, and how a day changes it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import pandas as pd

from mogp.data.schema import Schema
from mogp.volatility.dates import Calendar, is_weekend
from mogp.volatility.lags import LaggedMoments
from mogp.volatility.matrices import Covariance
from mogp.volatility.outlook import Feedback, Outlook
from mogp.volatility.panel import Convention
from mogp.volatility.prices import LastPrices
from mogp.volatility.tails import Tails

IDLE_ROWS = 20  # without a return, after which an asset counts as delisted


class Engine(Protocol):
    """A model's recursion, on one day's standardised returns at a time."""

    def step(self, returns: np.ndarray) -> Tails | None:
        """Take in one row [P], with NaN in its gaps. An engine that goes on learning its tails gives them back."""

    def ahead(self, horizon: int) -> Iterator[Covariance]:
        """The covariance at each step, in arrays that later steps do not change."""

    def feedback(self) -> Feedback | None:
        """How simulated returns move later volatility, or None if they do not."""

    def add_assets(self, count: int) -> None:
        """Make room for assets of typical size, after the others."""


def per_day(returns: np.ndarray, pending: np.ndarray, weekend: bool) -> np.ndarray:
    """A row [P] with each move over k days divided by √k.

    `pending` [P] counts the trading days since each asset's last price, is NaN before its first return, and is moved on
    in place. A row that is empty for all of several assets is no trading day.
    """
    seen = returns == returns
    daily = returns / np.sqrt(1 + np.fmax(pending, 0.0))
    pending += not weekend and (len(seen) == 1 or seen.any())
    pending[seen] = 0.0
    return daily


@dataclass
class ForecasterState:
    """Its size does not grow with the rows that it sees."""

    engine: Engine
    tails: Tails
    parameters: dict[str, float]
    converged: bool
    notes: tuple[str, ...]
    schema: Schema
    sizes: np.ndarray  # [P]: each asset's typical return in the fitting rows
    calendar: Calendar | None
    num_rows: int
    last_seen: np.ndarray  # [P]: row numbers from 1; -inf for never
    history: dict[str, np.ndarray]
    convention: Convention = field(default_factory=Convention)
    pending: np.ndarray | None = None  # as for `per_day`, if the returns were made from prices
    lags: LaggedMoments | None = None
    prices: LastPrices | None = None
    left_out: tuple[str, ...] = ()  # the columns of its table that the command was told not to model

    @property
    def active(self) -> np.ndarray:
        return self.last_seen > self.last_seen.max() - IDLE_ROWS

    def weekends(self, index: pd.Index | None, count: int) -> np.ndarray:
        return is_weekend(None if self.pending is None else index, count, self.calendar and self.calendar.last)

    def step(self, returns: np.ndarray, weekend: bool = False) -> None:
        daily = (returns if self.pending is None else per_day(returns, self.pending, weekend)) / self.sizes
        self.tails = self.engine.step(daily) or self.tails
        if self.lags:
            self.lags.step(daily)
        self.num_rows += 1
        self.last_seen[returns == returns] = self.num_rows

    def ahead(self, horizon: int, trading: np.ndarray | None = None) -> list[Covariance]:
        """An asset's next return runs from its last price, so the first step has the days since then too.

        That holds for the assets that are `trading`, by default those that have not gone idle.
        """
        steps = [step._replace(scale=step.scale * self.sizes) for step in self.engine.ahead(horizon)]
        if self.pending is not None and (self.pending > 0).any():
            days = np.fmax(self.pending, 0.0) * (self.active if trading is None else trading)
            if days.any():
                steps[0] = steps[0].plus(steps[0]._replace(scale=steps[0].scale * np.sqrt(days)))
        return steps

    def outlook(self, horizon: int, cumulative: bool, trading: np.ndarray | None = None, **simulation: Any) -> Outlook:
        outlook = Outlook(self.ahead(horizon, trading), self.tails, self.convention, cumulative, **simulation)
        if horizon == 1:
            return outlook
        lags = self.lags.autoregression() if self.lags else None
        return replace(outlook, feedback=self.engine.feedback(), lags=lags)

    def add_assets(self, names: list[Any], differenced: np.ndarray) -> None:
        """`differenced` says for each whether it is modelled by differences."""
        count, P, convention = len(names), len(self.sizes), self.convention
        self.engine.add_assets(count)
        if self.lags:
            self.lags.add_assets(count)
        is_differenced = np.isin(np.arange(P), convention.differenced)
        peers = [self.sizes[is_differenced == kind] for kind in differenced]
        self.sizes = np.append(self.sizes, [np.median(sizes if len(sizes) else self.sizes) for sizes in peers])
        self.last_seen = np.append(self.last_seen, np.full(count, -np.inf))
        self.pending = None if self.pending is None else np.append(self.pending, np.full(count, np.nan))
        self.prices = self.prices and self.prices.widened(count)
        added = (P + np.flatnonzero(differenced)).tolist()
        self.convention = replace(convention, differenced=(*convention.differenced, *added))
        self.schema = Schema(None, [*(self.schema.output_names or ()), *names], [], P + count, False)
