"""The posterior of a short table's nodes and hyperparameters, with all weights integrated out.

Output i is N(0, s_i K + σ_i² I), where K = Σ_j K_j ∘ f̂_j f̂_jᵀ and K_j is the covariance of node j's weights.
Many outputs fix K closely but leave the nodes free to be rescaled and, less so, rotated: thin, curved ridges. So the
coordinates are those of f̂ times its weights' amplitudes, as a `Rotated`.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from mogp.inducing.prior import Prior
from mogp.inference.mcmc import metropolis
from mogp.inference.mcmc.rotation import Rotated
from mogp.inference.shared.noise_scale import NOISE_FLOOR
from mogp.kernels.stacks import Grams


class CollapsedModel:
    """Its parameters: the log of the noise's centre, the weights' prior's, the nodes' log noise and their prior's."""

    def __init__(self, priors: tuple[Prior, ...], anchor: np.ndarray, X: np.ndarray) -> None:
        self.anchor, self.num_weights = anchor, priors[0].num_functions
        self.num_nodes = Q = priors[1].num_functions if priors[1:] else 0
        self.grams = Grams([basis.kernel for prior in priors for basis in prior.bases], X)
        self.split = 1 + len(priors[0].parameters)  # where the nodes' parameters start
        self.node_noise = slice(self.split, self.split + Q)
        kernels: list[int] = []
        terms = []  # a term's function, its kernel or -1 for a constant, and its parameter
        for prior, function, basis, first in zip(
            priors, (0, self.num_weights), (0, len(priors[0].bases)), (1, self.split + Q), strict=False
        ):
            for t, term in enumerate(prior.terms):
                terms.append((function + term.function, -1 if term.basis is None else basis + term.basis, first + t))
            kernels += range(first + len(prior.terms), first + len(prior.parameters))
        self.functions, self.bases, self.variances = np.array(terms).T
        self.kernels, self.free = np.array(kernels, np.intp), np.ones(len(anchor), bool)
        self.free[self.variances] = [term.learned for prior in priors for term in prior.terms]
        # Which terms make up each node's weights [Q, T].
        self.of_node = 1.0 * (self.functions == np.arange(self.num_weights - Q, self.num_weights)[:, None])
        self.ones, self.identity = np.ones((1, len(X) ** 2)), np.eye(len(X))

    def amplitudes(self, parameters: np.ndarray) -> np.ndarray:
        return np.sqrt(self.of_node @ np.exp(parameters[self.variances]))


class FixedValues(NamedTuple):
    """What a trajectory holds fixed."""

    Y: np.ndarray  # [N, P], with the gaps filled in
    strengths: np.ndarray | None  # of the variances' pools [2, 1]; None: the variances are fixed too

    def spreads(self) -> np.ndarray:
        """Of the log variances, roughly. Noise and scale share an output's cells."""
        assert self.strengths is not None
        return np.sqrt(2 / (0.5 * len(self.Y) + self.strengths))


class CollapsedPoint:
    """Its coordinates are the free parameters, the nodes', and the variances. Costs O(Q N³ + P N²).

    `log_ratios` [2, P] are the logs of σ² over its centre, and of s. Held fixed, thousands of them would keep the nodes
    near where they are.
    """

    def __init__(
        self,
        model: CollapsedModel,
        given: FixedValues,
        parameters: np.ndarray,
        coordinates: Rotated,
        log_ratios: np.ndarray,
    ) -> None:
        self.model = model
        self.given = given
        self.parameters = parameters
        self.coordinates = coordinates
        self.log_ratios = log_ratios
        J, Q, N = model.num_weights, model.num_nodes, len(given.Y)
        self.num_whitened = 0 if given.strengths is None else log_ratios.size
        matrices, self._pullback = model.grams(parameters[model.kernels])
        self._matrices = np.concatenate([matrices.reshape(-1, N * N), model.ones])
        self._variances, self._loadings = np.exp(parameters[model.variances]), np.zeros((J + Q, len(self._matrices)))
        self._loadings[model.functions, model.bases] = self._variances
        self.covariances = (self._loadings @ self._matrices).reshape(-1, N, N)  # the weights', then the nodes'
        self.node_noise = np.exp(parameters[model.node_noise])
        self.node_covariances = self.covariances[J:] + (self.node_noise + NOISE_FLOOR)[:, None, None] * model.identity

        self._totals = model.of_node @ self._variances
        self.padded = np.ones((J, N))  # the mean process's 1, if there is one, then f̂
        self.nodes = self.padded[J - Q :]
        self.nodes[:] = (coordinates.matrix() / np.sqrt(self._totals)).T
        self._outer = self.padded[:, :, None] * self.padded[:, None]
        values, self.eigenvectors = np.linalg.eigh((self.covariances[:J] * self._outer).sum(0))
        self.eigenvalues = np.maximum(values, 0.0) + NOISE_FLOOR

    def moved(self, step: np.ndarray) -> "CollapsedPoint":
        parameters, log_ratios = self.parameters.copy(), self.log_ratios
        first, last = np.count_nonzero(self.model.free), len(step) - self.num_whitened
        parameters[self.model.free] += step[:first]
        if self.num_whitened:
            log_ratios = log_ratios + step[last:].reshape(2, -1) * self.given.spreads()
        return CollapsedPoint(self.model, self.given, parameters, self.coordinates.moved(step[first:last]), log_ratios)

    @cached_property
    def _outputs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The ratios; and in K's eigenbasis their factors in the variances [N, 2], the precisions and the table."""
        ratios, factors = np.exp(self.log_ratios), np.empty((len(self.eigenvalues), 2))
        factors[:, 0], factors[:, 1] = np.exp(self.parameters[0]), self.eigenvalues
        return ratios, factors, np.reciprocal(factors @ ratios), self.eigenvectors.T @ self.given.Y

    @cached_property
    def _node_precisions(self) -> np.ndarray:
        return np.linalg.inv(self.node_covariances)

    @cached_property
    def value(self) -> float:
        model, (ratios, _, precisions, rotated) = self.model, self._outputs
        twice = np.log(precisions).sum() - np.vdot(rotated * rotated, precisions)
        twice -= np.einsum("qn,qnm,qm->", self.nodes, self._node_precisions, self.nodes)
        twice -= np.linalg.slogdet(self.node_covariances)[1].sum() + len(rotated) * np.log(self._totals).sum()
        if self.given.strengths is not None:
            twice -= (self.given.strengths * (self.log_ratios + 1 / ratios - 1)).sum()
        prior = model.grams.log_prior(self.parameters[model.kernels])[0]
        prior += metropolis.anchor_log_prior(self.parameters - model.anchor)
        return float(0.5 * twice + prior + self.coordinates.log_jacobian())

    @cached_property
    def gradient(self) -> np.ndarray:
        model, (ratios, factors, precisions, rotated), U = self.model, self._outputs, self.eigenvectors
        J, Q, N, scale = model.num_weights, model.num_nodes, len(U), ratios[1]
        solved = rotated * precisions
        by_K = U @ ((solved * scale) @ solved.T - model.identity * (precisions @ scale)) @ U.T  # twice
        pulled = self._node_precisions @ self.nodes[:, :, None]
        by_priors = pulled * pulled.transpose(0, 2, 1) - self._node_precisions
        by_covariances = 0.5 * np.concatenate([by_K * self._outer, by_priors]).reshape(J + Q, -1)
        by_nodes = ((by_K * self.covariances[J - Q : J]) @ self.nodes[:, :, None] - pulled)[..., 0]

        slopes = (model.anchor - self.parameters) / metropolis.ANCHOR_SD**2
        by_log_ratios = 0.5 * ratios * (factors.T @ (solved * solved - precisions))
        slopes[0] += by_log_ratios[0].sum()
        slopes[model.node_noise] += 0.5 * self.node_noise * by_priors.trace(axis1=1, axis2=2)
        by_totals = -0.5 * ((by_nodes * self.nodes).sum(1) + N) / self._totals
        by_terms = (by_covariances @ self._matrices.T)[model.functions, model.bases] + by_totals @ model.of_node
        slopes[model.variances] += self._variances * by_terms
        slopes[model.kernels] += self._pullback(self._loadings[:, :-1].T @ by_covariances)
        slopes[model.kernels] += model.grams.log_prior(self.parameters[model.kernels])[1]

        parts = [slopes[model.free], self.coordinates.gradient(by_nodes.T / np.sqrt(self._totals))]
        if self.given.strengths is not None:
            parts.append(
                ((by_log_ratios + 0.5 * self.given.strengths * (1 / ratios - 1)) * self.given.spreads()).ravel()
            )
        return np.concatenate(parts)
