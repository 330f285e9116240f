"""A GPRN fitted on a small table.

At a new input, output i is its weights times the nodes there, plus its own process's regression a_i on what
W f̂ leaves of its training values:   y*_i = w*_i · f̂* + a_iᵀ (y_i - Σ_j w_ij ∘ f̂_j) + independent terms.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mogp.inducing.basis import Basis
from mogp.inducing.prior import Features
from mogp.inducing.processes import Processes
from mogp.linalg import dense, ops
from mogp.linalg.backend import NUMPY
from mogp.linalg.low_rank import LowRank
from mogp.posteriors.cells import Cells
from mogp.posteriors.draws import Process, Streams
from mogp.posteriors.network import WeightPosterior, describe
from mogp.posteriors.nodes import row_roots
from mogp.posteriors.predictive import Component, Sampler
from mogp.posteriors.weight_covariance import WeightCovariance, pairs


def _regressions(bases: list[Basis], seen: np.ndarray, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each process at X as a regression [J, T, N] on its noisy training values, and the variance left [T, J]."""
    coefficients, left = np.zeros((len(bases), len(X), seen.shape[1])), []
    for own, basis, rows in zip(coefficients, bases, seen, strict=True):
        values, residual, _ = basis.features(X, NUMPY)
        own[:, rows] = values @ np.asarray(basis.whitener)
        left.append(residual)
    return coefficients, np.stack(left, 1)


@dataclass(frozen=True)
class StructuredPosterior:
    weights: WeightPosterior
    own: Processes
    nodes: Processes
    mean: np.ndarray  # E f̂ [Q, N]
    covariance: np.ndarray  # [Q N, Q N]
    own_coefficients: np.ndarray  # Λ_i (y_i - E w_i f̂) [P, N]

    @property
    def noise(self) -> np.ndarray:
        return self.own.noise

    @property
    def row_cost(self) -> int:
        return self.mean.size * len(self.noise)

    def components(self) -> list[Component]:
        def listed(name: str, processes: Processes, j: int, **variances: float) -> Component:
            variances["variance"] = np.exp(processes.log_variances[j])
            return Component(f"{name} {j + 1}", processes.kernels[j], int(processes.seen[j].sum()), variances)

        found = []
        for j, noise in enumerate(self.nodes.noise):
            found += [describe(f"weights {j + 1}", self.weights.prior, j), listed("node", self.nodes, j, noise=noise)]
        return found + [listed("mean process", self.own, i) for i in range(len(self.noise))]

    @cached_property
    def bases(self) -> tuple[list[Basis], list[Basis]]:
        return self.own.bases(), self.nodes.bases()

    @property
    def nodes_are_certain(self) -> bool:
        """As in one draw of a sampler."""
        return bool(self.covariance.diagonal().max() < 1e-20)

    @cached_property
    def at_training_rows(self) -> tuple[Features, np.ndarray, np.ndarray, list[list[np.ndarray]], np.ndarray]:
        """The weights' features, means [P, Q, N] and coefficient covariances; E f̂_j f̂_kᵀ; and Cov(δw_i f̂) [P, N, N]."""
        weights, Q = self.weights, len(self.mean)
        features, U = Features(weights.prior, self.own.X, NUMPY), weights.eigenvectors[weights.groups]
        covariances = (U * weights.variances[:, None]) @ U.swapaxes(1, 2)
        second = [np.split(row, Q, 1) for row in np.split(self.covariance + np.outer(self.mean, self.mean), Q)]
        between = WeightCovariance(covariances, features, features)
        spread = sum(between(j, k) * (second[j][k] * (1.0 if j == k else 2.0)) for j, k in pairs(Q))
        return features, weights.tensors.mean(features).T.copy(), covariances, second, np.asarray(spread)

    @cached_property
    def _root(self) -> np.ndarray:
        """Of the covariance [Q N, K]."""
        return self.covariance[:, :0] if self.nodes_are_certain else dense.semidefinite_root(self.covariance)

    def _own_means(self, X: np.ndarray) -> np.ndarray:
        parts = zip(self.bases[0], self.own_coefficients, self.own.seen, strict=True)
        return np.stack([basis.kernel.matrix(X, basis.points)[0] @ own[rows] for basis, own, rows in parts], 1)

    def node_regressions(self, X: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As `_regressions`, and the node noise [T, Q]. A remembered row has the nodes of its training row."""
        coefficients, left = _regressions(self.bases[1], self.nodes.seen, X)
        remembered, is_new = np.flatnonzero(known >= 0), (known < 0)[:, None] * 1.0
        coefficients[:, remembered] = 0.0
        coefficients[:, remembered, np.flatnonzero(~self.own.seen.all(0))[known[remembered]]] = 1.0
        return coefficients, left * is_new, self.nodes.noise * is_new

    def _means(self, X: np.ndarray, w: np.ndarray, kappa: np.ndarray) -> np.ndarray:
        return np.einsum("tqp,qt->tp", w, ops.matvec(kappa, self.mean)) + self._own_means(X)

    def _moments(self, X: np.ndarray, known: np.ndarray, noise: bool) -> tuple[LowRank, np.ndarray]:
        """All but the loadings on the training nodes, and those [T, P, K]."""
        (Q, N), P, T = self.mean.shape, len(self.noise), len(X)
        training, trained, covariances, second, spread = self.at_training_rows
        a, own_left = _regressions(self.bases[0], self.own.seen, X)
        kappa, node_left, node_noise = self.node_regressions(X, known)
        features = Features(self.weights.prior, X, NUMPY)
        w = self.weights.tensors.mean(features)  # [T, Q, P]
        fresh = [node_left, node_noise] if noise else [node_left]
        loadings = np.concatenate([w * np.sqrt(variance)[..., None] for variance in fresh], 1)

        # Through the training nodes, the outputs of a row are correlated in full; there are few of them.
        root = self._root.reshape(Q, N, self._root.shape[1])
        through = w.swapaxes(1, 2) @ (kappa @ root).swapaxes(0, 1)
        through -= (a @ np.einsum("pqn,qnk->pnk", trained, root)).swapaxes(0, 1)

        # The weights' uncertainty, at the new row less what a_i takes from the training rows.
        across = [[second[j][k] @ kappa[k].T for k in range(Q)] for j in range(Q)]  # [N, T]
        here = np.array([[np.einsum("tn,nt->t", kappa[j], across[j][k]) for k in range(Q)] for j in range(Q)])
        at_row = self.weights.tensors.spread(features, ops.add_diagonal(here.T, sum(fresh)))
        between, taken = WeightCovariance(covariances, training, features), ops.dot(a, a @ spread, 2)
        for j, k in np.ndindex(Q, Q):
            taken -= 2.0 * np.einsum("ptn,pnt->pt", a, np.broadcast_to(between(j, k) * across[j][k], (P, N, T)))
        diagonal = np.maximum(at_row + taken.T, 0.0) + own_left + self.noise * noise
        return LowRank(self._means(X, w, kappa), loadings, diagonal), through

    def rows(self, X: np.ndarray, known: np.ndarray, noise: bool) -> LowRank:
        """Each row's exact mean and covariance under q."""
        rows, through = self._moments(X, known, noise)
        if self.nodes_are_certain:
            return rows
        return rows._replace(loadings=np.concatenate([row_roots(through @ through.swapaxes(1, 2)), rows.loadings], 1))

    def write_marginals(self, X: np.ndarray, known: np.ndarray, noise: bool, out: Cells) -> None:
        if out.variance is None:
            w = self.weights.tensors.mean(Features(self.weights.prior, X, NUMPY))
            out.put(self._means(X, w, self.node_regressions(X, known)[0]))
        else:
            rows, through = self._moments(X, known, noise)
            out.put(rows.mean, rows.variance() + ops.dot(through, through, 2))

    def signal_covariance(self, X: np.ndarray) -> LowRank:
        return self.weights.expected_outer(X, np.stack([basis.kernel.diagonal(X)[0] for basis in self.bases[1]], 1))

    def noise_covariance(self, X: np.ndarray) -> LowRank:
        return self.weights.expected_outer(X, np.tile(self.nodes.noise, (len(X), 1)), self.noise)

    def sampler(self, X: np.ndarray, known: np.ndarray, streams: Streams) -> Sampler:
        (Q, N), P, T = self.mean.shape, len(self.noise), len(X)
        draw_weights = self.weights.sampler(np.vstack([self.own.X, X]), streams)
        a, own_means = _regressions(self.bases[0], self.own.seen, X)[0], self._own_means(X)
        kappa, _, node_noise = self.node_regressions(X, known)
        expected = (self.weights.at(self.own.X).T * self.mean).sum(1)  # [P, N]
        residuals = [[Process.of(own, X) for own in bases] for bases in self.bases]

        def draw(count: int) -> tuple[np.ndarray, np.ndarray]:
            own_left, node_left = (
                np.stack([residual.draws(streams, (side, j), np.ones(count)) for j, residual in enumerate(own)], 2)
                for side, own in enumerate(residuals)
            )
            deviations = streams.normal("nodes", count, self._root.shape[1]) @ self._root.T
            nodes = deviations.reshape(count, Q, N) + self.mean
            trained, w = np.split(draw_weights(count), [N])
            left = expected[..., None] - np.einsum("nsqp,sqn->pns", trained, nodes, order="C")
            own = own_means[:, None] + own_left + (a @ left).transpose(1, 2, 0)
            clean = (kappa @ nodes.transpose(1, 2, 0).copy()).transpose(1, 2, 0) + node_left * (known < 0)[
                :, None, None
            ]
            signal = own + ops.matvec(w, clean, transpose_a=True)
            z = streams.normal("noise", count, T, Q + P).swapaxes(0, 1)
            shared = ops.matvec(w, z[..., :Q] * np.sqrt(node_noise)[:, None], transpose_a=True)
            return signal, signal + shared + z[..., Q:] * np.sqrt(self.noise)

        return draw
