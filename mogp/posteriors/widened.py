"""A posterior with more variance in its scarce outputs, away from the few inputs at which they have values."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mogp.kernels.viewed import squared_distances
from mogp.linalg import ops
from mogp.linalg.low_rank import LowRank
from mogp.linalg.ops import Array
from mogp.posteriors.base import Marginals, Posterior, Sampler, chunks
from mogp.posteriors.draws import Streams

_MOST_POINTS = 100  # an output that updates have given more values is left to the posterior
_WAVES = 32


@dataclass(frozen=True)
class Widening:
    """The variance that one output gains: zero at its points, and piecewise linear in the distance from them."""

    output: int
    points: np.ndarray  # [M, D]
    centre: np.ndarray  # [D], and the spread, by which inputs are standardised
    spread: np.ndarray
    knots: np.ndarray  # [K], rising distances
    variances: np.ndarray  # [K]

    def at(self, X: Array) -> Array:
        """[N]"""
        squares = squared_distances((X - self.centre) / self.spread, (self.points - self.centre) / self.spread)
        distances, starts = ops.root_of_square(ops.least(squares, 1), 1e-30), np.append(0.0, self.knots[:-1])
        ramps = ops.clip((distances[:, None] - starts) / (self.knots - starts).clip(1e-12), 0.0, 1.0)
        return ops.maximum(ops.total(ramps * np.diff(self.variances, prepend=0.0), 1), 0.0)

    def draws(self, X: np.ndarray, z: np.ndarray) -> np.ndarray:
        """[N, S], from standard normal z [S, 2 F]: random Fourier features, whose lengthscale is the mean knot."""
        frequencies = np.random.default_rng(0).normal(size=(X.shape[1], _WAVES)) / self.knots.mean()
        angles = (X - self.centre) / self.spread @ frequencies
        return np.sqrt(self.at(X) / _WAVES)[:, None] * (np.hstack([np.cos(angles), np.sin(angles)]) @ z.T)

    def having_seen(self, X: np.ndarray) -> Self:
        """It fades, since the posterior now rests on more values."""
        points = np.unique(np.vstack([self.points, X]), axis=0)
        return replace(self, points=points, variances=self.variances * (len(self.points) / len(points)) ** 1.5)


def having_seen(widenings: tuple[Widening, ...], X: np.ndarray, Y: np.ndarray) -> tuple[Widening, ...]:
    grown = (widening.having_seen(X[~np.isnan(Y[:, widening.output])]) for widening in widenings)
    return tuple(widening for widening in grown if len(widening.points) <= _MOST_POINTS)


@dataclass(frozen=True)
class Widened(Posterior):
    """What is added belongs to the signal. It is independent of the other outputs, and smooth over the rows."""

    posterior: Posterior
    widenings: tuple[Widening, ...]

    @property
    def noise(self) -> np.ndarray:
        return self.posterior.noise

    @property
    def row_cost(self) -> int:
        return self.posterior.row_cost + _MOST_POINTS

    @property
    def marginal_cost(self) -> int:
        return self.posterior.marginal_cost + _MOST_POINTS

    def _added(self, X: Array) -> Array:
        """[N, P]"""
        places = np.arange(len(self.noise)) == np.c_[[-1, *(widening.output for widening in self.widenings)]]
        return ops.stack([0.0 * X[:, 0], *(widening.at(X) for widening in self.widenings)], 1) @ places.astype(float)

    def marginals(self, X: Array, noise: bool, with_variance: bool = True) -> Marginals:
        mean, variance = self.posterior.marginals(X, noise, with_variance)
        return Marginals(mean, variance + ops.cast(self._added(X), ops.dtype(variance)) if with_variance else None)

    def rows(self, X: np.ndarray, known: np.ndarray, noise: bool) -> LowRank:
        gaussian = self.posterior.rows(X, known, noise).on_host()
        return gaussian._replace(diagonal=gaussian.diagonal + self._added(X))

    def remembered(self, X: np.ndarray, known: np.ndarray) -> Marginals:
        mean, variance = self.posterior.remembered(X, known)
        return Marginals(mean, variance + self._added(X))

    def columns(self, outputs: np.ndarray) -> Self | None:
        if (part := self.posterior.columns(outputs)) is None:
            return None
        kept = (replace(old, output=int(k)) for old in self.widenings for k in np.flatnonzero(outputs == old.output))
        return replace(self, posterior=part, widenings=tuple(kept))

    def sampler(self, X: np.ndarray, known: np.ndarray, streams: Streams) -> Sampler:
        draw = self.posterior.sampler(X, known, streams)

        def widened(count: int) -> tuple[np.ndarray, np.ndarray]:
            added = np.zeros((len(X), count, len(self.noise)))
            for widening in self.widenings:
                z = streams.normal(("scarce output", widening.output), count, 2 * _WAVES)
                for rows in chunks(len(X), self.marginal_cost):
                    added[rows, :, widening.output] = widening.draws(X[rows], z)
            signal, noisy = (np.asarray(drawn) + added for drawn in draw(count))
            return signal, noisy

        return widened
