"""The weights' half of a sweep on a small table, where each output's errors are correlated across rows."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from mogp.inducing.prior import Features
from mogp.inference.dense.precisions import Precisions
from mogp.linalg import blocks, ops
from mogp.linalg.batched import inverse
from mogp.linalg.ops import add_diagonal
from mogp.posteriors.weight_covariance import pairs, varying_terms


class Coupling(NamedTuple):
    """What the weights are fitted against."""

    precision: np.ndarray  # Λ_i [P, N, N], the inverse covariance of output i's mean process and noise
    targets: np.ndarray  # Λ_i y_i [P, N]
    mean: np.ndarray  # E f̂ [Q, N]
    second: list[list[np.ndarray]]  # E f̂_j f̂_kᵀ [N, N]

    @classmethod
    def of_known_nodes(cls, Y: np.ndarray, outputs: Precisions, nodes: np.ndarray) -> "Coupling":
        return cls(outputs.matrices, outputs.times(Y), nodes, [[np.outer(a, b) for b in nodes] for a in nodes])

    def weight_precision(self) -> np.ndarray:
        """The mean precision with which one cell measures each node's weight [Q]."""
        diagonals = ops.diagonal(self.precision)
        return np.array([np.mean(diagonals * ops.diagonal(row[j])) for j, row in enumerate(self.second)])


def _assemble(upper: dict[tuple[int, int], np.ndarray], count: int) -> np.ndarray:
    """A symmetric matrix, or a batch of them, from the blocks on and above the diagonal."""
    rows = [[upper[j, k] if j <= k else ops.transpose(upper[k, j]) for k in range(count)] for j in range(count)]
    return np.concatenate([np.concatenate(row, -1) for row in rows], -2)


class DenseWeightUpdate:
    """q(v_i) has precision I + A_i and linear term b_i, with A_i[j, k] = Φ_jᵀ (Λ_i ∘ E f̂_j f̂_kᵀ) Φ_k.

    Up to terms without the weights' prior, and with R_j the Nyström residual of node j's weights,
        2 ELBO = Σ_i [b_iᵀ (I + A_i)⁻¹ b_i - log|I + A_i| - Σ_j tr((Λ_i ∘ E f̂_j f̂_jᵀ) R_j)].
    Costs O(P Q N² R).
    """

    @ops.host_work()
    def __init__(self, features: Features, coupling: Coupling) -> None:
        self.features, self.coupling = features, coupling
        Phi, Q = features.blocks, len(features.blocks)
        self._varying, variances = varying_terms(features), np.exp(features.prior.log_variances)
        self._products: dict[tuple[int, int], np.ndarray] = {}  # (Λ_i ∘ E_jk) Φ_k [P, N, M_k]
        self._totals: dict[int, np.ndarray] = {}  # Σ_i Λ_i ∘ E_jj
        for j, k in pairs(Q):
            coupled = coupling.precision * coupling.second[j][k]
            self._products[j, k] = ops.matmul(coupled, Phi[k])
            if j < k:
                self._products[k, j] = ops.matmul(coupled, Phi[j], transpose_a=True)
            elif j in self._varying:
                self._totals[j] = ops.total(coupled, 0)
        gram = _assemble({(j, k): ops.matmul(Phi[j], self._products[j, k], transpose_a=True) for j, k in pairs(Q)}, Q)
        self.precisions = add_diagonal(gram, 1.0)
        self.covariances, self.log_determinants = inverse(self.precisions)
        self._weighted = [coupling.targets * mean for mean in coupling.mean]
        target = ops.concat(
            [ops.matmul(weighted, block) for weighted, block in zip(self._weighted, Phi, strict=True)], 1
        )
        self.means = ops.matvec(self.covariances, target)

        self.value = 0.5 * float(ops.total(self.means * target) - ops.total(self.log_determinants))
        self.value += features.prior.log_prior()[0]
        if self._varying:
            self._K, self._pullback = features.prior.bases[0].kernel.matrix(features.X)
            values = features.per_basis[0].values
            residual = self._K - ops.matmul(values, values, transpose_b=True)
            self._cost = sum(self._totals[j] * variances[t] for j, t in self._varying.items())
            self.value -= 0.5 * float(ops.total(self._cost * residual))

    @property
    def parameters(self) -> np.ndarray:
        return self.features.prior.parameters

    def moved(self, parameters: np.ndarray) -> "DenseWeightUpdate":
        return DenseWeightUpdate(self.features.at(parameters), self.coupling)

    @cached_property
    @ops.host_work()
    def slope(self) -> tuple[np.ndarray, np.ndarray]:
        Phi, prior = self.features.blocks, self.features.prior
        second = self.covariances + self.means[:, :, None] * self.means[:, None]
        parts = [blocks.split_like(row, Phi) for row in blocks.split_like(second, Phi, 1)]
        by_blocks = []
        for j, (weighted, means) in enumerate(zip(self._weighted, blocks.split_like(self.means, Phi), strict=True)):
            pulled = sum(ops.matmul(self._products[j, k], parts[k][j]) for k in range(len(Phi)))
            by_blocks.append(ops.matmul(weighted, means, transpose_a=True) - ops.total(pulled, 0))
        # The residual's cost is tr(Ψ_j (a_j² K - Φ_j Φ_jᵀ)) / 2, over the varying columns of Φ_j.
        direct = np.zeros(len(prior.parameters))
        for j, t in self._varying.items():
            variance, values = np.exp(prior.log_variances[t]), self.features.per_basis[0].values
            by_blocks[j][:, -values.shape[1] :] += ops.matmul(self._totals[j], values) * np.sqrt(variance)
            direct[t] = -0.5 * variance * float(ops.total(self._totals[j] * self._K))
        if self._varying:
            direct[len(prior.terms) :] = -0.5 * self._pullback(self._cost)
        mean_squares = np.square(self.means).sum(0)
        return self.features.gradient(by_blocks, np.zeros(self.features.residual.shape), mean_squares, direct)
