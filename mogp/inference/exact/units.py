"""Which outputs are too large or too small to share one kernel's variance with the others."""

import numpy as np

from mogp.inference.exact.blocks import sample_rows, split_blocks
from mogp.inference.shared.observations import Observations
from mogp.inference.shared.pilot import cut_tiles, fit_pilot
from mogp.kernels.stationary import Stationary
from mogp.linalg import dense

_ROUNDS = 3  # of fitting the kernel and the sizes in turn
_DIFFERENT = 1.5  # times the median size, or that many times smaller
_SIGNIFICANT = 15.0  # twice the log likelihood ratio, which chance gives one output in 10,000
_LEAST_NOISE = 1e-6  # as a share of the signal; with less, sizes would tell how smooth the outputs are


def _log_variances(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """log yᵀ C⁻¹ y / n of each output [P], under the covariance C of a pilot fit to them all."""
    tiles, found = cut_tiles(Observations.group(X, Y), np.random.default_rng(0)), np.empty(Y.shape[1])
    pilot = fit_pilot(tiles, Stationary.for_inputs(X, "Matern32"))
    for inputs, values, outputs in split_blocks(X, Y):
        rows = sample_rows(inputs)
        K = pilot.variance * pilot.kernel.matrix(inputs[rows])[0] + 1
        factor = dense.cholesky(K, pilot.noise + _LEAST_NOISE * pilot.variance)
        found[outputs] = np.log(np.mean(values[rows] * dense.solve(factor, values[rows]), 0))
    return found


def relative_sizes(X: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """[P]: each output's size over the median one's, or 1 where the data allow them to be equal.

    Sizes are fitted by maximum likelihood. A plain spread would be small for a task that covers only a short range.
    """
    sizes, varying = np.ones(deviations.shape[1]), np.nanmax(deviations, 0) > np.nanmin(deviations, 0)
    Y = deviations[:, varying]
    logs, freedom = np.log(np.nanmean(np.square(Y), 0)), np.count_nonzero(~np.isnan(Y), 0) - 1
    for _ in range(_ROUNDS if len(logs) > 1 else 0):
        steps = _log_variances(X, Y * np.exp(-logs / 2))
        logs += steps - np.median(steps)
        excess = logs - np.median(logs)
        is_other = (np.abs(excess) > 2 * np.log(_DIFFERENT)) & (freedom * (np.expm1(excess) - excess) > _SIGNIFICANT)
        sizes[varying] = np.exp(is_other * excess / 2)
        if not is_other.any():
            break
    return sizes
