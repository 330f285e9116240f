"""The quantities whose chains are kept. W and f can be rotated, flipped and rescaled; these stay as they are."""

from dataclasses import dataclass
from typing import Self

import numpy as np

IDENTIFIED = ("signal", "noise_variance", "noise_covariance")
_MOST_CELLS = 200
_MOST_NOISE_CELLS = 50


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

    def noise(self, weights: np.ndarray, partners: np.ndarray, node_noise: np.ndarray, noise: np.ndarray) -> dict:
        """Entries of W diag(σ_f²) Wᵀ + diag(σ_y²), from the cells' weights [..., K, Q] and their partners'."""
        count = len(self.partners)
        weighted = weights[..., :count, :] * node_noise[..., None, :]
        entries = {"noise_variance": (weighted * weights[..., :count, :]).sum(-1) + noise[..., self.outputs[:count]]}
        if weights.shape[-1] and (self.partners != self.outputs[:count]).all():
            entries["noise_covariance"] = (weighted * partners).sum(-1)
        return entries
