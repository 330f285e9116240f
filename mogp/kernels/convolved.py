"""The covariance between differently smoothed versions of one squared-exponential process."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mogp.kernels.protocol import Kernel, Pullback
from mogp.kernels.stationary import UnitVariance
from mogp.linalg import ops
from mogp.linalg.ops import Array

_LOG_WIDTH_PRIOR_SD = 2.0


def stack_classes(X: Array, num_classes: int) -> Array:
    """Each row once for each class, whose number is appended [N C, D + 1]."""
    rows = [ops.concat([X, ops.filled(X[:, :1], float(number))], 1) for number in range(num_classes)]
    return ops.reshape(ops.concat(rows, 1), [-1, X.shape[1] + 1])


@dataclass(frozen=True)
class Convolved(UnitVariance):
    """A kernel on rows (x, c): the latent process, convolved with the Gaussian of class c and scaled to unit variance.

    That Gaussian's standard deviation is h_c latent lengthscales. With s_c = 1 + 2 h_c² and m = (s_c + s_d) / 2,

        k((x, c), (x', d)) = (√(s_c s_d) / m)^(D/2) · latent(x, x')^(1/m).
    """

    latent: Kernel  # squared exponential, of unit variance
    centre: np.ndarray  # of the inputs
    dimensions: int  # D, the inputs that the latent uses
    log_widths: np.ndarray  # log h [C]

    name = "Convolved SquaredExponential"

    @property
    def stiffness(self) -> float:
        """Widths that differ pull the outputs apart, so each is as stiff as all the latent's parameters together."""
        return 15.0 * (1 + len(self.log_widths))

    @property
    def parameters(self) -> np.ndarray:
        return np.concatenate([self.log_widths, self.latent.parameters])

    def at(self, parameters: np.ndarray) -> Self:
        log_widths, rest = np.split(parameters, [len(self.log_widths)])
        return replace(self, latent=self.latent.at(rest), log_widths=log_widths)

    def matching(self, kernel: Kernel, num_classes: int, width: float) -> Self:
        """With equal widths, and a latent just so much rougher than `kernel` that every class has that kernel."""
        latent = kernel.at(kernel.parameters - 0.5 * np.log(1 + 2 * width**2))
        return replace(self, latent=latent, log_widths=np.full(num_classes, np.log(width)))

    def stretched(self, spreads: float) -> Self:
        return replace(self, latent=self.latent.stretched(spreads))

    def matrix(self, A: Array, B: np.ndarray | None = None) -> tuple[Array, Pullback]:
        s = 1 + 2 * np.exp(2 * self.log_widths)
        m = (s[:, None] + s) / 2
        rows, columns = (ops.cast(ops.at_hand(part)[:, -1], np.int32) for part in (A, A if B is None else B))

        def spread_out(table: np.ndarray) -> Array:
            return ops.gather(ops.like(table[:, columns], A), rows)

        def shrunk(part: Array) -> Array:
            return (ops.at_hand(part)[:, :-1] - self.centre) / np.sqrt(s.max()) + self.centre

        # The others are powers above one of the widest version, so its underflow does no harm.
        widest, latent_pullback = self.latent.matrix(ops.like(shrunk(A), A), None if B is None else shrunk(B))
        widest = ops.maximum(widest, 1e-300)
        power = spread_out(s.max() / m)
        exponent = power * ops.log(widest)
        K = ops.exp(exponent + spread_out(self.dimensions / 2 * np.log(np.sqrt(np.outer(s, s)) / m)))

        def pullback(gradient: Array) -> np.ndarray:
            by_log = K * gradient
            left, right = np.eye(len(s))[rows], np.eye(len(s))[columns]
            total, by_distance = (left.T @ np.asarray(ops.matmul(part, right)) for part in (by_log, by_log * exponent))
            by_s = self.dimensions / 4 * (total + total.T) * (1 / s[:, None] - 1 / m)
            by_s -= (by_distance + by_distance.T) / (2 * m)
            return np.concatenate([2 * (s - 1) * by_s.sum(1), latent_pullback(by_log * power / widest)])

        return K, pullback

    def log_prior(self) -> tuple[float, np.ndarray]:
        z, (value, gradient) = self.log_widths / _LOG_WIDTH_PRIOR_SD, self.latent.log_prior()
        return value - 0.5 * float(z @ z), np.concatenate([-z / _LOG_WIDTH_PRIOR_SD, gradient])

    def hyperparameters(self) -> dict[str, np.ndarray]:
        return self.latent.hyperparameters() | {"widths": np.exp(self.log_widths)}

    def to_gpflow(self, variance: float) -> object:
        """The latent process's kernel."""
        return self.latent.to_gpflow(variance)


def stack_table(X: np.ndarray, Y: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The table with a row for each input and class, in which only that class's outputs are observed."""
    count = classes.max() + 1
    stacked = np.where(np.arange(count)[:, None] == classes, Y[:, None], np.nan).reshape(-1, Y.shape[1])
    used = ~np.isnan(stacked).all(1)
    return stack_classes(X, count)[used], stacked[used]
