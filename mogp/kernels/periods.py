"""Starting values for periods. The evidence has a narrow peak at each, which a distant start never finds."""

import numpy as np
from scipy import fft

_MOST_OUTPUTS = 50
_MOST_CYCLES = 30_000  # over the range of the input
_FEWEST_CYCLES = 2
_STEPS_PER_CYCLE = 6
_BINS_PER_CYCLE = 8  # of the shortest period; rounding the inputs to them costs its peak a twentieth
_TREND_DEGREE = 3


def likely_period(x: np.ndarray, Y: np.ndarray) -> float:
    """The highest peak of the periodogram of Y [N, P] over x [N], once a cubic trend is removed. NaN is skipped."""
    extent, distinct = float(np.ptp(x)), len(np.unique(x))
    if distinct <= 2 * (_TREND_DEGREE + 1):
        return extent or 1.0
    t, most = (x - x.min()) / extent, min(distinct // 2, _MOST_CYCLES)
    num_bins, trend = fft.next_fast_len(_BINS_PER_CYCLE * most), np.vander(2 * t - 1, _TREND_DEGREE + 1)
    bins, steps = np.rint(t * num_bins).astype(int), np.arange(*np.multiply([_FEWEST_CYCLES, most], _STEPS_PER_CYCLE))
    power = np.zeros(len(steps))
    for y in Y.T[:_MOST_OUTPUTS]:
        seen = ~np.isnan(y)
        residuals = y[seen] - trend[seen] @ np.linalg.lstsq(trend[seen], y[seen], rcond=None)[0]
        power += np.abs(fft.rfft(np.bincount(bins[seen], residuals, 1), _STEPS_PER_CYCLE * num_bins)[steps]) ** 2
    return float(extent * _STEPS_PER_CYCLE / steps[power.argmax()])
