"""Predictions from the weights' posterior, as pure functions of arrays or tensors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mogp.inducing.prior import FeatureValues
from mogp.inference.sparse import reduction
from mogp.linalg import blocks, ops
from mogp.linalg.low_rank import LowRank
from mogp.linalg.ops import Array


def along(features: Sequence[Array], second: Array, directions: Sequence[Array]) -> Array:
    """uᵀ Φ_nᵀ E_n Φ_n u [N, K] for K directions u and the nodes' second moments E_n. Φ and u come in blocks."""
    rotated = ops.concat([(block @ own)[:, None] for block, own in zip(features, directions, strict=True)], 1)
    return ops.maximum(ops.dot(second @ rotated, rotated, 1), 0.0)


class WeightTensors(NamedTuple):
    means: Array  # [P, R]
    groups: list[tuple[Array, Array]]  # Uᵀ [R, R], and d [P_g, R] of the outputs that share it
    back: np.ndarray  # [P], the order that puts the groups' outputs back
    scales: Array  # [P]

    def ungroup(self, parts: list[Array]) -> Array:
        return parts[0] if len(parts) == 1 else np.concatenate(parts, 1).take(self.back, 1)

    def mean(self, features: FeatureValues) -> Array:
        """E W(x_n)ᵀ [N, J, P]."""
        return ops.stack(blocks.apply(features.blocks, self.means), 1)

    def spread(self, features: FeatureValues, second: Array) -> Array:
        """tr(Cov(w_i(x_n)) E_n) [N, P]: the variance that the weights' uncertainty adds."""
        own, parts = features.blocks, []
        for directions, variances in self.groups:
            sums = along(own, second, blocks.split_like(ops.transpose(directions), own, 0))
            parts.append(sums @ ops.transpose(variances))
        return self.ungroup(parts) + reduction.left_out(features, second)[:, None] * self.scales

    def mix(self, features: FeatureValues, mean: Array, roots: Array, fixed: float = 1.0) -> LowRank:
        """The exact moments of W f, for nodes f with a mean [N, Q] and the covariance rootsᵀ roots.

        The mean process, if there is one, is multiplied by `fixed`.
        """
        extra = [len(features.blocks) - mean.shape[1]]
        factors = ops.concat([ops.pad(mean, extra, fixed)[:, None], ops.pad(roots, extra)], 1)
        mixed = factors @ self.mean(features)
        return LowRank(mixed[:, 0], mixed[:, 1:], self.spread(features, ops.transpose(factors) @ factors))
