"""The Gaussian conditionals of the weights given the nodes, and of the nodes given the weights."""

from typing import NamedTuple, Self

import numpy as np
import tensorflow as tf

from mogp.inference.mcmc.likelihood import Likelihood
from mogp.inference.mcmc.seeds import Seeds
from mogp.inference.mcmc.state import LogVariances, Position, Side
from mogp.inference.sparse.nodes import integrate_noise
from mogp.inference.sparse.sites import NodeSites
from mogp.linalg import blocks
from mogp.linalg.batched import tensor
from mogp.linalg.ops import add_diagonal
from mogp.posteriors.base import chunks
from mogp.posteriors.moments import NoisyNodes


class WeightConditional:
    """Each output's regression of a table on the design, in the eigenbasis of its group's Gram matrix.

    There any variances cost O(R) an output. Coefficients are written as v = mean + U √d Uᵀ z with z standard normal:
    this root, unlike U √d, changes little when the design does.
    """

    def __init__(self, likelihood: Likelihood, side: Side, nodes: tf.Tensor, table: tf.Tensor) -> None:
        self._sizes = likelihood.sizes
        self.design = side.design(nodes)
        self.residual_variance = side.residual_variance(nodes)
        masked = [self.design * tensor(pattern[:, None] * 1.0) for pattern in likelihood.patterns]
        spectra = [tf.linalg.eigh(tf.matmul(rows, rows, transpose_a=True)) for rows in masked]
        self.eigenvectors = [vectors for _, vectors in spectra]
        eigenvalues = tf.nn.relu(tf.stack([values for values, _ in spectra], 1))
        self._eigenvalues = tf.gather(eigenvalues, likelihood.groups, axis=1)
        self._targets = self._into_basis(tf.matmul(table, self.design, transpose_a=True))
        self._projections, self._squares = tf.square(self._targets), tf.reduce_sum(tf.square(table), 0)
        self._residual = tf.matmul(self.residual_variance, likelihood.seen, transpose_a=True)[0]
        self._counts = tensor(likelihood.patterns.sum(1)[likelihood.groups] * 1.0)

    def _into_basis(self, V: tf.Tensor) -> tf.Tensor:
        """From [P, R] to [R, P]. With the long axis last, element-wise work is several times faster."""
        parts = zip(self.eigenvectors, tf.split(V, self._sizes), strict=True)
        return tf.concat([tf.matmul(U, part, transpose_a=True, transpose_b=True) for U, part in parts], 1)

    def _out_of_basis(self, V: tf.Tensor) -> tf.Tensor:
        parts = zip(self.eigenvectors, tf.split(V, self._sizes, 1), strict=True)
        return tf.concat([tf.matmul(part, U, transpose_a=True, transpose_b=True) for U, part in parts], 0)

    def _inflation(self, log_variances: LogVariances) -> tf.Tensor:
        return self._eigenvalues * tf.exp(log_variances.scale - log_variances.noise) + 1.0

    def evidence(self, log_variances: LogVariances) -> tf.Tensor:
        """Of each output [P], with its coefficients integrated out: the ELBO of `inference.sparse.collapsed`."""
        inflation = self._inflation(log_variances)
        fitted = tf.exp(log_variances.scale - log_variances.noise) * tf.reduce_sum(self._projections / inflation, 0)
        misfit = (self._squares + tf.exp(log_variances.scale) * self._residual - fitted) * tf.exp(-log_variances.noise)
        log_determinant = tf.reduce_sum(tf.math.log(inflation), 0) + self._counts * (
            log_variances.noise + np.log(2 * np.pi)
        )
        return -0.5 * (misfit + log_determinant)

    def variances(self, log_variances: LogVariances) -> tf.Tensor:
        """d [R, P]."""
        return tf.exp(log_variances.scale) / self._inflation(log_variances)

    def _moments(self, log_variances: LogVariances) -> tuple[tf.Tensor, tf.Tensor]:
        variances = self.variances(log_variances)
        return variances * self._targets * tf.exp(-log_variances.noise), tf.sqrt(variances)

    def coefficients(self, log_variances: LogVariances, z: tf.Tensor) -> tf.Tensor:
        mean, root = self._moments(log_variances)
        return self._out_of_basis(mean + root * self._into_basis(z))

    def whitened(self, log_variances: LogVariances, v: tf.Tensor) -> tf.Tensor:
        mean, root = self._moments(log_variances)
        return self._out_of_basis((self._into_basis(v) - mean) / root)


def node_sites(Y: tf.Tensor, precisions: tf.Tensor, weights: Side, position: Position) -> NodeSites:
    """What cells with these precisions [N, P] say about each row's f̂, given the weights."""
    scaled = tf.matmul(precisions, tf.exp(position.log_variances.scale)[:, None])
    linear, precision = 0.0, tf.linalg.diag(weights.residual * scaled)
    for outputs in chunks(Y.shape[1], weights.residual.shape.num_elements()):
        W = tf.stack(blocks.apply(weights.blocks, position.weights[outputs]), 1)
        weighted = W * precisions[:, None, outputs]
        linear += tf.linalg.matvec(weighted, Y[:, outputs])
        precision += tf.matmul(weighted, W, transpose_b=True)
    return NodeSites(linear, precision).unpadded(position.nodes.shape[1])


class NodeConditional(NamedTuple):
    """u has the precision L Lᵀ and the mean L⁻ᵀ target; f̂ follows from it row by row."""

    root: tf.Tensor  # L [R, R]
    target: tf.Tensor  # [R, 1]
    noisy: NoisyNodes
    evidence: tf.Tensor  # of the sites, with u and f̂ integrated out

    @classmethod
    def of(cls, side: Side, sites: NodeSites) -> Self:
        noisy, clean, constant = integrate_noise(sites, side.noise_by_row())
        root = tf.linalg.cholesky(add_diagonal(blocks.gram(side.blocks, clean.precision), 1.0))
        target = tf.linalg.triangular_solve(root, tf.transpose(blocks.gather_back(side.blocks, clean.linear)))
        collapsed = tf.reduce_sum(0.5 * tf.square(target[:, 0]) - tf.math.log(tf.linalg.diag_part(root)))
        return cls(root, target, noisy, constant + collapsed)

    def draw(self, side: Side, seeds: Seeds) -> tuple[tf.Tensor, tf.Tensor]:
        """u [1, R] and f̂ [N, Q]."""
        whitened = self.target + seeds.normal(self.target.shape)
        u = tf.transpose(tf.linalg.triangular_solve(self.root, whitened, adjoint=True))
        mean = self.noisy.offset + tf.linalg.matvec(self.noisy.gain, side.functions(u), transpose_a=True)
        return u, mean + tf.linalg.matvec(tf.linalg.cholesky(self.noisy.covariance), seeds.normal(mean.shape))
