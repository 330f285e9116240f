"""The evidence and the leave-one-out scores of exact regression, with their gradients.

With C = K + σ² I, α = C⁻¹ y and q = diag C⁻¹, leaving out row i gives the error α_i / q_i and the variance 1 / q_i.
Each gradient is Σ G ∘ dC for one matrix G, which the kernel pulls back. As dC is symmetric, G is kept as one
triangle with its off-diagonal entries doubled. The evidence costs N³ operations, and a leave-one-out score 2 N³.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg import blas, solve_triangular

from mogp.inference.exact.blocks import OutputBlock, sample_rows
from mogp.inference.tuning.problem import ObjectiveValue
from mogp.inference.tuning.space import Kernels
from mogp.linalg import dense
from mogp.linalg.devices import current_backend

if TYPE_CHECKING:
    from mogp.kernels.gpflow_kernel import GPflowKernel

_PROBES = 8


def noise_variance(noise: "GPflowKernel") -> tuple[float, np.ndarray]:
    """σ², and its gradient by the parameters of the white kernel that holds it."""
    variances, pullback = noise.diagonal(noise.centre[None])
    return float(variances[0]), pullback(np.ones(1))


def information(signal: "GPflowKernel", variance: float, X: np.ndarray) -> tuple[np.ndarray, float]:
    """The diagonal of Fisher's information, ½ E (uᵀ dC v)² for u, v ~ N(0, C⁻¹), by the kernel's parameters and σ²."""
    K, pullback = signal.matrix(X)
    normal = np.random.default_rng(0).standard_normal((len(X), 2 * _PROBES))
    us, vs = np.split(solve_triangular(dense.cholesky(K, variance), normal, lower=True, trans=1).T, 2)
    by_signal = [pullback(np.outer(u, v)) for u, v in zip(us, vs, strict=True)]
    return 0.5 * np.mean(np.square(by_signal), 0), 0.5 * float(np.mean(np.square((us * vs).sum(1))))


def log_evidence(factor: np.ndarray, alpha: np.ndarray, Y: np.ndarray) -> float:
    """-½ (yᵀα + log|2πC|), summed over the columns of Y."""
    return -0.5 * float(np.sum(Y * alpha) + Y.shape[1] * dense.log_determinant(factor) + Y.size * np.log(2 * np.pi))


def _leave_one_out(
    factor: np.ndarray, alpha: np.ndarray, squared: bool, with_gradient: bool
) -> tuple[float, np.ndarray | None]:
    """L, the log probability or minus half the squared error; and G = -C⁻¹ (∂L/∂α) αᵀ - C⁻¹ diag(∂L/∂q) C⁻¹."""
    lower = dense.lower_inverse(factor)
    q = lower.diagonal()[:, None].copy()
    errors = alpha / q
    if squared:
        value, by_alpha, by_q = -0.5 * np.sum(errors**2), -errors / q, (errors**2 / q).sum(1)
    else:
        value = 0.5 * np.sum(np.log(q / (2 * np.pi)) - alpha * errors)
        by_alpha, by_q = -errors, 0.5 * (1 / q + errors**2).sum(1)
    if not with_gradient:
        return value, None
    inverse = dense.mirrored(lower)
    pulled = blas.dgemm(1.0, inverse, by_alpha)
    inverse *= np.sqrt(by_q)
    G = blas.dsyrk(-2.0, inverse, 0.0, lower, lower=True, overwrite_c=True)
    G = blas.dsyr2k(-1.0, pulled, alpha, 1.0, G, lower=True, overwrite_c=True)
    G[np.diag_indices_from(G)] *= 0.5
    return value, G.T


@dataclass(frozen=True)
class ExactObjective:
    """Summed over the outputs. The squared error S of n cells is scored as -(n / 2) log(S / n), to be in nats."""

    blocks: list[OutputBlock]
    kind: str = "evidence"  # or "loo", or "loo_squared"

    def __call__(self, kernels: Kernels, with_gradient: bool) -> ObjectiveValue:
        (signal, noise), value, evidence = kernels, 0.0, 0.0
        (variance, by_variance), gradient = noise_variance(noise), np.zeros(sum(len(k.parameters) for k in kernels))
        for X, Y, _ in self.blocks:
            K, pullback = signal.matrix(X)
            factor = dense.cholesky(current_backend().array(K), variance)
            alpha = np.asarray(dense.solve(factor, Y))
            evidence += (term := log_evidence(factor, alpha, Y))
            if self.kind == "evidence":
                G = dense.evidence_gradient(dense.lower_inverse(factor), alpha, Y.shape[1]) if with_gradient else None
            else:
                term, G = _leave_one_out(factor, alpha, self.kind == "loo_squared", with_gradient)
            value += term
            if G is not None:
                gradient += np.concatenate([pullback(G), G.trace() * by_variance])
        if self.kind == "loo_squared":
            count, squares = sum(block.Y.size for block in self.blocks), -2 * value + 1e-300
            value, gradient = -0.5 * count * np.log(squares / count), gradient * count / squares
        return ObjectiveValue(float(value), gradient, evidence)

    @cached_property
    def _samples(self) -> list[OutputBlock]:
        return [OutputBlock(X[rows], Y[rows], outputs) for X, Y, outputs in self.blocks for rows in [sample_rows(X)]]

    def subsampled(self) -> "ExactObjective":
        is_whole = all(len(sample.X) == len(block.X) for sample, block in zip(self._samples, self.blocks, strict=True))
        return self if is_whole else ExactObjective(self._samples, self.kind)

    def sampled_inputs(self) -> list[np.ndarray]:
        return [block.X for block in self._samples]

    def curvature(self, kernels: Kernels) -> np.ndarray:
        """From one block's sample. A kernel's information grows more slowly with the rows than the noise's."""
        (signal, noise), largest = kernels, max(self._samples, key=lambda block: block.Y.size)
        (variance, by_variance), cells = noise_variance(noise), sum(block.Y.size for block in self.blocks)
        by_signal, by_noise = information(signal, variance, largest.X)
        copies = sum(block.Y.size for block in self._samples) / len(largest.X)
        growth = cells / (copies * len(largest.X))
        return copies * np.concatenate([by_signal * np.sqrt(growth), by_noise * growth * by_variance**2])
