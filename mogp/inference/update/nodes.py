"""The nodes given more rows: a Kalman step on their inducing values."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from mogp.inference.update.points import extended_prior, padded, with_identity
from mogp.posteriors.moments import NoisyNodes
from mogp.posteriors.nodes import NodePosterior

_STEP_VALUES = 512  # rows times nodes, in one step


class NewRowSites(NamedTuple):
    """What each row says of its noisy nodes: log p(y | f̂) = hᵀ f̂ - ½ f̂ᵀ A f̂, up to a constant."""

    precision: np.ndarray  # A [N, Q, Q]
    pull: np.ndarray  # h [N, Q]

    def noisy(self, noise: np.ndarray) -> NoisyNodes:
        """f̂ given f and the row, for the node noise D [Q]."""
        gain = np.linalg.inv(np.eye(len(noise)) + self.precision * noise)
        covariance = noise[:, None] * gain
        return NoisyNodes(np.einsum("nqr,nr->nq", covariance, self.pull), gain, covariance)


def extended_nodes(nodes: NodePosterior, X: np.ndarray, sites: NewRowSites) -> NodePosterior:
    precisions = 1 / (1 / (sites.precision.diagonal(0, 1, 2).max(0) + 1e-300) + nodes.noise)
    prior, is_old = extended_prior(nodes.prior, X, precisions)
    larger = replace(nodes, prior=prior, mean=padded(nodes.mean, is_old))
    parts = zip(nodes.covariances, _spans(larger), strict=True)
    return replace(larger, covariances=tuple(with_identity(own, is_old[span]) for own, span in parts))


def _spans(nodes: NodePosterior) -> list[slice]:
    """Of the coefficients in each of its covariances."""
    return nodes.readout.spans if nodes.are_independent else [slice(None)]


def conditioned_nodes(nodes: NodePosterior, X: np.ndarray, sites: NewRowSites, has_gaps: np.ndarray) -> NodePosterior:
    """With Ψ the features, S the covariance and P = (I + A D)⁻¹ A, it is S - S Ψᵀ (I + P Ψ S Ψᵀ)⁻¹ P Ψ S.

    Nodes that were independent stay so, with those marginals. Rows with gaps are remembered, after the earlier ones.
    """
    noisy, spans, Q = sites.noisy(nodes.noise), nodes.readout.spans, len(nodes.noise)
    precisions, pulls = noisy.gain @ sites.precision, np.einsum("nqr,nr->nq", noisy.gain, sites.pull)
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
