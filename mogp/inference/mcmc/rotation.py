"""Coordinates for a matrix whose columns can be rotated into each other at little cost.

Such a posterior is a thin ring, which no fixed mass matrix suits. It is straight in a shape and a rotation:

    matrix = frame · shape · rotation,

where `frame` [N, N] is a fixed orthogonal matrix, and `shape` [N, Q] is zero above its diagonal.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from mogp.inference.mcmc.target import Arrays


@cache
def _layout(N: int, Q: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The shape's free entries, the pairs of columns, an identity, and the diagonal's powers in the Jacobian."""
    return np.tri(N, Q, dtype=bool), ~np.tri(Q, dtype=bool), np.eye(Q), Q - 1.0 - np.arange(min(N, Q))


def first_frame(matrix: np.ndarray) -> Arrays:
    """What a chain keeps for `Rotated.of`. The frame is that of the matrix's principal components."""
    return {"frame": np.linalg.eigh(-matrix @ matrix.T)[1], "signs": np.ones(min(matrix.shape))}


class Rotated(NamedTuple):
    frame: np.ndarray
    shape: np.ndarray
    rotation: np.ndarray

    @classmethod
    def of(cls, matrix: np.ndarray, chain: Arrays, rng: np.random.Generator) -> "Rotated":
        """The shape's diagonal gets the chain's signs. With too few rows to settle the rotation, the rest is drawn."""
        inside, signs, Q = chain["frame"].T @ matrix, chain["signs"], matrix.shape[1]
        basis, triangle = np.linalg.qr(np.vstack([inside[:Q], rng.standard_normal((Q - len(signs), Q))]).T)
        basis *= np.copysign(1.0, triangle.diagonal()) * np.append(signs, np.ones(Q - len(signs)))
        return cls(chain["frame"], np.tril(inside @ basis), basis.T)

    @property
    def signs(self) -> np.ndarray:
        return np.copysign(1.0, self.shape.diagonal())

    @property
    def size(self) -> int:
        """The number of coordinates: the shape's, then an angle for each pair of columns."""
        lower, pairs, *_ = _layout(*self.shape.shape)
        return np.count_nonzero(lower) + np.count_nonzero(pairs)

    def matrix(self) -> np.ndarray:
        return self.frame @ self.shape @ self.rotation

    def moved(self, step: np.ndarray) -> "Rotated":
        lower, pairs, identity, _ = _layout(*self.shape.shape)
        shape, half, count = self.shape.copy(), np.zeros(identity.shape), np.count_nonzero(lower)
        shape[lower] += step[:count]
        half[pairs] = 0.5 * step[count:]
        cayley = 2 * np.linalg.inv(identity - half + half.T) - identity
        return Rotated(self.frame, shape, cayley @ self.rotation)

    def log_jacobian(self) -> float:
        """As in Bartlett's decomposition, with rotations measured uniformly."""
        return float(_layout(*self.shape.shape)[3] @ np.log(np.abs(self.shape.diagonal())))

    def gradient(self, by_matrix: np.ndarray) -> np.ndarray:
        """Of a log density plus `log_jacobian`, from that density's by the matrix."""
        lower, pairs, identity, powers = _layout(*self.shape.shape)
        by_shape = self.frame.T @ by_matrix @ self.rotation.T
        by_rotation = self.shape.T @ by_shape
        by_shape[: len(powers)] += identity[: len(powers)] * (powers / self.shape.diagonal())[:, None]
        return np.concatenate([by_shape[lower], (by_rotation - by_rotation.T)[pairs]])
