"""Where the optimisation of lengthscales starts."""

import numpy as np
from scipy.spatial.distance import cdist

from mogp.kernels.stationary import centre_and_spread

_LONG_STARTS = (0.25, 1.0)
_SHORT_START = 0.05
_RATIO = 5.0  # between one start and the next, at most
_SPACINGS = 3.0  # in the shortest start; at one, neighbouring rows would be nearly independent, and the gradient flat
_PROBES = 200  # rows whose nearest neighbour is looked for


def row_spacing(X: np.ndarray, spread: np.ndarray) -> float:
    """The median distance from a row to the nearest different one, per input and in units of `spread` [D]."""
    scaled = (X - X[0]) / np.where(spread > 0, spread, np.inf)
    distances = cdist(scaled[:: 1 + len(X) // _PROBES], scaled)
    nearest = np.where(distances > 0, distances, np.inf).min(1)
    return float(np.median(nearest) / np.sqrt(max(np.count_nonzero(spread), 1)))


def starting_lengthscales(*samples: np.ndarray) -> list[float]:
    """In standard deviations of the inputs, ascending from the spacing of the densest of these samples of rows.

    The evidence has an optimum for each scale in the data, and one with a long lengthscale takes the rest for noise.
    """
    spread = centre_and_spread(np.vstack(samples))[1]
    shortest = _SPACINGS * min(row_spacing(X, spread) for X in samples)
    if shortest > _SHORT_START / 2:
        return [_SHORT_START, *_LONG_STARTS]
    count = int(np.ceil(np.log(_SHORT_START / shortest) / np.log(_RATIO)))
    return [*np.geomspace(shortest, _SHORT_START, count + 1), *_LONG_STARTS]
