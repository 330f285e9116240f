"""Evenly spaced times, and tables on them."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy import sparse

from mogp.linalg import ops
from mogp.linalg.devices import current_backend
from mogp.linalg.ops import Array
from mogp.local.spectra import Spectra

_ON_GRID = 0.12  # of a step, within which a time counts as on the grid. Calendar months are within 0.07
_STRAY_SHARE = 0.02  # of the times, that may be further off, or repeat another
_JITTER_SHARE = 0.01
_TRACE = 6e-5  # the deviation of noise whose variance is a few times the least that a prior has
_LEAST_OCCUPANCY = 0.2  # below it, nearest neighbours cost less than the absent rows


def _open_slots(ticks: np.ndarray) -> np.ndarray:
    """The ticks of a repeating span that ever have a row, where others never do, as nights and weekends may not."""
    lengths, best = np.diff(ticks), np.ones(1, bool)
    if lengths.max() <= 1:
        return best
    starts = ticks[:-1][lengths > max(np.quantile(lengths[lengths > 1], 0.9) / 2, 1)]
    for span in np.round(np.median(np.diff(starts)) * np.array([1, 7])).astype(int) if len(starts) > 2 else []:
        counts, repeats = np.bincount(ticks % span, minlength=span), ticks[-1] // span
        is_open = counts > 0
        is_chance = span * max(1 - counts[is_open].mean() / max(repeats, 1), 0.02) ** repeats > 0.01
        if not is_chance and is_open.mean() < best.mean() - 0.02:
            best = is_open
    return best


@dataclass(frozen=True)
class TimeGrid:
    """Times origin + tick × (0, 1, 2, ...). Each is a row, unless its slot in a repeating span is closed."""

    origin: float
    tick: float
    is_open: np.ndarray = field(default_factory=lambda: np.ones(1, bool))

    @classmethod
    def of(cls, times: np.ndarray) -> Self | None:
        """The grid that nearly all the times lie on, one on a row, if there is one."""
        distinct = np.unique(times)
        if len(distinct) < max((1 - _STRAY_SHARE) * len(times), 3):
            return None
        steps, elapsed = np.diff(distinct), distinct - distinct[0]
        shortest = np.quantile(steps, 0.1)
        tick = np.median(steps[(steps > shortest / 1.5) & (steps < 1.5 * shortest)])
        if elapsed[-1] / tick * _LEAST_OCCUPANCY**2 > len(times):
            return None
        # Counted from one time to the next, ticks survive a length that is slightly off. A line through them mends it.
        line = np.polyfit(np.r_[0, np.cumsum(np.round(steps / tick))], elapsed, 1)
        shift = tick * np.median(elapsed / tick - np.round(elapsed / tick))
        for length, start, jitter in ((tick, 0.0, 1e-6), (*line, _ON_GRID), (tick, shift, _ON_GRID)):
            ticks = (elapsed - start) / length
            if np.mean(np.abs(ticks - ticks.round()) > jitter) <= _STRAY_SHARE:
                first = round(ticks[0])
                grid = cls(distinct[0] + start + first * length, length, _open_slots(ticks.round().astype(int) - first))
                return grid if grid.rows(distinct[-1:])[0] * _LEAST_OCCUPANCY < len(times) else None
        return None

    @property
    def step(self) -> float:
        """From one row to the next, on average."""
        return self.tick / self.is_open.mean()

    def _by_slot(self, times: Array, values: np.ndarray) -> tuple[Array, Array]:
        """The whole spans up to each time, and a value for each slot and the next span's first, interpolated there."""
        ticks = (times - self.origin) / self.tick
        whole, span = ops.floor(ticks + 1e-6), len(self.is_open)
        spans = ops.floor((whole + 0.5) / span)
        slots = ops.cast(whole - spans * span, np.int64) % span
        return spans, ops.gather(values, slots) + (ticks - whole) * ops.gather(np.diff(values), slots)

    def positions(self, times: Array) -> Array:
        """In rows. A closed stretch lies between one row and the next."""
        if self.is_open.all():
            return (times - self.origin) / self.tick
        slots = np.flatnonzero(np.r_[self.is_open, True])
        spans, within = self._by_slot(times, np.interp(np.arange(slots[-1] + 1), slots, np.arange(len(slots))))
        return spans * float(len(slots) - 1) + within

    def closedness(self, times: Array) -> Array:
        """One in closed slots, and zero at the rows."""
        share = self._by_slot(times, 1.0 - np.r_[self.is_open, True])[1]
        return share * share * (3 - 2 * share)

    def rows(self, times: np.ndarray) -> np.ndarray:
        return np.asarray(self.positions(times)).round().astype(np.int64)

    def times(self, rows: np.ndarray) -> np.ndarray:
        slots = np.flatnonzero(self.is_open)
        return self.origin + self.tick * (rows // len(slots) * len(self.is_open) + slots[rows % len(slots)])

    def length(self, duration: float) -> float:
        """In rows. A day holds the rows of an open day, even if weekends have none."""
        if self.is_open.all() or duration >= len(self.is_open) * self.tick:
            return duration / self.step
        times = self.times(np.arange(self.is_open.sum()))
        return float(np.median(self.positions(times + duration) - self.positions(times)))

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


def jittered(table: Array, rng: np.random.Generator) -> Array:
    """With a little of each column, from another time, added to itself, and a trace of white noise.

    A prior learned from that stays well conditioned even if outputs repeat each other, add up, or have no noise.
    """
    (N, P), backend = table.shape, current_backend()
    sources = backend.put(P * np.arange(N)[:, None]) + (P * rng.integers(N, size=P) + np.arange(P))
    shifted = ops.gather(ops.reshape(ops.concat([table, table], 0), [-1]), sources)
    return table + _JITTER_SHARE * shifted + _TRACE * backend.normal(rng, (N, P), ops.dtype(table))


def on_circle(table: np.ndarray, spectra: Spectra) -> tuple[np.ndarray, np.ndarray]:
    """The table with empty rows after it, and with a guess in every gap; and where the gaps are."""
    is_seen = ~np.isnan(table)
    size = spectra.circle_size(len(table), int(max(is_seen.argmax(0).max(), is_seen[::-1].argmax(0).max())))
    padded = np.pad(table, [(0, size - len(table)), (0, 0)], constant_values=np.nan)
    return interpolated(padded), np.isnan(padded)
