"""A fitted GPRN: all that prediction needs, and none of the training outputs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import tensorflow as tf

from mogp.inducing.prior import FeatureValues, Prior
from mogp.linalg import ops
from mogp.linalg.devices import current_backend
from mogp.linalg.low_rank import LowRank
from mogp.linalg.ops import Array
from mogp.posteriors.base import Component, Kind, Marginals, Posterior, Sampler
from mogp.posteriors.draws import Streams, output_noise
from mogp.posteriors.nodes import NodePosterior
from mogp.posteriors.variance_terms import VarianceTerms
from mogp.posteriors.weights import WeightPosterior

MANY_OUTPUTS = 256  # from which variances are compressed, and summed in single precision
_LEAST_SINGLE_NOISE = 1e-3  # an output with less keeps them all in double precision


def describe(kind: Kind, number: int | None, prior: Prior, function: int, **variances: float) -> Component:
    kernel, num_inducing = None, 0
    for term, variance in zip(prior.terms, np.exp(prior.log_variances), strict=True):
        if term.function == function and term.basis is None:
            variances["offset_variance"] = variance
        elif term.function == function and term.basis is not None:
            variances["variance"] = variance
            kernel, num_inducing = prior.bases[term.basis].kernel, len(prior.bases[term.basis].points)
    return Component(kind, number, kernel, num_inducing, variances)


@dataclass(frozen=True)
class NetworkPosterior(Posterior):
    """y = W(x) f̂(x) + noise, under q. The first of W's J columns is the mean process, if J exceeds the nodes."""

    weights: WeightPosterior
    nodes: NodePosterior | None
    noise: np.ndarray  # σ_y² [P]
    takes_tensors = True

    def columns(self, outputs: np.ndarray) -> Self:
        return replace(self, weights=self.weights.columns(outputs), noise=self.noise[outputs])

    @property
    def num_nodes(self) -> int:
        return len(self.nodes.noise) if self.nodes else 0

    @cached_property
    def _num_fixed(self) -> int:
        """One if there is a mean process, whose node is fixed at 1."""
        return self.weights.prior.num_functions - self.num_nodes

    @property
    def row_cost(self) -> int:
        widths = [self.weights.means.shape[1], 2 * len(self.noise)]
        return max(self.weights.prior.num_functions * max(widths), self.nodes.mean.size if self.nodes else 0)

    @property
    def marginal_cost(self) -> int:
        """The weights at a chunk of rows then stay in the cache."""
        J, R = self.weights.prior.num_functions, self.weights.means.shape[1]
        widest = max((self.num_nodes + 2) * len(self.noise), J * R, self.nodes.mean.size if self.nodes else 0)
        return widest if self._quick_terms.is_bulk else 2 * widest

    def components(self) -> list[Component]:
        prior, first_node = self.weights.prior, self._num_fixed
        found = [describe("mean process", None, prior, 0)] * first_node
        for q, noise in enumerate(self.nodes.noise if self.nodes else ()):
            assert self.nodes is not None
            found.append(describe("weights", q + 1, prior, first_node + q))
            found.append(describe("node", q + 1, self.nodes.prior, q, noise=noise))
        return found

    @cached_property
    def _quick_terms(self) -> VarianceTerms:
        if len(self.noise) < MANY_OUTPUTS:
            return self.weights.terms
        dtype = np.float32 if self.noise.min() >= _LEAST_SINGLE_NOISE else np.float64
        return VarianceTerms(self.weights, dtype, True, self.num_nodes)

    def _variance(self, terms: VarianceTerms, features: FeatureValues, multipliers: Array, covariance: Array) -> Array:
        second = multipliers[:, :, None] * multipliers[:, None]
        if not self.nodes:
            return terms.from_weights(features, second)
        variance = terms.from_nodes(features, covariance, self.nodes.are_independent)
        variance += terms.from_weights(features, second + ops.pad(covariance, [self._num_fixed] * 2))
        return variance

    def marginals(self, X: Array, noise: bool, with_variance: bool = True) -> Marginals:
        """A graph gets the exact terms, since rounding to single precision would spoil its derivatives."""
        nodes, covariance = self.nodes.moments(X, noise, with_variance) if self.nodes else (X[:, :0], None)
        columns, multipliers = self.weights.readout.columns(X), ops.pad(nodes, [self._num_fixed], 1.0)
        terms, variance = self.weights.terms if tf.is_symbolic_tensor(X) else self._quick_terms, None
        features: Any = self.weights.readout.features(X, columns) if with_variance or terms.is_bulk else None
        # The variance first: its temporaries are then freed for the mean, and the heap is not trimmed at each chunk.
        if with_variance:
            variance = self._variance(terms, features, multipliers, covariance)
            if noise:
                variance += ops.cast(self.noise, terms.dtype)
        mean = terms.mean(features, multipliers) if terms.is_bulk else self.weights.product_mean(columns, multipliers)
        return Marginals(mean, variance if variance is None or ops.on_host(X) else ops.cast(variance, np.float64))

    def rows(self, X: Array, known: np.ndarray, noise: bool) -> LowRank:
        mean, roots = self.nodes.rooted(X, known, noise) if self.nodes else (X[:, :0], np.zeros((len(X), 0, 0)))
        return self.weights.mix(X, mean, roots, self.noise * noise)

    def signal_covariance(self, X: Array) -> LowRank:
        return self.weights.expected_outer(X, self.nodes.prior.variance(X) if self.nodes else X[:, :0])

    def noise_covariance(self, X: Array) -> LowRank:
        variances = np.tile(self.nodes.noise if self.nodes else [], (len(X), 1))
        return self.weights.expected_outer(X, variances, self.noise)

    def sampler(self, X: np.ndarray, known: np.ndarray, streams: Streams) -> Sampler:
        draw_weights, put = self.weights.column_sampler(X, streams), current_backend().put
        draw_nodes = self.nodes.sampler(X, known, streams) if self.nodes else None

        def draw(count: int) -> tuple[np.ndarray, np.ndarray]:
            nodes = draw_nodes(count) if draw_nodes else np.zeros((2, len(X), count, 0))
            clean, noisy_nodes = (put(ops.pad(drawn, [self._num_fixed], 1.0)) for drawn in nodes)
            noisy = put(output_noise(streams, count, len(X), self.noise))
            signal = ops.filled(noisy, 0.0)
            for j, column in enumerate(draw_weights(count)):
                signal += column * clean[..., j, None]
                column *= noisy_nodes[..., j, None]
                noisy += column
            return np.asarray(signal), np.asarray(noisy)

        return draw
