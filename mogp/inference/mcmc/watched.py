"""The quantities whose chains are kept. W and f can be rotated, flipped and rescaled; these stay as they are."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import tensorflow as tf

IDENTIFIED = ("signal", "noise_variance", "noise_covariance")
_MOST_CELLS = 200
_MOST_NOISE_CELLS = 50


def _row_sums(values: tf.Tensor) -> tf.Tensor:
    """Of a tensor or an array, as the same."""
    return (values @ np.ones((values.shape[1], 1)))[:, 0]


@dataclass(frozen=True)
class Watched:
    """A random sample of K cells. The first few are also paired with another output of their row."""

    rows: np.ndarray  # [K]
    outputs: np.ndarray  # [K], as the caller numbers them
    partners: np.ndarray  # [K or fewer]

    @classmethod
    def choose(cls, eligible: np.ndarray, rng: np.random.Generator) -> Self:
        """Among the cells where `eligible` [N, P] is true."""
        cells, P = np.flatnonzero(eligible), eligible.shape[1]
        rows, outputs = np.divmod(rng.choice(cells, min(len(cells), _MOST_CELLS), replace=False), P)
        paired = outputs[:_MOST_NOISE_CELLS]
        return cls(rows, outputs, (paired + rng.integers(1, max(P, 2), len(paired))) % P)

    def noise(self, weights: tf.Tensor, partners: tf.Tensor, node_noise: tf.Tensor, noise: tf.Tensor) -> dict:
        """Entries of W diag(σ_f²) Wᵀ + diag(σ_y²), from the cells' weights [K, Q], their partners', and σ_y² [K]."""
        count = len(self.partners)
        weighted = weights[:count] * node_noise
        entries = {"noise_variance": _row_sums(weighted * weights[:count]) + noise[:count]}
        if weights.shape[1] and (self.partners != self.outputs[:count]).all():
            entries["noise_covariance"] = _row_sums(weighted * partners)
        return entries
