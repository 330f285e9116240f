"""Outputs that are not continuous, as rising functions of a Gaussian value t.

Each kind is an amount a = g⁻¹(max(t, 0)), capped at 1 for fractions and binary outputs, and rounded up for counts and
binary outputs (Kowal and Canale 2020). So a binary output is a probit, a count an ordinal probit, and exact zeros are
Tobin's. A cell then either gives t, or bounds it. The warp is a Box-Cox transform of shifted odds:

    g(a) = ((1 + u)^λ - 1) / λ,     1 + u = (1 + a / c) / (1 - b a),     with b = 0 unless a is a fraction.

At λ = ½ it steadies the variance of Poisson counts, and near λ = 0 that of overdispersed ones.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import roots_hermitenorm

from mogp.data.checked_table import CheckedTable
from mogp.linalg import ops
from mogp.linalg.ops import Array

_SUMMED_COUNTS = 32  # the chances of larger counts are smooth enough to be integrated
_BELOW, _ABOVE = 8.0, 12.0  # standard deviations. Squares of lognormal amounts have their weight far above the mean
_LEGENDRE = np.polynomial.legendre.leggauss(64)
HERMITE = roots_hermitenorm(24)[0], roots_hermitenorm(24)[1] / np.sqrt(2 * np.pi)  # nodes and weights for N(0, 1)
# The values that one cell's moments take at once in a graph, with noise and without.
GRAPH_COSTS = {True: 2 * len(_LEGENDRE[0]), False: 2 * len(_LEGENDRE[0]) * len(HERMITE[0])}


class Support(NamedTuple):
    is_whole: bool
    top: float
    description: str


SUPPORTS = {
    "count": Support(True, np.inf, "a whole number from 0 to 10¹²"),
    "binary": Support(True, 1.0, "0 or 1"),
    "fraction": Support(False, 1.0, "between 0 and 1"),
    "nonnegative": Support(False, np.inf, "0 or more"),
}
_LARGEST_COUNT = 1e12  # the bounds of a larger one are too close to tell apart


def _summed(term: Callable[[Array], Array], rule: tuple[np.ndarray, np.ndarray], like: Array) -> Array:
    """Σ weight · term(node). Arrays take a node at a time, and stay in the cache. A graph takes all at once."""
    nodes, weights = rule
    if ops.on_host(like):
        return sum(weight * term(node) for node, weight in zip(nodes, weights, strict=True))
    return ops.weighted_sum(weights, term(nodes.reshape(-1, *[1] * len(like.shape))))


def is_outside(kind: str, Y: np.ndarray) -> np.ndarray:
    """Where Y holds what an output of this kind cannot be. NaN is a gap."""
    is_whole, top, _ = SUPPORTS[kind]
    return (Y < 0) | (top < Y) | (is_whole & ((np.ceil(Y) > Y) | (Y > _LARGEST_COUNT)))


def check_kinds(Y: CheckedTable, kind: str, positions: np.ndarray) -> None:
    outside = is_outside(kind, Y.values) & np.isin(np.arange(Y.values.shape[1]), positions)
    Y.reject(outside, f"not {SUPPORTS[kind].description}", f'Its kind is "{kind}": correct the cell, or make it NaN.')


@dataclass(frozen=True)
class OutputKind:
    """The K outputs of one kind. Arrays have those on their last axis."""

    name: str
    positions: np.ndarray  # [K]
    offset: np.ndarray  # c
    power: np.ndarray  # λ
    bend: np.ndarray  # b

    def among(self, positions: np.ndarray) -> Self:
        """Those of its outputs that are at `positions`, numbered by their places there."""
        places, kept = np.nonzero(positions[:, None] == self.positions)
        return replace(self, positions=places, offset=self.offset[kept], power=self.power[kept], bend=self.bend[kept])

    def _log_odds(self, amounts: np.ndarray | float) -> np.ndarray:
        return np.log1p(amounts / self.offset) - np.log1p(-self.bend * amounts)

    def warp(self, amounts: np.ndarray | float) -> np.ndarray:
        """g(a)"""
        return np.expm1(self.power * self._log_odds(amounts)) / self.power

    def log_slope(self, amounts: np.ndarray) -> np.ndarray:
        """log g'(a)"""
        slope = 1 / (amounts + self.offset) + self.bend / (1 - self.bend * amounts)
        return self.power * self._log_odds(amounts) + np.log(slope)

    def _amounts(self, t: Array) -> Array:
        """g⁻¹(t), for t ≥ 0."""
        u = ops.expm1(ops.clip(ops.log1p(t * self.power) / self.power, 0.0, 300.0))
        return u / ((u + 1.0) * self.bend + 1 / self.offset)

    def values(self, t: np.ndarray) -> np.ndarray:
        is_whole, top, _ = SUPPORTS[self.name]
        amounts = np.minimum(self._amounts(np.maximum(t, 0.0)), top)
        return np.ceil(amounts) if is_whole else amounts

    def bounds(self, Y: np.ndarray) -> np.ndarray:
        """[2, ...]: the least and the greatest t that give these values. They are equal in a cell that gives t."""
        is_whole, top, _ = SUPPORTS[self.name]
        lower = np.where(Y == 0, -np.inf, self.warp(np.maximum(Y - is_whole, 0.0)))
        return np.array([lower, np.where(top == Y, np.inf, self.warp(Y))])

    def _moments(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """The outputs' means and variances, for t ~ N(mean, variance): arrays or traced tensors.

        Both are sums or integrals of P(a > s) over s. A count's sum goes on as an integral, by the midpoint rule.
        """
        is_whole, top, _ = SUPPORTS[self.name]
        deviation, summed = ops.sqrt(ops.maximum(variance, 1e-60)), int(min(top, _SUMMED_COUNTS)) * is_whole
        least, sums = max(summed - 0.5, 0.0), 0.0

        def above(amount: Array) -> Array:
            chance = ops.ndtr((mean - self.warp(amount)) / deviation)
            return ops.stack([chance, chance * (2.0 * amount + 1.0 if is_whole else 1.0)], -1)

        def between(node: Array) -> Array:
            z = low + half * (node + 1.0)
            amount = self._amounts(ops.maximum(mean + deviation * z, 0.0))
            excess = (amount - least) * half * ops.exp(-0.5 * z * z) / np.sqrt(2 * np.pi)
            return ops.stack([excess, excess * (amount + (least + is_whole))], -1)

        if summed:
            sums = _summed(above, (np.arange(float(summed)), np.ones(summed)), mean)
        if summed < top:
            low = ops.clip((-mean + self.warp(least)) / deviation, -_BELOW, _ABOVE)
            high = ops.clip((-mean + self.warp(top)) / deviation, -_BELOW, _ABOVE) if top == 1 else _ABOVE
            half = 0.5 * (high - low)
            sums = sums + _summed(between, _LEGENDRE, mean) + (above(top) if top == 1 else 0.0)
        first, second = ops.unstack(sums, -1)
        return ops.clip(first, 0.0, top), ops.maximum(second - first * first, 0.0)

    def moments(self, mean: Array, variance: Array, noise: Array = None) -> tuple[Array, Array]:
        """Of the outputs. Given `noise`, of E[y | s], for a signal s ~ N(mean, variance) and t ~ N(s, noise)."""
        if noise is None:
            return self._moments(mean, variance)
        overall, deviation = self._moments(mean, variance + noise)[0], ops.sqrt(ops.maximum(variance, 1e-60))
        return overall, _summed(lambda z: (self._moments(mean + deviation * z, noise)[0] - overall) ** 2, HERMITE, mean)
