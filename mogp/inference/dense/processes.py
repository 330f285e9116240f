"""Sets of exact Gaussian processes with white noise on top: the nodes, and the outputs' own."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mogp.inducing.basis import Basis
from mogp.kernels.protocol import Kernel, Pullback
from mogp.linalg import ops
from mogp.linalg.batched import add_diagonal, inverse
from mogp.linalg.ops import Array

NOISE_FLOOR = 1e-7  # higher than the inducing family's, since whole kernel matrices are inverted
# Relative to a process's variance. A smooth, noise-free output drives that variance up without end, and a product with
# an explicit inverse is off by the condition number times the rounding unit. This keeps that error below the noise.
RELATIVE_NOISE_FLOOR = 1e-10
# How far outputs are expected to differ in log noise, log variance and kernel parameters; the data can overrule it.
_EXPECTED_SPREADS = (1.5, 1.5, 0.4)
_SPREAD_STRENGTH = 2.0
# Curvature per dimension: half of what it would be if the processes' values were seen, not inferred.
_CERTAINTY = 0.25


@dataclass(frozen=True)
class Scaled:
    """variance · k + offset, as far as a `Basis` needs a kernel to predict."""

    kernel: Kernel
    variance: float
    offset: float

    def matrix(self, A: np.ndarray, B: np.ndarray | None = None) -> tuple[Array, Pullback]:
        return self._scaled(*self.kernel.matrix(A, B))

    def array(self, A: np.ndarray, B: np.ndarray | None = None) -> tuple[np.ndarray, Pullback]:
        return self._scaled(*self.kernel.array(A, B))

    def diagonal(self, A: np.ndarray) -> tuple[Array, Pullback]:
        return self._scaled(*self.kernel.diagonal(A))

    def _scaled(self, K: Array, pullback: Pullback) -> tuple[Array, Pullback]:
        return K * self.variance + self.offset, lambda gradient: self.variance * pullback(gradient)


@dataclass(frozen=True)
class Processes:
    """Process j has the covariance variance_j · k_j + offset + noise_j I, and is seen at the rows `seen[j]` of X."""

    X: np.ndarray
    seen: np.ndarray  # [J, N]
    kernels: tuple[Kernel, ...]
    log_variances: np.ndarray  # [J]
    log_noise: np.ndarray  # [J]
    offset: float
    pooled: bool  # whether the processes' parameters are drawn towards each other

    @property
    def noise(self) -> np.ndarray:
        return np.exp(self.log_noise) + NOISE_FLOOR

    @property
    def parameters(self) -> np.ndarray:
        return np.concatenate([self.log_noise, self.log_variances, *(kernel.parameters for kernel in self.kernels)])

    def at(self, parameters: np.ndarray) -> Self:
        counts = [len(self.kernels)] * 2 + [len(kernel.parameters) for kernel in self.kernels]
        log_noise, log_variances, *rest = np.split(parameters, np.cumsum(counts)[:-1])
        kernels = tuple(kernel.at(own) for kernel, own in zip(self.kernels, rest, strict=True))
        return replace(self, kernels=kernels, log_variances=log_variances, log_noise=log_noise)

    def log_prior(self) -> tuple[float, np.ndarray]:
        """If pooled, each kind of parameter is Gaussian around its mean, with the variance integrated out."""
        values, gradients = zip(*(kernel.log_prior() for kernel in self.kernels), strict=True)
        J, value = len(self.kernels), float(sum(values))
        if not self.pooled:
            return value, np.concatenate([np.zeros(2 * J), *gradients])
        value, slopes = value / J, [np.zeros((J, 1)), np.zeros((J, 1)), np.array(gradients) / J]
        kinds = self.log_noise[:, None], self.log_variances[:, None], np.array([own.parameters for own in self.kernels])
        for kind, slope, expected in zip(kinds, slopes, _EXPECTED_SPREADS, strict=True):
            deviations, count = kind - kind.mean(0), (J - 1) * kind.shape[1] + _SPREAD_STRENGTH
            total = _SPREAD_STRENGTH * expected**2 + np.square(deviations).sum()
            value -= 0.5 * count * np.log(total / (_SPREAD_STRENGTH * expected**2))
            slope -= count * deviations / total
        return value, np.concatenate([slope.ravel() for slope in slopes])

    def bases(self) -> list[Basis]:
        parts = zip(self.kernels, np.exp(self.log_variances), self.seen, self.noise, strict=True)
        return [Basis(Scaled(k, variance, self.offset), self.X[seen], noise) for k, variance, seen, noise in parts]  # type: ignore[arg-type]


class Factorised:
    """The inverses [J, N, N] of a set of processes' covariances, zero in the rows and columns not seen."""

    def __init__(self, processes: Processes) -> None:
        self.processes, self._variances = processes, np.exp(processes.log_variances)
        self._kernels = [kernel.array(processes.X) for kernel in processes.kernels]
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
