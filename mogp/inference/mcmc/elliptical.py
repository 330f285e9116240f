"""Elliptical slice sampling (Murray, Adams and MacKay 2010).

TensorFlow Probability's kernel accepts NaN likelihoods and shrinks without limit, and neither can be changed from
outside it.
"""

from collections.abc import Callable

import numpy as np

MOST_SHRINKS = 60  # each halves the bracket on average, so by then a proposal is within rounding of the start


def elliptical_slice(
    log_likelihood: Callable[[np.ndarray], np.ndarray], z: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """One step that leaves N(z; 0, I) exp(log_likelihood(z)) invariant, for each vector z [..., K] of a batch.

    Also where the cap on shrinking was hit [...], and z is unchanged.
    """
    other, batch = rng.standard_normal(z.shape), z.shape[:-1]
    level, angle = log_likelihood(z) + np.log(rng.random(batch)), 2 * np.pi * rng.random(batch)
    low, high = angle - 2 * np.pi, angle
    for _ in range(MOST_SHRINKS):
        proposal = z * np.cos(angle)[..., None] + other * np.sin(angle)[..., None]
        value = log_likelihood(proposal)
        if (found := np.isfinite(value) & (value > level)).all():
            break
        low, high = np.where(angle < 0, angle, low), np.where(angle < 0, high, angle)
        angle = np.where(found, angle, rng.uniform(low, high))
    return np.where(found[..., None], proposal, z), ~found
