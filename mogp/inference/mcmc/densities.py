"""The two posteriors that trajectories follow on inducing points: without the weights, and without the nodes.

Drawing weights and nodes in turn crawls, since each pins the other down, and both pin their hyperparameters down.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from mogp.inducing.prior import Prior
from mogp.inference.mcmc.cells import Cells, Completed
from mogp.inference.mcmc.features import ChainFeatures, ChainPrior
from mogp.inference.mcmc.nodes import IntegratedNodes, KnownNodes, NodePrior
from mogp.inference.mcmc.rotation import Rotated
from mogp.inference.mcmc.target import Arrays, anchor_log_prior
from mogp.inference.mcmc.weights import Design, IntegratedWeights
from mogp.inference.sparse.sites import NodeSites
from mogp.linalg.backend import Backend


class ChainModel:
    """Its parameters [C, K]: the log of the noise's centre, the weights' prior's, and the nodes' log noise and prior's.

    A node can take over any scale from its weights. So those keep the variational fit's total variance, and only the
    odds of their varying part move.
    """

    def __init__(
        self, priors: tuple[Prior, ...], anchor: np.ndarray, X: np.ndarray, count: int, backend: Backend
    ) -> None:
        weights, self.anchor = priors[0], anchor
        self.num_nodes = Q = priors[1].num_functions if priors[1:] else 0
        self._priors = [ChainPrior(prior, X, count, backend) for prior in priors]
        self.split, self._terms = 1 + len(weights.parameters), slice(1, 1 + len(weights.terms))
        functions = np.array([term.function for term in weights.terms])
        self._of_node = 1.0 * (functions == weights.num_functions - Q + np.arange(Q)[:, None])  # [Q, T]
        self.amplitudes = np.sqrt(self._of_node @ np.exp(weights.log_variances))
        self.free = np.ones(len(anchor), bool)
        self.free[self._terms] = [term.learned for term in weights.terms]
        self.free[1 + self._of_node.argmax(1)] = False

    def of_weights(self, parameters: np.ndarray) -> np.ndarray:
        """The parameters of the weights' prior."""
        normalised, totals = parameters.copy(), np.exp(parameters[:, self._terms]) @ self._of_node.T
        normalised[:, self._terms] -= np.log(totals / self.amplitudes**2) @ self._of_node
        return normalised[:, 1 : self.split]

    def pullback(self, parameters: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Of `of_weights`."""
        T, variances = self._of_node.shape[1], np.exp(parameters[:, self._terms])
        by_totals = gradient[:, :T] @ self._of_node.T / (variances @ self._of_node.T)
        gradient[:, :T] -= variances * (by_totals @ self._of_node)
        return gradient

    def weights(self, parameters: np.ndarray) -> ChainFeatures:
        return self._priors[0](self.of_weights(parameters))

    def nodes(self, parameters: np.ndarray) -> NodePrior:
        log_noise, rest = np.split(parameters[:, self.split :], [self.num_nodes], 1)
        return NodePrior(self._priors[1](rest), np.exp(log_noise))


def variances(chains: Arrays) -> np.ndarray:
    """σ² and s [2, C, P]. Their `log_ratios` [C, 2, P] are to the centres of their pools."""
    return np.exp([chains["log_ratios"][:, 0] + chains["parameters"][:, :1], chains["log_ratios"][:, 1]])


class FixedValues(NamedTuple):
    """What a trajectory without the weights holds fixed."""

    model: ChainModel
    cells: Cells
    table: Completed
    strengths: np.ndarray | None  # of the pools of σ² and s [2, 1]; None: the ratios are fixed too
    spreads: np.ndarray  # roughly, the posterior standard deviations of the log ratios [2, 1]


class WithoutWeights:
    """Its coordinates are the free parameters, the nodes' times their weights' amplitudes, and the log ratios."""

    def __init__(self, fixed: FixedValues, chains: Arrays, rotated: Rotated | None) -> None:
        model, parameters, self.fixed, self.rotated = fixed.model, chains["parameters"], fixed, rotated
        if rotated:
            chains = chains | {"nodes": rotated.matrix() / model.amplitudes, "signs": rotated.signs}
        self.chains, self._design = chains, Design(model.weights(parameters), chains["nodes"])
        self._likelihood = IntegratedWeights(self._design, fixed.cells, fixed.table, *variances(chains))
        self._nodes = KnownNodes(model.nodes(parameters), chains["nodes"]) if model.num_nodes else None
        self._prior = anchor_log_prior(parameters - model.anchor)

    def moved(self, step: np.ndarray) -> "WithoutWeights":
        fixed, parameters, log_ratios = self.fixed, self.chains["parameters"].copy(), self.chains["log_ratios"]
        sizes = np.count_nonzero(fixed.model.free), self.rotated.size if self.rotated else 0
        of_parameters, of_nodes, of_ratios = np.split(step, np.cumsum(sizes), 1)
        parameters[:, fixed.model.free] += of_parameters
        if fixed.strengths is not None:
            log_ratios = log_ratios + of_ratios.reshape(log_ratios.shape) * fixed.spreads
        chains = self.chains | {"parameters": parameters, "log_ratios": log_ratios}
        return WithoutWeights(fixed, chains, self.rotated.moved(of_nodes) if self.rotated else None)

    @cached_property
    def value(self) -> np.ndarray:
        value, logs = self._likelihood.value() + self._design.features.log_prior, self.chains["log_ratios"]
        if self.fixed.strengths is not None:
            value -= 0.5 * (self.fixed.strengths * (logs + np.exp(-logs))).sum((1, 2))
        value += self._nodes.value() if self._nodes else 0.0
        return value + self._prior[0] + (self.rotated.log_jacobian() if self.rotated else 0.0)

    @cached_property
    def gradient(self) -> np.ndarray:
        (model, _, _, strengths, spreads), chains = self.fixed, self.chains
        by_weights, by_padded, by_logs = self._likelihood.gradient()
        by_nodes, errors = self._nodes.gradient() if self._nodes else (by_weights[:, :0], 0.0)
        by_parameters = [by_logs[:, :1].sum(2), model.pullback(chains["parameters"], by_weights), by_nodes]
        parts = [(np.hstack(by_parameters) + self._prior[1])[:, model.free]]
        if self.rotated:
            parts.append(self.rotated.gradient((by_padded[..., -model.num_nodes :] - errors) / model.amplitudes))
        if strengths is not None:
            by_ratios = (by_logs + 0.5 * strengths * np.expm1(-chains["log_ratios"])) * spreads
            parts.append(by_ratios.reshape(len(by_ratios), -1))
        return np.hstack(parts)


class WithoutNodes:
    """Its coordinates are the nodes' log noise and their prior's parameters."""

    def __init__(self, model: ChainModel, chains: Arrays, sites: NodeSites) -> None:
        self._model, self.chains, self._sites = model, chains, sites
        nodes = IntegratedNodes(model.nodes(chains["parameters"]), sites)
        log_prior, by_prior = anchor_log_prior((chains["parameters"] - model.anchor)[:, model.split :])
        self.value, self.gradient = nodes.value() + log_prior, nodes.gradient()[0] + by_prior

    def moved(self, step: np.ndarray) -> "WithoutNodes":
        parameters = self.chains["parameters"] + np.pad(step, [(0, 0), (self._model.split, 0)])
        return WithoutNodes(self._model, self.chains | {"parameters": parameters}, self._sites)
