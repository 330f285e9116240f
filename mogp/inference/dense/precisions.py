"""The inverse covariances of a set of processes, and the gradient of their expected log density."""

from dataclasses import replace

import numpy as np
from scipy.linalg.blas import dtrmm

from mogp.inducing.processes import Processes
from mogp.kernels.stacks import Grams
from mogp.linalg import ops
from mogp.linalg.batched import inverse
from mogp.posteriors.cell_sites import CellSites

# Relative to a process's variance. A smooth, noise-free output drives that variance up without end, and a product with
# an explicit inverse is off by the condition number times the rounding unit. This keeps that error below the noise.
RELATIVE_JITTER = 1e-10
# Curvature per dimension: half of what it would be if the processes' values were seen, not inferred.
_CURVATURE = 0.25


def _diagonals(matrices: np.ndarray) -> np.ndarray:
    """A view that can be written to."""
    return np.einsum("...nn->...n", matrices)


class Precisions:
    """The inverses `matrices` [J, N, N] of the processes' covariances, zero in the rows and columns not seen."""

    def __init__(self, processes: Processes, grams: Grams | None = None) -> None:
        self.processes, self._grams, seen = processes, grams or Grams(processes.kernels, processes.X), processes.seen
        self._K, self._pullback = self._grams(processes.parameters[2 * len(seen) :])
        self._variances = np.exp(processes.log_variances)
        self._jitter = RELATIVE_JITTER * self._variances * _diagonals(self._K).sum(1) / seen.shape[1]
        covariances = self._K * self._variances[:, None, None] + processes.offset
        _diagonals(covariances)[:] += processes.cell_noise + self._jitter[:, None]
        owners, gaps = np.nonzero(~seen)
        covariances[owners, gaps], covariances[owners, :, gaps] = 0.0, 0.0
        covariances[owners, gaps, gaps] = 1.0  # which sets them apart, and adds nothing to the determinant
        self.matrices, log_determinants = inverse(covariances)
        self.matrices[owners, gaps, gaps], self.log_determinant = 0.0, float(log_determinants.sum())

    def at(self, parameters: np.ndarray) -> "Precisions":
        return Precisions(self.processes.at(parameters), self._grams)

    def release(self) -> None:
        """Frees the kernels' matrices. There is no `gradient` after that."""
        del self._K, self._pullback

    def with_sites(self, sites: CellSites) -> "Precisions":
        return Precisions(replace(self.processes, site_variances=sites.variances.T), self._grams)

    def times(self, vectors: np.ndarray) -> np.ndarray:
        return (self.matrices @ vectors[..., None])[..., 0]

    def with_jitter_as_noise(self) -> Processes:
        """The processes whose covariances these are the inverses of."""
        return replace(self.processes, log_noise=np.logaddexp(self.processes.log_noise, np.log(self._jitter + 1e-300)))

    def gradient(self, squares: np.ndarray) -> np.ndarray:
        """Of E log p(values), from S = E[values valuesᵀ] [J, N, N], which is overwritten."""
        # Λ S Λ - Λ only ever meets symmetric matrices, so one triangle of S, doubled, does as well at half the cost.
        _diagonals(twice := squares)[:] *= 0.5
        for S, precision in zip(twice, self.matrices, strict=True):
            half = dtrmm(2.0, S.T, precision.T)
            _diagonals(half)[:] -= 1.0
            np.matmul(precision, half, out=S)
        traces = _diagonals(twice).sum(1)
        by_noise = np.exp(self.processes.log_noise) * traces
        _diagonals(twice)[:] += RELATIVE_JITTER * traces[:, None] / twice.shape[1]
        twice *= self._variances[:, None, None]
        parts = by_noise, np.einsum("jnm,jnm->j", twice, self._K), self._pullback(twice)
        return 0.5 * np.concatenate(parts)

    def curvature(self, gradient: np.ndarray) -> np.ndarray:
        """A guess at it, from how many dimensions of each process are noise and how many are signal."""
        processes = self.processes
        noisy = (processes.noise + self._jitter) * _diagonals(self.matrices).sum(1)
        determined = np.maximum(
            processes.seen.sum(1) - ops.dot(processes.cell_noise + self._jitter[:, None], _diagonals(self.matrices), 1),
            0.0,
        )
        parts = [_CURVATURE * np.append(noisy, determined) + np.abs(gradient)[: 2 * len(noisy)]]
        for kernel, count in zip(processes.kernels, determined, strict=True):
            size = len(kernel.parameters)
            parts.append(np.full(size, _CURVATURE * kernel.stiffness * count / max(size, 1)))
        return np.concatenate(parts) + 1
