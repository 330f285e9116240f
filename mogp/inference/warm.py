"""Where each solver sets out from on a grown table, given an earlier posterior or the search's trial."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mogp.inducing.prior import Prior
from mogp.inference.dense.nodes import DenseWeights
from mogp.inference.dense.start import DenseStart
from mogp.inference.lmc.model import LMCModel
from mogp.inference.shared.noise_scale import NoiseScale, Pool
from mogp.inference.shared.observations import Observations
from mogp.inference.sparse.fit import SparseState
from mogp.inference.sparse.snapshot import Snapshot, varying_nodes
from mogp.inference.sparse.start import SparseStart, Structure, inducing_rule, weight_prior
from mogp.posteriors.base import chunks
from mogp.posteriors.moments import Moments
from mogp.posteriors.network import NetworkPosterior

WARM = "Warm start: the structure and any calibration are those of an earlier fit."
AFRESH = "Fitted afresh, since the earlier fit no longer suits the table."
_TYPICAL_DETERMINED = 10.0  # coefficients of one output


@dataclass(frozen=True)
class Earlier:
    """The first K columns of the new standardised table are (y[outputs] - shift) / ratio, for the posterior's y.

    K is all of them, except in the sample of a large table.
    """

    posterior: Any
    outputs: np.ndarray  # [K]
    shift: np.ndarray  # [K]
    ratio: np.ndarray  # [K]
    notes: list[str]


def _pool(variances: np.ndarray, counts: np.ndarray | float) -> Pool:
    """Pools are not saved, but follow from their members."""
    return Pool(1.0, 2.0).recentred(variances).reweighed(variances, counts)


def _noise_scale(noise: np.ndarray, scale: np.ndarray, data: Observations, structure: Structure) -> NoiseScale:
    """Any outputs beyond those given are taken to be typical."""
    counts = data.counts[np.argsort(data.order)]
    if structure.shared_noise:
        return NoiseScale.uniform(float(noise.mean()), len(counts), True)
    pools = _pool(noise, counts[: len(noise)]), Pool(1.0, _pool(scale, _TYPICAL_DETERMINED).strength)
    noise, scale = (np.append(known, np.full(len(counts) - len(known), np.median(known))) for known in (noise, scale))
    return NoiseScale(noise, scale, pools)


def _conditioned_nodes(posterior: NetworkPosterior, outputs: np.ndarray, X: np.ndarray, Y: np.ndarray) -> Moments:
    """Of f̂ at each row: as predicted, and then moved by that row's own cells Y [N, K]."""
    nodes, parts = posterior.nodes, []
    if nodes is None:
        return Moments.of_nothing(len(X))
    for rows in chunks(len(X), posterior.row_cost):
        expected = posterior.rows(X[rows], np.full(len(X[rows]), -1), True).columns(outputs)
        W = posterior.weights.at(X[rows])
        W, (mean, clean) = W[:, -posterior.num_nodes :][..., outputs], map(np.asarray, nodes.moments(X[rows]))
        errors = Y[rows] - np.asarray(expected.mean)
        weighted = W * (~np.isnan(errors) / np.asarray(expected.diagonal))[:, None]
        covariance = np.linalg.inv(np.linalg.inv(clean + np.diag(nodes.noise + 1e-9)) + weighted @ W.transpose(0, 2, 1))
        parts.append((mean + (covariance @ (weighted @ np.nan_to_num(errors)[..., None]))[..., 0], covariance))
    return Moments(*map(np.concatenate, zip(*parts, strict=True)))


def _covering(snapshot: Snapshot, data: Observations, structure: Structure, rng: np.random.Generator) -> SparseStart:
    """With inducing points among the new rows too."""
    variances = np.mean(np.diagonal(snapshot.moments.covariance, 0, 1, 2), 0) + np.exp(snapshot.log_node_noise)
    return SparseStart.at(snapshot, data, structure, rng).placed(snapshot.noise_scale.mean_ratio.item(), 1 / variances)


def nodeless_start(
    data: Observations, prior: Prior, noise_scale: NoiseScale, structure: Structure, rng: np.random.Generator
) -> SparseStart:
    return _covering(Snapshot(prior, noise_scale, Moments.of_nothing(len(data.X))), data, structure, rng)


def independent_start(
    earlier: Earlier, data: Observations, structure: Structure, rng: np.random.Generator
) -> SparseStart:
    """With the typical one of the earlier kernels."""
    priors, squares = [part.weights.prior for part in earlier.posterior.parts], earlier.ratio**2
    typical = priors[0].at(np.median([prior.parameters for prior in priors], 0))
    scales = earlier.posterior.prior_variances()[1]  # the constants' variances are 1 times these
    noise_scale = _noise_scale(earlier.posterior.noise / squares, scales / squares, data, structure)
    return nodeless_start(data, typical, noise_scale, structure, rng)


def inducing_start(
    earlier: Earlier, Y: np.ndarray, data: Observations, structure: Structure, rng: np.random.Generator
) -> SparseStart:
    posterior, outputs, nodes = earlier.posterior, earlier.outputs, earlier.posterior.nodes
    noise, scale = posterior.noise[outputs] / earlier.ratio**2, posterior.weights.scales[outputs] / earlier.ratio**2
    noise_scale = _noise_scale(noise, scale, data, structure)
    moments = _conditioned_nodes(posterior, outputs, data.X, Y[:, : len(outputs)] * earlier.ratio + earlier.shift)
    of_nodes = (nodes.prior, np.log(nodes.noise)) if nodes else ()
    return _covering(Snapshot(posterior.weights.prior, noise_scale, moments, *of_nodes), data, structure, rng)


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
    weights = _as_learned(fresh.weights, learned.weights, np.flatnonzero(is_kept))
    begin = replace(fresh, weights=weights, noise_scale=noise_scale)
    if fresh.nodes is None or learned.nodes is None:
        return begin
    mean, covariance = _conditioned_nodes(trial.posterior(), np.arange(Y.shape[1]), X, Y)
    moments = Moments(mean[:, used], covariance[:, used][..., used])
    nodes = _as_learned(fresh.nodes, learned.nodes, np.flatnonzero(used))
    return replace(begin, moments=moments, nodes=nodes, log_node_noise=learned.log_node_noise[used])


def dense_start(earlier: Earlier, data: Observations, structure: Structure, rng: np.random.Generator) -> DenseStart:
    """The weights are functions, so their posterior holds at the new rows too. The nodes follow from them."""
    q, processes, nodes = earlier.posterior.weights, earlier.posterior.mean_processes, earlier.posterior.nodes
    Q, X, ratio, logs = len(nodes.kernels), data.X, earlier.ratio[:, None], 2 * np.log(earlier.ratio)
    chosen = replace(structure, varying=varying_nodes(q.prior, Q), mean_process=False)
    processes = replace(processes, log_variances=processes.log_variances - logs, log_noise=processes.log_noise - logs)
    return DenseStart(
        DenseWeights.at(replace(q, means=q.means / ratio, variances=q.variances / ratio**2), X),
        inducing_rule(X, chosen, weight_prior(chosen, None, np.ones(Q), X)[1], rng),
        replace(processes, X=X, seen=data.in_given_order()[1], site_variances=None),
        replace(nodes, X=X, seen=np.ones((Q, len(X)), bool)),
    )


def lmc_start(earlier: Earlier, data: Observations) -> LMCModel:
    posterior, ratio = earlier.posterior, earlier.ratio
    nodes, noise = posterior.nodes, posterior.noise / ratio**2
    outputs = (posterior.offsets - earlier.shift) / ratio, posterior.weights / ratio[:, None]
    pooling = _pool(noise, data.counts[np.argsort(data.order)]).strength
    model = LMCModel(nodes.prior, *outputs, np.eye(len(nodes.noise)), np.log(noise), np.log(nodes.noise), pooling)
    return model.reordered(data.order)
