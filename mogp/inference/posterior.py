"""A fitted GPRN: all that prediction needs, and none of the training outputs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import tensorflow as tf

from mogp.algebra import blocks
from mogp.algebra.linalg import symmetric_root, tensor
from mogp.algebra.low_rank import LowRank
from mogp.algebra.prior import Features, Prior
from mogp.inference.draws import FunctionDraws, Streams
from mogp.inference.messages import Moments
from mogp.inference.nodes import NodeUpdate, NoisyNodes, node_moments
from mogp.inference.predictive import Component
from mogp.inference.regressions import Factors
from mogp.inference.weight_tensors import WeightTensors
from mogp.inference.weights import WeightUpdate

_FEWEST_DETERMINED = 0.1  # coefficients per output
_MORE_THAN_CONSTANT = 2.0  # likewise
_LEAST_VARIATION = 1e-3  # as a share of the weights' mean square


@dataclass(frozen=True)
class WeightPosterior:
    """q(v_i) = N(means_i, U diag(variances_i) Uᵀ), where U holds the eigenvectors of output i's group."""

    prior: Prior
    means: np.ndarray  # [P, R]
    variances: np.ndarray  # [P, R]
    eigenvectors: np.ndarray  # [G, R, R]
    groups: np.ndarray  # [P]
    scales: np.ndarray  # [P]

    @classmethod
    def of(cls, prior: Prior, factors: Factors) -> Self:
        means, vectors = np.asarray(factors.means, float), np.asarray(factors.eigenvectors, float)
        return cls(prior, means, factors.variances(), vectors, factors.groups, factors.scales)

    @cached_property
    def tensors(self) -> WeightTensors:
        order = np.argsort(self.groups, kind="stable")
        variances = np.split(self.variances[order], np.cumsum(np.bincount(self.groups))[:-1])
        groups = [(tensor(U.T), tensor(d)) for U, d in zip(self.eigenvectors, variances, strict=True)]
        return WeightTensors(tensor(self.means), groups, tf.constant(np.argsort(order)), tensor(self.scales))

    def mean(self, features: Features) -> tf.Tensor:
        return self.tensors.mean(features)

    def spread(self, features: Features, second: tf.Tensor) -> tf.Tensor:
        return self.tensors.spread(features, second)

    def usage(self, X: np.ndarray, num_nodes: int) -> tuple[np.ndarray, np.ndarray]:
        """Which nodes the outputs use, and which have weights that change over the inputs X; both [Q]."""
        features = Features(self.prior, X)
        # In whitened terms, the mean square is about the number of coefficients that the data determine.
        squares = (np.square(self.means) / self.scales[:, None]).mean(0)
        determined = np.array([np.sum(part) for part in blocks.split_like(squares, features.blocks)])
        W = self.mean(features).numpy()
        # With little noise, variation matters however slight it is; it then takes more coefficients than a constant.
        varying = (W.var(0).mean(1) > _LEAST_VARIATION * np.square(W).mean((0, 2))) | (determined > _MORE_THAN_CONSTANT)
        first = len(determined) - num_nodes
        varying &= np.array([block.shape[1] > 1 for block in features.blocks])
        return determined[first:] > _FEWEST_DETERMINED, varying[first:]

    def mix(
        self, X: np.ndarray, mean: tf.Tensor, roots: tf.Tensor, noise: np.ndarray | float = 0.0, fixed: float = 1.0
    ) -> LowRank:
        """The exact moments of W f plus noise, for nodes f with a mean [N, Q] and the covariance rootsᵀ roots."""
        rows = self.tensors.mix(Features(self.prior, X), mean, roots, fixed)
        return rows._replace(diagonal=rows.diagonal + noise)

    def expected_outer(self, X: np.ndarray, variances: tf.Tensor, noise: np.ndarray | float = 0.0) -> LowRank:
        """E[W diag(variances) Wᵀ] + diag(noise) over the nodes' weights, for variances [N, Q]."""
        return self.mix(X, tf.zeros_like(variances), tf.linalg.diag(tf.sqrt(variances)), noise, fixed=0.0)

    def sampler(self, X: np.ndarray, streams: Streams) -> Callable[[int], tf.Tensor]:
        """Draws of W(x_n)ᵀ [N, S, J, P]."""
        functions = FunctionDraws(Features(self.prior, X), streams)

        def draw(count: int) -> tf.Tensor:
            deviations = [
                tf.matmul(streams.normal(("weights", g), count, *variances.shape) * tf.sqrt(variances), directions)
                for g, (directions, variances) in enumerate(self.tensors.groups)
            ]
            coefficients = tf.reshape(self.tensors.means + self.tensors.ungroup(deviations), [-1, self.means.shape[1]])
            drawn = functions(coefficients, np.tile(self.scales, count))
            return tf.stack([tf.reshape(function, [len(X), count, -1]) for function in drawn], 2)

        return draw


@dataclass(frozen=True)
class NodePosterior:
    """q(u), the node noise D, and q(f̂ | f) at the training rows that have gaps."""

    prior: Prior
    mean: np.ndarray  # [1, R]
    covariances: tuple[np.ndarray, ...]  # one [R, R], or one for each node
    noise: np.ndarray  # [Q]
    offsets: np.ndarray  # [K, Q]
    gains: np.ndarray  # [K, Q, Q]
    noise_covariances: np.ndarray  # [K, Q, Q]

    @classmethod
    def of(cls, update: NodeUpdate, remembered: np.ndarray) -> Self:
        covariances = tuple(map(np.asarray, update.covariances))
        offsets, gains, noise_covariances = (np.asarray(part)[remembered] for part in update.noisy)
        prior, noise = update.features.prior, np.exp(update.log_noise)
        return cls(prior, np.asarray(update.mean), covariances, noise, offsets, gains, noise_covariances)

    @cached_property
    def _covariance_tensors(self) -> list[tf.Tensor]:
        return [tensor(covariance) for covariance in self.covariances]

    def clean(self, X: np.ndarray) -> Moments:
        return node_moments(Features(self.prior, X), tensor(self.mean), self._covariance_tensors)[0]

    def moments(self, X: np.ndarray, known: np.ndarray, noise: bool) -> Moments:
        """Of f̂, or without noise of f."""
        return self.noisy(known).moments(self.clean(X)) if noise else self.clean(X)

    def noisy(self, known: np.ndarray) -> NoisyNodes:
        """f̂ given f: as remembered for the rows numbered in `known`, and as in the prior where it holds -1."""
        Q, parts = len(self.noise), []
        stored = (self.offsets, self.gains, self.noise_covariances)
        for remembered, fresh in zip(stored, (np.zeros(Q), np.eye(Q), np.diag(self.noise)), strict=True):
            part = np.repeat(fresh[None], len(known), 0)
            part[known >= 0] = remembered[known[known >= 0]]
            parts.append(tensor(part))
        return NoisyNodes(*parts)

    def sampler(
        self, X: np.ndarray, known: np.ndarray, streams: Streams
    ) -> Callable[[int], tuple[tf.Tensor, tf.Tensor]]:
        """Draws of f and f̂ [N, S, Q]."""
        functions = FunctionDraws(Features(self.prior, X), streams)
        roots, noisy = [symmetric_root(covariance) for covariance in self._covariance_tensors], self.noisy(known)
        noise_root = symmetric_root(noisy.covariance)

        def draw(count: int) -> tuple[tf.Tensor, tf.Tensor]:
            parts = zip(blocks.split_like(streams.normal("nodes", count, self.mean.size), roots), roots, strict=True)
            deviations = tf.concat([tf.matmul(z, root, transpose_b=True) for z, root in parts], 1)
            clean = tf.stack(functions(tensor(self.mean) + deviations), 2)
            z = tf.transpose(streams.normal("node noise", count, len(X), len(self.noise)), [1, 0, 2])
            return clean, noisy.offset[:, None] + tf.matmul(clean, noisy.gain) + tf.matmul(
                z, noise_root, transpose_b=True
            )

        return draw


def describe(name: str, prior: Prior, function: int, **variances: float) -> Component:
    kernel, num_inducing = None, 0
    for term, variance in zip(prior.terms, np.exp(prior.log_variances), strict=True):
        if term.function == function and term.basis is None:
            variances["offset_variance"] = variance
        elif term.function == function and term.basis is not None:
            variances["variance"] = variance
            kernel, num_inducing = prior.bases[term.basis].kernel, len(prior.bases[term.basis].points)
    return Component(name, kernel, num_inducing, variances)


@dataclass(frozen=True)
class NetworkPosterior:
    """y = W(x) f̂(x) + noise, under q. The first of W's J columns is the mean process, if J exceeds the nodes."""

    weights: WeightPosterior
    nodes: NodePosterior | None
    noise: np.ndarray  # σ_y² [P]

    @classmethod
    def of(cls, weights: WeightUpdate, nodes: NodeUpdate | None, remembered: np.ndarray) -> Self:
        factors, own = weights.factors(), NodePosterior.of(nodes, remembered) if nodes else None
        return cls(WeightPosterior.of(weights.features.prior, factors), own, factors.noise)

    @property
    def num_nodes(self) -> int:
        return len(self.nodes.noise) if self.nodes else 0

    @property
    def row_cost(self) -> int:
        """Roughly, the numbers in the largest array that one row needs."""
        widths = [self.weights.means.shape[1], 2 * len(self.noise)]
        return max(self.weights.prior.num_functions * max(widths), self.nodes.mean.size if self.nodes else 0)

    def components(self) -> list[Component]:
        prior, first_node = self.weights.prior, self.weights.prior.num_functions - self.num_nodes
        found = []
        for j in range(prior.num_functions):
            name = "mean process" if j < first_node else f"weights {j - first_node + 1}"
            found.append(describe(name, prior, j))
            if self.nodes and j >= first_node:
                node = j - first_node
                found.append(describe(f"node {node + 1}", self.nodes.prior, node, noise=self.nodes.noise[node]))
        return found

    def rows(self, X: np.ndarray, known: np.ndarray, noise: bool) -> LowRank:
        """Each row's exact mean and covariance. The signal's z is the first part of the noisy outputs' z."""
        if self.nodes is None:
            return self.weights.mix(X, *Moments.of_nothing(len(X)), self.noise * noise)
        clean = self.nodes.clean(X)
        roots = tf.linalg.matrix_transpose(symmetric_root(clean.covariance))
        if not noise:
            return self.weights.mix(X, clean.mean, roots)
        noisy = self.nodes.noisy(known)
        noise_roots = tf.linalg.matrix_transpose(symmetric_root(noisy.covariance))
        roots = tf.concat([tf.matmul(roots, noisy.gain), noise_roots], 1)
        return self.weights.mix(X, noisy.moments(clean).mean, roots, self.noise)

    def marginals(self, X: np.ndarray, known: np.ndarray, noise: bool) -> LowRank:
        nodes = self.nodes.moments(X, known, noise) if self.nodes else Moments.of_nothing(len(X))
        mean, variance = self.weights.tensors.marginals(Features(self.weights.prior, X), nodes)
        return LowRank.uncorrelated(mean, variance + self.noise if noise else variance)

    @property
    def marginal_cost(self) -> int:
        widest = self.weights.prior.num_functions * self.weights.means.shape[1]
        return max(len(self.noise), widest, self.nodes.mean.size if self.nodes else 0)

    def signal_covariance(self, X: np.ndarray) -> LowRank:
        return self.weights.expected_outer(X, self.nodes.prior.variance(X) if self.nodes else tensor(X[:, :0]))

    def noise_covariance(self, X: np.ndarray) -> LowRank:
        variances = np.tile(self.nodes.noise if self.nodes else [], (len(X), 1))
        return self.weights.expected_outer(X, tensor(variances), self.noise)

    def sampler(
        self, X: np.ndarray, known: np.ndarray, streams: Streams
    ) -> Callable[[int], tuple[tf.Tensor, tf.Tensor]]:
        """Exact draws [N, S, P] of the signal, and of the noisy outputs that go with it."""
        draw_weights = self.weights.sampler(X, streams)
        draw_nodes = self.nodes.sampler(X, known, streams) if self.nodes else None
        padding = [[0, 0], [0, 0], [0, 0], [self.weights.prior.num_functions - self.num_nodes, 0]]

        def draw(count: int) -> tuple[tf.Tensor, tf.Tensor]:
            nodes = tf.stack(draw_nodes(count), 2) if draw_nodes else tensor(np.zeros((len(X), count, 2, 0)))
            signal, noisy = tf.unstack(
                tf.matmul(tf.pad(nodes, padding, constant_values=1.0), draw_weights(count)), axis=2
            )
            z = tf.transpose(streams.normal("output noise", count, len(X), len(self.noise)), [1, 0, 2])
            return signal, noisy + z * np.sqrt(self.noise)

        return draw
