"""More inducing points, for new rows that the present ones cannot represent.

Appended to Z, they leave the present whitened features as they are. Their own coefficients are standard normal, and
independent of the rest, so the posterior predicts the same until it is conditioned on the new rows.
"""

from dataclasses import replace

import numpy as np

from mogp.inducing.basis import Basis
from mogp.inducing.prior import Prior
from mogp.inference.plan import UPDATED_POINTS
from mogp.linalg.backend import NUMPY
from mogp.linalg.batched import greedy_pivots, inverse_root
from mogp.linalg.ops import add_diagonal

REFIT = "Fit it to all the rows, which warm_start=True makes quicker."
_NOISE_SHARE = 1e-3  # below it, a residual variance is not worth a point
_ROUNDING = 1e-8  # of the kernel's variance
_SPACING_SHARE = 0.1  # of the variance that the other points leave of one, so that points do not crowd


def extended_basis(basis: Basis, X: np.ndarray, precision: float) -> Basis:
    """`precision` is the most with which one row measures the kernel's process."""
    features, K = np.asarray(basis.features(X, NUMPY).values), np.asarray(basis.kernel.matrix(X)[0])
    residual, whitener = K - features @ features.T, basis.whitener
    spacing = 0.0 if basis.jitter_is_signal else np.median(1 / np.square(whitener).sum(0))
    tolerance = max(_NOISE_SHARE / (precision + 1e-300), _ROUNDING * K.diagonal().max(), _SPACING_SHARE * spacing)
    if residual.diagonal().max() <= tolerance:
        return basis
    added = greedy_pivots(residual, tolerance)[0]
    if len(basis.points) + len(added) > UPDATED_POINTS:
        raise ValueError(
            f"The new rows lie too far from the model's inducing points: it would need over {UPDATED_POINTS:,}. {REFIT}"
        )
    corner = inverse_root(add_diagonal(residual[np.ix_(added, added)], basis.added_variance))[0]
    whitener = np.block(
        [[whitener, np.zeros((len(whitener), len(added)))], [-corner @ features[added] @ whitener, corner]]
    )
    return replace(basis, points=np.vstack([basis.points, X[added]]), pinned_whitener=whitener)


def extended_prior(prior: Prior, X: np.ndarray, precisions: np.ndarray | float) -> tuple[Prior, np.ndarray]:
    """For the `precisions` [J] of its functions. Also which of its coefficients [R] it had before."""
    by_basis = (prior.loadings()[:-1] * precisions).max(1)
    larger = replace(prior, bases=tuple(map(extended_basis, prior.bases, [X] * len(by_basis), by_basis)))
    return larger, np.concatenate([np.arange(size) < old for size, old in zip(larger.sizes, prior.sizes, strict=True)])


def padded(values: np.ndarray, is_old: np.ndarray, fill: np.ndarray | float = 0.0) -> np.ndarray:
    """With `fill` for the new coefficients, along the last axis."""
    result = np.zeros((*values.shape[:-1], len(is_old))) + fill
    result[..., is_old] = values
    return result


def with_identity(matrix: np.ndarray, is_old: np.ndarray) -> np.ndarray:
    """With the identity's rows and columns for the new coefficients."""
    result = np.eye(len(is_old))
    result[np.ix_(is_old, is_old)] = matrix
    return result
