"""A GPRN fitted on a small table.

At a new input, output i is its weights times the nodes there, plus its mean process's regression a_i on what
W f̂ leaves of its training values:   y*_i = w*_i · f̂* + a_iᵀ (y_i - Σ_j w_ij ∘ f̂_j) + independent terms.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mogp.inducing.prior import Features
from mogp.inducing.processes import Processes
from mogp.linalg import dense, ops
from mogp.linalg.backend import NUMPY, TENSORFLOW, Backend
from mogp.linalg.low_rank import LowRank
from mogp.linalg.ops import Array
from mogp.linalg.tracing import times
from mogp.posteriors.base import Component, Kind, Marginals, Posterior, Sampler
from mogp.posteriors.draws import Process, Streams
from mogp.posteriors.network import describe
from mogp.posteriors.nodes import row_roots
from mogp.posteriors.weight_covariance import WeightCovariance, pairs
from mogp.posteriors.weights import WeightPosterior


def _backend(X: Array) -> Backend:
    return NUMPY if ops.on_host(X) else TENSORFLOW


class _Regressions:
    """Each of a set of processes at new rows, as a regression on its noisy training values."""

    def __init__(self, processes: Processes) -> None:
        self.bases, self._seen = processes.bases(), processes.seen

    @cached_property
    def _whiteners(self) -> list[np.ndarray]:
        """With a column for every training row."""
        results = [np.zeros((seen.sum(), len(seen))) for seen in self._seen]
        for result, basis, seen in zip(results, self.bases, self._seen, strict=True):
            result[:, seen] = basis.whitener
        return results

    def __call__(self, X: Array) -> tuple[Array, Array]:
        """The coefficients k(x, X) K⁻¹ [J, T, N], and the residual variances [T, J]."""
        features, residuals, _ = zip(*(basis.features(X, _backend(X)) for basis in self.bases), strict=True)
        return ops.stack(list(map(times, features, self._whiteners))), ops.stack(list(residuals), 1)

    def means(self, X: Array, alphas: np.ndarray) -> Array:
        """k(x, X) α [T, J]"""
        parts = zip(self.bases, alphas, self._seen, strict=True)
        means = [basis.kernel.matrix(X, basis.points)[0] @ alpha[seen, None] for basis, alpha, seen in parts]
        return ops.concat(means, 1)


class _AtTrainingRows(NamedTuple):
    """Terms of the predictive variance that do not depend on the test inputs."""

    features: Features  # of the weights
    covariances: np.ndarray  # of their coefficients [P, R, R]
    second: list[list[np.ndarray]]  # E f̂_j f̂_kᵀ [N, N]
    spread: np.ndarray  # Cov(δw_i f̂) [P, N, N]
    loadings: np.ndarray  # of E w_i f̂, on the columns of the nodes' root [P, N, K]


@dataclass(frozen=True)
class DensePosterior(Posterior):
    weights: WeightPosterior
    mean_processes: Processes  # one for each output, with its noise
    nodes: Processes
    mean: np.ndarray  # E f̂ [Q, N]
    covariance: np.ndarray  # [Q N, Q N]
    alpha: np.ndarray  # Λ_i (y_i - E w_i f̂) [P, N]

    @property
    def noise(self) -> np.ndarray:
        return self.mean_processes.noise

    @property
    def row_cost(self) -> int:
        return self.mean.size * len(self.noise)

    def components(self) -> list[Component]:
        def listed(kind: Kind, processes: Processes, j: int, **variances: float) -> Component:
            variances["variance"] = np.exp(processes.log_variances[j])
            return Component(kind, j + 1, processes.kernels[j], int(processes.seen[j].sum()), variances)

        found = []
        for j, noise in enumerate(self.nodes.noise):
            found += [describe("weights", j + 1, self.weights.prior, j), listed("node", self.nodes, j, noise=noise)]
        return found + [listed("mean process", self.mean_processes, i) for i in range(len(self.noise))]

    @cached_property
    def _outputs(self) -> _Regressions:
        return _Regressions(self.mean_processes)

    @cached_property
    def _nodes(self) -> _Regressions:
        return _Regressions(self.nodes)

    @property
    def nodes_are_certain(self) -> bool:
        """As in a sampler's draw that release 0.3.0 saved."""
        return bool(self.covariance.diagonal().max() < 1e-20)

    @cached_property
    def _root(self) -> np.ndarray:
        """Of the nodes' covariance [Q, N, K]."""
        root = self.covariance[:, :0] if self.nodes_are_certain else dense.semidefinite_root(self.covariance)
        return root.reshape(*self.mean.shape, root.shape[1])

    @cached_property
    def _training(self) -> _AtTrainingRows:
        weights, Q = self.weights, len(self.mean)
        features, covariances = Features(weights.prior, self.mean_processes.X, NUMPY), weights.covariances()
        second = [np.split(row, Q, 1) for row in np.split(self.covariance + np.outer(self.mean, self.mean), Q)]
        between = WeightCovariance(covariances, features, features)
        spread = sum(between(j, k) * (second[j][k] * (1.0 if j == k else 2.0)) for j, k in pairs(Q))
        loadings = np.einsum("nqp,qnk->pnk", weights.mean(features), self._root, order="C")
        return _AtTrainingRows(features, covariances, second, np.asarray(spread), loadings)

    def node_regressions(self, X: Array, known: np.ndarray | None = None) -> tuple[Array, Array, Array]:
        """As `_Regressions`, and the node noise [T, Q]. A remembered row has the nodes of its training row."""
        coefficients, residual = self._nodes(X)
        if known is None:
            return coefficients, residual, ops.filled(residual, 1.0) * self.nodes.noise
        remembered, is_new = np.flatnonzero(known >= 0), (known < 0)[:, None] * 1.0
        coefficients[:, remembered] = 0.0
        coefficients[:, remembered, np.flatnonzero(~self.mean_processes.seen.all(0))[known[remembered]]] = 1.0
        return coefficients, residual * is_new, self.nodes.noise * is_new

    def _means(self, X: Array, w: Array, kappa: Array) -> Array:
        nodes = ops.transpose(ops.matvec(kappa, self.mean))
        return ops.dot(w, nodes[..., None], 1) + self._outputs.means(X, self.alpha)

    def _moments(self, X: Array, known: np.ndarray | None, noise: bool) -> tuple[LowRank, Array]:
        """All but the loadings on the training nodes, and those [T, P, K]."""
        Q, training = len(self.mean), self._training
        (a, residual), (kappa, node_residual, node_noise) = self._outputs(X), self.node_regressions(X, known)
        features = Features(self.weights.prior, X, _backend(X))
        w = self.weights.mean(features)  # [T, Q, P]
        fresh = [node_residual, node_noise] if noise else [node_residual]
        deviations = [ops.root_of_square(ops.maximum(variance, 0.0), 1e-30) for variance in fresh]
        loadings = ops.concat([w * deviation[..., None] for deviation in deviations], 1)

        # Through the training nodes, the outputs of a row are correlated in full; there are few of them.
        through = ops.transpose(w) @ ops.permute(times(kappa, self._root), (1, 0, 2))
        through -= ops.permute(times(a, training.loadings), (1, 0, 2))

        # The weights' uncertainty, at the new row less what a_i takes from the training rows.
        across = [[times(kappa[k], training.second[k][j]) for k in range(Q)] for j in range(Q)]  # E f̂*_k f̂_j [T, N]
        second = ops.stack([ops.stack([ops.dot(kappa[j], part, 1) for part in across[j]], 1) for j in range(Q)], 1)
        at_row = self.weights.terms.from_weights(features, ops.add_diagonal(second, sum(fresh)))
        between, taken = WeightCovariance(training.covariances, features, training.features), times(a, training.spread)
        for j, k in np.ndindex(Q, Q):
            taken -= between(k, j) * (2.0 * across[j][k])
        diagonal = ops.maximum(at_row + ops.transpose(ops.dot(a, taken, 2)), 0.0) + residual + self.noise * noise
        return LowRank(self._means(X, w, kappa), loadings, diagonal), through

    def marginals(self, X: Array, noise: bool, with_variance: bool = True) -> Marginals:
        if not with_variance:
            w = self.weights.mean(Features(self.weights.prior, X, _backend(X)))
            return Marginals(self._means(X, w, self._nodes(X)[0]))
        rows, through = self._moments(X, None, noise)
        return Marginals(rows.mean, rows.variance() + ops.dot(through, through, 2))

    def rows(self, X: np.ndarray, known: np.ndarray, noise: bool) -> LowRank:
        rows, through = self._moments(X, known, noise)
        if self.nodes_are_certain:
            return rows
        return rows._replace(loadings=np.concatenate([row_roots(through @ through.swapaxes(1, 2)), rows.loadings], 1))

    def signal_covariance(self, X: np.ndarray) -> LowRank:
        return self.weights.expected_outer(X, np.stack([basis.kernel.diagonal(X)[0] for basis in self._nodes.bases], 1))

    def noise_covariance(self, X: np.ndarray) -> LowRank:
        return self.weights.expected_outer(X, np.tile(self.nodes.noise, (len(X), 1)), self.noise)

    def sampler(self, X: np.ndarray, known: np.ndarray, streams: Streams) -> Sampler:
        (Q, N), P, T = self.mean.shape, len(self.noise), len(X)
        draw_weights = self.weights.sampler(np.vstack([self.mean_processes.X, X]), streams)
        a, process_means = self._outputs(X)[0], self._outputs.means(X, self.alpha)
        kappa, _, node_noise = self.node_regressions(X, known)
        expected = (self.weights.at(self.mean_processes.X).T * self.mean).sum(1)  # [P, N]
        residuals = [[Process.of(basis, X) for basis in side.bases] for side in (self._outputs, self._nodes)]

        def draw(count: int) -> tuple[np.ndarray, np.ndarray]:
            output_residual, node_residual = (
                np.stack([process.draws(streams, (side, j), np.ones(count)) for j, process in enumerate(processes)], 2)
                for side, processes in enumerate(residuals)
            )
            nodes = np.tensordot(streams.normal("nodes", count, self._root.shape[2]), self._root, (1, 2)) + self.mean
            trained, w = np.split(draw_weights(count), [N])
            misses = expected[..., None] - np.einsum("nsqp,sqn->pns", trained, nodes, order="C")
            clean = (kappa @ nodes.transpose(1, 2, 0).copy()).transpose(1, 2, 0)
            clean += node_residual * (known < 0)[:, None, None]
            signal = process_means[:, None] + output_residual + (a @ misses).transpose(1, 2, 0)
            signal += ops.matvec(w, clean, transpose_a=True)
            z = streams.normal("noise", count, T, Q + P).swapaxes(0, 1)
            shared = ops.matvec(w, z[..., :Q] * np.sqrt(node_noise)[:, None], transpose_a=True)
            return signal, signal + shared + z[..., Q:] * np.sqrt(self.noise)

        return draw
