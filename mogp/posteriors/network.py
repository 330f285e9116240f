"""A fitted GPRN: all that prediction needs, and none of the training outputs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mogp.inducing.prior import Prior
from mogp.linalg import ops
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

    @cached_property
    def marginal_cost(self) -> int:
        """The weights at a chunk of rows then stay in the cache."""
        J, R = self.weights.prior.num_functions, self.weights.means.shape[1]
        return 2 * max((self.num_nodes + 2) * len(self.noise), J * R, self.nodes.mean.size if self.nodes else 0)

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
        return VarianceTerms(self.weights, np.float32 if self.noise.min() >= _LEAST_SINGLE_NOISE else np.float64, True)

    def _variance(self, X: Array, columns: Array, multipliers: Array, covariance: Array, noise: bool) -> Array:
        """A graph gets the exact terms, since rounding to single precision would spoil its derivatives."""
        features = self.weights.readout.features(X, columns)
        terms = self._quick_terms if ops.on_host(X) else self.weights.terms
        second = multipliers[:, :, None] * multipliers[:, None]
        if self.nodes:
            variance = terms.from_nodes(features, covariance, self.nodes.are_independent)
            variance += terms.from_weights(features, second + ops.pad(covariance, [self._num_fixed] * 2))
        else:
            variance = terms.from_weights(features, second)
        if noise:
            variance += ops.cast(self.noise, terms.dtype)
        return variance

    def marginals(self, X: Array, noise: bool, with_variance: bool = True) -> Marginals:
        nodes, covariance = self.nodes.moments(X, noise, with_variance) if self.nodes else (X[:, :0], None)
        columns, multipliers = self.weights.readout.columns(X), ops.pad(nodes, [self._num_fixed], 1.0)
        # The variance first: its temporaries are then freed for the mean, and the heap is not trimmed at each chunk.
        variance = self._variance(X, columns, multipliers, covariance, noise) if with_variance else None
        return Marginals(self.weights.product_mean(columns, multipliers), variance)

    def rows(self, X: np.ndarray, known: np.ndarray, noise: bool) -> LowRank:
        mean, roots = self.nodes.rooted(X, known, noise) if self.nodes else (X[:, :0], np.zeros((len(X), 0, 0)))
        return self.weights.mix(X, mean, roots, self.noise * noise)

    def signal_covariance(self, X: np.ndarray) -> LowRank:
        return self.weights.expected_outer(X, self.nodes.prior.variance(X) if self.nodes else X[:, :0])

    def noise_covariance(self, X: np.ndarray) -> LowRank:
        variances = np.tile(self.nodes.noise if self.nodes else [], (len(X), 1))
        return self.weights.expected_outer(X, variances, self.noise)

    def sampler(self, X: np.ndarray, known: np.ndarray, streams: Streams) -> Sampler:
        draw_weights = self.weights.column_sampler(X, streams)
        draw_nodes = self.nodes.sampler(X, known, streams) if self.nodes else None

        def draw(count: int) -> tuple[np.ndarray, np.ndarray]:
            nodes = draw_nodes(count) if draw_nodes else np.zeros((2, len(X), count, 0))
            clean, noisy_nodes = (ops.pad(drawn, [self._num_fixed], 1.0) for drawn in nodes)
            noisy = output_noise(streams, count, len(X), self.noise)
            signal = np.zeros(noisy.shape)
            for j, column in enumerate(draw_weights(count)):
                signal += column * clean[..., j, None]
                noisy += np.multiply(column, noisy_nodes[..., j, None], out=column)
            return signal, noisy

        return draw
