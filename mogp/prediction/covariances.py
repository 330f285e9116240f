"""Covariance matrices between chosen outputs, in their units, at a cost that the other outputs hardly raise."""

from functools import partial
from typing import Literal

import numpy as np

from mogp.linalg.low_rank import LowRank
from mogp.linalg.threads import for_each
from mogp.posteriors.base import PASSES, Posterior, chunks
from mogp.posteriors.mixture import Mixture
from mogp.prediction.kinds import HERMITE
from mogp.prediction.scaling import Scaling
from mogp.support.checks import fits_memory

Part = Literal["signal", "noise"]


def allocate(shape: tuple[int, ...], what: str, mend: str) -> np.ndarray:
    """Zeros, unless they would pass the limit on one result."""
    fits_memory(f"{what} of shape {shape}", np.prod(shape, dtype=float), mend)
    return np.zeros(shape)


def zero_matrices(num_rows: int, num_outputs: int) -> np.ndarray:
    mend = "Choose some with outputs=, or pass fewer rows at a time."
    return allocate((num_rows, num_outputs, num_outputs), "Covariances", mend)


def restricted(posterior: Posterior, scaling: Scaling, positions: np.ndarray) -> tuple[Posterior, Scaling, np.ndarray]:
    """A model cut down to little more than the outputs at `positions`, if it can be, and where they are in it."""
    kept = np.union1d(positions, scaling.modelled[:1])  # a posterior needs an output that is modelled
    units = scaling.columns(kept)
    smaller = posterior.columns(scaling.places(kept[units.modelled])) if len(kept) < len(scaling.scale) else None
    return (posterior, scaling, positions) if smaller is None else (smaller, units, np.searchsorted(kept, positions))


def matrices(gaussian: LowRank, scaling: Scaling, positions: np.ndarray) -> np.ndarray:
    """[N, K, K] for the K outputs at `positions`, in their units, or those of their logarithms."""
    unique, repeats = np.unique(positions, return_inverse=True)
    (mean, loadings, diagonal), scale = scaling.widen_rows(gaussian).columns(unique), scaling.scale[unique]
    result = np.asarray(LowRank(mean, loadings * scale, diagonal * scale**2).covariance())
    return result if np.array_equal(unique, positions) else result[:, repeats][:, :, repeats]


def kind_covariances(scaling: Scaling, means: np.ndarray, covariances: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Between different outputs [N, K, K], from the moments of their Gaussians, and any `noise` that those leave out.

    Given a factor that makes up their correlation, two Gaussian values are independent. It is integrated out.
    """
    result, k, (nodes, weights) = np.empty(covariances.shape), np.arange(means.shape[1]), HERMITE
    for rows in chunks(len(result), PASSES * len(nodes) * len(k) ** 2):
        variance = covariances[rows, k, k][:, None]
        correlation = covariances[rows] / np.sqrt(np.maximum(variance * variance.swapaxes(1, 2), 1e-300))
        shared = np.minimum(np.abs(correlation), 1.0) * variance
        loadings = np.sqrt(shared) * np.where(k[:, None] < k, np.sign(correlation), 1.0)
        moved = means[rows, None] + nodes[:, None, None, None] * loadings
        given = scaling.moments(moved, np.broadcast_to(variance - shared + noise[rows, None], moved.shape))[0]
        given -= np.tensordot(weights, given, 1)
        result[rows] = np.tensordot(weights, given * given.swapaxes(2, 3), 1)
    return result


def part_matrices(
    part: Part, posterior: Posterior, scaling: Scaling, X: np.ndarray, positions: np.ndarray
) -> np.ndarray:
    """Those of the signal or of the noise, averaged over the draws of a sampled model."""
    result = zero_matrices(len(X), len(positions))

    def add(narrow: Posterior, units: Scaling, places: np.ndarray, rows: slice) -> None:
        at = narrow.signal_covariance if part == "signal" else narrow.noise_covariance
        result[rows] += matrices(at(narrow.query(X[rows])), units, places)

    for draw in map(posterior.part, posterior.draws) if isinstance(posterior, Mixture) else [posterior]:
        narrow, units, places = restricted(draw, scaling, positions)
        batches = chunks(len(X), max(narrow.row_cost, len(positions) ** 2))
        for_each(partial(add, narrow, units, places), batches, threaded=not narrow.is_compact)
    if isinstance(posterior, Mixture):
        result /= len(posterior.draws)
        if part == "noise" and posterior.has_tails:
            tails = np.zeros(len(scaling.scale))
            tails[scaling.modelled] = posterior.noise
            result += (positions[:, None] == positions) * (tails * scaling.scale**2)[positions]
    return result
