"""Coordinate ascent on a small table's ELBO: nodes and weights in turn, each with its hyperparameters."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from mogp.inference.dense.nodes import DenseState, DenseWeights
from mogp.inference.dense.precisions import Precisions
from mogp.inference.dense.start import DenseStart
from mogp.inference.dense.weights import DenseWeightUpdate
from mogp.inference.shared.ascent import Ascent
from mogp.inference.shared.observations import Observations

_NODE_STEPS = 4
_WEIGHT_STEPS = 2
_WORTH_A_STEP = 0.25  # of the tolerance


def dense_sweeps(data: Observations, start: DenseStart, tolerance: float) -> Iterator[DenseState]:
    """The state after each sweep, until steps gain under `tolerance` nats per cell."""
    Y, enough, weight_ascent, node_ascent = data.in_given_order()[0], tolerance * data.num_cells, Ascent(), Ascent()
    weights, previous = start.weights, -np.inf
    outputs, nodes = Precisions(start.mean_processes), Precisions(start.nodes)
    for done in count(1):
        state = DenseState(Y, weights, weights.offsets, outputs, nodes)
        if data.sites and done > 1:
            data = data.refined(*state.left_out())
        if data.sites:
            Y, outputs = data.Y.T, outputs.with_sites(data.sites)
            state = DenseState(Y, weights, weights.offsets, outputs, nodes, data.sites.log_scale)
        yield (state := node_ascent.maximise(DenseState.moved, state, _NODE_STEPS, _WORTH_A_STEP * enough))
        if abs(state.value - previous) < _NODE_STEPS * enough:
            return
        outputs, nodes, previous = state.outputs, state.nodes, state.value
        features, coupling = weights.features, state.coupling(np.arange(state.num_latents))
        if features.prior.bases and done.bit_count() == 1:
            features = replace(features, prior=start.rule.place(features.prior, coupling.weight_precision()))
        update = DenseWeightUpdate(features, coupling)
        update = weight_ascent.maximise(DenseWeightUpdate.moved, update, _WEIGHT_STEPS, _WORTH_A_STEP * enough)
        weights = DenseWeights.of(update)
