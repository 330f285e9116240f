"""Sets of exact Gaussian processes with white noise on top: a small table's nodes, and its outputs' mean processes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mogp.inducing.basis import Basis
from mogp.kernels.protocol import Kernel, Pullback
from mogp.linalg import ops
from mogp.linalg.ops import Array

NOISE_FLOOR = 1e-7  # higher than the inducing family's, since whole kernel matrices are inverted
# How far outputs are expected to differ in log noise, log variance and kernel parameters; the data can overrule it.
_EXPECTED_SPREADS = (1.5, 1.5, 0.4)
_SPREAD_STRENGTH = 2.0


@dataclass(frozen=True)
class Scaled:
    """variance · k + offset, as far as a `Basis` needs a kernel to predict."""

    kernel: Kernel
    variance: float
    offset: float

    def matrix(self, A: Array, B: np.ndarray | None = None) -> tuple[Array, Pullback]:
        return self._scaled(*self.kernel.matrix(A, B))

    def diagonal(self, A: Array) -> tuple[Array, Pullback]:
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
    site_variances: np.ndarray | None = None  # [J, N], on top of the noise

    @property
    def noise(self) -> np.ndarray:
        return np.exp(self.log_noise) + NOISE_FLOOR

    @property
    def cell_noise(self) -> np.ndarray:
        """[J, N]"""
        return self.noise[:, None] + (np.zeros(self.seen.shape) if self.site_variances is None else self.site_variances)

    @property
    def parameters(self) -> np.ndarray:
        return np.concatenate([self.log_noise, self.log_variances, *(kernel.parameters for kernel in self.kernels)])

    def at(self, parameters: np.ndarray) -> Self:
        counts = [len(self.kernels)] * 2 + [len(kernel.parameters) for kernel in self.kernels]
        log_noise, log_variances, *rest = ops.split(parameters, counts)
        kernels = tuple(kernel.at(values) for kernel, values in zip(self.kernels, rest, strict=True))
        return replace(self, kernels=kernels, log_variances=log_variances, log_noise=log_noise)

    def log_prior(self) -> tuple[float, np.ndarray]:
        """If pooled, each kind of parameter is Gaussian around its mean, with the variance integrated out."""
        values, gradients = zip(*(kernel.log_prior() for kernel in self.kernels), strict=True)
        J, value = len(self.kernels), float(sum(values))
        if not self.pooled:
            return value, np.concatenate([np.zeros(2 * J), *gradients])
        value, slopes = value / J, [np.zeros((J, 1)), np.zeros((J, 1)), np.array(gradients) / J]
        kinds = (
            self.log_noise[:, None],
            self.log_variances[:, None],
            np.array([kernel.parameters for kernel in self.kernels]),
        )
        for kind, slope, expected in zip(kinds, slopes, _EXPECTED_SPREADS, strict=True):
            deviations, count = kind - kind.sum(0) / J, (J - 1) * kind.shape[1] + _SPREAD_STRENGTH
            total = _SPREAD_STRENGTH * expected**2 + np.vdot(deviations, deviations)
            value -= 0.5 * count * np.log(total / (_SPREAD_STRENGTH * expected**2))
            slope -= count * deviations / total
        return value, np.concatenate([slope.ravel() for slope in slopes])

    def bases(self) -> list[Basis]:
        parts = zip(self.kernels, np.exp(self.log_variances), self.seen, self.cell_noise, strict=True)
        return [
            Basis(Scaled(k, variance, self.offset), self.X[seen], noise[seen])  # type: ignore[arg-type]
            for k, variance, seen, noise in parts
        ]
