"""The evidence and the leave-one-out scores of exact regression, with their gradients.

With C = K + σ² I, α = C⁻¹ y and q = diag C⁻¹, leaving out row i gives the error α_i / q_i and the variance 1 / q_i.
Each gradient is Σ G ∘ dC for one matrix G, which the kernel pulls back. As dC is symmetric, G is kept as a lower
triangle with its off-diagonal entries doubled. The evidence costs N³ operations, and a leave-one-out score 2 N³.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, solve_triangular

from mogp.inference.exact.tasks import WHOLE_UP_TO, Block, sampled
from mogp.inference.tuning.problem import Score
from mogp.inference.tuning.space import Kernels
from mogp.kernels.gpflow_kernel import GPflowKernel
from mogp.linalg import dense

_PROBES = 8


def noise_variance(noise: GPflowKernel) -> tuple[float, np.ndarray]:
    """σ², and its gradient by the parameters of the white kernel that holds it."""
    variances, pullback = noise.diagonal(noise.centre[None])
    return float(variances[0]), pullback(np.ones(1))


def information(signal: GPflowKernel, variance: float, X: np.ndarray) -> tuple[np.ndarray, float]:
    """The diagonal of Fisher's information, ½ E (uᵀ dC v)² for u, v ~ N(0, C⁻¹), by the kernel's parameters and σ²."""
    K, pullback = signal.matrix(X)
    normal = np.random.default_rng(0).standard_normal((len(X), 2 * _PROBES))
    us, vs = np.split(solve_triangular(dense.cholesky(K, variance), normal, lower=True, trans=1).T, 2)
    by_signal = [pullback(np.outer(u, v)) for u, v in zip(us, vs, strict=True)]
    return 0.5 * np.mean(np.square(by_signal), 0), 0.5 * float(np.mean(np.square((us * vs).sum(1))))


class _Part(NamedTuple):
    value: float
    log_evidence: float
    gradient: np.ndarray | None  # G, with its diagonal doubled too


def _evidence(factor: np.ndarray, alpha: np.ndarray, value: float, with_gradient: bool) -> _Part:
    """G = ½ (α αᵀ - C⁻¹)"""
    if not with_gradient:
        return _Part(value, value, None)
    inverse = dense.lower_inverse(factor)
    return _Part(value, value, blas.dsyrk(1.0, alpha, -alpha.shape[1], inverse, lower=True, overwrite_c=True))


def _left_out(factor: np.ndarray, alpha: np.ndarray, log_evidence: float, squared: bool, with_gradient: bool) -> _Part:
    """G = -C⁻¹ (∂L/∂α) αᵀ - C⁻¹ diag(∂L/∂q) C⁻¹, for L the log probability or minus half the squared error."""
    lower = dense.lower_inverse(factor)
    q = lower.diagonal()[:, None].copy()
    errors = alpha / q
    if squared:
        value, by_alpha, by_q = -0.5 * np.sum(errors**2), -errors / q, (errors**2 / q).sum(1)
    else:
        value = 0.5 * np.sum(np.log(q / (2 * np.pi)) - alpha * errors)
        by_alpha, by_q = -errors, 0.5 * (1 / q + errors**2).sum(1)
    if not with_gradient:
        return _Part(value, log_evidence, None)
    inverse = dense.mirrored(lower)
    pulled = blas.dgemm(1.0, inverse, by_alpha)
    inverse *= np.sqrt(by_q)
    G = blas.dsyrk(-2.0, inverse, 0.0, lower, lower=True, overwrite_c=True)
    return _Part(value, log_evidence, blas.dsyr2k(-1.0, pulled, alpha, 1.0, G, lower=True, overwrite_c=True))


@dataclass(frozen=True)
class ExactObjective:
    """Summed over the tasks. The squared error S of n cells is scored as -(n / 2) log(S / n), to be in nats."""

    blocks: list[Block]
    kind: str = "evidence"  # or "loo", or "loo_squared"

    def __call__(self, kernels: Kernels, with_gradient: bool) -> Score:
        (signal, noise), value, log_evidence = kernels, 0.0, 0.0
        (variance, by_variance), gradient = noise_variance(noise), np.zeros(sum(len(k.parameters) for k in kernels))
        for X, Y, _, _ in self.blocks:
            K, pullback = signal.matrix(X)
            factor = dense.cholesky(K, variance)
            alpha = dense.solve(factor, Y)
            own = -0.5 * (np.sum(Y * alpha) + Y.shape[1] * dense.log_determinant(factor) + Y.size * np.log(2 * np.pi))
            if self.kind == "evidence":
                part = _evidence(factor, alpha, own, with_gradient)
            else:
                part = _left_out(factor, alpha, own, self.kind == "loo_squared", with_gradient)
            value, log_evidence = value + part.value, log_evidence + part.log_evidence
            if (G := part.gradient) is not None:
                G[np.diag_indices_from(G)] *= 0.5
                gradient += np.concatenate([pullback(G.T), G.trace() * by_variance])
        if self.kind == "loo_squared":
            count, squares = sum(block.Y.size for block in self.blocks), -2 * value + 1e-300
            value, gradient = -0.5 * count * np.log(squares / count), gradient * count / squares
        return Score(float(value), gradient, float(log_evidence))

    @cached_property
    def _samples(self) -> list[Block]:
        return [sampled(block) for block in self.blocks]

    def smaller(self) -> "ExactObjective | None":
        is_small = all(len(block.X) <= WHOLE_UP_TO for block in self.blocks)
        return None if is_small else ExactObjective(self._samples, self.kind)

    def samples(self) -> list[np.ndarray]:
        return [block.X for block in self._samples]

    def curvature(self, kernels: Kernels) -> np.ndarray:
        """From one block's sample. A kernel's information grows more slowly with the rows than the noise's."""
        (signal, noise), block = kernels, max(self._samples, key=lambda own: own.Y.size)
        (variance, by_variance), cells = noise_variance(noise), sum(own.Y.size for own in self.blocks)
        by_signal, by_noise = information(signal, variance, block.X)
        copies = sum(own.Y.size for own in self._samples) / len(block.X)
        growth = cells / (copies * len(block.X))
        return copies * np.concatenate([by_signal * np.sqrt(growth), by_noise * growth * by_variance**2])

    def error_scale(self, kernels: Kernels) -> float:
        """The factor on the covariance at which the leave-one-out variances match the errors, on average."""
        signal, noise = kernels
        total = 0.0
        for X, Y, _, _ in self.blocks:
            factor = dense.cholesky(signal.matrix(X)[0], noise_variance(noise)[0])
            alpha = dense.solve(factor, Y)
            total += np.sum(alpha**2 / dense.lower_inverse(factor).diagonal()[:, None])
        return total / sum(block.Y.size for block in self.blocks)
