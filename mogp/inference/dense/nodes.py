"""The nodes' half of a sweep on a small table: q(f̂) over all rows and nodes at once, and the kernels."""

from functools import cached_property

import numpy as np

from mogp.inducing.prior import Features
from mogp.inference.dense.elbo import CollapsedELBO, WeightMoments
from mogp.inference.dense.precisions import Precisions
from mogp.inference.dense.weights import Coupling, DenseWeightUpdate
from mogp.inference.shared.progress import elbo_terms, leave_one_out_scores
from mogp.linalg import blocks, ops
from mogp.linalg.backend import NUMPY
from mogp.linalg.ops import Array
from mogp.posteriors.dense import DensePosterior
from mogp.posteriors.weight_covariance import WeightCovariance, pairs
from mogp.posteriors.weights import WeightPosterior


class DenseWeights:
    """q(W) as the nodes see it: its covariances are fixed, and the means of the constant terms can move."""

    def __init__(self, features: Features, means: np.ndarray, covariances: np.ndarray, log_determinants: Array) -> None:
        self.features, self.means, self.covariances = features, means, covariances
        prior = features.prior
        constants = [t for t, term in enumerate(prior.terms) if term.basis is None]
        self.columns = np.cumsum([0, *prior.sizes])[constants]
        self.amplitudes = np.exp(prior.log_variances[constants] / 2)
        self.nodes = [prior.terms[t].function for t in constants]
        self._covariance = WeightCovariance(covariances, features, features)
        self._between = {pair: C for pair in pairs(prior.num_functions) if (C := self._covariance(*pair)).any()}
        traces = np.einsum("prr->", covariances) + log_determinants.sum()
        self.divergence_at_zero = 0.5 * (float(traces) - self.means.size)

    @classmethod
    def of(cls, update: DenseWeightUpdate) -> "DenseWeights":
        return cls(update.features, update.means, update.covariances, update.log_determinants)

    @classmethod
    def at(cls, q: WeightPosterior, X: np.ndarray) -> "DenseWeights":
        return cls(Features(q.prior, X, NUMPY), q.means, q.covariances(), -np.log(q.variances + 1e-300).sum(1))

    @classmethod
    def known(cls, features: Features, coefficients: np.ndarray) -> "DenseWeights":
        """Only the Nyström residual is left uncertain."""
        return cls(features, coefficients, np.zeros((1, *2 * coefficients.shape[1:])), np.zeros(1))

    @property
    def offsets(self) -> np.ndarray:
        """The constant part of each weight [P, Q], not whitened, so that it outlasts a change of amplitude."""
        return self.means[:, self.columns] * self.amplitudes

    def moments(self, means: np.ndarray) -> WeightMoments:
        functions = np.broadcast_arrays(*blocks.apply(self._covariance.left, means))
        return WeightMoments(np.array([w.T for w in functions]), self._between)


class DenseState:
    """The fit with the optimal q(f̂) for these weights and kernels. Its `value` is the ELBO plus the log priors.

    The weights' offsets move with the kernels here, because against a fixed q(f̂) they would creep.
    """

    @ops.host_work()
    def __init__(
        self,
        Y: np.ndarray,
        weights: DenseWeights,
        offsets: np.ndarray,
        outputs: Precisions,
        nodes: Precisions,
        log_scale: float = 0.0,
    ) -> None:
        """`log_scale` is that of the sites of censored cells."""
        self._log_scale = log_scale
        self.weights, self.offsets, self.outputs, self.nodes = weights, offsets, outputs, nodes
        self.weight_means, self.num_latents = weights.means.copy(), len(nodes.matrices)
        self.weight_means[:, weights.columns] = offsets / weights.amplitudes
        self.collapsed = CollapsedELBO(Y, weights.moments(self.weight_means), outputs, nodes)
        log_priors, self._by_priors = zip(*(side.processes.log_prior() for side in (outputs, nodes)), strict=True)
        self._log_prior = sum(log_priors) + weights.features.prior.log_prior()[0]
        self._weight_divergence = weights.divergence_at_zero + 0.5 * np.square(self.weight_means).sum()
        self.value = self.bound = self.collapsed.value + log_scale - self._weight_divergence + self._log_prior

    @property
    def parameters(self) -> np.ndarray:
        return np.concatenate(
            [self.offsets.T.ravel(), *(side.processes.parameters for side in (self.outputs, self.nodes))]
        )

    def moved(self, parameters: np.ndarray) -> "DenseState":
        sizes = self.offsets.size, len(self.outputs.processes.parameters)
        offsets, outputs, nodes = np.split(parameters, np.cumsum(sizes))
        precisions = self.outputs.at(outputs), self.nodes.at(nodes)
        return DenseState(
            self.collapsed.Y, self.weights, offsets.reshape(self.offsets.T.shape).T, *precisions, self._log_scale
        )

    @cached_property
    @ops.host_work()
    def slope(self) -> tuple[np.ndarray, np.ndarray]:
        by_W, by_outputs, by_nodes = self.collapsed.gradient()
        nodes, prior_precisions = self.weights.nodes, self.weights.amplitudes[:, None] ** -2
        by_offsets = by_W.sum(2)[nodes] - self.offsets.T * prior_precisions
        information = np.tensordot(self.collapsed.node_squares[nodes], self.outputs.matrices, ((1, 2), (1, 2)))
        curvatures = self.outputs.curvature(by_outputs), self.nodes.curvature(by_nodes)
        gradient = np.concatenate([by_offsets.ravel(), by_outputs + self._by_priors[0], by_nodes + self._by_priors[1]])
        return gradient, np.concatenate([(0.5 * information + prior_precisions).ravel(), *curvatures])

    def coupling(self, nodes: np.ndarray) -> Coupling:
        """For the weights of the nodes with these numbers."""
        q, outputs = self.collapsed, self.outputs
        second = [[q.second_moment(j, k) for k in nodes] for j in nodes]
        return Coupling(outputs.matrices, outputs.times(q.Y), q.mean[nodes], second)

    def terms(self) -> dict[str, float]:
        return elbo_terms(self.bound, self._weight_divergence, self.collapsed.node_divergence, self._log_prior)

    def left_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's error and variance [N, P] when it is predicted from all the others, with W at its mean."""
        q, Lambda = self.collapsed, self.outputs.matrices
        through = (Lambda[:, :, None] * q.weights.mean.swapaxes(0, 1)[:, None]).reshape(*q.Y.shape, -1)
        precisions = ops.diagonal(Lambda) - ops.dot(through @ q.covariance, through, 2)
        variances = 1 / np.maximum(precisions, 1e-6 * ops.diagonal(Lambda) + 1e-100)
        return (self.outputs.times(q.errors) * variances).T, variances.T

    def training_scores(self) -> dict[str, float]:
        seen = self.outputs.processes.seen.T
        return leave_one_out_scores(*(cells[seen] for cells in (self.collapsed.Y.T, *self.left_out())))

    def posterior(self) -> DensePosterior:
        q, prior, P = self.collapsed, self.weights.features.prior, len(self.weight_means)
        variances, vectors = np.linalg.eigh(self.weights.covariances)
        weights = WeightPosterior(prior, self.weight_means, variances.clip(0), vectors, np.arange(P), np.ones(P))
        processes = self.outputs.with_jitter_as_noise(), self.nodes.with_jitter_as_noise()
        return DensePosterior(weights, *processes, q.mean, q.covariance, self.outputs.times(q.errors))
