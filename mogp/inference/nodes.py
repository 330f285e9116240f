"""The nodes' half of a sweep: the optimal q(u) q(f̂ | f), given a Gaussian site on each row."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import tensorflow as tf

from mogp.algebra import blocks
from mogp.algebra.linalg import add_diagonal, conjugate_gradients, inverse, tensor
from mogp.algebra.prior import Features, FeatureValues
from mogp.inference.messages import Moments, Sites

_ALWAYS_JOINT_UP_TO = 128  # inducing values
_NEVER_JOINT_ABOVE = 1600
_NEGLIGIBLE_COUPLING = 0.01  # nats lost per inducing value


class NoisyNodes(NamedTuple):
    """f̂_n | f_n ~ N(offset + gainᵀ f_n, covariance)."""

    offset: tf.Tensor  # C h [N, Q]
    gain: tf.Tensor  # T = (I + P D)⁻¹ [N, Q, Q]
    covariance: tf.Tensor  # C = D T [N, Q, Q]

    def moments(self, clean: Moments) -> Moments:
        spread = tf.matmul(self.gain, tf.matmul(clean.covariance, self.gain), transpose_a=True)
        return Moments(
            self.offset + tf.linalg.matvec(self.gain, clean.mean, transpose_a=True), self.covariance + spread
        )


def integrate_noise(sites: Sites, noise: np.ndarray | tf.Tensor) -> tuple[NoisyNodes, Sites, tf.Tensor]:
    """From sites on f̂ = f + ε: the posterior of f̂ given f, the sites left on f, and the log of the constant left."""
    root = tf.sqrt(tensor(noise))[..., None]  # [Q, 1], or [N, Q, 1] if the noise differs by row
    across = tf.linalg.matrix_transpose(root)
    outer = root * across
    core, log_determinant = inverse(add_diagonal(sites.precision * outer, 1.0))
    gain, covariance = core * (across / root), core * outer
    offset, precision = tf.linalg.matvec(covariance, sites.linear), tf.matmul(gain, sites.precision)
    clean = Sites(tf.linalg.matvec(gain, sites.linear), 0.5 * (precision + tf.transpose(precision, [0, 2, 1])))
    constant = 0.5 * (tf.reduce_sum(offset * sites.linear) - tf.reduce_sum(log_determinant))
    return NoisyNodes(offset, gain, covariance), clean, constant


def node_moments(
    features: FeatureValues, mean: tf.Tensor, covariances: list[tf.Tensor], precision: tf.Tensor | None = None
) -> tuple[Moments, list[tf.Tensor]]:
    """Moments of f from E u [1, R] and Cov u, which is one matrix or one for each node; and `project`'s gradient."""
    own = features.blocks
    if len(covariances) == 1:
        projected, gradients = blocks.project(own, covariances[0], precision)
    else:
        products = [tf.matmul(block, covariance) for block, covariance in zip(own, covariances, strict=True)]
        projected = tf.linalg.diag(blocks.contract(own, products))
        gradients = [] if precision is None else blocks.scale(products, tf.linalg.diag_part(precision))
    return Moments(tf.concat(blocks.apply(own, mean), 1), add_diagonal(projected, features.residual)), gradients


def needs_joint_covariance(features: Features, sites: Sites, noise: np.ndarray) -> bool:
    """Whether q(u) should keep the covariance between nodes, which costs Q times as much.

    Many outputs tell the nodes apart so well that next to none is left.
    """
    size = sum(features.prior.sizes)
    if len(noise) == 1 or not _ALWAYS_JOINT_UP_TO < size <= _NEVER_JOINT_ABOVE:
        return size <= _NEVER_JOINT_ABOVE
    # Row by row, since nodes that complete rows tell apart are confounded where outputs are missing.
    rows_per_value = len(features.X) * len(noise) / size
    precision = add_diagonal(integrate_noise(sites, noise)[1].precision * rows_per_value, 1.0)
    lost = tf.reduce_sum(tf.math.log(tf.linalg.diag_part(precision)), 1) - tf.linalg.logdet(precision)
    return bool(0.5 * tf.reduce_mean(lost) > _NEGLIGIBLE_COUPLING * len(noise))


class NodeValues(NamedTuple):
    """q(u)."""

    mean: tf.Tensor  # [1, R]
    covariances: list[tf.Tensor]  # one [R, R], or one for each node
    value: tf.Tensor  # the sites' expectation, less the nodes' divergence from their prior

    @property
    def divergence(self) -> float:
        """KL(q(u) ‖ p(u))."""
        spread = sum(tf.linalg.trace(own) - tf.linalg.logdet(own) - own.shape[0] for own in self.covariances)
        return 0.5 * float(tf.reduce_sum(tf.square(self.mean)) + spread)


class NodeSums(NamedTuple):
    """With sites (h̃, P̃) on f, q(u) has precision I + Σ_n Φ_nᵀ P̃_n Φ_n and linear term Σ_n Φ_nᵀ h̃_n."""

    grams: list[tf.Tensor]  # the whole sum, or its diagonal blocks
    target: tf.Tensor
    constant: tf.Tensor

    @classmethod
    def of(cls, features: FeatureValues, clean: Sites, constant: tf.Tensor, joint: bool = True) -> Self:
        own, diagonal = features.blocks, tf.linalg.diag_part(clean.precision)
        if joint:
            grams = [blocks.gram(own, clean.precision)]
        else:
            grams = [tf.matmul(a, b, transpose_a=True) for a, b in zip(own, blocks.scale(own, diagonal), strict=True)]
        left_out = 0.5 * tf.reduce_sum(diagonal * features.residual)
        return cls(grams, blocks.gather_back(own, clean.linear), constant - left_out)

    def solved(self, times_precision: Callable[[tf.Tensor], tf.Tensor] | None = None) -> NodeValues:
        """Diagonal blocks need the whole precision's product too, to get the mean right."""
        covariances, log_determinants = zip(*(inverse(add_diagonal(gram, 1.0)) for gram in self.grams), strict=True)

        def times_covariances(u: tf.Tensor) -> tf.Tensor:
            parts = zip(blocks.split_like(u, covariances), covariances, strict=True)
            return tf.concat([tf.matmul(part, covariance) for part, covariance in parts], 1)

        if times_precision is None:
            mean = times_covariances(self.target)
        else:
            mean = conjugate_gradients(times_precision, times_covariances, self.target)
        collapsed = 0.5 * (tf.reduce_sum(mean * self.target) - tf.add_n(log_determinants))
        return NodeValues(mean, list(covariances), self.constant + collapsed)


def solve_nodes(
    features: FeatureValues, noise: np.ndarray | tf.Tensor, sites: Sites, joint: bool
) -> tuple[NoisyNodes, Sites, NodeValues]:
    """q(f̂ | f), the sites left on f, and q(u)."""
    noisy, clean, constant = integrate_noise(sites, noise)

    def times_precision(u: tf.Tensor) -> tf.Tensor:
        f = tf.concat(blocks.apply(features.blocks, u), 1)
        return u + blocks.gather_back(features.blocks, tf.linalg.matvec(clean.precision, f))

    return noisy, clean, NodeSums.of(features, clean, constant, joint).solved(None if joint else times_precision)


class NodeUpdate:
    """Unless `joint`, q(u) factorises over nodes: its mean is the same, and it keeps the precision's diagonal blocks.

    Costs O(N R² + R³) for R inducing values, in all or in each node, whatever the number of outputs.
    """

    def __init__(self, features: Features, log_noise: np.ndarray, sites: Sites, joint: bool = True) -> None:
        self.features, self.log_noise, self.sites, self.joint = features, log_noise, sites, joint
        self.noisy, self._clean, (self.mean, self.covariances, value) = solve_nodes(
            features, np.exp(log_noise), sites, joint
        )
        self.by_residual = -0.5 * tf.linalg.diag_part(self._clean.precision)
        self.log_prior = features.prior.log_prior()[0]
        self.value = float(value) + self.log_prior

    @property
    def parameters(self) -> np.ndarray:
        return np.concatenate([self.log_noise, self.features.prior.parameters])

    def moved(self, parameters: np.ndarray) -> "NodeUpdate":
        log_noise, rest = np.split(parameters, [len(self.log_noise)])
        return NodeUpdate(Features(self.features.prior.at(rest), self.features.X), log_noise, self.sites, self.joint)

    @cached_property
    def _projection(self) -> tuple[Moments, list[tf.Tensor]]:
        return node_moments(self.features, self.mean, self.covariances, self._clean.precision)

    @cached_property
    def moments(self) -> Moments:
        """Of f̂."""
        return self.noisy.moments(self._projection[0])

    @cached_property
    def slope(self) -> tuple[np.ndarray, np.ndarray]:
        (clean, gradients), precision = self._projection, self._clean.precision
        errors = self._clean.linear - tf.linalg.matvec(precision, clean.mean)
        parts = zip(
            tf.split(errors, len(gradients), 1), blocks.split_like(self.mean, gradients), gradients, strict=True
        )
        by_blocks = [tf.matmul(error, mean) - gradient for error, mean, gradient in parts]
        by_prior, curvature = self.features.gradient(by_blocks, self.by_residual, np.square(self.mean.numpy()[0]))

        noise = np.exp(self.log_noise)
        explained = tf.reduce_sum(tf.matmul(precision, clean.covariance) * precision, 2)
        determined = noise * tf.reduce_sum(-2.0 * self.by_residual - explained, 0).numpy()
        squares = noise * tf.reduce_sum(tf.square(errors), 0).numpy()
        noise_curvature = 0.25 * (np.abs(determined) + squares + 1)
        return np.concatenate([0.5 * (squares - determined), by_prior]), np.concatenate([noise_curvature, curvature])

    @property
    def divergence(self) -> float:
        return self.sites.expectation(self.moments) - (self.value - self.log_prior)
