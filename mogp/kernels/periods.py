"""Starting values for periods. The evidence has a narrow peak at each, which a climb from afar never finds."""

import numpy as np

_MOST_ROWS = 2000
_MOST_OUTPUTS = 50
_MOST_CYCLES = 1000  # over the range of the input
_FEWEST_CYCLES = 2
_STEPS_PER_CYCLE = 6
_TREND_DEGREE = 3
_FREQUENCIES_AT_ONCE = 500


def likely_periods(x: np.ndarray, Y: np.ndarray, count: int = 1) -> list[float]:
    """The highest peaks of the periodogram of Y [N, P] over x [N], once a cubic trend is removed. NaN is skipped."""
    extent, distinct = float(np.ptp(x)), len(np.unique(x))
    if distinct <= 2 * (_TREND_DEGREE + 1):
        return [extent or 1.0]
    rows = np.random.default_rng(0).permutation(len(x))[:_MOST_ROWS]
    t, residuals = (x[rows] - x.min()) / extent, np.zeros((len(rows), min(Y.shape[1], _MOST_OUTPUTS)))
    trend = np.vander(2 * t - 1, _TREND_DEGREE + 1)
    for y, residual in zip(Y[rows].T, residuals.T, strict=False):
        seen = ~np.isnan(y)
        residual[seen] = y[seen] - trend[seen] @ np.linalg.lstsq(trend[seen], y[seen], rcond=None)[0]
    cycles = np.arange(_FEWEST_CYCLES, min(distinct / 2, _MOST_CYCLES), 1 / _STEPS_PER_CYCLE)
    batches = np.split(cycles, range(_FREQUENCIES_AT_ONCE, len(cycles), _FREQUENCIES_AT_ONCE))
    angles = (2 * np.pi * np.outer(batch, t) for batch in batches)
    power = np.concatenate([((np.cos(a) @ residuals) ** 2 + (np.sin(a) @ residuals) ** 2).sum(1) for a in angles])
    padded = np.pad(power, 1)
    peaks = np.flatnonzero((power >= padded[:-2]) & (power >= padded[2:]))
    return (extent / cycles[peaks[np.argsort(-power[peaks])[:count]]]).tolist()
