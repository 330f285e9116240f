"""The update of each kind of posterior. Outputs are standardised, and each row has a value."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from mogp.inference.averaged.stack import fit_stack
from mogp.inference.sparse.sites import NodeSites
from mogp.inference.update.dense import updated_densely
from mogp.inference.update.network import conditioned_nodes, extended_nodes, patterns_of, updated_network
from mogp.inference.update.points import REFIT, extended_basis, padded, with_identity
from mogp.kernels.convolved import stack_table
from mogp.linalg import dense
from mogp.linalg.backend import NUMPY
from mogp.posteriors.averaged import AveragedPosterior
from mogp.posteriors.base import Posterior
from mogp.posteriors.calibrated import Calibrated
from mogp.posteriors.dense import DensePosterior
from mogp.posteriors.exact import ExactPosterior, SparsePosterior
from mogp.posteriors.independent import IndependentPosterior
from mogp.posteriors.lmc import ConvolvedPosterior, MixingPosterior
from mogp.posteriors.local import LocalPosterior
from mogp.posteriors.mixture import Mixture
from mogp.posteriors.network import NetworkPosterior
from mogp.posteriors.stacked import StackedPosterior
from mogp.posteriors.wide import WidePosterior
from mogp.support.groups import members_of

_BATCH_ROWS = 1000


def updated(posterior: Posterior, X: np.ndarray, Y: np.ndarray, rng: np.random.Generator) -> Posterior:
    """It remembers the rows with gaps, after the earlier ones. Raises ValueError if it cannot take in rows."""
    match posterior:
        case LocalPosterior():
            return posterior.updated(X, Y, rng)
        case Calibrated():  # the fit that its means were blended with has kept no covariance to be updated by
            return Calibrated(updated(posterior.posterior, X, Y, rng), posterior.new_rows, posterior.gaps)
        case AveragedPosterior():
            return replace(posterior, members=tuple(updated(member, X, Y, rng) for member in posterior.members))
        case StackedPosterior():
            table = np.vstack([posterior.X, X]), np.vstack([posterior.Y, Y])
            if stack := fit_stack(list(posterior.kernels), *table, posterior.scale is not None):
                return stack.posterior
            raise ValueError(f"The table has outgrown this model's exact regressions, in size or in gaps. {REFIT}")
        case ExactPosterior():
            larger = replace(posterior, X=np.vstack([posterior.X, X]), Y=np.vstack([posterior.Y, Y * posterior.scale]))
            _ = larger.solved  # a matrix that is too large, or singular, is refused now
            return larger
        case IndependentPosterior():
            parts: Any = (updated(own, X, Y[:, posterior.owners == k], rng) for k, own in enumerate(posterior.parts))
            return replace(posterior, parts=tuple(parts))
        case SparsePosterior():
            return _in_batches(_sparse, posterior, X, Y * posterior.scale)
        case MixingPosterior():
            return _in_batches(_convolved if isinstance(posterior, ConvolvedPosterior) else _mixing, posterior, X, Y)
        case NetworkPosterior():
            return _in_batches(updated_network, posterior, X, Y)
        case WidePosterior() if posterior.is_small:
            return updated(posterior.columns(slice(None)), X, Y, rng)
        case Mixture():
            raise ValueError("A sampled or averaged model cannot take in new rows. Fit it to all the rows.")
        case DensePosterior():
            return updated_densely(posterior, X, Y)
    raise ValueError(f'So many outputs, from the "wide" or "tasks" solver, cannot take in new rows. {REFIT}')


def _in_batches(step: Callable[..., Posterior], posterior: Any, X: np.ndarray, Y: np.ndarray) -> Posterior:
    for start in range(0, len(X), _BATCH_ROWS):
        posterior = step(posterior, X[start : start + _BATCH_ROWS], Y[start : start + _BATCH_ROWS])
    return posterior


def _sparse(posterior: SparsePosterior, X: np.ndarray, Y: np.ndarray) -> SparsePosterior:
    """Each block's precision gains ΦᵀΦ / σ². A block is split if its outputs are now seen at different rows."""
    noise, basis = posterior.noise_variance, extended_basis(posterior.basis, X, 1 / posterior.noise_variance)
    features, is_old = np.asarray(basis.features(X, NUMPY).values), np.arange(len(basis.points)) < len(posterior.points)
    blocks = []
    for outputs, means, root in zip(posterior.outputs, posterior.means, posterior.factors, strict=True):
        for own in members_of(patterns_of(~np.isnan(Y[:, outputs]))):
            rows, mean = ~np.isnan(Y[:, outputs[own[0]]]), padded(means[:, own].T, is_old).T
            seen = features[rows]
            factor = dense.cholesky(with_identity(root @ root.T, is_old) + seen.T @ seen / noise, 0.0)
            mean = mean + dense.solve(factor, seen.T @ (Y[np.ix_(rows, outputs[own])] - seen @ mean) / noise)
            blocks.append((outputs[own], mean, factor))
    parts: dict[str, Any] = dict(
        zip(("outputs", "means", "factors"), map(list, zip(*blocks, strict=True)), strict=True)
    )
    return replace(posterior, points=basis.points, pinned_whitener=basis.pinned_whitener, **parts)


def _mixing(posterior: MixingPosterior, X: np.ndarray, Y: np.ndarray) -> MixingPosterior:
    W, precisions = posterior.weights, ~np.isnan(Y) / posterior.noise
    A = np.einsum("np,pq,pr->nqr", precisions, W, W, optimize=True)
    sites = NodeSites(precisions * np.nan_to_num(Y - posterior.offsets) @ W, A)
    remembered = np.isnan(Y).any(1) & (not isinstance(posterior, ConvolvedPosterior))
    return replace(posterior, nodes=conditioned_nodes(extended_nodes(posterior.nodes, X, sites), X, sites, remembered))


def _convolved(posterior: ConvolvedPosterior, X: np.ndarray, Y: np.ndarray) -> Posterior:
    """Each class of outputs reads the nodes at a row of its own."""
    return _in_batches(_mixing, posterior, *stack_table(X, Y, posterior.classes))
