"""Evenly spaced times, and tables on them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from mogp.linalg.ops import Array
from mogp.local.spectra import Spectra

_JITTER = 0.12  # of a step, within which a time counts as on the grid. Calendar months are within 0.07
_STRAY_SHARE = 0.02  # of the times, that may be further off, or repeat another
_LEAST_OCCUPANCY = 0.2  # below it, nearest neighbours cost less than the absent rows


@dataclass(frozen=True)
class TimeGrid:
    origin: float
    step: float

    @classmethod
    def of(cls, times: np.ndarray) -> Self | None:
        """The grid that nearly all the times lie on, one on a row, if there is one."""
        distinct = np.unique(times)
        if len(distinct) < max((1 - _STRAY_SHARE) * len(times), 3):
            return None
        steps = np.diff(distinct)
        shortest = np.quantile(steps, 0.1)
        step = np.median(steps[(steps > shortest / 1.5) & (steps < 1.5 * shortest)])
        if np.ptp(distinct) / step * _LEAST_OCCUPANCY > len(times):
            return None
        exact = cls(distinct[0], step)
        # Counted from one time to the next, rows survive a step that is slightly off, which a line through them mends.
        rows = np.r_[0, np.cumsum(np.round(steps / step))]
        slope, intercept = np.polyfit(rows, distinct - distinct[0], 1)
        offsets = (distinct - distinct[0]) / step
        shifted = cls(distinct[0] + step * np.median(offsets - offsets.round()), step)
        for grid, jitter in ((exact, 1e-6), (cls(distinct[0] + intercept, slope), _JITTER), (shifted, _JITTER)):
            if np.mean(np.abs(grid.positions(distinct) - grid.rows(distinct)) > jitter) <= _STRAY_SHARE:
                return cls(grid.origin + grid.step * grid.rows(distinct[:1])[0], grid.step)
        return None

    def positions(self, times: Array) -> Array:
        return (times - self.origin) / self.step

    def rows(self, times: np.ndarray) -> np.ndarray:
        return np.asarray(self.positions(times)).round().astype(np.int64)

    @staticmethod
    def table(rows: np.ndarray, Y: np.ndarray, num_rows: int) -> np.ndarray:
        """[num_rows, P]: the mean of the values of Y in each row, and NaN where there is none."""
        summing = sparse.csr_array((np.ones(len(rows), Y.dtype), (rows, np.arange(len(rows)))), (num_rows, len(rows)))
        with np.errstate(invalid="ignore"):
            return summing @ np.nan_to_num(Y) / (summing @ ~np.isnan(Y))


def interpolated(table: np.ndarray) -> np.ndarray:
    """With each column's gaps bridged by straight lines, the last row being next to the first."""
    bridged = np.nan_to_num(table.T)
    for column, is_gap in zip(bridged, np.isnan(table.T), strict=True):
        if is_gap.any() and len(seen := np.flatnonzero(~is_gap)):
            places = np.r_[seen[-1] - len(table), seen, seen[0] + len(table)]
            column[is_gap] = np.interp(np.flatnonzero(is_gap), places, column[places % len(table)])
    return np.ascontiguousarray(bridged.T)


def on_circle(table: np.ndarray, spectra: Spectra) -> tuple[np.ndarray, np.ndarray]:
    """The table with empty rows after it, and with a guess in every gap; and where the gaps are."""
    is_seen = ~np.isnan(table)
    size = spectra.circle_size(len(table), int(max(is_seen.argmax(0).max(), is_seen[::-1].argmax(0).max())))
    padded = np.pad(table, [(0, size - len(table)), (0, 0)], constant_values=np.nan)
    return interpolated(padded), np.isnan(padded)
