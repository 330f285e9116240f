"""Between the sweeps over a table with sites: new noise variances, and new sites for the censored cells.

With a variance v in a cell, its precision is τ = 1 / (σ² + v). The weights' eigenbases then depend on σ², which is
held during a sweep, and moved here.
"""

from dataclasses import replace

import numpy as np

from mogp.inference.shared.noise_scale import NoiseScale
from mogp.inference.shared.observations import Observations
from mogp.inference.sparse import reduction
from mogp.inference.sparse.regressions import Regressions
from mogp.inference.sparse.weights import WeightUpdate
from mogp.linalg import ops
from mogp.posteriors.base import chunks
from mogp.posteriors.moments import Moments
from mogp.posteriors.nodes import row_roots
from mogp.posteriors.weights import WeightPosterior

_NOISE_STEPS = 4
_MOST_LEVERAGE = 0.999


def _signal(weights: WeightUpdate, nodes: Moments) -> np.ndarray:
    """[4, N, P]: the mean of W f̂, and its variance from the nodes, the weights' coefficients and their residual."""
    prior, X, (mean, covariance) = weights.features.prior, weights.data.X, map(np.asarray, nodes)
    q = WeightPosterior.of(prior, Regressions.factors(weights))
    parts = np.empty((4, len(X), len(q.means)))
    for rows in chunks(len(X), prior.num_functions * max(q.means.shape)):
        roots = row_roots(covariance[rows]) if mean.shape[1] else covariance[rows]
        signal = q.mix(X[rows], mean[rows], roots)
        parts[:3, rows] = signal.mean, ops.dot(signal.loadings, signal.loadings, 1), signal.diagonal
    second = Moments(mean, covariance).padded(prior.num_functions).second()
    parts[3] = np.outer(reduction.residual_variance(weights.features, second), q.scales)
    parts[2] -= parts[3]
    return parts


def _noise_step(noise_scale: NoiseScale, variances: np.ndarray, squares: np.ndarray, left: np.ndarray) -> NoiseScale:
    """MacKay's step, σ² ← σ² Σ τ² e² / Σ τ (1 - h), for expected squared errors e² and the shares 1 - h `left`."""
    noise = noise_scale.noise
    for _ in range(_NOISE_STEPS):
        shares = noise / (noise + variances)
        errors, counts = ops.dot(shares * shares, squares, 0), ops.dot(shares, left, 0)
        noise = noise_scale.noise_for(errors, counts)
    return replace(noise_scale, noise=noise)


def reweighed(
    data: Observations, weights: WeightUpdate, nodes: Moments, noise_scale: NoiseScale
) -> tuple[Observations, NoiseScale]:
    assert data.sites is not None
    mean, of_nodes, of_weights, residual = _signal(weights, nodes)
    errors, noise = (data.Y - mean) * data.mask, noise_scale.noise + data.sites.variances
    by_nodes, by_weights = (np.clip(part / noise, 0.0, _MOST_LEVERAGE) for part in (of_nodes, of_weights))
    squares = (errors**2 + of_nodes + residual) * data.mask
    moved = _noise_step(noise_scale, data.sites.variances, squares, (1 - by_weights) * data.mask)
    # Left out, a cell gives each factor of q back the variance that it took from it.
    inflation = 1 + by_nodes / (1 - by_nodes) + by_weights / (1 - by_weights)
    return data.refined(errors * inflation, noise * inflation + moved.noise - noise_scale.noise), moved
