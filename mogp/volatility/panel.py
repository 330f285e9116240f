"""Tables of prices and returns: the checks on them, and the way from one to the other."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mogp.data.checked_table import Table
from mogp.data.schema import Schema
from mogp.support import checks
from mogp.support.wording import listed
from mogp.volatility.dates import in_time_order, is_weekend, shown

_ENOUGH_TO_TELL = 10  # rows, to tell prices from returns
_STALE_RUN = 10
_FILLED_SHARE = 0.27  # of all days; weekends are 0.29
_TICK_SIZE = 15.0  # typical moves
_PRICE_SIZE = 20.0  # likewise
_OTHER_UNITS, _ENOUGH_FOR_UNITS = 50.0, 5  # a ratio of sizes, and the returns that it must rest on
_CLIP = 5.0
_LARGEST = 1e30  # a backtest takes fourth powers


class PanelWarning(UserWarning):
    """The table has something that may be an error in the data."""


def _read(data: Any, role: str) -> Table:
    table = Table.read(in_time_order(data, role), role)
    for position in np.flatnonzero(table.is_time):
        raise ValueError(f"{table.column(position)} holds dates. Make it the index or the first column, or drop it.")
    mend = "Correct the cell, or leave it empty."
    table.reject(np.isinf(table.values), "infinite", mend)
    table.reject(np.abs(table.values) > _LARGEST, f"beyond ±{_LARGEST:g}", mend)
    return table


def read_returns(data: Any) -> Table:
    """In time order. Prices are refused: they are never negative, and far from zero beside their daily moves."""
    table = _read(data, "returns")
    frame = pd.DataFrame(table.values)
    if len(frame) >= _ENOUGH_TO_TELL and (positive := frame.min() > 0).any():
        moves = frame.diff().abs().median()
        is_level = positive & (frame.count() >= _ENOUGH_TO_TELL) & (frame.median() > 5 * moves)
        # A lone column of steady gains, such as interest on cash, is tiny beside the others' moves.
        for position in np.flatnonzero(is_level & (frame.median() > moves.median()))[:1]:
            raise ValueError(
                f"{table.column(position)} looks like prices, not returns: it stays above zero and moves little from "
                "row to row. Convert the table with returns_from_prices, or on the command line leave out --returns."
            )
    return table


def read_rows(data: Any, schema: Schema) -> tuple[np.ndarray, pd.Index | None]:
    """New returns [k, P] in the fitted order, and their labels. One day may come as a vector or a Series."""
    P = schema.num_outputs
    is_plain_day = type(data) is np.ndarray and data.dtype == float and data.shape in ((P,), (1, P))
    if is_plain_day and not (np.abs(data) > _LARGEST).any():  # a daily update should not wait for pandas
        return data.reshape(1, P), None
    if isinstance(data, Mapping):
        data = pd.DataFrame([data])
    elif isinstance(data, pd.Series) and not schema.is_vector and not isinstance(data.index, pd.DatetimeIndex):
        data = pd.DataFrame(data.to_numpy()[None], [data.name or 0], data.index).infer_objects()
    elif not isinstance(data, pd.Series | pd.DataFrame) and np.ndim(data) < 2 and data is not None:
        data = np.reshape(data, (-1, 1) if P == 1 else (1, -1))
    table = read_returns(data)
    ordered = table.values if table.names is None else pd.DataFrame(table.values, columns=table.names)
    return schema.outputs(ordered, "returns", replace(table, index=None)), table.index


def check_sizes(returns: np.ndarray) -> None:
    """Refuses prices, and points out other units, in new returns that have been divided by the fitted ones' sizes."""
    moves = returns[np.abs(returns) > 0]
    if len(moves) < 2:
        return
    size = np.partition(np.abs(moves), len(moves) // 2)[len(moves) // 2]
    if size > _PRICE_SIZE and not (returns <= 0).any():
        raise ValueError(
            f"The new returns are all positive, and about {size:,.0f} times the fitted ones' size, "
            "so they look like prices. Give returns, in the units that the model was fitted on."
        )
    if size > _PRICE_SIZE or (size < 1 / _OTHER_UNITS and len(moves) >= _ENOUGH_FOR_UNITS):
        warnings.warn(
            f"The new returns are about {size:.2g} times the fitted ones' size. "
            "Check that both are fractions, or both percent.",
            PanelWarning,
            stacklevel=3,
        )


def read_weights(weights: Any, schema: Schema) -> np.ndarray:
    """[P], from a list in the assets' order, or by name; an asset that is not named has none."""
    values = np.zeros(schema.num_outputs)
    if isinstance(weights, pd.DataFrame) and len(weights) == 1:  # as from a forecast's minimum_variance_weights
        weights = weights.iloc[0]
    try:
        if isinstance(weights, Mapping | pd.Series):
            weights = pd.Series(weights)
            np.add.at(values, schema.positions(list(weights.index)), weights.to_numpy(float))
        else:
            values = np.atleast_1d(np.asarray(weights, float).squeeze())
    except (TypeError, ValueError) as error:
        raise ValueError(f"weights cannot be read. {error}") from error
    if values.shape != (schema.num_outputs,) or not np.isfinite(values).all() or not values.any():
        raise ValueError(
            f"weights must be {schema.num_outputs:,} finite numbers that are not all zero, one for each asset, "
            "or a mapping from assets' names to weights."
        )
    return values


def typical_sizes(returns: np.ndarray) -> np.ndarray:
    """Each column's root mean square [P], with outliers clipped. One that is empty or all zero gets the others'."""
    counts, squares = np.maximum(np.isfinite(returns).sum(0), 1), np.square(np.nan_to_num(returns))
    if not squares.any():
        raise ValueError("returns holds only zeros and gaps, so it shows no volatility. Give prices that move.")
    moved = squares.any(0)
    variances = np.full(len(counts), np.nan)
    variances[moved] = np.nanmedian(np.where(squares > 0, squares, np.nan)[:, moved], 0)
    for _ in range(6):
        variances = np.minimum(squares, _CLIP**2 * variances).sum(0) / counts
        variances = np.maximum(variances, 1e-2 * np.where(squares > 0, squares, np.inf).min(0))
    return np.sqrt(np.where(moved, variances, np.median(variances[moved])))


def _warn(table: Table, found: np.ndarray, what: str, mend: str) -> None:
    if found.any():
        columns = np.flatnonzero(found.any(0))
        names = [int(position) if table.names is None else table.names[position] for position in columns]
        row = int(np.argmax(found[:, columns[0]])) + 1
        where = row if table.index is None else shown(table.index[row])
        warnings.warn(f"Column {listed(names)} has {what}, first at row {where}. {mend}", PanelWarning, stacklevel=3)


def returns_from_prices(prices: Any, percent: bool = False, stale_after: int | None = None) -> Any:
    """Log returns [T - 1, P], each labelled by the date on which it ends. Each depends on no later price.

    A day with no price has no return. The move across a gap of k rows is divided by √k, to the size of one day's.
    Weekends, and rows that are empty for all of several assets, do not count towards k.

    Args:
        percent: whether to multiply by 100.
        stale_after: treat a price as missing once it has been repeated this many times; 1 undoes filling forward.
    """
    table = _read(prices, "prices")
    mend = "Prices must be above zero: correct the cell, or empty it."
    if np.sum(table.values < 0) > 0.2 * np.isfinite(table.values).sum():
        mend = "So many cells suggest returns, which need no conversion. On the command line, add --returns."
    table.reject(table.values <= 0, "zero or negative", mend)
    if len(table.values) < 2:
        raise ValueError("prices has one row, and a return needs two. Give more rows.")
    logs = pd.DataFrame(np.log(table.values))
    is_repeat = logs == logs.ffill().shift()
    total = is_repeat.cumsum()
    repeats = (total - total.where(~is_repeat & logs.notna()).ffill()).to_numpy()
    if stale_after is None:
        mend = "They count as days without a move. If they are stale, not pegged, set stale_after (--stale-after)."
        _warn(table, repeats[1:] >= _STALE_RUN, f"{_STALE_RUN} or more unchanged prices in a row", mend)
        is_filled = is_repeat.to_numpy()[1:] & is_weekend(table.index, len(logs))[1:, None]
        is_filled &= is_filled.mean(0) > _FILLED_SHARE
        _warn(
            table, is_filled, "Friday's price on weekends", "To skip those days, set stale_after (--stale-after) to 1."
        )
    else:
        logs = logs.mask(repeats >= checks.whole_number("stale_after", stale_after, 1))
    is_closed = is_weekend(table.index, len(logs)) | (logs.isna().all(axis=1).to_numpy() & (logs.shape[1] > 1))
    days = (logs.notna() | ~is_closed[:, None]).cumsum()
    gaps = days - days.where(logs.notna()).ffill().shift()
    returns = ((logs - logs.ffill().shift()) / np.sqrt(gaps)).to_numpy()[1:] * (100 if percent else 1)
    if np.nan_to_num(returns).any():
        is_undone = np.abs(returns[:-1] + returns[1:]) < 0.2 * np.abs(returns[:-1])
        ticks = is_undone & (np.abs(returns[:-1]) > _TICK_SIZE * typical_sizes(returns))
        _warn(table, ticks, "a huge move that the next day undoes", "If that price is a bad tick, empty its cell.")
    if table.index is None:
        return returns[:, 0] if table.is_vector else returns
    frame = pd.DataFrame(returns, table.index[1:], table.names)
    return frame.iloc[:, 0].rename(table.names[0] if table.names else None) if table.is_vector else frame
