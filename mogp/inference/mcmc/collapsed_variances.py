"""Each output's noise variance and signal scale on a short table, and their pools, given K's spectrum."""

from math import exp, lgamma, log

import numpy as np

from mogp.inference.mcmc import metropolis

_POOL_STEPS = 2
_STEP_SIZE = 2.4  # in standard deviations: the best for a walk in one dimension


def draw_variances(
    eigenvalues: np.ndarray, squares: np.ndarray, log_ratios: np.ndarray, pools: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """log σ² and log s [P], from log(s / σ²) and the squares of the table in K's eigenbasis [N, P].

    Given that ratio σ² is inverse Gamma, so the ratio walks with σ² integrated out.
    """
    (N, P), (centre, noise_strength, scale_strength) = squares.shape, np.exp(pools)
    shape = 0.5 * (N + noise_strength + scale_strength)

    def assess(log_ratios: np.ndarray) -> np.ndarray:
        ratios = np.exp(log_ratios)
        inflation = np.multiply.outer(eigenvalues, ratios) + 1.0
        rate = 0.5 * ((squares / inflation).sum(0) + noise_strength * centre + scale_strength / ratios)
        value = -0.5 * (np.log(inflation).sum(0) + scale_strength * log_ratios) - shape * np.log(rate)
        return np.stack([value, log_ratios, rate])

    size = _STEP_SIZE * np.sqrt(2 / (0.5 * N + noise_strength) + 2 / (0.5 * N + scale_strength))
    current = assess(log_ratios)
    trial = assess(log_ratios + size * rng.standard_normal(P))
    current = np.where(np.log(rng.random(P)) < trial[0] - current[0], trial, current)
    noise = np.log(current[2] / rng.standard_gamma(shape, P))
    return noise, noise + current[1]


def draw_pools(
    noise: np.ndarray, scale: np.ndarray, pools: np.ndarray, anchor: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Walks each of the pools' three logs in turn, on the sufficient statistics of log σ² and log s."""
    P, means = len(noise), [(logs.mean(), np.exp(-logs).mean()) for logs in (noise, scale)]

    def log_density(pools: np.ndarray) -> float:
        total = 0.0
        for centre, half, (logs, inverses) in zip((pools[0], 0.0), 0.5 * np.exp(pools[1:]), means, strict=True):
            total += half * (log(half) + centre - logs - exp(centre) * inverses) - lgamma(half)
        return P * total + metropolis.anchor_log_prior(pools - anchor)

    current = log_density(pools)
    for k in _POOL_STEPS * [0, 1, 2]:
        trial, information = pools.copy(), 0.5 * P * (1.0 if k else exp(pools[1])) + metropolis.ANCHOR_SD**-2
        trial[k] += _STEP_SIZE * rng.standard_normal() / information**0.5
        if log(rng.random()) < (value := log_density(trial)) - current:
            pools, current = trial, value
    return pools
