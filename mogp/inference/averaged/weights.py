"""The convex weights under which some predictors' held-out errors are least (stacking)."""

import numpy as np
from scipy.optimize import nnls

_PRIOR_ROWS = 15  # of independent errors, added to the real ones, so that predictors which tie share their weight
_MOST_POOLING = 0.6


def _on_simplex(products: np.ndarray, ridge: float) -> np.ndarray:
    """Minimises wᵀ G w over w ≥ 0 with Σ w = 1, which is non-negative least squares up to a scale."""
    sizes = np.sqrt(products.diagonal()) + 1e-150
    root = np.linalg.cholesky(products / sizes / sizes[:, None] + ridge * np.eye(len(sizes)))
    weights = nnls(np.vstack([root.T, sizes.min() / sizes]), np.eye(len(sizes) + 1)[-1], maxiter=1000)[0] / sizes
    return weights / weights.sum()


def stacking_weights(errors: np.ndarray) -> np.ndarray:
    """[J, C], from errors [J, N, C] that are zero in unscored cells.

    Each column's weights are drawn towards those of all columns, as far as that costs it little.
    """
    by_column = np.ascontiguousarray(errors.transpose(2, 0, 1))
    products, ridge = by_column @ by_column.swapaxes(1, 2), _PRIOR_ROWS / errors.shape[1]
    least = np.einsum("cjj->cj", products).min(1)
    pooled = _on_simplex(np.tensordot(np.where(least > 0, least, np.inf) ** -1, products, 1), ridge)
    alone = np.array([_on_simplex(G, ridge) if G.any() else pooled for G in products])
    ratios = np.einsum("cj,cjk,ck->c", alone, products, alone) / (pooled @ products @ pooled + 1e-300)
    return (alone + _MOST_POOLING * ratios.clip(0, 1)[:, None] ** 2 * (pooled - alone)).T


def combined(errors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.einsum("jnc,jc->nc", errors, weights)
