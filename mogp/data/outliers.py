"""Values that lie far from the rest of their column."""

import numpy as np

_TRIMMED = 0.15  # at each end
_FENCE = 1.5  # widths of the trimmed range beyond it: about four standard deviations from a Gaussian's centre


def far_out(Y: np.ndarray) -> np.ndarray:
    """Where a value is far from most of its column. No value is, if most of the column is constant."""
    low, high = np.nanquantile(Y, [_TRIMMED, 1 - _TRIMMED], 0)
    width = high - low
    return (np.maximum(low - Y, Y - high) > _FENCE * width) & (width > 0)
