"""A first guess at which cells are outliers, for the steps that come before Student-t noise can judge them."""

from dataclasses import replace
from itertools import islice

import numpy as np
import tensorflow as tf

from mogp.data.outliers import far_out
from mogp.inference.search.network import Fitter
from mogp.inference.shared.observations import Observations
from mogp.inference.sparse.start import Structure, survey

_ROUNDS = 2
_SWEEPS = 10


def without_outliers(
    X: np.ndarray, Y: np.ndarray, structure: Structure, tolerance: float, rng: np.random.Generator
) -> np.ndarray:
    """A table for the variational start, whose Gaussian noise would otherwise swell until it hid the signal."""
    suspect, fitted = far_out(Y), np.nanmedian(Y, 0)
    for _ in range(_ROUNDS):
        data = Observations.group(X, np.where(suspect, fitted, Y))
        fitter = Fitter(data, survey(data, structure.mean_kernel, rng), tolerance, rng)
        *_, state = islice(fitter.sparse(replace(structure, varying=(), mean_process=True)), _SWEEPS)
        fitted = tf.matmul(state.weights.features.blocks[0], state.weights.means, transpose_b=True).numpy()
        fitted = fitted[:, np.argsort(data.order)]
        suspect = far_out(Y - fitted)
    return np.where(suspect, fitted, Y)
