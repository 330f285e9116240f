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
from mogp.inference.large.sweeps import added
from mogp.inference.shared.noise_scale import NoiseScale, Pool
from mogp.inference.sparse import reduction
from mogp.inference.sparse.nodes import node_moments, solve_nodes
from mogp.inference.sparse.regressions import Bases, OutputSums, Regressions, column
from mogp.inference.sparse.sites import NodeSites
from mogp.linalg import blocks, ops
from mogp.linalg.ops import Array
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

    def solve(self, chunk: Chunk, noise_scale: NoiseScale, rounds: int) -> Regressions:
        """After `rounds` steps of the noise and scale, unless all outputs share those."""
        (N, P), targets = chunk.Y.shape, tf.matmul(chunk.Y, self.design, transpose_a=True)
        sums = OutputSums(targets, chunk.squares, self.residual, np.array(float(N)))
        bases, steps = Bases(self.eigenvalues, [self.eigenvectors], [P]), rounds if noise_scale.pools else 0
        return Regressions(bases, sums, noise_scale, None, ops.dtype(targets), blind_steps=steps)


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
            q = frame.solve(chunk, NoiseScale(noise, scale, pools), rounds)
            noise, scale, means = q.noise_scale.noise, q.noise_scale.scale, q.rotated_means()
            updated.append((noise, scale))
            precisions = column(1 / noise, means)
            weighted, spread = means * precisions, tf.matmul(precisions, q.variances, transpose_a=True)[0]
            H, G = tf.matmul(chunk.Y, weighted), ops.add_diagonal(tf.matmul(means, weighted, transpose_a=True), spread)
            sums = H, G, tf.reduce_sum(scale / noise, keepdims=True), tf.reduce_sum(q.fit.objective)
            yield tuple(tf.cast(part, tf.float64) for part in sums)

    H, G, residual_precision, value = added(sums())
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
