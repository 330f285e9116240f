"""Coordinate ascent for the structured family."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from mogp.inference.dense.nodes import NodeUpdate, Weights
from mogp.inference.dense.start import StructuredStart
from mogp.inference.dense.weights import WeightUpdate
from mogp.inference.shared.ascent import Ascent
from mogp.inference.shared.observations import Observations
from mogp.inference.shared.progress import elbo_terms, leave_one_out_scores
from mogp.inference.sparse.start import Structure
from mogp.linalg import ops
from mogp.posteriors.dense import StructuredPosterior
from mogp.posteriors.weights import WeightPosterior

MOST_OUTPUTS = 32
_MOST_WORK = 1.2e10  # P N³ + (Q N)³, about half a second a step on two cores
_NODE_STEPS = 4
_WEIGHT_STEPS = 2
_WORTH_A_STEP = 0.25  # of the tolerance


def is_affordable(data: Observations, structure: Structure) -> bool:
    """Whether the table is small enough, and the model has the nodes and mean processes that this family is for."""
    (N, P), Q = data.Y.shape, len(structure.varying)
    applies = structure.mean_process and Q > 0 and not structure.shared_noise and structure.num_inducing is None
    return applies and not structure.inducing_only and P <= MOST_OUTPUTS and (P + Q**3) * N**3 <= _MOST_WORK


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
        return ops.matvec(self.nodes.own.precision, self.nodes.Y - self.nodes.fitted)

    def terms(self) -> dict[str, float]:
        return elbo_terms(self.bound, self.nodes.weight_divergence, self.nodes.node_divergence, self.nodes.log_prior)

    def training_scores(self) -> dict[str, float]:
        seen = self.nodes.own.processes.seen
        precision = ops.diagonal(self.nodes.own.precision)[seen]
        return leave_one_out_scores(self.nodes.Y[seen], self._own_coefficients[seen] / precision, 1 / precision)

    def posterior(self) -> StructuredPosterior:
        update, P = self.nodes, len(self.nodes.Y)
        variances, vectors = np.linalg.eigh(update.weights.covariances)
        prior = update.weights.features.prior
        weights = WeightPosterior(prior, update.weight_means, variances.clip(0), vectors, np.arange(P), np.ones(P))
        processes = update.own.with_jitter_as_noise(), update.nodes.with_jitter_as_noise()
        return StructuredPosterior(weights, *processes, update.mean, update.covariance, self._own_coefficients)


class StructuredFit:
    """Iterating gives the state after each sweep, and ends once steps gain under `tolerance` nats per cell."""

    def __init__(self, data: Observations, start: StructuredStart, tolerance: float) -> None:
        self._Y, self._start, self._enough = data.in_given_order()[0], start, tolerance * data.num_cells

    def __iter__(self) -> Iterator[StructuredState]:
        begin, weight_ascent, node_ascent = self._start, Ascent(), Ascent()
        weights, own, nodes, previous = begin.weights, begin.own, begin.nodes, -np.inf
        for done in count(1):
            best = NodeUpdate(self._Y, weights, weights.offsets, own, nodes)
            best = node_ascent.maximise(NodeUpdate.moved, best, _NODE_STEPS, _WORTH_A_STEP * self._enough)
            yield StructuredState(best)
            if abs(best.value - previous) < _NODE_STEPS * self._enough:
                return
            features, own, nodes, previous = weights.features, best.own.processes, best.nodes.processes, best.value
            if features.prior.bases and done.bit_count() == 1:
                features = replace(features, prior=begin.rule.place(features.prior, best.coupling.weight_precision()))
            update = WeightUpdate(features, best.coupling)
            update = weight_ascent.maximise(WeightUpdate.moved, update, _WEIGHT_STEPS, _WORTH_A_STEP * self._enough)
            weights = Weights.of(update)
