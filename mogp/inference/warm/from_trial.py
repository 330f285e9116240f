"""A start on the whole table from the fit of a part of it, which has found most of what the kernels should be."""

from dataclasses import replace

import numpy as np

from mogp.inducing.prior import Prior
from mogp.inference.sparse.fit import SparseState
from mogp.inference.sparse.start import SparseStart
from mogp.inference.warm.starts import conditioned_nodes
from mogp.posteriors.moments import Moments


def _as_learned(fresh: Prior, learned: Prior, functions: np.ndarray) -> Prior:
    """With the kernels and variances of `learned`, where function j is numbered functions[j]."""
    places = {(term.function, term.basis is None): t for t, term in enumerate(learned.terms)}
    bases, log_variances = list(fresh.bases), fresh.log_variances.copy()
    for position, term in enumerate(fresh.terms):
        t = places[functions[term.function], term.basis is None]
        log_variances[position], source = learned.log_variances[t], learned.terms[t].basis
        if term.basis is not None and source is not None:
            bases[term.basis] = learned.bases[source]
    return replace(fresh, bases=tuple(bases), log_variances=log_variances)


def from_trial(fresh: SparseStart, trial: SparseState, used: np.ndarray, X: np.ndarray, Y: np.ndarray) -> SparseStart:
    """`fresh` has the trial's nodes that are `used` [Q]. Y holds the outputs that the trial had, at all the rows X."""
    learned = trial.snapshot()
    is_kept = np.append(np.ones(learned.weights.num_functions - len(used), bool), used)
    noise_scale = learned.fresh_noise_scale(len(fresh.noise_scale.noise))
    begin = replace(
        fresh, weights=_as_learned(fresh.weights, learned.weights, np.flatnonzero(is_kept)), noise_scale=noise_scale
    )
    if fresh.nodes is None or learned.nodes is None:
        return begin
    mean, covariance = conditioned_nodes(trial.posterior(), np.arange(Y.shape[1]), X, Y)
    moments = Moments(mean[:, used], covariance[:, used][..., used])
    nodes = _as_learned(fresh.nodes, learned.nodes, np.flatnonzero(used))
    return replace(begin, moments=moments, nodes=nodes, log_node_noise=learned.log_node_noise[used])
