"""The collapsed bound of a model with constant weights, through the nodes' inducing values. Linear in N and in P."""

from functools import cached_property
from typing import Self

import numpy as np
import tensorflow as tf

from mogp.algebra import blocks
from mogp.algebra.linalg import tensor
from mogp.algebra.prior import Features
from mogp.inference.messages import Sites
from mogp.inference.mixing.model import Mixing, MixingEvidence, Slopes
from mogp.inference.nodes import NodeUpdate
from mogp.inference.observations import Observations


class MixingBound(MixingEvidence):
    """Row n gives the nodes the site h = Σ_i τ_i y_ni w_i, P = Σ_i τ_i w_i w_iᵀ, summed over its observed cells.

    The offsets are the weights of a node fixed at 1. If `joint`, with every input an inducing point, this is the
    evidence itself. Costs O(N P Q + (P + G N) Q² + N Q³) beside the `NodeUpdate`.
    """

    def __init__(self, data: Observations, mixing: Mixing, joint: bool = True) -> None:
        super().__init__(data, mixing)
        self.joint, self.features = joint, Features(mixing.prior, data.X)
        self._weights = tensor(np.column_stack([mixing.offsets, mixing.weights]))
        self._weighted = self._weights / mixing.noise[:, None]
        self._patterns = tensor(data.patterns.astype(float))

    def of(self, mixing: Mixing) -> Self:
        return type(self)(self.data, mixing, self.joint)

    @cached_property
    def _padded_sites(self) -> Sites:
        J = self._weights.shape[1]
        per_group = tf.math.segment_sum(self._weighted[:, :, None] * self._weights[:, None], self.data.groups)
        precision = tf.matmul(self._patterns, tf.reshape(per_group, [-1, J * J]), transpose_a=True)
        return Sites(tf.matmul(self.data.Y, self._weighted), tf.reshape(precision, [-1, J, J]))

    @property
    def sites(self) -> Sites:
        return self._padded_sites.unpadded(len(self.mixing.turn))

    @cached_property
    def nodes(self) -> NodeUpdate:
        return NodeUpdate(self.features, self.mixing.log_node_noise, self.sites, self.joint)

    @cached_property
    def log_evidence(self) -> float:
        noise, sites = self.mixing.noise, self._padded_sites
        cells = tf.reduce_sum(self.data.counts * np.log(2 * np.pi * noise) + self.data.squares / noise)
        offsets = tf.reduce_sum(sites.linear[:, 0] - 0.5 * sites.precision[:, 0, 0])
        # Zero at the optimal mean. It charges for a mean that rounding has spoilt, which could pass for a gain.
        u = self.nodes.mean
        f = tf.concat(blocks.apply(self.features.blocks, u), 1)
        imbalance = tf.reduce_sum(self._errors * f) - tf.reduce_sum(tf.square(u))
        return float(offsets + 0.5 * (imbalance - cells)) + self.nodes.value - self.nodes.log_prior

    @cached_property
    def _errors(self) -> tf.Tensor:
        """Wᵀ α_n [N, Q]."""
        return self.nodes.sites.linear - tf.linalg.matvec(self.nodes.sites.precision, self.nodes.moments.mean)

    def _summed_times_weights(self, per_row: tf.Tensor) -> tf.Tensor:
        """Σ_n S_n w_i [P, J] over the rows where output i is observed, for S [N, J, J]."""
        N, J, _ = per_row.shape
        sums = tf.reshape(tf.matmul(self._patterns, tf.reshape(per_row, [N, J * J])), [-1, J, J])
        if len(self.data.sizes) == 1:
            return tf.matmul(self._weights, sums[0])
        return tf.linalg.matvec(tf.gather(sums, self.data.groups), self._weights)

    def _slopes(self) -> Slopes:
        data, nodes, noise = self.data, self.nodes, self.mixing.noise
        mean, covariance = nodes.moments.padded(self._weights.shape[1])
        targets = tf.matmul(data.Y, mean, transpose_a=True)
        fitted, doubt = map(self._summed_times_weights, (mean[:, :, None] * mean[:, None], covariance))
        squares = data.squares / noise + tf.reduce_sum(self._weighted * (fitted - 2 * targets), 1)
        return Slopes(
            (targets - fitted - doubt).numpy() / noise[:, None],
            np.maximum(squares.numpy(), 0.0),
            (data.counts - tf.reduce_sum(self._weighted * doubt, 1)).numpy(),
            tf.reduce_sum(tf.square(self._errors), 0).numpy(),
            *nodes.slope,
        )
