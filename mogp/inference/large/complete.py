"""A sweep over chunks of outputs without gaps. Nothing here reads a tensor's value, so it can be exported.

It runs uncompiled: on an H100, XLA takes as long to compile a sweep as to run hundreds, and a fit needs a few.

The products with Y and the work on each output run in the chunks' precision. The eigenbasis, the noise and scale,
the sums over chunks and the nodes are in double precision.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

import numpy as np
import tensorflow as tf

from mogp.inducing.prior import FeatureValues, FixedFeatures
from mogp.inference.shared.noise_scale import NoiseScale, Pool
from mogp.inference.sparse import reduction
from mogp.inference.sparse.collapsed import CollapsedFit, Spectrum, collapsed_elbos, column, expected_noise, mackay_step
from mogp.inference.sparse.nodes import node_moments, solve_nodes
from mogp.inference.sparse.sites import NodeSites
from mogp.linalg import blocks, ops
from mogp.linalg.ops import Array
from mogp.posteriors.factors import Factors
from mogp.posteriors.moments import Moments

Pools = tuple[Pool, Pool] | None
Eigenbasis = tuple[tf.Tensor, list[tf.Tensor]]


def gram(features: FixedFeatures, nodes: Moments) -> tf.Tensor:
    """A [1, R, R]."""
    return reduction.grams(features, nodes.padded(len(features.blocks)).second())


class Chunk(NamedTuple):
    Y: tf.Tensor  # [N, P]
    squares: tf.Tensor  # [P], in double precision

    @classmethod
    def of(cls, Y: Array, dtype: tf.DType) -> Self:
        return cls(tf.identity(ops.cast(Y, dtype.as_numpy_dtype)), tf.identity(ops.dot(Y, Y, 0)))


class Frame(NamedTuple):
    """What all the outputs share."""

    eigenvalues: tf.Tensor  # [1, R]
    eigenvectors: tf.Tensor  # [R, R]
    design: tf.Tensor  # [N, R] in the eigenbasis, which spares a product for each output
    residual: tf.Tensor

    @classmethod
    def of(cls, features: FixedFeatures, nodes: Moments, dtype: tf.DType, basis: Eigenbasis | None = None) -> Self:
        """An exported program is given `basis`, as XLA has only Jacobi's method, which is slow and stops at 1e-5."""
        padded = nodes.padded(len(features.blocks))
        eigenvalues, (U,) = basis or reduction.eigenbases(gram(features, nodes))
        design = tf.cast(tf.matmul(reduction.design(features, padded), U), dtype)
        return cls(eigenvalues, U, design, tf.reduce_sum(reduction.residual_variance(features, padded.second())))

    def solve(
        self, chunk: Chunk, noise_scale: NoiseScale, rounds: int
    ) -> tuple[Spectrum, CollapsedFit, tf.Tensor, tf.Tensor]:
        """The fit after `rounds` steps of the noise and scale, and its E v and d in the eigenbasis."""
        rotated = tf.matmul(chunk.Y, self.design, transpose_a=True)
        eigenvalues, count = tf.cast(self.eigenvalues, rotated.dtype), np.array(float(chunk.Y.shape[0]))
        spectrum = Spectrum(eigenvalues, tf.square(rotated), chunk.squares, self.residual, count)
        fit = collapsed_elbos(spectrum, noise_scale)
        for _ in range(rounds if noise_scale.pools else 0):
            fit = collapsed_elbos(spectrum, mackay_step(spectrum, fit))
        return spectrum, fit, *reduction.coefficients(rotated, fit)

    def factors(self, chunk: Chunk, noise_scale: NoiseScale, rounds: int) -> Factors:
        spectrum, fit, means, _ = self.solve(chunk, noise_scale, rounds)
        means = tf.matmul(means, tf.cast(self.eigenvectors, means.dtype), transpose_b=True)
        by_output = fit.noise_scale.scale / fit.noise_scale.noise, fit.noise_scale.scale, expected_noise(spectrum, fit)
        parts = means, np.zeros(len(means), int), *by_output, self.eigenvalues, self.eigenvectors[None]
        return Factors(*map(np.asarray, parts))


def weight_half(
    features: FixedFeatures,
    nodes: Moments,
    chunks: Iterable[tuple[Chunk, tf.Tensor, tf.Tensor]],
    pools: Pools,
    dtype: tf.DType,
    rounds: int,
    basis: Eigenbasis | None = None,
) -> tuple[NodeSites, tf.Tensor, list[tuple[tf.Tensor, tf.Tensor]]]:
    """From chunks with their noise and scale: the sites, their share of the ELBO, and the new noise and scale."""
    frame, updated = Frame.of(features, nodes, dtype, basis), []

    def sums() -> Iterator[tuple[tf.Tensor, ...]]:
        for chunk, noise, scale in chunks:
            _, fit, means, variances = frame.solve(chunk, NoiseScale(noise, scale, pools), rounds)
            noise, scale = fit.noise_scale.noise, fit.noise_scale.scale
            updated.append((noise, scale))
            precisions = column(1 / noise, means)
            H = tf.cast(tf.matmul(chunk.Y, means * precisions), tf.float64)
            G = reduction.second_moment(means, variances, precisions, dtype.as_numpy_dtype)
            yield H, G, tf.reduce_sum(scale / noise, keepdims=True), tf.reduce_sum(fit.objective)

    H, G, residual_precision, value = reduction.added(sums())
    U = frame.eigenvectors
    projection = blocks.project(features.blocks, reduction.unrotated(G, U))[0]
    sites = reduction.sites(features, tf.matmul(H, U, transpose_b=True), projection, residual_precision)
    return sites.unpadded(nodes.mean.shape[1]), value, updated


def node_half(
    features: FeatureValues, noise: tf.Tensor, sites: NodeSites, earlier: Moments, joint: bool
) -> tuple[Moments, tf.Tensor]:
    """The nodes' new moments, and what they add to the weights' share of the ELBO, which was taken at `earlier`."""
    noisy, _, values = solve_nodes(features, noise, sites, joint)
    clean = node_moments(features, values.mean, values.covariances)[0]
    return noisy.moments(clean), values.value - sites.expectation(earlier)
