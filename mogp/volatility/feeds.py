"""A morning's table of prices as the returns that a model has yet to see."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mogp.data.checked_table import CheckedTable
from mogp.data.schema import Schema
from mogp.support.wording import listed
from mogp.volatility import price_checks
from mogp.volatility.dates import shown
from mogp.volatility.panel import as_rows, in_fitted_order, read_panel, some_rows
from mogp.volatility.prices import LastPrices, as_levels
from mogp.volatility.state import ForecasterState


class Feed(NamedTuple):
    returns: CheckedTable  # [k, P + L], in the model's units
    listings: list[Any]  # L new assets, in the order of their first prices
    first_rows: np.ndarray  # [L]: those prices' rows
    differenced: np.ndarray  # [L]
    prices: LastPrices  # after the last row


def _last_prices(state: ForecasterState, past: CheckedTable, count: int) -> LastPrices:
    """Those that the model stored, or those in the table's `past` rows if it was fitted on returns."""
    if state.prices:
        known = state.prices.widened(count)
        return known.restated(past) if len(past.values) else known
    known, P = LastPrices.empty(past.values.shape[1]), len(state.sizes)
    if len(past.values) and state.calendar and past.index is not None and past.index[-1] == state.calendar.last:
        known = known.advanced(replace(past, values=np.where(np.arange(P + count) < P, past.values, np.nan)))[1]
    if len(lacking := np.flatnonzero(np.isnan(known.levels[:P]) & state.active)):
        date = f", {shown(state.calendar.last)}" if state.calendar else ""
        raise ValueError(
            f"This model was fitted on returns, so it has no last price of {listed(state.schema.labels_at(lacking))}. "
            f"Start the table on or before its last date{date}, or fit it with fit_prices."
        )
    return known


def read_feed(state: ForecasterState, prices: Any, differences: Any, accept: Any) -> Feed | None:
    """Leaves the state as it is, so that a refusal loses nothing. None if no row is new."""
    if (scale := state.convention.scale) is None:
        raise ValueError(
            "This model was fitted on returns of unknown units, so it cannot make its own from prices. Give it returns "
            "with update (--returns), or fit it again with fit_prices."
        )
    table, known = read_panel(as_rows(prices, state.schema), "prices"), state.schema.output_names
    seen = 0  # rows
    if state.calendar and isinstance(table.index, pd.DatetimeIndex):
        state.calendar.check_zone(table.index)
        seen = int(np.sum(table.index <= state.calendar.last))
    if seen == len(table.values):
        return None
    schema, P, listings, first_rows = state.schema, len(state.sizes), [], np.zeros(0, int)
    if known and table.names:
        if not set(known) & set(table.names):
            raise ValueError(f"prices has none of the model's assets, {listed(known)}. Name its columns as they were.")
        frame = pd.DataFrame(table.values, columns=table.names)
        has_price = frame.drop(columns=known, errors="ignore")[seen:].notna()
        firsts = (has_price.loc[:, has_price.any()].idxmax() - seen).sort_values(kind="stable")
        listings, first_rows = list(firsts.index), firsts.to_numpy(int)
        schema = Schema(None, [*known, *listings], [], P + len(listings), False)
        table = replace(table, values=frame.reindex(columns=schema.output_names).to_numpy(), names=schema.output_names)
    table = replace(table, values=in_fitted_order(table, schema), names=schema.output_names)

    is_differenced = schema.mask(differences)[P:]
    differenced = (*state.convention.differenced, *(P + np.flatnonzero(is_differenced)).tolist())
    if differences is None and listings:
        price_checks.refuse_yields(replace(table, values=table.values[:, P:], names=listings))
    levels = as_levels(table, differenced)
    before = _last_prices(state, some_rows(levels, slice(seen)), len(listings))
    new = some_rows(levels, slice(seen, None))
    moves, after = before.advanced(new)
    sizes = np.append(state.sizes, np.full(len(listings), np.median(state.sizes))) / scale
    price_checks.check_moves(replace(new, values=moves), sizes, before.moves, differenced, schema.mask(accept))
    return Feed(replace(new, values=scale * moves), listings, first_rows, is_differenced, after)
