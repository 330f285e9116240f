"""What a table's returns mean: fractions or percent, of logarithms or of differences."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import chdtr

from mogp.data.checked_table import CheckedTable
from mogp.volatility.matrices import Covariance
from mogp.volatility.panel import typical_sizes

_NOTE = "mogp.returns"  # in a frame's `attrs`. It is text, since pandas copies it at every operation
_NAMES = {1.0: "fractions", 100.0: "percent"}
_LARGEST_LOG = 20.0
_TOO_SMALL, _TOO_LARGE = 0.1, 15.0  # times the fitted returns' size
_IMPLAUSIBLE = 1e-7


def _note_on(data: Any) -> dict[str, Any]:
    return json.loads(getattr(data, "attrs", {}).get(_NOTE, "{}"))


def _labels(table: CheckedTable) -> list[str]:
    return list(map(str, table.names or range(table.values.shape[1])))


@dataclass(frozen=True)
class Convention:
    """Returns that were made from prices have a `scale`. Each is then the whole move since the asset's last price."""

    scale: float | None = None  # 1 for fractions, 100 for percent
    differenced: tuple[int, ...] = ()  # the columns that hold changes of the level, not of its logarithm
    noted_scale: float | None = None  # before the user multiplied or divided the table by 100

    @classmethod
    def of(cls, data: Any, table: CheckedTable) -> Self:
        """From the note that `returns_from_prices` left. The sizes in it show whether the table was rescaled since."""
        note, labels = _note_on(data), _labels(table)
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
        labels = _labels(table)
        sizes = dict(zip(labels, typical_sizes(table.values).tolist(), strict=True))
        return {
            _NOTE: json.dumps(
                {"scale": self.scale, "differenced": [labels[k] for k in self.differenced], "sizes": sizes}
            )
        }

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
