"""A default kernel for data with structure at two scales, such as weather on top of the seasons."""

from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
from scipy.special import expit

from mogp.kernels.protocol import Linearisation, Pullback
from mogp.kernels.stationary import Stationary, UnitVariance
from mogp.linalg import ops
from mogp.linalg.ops import Array

_LOG_ODDS_PRIOR_SD = 3.0


def blend(log_odds: Any, long: tuple[Array, Pullback], short: tuple[Array, Pullback]) -> tuple[Array, Pullback]:
    """Of one pair of matrices; or, for `log_odds` [B, 1], of B pairs that are each a row."""
    share, difference = expit(log_odds), long[0] - short[0]

    def pullback(gradient: Array) -> np.ndarray:
        by_share = np.asarray(ops.dot(gradient, difference, 1 if np.ndim(share) else None))[..., None]
        return np.concatenate(
            [share * (1 - share) * by_share, share * long[1](gradient), (1 - share) * short[1](gradient)], -1
        )

    def pushforward(V: np.ndarray) -> np.ndarray:
        by_share = (np.asarray(difference) @ V)[:, None]
        by_long, by_short = (cast(Linearisation, part[1]).pushforward(V) for part in (long, short))
        return np.concatenate([share * (1 - share) * by_share, share * by_long, (1 - share) * by_short], 1)

    blended = difference * share
    blended += short[0]
    return blended, Linearisation(pullback, pushforward)


@dataclass(frozen=True)
class TwoScale(UnitVariance):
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

    def matrix(self, A: Array, B: np.ndarray | None = None) -> tuple[Array, Pullback]:
        return blend(self.log_odds, self.long.matrix(A, B), self.short.matrix(A, B))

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
