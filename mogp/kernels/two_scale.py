"""A default kernel for data with structure at two scales, such as weather on top of the seasons."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import tensorflow as tf
from scipy.special import expit

from mogp.kernels.protocol import Pullback
from mogp.kernels.stationary import Stationary
from mogp.linalg import ops
from mogp.linalg.ops import Array

_LOG_ODDS_PRIOR_SD = 3.0


@dataclass(frozen=True)
class TwoScale:
    """share · long + (1 - share) · short, where `log_odds` is that of the share."""

    long: Stationary
    short: Stationary
    log_odds: float

    @classmethod
    def around(cls, kernel: Stationary) -> Self:
        return cls(kernel.at(kernel.parameters + 1.5), kernel.at(kernel.parameters - 0.5), 1.0)

    @property
    def name(self) -> str:
        return f"{self.long.name} + {self.short.name}"

    @property
    def parameters(self) -> np.ndarray:
        return np.concatenate([[self.log_odds], self.long.parameters, self.short.parameters])

    @property
    def stiffness(self) -> float:
        return self.short.stiffness

    def at(self, parameters: np.ndarray) -> Self:
        long, short = np.split(parameters[1:], 2)
        return type(self)(self.long.at(long), self.short.at(short), float(parameters[0]))

    def stretched(self, spreads: float) -> Self:
        return self.around(self.short.stretched(spreads))

    def matrix(self, A: np.ndarray, B: np.ndarray | None = None) -> tuple[tf.Tensor, Pullback]:
        return self._blend(*self.long.matrix(A, B), *self.short.matrix(A, B))

    def array(self, A: np.ndarray, B: np.ndarray | None = None) -> tuple[np.ndarray, Pullback]:
        return self._blend(*self.long.array(A, B), *self.short.array(A, B))

    def _blend(self, long: Array, by_long: Pullback, short: Array, by_short: Pullback) -> tuple[Array, Pullback]:
        share, difference = expit(self.log_odds), long - short

        def pullback(gradient: Array) -> np.ndarray:
            by_odds = share * (1 - share) * float(ops.dot(gradient, difference))
            return np.concatenate([[by_odds], share * by_long(gradient), (1 - share) * by_short(gradient)])

        return short + difference * share, pullback

    def diagonal(self, A: np.ndarray) -> tuple[tf.Tensor, Pullback]:
        return self.long.diagonal(A)[0], lambda _: np.zeros_like(self.parameters)

    def log_prior(self) -> tuple[float, np.ndarray]:
        (long, by_long), (short, by_short) = self.long.log_prior(), self.short.log_prior()
        z = self.log_odds / _LOG_ODDS_PRIOR_SD
        return long + short - 0.5 * z**2, np.concatenate([[-z / _LOG_ODDS_PRIOR_SD], by_long, by_short])

    def hyperparameters(self) -> dict[str, np.ndarray]:
        lengthscales = {"long_lengthscales": self.long.lengthscales, "short_lengthscales": self.short.lengthscales}
        return lengthscales | {"long_share": np.array(expit(self.log_odds))}

    def to_gpflow(self, variance: float) -> Any:
        long, short = variance * expit([self.log_odds, -self.log_odds])
        return self.long.to_gpflow(long) + self.short.to_gpflow(short)
