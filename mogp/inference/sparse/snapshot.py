"""Where a fit of the inducing family stands, as plain arrays: enough to go on from, on that table or a larger one."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mogp.inducing.prior import Features, Prior
from mogp.inference.shared.observations import Observations
from mogp.inference.sparse.fit import State
from mogp.inference.sparse.levels import Levels
from mogp.inference.sparse.nodes import NodeUpdate
from mogp.inference.sparse.pooled import weight_update
from mogp.inference.sparse.start import Start
from mogp.linalg.batched import tensor
from mogp.posteriors.moments import Moments


def varying_nodes(weights: Prior, num_nodes: int) -> tuple[bool, ...]:
    """Whether each node's weights change with the input."""
    with_kernel, count = {term.function for term in weights.terms if term.basis is not None}, weights.num_functions
    return tuple(j in with_kernel for j in range(count - num_nodes, count))


@dataclass(frozen=True)
class Snapshot:
    weights: Prior
    levels: Levels  # with the outputs in the caller's order
    nodes: Prior | None
    log_node_noise: np.ndarray
    joint: bool
    node_means: np.ndarray  # [N, Q]
    node_covariances: np.ndarray  # [N, Q, Q]

    @classmethod
    def of(cls, state: State) -> Self:
        weights, nodes = state.weights, state.nodes
        levels = weights.levels.reordered(np.argsort(weights.data.order))
        own = (nodes.features.prior, nodes.log_noise, nodes.joint) if nodes else (None, np.zeros(0), True)
        mean, covariance = map(np.asarray, state.moments)
        return cls(weights.features.prior, levels, own[0], own[1], own[2], mean, covariance)

    @property
    def moments(self) -> Moments:
        return Moments(tensor(self.node_means), tensor(self.node_covariances))

    @property
    def num_latents(self) -> int:
        return len(self.log_node_noise)

    @property
    def varying(self) -> tuple[bool, ...]:
        return varying_nodes(self.weights, self.num_latents)

    @property
    def log_prior(self) -> float:
        """Of the kernels' parameters."""
        return self.weights.log_prior()[0] + (self.nodes.log_prior()[0] if self.nodes else 0.0)

    def fresh_levels(self, count: int) -> Levels:
        """A start for outputs that the fit has not seen, under the pools of those that it has."""
        typical = np.full(count, np.median(self.levels.noise)), np.full(count, np.median(self.levels.scale))
        return replace(self.levels, noise=typical[0], scale=typical[1]).columns(slice(None))

    def state(self, data: Observations) -> State:
        """After one more update of each side, on the table that it came from."""
        levels, backend = self.levels.reordered(data.order), data.backend(self.levels.noise, self.weights, self.nodes)
        weights = weight_update(data, Features(self.weights, data.X, backend), self.moments, levels, None)
        if self.nodes is None:
            return State(weights, None)
        features = Features(self.nodes, data.X, backend)
        return State(weights, NodeUpdate(features, self.log_node_noise, weights.sites, self.joint))

    def resumed(self, start: Start, data: Observations) -> Start:
        """`start` supplies the rules for inducing points."""
        return start._replace(
            weights=self.weights,
            levels=self.levels.reordered(data.order),
            moments=self.moments,
            nodes=self.nodes,
            log_node_noise=self.log_node_noise,
        )
