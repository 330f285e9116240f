"""Titsias's bound on the evidence, through inducing points. It takes N M² time, in chunks of rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from mogp.inducing.basis import Basis, BasisFeatures
from mogp.inference.exact.objectives import ExactObjective, noise_variance
from mogp.inference.exact.tasks import Block
from mogp.inference.tuning.problem import Score
from mogp.inference.tuning.space import Kernels
from mogp.kernels.gpflow_kernel import GPflowKernel
from mogp.linalg import dense
from mogp.linalg.batched import tensor
from mogp.posteriors.base import CHUNK_VALUES

_FEWEST_ROWS_PER_POINT = 4  # in a chunk, or the M³ of its pullback would dominate


class Solved(NamedTuple):
    """One block's q(v) = N(mean, B⁻¹), for f = Φ v and B = I + ΦᵀΦ / σ²."""

    mean: np.ndarray  # [M, p]
    factor: np.ndarray  # of B
    bound: float
    by_noise: float  # the bound's derivative by σ², without the term in B⁻¹


def _chunks(basis: Basis, block: Block) -> Iterator[tuple[BasisFeatures, np.ndarray]]:
    M = len(basis.points)
    size = max(CHUNK_VALUES // M, _FEWEST_ROWS_PER_POINT * M)
    for start in range(0, len(block.X), size):
        yield basis.features(block.X[start : start + size]), block.Y[start : start + size]


def solve_block(basis: Basis, block: Block, variance: float) -> Solved:
    (n, p), M = block.Y.shape, len(basis.points)
    gram, projected, left_out = np.zeros((M, M)), np.zeros((M, p)), 0.0
    for (values, residual, _), Y in _chunks(basis, block):
        features = np.asarray(values)
        gram += features.T @ features
        projected += features.T @ Y
        left_out += p * float(np.sum(residual))
    factor = dense.cholesky(gram / variance, 1.0)
    mean = dense.solve(factor, projected / variance)
    misfit = (np.sum(block.Y**2) - np.sum(projected * mean) + left_out) / variance
    bound = -0.5 * (n * p * np.log(2 * np.pi * variance) + p * dense.log_determinant(factor) + misfit)
    return Solved(mean, factor, float(bound), float(misfit - np.sum(mean**2) + p * (M - n)) / (2 * variance))


@dataclass(frozen=True)
class SparseObjective:
    exact: ExactObjective
    points: np.ndarray  # Z [M, D]

    @classmethod
    def placed(cls, exact: ExactObjective, signal: GPflowKernel, shuffled: np.ndarray, count: int) -> Self:
        """With the rows that explain most of this kernel's variance as inducing points; fewer if they explain all."""
        return cls(exact, Basis.select(signal, shuffled, 0.0, count, count).points)

    def __call__(self, kernels: Kernels, with_gradient: bool) -> Score:
        signal, noise = kernels
        basis, (variance, by_variance) = Basis(signal, self.points), noise_variance(noise)
        value, by_signal, by_noise = 0.0, np.zeros_like(signal.parameters), 0.0
        for block in self.exact.blocks:
            mean, factor, bound, slope = solve_block(basis, block, variance)
            value, p = value + bound, block.Y.shape[1]
            if with_gradient:
                covariance = dense.mirrored(dense.lower_inverse(factor))
                by_noise += slope - p * covariance.trace() / (2 * variance)
                for (values, _, pullback), Y in _chunks(basis, block):
                    features = np.asarray(values)
                    by_features = ((Y - features @ mean) @ mean.T - features @ (p * covariance)) / variance
                    by_signal += pullback(tensor(by_features), tensor(np.full(len(Y), -0.5 * p / variance)))
        return Score(value, np.concatenate([by_signal, by_noise * by_variance]), value)

    def smaller(self) -> ExactObjective:
        return self.exact.smaller() or self.exact

    def samples(self) -> list[np.ndarray]:
        return self.exact.samples()

    def curvature(self, kernels: Kernels) -> np.ndarray:
        return self.exact.curvature(kernels)
