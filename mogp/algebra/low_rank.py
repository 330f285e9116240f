"""One Gaussian per row, each with a low-rank plus diagonal covariance. Nothing here forms a [P, P] matrix unasked."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from mogp.algebra.linalg import add_diagonal, inverse_root, tensor


class LowRank(NamedTuple):
    """y_n = mean_n + loadings_nᵀ z_n + e_n, with z_n standard normal and Cov e_n = diag(diagonal_n)."""

    mean: tf.Tensor  # [N, P]
    loadings: tf.Tensor  # [N, K, P]
    diagonal: tf.Tensor  # [N, P]

    @classmethod
    def uncorrelated(cls, mean: tf.Tensor, variance: tf.Tensor) -> "LowRank":
        return cls(mean, tf.zeros([tf.shape(mean)[0], 0, mean.shape[1]], tf.float64), variance)

    def variance(self) -> tf.Tensor:
        return (
            tf.reduce_sum(tf.square(self.loadings), 1) + self.diagonal if self.loadings.shape[1] != 0 else self.diagonal
        )

    def covariance(self) -> tf.Tensor:
        return add_diagonal(tf.matmul(self.loadings, self.loadings, transpose_a=True), self.diagonal)

    def widened(self, factors: np.ndarray | float) -> "LowRank":
        """With each row's covariance multiplied by its factor."""
        column = np.reshape(factors, (-1, 1))
        return LowRank(self.mean, self.loadings * np.sqrt(column)[:, None], self.diagonal * column)

    def columns(self, outputs: np.ndarray) -> "LowRank":
        return LowRank(*(tf.gather(part, outputs, axis=-1) for part in self))

    def log_density(self, Y: np.ndarray) -> tf.Tensor:
        """Joint over the cells of each row of Y that are not NaN [N], by Woodbury's identity, in O(N P K²)."""
        seen = ~np.isnan(Y)
        evidence = Evidence(self, seen)
        errors = tf.where(seen, tensor(Y) - self.mean, 0.0)
        z = evidence.latent_mean(errors[:, None])
        # Summed as two squares, which cannot cancel when the diagonal is tiny.
        left = errors - tf.matmul(z, self.loadings)[:, 0]
        cells = evidence.precision * tf.square(left) + tf.where(seen, tf.math.log(2 * np.pi * self.diagonal), 0.0)
        return -0.5 * (tf.reduce_sum(cells, 1) + tf.reduce_sum(tf.square(z), [1, 2]) + evidence.log_determinant)


class Evidence:
    """What the `seen` cells [N, P] of a LowRank y say about its z, and so about anything else that loads on z."""

    def __init__(self, source: LowRank, seen: np.ndarray, informative: np.ndarray | None = None) -> None:
        """Rows that are not `informative` have been accounted for already: their seen cells leave z as it is."""
        self.source, self.seen = source, seen
        used = seen if informative is None else seen & informative[:, None]
        self.precision = tf.where(used, tf.math.reciprocal(source.diagonal), 0.0)
        self._weighted = source.loadings * self.precision[:, None]
        information = add_diagonal(tf.matmul(self._weighted, source.loadings, transpose_b=True), 1.0)
        self._root, self.log_determinant = inverse_root(information)

    def latent_mean(self, errors: tf.Tensor) -> tf.Tensor:
        """E z [N, S, K] for each of S sets of errors y - E y [N, S, P]."""
        projected = tf.matmul(errors, self._weighted, transpose_b=True)
        return tf.matmul(tf.matmul(projected, self._root, transpose_b=True), self._root)

    def _own_share(self, target: LowRank) -> tuple[tf.Tensor, tf.Tensor]:
        """The part of a seen cell's e that is the target's, and the target's loadings once that is known."""
        share = tf.where(self.seen, target.diagonal / self.source.diagonal, 0.0)
        padding = [[0, 0], [0, self.source.loadings.shape[1] - target.loadings.shape[1]], [0, 0]]
        return share, tf.pad(target.loadings, padding) - share[:, None] * self.source.loadings

    def shift(self, target: LowRank, errors: tf.Tensor) -> tf.Tensor:
        """How far errors [N, S, P] in the seen cells move `target`, which is y or a part of it, such as its signal.

        A part loads on the first entries of z, and its e is a summand of y's.
        """
        share, loadings = self._own_share(target)
        errors = tf.where(self.seen[:, None], errors, 0.0)
        return tf.matmul(self.latent_mean(errors), loadings) + share[:, None] * errors

    def condition(self, target: LowRank, Y: np.ndarray) -> LowRank:
        share, loadings = self._own_share(target)
        mean = target.mean + self.shift(target, (tensor(Y) - self.source.mean)[:, None])[:, 0]
        return LowRank(mean, tf.matmul(self._root, loadings), target.diagonal * (1.0 - share))
