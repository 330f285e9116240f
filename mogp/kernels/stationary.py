"""The default kernels: the Matérn family with a lengthscale per input, and its gradient in closed form.

GPflow's own classes give the same numbers, but take ten times as long without tracing, and tracing
takes longer than a whole small fit.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any, Self

import numpy as np
import tensorflow as tf

from mogp.kernels import matern
from mogp.kernels.protocol import Pullback
from mogp.linalg import ops
from mogp.linalg.batched import tensor
from mogp.linalg.ops import Array

FAMILIES = ("Matern12", "Matern32", "Matern52", "SquaredExponential")  # from rough to smooth
_STIFFNESS = dict(zip(FAMILIES, (1.0, 3.0, 6.0, 15.0), strict=True))
_LOG_LENGTHSCALE_PRIOR_SD = 3.0
# Shortens the norms by their rounding error, so that equal points are at distance zero exactly.
ROUNDING = 1.0 - 2e-15
# Lengthscales from the centre. |a|² - 2 a·b + |b|² is off by 1e-16 |a|², which beyond would outweigh the jitter.
_MOST_EXPANDED = 20.0


def profile(family: str, scaled: Array) -> tuple[Array, Callable[[], Array], float]:
    """`matern.profile` of squared distances that rounding may have made negative."""
    return matern.profile(family, scaled, ops.exp, lambda squares: ops.sqrt(ops.maximum(squares, 0.0)))


def _squared_distances(
    a: np.ndarray, b: np.ndarray, is_wide: np.ndarray, family: str, placed: Callable[..., Array]
) -> Array:
    """r² times the family's factor: by differences in the wide inputs, and by one product in the others."""
    factor, parts = matern.DISTANCE_FACTORS[family], []
    if not is_wide.all():
        p, q = a[:, ~is_wide], b[:, ~is_wide]
        left = np.column_stack([-2 * p, ROUNDING * np.square(p).sum(1), np.ones(len(p))])
        right = np.column_stack([q, np.ones(len(q)), ROUNDING * np.square(q).sum(1)])
        parts.append(ops.matmul(placed(left), factor * right, transpose_b=True))
    for d in np.flatnonzero(is_wide):
        differences = placed(a[:, d, None]) - b[:, d]
        parts.append(differences * differences * factor)
    return reduce(add, parts)


@dataclass(frozen=True)
class Stationary:
    """A unit-variance kernel whose parameters are log(lengthscale / spread) of each input."""

    family: str
    centre: np.ndarray  # [D]
    spread: np.ndarray  # [D]; zero for a constant input, which is ignored
    parameters: np.ndarray  # [D]

    @classmethod
    def for_inputs(cls, X: np.ndarray, family: str) -> Self:
        centre, spread = centre_and_spread(X)
        return cls(family, centre, spread, np.zeros(X.shape[1])).stretched(1.0)

    @property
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

    def is_wide(self, points: np.ndarray) -> np.ndarray:
        """The inputs [D] in which these points span so many lengthscales that distances need exact differences."""
        return np.abs(points - self.centre).max(0, initial=0.0) > _MOST_EXPANDED * self.lengthscales

    def matrix(self, A: np.ndarray, B: np.ndarray | None = None) -> tuple[tf.Tensor, Pullback]:
        return self._matrix(A, B, tensor)

    def array(self, A: np.ndarray, B: np.ndarray | None = None) -> tuple[np.ndarray, Pullback]:
        return self._matrix(A, B, np.asarray)

    def _matrix(self, A: np.ndarray, B: np.ndarray | None, placed: Callable[..., Array]) -> tuple[Array, Pullback]:
        a = (A - self.centre) / self.lengthscales
        b = a if B is None else (B - self.centre) / self.lengthscales
        scaled = _squared_distances(a, b, self.is_wide(A if B is None else B), self.family, placed)
        K, slope, factor = profile(self.family, scaled)

        def pullback(gradient: Array) -> np.ndarray:
            # Σ_nm S_nm (a_nd - b_md)², expanded so that no [N, M, D] array is formed
            sums = np.asarray(ops.matmul(gradient * slope(), np.hstack([b, b * b, np.ones((len(b), 1))])))
            first, second, total = np.split(sums, [a.shape[1], 2 * a.shape[1]], axis=1)
            return factor * (a * (a * total - 2 * first) + second).sum(0)

        return K, pullback

    def diagonal(self, A: np.ndarray) -> tuple[tf.Tensor, Pullback]:
        return tensor(np.ones(len(A))), lambda _: np.zeros_like(self.parameters)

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
