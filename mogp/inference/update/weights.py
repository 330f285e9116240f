"""The weights given more rows, and what they make those rows say of the nodes."""

from dataclasses import replace

import numpy as np

from mogp.inference.plan import FACTOR_VALUES
from mogp.inference.update.nodes import NewRowSites
from mogp.inference.update.points import REFIT, extended_prior, padded, with_identity
from mogp.posteriors.moments import Moments
from mogp.posteriors.weights import WeightPosterior
from mogp.support.groups import members_of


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
    is_seen, functions = ~np.isnan(Y), weights.readout.functions
    groups = np.unique(weights.groups * Y.shape[1] + patterns_of(is_seen), return_inverse=True)[1]
    _check_room(groups.max() + 1, len(functions))
    blocks, second = weights.readout.features(X).blocks, nodes.second()
    features, means, variances, vectors = np.hstack(blocks), weights.means.copy(), weights.variances.copy(), []
    for outputs in members_of(groups):
        U, rows = weights.eigenvectors[weights.groups[outputs[0]]], is_seen[:, outputs[0]]
        if rows.any():
            scales = weights.scales[outputs, None]
            from_data = np.maximum(1 / variances[outputs] - 1 / scales, 0.0)
            values = np.median(from_data * noise[outputs, None], 0)
            # The fit's own 1 / σ², which differs a little from that of the expected noise.
            precisions = ((from_data.sum(1) + 1 / noise[outputs]) / (values.sum() + 1))[:, None]
            seen = features[rows]
            gram = np.vstack([own[rows].T @ (seen * second[rows, j][:, functions]) for j, own in enumerate(blocks)])
            pulls = Y[np.ix_(rows, outputs)].T @ (seen * nodes.mean[rows][:, functions]) - means[outputs] @ gram
            values, U = np.linalg.eigh((U * values) @ U.T + gram)
            variances[outputs] = 1 / (1 / scales + precisions * np.maximum(values, 0.0))
            means[outputs] += (precisions * pulls @ U * variances[outputs]) @ U.T
        vectors.append(U)
    return replace(weights, means=means, variances=variances, eigenvectors=np.stack(vectors), groups=groups)


def node_sites(
    weights: WeightPosterior, X: np.ndarray, Y: np.ndarray, noise: np.ndarray, num_nodes: int
) -> NewRowSites:
    """In expectation over the weights: A = Σ_i E w_i w_iᵀ / σ_i², over each row's observed cells."""
    features, precisions = weights.readout.features(X), ~np.isnan(Y) / noise
    W, J = np.asarray(weights.mean(features)), len(features.blocks)
    A = (W * precisions[:, None]) @ W.swapaxes(1, 2)
    A += (features.residual * (precisions @ weights.scales)[:, None])[..., None] * np.eye(J)
    for U, outputs in zip(weights.eigenvectors, members_of(weights.groups), strict=True):
        turned = np.stack([own @ U[span] for own, span in zip(features.blocks, weights.readout.spans, strict=True)], 1)
        A += (turned * (precisions[:, outputs] @ weights.variances[outputs])[:, None]) @ turned.swapaxes(1, 2)
    first = J - num_nodes  # the mean process, whose node is fixed at 1, comes before them
    pull = np.einsum("njp,np->nj", W, precisions * np.nan_to_num(Y)) - A[..., :first].sum(2)
    return NewRowSites(A[:, first:, first:], pull[:, first:])
