"""Metropolis steps on each output's noise variance and signal scale, and on the pools that they are drawn from."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from mogp.inference.mcmc import metropolis
from mogp.inference.mcmc.seeds import Seeds
from mogp.inference.mcmc.state import LogVariances
from mogp.inference.shared.noise_scale import NOISE_FLOOR
from mogp.linalg.batched import tensor

_STEPS = 3
_STEP_SIZE = 1.7  # in standard deviations: the best for a walk in two dimensions


def _pool_log_density(log_ratios: tf.Tensor, log_strength: tf.Tensor) -> tf.Tensor:
    """A `Pool`'s normalised density of log(variance / centre)."""
    half = 0.5 * tf.exp(log_strength)
    return half * (tf.math.log(half) - log_ratios - tf.exp(-log_ratios)) - tf.math.lgamma(half)


def _output_log_prior(log_variances: LogVariances) -> tf.Tensor:
    centre, noise_strength, scale_strength = tf.unstack(log_variances.pools)
    return _pool_log_density(log_variances.noise - centre, noise_strength) + _pool_log_density(
        log_variances.scale, scale_strength
    )


def _floor(log_variances: LogVariances) -> tf.Tensor:
    return tf.where(log_variances.noise < np.log(0.5 * NOISE_FLOOR), tensor(-np.inf), 0.0)


@dataclass(frozen=True)
class VarianceMoves:
    anchor: np.ndarray  # the variational fit's pools [3]
    pooled: bool  # otherwise every noise variance is the centre, and every scale is 1
    counts: np.ndarray  # of each output's cells [P]

    def common_log_prior(self, log_variances: LogVariances) -> tf.Tensor:
        """All that a shift of every noise variance changes."""
        offsets = (log_variances.pools - self.anchor) / metropolis.ANCHOR_SD
        return tf.reduce_sum(_floor(log_variances)) - 0.5 * tf.reduce_sum(tf.square(offsets))

    def __call__(
        self, log_variances: LogVariances, log_likelihood: Callable[[LogVariances], tf.Tensor], seeds: Seeds
    ) -> LogVariances:
        """`log_likelihood` gives each output's [P]."""
        return (
            self._move_pools(self._move_outputs(log_variances, log_likelihood, seeds), seeds)
            if self.pooled
            else log_variances
        )

    def _move_outputs(
        self, log_variances: LogVariances, log_likelihood: Callable[[LogVariances], tf.Tensor], seeds: Seeds
    ) -> LogVariances:
        # A variance measured by n values has a log whose variance is 2 / n. Noise and scale share an output's cells.
        sizes = _STEP_SIZE * tf.sqrt(2 / (0.5 * self.counts + tf.exp(log_variances.pools[1:, None])))
        current = log_likelihood(log_variances) + _output_log_prior(log_variances)
        for step in tf.unstack(sizes * seeds.normal([_STEPS, *sizes.shape])):
            trial = log_variances._replace(noise=log_variances.noise + step[0], scale=log_variances.scale + step[1])
            value = log_likelihood(trial) + _output_log_prior(trial) + _floor(trial)
            accepted = seeds.accepts(value - current)
            noise = tf.where(accepted, trial.noise, log_variances.noise)
            scale = tf.where(accepted, trial.scale, log_variances.scale)
            log_variances = log_variances._replace(noise=noise, scale=scale)
            current = tf.where(accepted, value, current)
        return log_variances

    def _move_pools(self, log_variances: LogVariances, seeds: Seeds) -> LogVariances:
        def log_density(logs: LogVariances) -> tf.Tensor:
            return tf.reduce_sum(_output_log_prior(logs)) + self.common_log_prior(logs)

        # The centre's step depends on the strength, so the two take turns to keep each proposal symmetric.
        for moved in ([1.0, 0.0, 0.0], [0.0, 1.0, 1.0]):
            information = tf.pad(tf.exp(log_variances.pools[1:2]), [[0, 2]], constant_values=1.0) * len(self.counts)
            step = _STEP_SIZE * tf.sqrt(2 / information) * seeds.normal([3]) * tensor(moved)
            trial = log_variances._replace(pools=log_variances.pools + step)
            accepted = seeds.accepts(log_density(trial) - log_density(log_variances))
            log_variances = log_variances._replace(pools=tf.where(accepted, trial.pools, log_variances.pools))
        return log_variances
