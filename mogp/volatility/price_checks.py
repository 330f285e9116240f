"""What goes wrong in tables of prices: splits, bad ticks, stale prices, and yields taken for prices."""

import re
import warnings

import numpy as np

from mogp.data.checked_table import CheckedTable
from mogp.support.wording import listed
from mogp.volatility.dates import shown
from mogp.volatility.panel import PanelWarning

# Surprises are moves over the asset's typical one, and over how wild the day was for the whole panel.
_WILDEST_DAY = 8.0
_TICK = 15.0  # a surprise that the next day undoes
_SPLITS = {1.5: 30.0, 2.0: 10.0, 3.0: 10.0}  # price ratios, and the surprise from which each is suspect
_ANY_SPLIT = 3.5  # a ratio beyond which a price has hardly ever moved in a day
_UNCONFIRMED = ((30.0, 0.0), (10.0, 0.22))  # a surprise and a log return, in a row that no later one bears out
_HIGHEST_YIELD = 25.0
_YIELD_NAME = re.compile(
    r"(?i).*(yield|spread|libor|sofr|euribor).*|dgs\d+\w*|(.*[\W_]|[a-z]{0,4})\d+ ?(y|yr|years?|m|mo)"
)
_CURVE = (3, 0.93, 0.009)  # so many columns, with a neighbour so correlated, and daily log moves so large


def _names(table: CheckedTable, columns: np.ndarray) -> list:
    return [table.labels[position] for position in columns]


def _row(table: CheckedTable, row: int) -> str:
    return str(row + 1) if table.index is None else shown(table.index[row])


def warn_of(table: CheckedTable, found: np.ndarray, what: str, mend: str) -> None:
    if found.any():
        columns = np.flatnonzero(found.any(0))
        where = _row(table, int(np.argmax(found[:, columns[0]])))
        message = f"Column {listed(_names(table, columns))} has {what}, first at row {where}. {mend}"
        warnings.warn(message, PanelWarning, stacklevel=2)


def refuse_yields(prices: CheckedTable) -> None:
    """Low columns that are named like yields, or that move together as a curve's points do."""
    low = np.flatnonzero(np.fmax.reduce(prices.values) < _HIGHEST_YIELD)
    is_yield = np.array([bool(_YIELD_NAME.fullmatch(str(name))) for name in _names(prices, low)], bool)
    fewest, correlation, size = _CURVE
    if len(low) >= fewest and len(prices.values) > 30:
        moves = np.nan_to_num(np.diff(np.log(prices.values[:, low]), axis=0))
        norms = np.linalg.norm(moves, axis=0) + 1e-300
        is_close = (moves[:, 1:] * moves[:, :-1]).sum(0) > correlation * norms[1:] * norms[:-1]
        in_curve = (np.append(is_close, False) | np.append(False, is_close)) & (norms > size * np.sqrt(len(moves)))
        is_yield |= in_curve & (in_curve.sum() >= max(fewest, len(low) / 2))
    if is_yield.any():
        raise ValueError(
            f"Column {listed(_names(prices, low[is_yield]))} looks like a yield or a spread, whose log returns are not "
            "a holder's gains. Name such columns in differences= (--differences NAMES or all). If they are prices, "
            "set differences=False (--differences none)."
        )


def _surprises(moves: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each move over the size to expect of it that day, and that size."""
    ratios = np.ma.masked_invalid(np.abs(moves) / sizes)
    days = np.where(ratios.count(1) > 2, np.ma.median(ratios, 1).filled(0.0) - 1, 1.0).clip(1.0, _WILDEST_DAY)
    return ratios.filled(0.0) / days[:, None], sizes * days[:, None]


def check_moves(
    table: CheckedTable, sizes: np.ndarray, before: np.ndarray, differenced: tuple[int, ...], accepted: np.ndarray
) -> None:
    """Refuses what looks like an unadjusted split, or a bad tick in the last row, and warns of earlier bad ticks.

    `table` holds unscaled moves [T, P], `sizes` [P] their typical size, and `before` [P] the moves that preceded them.
    """
    moves, is_price = table.values, ~np.isin(np.arange(len(sizes)), differenced)
    if not (np.abs(moves) > min(_SPLITS.values()) * sizes).any():
        return
    least = 0.1 * np.median(sizes[is_price] if is_price.any() else 0)  # or any move of a peg would be suspect
    sizes = np.where(is_price, np.maximum(sizes, least), sizes)
    (surprises, expected), logs = _surprises(moves, sizes), np.abs(moves) * is_price
    is_undone, is_undoing = np.zeros((2, *moves.shape), bool)
    for column in np.flatnonzero(surprises.max(0) > min(_SPLITS.values())):
        rows = np.flatnonzero(~np.isnan(moves[:, column]))
        series = np.append(before[column], moves[rows, column])
        is_undoing[rows, column] = np.abs(series[:-1] + series[1:]) < 0.2 * np.abs(series[:-1])
        is_undone[rows[:-1], column] = is_undoing[rows[1:], column]

    is_split = (logs > np.log(_ANY_SPLIT)) & (surprises > min(_SPLITS.values()))
    for ratio, least in _SPLITS.items():
        is_split |= (np.abs(logs - np.log(ratio)) < np.minimum(4 * expected, 0.15)) & (surprises > least)
    is_unconfirmed = np.zeros(moves.shape, bool)
    is_unconfirmed[-1] = np.any([(surprises[-1] > least) & (logs[-1] >= move) for least, move in _UNCONFIRMED], 0)
    if (suspects := (is_split | is_unconfirmed) & ~is_undone & ~is_undoing & ~accepted).any():
        row, column = np.argwhere(suspects)[0]
        move, names = moves[row, column], _names(table, np.flatnonzero(suspects.any(0)))
        change = f"is multiplied by {np.exp(move):.3g}" if is_price[column] else f"moves by {move:.3g}"
        causes = ["an unadjusted split"] * int(is_split[row, column]) + ["a bad tick"] * int(row == len(moves) - 1)
        others = f" Such moves are in {listed(names)}." if len(names) > 1 else ""
        raise ValueError(
            f"{table.column(column)} {change} in row {_row(table, row)}, which is {abs(move) / sizes[column]:,.0f} "
            f"times its typical move and looks like {' or '.join(causes)}.{others} Correct or empty a bad tick. For a "
            "split, adjust the earlier prices; an update then needs the previous day's row too. If the move is real, "
            f"set accept=[{names[0]!r}] (--accept)."
        )
    mend = "If that price is a bad tick, empty its cell."
    warn_of(table, is_undone & (surprises > _TICK) & ~accepted, "a huge move that the next day undoes", mend)
