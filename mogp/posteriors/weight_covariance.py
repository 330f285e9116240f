"""The posterior covariance of a small table's weights between two sets of inputs."""

from itertools import combinations_with_replacement

import numpy as np

from mogp.inducing.prior import Features
from mogp.linalg import blocks, ops
from mogp.linalg.ops import Array


def pairs(count: int) -> list[tuple[int, int]]:
    return list(combinations_with_replacement(range(count), 2))


def varying_terms(features: Features) -> dict[int, int]:
    """The term of each node whose weights vary. They all share the one basis."""
    return {term.function: t for t, term in enumerate(features.prior.terms) if term.basis is not None}


class WeightCovariance:
    """Cov(w_ij(a), w_ik(b)) between two sets of inputs, from the coefficients' covariances [P, R, R]."""

    def __init__(self, covariances: Array, A: Features, B: Features) -> None:
        self._parts = [blocks.split_like(row, A.blocks) for row in blocks.split_like(covariances, A.blocks, 1)]
        self._varying, self._variances = varying_terms(A), np.exp(A.prior.log_variances)
        self.left, self._right = (
            [block if j in self._varying else block[:1] for j, block in enumerate(side.blocks)] for side in (A, B)
        )
        if self._varying:
            explained = ops.matmul(A.per_basis[0].values, B.per_basis[0].values, transpose_b=True)
            kernel = A.prior.bases[0].kernel
            self._residual = kernel.matrix(A.backend.array(A.X), None if A is B else B.X)[0] - explained

    def __call__(self, j: int, k: int) -> Array:
        """[P, A, B], with an axis of length one for a constant weight."""
        covariance = ops.matmul(ops.matmul(self.left[j], self._parts[j][k]), self._right[k], transpose_b=True)
        if j == k in self._varying:
            return covariance + self._residual * self._variances[self._varying[j]]
        return covariance
