"""Whitened inducing features φ(x) = L⁻¹ k(Z, x) of one kernel, and the choice of Z."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import tensorflow as tf
from scipy.spatial.distance import cdist

from mogp.algebra.kernel import Kernel, Pullback
from mogp.algebra.linalg import add_diagonal, greedy_pivots, inverse_root, tensor

JITTER = 1e-12  # relative to the kernel's variance; more would act as noise on noise-free data
_FEWEST_CANDIDATES = 400
_CANDIDATES_PER_POINT = 3
_MOST_RESIDUAL_ANCHORS = 2000


class BasisFeatures(NamedTuple):
    values: tf.Tensor  # [N, M]
    residual: tf.Tensor  # [N], k(x, x) - ‖φ(x)‖²
    pullback: Callable[[tf.Tensor, tf.Tensor], np.ndarray]


@dataclass(frozen=True)
class Basis:
    kernel: Kernel
    points: np.ndarray  # Z [M, D]
    nugget: float = 0.0  # the variance of white noise on the values at Z
    jitter_is_signal: bool = False

    def __reduce__(self) -> tuple:
        return Basis, (
            self.kernel,
            self.points,
            self.nugget,
            self.jitter_is_signal,
        )  # without the cached closure, which cannot be pickled

    @cached_property
    def _added_variance(self) -> float:
        return self.nugget or JITTER * float(tf.reduce_mean(self.kernel.diagonal(self.points)[0])) + 1e-300

    @cached_property
    def _whitening(self) -> tuple[tf.Tensor, Pullback]:
        K, pullback = self.kernel.matrix(self.points)
        return inverse_root(add_diagonal(K, self._added_variance))[0], pullback

    @property
    def whitener(self) -> tf.Tensor:
        """L⁻¹"""
        return self._whitening[0]

    def features(self, X: np.ndarray) -> BasisFeatures:
        """Features at X. The pullback holds for functions of φ φᵀ alone, as a bound at its optimal q is."""
        whiten, square_pullback = self._whitening
        cross, cross_pullback = self.kernel.matrix(X, self.points)
        if self.jitter_is_signal:
            cross += tensor(self._added_variance * (cdist(X, self.points, "chebyshev") == 0))
        diagonal, diagonal_pullback = self.kernel.diagonal(X)
        values = tf.matmul(cross, whiten, transpose_b=True)
        residual = tf.nn.relu(diagonal - tf.reduce_sum(tf.square(values), 1))

        def pullback(by_values: tf.Tensor, by_residual: tf.Tensor) -> np.ndarray:
            by_cross = tf.matmul(by_values - values * tf.expand_dims(2.0 * by_residual, 1), whiten)
            by_square = tf.matmul(whiten, tf.matmul(values, by_cross, transpose_a=True), transpose_a=True)
            return cross_pullback(by_cross) - 0.5 * square_pullback(by_square) + diagonal_pullback(by_residual)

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
            K, _ = kernel.matrix(candidates)
            floor = JITTER * float(tf.reduce_mean(tf.linalg.diag_part(K)))
            pivots, left = greedy_pivots(K, max(tolerance, floor))
            count = min(1 + np.count_nonzero(left > tolerance), len(pivots), limit)
            if len(candidates) == len(X) or 2 * count <= len(candidates):
                return cls(kernel, candidates[pivots[:count]])
            expected = 2 * count

    def residual_root(self, X: np.ndarray) -> tuple[tf.Tensor, tf.Tensor | None]:
        """B [N, K] and r [N] such that B Bᵀ + diag(r) is the covariance that the features leave out.

        Exact, with no r, up to _MOST_RESIDUAL_ANCHORS rows. Beyond, what that many miss is taken as independent.
        """
        values, residual, _ = self.features(X)
        anchors = np.random.default_rng(0).permutation(len(X))[:_MOST_RESIDUAL_ANCHORS]

        def left_out(rows: np.ndarray, columns: np.ndarray | None = None) -> tf.Tensor:
            K, _ = self.kernel.matrix(X[rows], None if columns is None else X[columns])
            others = tf.gather(values, rows if columns is None else columns)
            return K - tf.matmul(tf.gather(values, rows), others, transpose_b=True)

        floor = 1e5 * JITTER * float(tf.reduce_max(self.kernel.diagonal(X)[0])) + 1e-300
        anchors = anchors[greedy_pivots(left_out(anchors), floor)[0]]
        whiten, _ = inverse_root(add_diagonal(left_out(anchors), tensor(floor)))
        root = tf.matmul(left_out(np.arange(len(X)), anchors), whiten, transpose_b=True)
        is_exact = len(X) <= _MOST_RESIDUAL_ANCHORS
        return root, None if is_exact else tf.nn.relu(residual - tf.reduce_sum(tf.square(root), 1))
