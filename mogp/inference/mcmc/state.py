"""One chain's position in the model on inducing points, as tensors."""

from typing import NamedTuple

import tensorflow as tf

from mogp.linalg import blocks


class Side(NamedTuple):
    """The weights' or the nodes' prior at the training rows, for one setting of its hyperparameters."""

    blocks: list[tf.Tensor]  # J of [N, M_j]
    residual: tf.Tensor  # [N, J]
    log_noise: tf.Tensor  # the nodes' [Q]; for the weights, a shift [1] of every output's
    log_prior: tf.Tensor

    def noise_by_row(self) -> tf.Tensor:
        """The variance of f̂ around Φ u [N, Q]: what the features leave out of a node counts as noise."""
        return tf.exp(self.log_noise) + self.residual

    def functions(self, u: tf.Tensor) -> tf.Tensor:
        """Φ u [N, Q], for u [1, R]."""
        return tf.concat(blocks.apply(self.blocks, u), 1)

    def padded(self, nodes: tf.Tensor) -> tf.Tensor:
        """Nodes [N, Q] with the mean process's 1 put first, if these weights have one."""
        return tf.pad(nodes, [[0, 0], [len(self.blocks) - nodes.shape[1], 0]], constant_values=1.0)

    def design(self, nodes: tf.Tensor) -> tf.Tensor:
        """[N, R]: given the nodes, an output's signal is this times its coefficients."""
        return tf.concat(blocks.scale(self.blocks, self.padded(nodes)), 1)

    def residual_variance(self, nodes: tf.Tensor) -> tf.Tensor:
        """The variance of W f̂ that the features miss [N, 1]. As in the ELBO, it adds to each squared error."""
        return tf.reduce_sum(self.residual * tf.square(self.padded(nodes)), 1, keepdims=True)


class LogVariances(NamedTuple):
    noise: tf.Tensor  # log σ² [P]
    scale: tf.Tensor  # log s [P]
    pools: tf.Tensor  # logs of the noise's centre and strength, and of the scales' strength [3]

    def shifted(self, by: tf.Tensor) -> "LogVariances":
        """Every noise variance moves with their centre, which leaves their density in the pool as it is."""
        return LogVariances(self.noise + by, self.scale, self.pools + tf.pad(by, [[0, 2]]))


class Position(NamedTuple):
    weights: tf.Tensor  # v [P, R]
    log_variances: LogVariances
    inducing: tf.Tensor  # u [1, R]
    nodes: tf.Tensor  # f̂ [N, Q]

    def signal(self, weights: Side) -> tf.Tensor:
        """W f̂ [N, P]."""
        return tf.matmul(weights.design(self.nodes), self.weights, transpose_b=True)

    def squares(self, Y: tf.Tensor, weights: Side) -> tf.Tensor:
        """The squared errors that the likelihood sees [N, P]."""
        return tf.square(Y - self.signal(weights)) + weights.residual_variance(self.nodes) * tf.exp(
            self.log_variances.scale
        )
