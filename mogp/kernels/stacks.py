"""Several default kernels in one evaluation, where a call for each would take longer than the arithmetic.

A sampler asks for the matrices on a few dozen rows a hundred thousand times, and a server for one row at a time.
"""

from collections.abc import Callable, Sequence
from itertools import groupby, pairwise

import numpy as np

from mogp.kernels import matern
from mogp.kernels.protocol import Kernel, Pullback
from mogp.kernels.stationary import Stationary
from mogp.kernels.two_scale import TwoScale, blend
from mogp.linalg import ops
from mogp.linalg.ops import Array

Stack = Callable[[np.ndarray], tuple[np.ndarray, Pullback]]  # from parameters [B, K] to matrices [B, N M]

_MOST_DIFFERENCES = 50_000  # N M D
_MOST_EXPANDED = 100.0  # lengthscales from the centre; more than for Kuu, since nothing is factorised


class CrossCovariances:
    """For each kernel a 1 and then k(x, Z), side by side, with all the distances from one product."""

    def __init__(self, kernels: Sequence[Stationary], points: Sequence[np.ndarray]) -> None:
        self._centre, self._unit = kernels[0].centre, np.min([kernel.lengthscales for kernel in kernels], 0)
        rows, families, self.is_precise = [], [], True
        for kernel, Z in zip(kernels, points, strict=True):
            b = (Z - self._centre) / kernel.lengthscales
            self.is_precise &= not kernel.is_wide(Z, _MOST_EXPANDED).any()
            rate = np.divide(self._unit, kernel.lengthscales, out=np.zeros(b.shape[1]), where=kernel.spread > 0)
            squares = matern.ROUNDING * np.column_stack([np.tile(rate**2, (len(b), 1)), np.square(b).sum(1)])
            factors = matern.DISTANCE_FACTORS[kernel.family] * np.hstack([-2 * rate * b, squares])
            rows += [np.zeros((1, factors.shape[1])), factors]  # at distance zero, every family is 1
            families += [kernel.family] * (1 + len(b))
        right, runs = np.vstack(rows).T, [(family, len(list(run))) for family, run in groupby(families)]
        parts = ops.split(right, [size for _, size in runs], 1)
        self._runs = [
            (family, part[:-1].copy(), part[-1].copy()) for (family, _), part in zip(runs, parts, strict=True)
        ]

    def __call__(self, X: Array) -> Array:
        a = (X - self._centre) / self._unit
        left, parts = ops.concat([a, a * a], 1), []
        for family, right, constant in self._runs:
            scaled = left @ right
            scaled += constant
            parts.append(matern.profile(family, scaled)[0])
        return parts[0] if len(parts) == 1 else ops.concat(parts, 1)


def _stationary(kernels: Sequence[Stationary], X: np.ndarray, Z: np.ndarray | None) -> Stack:
    differences = np.square(X.T[:, :, None] - (X if Z is None else Z).T[:, None]).reshape(X.shape[1], -1)
    units = np.array([kernel.at(0 * kernel.parameters).lengthscales ** -2 for kernel in kernels])
    family = kernels[0].family

    def stack(parameters: np.ndarray) -> tuple[np.ndarray, Pullback]:
        weights = units * np.exp(-2 * parameters)
        k, slope, factor = matern.profile(family, (matern.DISTANCE_FACTORS[family] * weights) @ differences)
        return k, lambda gradient: factor * weights * ((gradient * slope()) @ differences.T)

    return stack


def _two_scale(kernels: Sequence[TwoScale], X: np.ndarray, Z: np.ndarray | None) -> Stack:
    long = _stationary([kernel.long for kernel in kernels], X, Z)
    short = _stationary([kernel.short for kernel in kernels], X, Z)
    split = 1 + X.shape[1]
    return lambda parameters: blend(parameters[:, :1], long(parameters[:, 1:split]), short(parameters[:, split:]))


def _general(kernels: Sequence[Kernel], X: np.ndarray, Z: np.ndarray | None) -> Stack:
    def stack(parameters: np.ndarray) -> tuple[np.ndarray, Pullback]:
        found = [kernel.at(row).matrix(X, Z) for kernel, row in zip(kernels, parameters, strict=True)]

        def pullback(gradient: np.ndarray) -> np.ndarray:
            parts = zip(found, gradient, strict=True)
            return np.array([back(row.reshape(K.shape)) for (K, back), row in parts])

        return np.array([np.ravel(K) for K, _ in found]), pullback

    return stack


_QUICK: dict[type, Callable[..., Stack]] = {Stationary: _stationary, TwoScale: _two_scale}


def are_quick(kernels: Sequence[Kernel]) -> bool:
    """The default kernels are, since they are evaluated together. Any other is evaluated by itself."""
    return all(type(kernel) in _QUICK for kernel in kernels)


class Grams:
    """Called with all the kernels' parameters in a row, it gives k(X, Z) [B, N, M], or k(X, X), and a pullback."""

    def __init__(self, kernels: Sequence[Kernel], X: np.ndarray, Z: np.ndarray | None = None) -> None:
        self._kernels, self._shape = kernels, (len(kernels), len(X), len(X if Z is None else Z))
        ends = np.cumsum([0, *(len(kernel.parameters) for kernel in kernels)])
        self._places = [np.arange(first, last) for first, last in pairwise(ends)]
        kinds: dict[tuple, list[int]] = {}
        for number, kernel in enumerate(kernels):
            kinds.setdefault((type(kernel), kernel.name, len(kernel.parameters)), []).append(number)
        quick = _QUICK if self._shape[2] * X.size <= _MOST_DIFFERENCES else {}
        self._stacks = []
        for (kind, *_), members in kinds.items():
            stack = quick.get(kind, _general)([kernels[b] for b in members], X, Z)
            self._stacks.append((np.array(members), np.array([self._places[b] for b in members]), stack))
        # The default kernels' priors are Gaussian, so two gradients give them in full.
        self._gaussian: tuple[np.ndarray, np.ndarray] | None = None
        if are_quick(kernels):
            at_zero, at_one = (self.log_prior(np.full(ends[-1], value))[1] for value in (0.0, 1.0))
            self._gaussian = at_zero / (at_zero - at_one), at_zero - at_one

    def __call__(self, parameters: np.ndarray) -> tuple[np.ndarray, Pullback]:
        matrices, pullbacks = np.empty((self._shape[0], self._shape[1] * self._shape[2])), []
        for members, places, stack in self._stacks:
            matrices[members], back = stack(parameters[places])
            pullbacks.append(back)

        def pullback(gradient: np.ndarray) -> np.ndarray:
            result, flat = np.empty(len(parameters)), gradient.reshape(matrices.shape)
            for (members, places, _), back in zip(self._stacks, pullbacks, strict=True):
                result[places] = back(flat[members])
            return result

        return matrices.reshape(self._shape), pullback

    def log_prior(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """Of all the kernels, and its gradient."""
        if self._gaussian is not None:
            offsets = self._gaussian[0] - parameters
            gradient = self._gaussian[1] * offsets
            return -0.5 * float(offsets @ gradient), gradient
        pairs = zip(self._kernels, self._places, strict=True)
        priors = [kernel.at(parameters[places]).log_prior() for kernel, places in pairs]
        return sum(value for value, _ in priors), np.concatenate([np.zeros(0), *(slope for _, slope in priors)])
