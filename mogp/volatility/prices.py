"""From prices to returns, a whole table or a day at a time."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from mogp.data.checked_table import CheckedTable
from mogp.data.schema import Schema
from mogp.support import checks
from mogp.volatility import price_checks
from mogp.volatility.dates import is_weekend
from mogp.volatility.panel import Convention, read_panel, some_rows, typical_sizes

_FEWEST_STALE, _STALE_CHANCE = 3, 1e-6
_FILLED_SHARE = 0.27  # of all days; weekends are 0.29
_NEVER = np.datetime64("NaT", "us")


def _stamps(table: CheckedTable) -> np.ndarray:
    if isinstance(table.index, pd.DatetimeIndex):
        return table.index.to_numpy(_NEVER.dtype)
    return np.full(len(table.values), _NEVER)


def _carried(values: np.ndarray, first: np.ndarray) -> np.ndarray:
    """[T + 1, P]: `first`, and then each column's latest value that is not NaN."""
    return pd.DataFrame(np.vstack([first, values])).ffill().to_numpy()


@dataclass(frozen=True)
class LastPrices:
    """The last prices, and the counts that detect stale ones. Each array is [P]."""

    stale_after: int | None
    levels: np.ndarray  # log prices, or the values themselves for differences; NaN before the first
    dates: np.ndarray  # of those, in UTC
    moves: np.ndarray  # that led to them
    run: np.ndarray  # how often in a row the price has been repeated
    repeats: np.ndarray  # how often in all
    changes: np.ndarray  # how often it has changed

    @classmethod
    def empty(cls, count: int, stale_after: int | None = None) -> Self:
        return cls(stale_after, np.full(count, np.nan), np.full(count, _NEVER), *np.zeros((4, count)))

    def widened(self, count: int) -> Self:
        added = vars(self.empty(count))
        arrays: dict[str, Any] = {name: np.append(old, added[name]) for name, old in vars(self).items() if np.ndim(old)}
        return replace(self, **arrays)

    def restated(self, past: CheckedTable) -> Self:
        """With the levels that `past` has on their dates, since vendors adjust history for dividends and splits."""
        rows = pd.Index(_stamps(past)).get_indexer(self.dates)
        levels = past.values[rows, np.arange(len(rows))]
        return replace(self, levels=np.where((rows >= 0) & ~np.isnan(levels), levels, self.levels))

    def _stale(self, levels: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        """The cells that repeat a price too often, and the counts to go on with."""
        is_repeat, seen = levels == _carried(levels, self.levels)[:-1], ~np.isnan(levels)
        is_change = seen & ~is_repeat
        repeats, changes = self.repeats + is_repeat.cumsum(0), self.changes + is_change.cumsum(0)
        earlier = _carried(np.where(is_change, repeats, np.nan), self.repeats - self.run)[1:]  # than this run
        run = repeats - earlier
        if self.stale_after is None:  # the first price counts as a change, so a peg's rate is 1
            rate = (earlier + 1) / np.maximum(earlier + changes, 1)
            is_stale = (run >= _FEWEST_STALE) & (rate**run < _STALE_CHANCE)
        else:
            is_stale = (run >= self.stale_after) & (self.stale_after > 0)
        return is_stale & is_repeat, {"run": run[-1], "repeats": repeats[-1], "changes": changes[-1]}

    def advanced(self, table: CheckedTable) -> tuple[np.ndarray, Self]:
        """The moves [T, P] that the levels in `table` make, and the record after them."""
        is_stale, counts = self._stale(table.values)
        if self.stale_after is None:
            mend = "They count as gaps. If the asset is pegged, set stale_after (--stale-after) to 0."
            price_checks.warn_of(table, is_stale, "a run of unchanged prices that looks stale", mend)
        levels = np.where(is_stale, np.nan, table.values)
        carried, seen = _carried(levels, self.levels), ~np.isnan(levels)
        moves = levels - carried[:-1]
        dates = np.where(seen.any(0), _stamps(table)[len(seen) - 1 - seen[::-1].argmax(0)], self.dates)
        return moves, replace(self, levels=carried[-1], dates=dates, moves=_carried(moves, self.moves)[-1], **counts)

    def moved(self, moves: np.ndarray) -> Self:
        """After moves [T, P] that came as returns, with no prices."""
        dates = np.where(np.isnan(moves).all(0), self.dates, _NEVER)
        return replace(self, levels=self.levels + np.nansum(moves, 0), dates=dates)


def as_levels(prices: CheckedTable, differenced: tuple[int, ...]) -> CheckedTable:
    """The logarithms of all columns but the `differenced`."""
    is_logged = ~np.isin(np.arange(prices.values.shape[1]), differenced)
    mend = "Correct the cell, or empty it. For yields and spreads, name the column in differences= (--differences)."
    if np.sum(prices.values[:, is_logged] < 0) > 0.2 * np.isfinite(prices.values).sum():
        mend = "So many cells suggest returns, which need no conversion. On the command line, add --returns."
    prices.reject((prices.values <= 0) & is_logged, "zero or negative", mend)
    return replace(prices, values=np.log(prices.values, out=prices.values.copy(), where=is_logged))


def convert(
    prices: CheckedTable, percent: bool, stale_after: int | None, differences: Any, accept: Any
) -> tuple[CheckedTable, Convention, LastPrices]:
    """A whole table's returns, what they mean, and what later ones will need. See `returns_from_prices`."""
    schema = Schema(None, prices.names, [], prices.values.shape[1], prices.is_vector)
    scale = 100.0 if percent else 1.0
    convention = Convention(scale, tuple(np.flatnonzero(schema.mask(differences)).tolist()), scale)
    levels = as_levels(prices, convention.differenced)
    if len(prices.values) < 2:
        raise ValueError("prices has one row, and a return needs two. Give more rows, or give it to update_prices.")
    if differences is None:
        price_checks.refuse_yields(prices)
    if stale_after is not None:
        stale_after = checks.whole_number("stale_after", stale_after, 0)
    moves, last = LastPrices.empty(schema.num_outputs, stale_after).advanced(levels)
    table = some_rows(replace(prices, values=moves), slice(1, None))
    if stale_after is None:
        is_filled = (table.values == 0) & is_weekend(table.index, len(table.values))[:, None]
        mend = "To skip those days, set stale_after (--stale-after) to 1."
        price_checks.warn_of(table, is_filled & (is_filled.mean(0) > _FILLED_SHARE), "Friday's price on weekends", mend)
    if np.nan_to_num(moves).any():
        before = np.zeros(schema.num_outputs)
        price_checks.check_moves(table, typical_sizes(moves), before, convention.differenced, schema.mask(accept))
    return replace(table, role="returns", values=scale * table.values), convention, last


def returns_from_prices(
    prices: Any, percent: bool = False, stale_after: int | None = None, *, differences: Any = None, accept: Any = False
) -> Any:
    """Log returns [T - 1, P], each labelled by the date on which it ends. Each depends on no later price.

    A day with no price has no return, and the next one is the whole move since the last price. A pandas result notes
    that and its units in `attrs`, so that a model allows for the days spanned, and gives risk in simple returns.

    Args:
        percent: whether to multiply by 100.
        stale_after: treat a price as missing once it has been repeated this many times; 1 undoes filling forward, and
            0 keeps every repeat. None does so once the run is too long for how often the asset has stood still.
        differences: the columns, or True for all, whose changes are taken in place of log returns, as for yields and
            spreads. False says that there are none, even if some look like yields.
        accept: the assets, or True for all, whose moves are real even if they look like a split or a bad tick.
    """
    table, convention, _ = convert(read_panel(prices, "prices"), percent, stale_after, differences, accept)
    if table.index is None:
        return table.values[:, 0] if table.is_vector else table.values
    frame = pd.DataFrame(table.values, table.index, table.names)
    returns = frame.iloc[:, 0].rename(table.names[0] if table.names else None) if table.is_vector else frame
    returns.attrs = convention.note(table)
    return returns
