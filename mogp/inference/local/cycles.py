"""The periods of a series' cycles, from the calendar and from its periodogram."""

import numpy as np
from scipy import fft, signal

from mogp.local.grid import TimeGrid, interpolated

CALENDAR = {"day": 86_400.0, "week": 7 * 86_400.0, "year": 365.2425 * 86_400}
_FEWEST_REPEATS = 1.9  # of a calendar's cycle, or of a multiple of one that was found
_FEWEST_FOUND_REPEATS = 4
_CLEAR_REPEATS = 12  # fewer, off the calendar, may as well be the wiggles of a smooth function
_MOST_PERIODS, _MOST_MULTIPLE = 4, 7
_MOST_COMPONENTS, _MOST_ROWS = 8, 2**20
_FALSE_ALARM = 7.0  # a peak passes the background by this, plus the log of the number of frequencies, times


def _peaks(table: np.ndarray) -> np.ndarray:
    """The frequencies, in cycles a row, that stand out in a principal component's changes, strongest first."""
    changes = np.diff(interpolated(table), axis=0)
    if changes.shape[1] > _MOST_COMPONENTS:
        sketch = changes.T @ (changes @ np.random.default_rng(0).normal(size=(changes.shape[1], _MOST_COMPONENTS)))
        changes = changes @ np.linalg.qr(sketch)[0]
    changes = changes @ np.linalg.eigh(changes.T @ changes)[1]
    N = len(changes)
    size = fft.next_fast_len(min(4 * N, max(N, _MOST_ROWS)), True)
    power = np.abs(fft.rfft(changes.T * signal.windows.hann(N), size)) ** 2 + 1e-300
    # Broad bands, each a fifth wider than the last, whose medians a few peaks do not move.
    edges = np.unique(np.cumsum(24 * size / N * 1.2 ** np.arange(80)).clip(0, power.shape[1]).astype(int))
    bands = np.split(np.arange(power.shape[1]), edges[:-2])
    medians = np.log([np.median(power[:, band], 1) for band in bands]).T
    middles = [band.mean() for band in bands]
    background = np.exp([np.interp(np.arange(power.shape[1]), middles, levels) for levels in medians]) / np.log(2)
    frequencies = fft.rfftfreq(size)
    stands_out = (power > (_FALSE_ALARM + np.log(N * len(power))) * background) & (power > 1e-4 * power.max())
    strength = (power * stands_out).sum(0) / np.maximum(frequencies, 1 / N)
    found = signal.find_peaks(np.r_[strength, 0], distance=max(3 * size // N, 1))[0]
    found = found[frequencies[found] * N >= _FEWEST_FOUND_REPEATS]
    return frequencies[found[np.argsort(-strength[found])]]


def _is_harmonic(frequencies: np.ndarray, period: float, num_rows: int) -> np.ndarray:
    turns = frequencies * period
    return (np.abs(turns - turns.round()) < np.maximum(0.7 * period / num_rows, 0.03)) & (turns > 0.5)


def _refined(period: float, peaks: np.ndarray, num_rows: int) -> float:
    """By least squares on its strongest harmonics, and then to a whole number of rows if that is as good."""
    frequencies = peaks[_is_harmonic(peaks, period, num_rows)][:4]
    harmonics = np.round(frequencies * period)
    period = harmonics @ harmonics / (harmonics @ frequencies)
    return float(
        round(period) if abs(period - round(period)) < 0.25 * period**2 / num_rows / harmonics.max() else period
    )


def _explaining(peaks: np.ndarray, known: list[float], N: int) -> list[float]:
    """Periods in rows, of which the peaks of a series of N rows are harmonics: the `known` ones, and others."""
    periods = list(known)
    # Nearly any frequency is close to some high harmonic of a long cycle, so the strongest peak must be a low one.
    if len(peaks) and not any(
        _is_harmonic(peaks[0], other, N) and peaks[0] * other < _MOST_MULTIPLE + 0.5 for other in known
    ):
        periods.append(_refined(1 / peaks[0], peaks, N))
    for peak in peaks:
        if len(periods) == _MOST_PERIODS or any(_is_harmonic(peak, other, N) for other in periods):
            continue
        multiples = sorted(
            (k, other) for other in periods for k in range(2, _MOST_MULTIPLE + 1) if k * other * _FEWEST_REPEATS <= N
        )
        k, base = next(((k, other) for k, other in multiples if _is_harmonic(peak, k * other, N)), (1, None))
        if base is None:
            periods.append(_refined(1 / peak, peaks, N))
        else:  # what was found before may have been only a harmonic, as twelve hours is of a day
            periods = [other for other in periods if other != base or k > 4 or other in known] + [k * base]
    return sorted(periods)


def periods_of(times: np.ndarray, Y: np.ndarray, grid: TimeGrid | None, is_date: bool) -> tuple[list[float], bool]:
    """In the units of the times [N], which are seconds for dates; and whether forecasts should keep any."""
    distinct, is_even = np.unique(times), grid is not None
    spacing = grid.step if grid else float(np.median(np.diff(distinct)))
    grid = grid or TimeGrid(distinct[0], max(spacing / 2, np.ptp(distinct) / _MOST_ROWS))
    rows, span = grid.rows(times), np.ptp(distinct) + spacing
    known = [
        grid.length(cycle)
        for cycle in CALENDAR.values()
        if is_date and 2 * spacing / grid.step <= grid.length(cycle) and cycle <= span / _FEWEST_REPEATS
    ]
    columns = np.linspace(0, Y.shape[1] - 1, min(Y.shape[1], 2**25 // (rows.max() + 1) + 1, 128)).astype(int)
    peaks = _peaks(grid.table(rows, Y[:, columns], rows.max() + 1))
    peaks = peaks[peaks * spacing / grid.step <= 0.5]
    has_cycles = bool(known and is_even) or bool((peaks[:1] * rows.max() >= _CLEAR_REPEATS).any())
    return [period * grid.step for period in _explaining(peaks, known, rows.max() + 1)], has_cycles


def duration(seconds: float) -> str:
    unit, size = next(
        (unit for unit in (("day", 86_400), ("hour", 3600), ("minute", 60)) if seconds >= unit[1]), ("second", 1)
    )
    return f"{seconds / size:.4g} {unit}{'' if round(seconds / size, 4) == 1 else 's'}"


def named(period: float, is_date: bool) -> str:
    names = [f"a {name}" for name, cycle in CALENDAR.items() if is_date and np.isclose(cycle, period, 1e-3)]
    return names[0] if names else duration(period) if is_date else f"{period:.5g}"
