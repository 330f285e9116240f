"""A network given more rows: a Kalman step on the nodes' inducing values, in turn with one on the weights'."""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from mogp.inference.plan import FACTOR_VALUES
from mogp.inference.sparse import reduction
from mogp.inference.sparse.nodes import integrate_noise
from mogp.inference.sparse.sites import NodeSites
from mogp.inference.update.points import REFIT, extended_prior, padded, with_identity
from mogp.linalg import blocks
from mogp.posteriors.moments import Moments
from mogp.posteriors.network import NetworkPosterior
from mogp.posteriors.nodes import NodePosterior
from mogp.posteriors.weights import WeightPosterior
from mogp.support.groups import members_of

_STEP_VALUES = 512  # rows times nodes, in one step
_MOST_SWEEPS, _SETTLED = 10, 1e-3  # between nodes and weights, and the change in the nodes at which they end


def extended_nodes(nodes: NodePosterior, X: np.ndarray, sites: NodeSites) -> NodePosterior:
    precisions = 1 / (1 / (sites.precision.diagonal(0, 1, 2).max(0) + 1e-300) + nodes.noise)
    prior, is_old = extended_prior(nodes.prior, X, precisions)
    larger = replace(nodes, prior=prior, mean=padded(nodes.mean, is_old))
    parts = zip(nodes.covariances, _spans(larger), strict=True)
    return replace(larger, covariances=tuple(with_identity(own, is_old[span]) for own, span in parts))


def _spans(nodes: NodePosterior) -> list[slice]:
    """Of the coefficients in each of its covariances."""
    return nodes.readout.spans if nodes.are_independent else [slice(None)]


def conditioned_nodes(nodes: NodePosterior, X: np.ndarray, sites: NodeSites, has_gaps: np.ndarray) -> NodePosterior:
    """With Ψ the features, S the covariance and P = (I + A D)⁻¹ A, it is S - S Ψᵀ (I + P Ψ S Ψᵀ)⁻¹ P Ψ S.

    Nodes that were independent stay so, with those marginals. Rows with gaps are remembered, after the earlier ones.
    """
    noisy, (pulls, precisions), _ = integrate_noise(sites, nodes.noise)
    spans, Q = nodes.readout.spans, len(nodes.noise)
    mean, covariances = nodes.mean[0], list(nodes.covariances)
    for rows in np.array_split(np.arange(len(X)), min(len(X) * Q // _STEP_VALUES + 1, len(X))):
        features = nodes.readout.features(X[rows]).blocks
        if nodes.are_independent:
            cross = block_diag(*(own @ block.T for own, block in zip(covariances, features, strict=True)))
        else:
            cross = np.hstack([covariances[0][:, span] @ block.T for span, block in zip(spans, features, strict=True)])
        both = np.column_stack([mean, cross])
        at_rows = np.vstack([block @ both[span] for span, block in zip(spans, features, strict=True)])
        P = np.einsum("nqr,nm->qnrm", precisions[rows], np.eye(len(rows))).reshape(len(at_rows), -1)
        misses = pulls[rows].T.ravel() - P @ at_rows[:, 0]
        solved = np.linalg.solve(np.eye(len(P)) + P @ at_rows[:, 1:], np.column_stack([misses, P]))
        mean, gain = mean + cross @ solved[:, 0], (solved[:, 1:] + solved[:, 1:].T) / 2
        covariances = [
            S - cross[span] @ gain @ cross[span].T for S, span in zip(covariances, _spans(nodes), strict=True)
        ]
    stored = zip(("offsets", "gains", "noise_covariances"), noisy, strict=True)
    remembered = {name: np.concatenate([getattr(nodes, name), own[has_gaps]]) for name, own in stored}
    return replace(nodes, mean=mean[None], covariances=tuple(covariances), **remembered)


def patterns_of(is_seen: np.ndarray) -> np.ndarray:
    """[P]: a label for each output, shared by those that are seen at the same rows."""
    return np.unique(np.packbits(is_seen, 0), axis=1, return_inverse=True)[1]


def extended_weights(weights: WeightPosterior, X: np.ndarray, noise: np.ndarray) -> WeightPosterior:
    prior, is_old = extended_prior(weights.prior, X, (weights.scales / noise).max())
    _check_room(len(weights.eigenvectors), len(is_old))
    return replace(
        weights,
        prior=prior,
        means=padded(weights.means, is_old),
        variances=padded(weights.variances, is_old, weights.scales[:, None]),
        eigenvectors=np.stack([with_identity(own, is_old) for own in weights.eigenvectors]),
    )


def _check_room(num_groups: int, num_features: int) -> None:
    if num_groups * num_features**2 > FACTOR_VALUES:
        raise ValueError(
            f"With the new rows, the outputs have {num_groups:,} patterns of gaps and {num_features:,} inducing "
            f"values each, which is too many to update the model by. {REFIT}"
        )


def conditioned_weights(
    weights: WeightPosterior, X: np.ndarray, Y: np.ndarray, noise: np.ndarray, nodes: Moments
) -> WeightPosterior:
    """Output i has the precision I / scale_i + G / σ_i², where G sums E φ φᵀ over the rows at which it was seen.

    Its group's G is recovered from the variances, and gains the new rows. `nodes` has a column for each function.
    """
    is_seen = ~np.isnan(Y)
    groups = np.unique(weights.groups * Y.shape[1] + patterns_of(is_seen), return_inverse=True)[1]
    _check_room(groups.max() + 1, weights.means.shape[1])
    features, second = weights.readout.features(X), nodes.second()
    design = reduction.design(features, nodes)
    means, variances, vectors = weights.means.copy(), weights.variances.copy(), []
    for outputs in members_of(groups):
        U, rows = weights.eigenvectors[weights.groups[outputs[0]]], is_seen[:, outputs[0]]
        if rows.any():
            scales = weights.scales[outputs, None]
            from_data = np.maximum(1 / variances[outputs] - 1 / scales, 0.0)
            values = np.median(from_data * noise[outputs, None], 0)
            # The fit's own 1 / σ², which differs a little from that of the expected noise.
            precisions = ((from_data.sum(1) + 1 / noise[outputs]) / (values.sum() + 1))[:, None]
            gram = blocks.gram([block[rows] for block in features.blocks], second[rows])
            pulls = Y[np.ix_(rows, outputs)].T @ design[rows] - means[outputs] @ gram
            values, U = np.linalg.eigh((U * values) @ U.T + gram)
            variances[outputs] = 1 / (1 / scales + precisions * np.maximum(values, 0.0))
            means[outputs] += (precisions * pulls @ U * variances[outputs]) @ U.T
        vectors.append(U)
    return replace(weights, means=means, variances=variances, eigenvectors=np.stack(vectors), groups=groups)


def node_sites(weights: WeightPosterior, X: np.ndarray, Y: np.ndarray, noise: np.ndarray, num_nodes: int) -> NodeSites:
    """In expectation over the weights: A = Σ_i E w_i w_iᵀ / σ_i², over each row's observed cells."""
    features, precisions = weights.readout.features(X), ~np.isnan(Y) / noise
    W, J = np.asarray(weights.mean(features)), len(features.blocks)
    A = (W * precisions[:, None]) @ W.swapaxes(1, 2)
    A += (features.residual * (precisions @ weights.scales)[:, None])[..., None] * np.eye(J)
    for U, outputs in zip(weights.eigenvectors, members_of(weights.groups), strict=True):
        turned = np.stack([own @ U[span] for own, span in zip(features.blocks, weights.readout.spans, strict=True)], 1)
        A += (turned * (precisions[:, outputs] @ weights.variances[outputs])[:, None]) @ turned.swapaxes(1, 2)
    return NodeSites(np.einsum("njp,np->nj", W, precisions * np.nan_to_num(Y)), A).unpadded(num_nodes)


def updated_network(posterior: NetworkPosterior, X: np.ndarray, Y: np.ndarray) -> NetworkPosterior:
    """Streaming variational Bayes (Broderick et al. 2013): the present posterior is the prior of the new rows."""
    noise, Q = posterior.noise, posterior.num_nodes
    weights = before = extended_weights(posterior.weights, X, noise)
    if posterior.nodes is None:
        fixed = Moments(np.ones((len(X), 1)), np.zeros((len(X), 1, 1)))
        return replace(posterior, weights=conditioned_weights(before, X, Y, noise, fixed))
    sites, last = node_sites(weights, X, Y, noise, Q), np.inf
    earlier = extended_nodes(posterior.nodes, X, sites)
    for _ in range(_MOST_SWEEPS):
        nodes = conditioned_nodes(earlier, X, sites, np.isnan(Y).any(1))
        moments = integrate_noise(sites, nodes.noise)[0].moments(nodes.moments(X))
        weights = conditioned_weights(before, X, Y, noise, moments.padded(weights.prior.num_functions))
        if np.abs(moments.mean - last).max() < _SETTLED:
            break
        sites, last = node_sites(weights, X, Y, noise, Q), moments.mean
    return replace(posterior, weights=weights, nodes=nodes)
