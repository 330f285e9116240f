"""Coordinate ascent for the structured family."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf

from mogp.algebra.linalg import tensor
from mogp.algebra.prior import Features
from mogp.inference.ascent import Ascent
from mogp.inference.inducing import InducingRule
from mogp.inference.observations import Observations
from mogp.inference.pilot import Pilot
from mogp.inference.posterior import WeightPosterior
from mogp.inference.progress import bound_terms, leave_one_out_scores
from mogp.inference.start import Structure, start, KN
from mogp.inference.structured.nodes import NodeUpdate, Weights
from mogp.inference.structured.posterior import StructuredPosterior
from mogp.inference.structured.processes import Factorised, Processes
from mogp.inference.structured.weights import Coupling, WeightUpdate

_MOST_OUTPUTS = 32
_MOST_WORK = 1.2e10  # P N³ + (Q N)³, about half a second a step on two cores
_NODE_STEPS = int(KN("SS", 4))


def is_affordable(data: Observations, structure: Structure) -> bool:
    """Whether the table is small enough, and the model has the nodes and mean processes that this family is for."""
    (N, P), Q = data.Y.shape, len(structure.varying)
    applies = structure.mean_process and Q > 0 and not structure.shared_noise and structure.num_inducing is None
    return applies and P <= _MOST_OUTPUTS and (P + Q**3) * N**3 <= _MOST_WORK


@dataclass(frozen=True)
class StructuredState:
    nodes: NodeUpdate

    @property
    def bound(self) -> float:
        return self.nodes.value

    @property
    def num_latents(self) -> int:
        return len(self.nodes.mean)

    @property
    def _own_coefficients(self) -> np.ndarray:
        return tf.linalg.matvec(self.nodes.own.precision, self.nodes.Y - self.nodes.fitted).numpy()

    def terms(self) -> dict[str, float]:
        return bound_terms(self.bound, self.nodes.weight_divergence, self.nodes.node_divergence, self.nodes.log_prior)

    def training_scores(self) -> dict[str, float]:
        seen = self.nodes.own.processes.seen
        precision = tf.linalg.diag_part(self.nodes.own.precision).numpy()[seen]
        return leave_one_out_scores(self.nodes.Y.numpy()[seen], self._own_coefficients[seen] / precision, 1 / precision)

    def posterior(self) -> StructuredPosterior:
        update, P = self.nodes, len(self.nodes.Y)
        variances, vectors = (part.numpy() for part in tf.linalg.eigh(update.weights.covariances))
        prior = update.weights.features.prior
        weights = WeightPosterior(prior, update.weight_means, variances.clip(0), vectors, np.arange(P), np.ones(P))
        processes = update.own.processes, update.nodes.processes
        return StructuredPosterior(
            weights, *processes, update.mean.numpy(), update.covariance.numpy(), self._own_coefficients
        )


@dataclass(frozen=True)
class StructuredStart:
    features: Features
    rule: InducingRule
    coupling: Coupling
    own: Processes
    nodes: Processes


def structured_start(
    data: Observations, structure: Structure, rng: np.random.Generator, pilot: Pilot
) -> StructuredStart:
    begin = start(data, replace(structure, mean_process=False), rng, pilot)
    assert begin.nodes is not None
    Y, seen = data.in_given_order()
    (P, N), Q, scores = Y.shape, len(structure.varying), begin.moments.mean
    left = np.clip(1 - np.square(Y @ scores).sum(1) / seen.sum(1) ** 2, 0.05, 1.0)
    noise = np.log(np.maximum(pilot.noise * left, 1e-6))
    own = Processes(data.X, seen, (pilot.kernel,) * P, np.log(pilot.variance * left), noise, 1.0, pooled=True)
    kernels = tuple(basis.kernel for basis in begin.nodes.bases)
    nodes = Processes(
        data.X, np.ones((Q, N), bool), kernels, begin.nodes.log_variances, begin.log_node_noise, 0.0, False
    )
    mean, precision = tf.unstack(scores, axis=1), Factorised(own).precision
    second = [[tf.matmul(a[:, None], b[None]) for b in mean] for a in mean]
    coupling = Coupling(precision, tf.linalg.matvec(precision, Y), tf.stack(mean), second)
    return StructuredStart(Features(begin.weights, data.X), begin.weight_rule, coupling, own, nodes)


class StructuredFit:
    """Iterating gives the state after each sweep, and ends with one that gains under `tolerance` nats per cell."""

    def __init__(self, data: Observations, start: StructuredStart, tolerance: float) -> None:
        self._Y, self._start, self._enough = data.in_given_order()[0], start, tolerance * data.num_cells

    def __iter__(self) -> Iterator[StructuredState]:
        begin, weight_ascent, node_ascent = self._start, Ascent(), Ascent()
        features, coupling, own, nodes = begin.features, begin.coupling, begin.own, begin.nodes
        previous, done = -np.inf, 0
        while True:
            update = WeightUpdate(features, coupling)
            if done:  # the start's nodes are too certain to judge the weights' prior by
                update = weight_ascent.climb(WeightUpdate.moved, update, int(KN("SW", 2)), KN("ST", 0.1) * self._enough)
            weights = Weights.of(update)
            best = NodeUpdate(self._Y, weights, weights.offsets, own, nodes)
            best = node_ascent.climb(NodeUpdate.moved, best, _NODE_STEPS, KN("ST", 0.1) * self._enough)
            yield StructuredState(best)
            if abs(best.value - previous) < self._enough * KN("SE", _NODE_STEPS):
                return
            features, coupling, own, nodes = update.features, best.coupling, best.own.processes, best.nodes.processes
            previous, done = best.value, done + 1
            if features.prior.bases and done & (done - 1) == 0:
                features = Features(begin.rule.place(features.prior, update.residual_precision()), features.X)
