"""The posterior of a small table's weights and kernels, with the nodes and the mean processes integrated out."""

from functools import cached_property

import numpy as np

from mogp.inducing.processes import Processes
from mogp.inference.dense.elbo import CollapsedELBO
from mogp.inference.dense.precisions import Precisions
from mogp.inference.mcmc import metropolis
from mogp.inference.mcmc.dense_weights import WeightCoordinates


class DenseModel:
    """The nodes' variances stay put, since the weights' size can stand in for them."""

    def __init__(self, Y: np.ndarray, mean_processes: Processes, nodes: Processes) -> None:
        self.Y, self._outputs, self._nodes = Y, Precisions(mean_processes), Precisions(nodes)
        self.anchor, self._split = (
            np.append(mean_processes.parameters, nodes.parameters),
            len(mean_processes.parameters),
        )
        self.free, Q = np.ones(len(self.anchor), bool), len(nodes.kernels)
        self.free[self._split + Q : self._split + 2 * Q] = False
        self.node_sizes = np.sqrt(np.exp(nodes.log_variances) + nodes.noise)

    def precisions(self, parameters: np.ndarray) -> tuple[Precisions, Precisions]:
        return self._outputs.at(parameters[: self._split]), self._nodes.at(parameters[self._split :])


class DensePoint:
    """Its coordinates are the processes' free parameters, then the weights'. Costs O(P N³ + (Q N)³)."""

    num_whitened = 0

    def __init__(self, model: DenseModel, parameters: np.ndarray, weights: WeightCoordinates) -> None:
        self._model, self.parameters, self.weights, self.v = model, parameters, weights, weights.coefficients()
        self.collapsed = CollapsedELBO(model.Y, weights.features.moments(self.v), *model.precisions(parameters))

    def moved(self, step: np.ndarray) -> "DensePoint":
        parameters, count = self.parameters.copy(), np.count_nonzero(self._model.free)
        parameters[self._model.free] += step[:count]
        return DensePoint(self._model, parameters, self.weights.moved(step[count:]))

    @cached_property
    def value(self) -> float:
        log_prior = self.collapsed.outputs.log_prior + self.collapsed.nodes.log_prior - 0.5 * np.vdot(self.v, self.v)
        log_prior += metropolis.anchor_log_prior(self.parameters - self._model.anchor)
        return float(self.collapsed.value + log_prior + self.weights.offsets.log_jacobian())

    @cached_property
    def gradient(self) -> np.ndarray:
        (by_W, *by_processes), features, model = self.collapsed.gradient(), self.weights.features, self._model
        by_coefficients = ((by_W @ features.values) * features.of_node[:, None]).sum(0) - self.v / features.amplitudes
        by_parameters = np.concatenate(by_processes) + (model.anchor - self.parameters) / metropolis.ANCHOR_SD**2
        return np.append(by_parameters[model.free], self.weights.gradient(by_coefficients))
