"""The ELBO of a small table with the optimal q(f̂) put in. The variational fit and the sampler both use it.

Output i is y_i = Σ_j w_ij ∘ f̂_j + e_i, with the nodes f̂ ~ N(0, K) and the mean process and noise e_i ~ N(0, Λ_i⁻¹).
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from mogp.inference.dense.precisions import Precisions
from mogp.linalg import dense


class WeightMoments(NamedTuple):
    mean: np.ndarray  # E w_ij [Q, P, N], or [Q, P, 1] if no weight varies
    covariances: dict[tuple[int, int], np.ndarray]  # Cov(w_ij, w_ik) [P or 1, N or 1, N or 1], for j ≤ k where not zero

    @property
    def are_constant(self) -> bool:
        return self.mean.shape[2] == 1


def node_system(
    Y: np.ndarray, weights: WeightMoments, outputs: Precisions, nodes: Precisions
) -> tuple[np.ndarray, np.ndarray]:
    """q(f̂)'s precision A [Q N, Q N], with A_jk = K⁻¹_jk + Σ_i Λ_i ∘ E w_ij w_ikᵀ; and b_j = Σ_i E w_ij ∘ Λ_i y_i."""
    W, Lambda, (Q, N) = weights.mean, outputs.matrices, nodes.matrices.shape[:2]
    A = np.empty((Q, N, Q, N))
    for j in range(Q):
        if weights.are_constant:
            A[j, :, j:] = np.tensordot(W[j, :, 0] * W[j:, :, 0], Lambda, 1).transpose(1, 0, 2)
        else:
            A[j, :, j:] = np.einsum("pnm,kpm->nkm", Lambda * W[j, :, :, None], W[j:])
        A[j, :, j] += nodes.matrices[j]
        for k in range(j, Q):
            if (j, k) in weights.covariances:
                A[j, :, k] += np.einsum("pnm,pnm->nm", Lambda, weights.covariances[j, k])
            if k > j:
                A[k, :, j] = A[j, :, k].T
    return A.reshape(Q * N, -1), (W * outputs.times(Y)).sum(1).ravel()


class CollapsedELBO:
    """q(f̂) = N(A⁻¹ b, A⁻¹). Apart from KL(q(W) ‖ p(W)),

        -2 ELBO = Σ_i (y_iᵀ Λ_i y_i + log|2π Λ_i⁻¹|) - bᵀ A⁻¹ b + log|A| + log|K|.

    For known weights this is their exact log likelihood. Y is [P, N], with zeros in the gaps.
    """

    def __init__(self, Y: np.ndarray, weights: WeightMoments, outputs: Precisions, nodes: Precisions) -> None:
        self.Y, self.weights, self.outputs, self.nodes = Y, weights, outputs, nodes
        A, b = node_system(Y, weights, outputs, nodes)
        try:
            self.factor = dense.cholesky(A, 0.0)
        except np.linalg.LinAlgError:  # a step too far, from which the caller backs off
            self.factor = A * np.nan
        self._log_determinant = dense.log_determinant(self.factor)
        self.mean = dense.solve(self.factor, b).reshape(len(weights.mean), -1)
        misfit = np.vdot(Y, outputs.times(Y)) - self.mean.ravel() @ b
        log_determinants = outputs.log_determinant + self._log_determinant + nodes.log_determinant
        self.value = -0.5 * float(misfit + log_determinants + outputs.processes.seen.sum() * np.log(2 * np.pi))

    @cached_property
    def covariance(self) -> np.ndarray:
        return dense.mirrored(dense.lower_inverse(self.factor.copy("F"))).T

    @cached_property
    def errors(self) -> np.ndarray:
        """E (y - W f̂) [P, N]."""
        return self.Y - (self.weights.mean * self.mean[:, None]).sum(0)

    def second_moment(self, j: int, k: int) -> np.ndarray:
        """E f̂_j f̂_kᵀ."""
        return self.covariance.reshape(2 * self.mean.shape)[j, :, k] + self.mean[j, :, None] * self.mean[k]

    @cached_property
    def node_squares(self) -> np.ndarray:
        """E f̂_j f̂_jᵀ [Q, N, N]."""
        return np.array([self.second_moment(j, j) for j in range(len(self.mean))])

    @property
    def node_divergence(self) -> float:
        """KL(q(f̂) ‖ p(f̂))."""
        trace = np.vdot(self.nodes.matrices, self.node_squares)
        return 0.5 * float(trace - self.mean.size + self.nodes.log_determinant + self._log_determinant)

    def release(self) -> None:
        """Frees what only `gradient` needs, which is most of the memory."""
        for name in ("covariance", "node_squares"):
            vars(self).pop(name, None)
        self.outputs.release()
        self.nodes.release()

    def gradient(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """By the weights' means, by the mean processes' parameters, and by the nodes'."""
        (W, covariances), Lambda, errors = self.weights, self.outputs.matrices, self.errors
        blocks, Q = self.covariance.reshape(2 * self.mean.shape), len(W)
        by_W = self.mean[:, None] * self.outputs.times(errors)
        squares = errors[:, :, None] * errors[:, None]  # E r rᵀ of the errors r, once the covariances are added
        if self.weights.are_constant:
            w, pairs = W[..., 0], blocks.transpose(0, 2, 1, 3).reshape(Q * Q, -1)
            traces = (pairs @ Lambda.reshape(len(Lambda), -1).T).reshape(Q, Q, -1)
            by_W = (by_W.sum(2) - (traces * w).sum(1))[..., None]
            squares += ((w[:, None] * w).reshape(Q * Q, -1).T @ pairs).reshape(squares.shape)
        else:
            for j, row in enumerate(blocks):
                through = np.einsum("nkm,kpm->pnm", row, W)
                by_W[j] -= np.einsum("pnm,pnm->pn", Lambda, through)
                squares += through * W[j, :, :, None]
        for (j, k), covariance in covariances.items():
            term = covariance * self.second_moment(j, k)
            squares += term if j == k else term + term.swapaxes(1, 2)
        return by_W, self.outputs.gradient(squares), self.nodes.gradient(self.node_squares.copy())
