"""Whitened inducing features φ(x) = L⁻¹ k(Z, x) of one kernel, and the choice of Z."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf
from scipy.spatial.distance import cdist

from mogp.kernels.protocol import Kernel, Pullback
from mogp.kernels.stationary import centre_and_spread
from mogp.linalg import ops
from mogp.linalg.backend import TENSORFLOW, Backend
from mogp.linalg.batched import greedy_pivots, inverse_root
from mogp.linalg.ops import Array, add_diagonal
from mogp.linalg.tracing import stored

JITTER = 1e-12  # relative to the kernel's variance; more would act as noise on noise-free data
_WELL_CONDITIONED = 1e8
_FEWEST_CANDIDATES = 400
_CANDIDATES_PER_POINT = 3


def coincide(X: Array, Z: np.ndarray) -> Array:
    """[N, M]: one where a row of X equals a row of Z, and zero elsewhere."""
    if ops.on_host(X):
        return cdist(X, Z, "chebyshev") == 0
    return tf.cast(tf.reduce_all(tf.equal(X[:, None], Z), 2), tf.float64)


class BasisFeatures(NamedTuple):
    values: Array  # [N, M]
    residual: Array  # [N], k(x, x) - ‖φ(x)‖²
    pullback: Callable[[Array, Array], np.ndarray]


class _Whitening(NamedTuple):
    inverse_root: np.ndarray  # L⁻¹
    is_stable: bool  # whether it hardly magnifies rounding
    added: float  # to the diagonal of k(Z, Z)
    pullback: Pullback  # of k(Z, Z)


@dataclass(frozen=True)
class Basis:
    kernel: Kernel
    points: np.ndarray  # Z [M, D]
    nugget: Any = 0.0  # the variance of white noise on the values at Z: one for all, or [M]
    jitter_is_signal: bool = False
    pinned_whitener: np.ndarray | None = None  # L⁻¹, where it is not to be computed again

    def pinned(self) -> Self:
        """Near singularity L depends on rounding, so whitened coefficients are kept together with their L⁻¹."""
        return self if self.is_well_conditioned else replace(self, pinned_whitener=self._whitening.inverse_root)

    def __getstate__(self) -> dict:
        """Without the cached pullback, which cannot be pickled."""
        return {name: value for name, value in vars(self).items() if name != "_whitening"}

    @cached_property
    def _whitening(self) -> _Whitening:
        K, pullback = self.kernel.matrix(self.points)
        size = float(K.diagonal().mean())
        added = self.nugget if np.any(self.nugget) else JITTER * size + 1e-300
        whitener = inverse_root(add_diagonal(K, added))[0] if self.pinned_whitener is None else self.pinned_whitener
        is_stable = bool(np.abs(whitener).max() ** 2 * size < _WELL_CONDITIONED)
        return _Whitening(whitener, is_stable, added, pullback)

    @property
    def whitener(self) -> np.ndarray:
        """L⁻¹"""
        return self._whitening.inverse_root

    @property
    def is_well_conditioned(self) -> bool:
        return self._whitening.is_stable

    @property
    def added_variance(self) -> float:
        """The nugget, or else the jitter."""
        return self._whitening.added

    def features(self, X: Array, backend: Backend = TENSORFLOW) -> BasisFeatures:
        """Features at X. The pullback holds for functions of φ φᵀ alone, as a bound at its optimal q is."""
        whiten, is_stable, added, square_pullback = self._whitening
        dtype = backend.dtype
        cross, cross_pullback = self.kernel.matrix(X := backend.array(X), self.points)
        if self.jitter_is_signal:
            cross = cross + added * coincide(ops.viewed(X), self.points)
        diagonal, diagonal_pullback = self.kernel.diagonal(ops.viewed(X))
        values = ops.matmul(cross, stored(whiten, cross), transpose_b=True)
        residual = ops.maximum(ops.like(diagonal, values) - ops.dot(values, values, 1), 0.0)

        def pullback(by_values: Array, by_residual: Array) -> np.ndarray:
            by_values = by_values - values * (2.0 * by_residual[:, None])
            # Whitened last, or rounding in the long sum would be magnified twice.
            inner = ops.matmul(ops.matmul_in(dtype, values, by_values, transpose_a=True), whiten)
            by_cross = ops.matmul_in(dtype if is_stable else np.float64, by_values, whiten)
            by_square = ops.matmul(whiten, inner, transpose_a=True)
            by_diagonal = diagonal_pullback(by_residual)
            return cross_pullback(by_cross) - 0.5 * square_pullback(np.asarray(by_square)) + by_diagonal

        return BasisFeatures(values, residual, pullback)

    @classmethod
    def exact(cls, kernel: Kernel, X: np.ndarray) -> Self:
        """On every row of X, which must be distinct.

        The jitter counts as part of the process at those rows. The model is then off by the jitter; otherwise a
        smooth kernel's predictions would be off by its root.
        """
        return cls(kernel, X, jitter_is_signal=True)

    @classmethod
    def select(cls, kernel: Kernel, X: np.ndarray, tolerance: float, limit: int, expected: int = 0) -> Self:
        """The fewest rows of X, at most `limit`, that leave a mean residual variance below `tolerance`.

        X must be in random order: only its first rows are candidates, a few for each point `expected`.
        """
        while True:
            candidates = X[: max(_FEWEST_CANDIDATES, _CANDIDATES_PER_POINT * min(expected, limit))]
            # The outermost first: they win ties, and points that start from the edge cover better.
            centre, spread = centre_and_spread(candidates)
            distances = np.square((candidates - centre) / np.where(spread > 0, spread, 1.0)).sum(1)
            candidates = candidates[np.argsort(-distances, kind="stable")]
            K, _ = kernel.matrix(candidates)
            floor = JITTER * float(K.diagonal().mean())
            pivots, residuals = greedy_pivots(K, max(tolerance, floor))
            count = min(1 + np.count_nonzero(residuals > tolerance), len(pivots), limit)
            if len(candidates) == len(X) or 2 * count <= len(candidates):
                return cls(kernel, candidates[pivots[:count]])
            expected = 2 * count
