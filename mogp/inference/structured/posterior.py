"""A GPRN fitted on a small table.

At a new input, output i is its weights times the nodes there, plus its own process's regression a_i on what
W f̂ leaves of its training values:   y*_i = w*_i · f̂* + a_iᵀ (y_i - Σ_j w_ij ∘ f̂_j) + independent terms.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import tensorflow as tf

from mogp.algebra.basis import Basis
from mogp.algebra.linalg import add_diagonal, symmetric_root, tensor
from mogp.algebra.low_rank import LowRank
from mogp.algebra.prior import Features
from mogp.inference.draws import Streams, residual_draws
from mogp.inference.posterior import WeightPosterior, describe
from mogp.inference.predictive import Component
from mogp.inference.structured.processes import Processes
from mogp.inference.structured.weights import WeightCovariance, pairs


def _regressions(bases: list[Basis], seen: np.ndarray, X: np.ndarray) -> tuple[np.ndarray, tf.Tensor]:
    """Each process at X as a regression [J, T, N] on its noisy training values, and the variance left [T, J]."""
    coefficients, left = np.zeros((len(bases), len(X), seen.shape[1])), []
    for own, basis, rows in zip(coefficients, bases, seen, strict=True):
        values, residual, _ = basis.features(X)
        own[:, rows] = tf.matmul(values, basis.whitener)
        left.append(residual)
    return coefficients, tf.stack(left, 1)


@dataclass(frozen=True)
class StructuredPosterior:
    weights: WeightPosterior
    own: Processes
    nodes: Processes
    mean: np.ndarray  # E f̂ [Q, N]
    covariance: np.ndarray  # [Q N, Q N]
    own_coefficients: np.ndarray  # Λ_i (y_i - E w_i f̂) [P, N]

    @property
    def noise(self) -> np.ndarray:
        return self.own.noise

    @property
    def row_cost(self) -> int:
        return self.mean.size * len(self.noise)

    def components(self) -> list[Component]:
        def listed(name: str, processes: Processes, j: int, **variances: float) -> Component:
            variances["variance"] = np.exp(processes.log_variances[j])
            return Component(f"{name} {j + 1}", processes.kernels[j], int(processes.seen[j].sum()), variances)

        found = []
        for j, noise in enumerate(self.nodes.noise):
            found += [describe(f"weights {j + 1}", self.weights.prior, j), listed("node", self.nodes, j, noise=noise)]
        return found + [listed("mean process", self.own, i) for i in range(len(self.noise))]

    def __reduce__(self) -> tuple:
        return type(self), (self.weights, self.own, self.nodes, self.mean, self.covariance, self.own_coefficients)

    @cached_property
    def bases(self) -> tuple[list[Basis], list[Basis]]:
        return self.own.bases(), self.nodes.bases()

    @cached_property
    def at_training_rows(self) -> tuple[Features, tf.Tensor, tf.Tensor, list[list[tf.Tensor]], tf.Tensor]:
        """The weights' features, means [P, Q, N] and coefficient covariances; E f̂_j f̂_kᵀ; and Cov(δw_i f̂) [P, N, N]."""
        weights, Q = self.weights, len(self.mean)
        features, U = Features(weights.prior, self.own.X), tensor(weights.eigenvectors[weights.groups])
        covariances = tf.matmul(U * weights.variances[:, None], U, transpose_b=True)
        second = [tf.split(row, Q, 1) for row in tf.split(tensor(self.covariance + np.outer(self.mean, self.mean)), Q)]
        between = WeightCovariance(covariances, features, features)
        spread = tf.add_n([between(j, k) * (second[j][k] * (1.0 if j == k else 2.0)) for j, k in pairs(Q)])
        return features, tf.transpose(weights.mean(features), [2, 1, 0]), covariances, second, spread

    @cached_property
    def _root(self) -> tf.Tensor:
        return tf.linalg.cholesky(add_diagonal(tensor(self.covariance), 1e-13 * self.covariance.diagonal().max()))

    def _own_means(self, X: np.ndarray) -> tf.Tensor:
        parts = zip(self.bases[0], self.own_coefficients, self.own.seen, strict=True)
        return tf.stack([tf.linalg.matvec(b.kernel.matrix(X, b.points)[0], tensor(c[rows])) for b, c, rows in parts], 1)

    def _node_regressions(self, X: np.ndarray, known: np.ndarray) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """As `_regressions`, and the node noise [T, Q]. A remembered row has the nodes of its training row."""
        coefficients, left = _regressions(self.bases[1], self.nodes.seen, X)
        remembered, is_new = np.flatnonzero(known >= 0), (known < 0)[:, None] * 1.0
        coefficients[:, remembered] = 0.0
        coefficients[:, remembered, np.flatnonzero(~self.own.seen.all(0))[known[remembered]]] = 1.0
        return tensor(coefficients), left * is_new, tensor(self.nodes.noise * is_new)

    def rows(self, X: np.ndarray, known: np.ndarray, noise: bool) -> LowRank:
        """Each row's exact mean and covariance under q."""
        (Q, N), P, T = self.mean.shape, len(self.noise), len(X)
        training, trained, covariances, second, spread = self.at_training_rows
        a, own_left = _regressions(self.bases[0], self.own.seen, X)
        a = tensor(a)
        kappa, node_left, node_noise = self._node_regressions(X, known)
        features = Features(self.weights.prior, X)
        w = self.weights.mean(features)  # [T, Q, P]
        node_mean = tf.transpose(tf.linalg.matvec(kappa, tensor(self.mean)))
        mean = tf.linalg.matvec(w, node_mean, transpose_a=True) + self._own_means(X)

        # Through the training nodes, the outputs of a row are correlated in full; there are few of them.
        by_node = (
            tf.transpose(w, [2, 0, 1])[..., None] * tf.transpose(kappa, [1, 0, 2]) - a[:, :, None] * trained[:, None]
        )
        through = tf.transpose(tf.reshape(tf.reshape(by_node, [P * T, Q * N]) @ self._root, [P, T, -1]), [1, 0, 2])
        fresh = [node_left, node_noise] if noise else [node_left]
        shared = tf.linalg.matrix_transpose(symmetric_root(tf.matmul(through, through, transpose_b=True)))
        loadings = tf.concat([shared, *(w * tf.sqrt(variance)[..., None] for variance in fresh)], 1)

        # The weights' uncertainty, at the new row less what a_i takes from the training rows.
        across = [[tf.matmul(second[j][k], kappa[k], transpose_b=True) for k in range(Q)] for j in range(Q)]  # [N, T]
        here = [[tf.reduce_sum(tf.transpose(kappa[j]) * across[j][k], 0) for k in range(Q)] for j in range(Q)]
        at_row = self.weights.spread(features, add_diagonal(tf.transpose(tf.stack(here)), tf.add_n(fresh)))
        between = WeightCovariance(covariances, training, features)
        cross = tf.add_n([between(j, k) * across[j][k] for j in range(Q) for k in range(Q)])
        taken = tf.reduce_sum(a * (tf.matmul(a, spread) - 2.0 * tf.linalg.matrix_transpose(cross)), 2)
        diagonal = tf.nn.relu(at_row + tf.transpose(taken)) + own_left
        return LowRank(mean, loadings, diagonal + self.noise if noise else diagonal)

    def signal_covariance(self, X: np.ndarray) -> LowRank:
        return self.weights.expected_outer(X, tf.stack([basis.kernel.diagonal(X)[0] for basis in self.bases[1]], 1))

    def noise_covariance(self, X: np.ndarray) -> LowRank:
        return self.weights.expected_outer(X, tensor(np.tile(self.nodes.noise, (len(X), 1))), self.noise)

    def sampler(
        self, X: np.ndarray, known: np.ndarray, streams: Streams
    ) -> Callable[[int], tuple[tf.Tensor, tf.Tensor]]:
        """Exact draws [T, S, P] of the signal, and of the noisy outputs that go with it."""
        (Q, N), P, T = self.mean.shape, len(self.noise), len(X)
        draw_weights = self.weights.sampler(np.vstack([self.own.X, X]), streams)
        a, own_means = tensor(_regressions(self.bases[0], self.own.seen, X)[0]), self._own_means(X)
        kappa, _, node_noise = self._node_regressions(X, known)
        expected = tf.reduce_sum(self.at_training_rows[1] * self.mean, 1)  # [P, N]
        roots = [[basis.residual_root(X) for basis in bases] for bases in self.bases]

        def draw(count: int) -> tuple[tf.Tensor, tf.Tensor]:
            own_left, node_left = (
                tf.stack([residual_draws(root, streams, (side, j), count) for j, root in enumerate(own)], 2)
                for side, own in enumerate(roots)
            )
            deviations = tf.matmul(streams.normal("nodes", count, Q * N), self._root, transpose_b=True)
            nodes = tf.reshape(deviations, [count, Q, N]) + self.mean
            trained, w = tf.split(draw_weights(count), [N, T])
            left = tf.einsum("nsqp,sqn->pns", trained, nodes)
            own = own_means[:, None] + own_left + tf.einsum("ptn,pns->tsp", a, expected[..., None] - left)
            clean = tf.einsum("qtn,sqn->tsq", kappa, nodes) + node_left * (known < 0)[:, None, None]
            signal = own + tf.linalg.matvec(w, clean, transpose_a=True)
            z = tf.transpose(streams.normal("noise", count, T, Q + P), [1, 0, 2])
            shared = tf.linalg.matvec(w, z[..., :Q] * tf.sqrt(node_noise)[:, None], transpose_a=True)
            return signal, signal + shared + z[..., Q:] * np.sqrt(self.noise)

        return draw
