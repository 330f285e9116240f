"""The one form that is exported: the mean and variance of W(x) f(x), for any number of rows."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from scipy.linalg import solve_triangular

from mogp.inducing.basis import JITTER, Basis
from mogp.inducing.prior import Prior
from mogp.io.export.kernels import graph_kernel

MOST_BYTES = 8 * 2**30
_LARGEST_CONSTANT = 4096  # values; a graph holds 2 GB at most, but variables take far longer to save

Marginals = Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]  # from X [N, D] to means and variances [N, P]


class Store:
    """The arrays of a graph, and the most values that one row needs at once."""

    def __init__(self) -> None:
        self.variables: list[tf.Variable] = []
        self.row_cost, self._bytes = 1, 0

    def __call__(self, values: Any) -> Any:
        values = np.asarray(values, np.float64)
        self._bytes += values.nbytes
        if self._bytes > MOST_BYTES:
            raise ValueError(
                f"The export would take more than {MOST_BYTES / 2**30:g} GiB, which is the limit. For a sampled "
                "model, give a smaller num_draws; otherwise use save and mogp.load."
            )
        if values.size <= _LARGEST_CONSTANT:
            return values
        self.variables.append(tf.Variable(values, trainable=False))
        return self.variables[-1]

    def needs(self, values_per_row: int) -> None:
        self.row_cost = max(self.row_cost, int(values_per_row))


def times_transpose(A: Any, B: Any) -> tf.Tensor:
    return tf.matmul(A, B, transpose_b=True)


def whitened(basis: Basis, alpha: np.ndarray) -> np.ndarray:
    """The coefficients on the features that give k(x, Z) α. Whitening the data instead would lose digits."""
    return solve_triangular(np.asarray(basis.whitener).T, alpha)


class GraphBasis:
    def __init__(self, basis: Basis, store: Store) -> None:
        self.kernel, self.points, self.whitener = graph_kernel(basis.kernel), basis.points, store(basis.whitener)
        self._jitter = basis.jitter_is_signal * JITTER * float(np.mean(basis.kernel.diagonal(basis.points)[0]))
        store.needs(basis.points.size)

    def __call__(self, X: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The features [N, M], and the variance that they leave out [N]."""
        cross = self.kernel.matrix(X, self.points)
        if self._jitter:
            cross += tf.cast(tf.reduce_all(tf.equal(X[:, None], self.points), 2), tf.float64) * self._jitter
        values = times_transpose(cross, self.whitener)
        return values, tf.nn.relu(self.kernel.diagonal(X) - tf.reduce_sum(tf.square(values), 1))


class GraphFeatures(NamedTuple):
    blocks: list[tf.Tensor]  # J of [N, M_j]
    residual: tf.Tensor  # [N, J]
    per_basis: list[tf.Tensor]


class GraphPrior:
    def __init__(self, prior: Prior, store: Store) -> None:
        self._prior, self.bases = prior, [GraphBasis(basis, store) for basis in prior.bases]
        self.widths = np.bincount([term.function for term in prior.terms], prior.sizes).astype(int)

    def split(self, values: np.ndarray, axis: int) -> list[np.ndarray]:
        """By function, along an axis of coefficients."""
        return np.split(values, np.cumsum(self.widths)[:-1], axis)

    def __call__(self, X: tf.Tensor) -> GraphFeatures:
        prior, found, ones = self._prior, [basis(X) for basis in self.bases], tf.ones_like(X[:, :1])
        parts: list[list[tf.Tensor]] = [[] for _ in self.widths]
        for term, amplitude in zip(prior.terms, np.exp(prior.log_variances / 2), strict=True):
            parts[term.function].append((ones if term.basis is None else found[term.basis][0]) * amplitude)
        residual = tf.stack([*(left for _, left in found), 0 * ones[:, 0]], 1) @ prior.loadings()
        return GraphFeatures([tf.concat(own, 1) for own in parts], residual, [values for values, _ in found])


class Nodes:
    """Functions with Gaussian coefficients, and white noise on top."""

    def __init__(
        self, prior: Prior, mean: np.ndarray, covariances: Sequence[np.ndarray], noise: np.ndarray, store: Store
    ) -> None:
        """`covariances` is one matrix, or one for each node."""
        self.prior, self.count, self._noise = GraphPrior(prior, store), len(noise), noise
        self._means, self._is_joint = self.prior.split(mean.ravel(), 0), len(covariances) < len(noise)
        strips = self.prior.split(covariances[0], 0) if self._is_joint else covariances
        self._strips = [store(strip) for strip in strips] if any(np.any(strip) for strip in strips) else []
        store.needs(mean.size)

    def moments(self, features: GraphFeatures) -> tuple[tf.Tensor, tf.Tensor]:
        """[N, Q] and [N, Q, Q]"""
        own, owners = features.blocks, np.repeat(np.eye(self.count), self.prior.widths, 0)
        mean = tf.stack([tf.linalg.matvec(block, part) for block, part in zip(own, self._means, strict=True)], 1)
        covariance, flat = tf.linalg.diag(features.residual + self._noise), tf.concat(own, 1)
        rows = [
            ((block @ strip) * flat) @ owners if self._is_joint else ((block @ strip) * block) @ mine
            for block, strip, mine in zip(own, self._strips, self.prior.split(owners, 0), strict=False)
        ]
        return mean, covariance + tf.stack(rows, 1) if rows else covariance


class Coefficients(NamedTuple):
    """Output i's are N(means_i, U diag(variances_i) Uᵀ), with the U of its group. They are certain if K is zero."""

    prior: Prior
    means: np.ndarray  # [P, R]
    variances: np.ndarray  # [P, K]
    directions: np.ndarray  # U [G, R, K]
    groups: np.ndarray  # [P]
    scales: np.ndarray  # of the variance that the features leave out [P]

    @classmethod
    def certain(cls, prior: Prior, means: np.ndarray) -> "Coefficients":
        P, R = means.shape
        return cls(prior, means, np.zeros((P, 0)), np.zeros((1, R, 0)), np.zeros(P, int), np.ones(P))


class Weights:
    def __init__(self, own: Coefficients, store: Store) -> None:
        self.prior, self._scales = GraphPrior(own.prior, store), store(own.scales)
        self._means = [store(part) for part in self.prior.split(own.means, 1)]
        # Groups of one size go through the graph together, so that it stays small however many there are.
        sizes, self._batches = np.bincount(own.groups)[own.groups], []
        order = np.lexsort((own.groups, sizes))
        for size in np.unique(sizes) if own.variances.any() else ():
            outputs = order[sizes[order] == size].reshape(-1, size)
            directions = self.prior.split(own.directions[own.groups[outputs[:, 0]]], 1)
            self._batches.append(([store(part) for part in directions], store(own.variances[outputs])))
            store.needs(len(directions) * len(outputs) * own.variances.shape[1])
        self._back = np.argsort(order)
        store.needs(len(self._means) * len(order))

    def mean(self, features: GraphFeatures) -> tf.Tensor:
        """E W(x_n)ᵀ [N, J, P]"""
        return tf.stack(list(map(times_transpose, features.blocks, self._means)), 1)

    def _spread(self, features: GraphFeatures, second: tf.Tensor) -> tf.Tensor:
        """tr(Cov(w_i(x_n)) E f fᵀ) [N, P]"""
        left_out = tf.reduce_sum(features.residual * tf.linalg.diag_part(second), 1, keepdims=True) * self._scales
        parts = []
        for directions, variances in self._batches:
            turned = tf.stack([tf.einsum("nm,gmk->ngk", *own) for own in zip(features.blocks, directions, strict=True)])
            along = tf.reduce_sum(tf.einsum("nij,jngk->ingk", second, turned) * turned, 0)
            count = variances.shape[0] * variances.shape[1]
            parts.append(tf.reshape(tf.einsum("ngk,gpk->ngp", along, variances), [-1, count]))
        return left_out + tf.nn.relu(tf.gather(tf.concat(parts, 1), self._back, axis=1)) if parts else left_out

    def mix(self, features: GraphFeatures, mean: tf.Tensor, covariance: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The mean and variance of W f [N, P], for independent W and f. A weight without a node multiplies 1."""
        W, extra = self.mean(features), [len(features.blocks) - mean.shape[1], 0]
        mean = tf.pad(mean, [[0, 0], extra], constant_values=1.0)
        covariance = tf.pad(covariance, [[0, 0], extra, extra])
        second = covariance + mean[:, :, None] * mean[:, None]
        shared = tf.nn.relu(tf.reduce_sum((covariance @ W) * W, 1))
        return tf.reduce_sum(mean[..., None] * W, 1), shared + self._spread(features, second)


def network(coefficients: Coefficients, nodes: Nodes | None, noise: np.ndarray, store: Store) -> Marginals:
    weights, noise = Weights(coefficients, store), store(noise)

    def marginals(X: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        moments = nodes.moments(nodes.prior(X)) if nodes else (X[:, :0], X[:, :0, None][..., :0])
        mean, variance = weights.mix(weights.prior(X), *moments)
        return mean, variance + noise

    return marginals
