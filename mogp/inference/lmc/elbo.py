"""The collapsed ELBO of a model with constant weights, through the nodes' inducing values. Linear in N and in P."""

from functools import cached_property
from typing import Self

import numpy as np

from mogp.inference.lmc.model import LMCModel, LMCObjective
from mogp.inference.shared.observations import Observations
from mogp.inference.sparse.nodes import NodeUpdate
from mogp.inference.sparse.sites import NodeSites
from mogp.linalg import ops
from mogp.linalg.backend import Backend
from mogp.linalg.ops import Array
from mogp.posteriors.nodes import NodePosterior


class InducingELBO(LMCObjective):
    """Row n gives the nodes the site h = Σ_i τ_i y_ni w_i, P = Σ_i τ_i w_i w_iᵀ, summed over its observed cells.

    The offsets are the weights of a node fixed at 1. If `joint`, with every input an inducing point, this is the
    evidence itself. Costs O(N P Q + (P + G N) Q² + N Q³) beside the `NodeUpdate`.
    """

    def __init__(self, data: Observations, model: LMCModel, joint: bool = True) -> None:
        super().__init__(data, model)
        self.joint, self.features = joint, data.features(model.prior, model.noise)
        self._weights = np.column_stack([model.offsets, model.weights])
        self._weighted = self._weights / model.noise[:, None]
        self._Y = data.Y_on(Backend(self.features.backend.name))
        self._patterns = self.features.backend.array(data.patterns.astype(float))

    def of(self, model: LMCModel) -> Self:
        return type(self)(self.data, model, self.joint)

    @cached_property
    def _padded_sites(self) -> NodeSites:
        J, firsts = self._weights.shape[1], np.cumsum([0, *self.data.sizes[:-1]])
        per_group = np.add.reduceat(self._weighted[:, :, None] * self._weights[:, None], firsts).reshape(-1, J * J)
        precision = np.reshape(ops.matmul(self._patterns, per_group, transpose_a=True), (-1, J, J))
        return NodeSites(ops.matmul(self._Y, self._weighted), self.features.backend.array(precision))

    @property
    def sites(self) -> NodeSites:
        return self._padded_sites.unpadded(len(self.model.rotation))

    @cached_property
    def nodes(self) -> NodeUpdate:
        return NodeUpdate(self.features, self.model.log_node_noise, self.sites, self.joint)

    def node_posterior(self, remembered: np.ndarray) -> NodePosterior:
        return self.nodes.posterior(remembered)

    @cached_property
    @ops.host_work()
    def log_evidence(self) -> float:
        """ELBO = -½ Σ_ni (log 2πσ_i² + y_ni² / σ_i²) + log Z, where Z integrates the sites over the nodes' prior."""
        data, noise, sites = self.data, self.model.noise, self._padded_sites
        cells = np.sum(data.counts * np.log(2 * np.pi * noise) + data.squares / noise)
        offsets = ops.total(sites.linear[:, 0] - 0.5 * sites.precision[:, 0, 0])
        # Zero at the optimal mean. It charges for a mean that rounding has spoilt, which could pass for a gain.
        nodes = self.nodes
        imbalance = ops.dot(nodes.errors, nodes.latent_mean) - ops.dot(nodes.mean, nodes.mean)
        return float(offsets + 0.5 * (imbalance - cells)) + nodes.value - nodes.log_prior

    def _summed_times_weights(self, per_row: Array) -> np.ndarray:
        """Σ_n S_n w_i [P, J] over the rows where output i is observed, for S [N, J, J]."""
        N, J, _ = per_row.shape
        sums = np.reshape(ops.matmul(self._patterns, np.reshape(per_row, (N, J * J))), (-1, J, J))
        return self._weights @ sums[0] if len(sums) == 1 else ops.matvec(sums[self.data.groups], self._weights)

    @cached_property
    @ops.host_work()
    def slope(self) -> tuple[np.ndarray, np.ndarray]:
        """The gradient, and a guess at the curvature in each parameter. Below, α = Cov(y)⁻¹ (y - E y)."""
        data, model, nodes, noise = self.data, self.model, self.nodes, self.model.noise
        mean, covariance = nodes.moments.padded(self._weights.shape[1])
        targets = np.asarray(ops.matmul(self._Y, mean, transpose_a=True))
        fitted, uncertain = map(self._summed_times_weights, (mean[:, :, None] * mean[:, None], covariance))
        by_offsets, by_weights = np.split((targets - fitted - uncertain) / noise[:, None], [1], 1)

        squares = np.maximum(data.squares / noise + ops.dot(self._weighted, fitted - 2 * targets, 1), 0.0)  # σ² ‖α‖²
        freedom = data.counts - ops.dot(self._weighted, uncertain, 1)  # the residual degrees of freedom
        by_noise = 0.5 * (squares - freedom) * np.exp(model.log_noise) / noise
        freedom = np.maximum(np.abs(freedom), 0.1 * data.counts)
        per_weight = freedom / noise + np.sqrt(data.counts)  # EM's curvature, for nodes of unit variance
        pulls = np.asarray(ops.dot(nodes.errors, nodes.errors, 0))  # grows with how tightly its prior holds each node
        pulls = np.maximum(pulls, 1e-6 * pulls.max() + 1e-300)
        parts = (
            (by_offsets, per_weight),
            (by_weights @ model.rotation.T, np.repeat(per_weight, len(pulls))),
            # rotation[q, r] adds some of node r to node q, which costs most where q is held more tightly than r.
            (model.loadings.T @ by_weights, len(data.X) * (1 + pulls[:, None] / pulls)),
            (by_noise, 0.25 * (squares + freedom + 1) + 0.5 * model.pooling),
            nodes.slope,
        )
        gradient, curvature = (np.concatenate([part.ravel() for part in side]) for side in zip(*parts, strict=True))
        return gradient + self._variance_priors[1], curvature
