"""The inverse covariances of a set of processes, and the gradient of their expected log density."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from mogp.inducing.processes import Processes
from mogp.linalg import ops
from mogp.linalg.batched import add_diagonal, inverse

# Relative to a process's variance. A smooth, noise-free output drives that variance up without end, and a product with
# an explicit inverse is off by the condition number times the rounding unit. This keeps that error below the noise.
RELATIVE_NOISE_FLOOR = 1e-10
# Curvature per dimension: half of what it would be if the processes' values were seen, not inferred.
_CERTAINTY = 0.25


class Factorised:
    """The inverses [J, N, N] of a set of processes' covariances, zero in the rows and columns not seen."""

    def __init__(self, processes: Processes) -> None:
        self.processes, self._variances = processes, np.exp(processes.log_variances)
        self._kernels = [kernel.matrix(processes.X) for kernel in processes.kernels]
        sizes = np.array([K.diagonal().mean() for K, _ in self._kernels])
        self._jitter = RELATIVE_NOISE_FLOOR * self._variances * sizes
        self._noise = processes.noise + self._jitter
        self.precision, self.log_determinant = np.zeros((*processes.seen.shape, len(processes.X))), 0.0
        for j, ((K, _), seen) in enumerate(zip(self._kernels, processes.seen, strict=True)):
            own = ... if seen.all() else np.ix_(seen, seen)
            covariance = add_diagonal(K[own] * self._variances[j] + processes.offset, self._noise[j])
            self.precision[j][own], log_determinant = inverse(covariance)
            self.log_determinant += float(log_determinant)

    def with_jitter_as_noise(self) -> Processes:
        """The processes whose covariances these are the inverses of."""
        return replace(self.processes, log_noise=np.logaddexp(self.processes.log_noise, np.log(self._jitter + 1e-300)))

    @cached_property
    def _noise_dimensions(self) -> np.ndarray:
        return self._noise * np.einsum("jnn->j", self.precision)

    def slope(self, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient of E log p(values) plus the log prior, from E[values valuesᵀ] [J, N, N]; and its curvature."""
        own = self.processes
        by_noise, by_variances, by_kernels = 0.5 * np.exp(own.log_noise), 0.5 * self._variances, []
        for j, ((K, pullback), precision) in enumerate(zip(self._kernels, self.precision, strict=True)):
            twice = ops.matmul(precision, ops.matmul(second[j], precision)) - precision
            by_noise[j] *= twice.trace()
            twice[np.diag_indices_from(twice)] += RELATIVE_NOISE_FLOOR * twice.diagonal().mean()
            by_kernels.append(by_variances[j] * pullback(twice))
            by_variances[j] *= np.vdot(twice, K)

        determined = np.maximum(own.seen.sum(1) - self._noise_dimensions, 0.0)
        curvatures = [
            _CERTAINTY * self._noise_dimensions + np.abs(by_noise),
            _CERTAINTY * determined + np.abs(by_variances),
        ]
        for kernel, by_kernel, count in zip(own.kernels, by_kernels, determined, strict=True):
            curvatures.append(np.full(len(by_kernel), _CERTAINTY * kernel.stiffness * count / max(len(by_kernel), 1)))
        gradient = np.concatenate([by_noise, by_variances, *by_kernels]) + own.log_prior()[1]
        return gradient, np.concatenate(curvatures) + 1
