"""Variational fits of one structure from dispersed starts, so that chains can set out from different optima."""

from itertools import islice

import numpy as np

from mogp.inducing.prior import Prior
from mogp.inference.dense.nodes import NodeUpdate
from mogp.inference.shared.ascent import Ascent
from mogp.inference.sparse.fit import State, VariationalFit
from mogp.inference.sparse.inducing import InducingRule
from mogp.inference.sparse.start import Start
from mogp.linalg.batched import tensor

_LOG_SPREAD = 0.5  # of the hyperparameters
_SPREAD = 0.3  # of the nodes or the weights, as a share of their size
_SWEEPS = 4
_STEPS = 6


def learned(prior: Prior, num_noise: int = 0) -> np.ndarray:
    """Which of that many noise levels and the prior's parameters can move."""
    free = np.ones(num_noise + len(prior.parameters), bool)
    free[num_noise : num_noise + len(prior.terms)] = [term.learned for term in prior.terms]
    return free


def _shaken(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return values + _SPREAD * np.sqrt(np.square(values).mean(0)) * rng.standard_normal(values.shape)


def another_fit(state: State, rng: np.random.Generator) -> State:
    """Or the same one, if that start leads nowhere."""
    data = state.weights.data

    def side(prior: Prior) -> tuple[Prior, InducingRule]:
        step = _LOG_SPREAD * rng.standard_normal(len(prior.parameters)) * learned(prior)
        limits = tuple(len(basis.points) for basis in prior.bases)
        return prior.at(prior.parameters + step), InducingRule(rng.permutation(data.X), limits, False)

    weights, rule = side(state.weights.features.prior)
    moments = state.moments._replace(mean=tensor(_shaken(np.asarray(state.moments.mean), rng)))
    start = Start(weights, rule, state.weights.levels, moments, None, rule, np.zeros(0))
    if state.nodes:
        nodes, rule = side(state.nodes.features.prior)
        start = start._replace(nodes=nodes, node_rule=rule, log_node_noise=state.nodes.log_noise)
    *_, other = islice(VariationalFit(data, start, 1e-3), _SWEEPS)
    return other if np.isfinite(other.bound) else state


def another_small_fit(fit: NodeUpdate, rng: np.random.Generator) -> NodeUpdate:
    """Likewise, of the nodes, the weights' offsets and the processes' kernels."""
    rest = fit.parameters[fit.offsets.size :]
    start = fit.moved(np.append(_shaken(fit.offsets, rng), rest + _LOG_SPREAD * rng.standard_normal(len(rest))))
    return Ascent().climb(NodeUpdate.moved, start, _STEPS, 0.25 * len(rest)) if np.isfinite(start.value) else fit
