"""The nodes' half of a sweep: the optimal q(u) q(f̂ | f), given a Gaussian site on each row."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from mogp.inducing.prior import Features, FeatureValues
from mogp.inference.plan import ALWAYS_JOINT, NEVER_JOINT
from mogp.inference.sparse.sites import NodeSites
from mogp.linalg import blocks, ops
from mogp.linalg.batched import conjugate_gradients, inverse, quick_inverse
from mogp.linalg.ops import Array, add_diagonal
from mogp.posteriors.moments import Moments, NoisyNodes
from mogp.posteriors.nodes import NodePosterior

_COUPLING_ROWS = 500
_NEGLIGIBLE_COUPLING = 0.01  # nats lost per inducing value
_MEAN_TOLERANCE = 1e-3  # nats
_MOST_SINGLE_TRACE = 2e6  # of a node's Gram matrix, which rounding then blurs by at most a tenth of the prior's I


def integrate_noise(sites: NodeSites, noise: Array) -> tuple[NoisyNodes, NodeSites, Array]:
    """From sites on f̂ = f + ε: the posterior of f̂ given f, the sites left on f, and the log of the constant left."""
    root = ops.like(ops.sqrt(noise), sites.linear)[..., None]  # [Q, 1], or [N, Q, 1] if the noise differs by row
    across = ops.transpose(root)
    outer = root * across
    core, log_determinant = inverse(add_diagonal(sites.precision * outer, 1.0))
    gain, covariance = core * (across / root), core * outer
    offset, precision = ops.matvec(covariance, sites.linear), ops.matmul(gain, sites.precision)
    clean = NodeSites(ops.matvec(gain, sites.linear), 0.5 * (precision + ops.transpose(precision)))
    constant = 0.5 * (ops.dot(offset, sites.linear) - ops.total(log_determinant))
    return NoisyNodes(offset, gain, covariance), clean, constant


def node_moments(
    features: FeatureValues,
    mean: Array,
    covariances: list[Array],
    precision: Array | None = None,
    dtype: Any = np.float64,
) -> tuple[Moments, list[Array]]:
    """Moments of f from E u [1, R] and Cov u, which is one matrix or one for each node; and `project`'s gradient."""
    phi = features.blocks
    if len(covariances) == 1:
        projected, gradients = blocks.project(phi, covariances[0], precision, dtype)
    else:
        products = [ops.matmul_in(dtype, block, covariance) for block, covariance in zip(phi, covariances, strict=True)]
        projected = ops.diagonal_matrix(blocks.contract(phi, products))
        gradients = [] if precision is None else blocks.scale(products, ops.diagonal(precision))
    return Moments(ops.concat(blocks.apply(phi, mean), 1), add_diagonal(projected, features.residual)), gradients


def needs_joint_covariance(features: Features, sites: NodeSites, noise: np.ndarray) -> bool:
    """Whether q(u) should keep the covariance between nodes, which costs Q times as much.

    Many outputs tell the nodes apart so well that next to none is left.
    """
    size = sum(features.prior.sizes)
    if len(noise) == 1 or not ALWAYS_JOINT < size <= NEVER_JOINT:
        return size <= NEVER_JOINT
    # Row by row, since nodes that complete rows tell apart are confounded where outputs are missing.
    rows_per_value = len(features.X) * len(noise) / size
    some = NodeSites(*(np.asarray(part)[:: 1 + len(features.X) // _COUPLING_ROWS] for part in sites))
    precision = add_diagonal(integrate_noise(some, noise)[1].precision * rows_per_value, 1.0)
    lost = ops.total(ops.log(ops.diagonal(precision)), 1) - inverse(precision)[1]
    return bool(0.5 * np.mean(lost) > _NEGLIGIBLE_COUPLING * len(noise))


class NodeValues(NamedTuple):
    """q(u)."""

    mean: Array  # [1, R]
    covariances: list[Array]  # one [R, R], or one for each node
    value: Array  # log Z: the sites' expectation, less the nodes' divergence from their prior

    @property
    def divergence(self) -> float:
        """KL(q(u) ‖ p(u))."""
        spread = sum(
            np.trace(covariance) - np.linalg.slogdet(covariance)[1] - covariance.shape[0]
            for covariance in self.covariances
        )
        return 0.5 * float(ops.dot(self.mean, self.mean) + spread)


class NodeSums(NamedTuple):
    """With sites (h̃, P̃) on f, q(u) has precision I + Σ_n Φ_nᵀ P̃_n Φ_n and linear term Σ_n Φ_nᵀ h̃_n."""

    grams: list[Array]  # the whole sum, or its diagonal blocks
    target: Array
    constant: Array

    @classmethod
    def of(
        cls, features: FeatureValues, clean: NodeSites, constant: Array, joint: bool = True, dtype: Any = np.float64
    ) -> Self:
        phi, diagonal = features.blocks, ops.diagonal(clean.precision)
        if joint:
            grams = [blocks.gram(phi, clean.precision, dtype)]
        else:
            scales = ops.cast(ops.sqrt(ops.maximum(diagonal, 0.0)), dtype)
            roots = blocks.scale([ops.cast(block, dtype) for block in phi], scales)
            grams = [ops.matmul_in(dtype, root, root, transpose_a=True) for root in roots]
        residual = 0.5 * ops.dot(diagonal, features.residual)
        return cls(grams, blocks.gather_back(phi, clean.linear), constant - residual)

    def solved(self, times_precision: Callable[[Array], Array] | None = None) -> NodeValues:
        """Diagonal or rounded blocks need the whole precision's product too, to get the mean right."""
        inverses = (quick_inverse(add_diagonal(gram, 1.0)) for gram in self.grams)
        covariances, log_determinants = zip(*inverses, strict=True)

        def times_covariances(u: Array) -> Array:
            parts = zip(blocks.split_like(u, covariances), covariances, strict=True)
            return ops.concat([ops.matmul(part, covariance) for part, covariance in parts], 1)

        if times_precision is None:
            mean = times_covariances(self.target)
        else:
            # One block is all but exact, so a step or two more remove its rounding.
            tolerance = _MEAN_TOLERANCE if len(covariances) > 1 else _MEAN_TOLERANCE**4
            mean = conjugate_gradients(times_precision, times_covariances, self.target, tolerance)
        collapsed = 0.5 * (ops.dot(mean, self.target) - sum(log_determinants))
        return NodeValues(mean, list(covariances), self.constant + collapsed)


def solve_nodes(
    features: FeatureValues, noise: Array, sites: NodeSites, joint: bool, dtype: Any = np.float64
) -> tuple[NoisyNodes, NodeSites, NodeValues]:
    """q(f̂ | f), the sites left on f, and q(u). Only its covariance may be in `dtype`."""
    noisy, clean, constant = integrate_noise(sites, noise)
    if dtype != np.float64:
        is_long = features.residual.shape[0] > sum(block.shape[1] for block in features.blocks)  # or little is saved
        traces = ops.dot(blocks.contract(features.blocks, features.blocks), ops.diagonal(clean.precision), 0)
        dtype = dtype if is_long and ops.largest(traces) < _MOST_SINGLE_TRACE else np.float64

    def times_precision(u: Array) -> Array:
        f = ops.concat(blocks.apply(features.blocks, u), 1)
        return u + blocks.gather_back(features.blocks, ops.matvec(clean.precision, f))

    sums, is_exact = NodeSums.of(features, clean, constant, joint, dtype), joint and dtype == np.float64
    return noisy, clean, sums.solved(None if is_exact else times_precision)


class NodeUpdate:
    """Unless `joint`, q(u) factorises over nodes: its mean is the same, and it keeps the precision's diagonal blocks.

    Costs O(N R² + R³) for R inducing values, in all or in each node, whatever the number of outputs.
    """

    @ops.host_work()
    def __init__(self, features: Features, log_noise: np.ndarray, sites: NodeSites, joint: bool = True) -> None:
        sites = NodeSites(*map(features.backend.array, sites))
        self.features, self.log_noise, self.sites, self.joint = features, log_noise, sites, joint
        self.noisy, self._clean, (self.mean, self.covariances, log_normaliser) = solve_nodes(
            features, np.exp(log_noise), sites, joint, features.backend.dtype
        )
        self.by_residual = -0.5 * ops.diagonal(self._clean.precision)
        self.log_normaliser, self.log_prior = float(log_normaliser), features.prior.log_prior()[0]

    @property
    def value(self) -> float:
        """The terms of the ELBO that depend on the nodes' hyperparameters."""
        return self.log_normaliser + self.log_prior

    @property
    def parameters(self) -> np.ndarray:
        return np.concatenate([self.log_noise, self.features.prior.parameters])

    def moved(self, parameters: np.ndarray) -> "NodeUpdate":
        log_noise, rest = np.split(parameters, [len(self.log_noise)])
        self.features.release()  # the search seldom comes back
        return NodeUpdate(self.features.at(rest), log_noise, self.sites, self.joint)

    def posterior(self, remembered: np.ndarray) -> NodePosterior:
        """It keeps q(f̂ | f) at the `remembered` rows [N]."""
        covariances = tuple(map(np.asarray, self.covariances))
        noisy = (np.asarray(part)[remembered] for part in self.noisy)
        return NodePosterior(self.features.prior, np.asarray(self.mean), covariances, np.exp(self.log_noise), *noisy)

    @cached_property
    def _projection(self) -> tuple[Moments, list[Array]]:
        return node_moments(
            self.features, self.mean, self.covariances, self._clean.precision, self.features.backend.dtype
        )

    @cached_property
    def latent_mean(self) -> Array:
        """E f [N, Q], without the work on its covariance."""
        return ops.concat(blocks.apply(self.features.blocks, self.mean), 1)

    @cached_property
    def errors(self) -> Array:
        """The sites' gradient by f at its mean [N, Q]."""
        return self._clean.linear - ops.matvec(self._clean.precision, self.latent_mean)

    @cached_property
    def moments(self) -> Moments:
        """Of f̂."""
        return self.noisy.moments(self._projection[0])

    @cached_property
    @ops.host_work()
    def slope(self) -> tuple[np.ndarray, np.ndarray]:
        (clean, gradients), precision, errors = self._projection, self._clean.precision, self.errors
        parts = zip(blocks.columns(errors), blocks.split_like(self.mean, gradients), gradients, strict=True)
        by_blocks = [error * mean - gradient for error, mean, gradient in parts]
        gradients.clear()  # as large as the features
        by_prior, curvature = self.features.gradient(by_blocks, self.by_residual, np.square(self.mean)[0])

        noise = np.exp(self.log_noise)
        explained = ops.dot(ops.matmul(precision, clean.covariance), precision, 2)
        determined = noise * np.asarray(ops.total(-2.0 * self.by_residual - explained, 0))
        squares = noise * np.asarray(ops.dot(errors, errors, 0))
        noise_curvature = 0.25 * (np.abs(determined) + squares + 1)
        return np.concatenate([0.5 * (squares - determined), by_prior]), np.concatenate([noise_curvature, curvature])

    @property
    def divergence(self) -> float:
        return float(self.sites.expectation(self.moments)) - self.log_normaliser
