"""A first guess at which cells are outliers, for the steps that come before Student-t noise can judge them."""

from dataclasses import replace
from itertools import islice

import numpy as np
import tensorflow as tf

from mogp.inference.search.network import Fitter
from mogp.inference.shared.observations import Observations
from mogp.inference.sparse.start import Structure, survey

_TRIMMED = 0.15  # at each end
_FENCE = 1.5  # widths of the trimmed range beyond it: about four standard deviations from a Gaussian's centre
_ROUNDS = 2
_SWEEPS = 10


def far_out(Y: np.ndarray) -> np.ndarray:
    """Where a value is far from most of its column. No value is, if most of the column is constant."""
    low, high = np.nanquantile(Y, [_TRIMMED, 1 - _TRIMMED], 0)
    width = high - low
    return (np.maximum(low - Y, Y - high) > _FENCE * width) & (width > 0)


def without_outliers(
    X: np.ndarray, Y: np.ndarray, structure: Structure, tolerance: float, rng: np.random.Generator
) -> np.ndarray:
    """A table for the variational start, whose Gaussian noise would otherwise swell until it hid the signal."""
    suspect, fitted = far_out(Y), np.nanmedian(Y, 0)
    for _ in range(_ROUNDS):
        data = Observations.group(X, np.where(suspect, fitted, Y))
        fitter = Fitter(data, survey(data, structure.mean_kernel, rng), tolerance, rng)
        *_, state = islice(fitter.inducing(replace(structure, varying=(), mean_process=True)), _SWEEPS)
        fitted = tf.matmul(state.weights.features.blocks[0], state.weights.means, transpose_b=True).numpy()
        fitted = fitted[:, np.argsort(data.order)]
        suspect = far_out(Y - fitted)
    return np.where(suspect, fitted, Y)
