"""Where the filter starts: a factor analysis that outliers and gaps do not upset."""

from typing import NamedTuple

import numpy as np

from mogp.volatility.matrices import leading_components, market_rotation

_ROUNDS = 4
_CLIP = 5.0
_LEAST_NOISE_SHARE = 0.03
_FEWEST_RETURNS = 10  # an asset with fewer starts as a typical one


class InitialFactors(NamedTuple):
    weights: np.ndarray  # [Q, P]
    noise: np.ndarray  # [P]
    counts: np.ndarray  # [P]: the returns that it rests on


def factor_analysis(X: np.ndarray, num_nodes: int, market: np.ndarray | None = None) -> InitialFactors:
    """For standardised returns X [T, P] with NaN in the gaps, and at most min(T, P) nodes.

    The first node, which gets the skew and the leverage, is that of the portfolio `market` [P], or else the strongest.
    """
    counts = np.isfinite(X).sum(0)
    known, divisors = counts >= _FEWEST_RETURNS, np.maximum(counts, 1)
    X = np.clip(np.nan_to_num(X), -_CLIP, _CLIP) * known
    variances = np.where(known, np.maximum(np.square(X).sum(0) / divisors, 1e-3), 1.0)
    X /= np.maximum(np.square(X).mean(1, keepdims=True), 1.0) ** 0.25  # or a few wild days decide the factors
    X /= np.maximum(np.linalg.norm(X, axis=0), 1e-12)
    noise = np.full(X.shape[1], 0.5)
    for _ in range(_ROUNDS):
        values, vectors = leading_components(X / np.sqrt(noise), num_nodes)
        weights = vectors * np.sqrt(np.maximum(values - 1, 0.05))[:, None] * np.sqrt(noise)
        noise = np.maximum(1 - np.square(weights).sum(0), _LEAST_NOISE_SHARE)
    weights *= np.where(weights.sum(1, keepdims=True) < 0, -1, 1)
    if market is not None:
        weights = market_rotation(weights @ (market * known)) @ weights
    # Zeros in the gaps shrank an asset's correlations by the root of the share of days that it has.
    explained = np.maximum(np.square(weights).sum(0), 1e-12)
    restored = np.minimum(explained * divisors.max() / divisors, np.maximum(explained, 0.8))
    weights *= np.sqrt(restored / explained) * known
    weights[0, ~known] = np.median(weights[0, known]) if known.any() else 0.5
    noise = np.maximum(1 - np.square(weights).sum(0), _LEAST_NOISE_SHARE) / np.maximum(1 - num_nodes / divisors, 0.5)
    return InitialFactors(weights * np.sqrt(variances), noise * variances, np.where(known, counts, 0))
