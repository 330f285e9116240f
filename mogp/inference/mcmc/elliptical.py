"""Elliptical slice sampling (Murray, Adams and MacKay 2010).

TensorFlow Probability's kernel accepts NaN likelihoods and shrinks without limit, and neither can be changed from
outside it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from mogp.inference.mcmc.seeds import Seeds

MOST_SHRINKS = 60  # each halves the bracket on average, so by then a proposal is within rounding of the start


class SliceStep(NamedTuple):
    position: tf.Tensor  # [..., K]
    capped: tf.Tensor  # [...], true where no point was found and the position is unchanged


def elliptical_slice(
    log_likelihood: Callable[[tf.Tensor], tf.Tensor], z: tf.Tensor, seed: tf.Tensor, most_shrinks: int = MOST_SHRINKS
) -> SliceStep:
    """One step that leaves N(z; 0, I) exp(log_likelihood(z)) invariant, for each vector z [..., K] of a batch.

    The leading axes, such as chains and outputs, are independent problems: `log_likelihood` maps [..., K] to [...].
    It is evaluated afresh at z, because a value kept from the last step is stale inside a Gibbs sweep.
    """
    seeds, batch = Seeds(seed), z.shape[:-1]
    other, loop_seed = seeds.normal(z.shape), seeds.next()
    level = log_likelihood(z) + tf.math.log(seeds.uniform(batch))

    def at(angle: tf.Tensor) -> tf.Tensor:
        return z * tf.cos(angle)[..., None] + other * tf.sin(angle)[..., None]

    def shrink(step: tf.Tensor, found: tf.Tensor, angle: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> tuple:
        value = log_likelihood(at(angle))
        found |= tf.math.is_finite(value) & (value > level)
        low, high = tf.where(angle < 0, angle, low), tf.where(angle < 0, high, angle)
        following = low + (high - low) * Seeds(tf.random.fold_in(loop_seed, step, "philox")).uniform(batch)
        return step + 1, found, tf.where(found, angle, following), low, high

    first = 2 * np.pi * seeds.uniform(batch)
    _, found, angle, _, _ = tf.while_loop(
        lambda step, found, *_: (step <= most_shrinks) & ~tf.reduce_all(found),
        shrink,
        (tf.constant(0), tf.zeros(batch, tf.bool), first, first - 2 * np.pi, first),
    )
    return SliceStep(tf.where(found[..., None], at(angle), z), ~found)
