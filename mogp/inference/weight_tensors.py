"""Predictions from the weights' posterior, as pure functions of tensors."""

from typing import NamedTuple

import tensorflow as tf

from mogp.algebra import blocks
from mogp.algebra.low_rank import LowRank
from mogp.algebra.prior import FeatureValues
from mogp.inference import reduction
from mogp.inference.messages import Moments
from mogp.inference.predictive import chunks

_OUT_OF_CACHE = 8  # times too large an ordinary chunk is for arrays that are read again at once


class WeightTensors(NamedTuple):
    means: tf.Tensor  # [P, R]
    groups: list[tuple[tf.Tensor, tf.Tensor]]  # Uᵀ [R, R], and d [P_g, R] of the outputs that share it
    back: tf.Tensor  # [P], the order that puts the groups' outputs back
    scales: tf.Tensor  # [P]

    def ungroup(self, parts: list[tf.Tensor]) -> tf.Tensor:
        return parts[0] if len(parts) == 1 else tf.gather(tf.concat(parts, 1), self.back, axis=1)

    def mean(self, features: FeatureValues) -> tf.Tensor:
        """E W(x_n)ᵀ [N, J, P]."""
        return tf.stack(blocks.apply(features.blocks, self.means), 1)

    def spread(self, features: FeatureValues, second: tf.Tensor) -> tf.Tensor:
        """tr(Cov(w_i(x_n)) E_n) [N, P]: the variance that the weights' uncertainty adds, for nodes' moments E_n."""
        parts = []
        for directions, variances in self.groups:
            rotated = tf.stack(blocks.apply(features.blocks, directions), 1)
            along = tf.reduce_sum(tf.matmul(second, rotated) * rotated, 1)
            parts.append(tf.matmul(along, variances, transpose_b=True))
        left_out = tf.matmul(reduction.left_out(features, second)[:, None], self.scales[None])
        return tf.nn.relu(self.ungroup(parts)) + left_out

    def marginals(self, features: FeatureValues, nodes: Moments) -> tuple[tf.Tensor, tf.Tensor]:
        """The means and variances [N, P] that `mix` gives, with a fraction of its memory traffic."""
        own, Q = features.blocks, nodes.mean.shape[1]
        padded = nodes.padded(len(own))
        mean = tf.matmul(reduction.design(features, padded), self.means, transpose_b=True)
        variance = self.spread(features, padded.second())
        if not Q:
            return mean, variance
        of_nodes, shared = blocks.split_like(tf.transpose(self.means), own, 0)[-Q:], []
        for rows in chunks(mean.shape[0], _OUT_OF_CACHE * Q * mean.shape[1]):
            W = tf.stack([tf.matmul(block[rows], V) for block, V in zip(own[-Q:], of_nodes, strict=True)], 1)
            shared.append(tf.reduce_sum(tf.matmul(nodes.covariance[rows], W) * W, 1))
        return mean, variance + tf.nn.relu(tf.concat(shared, 0))

    def mix(self, features: FeatureValues, mean: tf.Tensor, roots: tf.Tensor, fixed: float = 1.0) -> LowRank:
        """The exact moments of W f, for nodes f with a mean [N, Q] and the covariance rootsᵀ roots.

        The mean process, if there is one, is multiplied by `fixed`.
        """
        extra = [len(features.blocks) - mean.shape[1], 0]
        mean = tf.pad(mean, [[0, 0], extra], constant_values=fixed)
        factors = tf.concat([mean[:, None], tf.pad(roots, [[0, 0], [0, 0], extra])], 1)
        centre, loadings = tf.split(tf.matmul(factors, self.mean(features)), [1, roots.shape[1]], 1)
        diagonal = self.spread(features, tf.matmul(factors, factors, transpose_a=True))
        return LowRank(tf.squeeze(centre, 1), loadings, diagonal)
