"""Coordinates for a matrix whose columns can be rotated into each other at little cost.

Such a posterior is a thin ring, which no fixed mass matrix suits. It is straight in a shape and a rotation:

    matrix = frame · shape · rotation,

where `frame` [N, K] has fixed orthonormal columns, and `shape` [K, Q] is zero above its diagonal. With K = N they reach
every matrix. With K = Q the frame is the matrix's own span, in which its columns are only mixed and rescaled.
Any leading axes are those of chains.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from mogp.linalg.ops import diagonal, transpose


@cache
def _layout(N: int, K: int, Q: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The shape's free entries, the pairs of columns, and the diagonal's powers in the Jacobian."""
    return np.tri(K, Q, dtype=bool), ~np.tri(Q, dtype=bool), N - K + Q - 1.0 - np.arange(min(K, Q))


def principal_frame(matrix: np.ndarray, is_full: bool) -> np.ndarray:
    """What `Rotated.of` needs as a reference, from one matrix [N, Q]."""
    return np.linalg.svd(matrix, full_matrices=is_full)[0]


class Rotated(NamedTuple):
    frame: np.ndarray
    shape: np.ndarray
    rotation: np.ndarray

    @classmethod
    def of(cls, matrix: np.ndarray, frame: np.ndarray, signs: np.ndarray, rng: np.random.Generator) -> "Rotated":
        """The shape's diagonal gets these signs. With too few rows to settle the rotation, the rest of it is drawn."""
        *chains, N, Q = matrix.shape
        if frame.shape[1] < N:  # the basis of the span that is nearest to the reference, and so depends on nothing else
            span = np.linalg.qr(matrix)[0]
            left, _, right = np.linalg.svd(transpose(span) @ frame)
            frame = span @ left @ right
        inside, lacking = transpose(frame) @ matrix, max(Q - N, 0)
        square = np.concatenate([inside[..., :Q, :], rng.standard_normal((*chains, lacking, Q))], -2)
        basis, triangle = np.linalg.qr(transpose(square))
        signs = np.concatenate([signs, np.ones((*chains, lacking))], -1)
        basis *= (np.copysign(1.0, diagonal(triangle)) * signs)[..., None, :]
        return cls(frame, np.tril(inside @ basis), transpose(basis))

    @property
    def _parts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return _layout(*self.frame.shape[-2:], self.shape.shape[-1])

    @property
    def signs(self) -> np.ndarray:
        return np.copysign(1.0, diagonal(self.shape))

    @property
    def size(self) -> int:
        """The number of coordinates: the shape's, then an angle for each pair of columns."""
        return sum(map(np.count_nonzero, self._parts[:2]))

    def matrix(self) -> np.ndarray:
        return self.frame @ self.shape @ self.rotation

    def moved(self, step: np.ndarray) -> "Rotated":
        lower, pairs, _ = self._parts
        shape, half, count = self.shape.copy(), np.zeros(self.rotation.shape), np.count_nonzero(lower)
        shape[..., lower] += step[..., :count]
        half[..., pairs] = 0.5 * step[..., count:]
        cayley = 2 * np.linalg.inv(np.eye(len(pairs)) - half + transpose(half)) - np.eye(len(pairs))
        return Rotated(self.frame, shape, cayley @ self.rotation)

    def log_jacobian(self) -> np.ndarray:
        """As in Bartlett's decomposition, with rotations measured uniformly."""
        return np.log(np.abs(diagonal(self.shape))) @ self._parts[2]

    def gradient(self, by_matrix: np.ndarray) -> np.ndarray:
        """Of a log density plus `log_jacobian`, from that density's by the matrix."""
        lower, pairs, powers = self._parts
        by_shape = transpose(self.frame) @ by_matrix @ transpose(self.rotation)
        by_rotation, places = transpose(self.shape) @ by_shape, np.arange(len(powers))
        by_shape[..., places, places] += powers / diagonal(self.shape)
        return np.concatenate([by_shape[..., lower], (by_rotation - transpose(by_rotation))[..., pairs]], -1)
