"""A start on the whole table from the fit of a part of it, which has found most of what the kernels should be."""

from dataclasses import replace

import numpy as np

from mogp.inducing.prior import Prior
from mogp.inference.sparse.fit import State
from mogp.inference.sparse.levels import Levels
from mogp.inference.sparse.start import Start
from mogp.inference.warm.families import conditioned_nodes
from mogp.posteriors.moments import Moments


def _as_learned(fresh: Prior, learned: Prior, functions: np.ndarray) -> Prior:
    """With the kernels and variances of `learned`, where function j is numbered functions[j]."""
    places = {(term.function, term.basis is None): t for t, term in enumerate(learned.terms)}
    bases, log_variances = list(fresh.bases), fresh.log_variances.copy()
    for own, term in enumerate(fresh.terms):
        t = places[functions[term.function], term.basis is None]
        log_variances[own], source = learned.log_variances[t], learned.terms[t].basis
        if term.basis is not None and source is not None:
            bases[term.basis] = learned.bases[source]
    return replace(fresh, bases=tuple(bases), log_variances=log_variances)


def onward(fresh: Start, trial: State, used: np.ndarray, X: np.ndarray, Y: np.ndarray) -> Start:
    """`fresh` has the trial's nodes that are `used` [Q]. Y holds the outputs that the trial had, at all the rows X."""
    learned, levels, count = trial.weights.features.prior, trial.weights.levels, len(fresh.levels.noise)
    is_kept = np.append(np.ones(learned.num_functions - len(used), bool), used)
    noise, scale = (np.full(count, np.median(own)) for own in (levels.noise, levels.scale))
    begin = fresh._replace(
        weights=_as_learned(fresh.weights, learned, np.flatnonzero(is_kept)), levels=Levels(noise, scale, levels.pools)
    )
    if fresh.nodes is None or trial.nodes is None:
        return begin
    mean, covariance = map(np.asarray, conditioned_nodes(trial.posterior(), np.arange(Y.shape[1]), X, Y))
    return begin._replace(
        moments=Moments(mean[:, used], covariance[:, used][..., used]),
        nodes=_as_learned(fresh.nodes, trial.nodes.features.prior, np.flatnonzero(used)),
        log_node_noise=trial.nodes.log_noise[used],
    )
