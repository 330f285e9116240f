"""The default kernels: the Matérn family with a lengthscale per input, and its gradient in closed form.

GPflow's own classes give the same numbers, but take ten times as long without tracing, and tracing
takes longer than a whole small fit.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from mogp.kernels import matern
from mogp.kernels.protocol import Linearisation, Pullback
from mogp.linalg import ops
from mogp.linalg.ops import Array

FAMILIES = ("Matern12", "Matern32", "Matern52", "SquaredExponential")  # from rough to smooth
_STIFFNESS = dict(zip(FAMILIES, (1.0, 3.0, 6.0, 15.0), strict=True))
_LOG_LENGTHSCALE_PRIOR_SD = 3.0
# Lengthscales from the centre. |a|² - 2 a·b + |b|² is off by 1e-16 |a|², which beyond would outweigh the jitter.
MOST_EXPANDED = 20.0


class UnitVariance:
    """The diagonal of a kernel for which k(x, x) = 1."""

    def diagonal(self, A: Array) -> tuple[Array, Pullback]:
        return ops.filled(A[:, 0], 1.0), lambda _: np.zeros_like(self.parameters)  # type: ignore[attr-defined]


@dataclass(frozen=True)
class Stationary(UnitVariance):
    """A unit-variance kernel whose parameters are log(lengthscale / spread) of each input."""

    family: str
    centre: np.ndarray  # [D]
    spread: np.ndarray  # [D]; zero for a constant input, which is ignored
    parameters: np.ndarray  # [D]

    @classmethod
    def for_inputs(cls, X: np.ndarray, family: str) -> Self:
        centre, spread = centre_and_spread(X)
        return cls(family, centre, spread, np.zeros(X.shape[1])).stretched(1.0)

    @cached_property
    def lengthscales(self) -> np.ndarray:
        return np.where(self.spread > 0, self.spread * np.exp(self.parameters), np.inf)

    @property
    def _typical(self) -> float:
        """Distances grow with the root of the number of inputs, so lengthscales must too."""
        return 0.5 * np.log(max(np.count_nonzero(self.spread), 1))

    @property
    def name(self) -> str:
        return self.family

    @property
    def stiffness(self) -> float:
        return _STIFFNESS[self.family]

    def at(self, parameters: np.ndarray) -> Self:
        return replace(self, parameters=parameters)

    def stretched(self, spreads: float) -> Self:
        return self.at(np.full(len(self.spread), self._typical + np.log(spreads)))

    def is_wide(self, points: np.ndarray, reach: float = MOST_EXPANDED) -> np.ndarray:
        """The inputs [D] in which these points span so many lengthscales that distances need exact differences."""
        return np.abs(points - self.centre).max(0, initial=0.0) > reach * self.lengthscales

    def matrix(self, A: Array, B: np.ndarray | None = None) -> tuple[Array, Pullback]:
        X, lengthscales = ops.viewed(A), self.lengthscales
        B = np.asarray(X) if B is None and not ops.on_host(X) else B
        a = (X - self.centre) / lengthscales
        b = a if B is None else (B - self.centre) / lengthscales
        is_wide = self.is_wide(X if B is None else B)
        scaled = matern.squared_distances(a, b, is_wide, matern.DISTANCE_FACTORS[self.family], A)
        K, slope, factor = matern.profile(self.family, scaled)

        def pushforward(V: np.ndarray) -> np.ndarray:
            powers = np.hstack([b, b * b, np.ones((len(b), 1))])[:, :, None] * V[:, None]
            sums = (np.asarray(slope()) @ powers.reshape(len(b), -1)).reshape(len(a), -1, V.shape[1])
            (first, second, total), left = ops.split(sums, [b.shape[1], b.shape[1], 1], 1), np.asarray(a)[:, :, None]
            return factor * (left * (left * total - 2 * first) + second)

        def pullback(gradient: Array) -> np.ndarray:
            # Σ_nm S_nm (a_nd - b_md)², expanded so that no [N, M, D] array is formed
            sums = ops.like(ops.matmul(gradient * slope(), np.hstack([b, b * b, np.ones((len(b), 1))])), a)
            first, second, total = ops.split(sums, [a.shape[1], a.shape[1], 1], 1)
            return factor * np.asarray(ops.total(a * (a * total - 2 * first) + second, 0))

        return K, Linearisation(pullback, pushforward)

    def log_prior(self) -> tuple[float, np.ndarray]:
        z = (self.parameters - self._typical) / _LOG_LENGTHSCALE_PRIOR_SD
        return -0.5 * float(z @ z), -z / _LOG_LENGTHSCALE_PRIOR_SD

    def hyperparameters(self) -> dict[str, np.ndarray]:
        return {"lengthscales": self.lengthscales}

    def to_gpflow(self, variance: float) -> Any:
        import gpflow  # two seconds that a fit with the default kernels need not pay

        with gpflow.config.as_context(gpflow.config.Config(float=np.float64)):
            return getattr(gpflow.kernels, self.family)(variance, np.minimum(self.lengthscales, 1e300))


def centre_and_spread(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation; the latter is exactly zero for a constant column."""
    return X.mean(0), np.where(np.ptp(X, axis=0) > 0, X.std(0), 0.0)
