"""The nodes' half of a sweep on a small table: q(f̂) over all rows and nodes at once."""

from functools import cached_property

import numpy as np

from mogp.inducing.prior import Features
from mogp.inducing.processes import Processes
from mogp.inference.dense.processes import Factorised
from mogp.inference.dense.weights import Coupling, WeightUpdate, assemble
from mogp.linalg import blocks, ops
from mogp.linalg.batched import inverse
from mogp.linalg.ops import Array
from mogp.posteriors.weight_covariance import WeightCovariance, pairs


class Weights:
    """q(W) as the nodes see it: its covariances are fixed, and the means of the constant terms can move."""

    def __init__(self, features: Features, means: np.ndarray, covariances: np.ndarray, log_determinants: Array) -> None:
        self.features, self.means, self.covariances = features, means, covariances
        prior = features.prior
        constants = [t for t, term in enumerate(prior.terms) if term.basis is None]
        self.columns = np.cumsum([0, *prior.sizes])[constants]
        self.amplitudes = np.exp(prior.log_variances[constants] / 2)
        self.nodes = [prior.terms[t].function for t in constants]
        self.spread = WeightCovariance(covariances, features, features)
        self.between = {pair: self.spread(*pair) for pair in pairs(prior.num_functions)}
        traces = np.einsum("prr->", covariances) + log_determinants.sum()
        self.divergence_at_zero = 0.5 * (float(traces) - self.means.size)

    @classmethod
    def of(cls, update: WeightUpdate) -> "Weights":
        return cls(update.features, update.means, update.covariances, update.log_determinants)

    @property
    def offsets(self) -> np.ndarray:
        """The constant part of each weight [P, Q], in its own units, which outlast a change of amplitude."""
        return self.means[:, self.columns] * self.amplitudes

    def with_offsets(self, offsets: np.ndarray) -> np.ndarray:
        means = self.means.copy()
        means[:, self.columns] = offsets / self.amplitudes
        return means


class NodeUpdate:
    """q(f̂) has precision K⁻¹ + Ω, with blocks Ω[j, k] = Σ_i Λ_i ∘ E w_ij w_ikᵀ, and linear term Σ_i E w_ij ∘ Λ_i y_i.

    Its value is the whole bound. The weights' offsets move with the kernels here, because against a fixed q(f̂)
    they would creep.
    """

    @ops.host_work()
    def __init__(self, Y: np.ndarray, weights: Weights, offsets: np.ndarray, own: Processes, nodes: Processes) -> None:
        """Y is [P, N], with zeros in the gaps."""
        self.Y, self.weights, self.offsets = Y, weights, offsets
        self.own, self.nodes, Q = Factorised(own), Factorised(nodes), len(nodes.kernels)
        self.weight_means = weights.with_offsets(offsets)
        self._w = [w.T for w in blocks.apply(weights.spread.left, self.weight_means)]  # [P, N or 1]
        self._seconds = {
            (j, k): between + self._w[j][:, :, None] * self._w[k][:, None]
            for (j, k), between in weights.between.items()
        }
        upper = {pair: np.einsum("pab,pab->ab", self.own.precision, second) for pair, second in self._seconds.items()}
        for j, prior in enumerate(self.nodes.precision):
            upper[j, j] += prior
        self.covariance, log_determinant = inverse(assemble(upper, Q))
        self._targets = ops.matvec(self.own.precision, Y)
        linear = np.concatenate([(w * self._targets).sum(0) for w in self._w])
        mean = self.covariance @ linear
        self.mean = mean.reshape(Q, -1)

        self.log_prior = own.log_prior()[0] + nodes.log_prior()[0] + weights.features.prior.log_prior()[0]
        self.weight_divergence = weights.divergence_at_zero + 0.5 * np.square(self.weight_means).sum()
        misfit = float(np.vdot(Y, self._targets) - mean @ linear + log_determinant)
        sizes = self.own.log_determinant + self.nodes.log_determinant + own.seen.sum() * np.log(2 * np.pi)
        self._log_determinant = float(log_determinant)
        self.value = -0.5 * (misfit + sizes) - self.weight_divergence + self.log_prior

    @property
    def parameters(self) -> np.ndarray:
        return np.concatenate([self.offsets.ravel(), self.own.processes.parameters, self.nodes.processes.parameters])

    def moved(self, parameters: np.ndarray) -> "NodeUpdate":
        own, nodes = self.own.processes, self.nodes.processes
        offsets, for_own, for_nodes = np.split(parameters, np.cumsum([self.offsets.size, len(own.parameters)]))
        return NodeUpdate(
            self.Y, self.weights, offsets.reshape(self.offsets.shape), own.at(for_own), nodes.at(for_nodes)
        )

    @cached_property
    def coupling(self) -> Coupling:
        Q, second = len(self.mean), self.covariance + np.outer(self.mean, self.mean)
        return Coupling(
            self.own.precision, self._targets, self.mean, [np.split(row, Q, 1) for row in np.split(second, Q)]
        )

    @cached_property
    def _node_seconds(self) -> np.ndarray:
        return np.stack([row[j] for j, row in enumerate(self.coupling.second)])

    @property
    def weight_functions(self) -> np.ndarray:
        """E W [P, Q, N]."""
        return np.stack([np.broadcast_to(w, self.Y.shape) for w in self._w], 1)

    @cached_property
    def fitted(self) -> np.ndarray:
        """E W f̂ [P, N]."""
        return (self.weight_functions * self.mean).sum(1)

    @cached_property
    @ops.host_work()
    def slope(self) -> tuple[np.ndarray, np.ndarray]:
        second, precision, weights = self.coupling.second, self.own.precision, self.weights
        # E r_i r_iᵀ for the errors r = y - W f̂ is this plus its transpose.
        half = self.Y[:, :, None] * (0.5 * self.Y - self.fitted)[:, None]
        by_offsets = list(self.mean @ self._targets.T)
        curvatures = []
        for (j, k), weight_second in self._seconds.items():
            half += weight_second * (second[j][k] * (0.5 if j == k else 1.0))
            coupled = np.einsum("pab,ab->pb", precision, second[j][k])
            by_offsets[j] -= (coupled * self._w[k]).sum(1)
            if j < k:
                by_offsets[k] -= (np.einsum("pab,ab->pa", precision, second[j][k]) * self._w[j]).sum(1)
            else:
                curvatures.append(coupled.sum(1))
        by_offset = np.stack(by_offsets, 1)[:, weights.nodes] - self.offsets / weights.amplitudes**2
        curvature = 0.5 * np.stack(curvatures, 1)[:, weights.nodes] + 1 / weights.amplitudes**2
        slopes = self.own.slope(half + ops.transpose(half)), self.nodes.slope(self._node_seconds)
        gradient, curvature = map(np.concatenate, zip((by_offset.ravel(), curvature.ravel()), *slopes, strict=True))
        return gradient, curvature

    @property
    def node_divergence(self) -> float:
        trace = float(np.vdot(self.nodes.precision, self._node_seconds))
        return 0.5 * (trace - self.covariance.shape[0] + self.nodes.log_determinant + self._log_determinant)
