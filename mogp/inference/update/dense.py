"""A small table's posterior given more rows. It implies its table, so the ascent goes on with the kernels held."""

from dataclasses import replace

import numpy as np

from mogp.inducing.prior import Features
from mogp.inference.dense.nodes import DenseState, DenseWeights
from mogp.inference.dense.precisions import Precisions
from mogp.inference.dense.weights import DenseWeightUpdate
from mogp.inference.plan import Shape, may_update_densely
from mogp.inference.update.points import extended_prior
from mogp.linalg.backend import NUMPY
from mogp.posteriors.dense import DensePosterior

_MOST_SWEEPS, _TOLERANCE = 20, 1e-4  # nats a cell


def _table(posterior: DensePosterior) -> np.ndarray:
    """[P, N]: y_i = E w_i f̂ + Λ_i⁻¹ α_i, and zero in the gaps."""
    processes = posterior.mean_processes
    Y = (posterior.weights.at(processes.X).T * posterior.mean).sum(1) * processes.seen
    for y, alpha, basis, seen in zip(Y, posterior.alpha, processes.bases(), processes.seen, strict=True):
        y[seen] += basis.kernel.matrix(basis.points)[0] @ alpha[seen] + basis.nugget * alpha[seen]
    return Y


def updated_densely(posterior: DensePosterior, X_new: np.ndarray, Y_new: np.ndarray) -> DensePosterior:
    processes, q, Q = posterior.mean_processes, posterior.weights, len(posterior.mean)
    X, seen = np.vstack([processes.X, X_new]), np.hstack([processes.seen, ~np.isnan(Y_new).T])
    if not may_update_densely(Shape(len(X), len(seen)), Q):
        raise ValueError(f'{len(X):,} rows are too many for the "dense" solver. Fit the model to all of them afresh.')
    Y = np.hstack([_table(posterior), np.nan_to_num(Y_new).T])
    of_sites = None if processes.site_variances is None else np.pad(processes.site_variances, [(0, 0), (0, len(X_new))])
    outputs = Precisions(replace(processes, X=X, seen=seen, site_variances=of_sites))
    nodes = Precisions(replace(posterior.nodes, X=X, seen=np.ones((Q, len(X)), bool)))
    weights = DenseWeights.at(q, X)
    state, every_node = DenseState(Y, weights, weights.offsets, outputs, nodes), np.arange(Q)
    features = Features(extended_prior(q.prior, X_new, state.coupling(every_node).weight_precision())[0], X, NUMPY)
    previous = -np.inf
    for _ in range(_MOST_SWEEPS):
        weights = DenseWeights.of(DenseWeightUpdate(features, state.coupling(every_node)))
        state = DenseState(Y, weights, weights.offsets, outputs, nodes)
        if state.value - previous < _TOLERANCE * seen.sum():
            break
        previous = state.value
    return state.posterior()
