"""Reading tables of returns: dates in order, assets by name, and their units."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import chdtr

from mogp.data.checked_table import CheckedTable
from mogp.data.schema import Schema
from mogp.support.arrays import as_pandas
from mogp.volatility.dates import in_time_order
from mogp.volatility.matrices import Covariance

_ENOUGH_TO_TELL = 10  # rows, to tell prices from returns
_CLIP = 5.0
_LARGEST = 1e30  # a backtest takes fourth powers
_NOTE = "mogp.returns"  # in a frame's `attrs`. It is text, since pandas copies it at every operation
_NAMES = {1.0: "fractions", 100.0: "percent"}
_LARGEST_LOG = 20.0
_TOO_SMALL, _TOO_LARGE = 0.1, 15.0  # times the fitted returns' size
_IMPLAUSIBLE = 1e-7


class PanelWarning(UserWarning):
    """The table has something that may be an error in the data."""


def read_panel(data: Any, role: str) -> CheckedTable:
    table = CheckedTable.read(in_time_order(data, role), role)
    for position in np.flatnonzero(table.is_time):
        raise ValueError(f"{table.column(position)} holds dates. Make it the index or the first column, or drop it.")
    mend = "Correct the cell, or leave it empty."
    table.reject(np.isinf(table.values), "infinite", mend)
    table.reject(np.abs(table.values) > _LARGEST, f"beyond ±{_LARGEST:g}", mend)
    table.check_codes()
    return table


def read_returns(data: Any) -> CheckedTable:
    """In time order. Prices are refused: they are never negative, and far from zero beside their daily moves."""
    table = read_panel(data, "returns")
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


def as_rows(data: Any, schema: Schema) -> Any:
    """One day may come as a vector, a Series or a mapping."""
    if isinstance(data := as_pandas(data), Mapping):
        return pd.DataFrame([data])
    if isinstance(data, pd.Series) and not schema.is_vector and not isinstance(data.index, pd.DatetimeIndex):
        return pd.DataFrame(data.to_numpy()[None], [data.name or 0], data.index).infer_objects()
    if not isinstance(data, pd.Series | pd.DataFrame) and np.ndim(data) < 2 and data is not None:
        return np.reshape(data, (-1, 1) if schema.num_outputs == 1 else (1, -1))
    return data


def in_fitted_order(table: CheckedTable, schema: Schema) -> np.ndarray:
    ordered = table.values if table.names is None else pd.DataFrame(table.values, columns=table.names)
    return schema.outputs(ordered, table.role, replace(table, index=None))


def some_rows(table: CheckedTable, rows: slice) -> CheckedTable:
    return replace(table, values=table.values[rows], index=None if table.index is None else table.index[rows])


def read_rows(data: Any, schema: Schema) -> tuple[np.ndarray, pd.Index | None]:
    """New returns [k, P] in the fitted order, and their labels."""
    P = schema.num_outputs
    is_plain_day = type(data) is np.ndarray and data.dtype == float and data.shape in ((P,), (1, P))
    if is_plain_day and not (np.abs(data) > _LARGEST).any():  # a daily update should not wait for pandas
        return data.reshape(1, P), None
    table = read_returns(as_rows(data, schema))
    return in_fitted_order(table, schema), table.index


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


def _note_on(data: Any) -> dict[str, Any]:
    return json.loads(getattr(data, "attrs", {}).get(_NOTE, "{}"))


@dataclass(frozen=True)
class Convention:
    """Returns that were made from prices have a `scale`. Each is then the whole move since the asset's last price."""

    scale: float | None = None  # 1 for fractions, 100 for percent
    differenced: tuple[int, ...] = ()  # the columns that hold changes of the level, not of its logarithm
    noted_scale: float | None = None  # before the user multiplied or divided the table by 100

    @classmethod
    def of(cls, data: Any, table: CheckedTable) -> Self:
        """From the note that `returns_from_prices` left. The sizes in it show whether the table was rescaled since."""
        note, labels = _note_on(data), list(map(str, table.labels))
        if not note or not set(labels) <= note["sizes"].keys():
            return cls()
        ratio = np.median(typical_sizes(table.values) / [note["sizes"][label] for label in labels])
        scale = float(round(note["scale"] * 100.0 ** round(np.log10(ratio) / 2)))
        differenced = tuple(np.flatnonzero(np.isin(labels, note["differenced"])).tolist())
        return cls(scale, differenced, note["scale"]) if scale in _NAMES else cls()

    def note(self, table: CheckedTable) -> dict[str, str]:
        """For the `attrs` of the frame that holds `table`."""
        if not np.nan_to_num(table.values).any():
            return {}
        labels = list(map(str, table.labels))
        sizes = dict(zip(labels, typical_sizes(table.values).tolist(), strict=True))
        differenced = [labels[k] for k in self.differenced]
        return {_NOTE: json.dumps({"scale": self.scale, "differenced": differenced, "sizes": sizes})}

    @property
    def name(self) -> str:
        return _NAMES[self.scale] if self.scale else "the returns' units"

    def simple(self, returns: np.ndarray, variances: np.ndarray | float = 0.0) -> np.ndarray:
        """The gain on a unit of each asset, from its return [..., P], or on average if that has a variance.

        Returns of unknown units, and differences, are gains already.
        """
        if self.scale is None:
            return returns
        logs = returns / self.scale + variances / (2 * self.scale**2)
        gains = self.scale * np.expm1(np.minimum(logs, _LARGEST_LOG))
        gains[..., self.differenced] = returns[..., self.differenced]
        return gains

    def in_money(self, positions: np.ndarray) -> np.ndarray:
        """The weights whose gains are those of `positions` in money."""
        if self.scale is None:
            raise ValueError(
                "Risk in money needs the returns' units, which this model does not know. Fit it on prices, with "
                "fit_prices, or on the command line without --returns."
            )
        return positions / self.scale

    def check(self, data: Any, returns: np.ndarray, sizes: np.ndarray, expected: Callable[[], Covariance]) -> None:
        """Refuses new `returns` [k, P], read from `data`, that are prices or in other units than the model's.

        A few small moves may be a quiet day, so those are refused only if the `expected` covariance rules them out.
        """
        moves = np.abs(returns / sizes)
        if not (count := len(moves := moves[moves > 0])):
            return
        size, noted = np.partition(moves, count // 2)[count // 2], _note_on(data).get("scale")
        is_large, is_small = size > _TOO_LARGE and count > 1, False
        if is_large and not (returns <= 0).any():
            raise ValueError(
                f"The new returns are all positive, and about {size:,.0f} times the fitted ones' size, so they look "
                "like prices. Give prices to update_prices, or returns in the units that the model was fitted on."
            )
        if size < _TOO_SMALL:
            squares = np.square(expected().whiten(np.nan_to_num(returns))).sum()
            is_small = squares < count * _TOO_SMALL**2 and chdtr(count, squares) < _IMPLAUSIBLE
        if self.scale and noted and noted not in (self.scale, self.noted_scale):  # unless they were converted since
            is_large, is_small = is_large or size > 5, is_small or (size < 0.2 and noted < self.scale)
        if is_large or is_small:
            fitted = f", which were in {self.name}" if self.scale else ""
            raise ValueError(
                f"The new returns are about {size:.2g} times the size of the fitted ones{fitted}. Give both as "
                "fractions or both as percent, or use update_prices. If the moves are real, set accept=True."
            )
