"""Leave-one-out predictions of an exact Gaussian model, from its posterior at the training rows.

If a row has noise covariance R, and its signal the posterior N(m, S), then with C the covariance of all cells, the
row's block of C⁻¹ is R⁻¹ - R⁻¹ S R⁻¹ and its part of C⁻¹ y is R⁻¹ (y - m). Both R and S are low rank plus diagonal,
so this takes O(N P Q²).
"""

import numpy as np

from mogp.linalg.low_rank import LowRank
from mogp.posteriors.base import Posterior, chunks


def leave_out(posterior: Posterior, X: np.ndarray, Y: np.ndarray, whole_rows: bool) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance [N, P] of each observed cell, given all other cells or all other rows."""
    mean, variance = np.empty((2, *Y.shape))
    for rows in chunks(len(X), posterior.row_cost):
        signal = posterior.rows(X[rows], np.full(len(X[rows]), -1), False)
        mean[rows], variance[rows] = _cavity(signal, posterior.noise_covariance(X[rows]), Y[rows], whole_rows)
    return np.where(np.isnan(Y), np.nan, mean), np.where(np.isnan(Y), np.nan, variance)


def _cavity(signal: LowRank, noise: LowRank, Y: np.ndarray, whole_rows: bool) -> tuple[np.ndarray, np.ndarray]:
    (m, L, s), (_, shared, independent) = map(np.asarray, signal), map(np.asarray, noise)
    precision = ~np.isnan(Y) / independent
    weighted = shared * precision[:, None]
    information = np.eye(shared.shape[1]) + weighted @ shared.swapaxes(1, 2)
    explained = np.linalg.solve(np.linalg.cholesky(information), weighted)

    def whitened(vectors: np.ndarray) -> np.ndarray:
        """[N, K, P] times R⁻¹, over each row's observed cells."""
        return vectors * precision[:, None] - vectors @ explained.swapaxes(1, 2) @ explained

    alpha, pulls = whitened(np.nan_to_num(Y - m)[:, None]), whitened(L)
    if whole_rows and L.shape[1]:  # outputs without loadings are independent, and a row is no more than its cells
        widened = np.linalg.solve(np.eye(L.shape[1]) - pulls @ L.swapaxes(1, 2), L)
        return m - (alpha @ L.swapaxes(1, 2) @ widened)[:, 0], (L * widened).sum(1) + np.asarray(noise.variance())
    diagonal = precision - np.square(explained).sum(1)
    variance = 1 / np.where(np.isnan(Y), 1.0, diagonal - np.square(pulls).sum(1) - s * diagonal**2)
    return Y - alpha[:, 0] * variance, variance
