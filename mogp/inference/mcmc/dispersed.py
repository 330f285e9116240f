"""Variational fits of one structure from dispersed starts, so that chains can set out from different optima."""

from itertools import islice

import numpy as np

from mogp.inducing.prior import Prior
from mogp.inference.dense.nodes import DenseState
from mogp.inference.shared.ascent import Ascent
from mogp.inference.sparse.fit import SparseFit, SparseState
from mogp.inference.sparse.inducing import InducingRule
from mogp.inference.sparse.start import SparseStart

_LOG_SPREAD = 0.5  # of the hyperparameters
_SPREAD = 0.3  # of the nodes or the weights, as a share of their size
_SWEEPS = 4
_STEPS = 6


def learned(prior: Prior, num_noise: int = 0) -> np.ndarray:
    """Which of that many noise variances and the prior's parameters can move."""
    free = np.ones(num_noise + len(prior.parameters), bool)
    free[num_noise : num_noise + len(prior.terms)] = [term.learned for term in prior.terms]
    return free


def _shaken(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return values + _SPREAD * np.sqrt(np.square(values).mean(0)) * rng.standard_normal(values.shape)


def another_fit(state: SparseState, rng: np.random.Generator) -> SparseState:
    """Or the same one, if that start leads nowhere."""
    data = state.weights.data

    def side(prior: Prior) -> tuple[Prior, InducingRule]:
        step = _LOG_SPREAD * rng.standard_normal(len(prior.parameters)) * learned(prior)
        limits = tuple(len(basis.points) for basis in prior.bases)
        return prior.at(prior.parameters + step), InducingRule(rng.permutation(data.X), limits, False)

    snapshot, (weights, rule) = state.snapshot(), side(state.weights.features.prior)
    moments = snapshot.moments._replace(mean=_shaken(snapshot.moments.mean, rng))
    nodes, node_rule = side(snapshot.nodes) if snapshot.nodes else (None, rule)
    start = SparseStart(
        weights, snapshot.noise_scale, moments, nodes, snapshot.log_node_noise, weight_rule=rule, node_rule=node_rule
    )
    *_, other = islice(SparseFit(data, start, 1e-3), _SWEEPS)
    return other if np.isfinite(other.bound) else state


def another_dense_fit(fit: DenseState, rng: np.random.Generator) -> DenseState:
    """Likewise, of the nodes, the weights' offsets and the processes' kernels."""
    rest = fit.parameters[fit.offsets.size :]
    start = fit.moved(np.append(_shaken(fit.offsets, rng).T, rest + _LOG_SPREAD * rng.standard_normal(len(rest))))
    return Ascent().maximise(DenseState.moved, start, _STEPS, 0.25 * len(rest)) if np.isfinite(start.value) else fit
