"""The posterior of a small table's weights and kernels, with the nodes and the mean processes integrated out."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from mogp.inducing.processes import Processes
from mogp.inference.dense.elbo import CollapsedELBO
from mogp.inference.dense.nodes import DenseWeights
from mogp.inference.dense.precisions import Precisions
from mogp.inference.mcmc import metropolis
from mogp.inference.mcmc.rotation import Rotated

_MOST_COEFFICIENTS = 160  # of varying weights, for them to move along trajectories too


class DenseCoordinates(NamedTuple):
    """What a trajectory holds fixed. It moves `units` ∘ v: the constant terms as a `Rotated`, and the others if few."""

    Y: np.ndarray  # [P, N]
    weights: DenseWeights  # for their features
    units: np.ndarray  # [R]
    moved_columns: np.ndarray  # of v, besides the constant terms'
    anchor: np.ndarray  # the processes' parameters in the variational fit
    free: np.ndarray  # which of them move

    @classmethod
    def of(cls, Y: np.ndarray, weights: DenseWeights, outputs: Processes, nodes: Processes) -> "DenseCoordinates":
        """The nodes' variances stay put, since the weights' size can stand in for them."""
        prior, anchor, Q = weights.features.prior, np.append(outputs.parameters, nodes.parameters), len(nodes.kernels)
        units, free = np.repeat(np.exp(prior.log_variances / 2), prior.sizes), np.ones(len(anchor), bool)
        units[weights.columns] *= np.sqrt(np.exp(nodes.log_variances) + nodes.noise)[weights.nodes]
        free[len(outputs.parameters) + Q + np.arange(Q)] = False
        varying = np.delete(np.arange(len(units)), weights.columns)
        return cls(
            Y, weights, units, varying[: None if len(varying) * len(Y) <= _MOST_COEFFICIENTS else 0], anchor, free
        )


class DensePoint:
    """Its coordinates are the processes' free parameters, then the weights'. Costs O(P N³ + (Q N)³)."""

    num_whitened = 0

    def __init__(
        self, fixed: DenseCoordinates, v: np.ndarray, offsets: Rotated, outputs: Precisions, nodes: Precisions
    ) -> None:
        self._fixed, self.v, self.offsets, self.outputs, self.nodes = fixed, v, offsets, outputs, nodes
        self.parameters = np.append(outputs.processes.parameters, nodes.processes.parameters)
        self._collapsed = CollapsedELBO(fixed.Y, fixed.weights.moments(v), outputs, nodes)

    def moved(self, step: np.ndarray) -> "DensePoint":
        (_, weights, units, columns, _, free), parameters, v = self._fixed, self.parameters.copy(), self.v.copy()
        first, last = np.count_nonzero(free), len(step) - self.offsets.size
        offsets, split = self.offsets.moved(step[last:]), len(self.outputs.by_prior)
        parameters[free] += step[:first]
        v[:, columns] += step[first:last].reshape(len(v), -1) / units[columns]
        v[:, weights.columns] = offsets.matrix() / units[weights.columns]
        return DensePoint(
            self._fixed, v, offsets, self.outputs.at(parameters[:split]), self.nodes.at(parameters[split:])
        )

    @cached_property
    def value(self) -> float:
        log_prior = self.outputs.log_prior + self.nodes.log_prior - 0.5 * np.vdot(self.v, self.v)
        log_prior += metropolis.anchor_log_prior(self.parameters - self._fixed.anchor)
        return float(self._collapsed.value + log_prior + self.offsets.log_jacobian())

    @cached_property
    def gradient(self) -> np.ndarray:
        (by_W, *by_processes), (_, weights, units, columns, anchor, free) = self._collapsed.gradient(), self._fixed
        by_v = np.hstack([by_w @ Phi[: by_w.shape[1]] for by_w, Phi in zip(by_W, weights.features.blocks, strict=True)])
        by_scaled = (by_v - self.v) / units
        by_parameters = np.concatenate(by_processes) + (anchor - self.parameters) / metropolis.ANCHOR_SD**2
        by_offsets = self.offsets.gradient(by_scaled[:, weights.columns])
        return np.concatenate([by_parameters[free], by_scaled[:, columns].ravel(), by_offsets])
