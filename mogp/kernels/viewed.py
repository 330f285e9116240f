"""The kernels that the default fit averages: each on its own view of the inputs, with a constant and a linear trend."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import tensorflow as tf
from scipy.spatial.distance import cdist

from mogp.kernels import matern
from mogp.kernels.stationary import MOST_EXPANDED, centre_and_spread
from mogp.linalg import ops
from mogp.linalg.ops import Array

_STRAIGHT = 1e6  # a width, in standard deviations, at which arcsinh is linear to rounding
_WIDTHS = 10.0 ** np.arange(-6, 0.1, 0.5)
_PRICE_OF_CURVING = 0.15  # nats per row, by which a column must become more Gaussian
_KNOTS, _MOST_AXES, _MEDIAN_ROWS = 33, 20, 150
_FLAT = 1e-5  # an inverse lengthscale


@dataclass(frozen=True)
class InputView:
    """arcsinh((x - origin) / width), standardised: linear within `width` of the origin, and logarithmic beyond."""

    origin: np.ndarray  # [D]
    width: np.ndarray
    centre: np.ndarray
    spread: np.ndarray  # infinite for a constant input
    axes: np.ndarray | None = None  # [D, K], on which the result is then projected

    @classmethod
    def of(cls, X: np.ndarray, origin: np.ndarray, width: np.ndarray) -> Self:
        centre, spread = centre_and_spread(np.arcsinh((X - origin) / width))
        return cls(origin, width, centre, np.where(spread > 0, spread, np.inf))

    @classmethod
    def standard(cls, X: np.ndarray) -> Self:
        centre, spread = centre_and_spread(X)
        return cls.of(X, centre, _STRAIGHT * np.where(spread > 0, spread, 1.0))

    @classmethod
    def unskewed(cls, X: np.ndarray) -> Self:
        """Curves the inputs that are skewed, span decades or have wild values, by Gaussian maximum likelihood."""
        straight = cls.standard(X)
        origin, width, spread = straight.origin, straight.width, straight.width / _STRAIGHT
        best = _PRICE_OF_CURVING - np.log(spread)
        for place in np.quantile(X, [0.5, 0, 1], 0):
            # The density at a repeated value would grow without limit, so no width is below the distance to the next.
            distances = np.abs(X - place)
            nearest = np.where(distances > 0, distances, np.inf).min(0)
            for share in _WIDTHS:
                trial = np.clip(share * spread, np.minimum(nearest, spread), None)
                scaled = (X - place) / trial
                slopes = 0.5 * np.log1p(scaled**2).mean(0) + np.log(trial)
                value = -np.log(np.arcsinh(scaled).std(0) + 1e-300) - slopes
                gains = (value > best) & np.isfinite(straight.spread)
                origin, width, best = np.where(gains, [place, trial, value], [origin, width, best])
        return cls.of(X, origin, width)

    def whitened(self, X: np.ndarray) -> Self:
        """On the leading principal axes, scaled alike, so that collinear inputs show how they differ."""
        _, sizes, axes = np.linalg.svd(self(X), full_matrices=False)
        kept = np.flatnonzero(sizes > 1e-7 * sizes[0])[: min(_MOST_AXES, len(X) // 4)]
        return replace(self, axes=axes[kept].T * (np.sqrt(len(X)) / sizes[kept]))

    @property
    def name(self) -> str:
        if self.axes is not None:
            return "principal axes"
        return "unskewed inputs" if (np.isfinite(self.spread) & (self.spread > 2 / _STRAIGHT)).any() else "the inputs"

    def __call__(self, X: Array) -> Array:
        U = (ops.arcsinh((X - self.origin) / self.width) - self.centre) / self.spread
        return U if self.axes is None else U @ self.axes


def outwards(X: np.ndarray) -> np.ndarray:
    """The rows by their distance from the centre. Random choices made in this order do not depend on the table's."""
    return np.argsort(np.square(InputView.standard(X)(X)).sum(1), kind="stable")


def rank_knots(U: np.ndarray) -> np.ndarray:
    """[K, D]: quantiles of each column. Those that a repeated value would share are spread to its neighbours."""
    columns = (np.unique(column, return_counts=True) for column in U.T)
    levels = np.linspace(0, len(U), _KNOTS)
    return np.column_stack([np.interp(levels, np.cumsum(counts) - counts / 2, values) for values, counts in columns])


def _ranks(U: Array, knots: np.ndarray) -> Array:
    """As a sum of ramps, which can be traced and differentiated."""
    steps = np.diff(knots, axis=0)
    slopes = np.divide(1.0, steps, out=np.zeros_like(steps), where=steps > 0)
    return sum(ops.clip((U - low) * slope, 0.0, 1.0) for low, slope in zip(knots, slopes, strict=False))


def _cityblock(a: Array, b: np.ndarray) -> Array:
    if ops.on_host(a):
        return cdist(a, b, "cityblock")
    return sum(tf.abs(column[:, None] - other) for column, other in zip(tf.unstack(a, axis=1), b.T, strict=True))


def squared_distances(a: Array, b: np.ndarray) -> Array:
    return matern.squared_distances(a, b, np.abs(b).max(0) > MOST_EXPANDED, 1.0, a)


@dataclass(frozen=True, eq=False)
class ViewedKernel:
    """1 + trend · mean(u ∘ u') + k(r) + roughness · Matérn-3/2(shortening · r), for u = view(x).

    r is ‖(u - u') metric‖ or, with `knots`, the city-block distance between the ranks of u. The Matérn-1/2 kernel of
    that is a product over the inputs, and predicts much as a forest of trees does.
    """

    view: InputView
    trend: float
    family: str | None = None  # None leaves a linear model
    metric: np.ndarray = field(default_factory=lambda: np.ones(1))  # inverse lengthscales [D], or a projection [D, D]
    roughness: float = 0.0
    shortening: float = 1.0
    knots: np.ndarray | None = None
    optimism: float = 0.0  # log(squared error at new rows / leave-one-out squared error), if it was fitted to the rows

    @property
    def name(self) -> str:
        shape = self.family or "linear"
        if self.roughness:
            shape = "fitted lengthscales" if self.metric.ndim == 1 else "fitted directions"
        return f"{shape} on {self.view.name if self.knots is None else 'ranks'}"

    @property
    def linear_inputs(self) -> np.ndarray | bool:
        """[D]: those that a fitted kernel leaves to its trend."""
        return self.metric < _FLAT if self.roughness and self.metric.ndim == 1 and self.view.axes is None else False

    def scaled(self, U: Array) -> Array:
        U = U if self.knots is None else _ranks(U, self.knots)
        return U * self.metric if self.metric.ndim == 1 else U @ self.metric

    def _squared_distances(self, U: Array, V: np.ndarray) -> Array:
        a, b = self.scaled(U), self.scaled(V)
        return squared_distances(a, b) if self.knots is None else _cityblock(a, b) ** 2

    def spanning(self, X: np.ndarray, lengthscales: float) -> Self:
        """Stretched until the median distance between rows is so many lengthscales."""
        U = self.view(X[:: 1 + len(X) // _MEDIAN_ROWS])
        squares = self._squared_distances(U, U)
        apart = squares[squares > 1e-12 * squares.max()]
        return replace(self, metric=self.metric * lengthscales / np.sqrt(np.median(apart))) if len(apart) else self

    def __call__(self, X: Array, Z: np.ndarray) -> Array:
        U, V = self.view(X), self.view(Z)
        K = U @ (V.T * (self.trend / V.shape[1])) + 1.0
        if self.family is None:
            return K
        squares = self._squared_distances(U, V)
        if self.roughness:
            K += matern.profile("Matern32", squares * (3.0 * self.shortening**2), self.roughness)[0]
        return K + matern.profile(self.family, squares * matern.DISTANCE_FACTORS[self.family])[0]

    def diagonal(self, X: Array) -> Array:
        U = self.view(X)
        return ops.dot(U, U, 1) * (self.trend / U.shape[1]) + (1.0 + (self.family is not None) + self.roughness)
