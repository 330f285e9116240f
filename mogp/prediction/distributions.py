"""Predictions as TensorFlow Probability distributions: a batch of rows, each joint over its outputs."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from mogp.linalg.low_rank import LowRank
from mogp.prediction.covariances import allocate
from mogp.prediction.mixture_predictive import Atom, MixturePredictive
from mogp.prediction.results import Results
from mogp.prediction.scaling import Scaling

tfd = tfp.distributions
Moments = Callable[[], tuple[np.ndarray, np.ndarray]]  # gives the means and variances [N, P]
_LOG_DENSITY_AT_ZERO = -0.5 * np.log(2 * np.pi)


class Outputs(tfp.distributions.Distribution):
    """`base`, exponentiated in the `logged` outputs, and fixed in the cells of `given` that are not NaN.

    There `base` must be standard normal and independent of the rest. Those cells add nothing to densities.
    """

    def __init__(self, base: Any, logged: np.ndarray, given: np.ndarray, moments: Moments) -> None:
        parameters = dict(locals())
        self._base, self._logged, self._given, self._moments = base, logged, given, moments
        self._is_given = ~np.isnan(given)
        super().__init__(tf.float64, base.reparameterization_type, False, True, parameters, name="Outputs")

    def _batch_shape(self) -> tf.TensorShape:
        return self._base.batch_shape

    def _event_shape(self) -> tf.TensorShape:
        return self._base.event_shape

    def _sample_n(self, n: Any, seed: Any = None) -> tf.Tensor:
        drawn = self._base.sample(n, seed)
        return tf.where(self._is_given, self._given, tf.where(self._logged, tf.exp(drawn), drawn))

    def _log_prob(self, value: tf.Tensor) -> tf.Tensor:
        is_logged = self._logged & ~self._is_given
        impossible = is_logged & (value <= 0)
        logs = tf.math.log(tf.where(is_logged & ~impossible, value, 1.0))
        within = self._base.log_prob(tf.where(is_logged | self._is_given, logs, value))
        by_cell = tf.where(impossible, tf.constant(np.inf, tf.float64), logs + self._is_given * _LOG_DENSITY_AT_ZERO)
        return within - tf.reduce_sum(by_cell, list(range(-self.event_shape.rank, 0)))

    def _mean(self) -> tf.Tensor:
        return tf.constant(self._moments()[0].reshape(self._given.shape))

    def _variance(self) -> tf.Tensor:
        return tf.constant(self._moments()[1].reshape(self._given.shape))


def _gaussians(standard: LowRank, scaling: Scaling, is_given: np.ndarray, is_vector: bool) -> Any:
    """In the units of the outputs or their logarithms, and standard normal where `is_given`. Any batch axes."""
    mean = np.where(is_given, 0.0, standard.mean * scaling.scale + scaling.centre)
    diagonal = np.where(is_given, 1.0, standard.diagonal * scaling.scale**2)
    loadings = np.swapaxes(standard.loadings, -1, -2) * (scaling.scale * ~is_given)[..., None]
    if is_vector:
        return tfd.Normal(mean[..., 0], np.sqrt(diagonal + np.square(loadings).sum(-1))[..., 0])
    if not loadings.shape[-1]:
        return tfd.MultivariateNormalDiag(mean, np.sqrt(diagonal))
    return tfd.MultivariateNormalDiagPlusLowRankCovariance(mean, diagonal, loadings)


def _atoms(predictive: Any) -> tuple[int, Iterator[Atom]]:
    """The number of components, and each one at each chunk of rows."""
    if isinstance(predictive, MixturePredictive):
        return len(predictive.posterior.draws), predictive.atoms(slice(0, len(predictive.X)))
    return 1, (Atom(0, rows, np.zeros(1), predictive.at(rows).on_host(), None) for rows in predictive.chunks())


def convert(results: Results, is_vector: bool) -> Any:
    """One of TFP's own classes, unless outputs are logged or cells are given."""
    scaling, given = results.scaling, np.full(results.shape, np.nan) if results.given is None else results.given
    if scaling.kinds:
        raise ValueError("TFP has no distribution for output_kinds. Use this prediction's own sample and log_density.")
    (N, P), (S, atoms), is_given = given.shape, _atoms(results.predictive), ~np.isnan(given)
    log_weights, stacked = np.empty((N, S)), np.empty(0)
    for draw, rows, log_weight, gaussian, tails in atoms:
        if tails:
            raise ValueError(
                "TFP has no distribution for a Gaussian plus Student-t noise. Convert the signal, with noise=False, "
                "or use this prediction's own sample and log_density."
            )
        mean, loadings, diagonal = scaling.widen_rows(gaussian).floored()
        if not stacked.size:
            stacked = allocate((N, S, loadings.shape[1] + 2, P), "A distribution", "Convert fewer rows at a time.")
        stacked[rows, draw, 0], stacked[rows, draw, 1], stacked[rows, draw, 2:] = mean, diagonal, loadings
        log_weights[rows, draw] = log_weight
    parts, mask = (stacked[:, 0], is_given) if S == 1 else (stacked, is_given[:, None])
    base = _gaussians(LowRank(parts[..., 0, :], parts[..., 2:, :], parts[..., 1, :]), scaling, mask, is_vector)
    if S > 1:
        base = tfd.MixtureSameFamily(tfd.Categorical(log_weights), base)
    if not (scaling.logged.any() or is_given.any()):
        return base
    return Outputs(base, scaling.logged, given[:, 0] if is_vector else given, results.moments)
