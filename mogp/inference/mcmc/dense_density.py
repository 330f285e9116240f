"""The two posteriors that trajectories follow on a small table: the dense solver's ELBOs, with one factor known."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mogp.inference.dense.elbo import CollapsedELBO
from mogp.inference.dense.nodes import DenseWeights
from mogp.inference.dense.precisions import Precisions
from mogp.inference.dense.weights import DenseWeightUpdate
from mogp.inference.mcmc.rotation import Rotated
from mogp.inference.mcmc.target import anchor_log_prior
from mogp.inference.plan import MASS_NODE_VALUES


class SideBySide:
    """A point for each chain. Their factorisations are too large to gain from being batched."""

    def __init__(self, points: Sequence[Any]) -> None:
        self.points = points
        self.value, self.gradient = (np.array([getattr(p, name) for p in points]) for name in ("value", "gradient"))

    def moved(self, step: np.ndarray) -> "SideBySide":
        return SideBySide([p.moved(row) if row.any() else p for p, row in zip(self.points, step, strict=True)])

    def where(self, accepted: np.ndarray, other: "SideBySide") -> "SideBySide":
        return SideBySide(np.where(accepted, self.points, other.points).tolist())


class DensePosition:
    """The log density of the weights' coefficients v and the processes' parameters, and its gradient by each.

    The nodes and the mean processes are integrated out. Costs O(P N³ + (Q N)³).
    """

    def __init__(
        self, Y: np.ndarray, weights: DenseWeights, v: np.ndarray, parameters: np.ndarray, anchors: Sequence[Precisions]
    ) -> None:
        self.weights, self.v, self.parameters, self.anchors = weights, v, parameters, anchors
        anchor = [side.processes.parameters for side in anchors]
        self.outputs, self.nodes = map(Precisions.at, anchors, np.split(parameters, [len(anchor[0])]))
        self.collapsed = CollapsedELBO(Y, weights.moments(v), self.outputs, self.nodes)
        by_W, *by_processes = self.collapsed.gradient()
        self.collapsed.release()
        log_priors, by_priors = zip(*(side.processes.log_prior() for side in (self.outputs, self.nodes)), strict=True)
        log_prior, by_anchor = anchor_log_prior(parameters - np.concatenate(anchor))
        self.value = self.collapsed.value + log_prior + sum(log_priors) - 0.5 * np.vdot(v, v)
        self.by_parameters = np.concatenate(by_processes) + np.concatenate(by_priors) + by_anchor
        pairs = zip(by_W, weights.features.blocks, strict=True)
        self.by_v = np.hstack([by_w @ Phi[: by_w.shape[1]] for by_w, Phi in pairs]) - v

    def at(self, v: np.ndarray, parameters: np.ndarray) -> "DensePosition":
        return DensePosition(self.collapsed.Y, self.weights, v, parameters, self.anchors)


class DenseCoordinates(NamedTuple):
    """Trajectories move `units` ∘ v: the constant terms as a `Rotated`, and the others if they are few."""

    units: np.ndarray  # [R]
    moved_columns: np.ndarray  # of v, besides the constant terms'
    free: np.ndarray  # which of the processes' parameters move

    @classmethod
    def of(cls, position: DensePosition) -> "DenseCoordinates":
        """The nodes' variances stay put, since the weights' size can stand in for them."""
        weights, (outputs, nodes) = position.weights, (side.processes for side in position.anchors)
        prior, Q, free = weights.features.prior, len(nodes.kernels), np.ones(len(position.parameters), bool)
        units = np.repeat(np.exp(prior.log_variances / 2), prior.sizes)
        units[weights.columns] *= np.sqrt(np.exp(nodes.log_variances) + nodes.noise)[weights.nodes]
        free[len(outputs.parameters) + Q + np.arange(Q)] = False
        varying = np.delete(np.arange(len(units)), weights.columns)
        return cls(units, varying[: None if len(varying) * len(position.v) <= MASS_NODE_VALUES else 0], free)

    def offsets(self, position: DensePosition) -> np.ndarray:
        return (position.v * self.units)[:, position.weights.columns]


class DensePoint:
    """A position, with the processes' free parameters and then the weights' for coordinates."""

    def __init__(self, position: DensePosition, coordinates: DenseCoordinates, offsets: Rotated) -> None:
        self.position, self._coordinates, self.offsets = position, coordinates, offsets
        (units, columns, free), self.value = coordinates, position.value + offsets.log_jacobian()
        by_offsets = offsets.gradient((position.by_v / units)[:, position.weights.columns])
        by_varying = (position.by_v / units)[:, columns].ravel()
        self.gradient = np.concatenate([position.by_parameters[free], by_varying, by_offsets])

    def moved(self, step: np.ndarray) -> "DensePoint":
        units, columns, free = self._coordinates
        parameters, v = self.position.parameters.copy(), self.position.v.copy()
        first, last = np.count_nonzero(free), len(step) - self.offsets.size
        offsets, constants = self.offsets.moved(step[last:]), self.position.weights.columns
        parameters[free] += step[:first]
        v[:, columns] += step[first:last].reshape(len(v), -1) / units[columns]
        v[:, constants] = offsets.matrix() / units[constants]
        return DensePoint(self.position.at(v, parameters), self._coordinates, offsets)


class WeightPriorPoint:
    """Without the weights and mean processes. Its coordinates are the parameters of the weights' prior."""

    def __init__(self, update: DenseWeightUpdate, anchor: np.ndarray) -> None:
        self.update, self._anchor, (log_prior, by_prior) = update, anchor, anchor_log_prior(update.parameters - anchor)
        self.value, self.gradient = update.value + log_prior, update.slope[0] + by_prior

    def moved(self, step: np.ndarray) -> "WeightPriorPoint":
        return WeightPriorPoint(self.update.moved(self.update.parameters + step), self._anchor)
