"""Where a sparse fit stands, as plain arrays: enough to go on from, on that table or a larger one."""

from dataclasses import dataclass, field, replace

import numpy as np

from mogp.inducing.prior import Prior
from mogp.inference.shared.noise_scale import NoiseScale
from mogp.posteriors.moments import Moments


def varying_nodes(weights: Prior, num_nodes: int) -> tuple[bool, ...]:
    """Whether each node's weights change with the input."""
    with_kernel, count = {term.function for term in weights.terms if term.basis is not None}, weights.num_functions
    return tuple(j in with_kernel for j in range(count - num_nodes, count))


@dataclass(frozen=True)
class Snapshot:
    weights: Prior
    noise_scale: NoiseScale  # with the outputs in the caller's order
    moments: Moments  # of the nodes at each row
    nodes: Prior | None = None
    log_node_noise: np.ndarray = field(default_factory=lambda: np.zeros(0))
    joint: bool = True  # whether q(u) keeps the covariance between nodes

    def __post_init__(self) -> None:
        object.__setattr__(self, "moments", Moments(*map(np.asarray, self.moments)))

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

    def fresh_noise_scale(self, count: int) -> NoiseScale:
        """A start for outputs that the fit has not seen, under the pools of those that it has."""
        typical = np.full(count, np.median(self.noise_scale.noise)), np.full(count, np.median(self.noise_scale.scale))
        return replace(self.noise_scale, noise=typical[0], scale=typical[1])
