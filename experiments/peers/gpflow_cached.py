"""GPflow's quickest way to predict: its cached posterior, on chunks of rows, answering in the user's units."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from experiments.peers.gpflow_parts import NO_AUTOGRAPH
from experiments.peers.peer import GaussianPrediction


class CachedPosterior:
    """Of a fitted GPflow peer. If `compiled`, by XLA, which traces it once for each size of chunk.

    Call it within the peer's configuration.
    """

    def __init__(self, peer: Any, chunk_rows: int, compiled: bool) -> None:
        self._peer, self._chunk_rows = peer, chunk_rows
        self._centre, self._scale = (own.astype(float) for own in peer._outputs)
        with peer._configured():
            self._posterior = peer._model.posterior()
        self._moments = tf.function(self._in_units, jit_compile=True, **NO_AUTOGRAPH) if compiled else self._in_units

    def _in_units(self, X: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        moments = self._peer._model.likelihood.predict_mean_and_var(X, *self._posterior.predict_f(X))
        mean, variance = (tf.cast(tf.reshape(own, [-1, len(self._scale)]), tf.float64) for own in moments)
        return mean * self._scale + self._centre, variance * self._scale**2

    def _at(self, X: np.ndarray) -> GaussianPrediction:
        X = ((X - self._peer._inputs[0]) / self._peer._inputs[1]).astype(self._peer.precision)
        moments = self._moments(self._peer._cells(X) if hasattr(self._peer, "_cells") else X)
        return GaussianPrediction(*map(np.asarray, moments))

    def __call__(self, X: np.ndarray) -> GaussianPrediction:
        if len(X) <= self._chunk_rows:
            return self._at(X)
        mean, variance = np.empty((2, len(X), len(self._scale)))

        def fill(first: int) -> None:
            rows = slice(first, first + self._chunk_rows)
            mean[rows], variance[rows] = self._at(X[rows])

        fill(0)
        with ThreadPoolExecutor(int(os.environ.get("OMP_NUM_THREADS", os.cpu_count()))) as pool:  # overlaps the copies
            list(pool.map(fill, range(self._chunk_rows, len(X), self._chunk_rows)))
        return GaussianPrediction(mean, variance)
