"""The fitted weights W(x), and the moments of W(x) f for nodes f that are independent of them.

    E y_i = Σ_j μ_j w̄_ij,        Var y_i = w̄_iᵀ Cov(f) w̄_i + tr(Cov(w_i) E f fᵀ)

A mean takes R products. The first term of a variance takes as many, and the second a dozen or two.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from mogp.inducing.prior import FeatureValues, Prior
from mogp.inducing.readout import Readout
from mogp.linalg import blocks, ops
from mogp.linalg.devices import current_backend
from mogp.linalg.low_rank import LowRank
from mogp.linalg.ops import Array
from mogp.linalg.tracing import stored, times
from mogp.posteriors.draws import FunctionDraws, Streams
from mogp.posteriors.factors import Factors
from mogp.posteriors.variance_terms import VarianceTerms
from mogp.support.groups import members_of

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
        parts = self.means[outputs], self.variances[outputs], self.eigenvectors[used], groups, self.scales[outputs]
        return WeightPosterior(self.prior, *parts)

    def covariances(self) -> np.ndarray:
        """[P, R, R]"""
        U = self.eigenvectors[self.groups]
        return (U * self.variances[:, None]) @ U.swapaxes(1, 2)

    @cached_property
    def readout(self) -> Readout:
        return Readout(self.prior)

    @cached_property
    def terms(self) -> VarianceTerms:
        return VarianceTerms(self)

    @cached_property
    def _folded_means(self) -> np.ndarray:
        return self.readout.all_folded(self.means.T)

    def product_mean(self, columns: Array, multipliers: Array) -> Array:
        """E W(x_n) f_n [N, P], from the readout's columns and E f [N, J]."""
        readout = self.readout
        design = ops.gather(columns, readout.positions, 1) * ops.gather(multipliers, readout.functions, 1)
        return times(design, self._folded_means)

    def mean(self, features: FeatureValues) -> Array:
        """E W(x_n)ᵀ [N, J, P]."""
        return ops.stack(blocks.apply(features.blocks, stored(self.means, features.residual)), 1)

    def at(self, X: np.ndarray) -> np.ndarray:
        return self.mean(self.readout.features(X))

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

    def mix(self, X: Array, mean: Array, roots: Array, noise: np.ndarray | float = 0.0, fixed: float = 1.0) -> LowRank:
        """The exact moments of W f plus noise, for nodes f with a mean [N, Q] and the covariance rootsᵀ roots.

        The mean process, if there is one, is multiplied by `fixed`.
        """
        features, extra = self.readout.features(X), [self.prior.num_functions - mean.shape[1]]
        factors = ops.concat([ops.pad(mean, extra, fixed)[:, None], ops.pad(roots, extra)], 1)
        mixed, second = factors @ self.mean(features), ops.matmul(factors, factors, transpose_a=True)
        return LowRank(mixed[:, 0], mixed[:, 1:], self.terms.from_weights(features, ops.like(second, mixed)) + noise)

    def expected_outer(self, X: Array, variances: Array, noise: np.ndarray | float = 0.0) -> LowRank:
        """E[W diag(variances) Wᵀ] + diag(noise) over the nodes' weights, for variances [N, Q]."""
        return self.mix(X, 0.0 * variances, ops.diagonal_matrix(ops.sqrt(variances)), noise, fixed=0.0)

    def column_sampler(self, X: np.ndarray, streams: Streams) -> Callable[[int], Iterator[Array]]:
        """Draws [N, S, P] of each of W's J columns in turn."""
        functions, members = FunctionDraws(self.prior, X, streams), members_of(self.groups)
        order, (P, R), put = np.argsort(np.concatenate(members)), self.means.shape, current_backend().put

        def draw(count: int) -> Iterator[Array]:
            parts = []
            for group, (U, outputs) in enumerate(zip(self.eigenvectors, members, strict=True)):
                z = streams.normal(("weights", group), count, len(outputs), U.shape[1])
                z *= np.sqrt(self.variances[outputs])
                parts.append(ops.reshape(put(z.reshape(count * len(outputs), -1)) @ U.T, (count, -1, R)))
            coefficients = parts[0] if len(parts) == 1 else ops.gather(ops.concat(parts, 1), order, 1)
            coefficients += stored(self.means, coefficients)
            drawn = functions(ops.reshape(coefficients, (-1, R)), np.tile(self.scales, count))
            return (ops.reshape(column, (len(X), count, P)) for column in drawn)

        return draw

    def sampler(self, X: np.ndarray, streams: Streams) -> Callable[[int], np.ndarray]:
        """Draws of W(x_n)ᵀ [N, S, J, P]."""
        draw = self.column_sampler(X, streams)
        return lambda count: np.stack(list(draw(count)), 2)
