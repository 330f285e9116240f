"""A complete table as the nodes see it: each row's least-squares scores, which hold all that it says about them."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from mogp.inducing.prior import Features
from mogp.inference.lmc.model import LMCModel, LMCObjective
from mogp.inference.lmc.start import regress
from mogp.inference.plan import may_unmix
from mogp.inference.shared.noise_scale import Pool
from mogp.inference.shared.observations import Observations
from mogp.inference.sparse.nodes import NodeSums, NodeValues
from mogp.inference.sparse.sites import NodeSites
from mogp.linalg import blocks, ops
from mogp.linalg.backend import NUMPY
from mogp.linalg.batched import inverse
from mogp.linalg.ops import Array
from mogp.posteriors.nodes import NodePosterior

_MOST_ERROR_VARIANCE = 2.0  # of a node's score, where the node's is near one


class NodeScores(NamedTuple):
    """z_n = Λ⁻¹ Wᵀ Ψ⁻¹ (y_n - offsets) ~ N(f̂_n, Λ⁻¹), with Λ = Wᵀ Ψ⁻¹ W for the outputs' noise Ψ."""

    scores: np.ndarray  # z [N, Q]
    error_covariance: np.ndarray  # Λ⁻¹ [Q, Q]
    rest: float  # log p(y) - log p(z), whatever the nodes' prior

    @classmethod
    def of(cls, data: Observations, model: LMCModel) -> Self:
        Y, offsets, noise = data.Y, model.offsets, model.noise
        weighted = model.weights / noise[:, None]
        error_covariance, log_determinant = inverse(model.weights.T @ weighted)
        linear = Y @ weighted - offsets @ weighted
        (N, Q), scores = linear.shape, linear @ error_covariance
        squares = data.squares + offsets * (N * offsets - 2 * (Y.sum(0) if offsets.any() else 0.0))
        constant = np.log(2 * np.pi * noise).sum() + log_determinant - Q * np.log(2 * np.pi)
        return cls(
            scores, error_covariance, -0.5 * float((squares / noise).sum() - np.vdot(linear, scores) + N * constant)
        )


def tells_nodes_apart(data: Observations, model: LMCModel) -> bool:
    """Whether every row measures every node well on its own, and the nodes have noise to take up the error."""
    Q = model.weights.shape[1]
    if not (data.patterns.all() and model.has_node_noise and may_unmix(data.shape, Q)):
        return False
    return bool(inverse((model.weights.T / model.noise) @ model.weights)[0].diagonal().max() < _MOST_ERROR_VARIANCE)


def factor_analysis_step(data: Observations, model: LMCModel, projection: NodeScores) -> LMCModel:
    """A step of factor analysis, which keeps each node's identity: the outputs are regressed on the scores."""
    coefficients, errors, freedom = regress(data, projection.scores)
    weights, pool = coefficients[:, 1:], Pool(1.0, model.pooling).recentred(model.noise)
    # The scores have taken up this much of each output's own noise.
    taken = ops.dot(model.weights @ projection.error_covariance, model.weights, 1)
    log_noise = np.log(pool.shrink(errors + freedom * taken, freedom))
    offsets = np.zeros(len(weights))  # the table is centred
    return replace(model, offsets=offsets, loadings=weights, rotation=np.eye(len(model.rotation)), log_noise=log_noise)


class ProjectedELBO(LMCObjective):
    """`InducingELBO`'s value and q, for a complete table. Its rows share one precision, which saves N Q³."""

    def __init__(self, data: Observations, model: LMCModel, joint: bool) -> None:
        super().__init__(data, model)
        self.joint = joint

    @cached_property
    @ops.host_work()
    def _nodes(self) -> NodeValues:
        scores, error_covariance, rest = NodeScores.of(self.data, self.model)
        features, (N, Q) = Features(self.model.prior, self.data.X, NUMPY), scores.shape
        precision, log_determinant = inverse(error_covariance + np.diag(np.exp(self.model.log_node_noise)))
        sites = NodeSites(scores @ precision, np.broadcast_to(precision, (N, Q, Q)))
        constant = rest - 0.5 * (np.vdot(sites.linear, scores) + N * (log_determinant + Q * np.log(2 * np.pi)))

        def times_precision(u: Array) -> Array:
            return u + blocks.gather_back(features.blocks, np.hstack(blocks.apply(features.blocks, u)) @ precision)

        sums = NodeSums.of(features, sites, constant, self.joint)
        nodes = sums.solved(None if self.joint else times_precision)
        imbalance = np.vdot(nodes.mean, sums.target - times_precision(nodes.mean))  # zero, but for rounding
        return nodes._replace(value=nodes.value + 0.5 * imbalance)

    @cached_property
    def log_evidence(self) -> float:
        return float(self._nodes.value)

    def node_posterior(self, remembered: np.ndarray) -> NodePosterior:
        """No row has a gap, so none is remembered."""
        nodes, noise = self._nodes, np.exp(self.model.log_node_noise)
        offsets, gains = np.zeros((0, len(noise))), np.zeros((0, len(noise), len(noise)))
        return NodePosterior(self.model.prior, nodes.mean, tuple(nodes.covariances), noise, offsets, gains, gains)
