"""Titsias's collapsed ELBO for one kernel, through inducing points. It takes N M² time, in chunks of rows."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mogp.inducing.basis import Basis, BasisFeatures
from mogp.inference.exact.blocks import OutputBlock
from mogp.inference.exact.objectives import ExactObjective, noise_variance
from mogp.inference.tuning.problem import ObjectiveValue
from mogp.inference.tuning.space import Kernels
from mogp.linalg import dense
from mogp.linalg.batched import tensor
from mogp.posteriors.base import CHUNK_VALUES

_FEWEST_ROWS_PER_POINT = 4  # in a chunk, or the M³ of its pullback would dominate


class CollapsedRegression(NamedTuple):
    """q(v) = N(mean, B⁻¹)."""

    mean: np.ndarray  # [M, p]
    factor: np.ndarray  # of B
    elbo: float
    by_noise: float  # the ELBO's derivative by σ², without the term in B⁻¹


def _chunks(basis: Basis, block: OutputBlock) -> Iterator[tuple[BasisFeatures, np.ndarray]]:
    M = len(basis.points)
    size = max(CHUNK_VALUES // M, _FEWEST_ROWS_PER_POINT * M)
    for start in range(0, len(block.X), size):
        yield basis.features(block.X[start : start + size]), block.Y[start : start + size]


def collapsed_elbo(basis: Basis, block: OutputBlock, variance: float) -> CollapsedRegression:
    """Summed over the block's outputs. With Φ = Kfu Luu⁻ᵀ, B = I + ΦᵀΦ / σ² and m = B⁻¹ Φᵀy / σ²,

    -2 ELBO = n log 2πσ² + log|B| + (yᵀy - yᵀΦ m + tr(Kff - Φ Φᵀ)) / σ².
    """
    (n, p), M = block.Y.shape, len(basis.points)
    gram, projected, trace = np.zeros((M, M)), np.zeros((M, p)), 0.0
    for (values, residual, _), Y in _chunks(basis, block):
        Phi = np.asarray(values)
        gram += Phi.T @ Phi
        projected += Phi.T @ Y
        trace += float(np.sum(residual))
    factor = dense.cholesky(gram / variance, 1.0)
    mean = dense.solve(factor, projected / variance)
    misfit = (np.sum(block.Y**2) - np.sum(projected * mean) + p * trace) / variance
    elbo = -0.5 * (n * p * np.log(2 * np.pi * variance) + p * dense.log_determinant(factor) + misfit)
    by_noise = float(misfit - np.sum(mean**2) + p * (M - n)) / (2 * variance)
    return CollapsedRegression(mean, factor, float(elbo), by_noise)


@dataclass(frozen=True)
class SparseObjective(ExactObjective):
    """Starts and step sizes still come from the exact evidence of a sample of the rows."""

    points: np.ndarray = field(kw_only=True)  # Z [M, D]

    def __call__(self, kernels: Kernels, with_gradient: bool) -> ObjectiveValue:
        signal, noise = kernels
        basis, (variance, by_variance) = Basis(signal, self.points), noise_variance(noise)
        value, by_signal, by_noise = 0.0, np.zeros_like(signal.parameters), 0.0
        for block in self.blocks:
            mean, factor, elbo, slope = collapsed_elbo(basis, block, variance)
            value, p = value + elbo, block.Y.shape[1]
            if with_gradient:
                covariance = dense.mirrored(dense.lower_inverse(factor))
                by_noise += slope - p * covariance.trace() / (2 * variance)
                for (values, _, pullback), Y in _chunks(basis, block):
                    Phi = np.asarray(values)
                    by_features = ((Y - Phi @ mean) @ mean.T - Phi @ (p * covariance)) / variance
                    by_signal += pullback(tensor(by_features), tensor(np.full(len(Y), -0.5 * p / variance)))
        return ObjectiveValue(value, np.concatenate([by_signal, by_noise * by_variance]), value)

    def subsampled(self) -> ExactObjective:
        return ExactObjective(self._samples)
