"""A complete table as the nodes see it: each row's least-squares scores, which hold all that it says about them."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from mogp.inducing.prior import Features
from mogp.inference.lmc.model import LMCObjective, LMCParameters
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

_MOST_DOUBT = 2.0  # about a node, whose variance is near one, from one row


class Projection(NamedTuple):
    """z_n = Λ⁻¹ Wᵀ Ψ⁻¹ (y_n - offsets) ~ N(f̂_n, Λ⁻¹), with Λ = Wᵀ Ψ⁻¹ W for the outputs' noise Ψ."""

    scores: np.ndarray  # z [N, Q]
    doubt: np.ndarray  # Λ⁻¹ [Q, Q]
    rest: float  # log p(y) - log p(z), whatever the nodes' prior

    @classmethod
    def of(cls, data: Observations, mixing: LMCParameters) -> Self:
        Y, offsets, noise = data.Y, mixing.offsets, mixing.noise
        weighted = mixing.weights / noise[:, None]
        doubt, log_determinant = inverse(mixing.weights.T @ weighted)
        linear = Y @ weighted - offsets @ weighted
        (N, Q), scores = linear.shape, linear @ doubt
        squares = data.squares + offsets * (N * offsets - 2 * (Y.sum(0) if offsets.any() else 0.0))
        constant = np.log(2 * np.pi * noise).sum() + log_determinant - Q * np.log(2 * np.pi)
        return cls(scores, doubt, -0.5 * float((squares / noise).sum() - np.vdot(linear, scores) + N * constant))


def tells_nodes_apart(data: Observations, mixing: LMCParameters) -> bool:
    """Whether every row measures every node well on its own, and the nodes have noise to take up the error."""
    Q = mixing.weights.shape[1]
    if not (data.patterns.all() and mixing.has_node_noise and may_unmix(data.shape, Q)):
        return False
    return bool(inverse((mixing.weights.T / mixing.noise) @ mixing.weights)[0].diagonal().max() < _MOST_DOUBT)


def refactored(data: Observations, mixing: LMCParameters, projection: Projection) -> LMCParameters:
    """A step of factor analysis, which keeps each node's identity: the outputs are regressed on the scores."""
    coefficients, errors, left_over = regress(data, projection.scores)
    weights, pool = coefficients[:, 1:], Pool(1.0, mixing.pooling).recentred(mixing.noise)
    # The scores have taken up this much of each output's own noise.
    taken = ops.dot(mixing.weights @ projection.doubt, mixing.weights, 1)
    log_noise = np.log(pool.shrink(errors + left_over * taken, left_over))
    offsets = np.zeros(len(weights))  # the table is centred
    return replace(mixing, offsets=offsets, loadings=weights, turn=np.eye(len(mixing.turn)), log_noise=log_noise)


class ProjectedELBO(LMCObjective):
    """`InducingELBO`'s value and q, for a complete table. Its rows share one precision, which saves N Q³."""

    def __init__(self, data: Observations, mixing: LMCParameters, joint: bool) -> None:
        super().__init__(data, mixing)
        self.joint = joint

    @cached_property
    @ops.host_work()
    def _nodes(self) -> NodeValues:
        scores, doubt, rest = Projection.of(self.data, self.mixing)
        features, (N, Q) = Features(self.mixing.prior, self.data.X, NUMPY), scores.shape
        precision, log_determinant = inverse(doubt + np.diag(np.exp(self.mixing.log_node_noise)))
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
        nodes, noise = self._nodes, np.exp(self.mixing.log_node_noise)
        offsets, gains = np.zeros((0, len(noise))), np.zeros((0, len(noise), len(noise)))
        return NodePosterior(self.mixing.prior, nodes.mean, tuple(nodes.covariances), noise, offsets, gains, gains)
