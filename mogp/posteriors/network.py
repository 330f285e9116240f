"""A fitted GPRN: all that prediction needs, and none of the training outputs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mogp.inducing.prior import Prior
from mogp.inducing.readout import Readout
from mogp.linalg import ops
from mogp.linalg.low_rank import LowRank
from mogp.posteriors.cells import Cells
from mogp.posteriors.draws import FunctionDraws, Streams, output_noise
from mogp.posteriors.factors import Factors
from mogp.posteriors.marginals import NetworkMarginals
from mogp.posteriors.moments import Moments
from mogp.posteriors.nodes import NodePosterior
from mogp.posteriors.predictive import Component, Sampler
from mogp.posteriors.weight_tensors import WeightTensors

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

    def columns(self, outputs: np.ndarray) -> "WeightPosterior":
        used, groups = np.unique(self.groups[outputs], return_inverse=True)
        own = self.means[outputs], self.variances[outputs], self.eigenvectors[used], groups, self.scales[outputs]
        return WeightPosterior(self.prior, *own)

    @cached_property
    def readout(self) -> Readout:
        return Readout(self.prior)

    @cached_property
    def tensors(self) -> WeightTensors:
        order = np.argsort(self.groups, kind="stable")
        variances = np.split(self.variances[order], np.cumsum(np.bincount(self.groups))[:-1])
        groups = [(U.T, d) for U, d in zip(self.eigenvectors, variances, strict=True)]
        return WeightTensors(self.means, groups, np.argsort(order), self.scales)

    def at(self, X: np.ndarray) -> np.ndarray:
        """E W(x_n)ᵀ [N, J, P]."""
        return self.tensors.mean(self.readout.features(X))

    def usage(self, X: np.ndarray, num_nodes: int) -> tuple[np.ndarray, np.ndarray]:
        """Which nodes the outputs use, and which have weights that change over the inputs X; both [Q]."""
        # In whitened terms, the mean square is about the number of coefficients that the data determine.
        squares = (np.square(self.means) / self.scales[:, None]).mean(0)
        determined = np.bincount(self.readout.functions, squares)
        W = self.at(X)
        # With little noise, variation matters however slight it is; it then takes more coefficients than a constant.
        varying = (W.var(0).mean(1) > _LEAST_VARIATION * np.square(W).mean((0, 2))) | (determined > _MORE_THAN_CONSTANT)
        first = len(determined) - num_nodes
        varying &= np.bincount(self.readout.functions) > 1
        return determined[first:] > _FEWEST_DETERMINED, varying[first:]

    def mix(
        self, X: np.ndarray, mean: np.ndarray, roots: np.ndarray, noise: np.ndarray | float = 0.0, fixed: float = 1.0
    ) -> LowRank:
        """The exact moments of W f plus noise, for nodes f with a mean [N, Q] and the covariance rootsᵀ roots."""
        rows = self.tensors.mix(self.readout.features(X), mean, roots, fixed)
        return rows._replace(diagonal=rows.diagonal + noise)

    def expected_outer(self, X: np.ndarray, variances: np.ndarray, noise: np.ndarray | float = 0.0) -> LowRank:
        """E[W diag(variances) Wᵀ] + diag(noise) over the nodes' weights, for variances [N, Q]."""
        return self.mix(X, np.zeros_like(variances), ops.diagonal_matrix(np.sqrt(variances)), noise, fixed=0.0)

    def column_sampler(self, X: np.ndarray, streams: Streams) -> Callable[[int], Iterator[np.ndarray]]:
        """Draws [N, S, P] of each of W's J columns in turn."""
        functions = FunctionDraws(self.prior, X, streams)

        def draw(count: int) -> Iterator[np.ndarray]:
            deviations = [
                np.tensordot(
                    streams.normal(("weights", g), count, *variances.shape) * np.sqrt(variances), directions, 1
                )
                for g, (directions, variances) in enumerate(self.tensors.groups)
            ]
            coefficients = (self.means + self.tensors.ungroup(deviations)).reshape(-1, self.means.shape[1])
            return (own.reshape(len(X), count, -1) for own in functions(coefficients, np.tile(self.scales, count)))

        return draw

    def sampler(self, X: np.ndarray, streams: Streams) -> Callable[[int], np.ndarray]:
        """Draws of W(x_n)ᵀ [N, S, J, P]."""
        draw = self.column_sampler(X, streams)
        return lambda count: np.stack(list(draw(count)), 2)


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

    def columns(self, outputs: np.ndarray) -> Self:
        return replace(self, weights=self.weights.columns(outputs), noise=self.noise[outputs])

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
        mean, roots = self.nodes.rooted(X, known, noise) if self.nodes else _no_nodes(len(X))
        return self.weights.mix(X, mean, roots, self.noise * noise)

    @cached_property
    def _marginals(self) -> NetworkMarginals:
        return NetworkMarginals(self.weights.readout, self.weights.tensors, self.noise)

    def write_marginals(self, X: np.ndarray, known: np.ndarray, noise: bool, out: Cells) -> None:
        nodes = self.nodes.moments(X, known, noise, out.variance is None) if self.nodes else (_no_nodes(len(X)), True)
        self._marginals.write(X, *nodes, noise, out)

    @cached_property
    def marginal_cost(self) -> int:
        widest = self.weights.prior.num_functions * self.weights.means.shape[1]
        return 4 * max(len(self.noise), widest // 2, self.nodes.mean.size // 2 if self.nodes else 0)

    def signal_covariance(self, X: np.ndarray) -> LowRank:
        return self.weights.expected_outer(X, np.asarray(self.nodes.prior.variance(X)) if self.nodes else X[:, :0])

    def noise_covariance(self, X: np.ndarray) -> LowRank:
        variances = np.tile(self.nodes.noise if self.nodes else [], (len(X), 1))
        return self.weights.expected_outer(X, variances, self.noise)

    def sampler(self, X: np.ndarray, known: np.ndarray, streams: Streams) -> Sampler:
        draw_weights = self.weights.column_sampler(X, streams)
        draw_nodes = self.nodes.sampler(X, known, streams) if self.nodes else None
        extra = [self.weights.prior.num_functions - self.num_nodes]

        def draw(count: int) -> tuple[np.ndarray, np.ndarray]:
            nodes = draw_nodes(count) if draw_nodes else np.zeros((2, len(X), count, 0))
            clean, noisy_nodes = (ops.pad(own, extra, 1.0) for own in nodes)
            noisy = output_noise(streams, count, len(X), self.noise)
            signal = np.zeros(noisy.shape)
            for j, column in enumerate(draw_weights(count)):
                signal += column * clean[..., j, None]
                noisy += np.multiply(column, noisy_nodes[..., j, None], out=column)
            return signal, noisy

        return draw


def _no_nodes(num_rows: int) -> Moments:
    return Moments(np.zeros((num_rows, 0)), np.zeros((num_rows, 0, 0)))
