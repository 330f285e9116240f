"""One Gaussian per row, each with a low-rank plus diagonal covariance. Nothing here forms a [P, P] matrix unasked."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from mogp.linalg import ops
from mogp.linalg.batched import inverse_root, tensor
from mogp.linalg.ops import Array


class LowRank(NamedTuple):
    """y_n = mean_n + loadings_nᵀ z_n + e_n, with z_n standard normal and Cov e_n = diag(diagonal_n)."""

    mean: Array  # [N, P]
    loadings: Array  # [N, K, P]
    diagonal: Array  # [N, P]

    @classmethod
    def uncorrelated(cls, mean: Array, variance: Array) -> "LowRank":
        return cls(mean, np.zeros((mean.shape[0], 0, mean.shape[1])), variance).together()

    def on_host(self) -> "LowRank":
        return LowRank(*map(np.asarray, self))

    def together(self) -> "LowRank":
        """All arrays, or all tensors if any part is on another device."""
        return self.on_host() if all(map(ops.is_in_host_memory, self)) else LowRank(*map(tensor, self))

    def variance(self) -> Array:
        return ops.dot(self.loadings, self.loadings, 1) + self.diagonal if self.loadings.shape[1] else self.diagonal

    def covariance(self) -> Array:
        return ops.add_diagonal(ops.transpose(self.loadings) @ self.loadings, self.diagonal)

    def widened(self, factors: np.ndarray | float) -> "LowRank":
        """With each row's covariance multiplied by its factor."""
        column = np.reshape(factors, (-1, 1))
        return LowRank(self.mean, self.loadings * np.sqrt(column)[:, None], self.diagonal * column)

    def floored(self) -> "LowRank":
        """Without noise a few nodes can fix every output; the floor keeps the joint density finite."""
        return self._replace(diagonal=self.diagonal + 1e-12 * self.variance())

    def columns(self, outputs: np.ndarray) -> "LowRank":
        return LowRank(*(ops.gather(part, outputs, -1) for part in self.together()))

    @np.errstate(all="ignore")
    def log_density(self, Y: np.ndarray) -> np.ndarray:
        """Joint over the cells of each row of Y that are not NaN [N], by Woodbury's identity, in O(N P K²)."""
        evidence = Evidence(self, ~np.isnan(Y))
        (mean, loadings, diagonal), seen = evidence.source, evidence.seen
        errors = only(seen, Y - mean)
        z = evidence.latent_mean(errors[:, None])
        # Summed as two squares, which cannot cancel when the diagonal is tiny.
        left = errors - (z @ loadings)[:, 0]
        cells = evidence.precision * left * left + only(seen, ops.log(2 * np.pi * diagonal))
        return -0.5 * np.asarray(ops.total(cells, 1) + ops.dot(z, z, 2)[:, 0] + evidence.log_determinant)


def only(kept: Array, values: Array) -> Array:
    """Zero where not `kept`, even for NaN. It masks an array's bits: `np.where` is slow on a mask without a pattern."""
    if ops.on_host(kept, values):
        return (values.view(np.int64) * kept).view(float)
    return tf.where(kept, values, np.zeros(()))


class Evidence:
    """What the `seen` cells [N, P] of a LowRank y say about its z, and so about anything else that loads on z."""

    @np.errstate(all="ignore")
    def __init__(self, source: LowRank, seen: np.ndarray, informative: np.ndarray | None = None) -> None:
        """Rows that are not `informative` have been accounted for already: their seen cells leave z as it is."""
        self._given, self.source = source, source.together()
        (_, loadings, diagonal), self.seen = self.source, ops.like(seen, self.source.mean)
        self.precision = only(self.seen if informative is None else self.seen & informative[:, None], 1 / diagonal)
        self._weighted = loadings * self.precision[:, None]
        information = ops.add_diagonal(ops.matmul(self._weighted, loadings, transpose_b=True), 1.0)
        # TensorFlow factorises a batch of small matrices in one call, and gives NaN for those that it cannot.
        self._root, self.log_determinant = (ops.like(part, loadings) for part in inverse_root(tensor(information)))

    def latent_mean(self, errors: Array) -> Array:
        """E z [N, S, K] for each of S sets of errors y - E y [N, S, P]."""
        return ops.matmul(errors, self._weighted, transpose_b=True) @ ops.transpose(self._root) @ self._root

    @np.errstate(all="ignore")
    def _share(self, target: LowRank) -> Array:
        """The part of each seen cell's e that is the target's."""
        return only(self.seen, ops.like(target.diagonal, self.seen) / self.source.diagonal)

    def _moved(self, target: LowRank, share: Array, z: Array) -> Array:
        """How far each of S values of z [N, S, K] moves the target, once the seen cells are held fixed."""
        whole = z @ self.source.loadings
        if target is not self._given:
            return z[..., : target.loadings.shape[1]] @ ops.like(target.loadings, z) - share[:, None] * whole
        whole *= 1.0 - share[:, None]
        return whole

    def shift(self, target: LowRank, errors: Array) -> Array:
        """How far errors [N, S, P] in the seen cells move `target`, which is y or a part of it, such as its signal.

        A part loads on the first entries of z, and its e is a summand of y's.
        """
        share, errors = self._share(target), only(self.seen[:, None], errors)
        return self._moved(target, share, self.latent_mean(errors)) + share[:, None] * errors

    def condition(self, target: LowRank, Y: np.ndarray) -> LowRank:
        (mean, _, diagonal), share = target.together(), self._share(target)
        mean = mean + self.shift(target, (Y - self.source.mean)[:, None])[:, 0]
        return LowRank(mean, self._moved(target, share, self._root), diagonal * (1.0 - share))
