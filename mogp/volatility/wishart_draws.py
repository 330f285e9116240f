"""Posterior draws of a Wishart process whose levels move: Σ(x) = W(x)ᵀ diag(σ_f²(x)) W(x) + diag(σ_y²(x)).

Each weight is a constant plus a Gaussian process on knots. Each log level, of a node or of an asset's noise, is a
constant plus two Matérn-1/2 processes over the rows: one that all levels share, and one of its own. Each day also has a
scale of its own, which gives heavy tails.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.linalg

from mogp.volatility.matrices import Factored

_JITTER = 1e-6


@dataclass(frozen=True, eq=False)
class KnotFeatures:
    """φ(x) = [1, L⁻¹ k(Z, x)] for a GPflow kernel scaled to variance 1, with L Lᵀ = k(Z, Z)."""

    kernel: Any
    knots: np.ndarray  # Z [M, D]

    @cached_property
    def _parts(self) -> tuple[float, np.ndarray]:
        K = np.asarray(self.kernel(self.knots))
        scale = K.diagonal().mean()
        return scale, np.linalg.cholesky(K / scale + _JITTER * np.eye(len(K)))

    def __call__(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """φ [N, 1 + M], and the variance [N] that the knots leave out."""
        scale, root = self._parts
        features = scipy.linalg.solve_triangular(root, np.asarray(self.kernel(self.knots, X)) / scale, lower=True).T
        residual = np.asarray(self.kernel(X, full_cov=False)) / scale - np.square(features).sum(1)
        return np.column_stack([np.ones(len(X)), features]), np.maximum(residual, 0.0)


@dataclass(frozen=True, eq=False)
class WishartDraws:
    """S draws. The J = Q + P levels are the nodes' and then the noises'. The shared process comes before theirs."""

    features: KnotFeatures
    coefficients: np.ndarray  # [S, Q, 1 + M, P]
    amplitudes: np.ndarray  # [Q]: the variance of the weights' processes
    means: np.ndarray  # [S, J]: of the log levels
    processes: np.ndarray  # [S, T, 1 + J], from the row numbered `first_row`
    first_row: int
    variances: np.ndarray  # [1 + J]: of the processes
    memories: np.ndarray  # [1 + J]: their correlations from row to row
    day_variance: float  # of the log of a day's own scale

    def weights(self, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """[N, S, Q, P]"""
        features, residual = self.features(X)
        weights = np.tensordot(features, self.coefficients, (1, 2))
        return weights + np.sqrt(np.outer(residual, self.amplitudes))[:, None, :, None] * rng.normal(size=weights.shape)

    def propagated(self, processes: np.ndarray, num_rows: Any, rng: np.random.Generator) -> np.ndarray:
        """Draws of the processes [..., 1 + J], so many rows away from these values."""
        kept = self.memories**num_rows
        return kept * processes + np.sqrt(self.variances * (1 - kept**2)) * rng.normal(size=processes.shape)

    def processes_at(self, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """[N, S, 1 + J]. Outside the fitted rows, each row is drawn on its own."""
        rows = np.round(X[:, 0]) - self.first_row
        nearest = rows.clip(0, self.processes.shape[1] - 1)
        starts = self.processes[:, nearest.astype(int)].swapaxes(0, 1)
        return self.propagated(starts, abs(rows - nearest)[:, None, None], rng)

    def at(self, X: np.ndarray, rng: np.random.Generator) -> Factored:
        """Σ [N, S], averaged over the day's own scale."""
        levels = self.means + self.day_variance / 2 + shared_plus_specific(self.processes_at(X, rng))
        return covariances(self.weights(X, rng), levels)


def shared_plus_specific(processes: np.ndarray) -> np.ndarray:
    return processes[..., :1] + processes[..., 1:]


def covariances(weights: np.ndarray, levels: np.ndarray) -> Factored:
    """From weights [..., Q, P] and log levels [..., Q + P]."""
    Q = weights.shape[-2]
    return Factored(weights * np.exp(levels[..., :Q, None] / 2), np.exp(levels[..., Q:]))
