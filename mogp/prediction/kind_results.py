"""Results of a model with output kinds. Each output is a rising function of a Gaussian value, and so are its quantiles.

The signal of such an output is its expected value given the Gaussian's signal: a rate, or a probability.
"""

from functools import cached_property

import numpy as np
from scipy.special import ndtr

from mogp.posteriors.base import PASSES, chunks
from mogp.prediction.kinds import HERMITE
from mogp.prediction.results import Results


class KindResults(Results):
    @cached_property
    def _noise(self) -> np.ndarray:
        """[N, P]: the variance that a prediction of the signal leaves out of the kinds' Gaussian values."""
        if self.predictive.noise:
            return np.broadcast_to(0.0, self.shape)
        posterior, X = self.predictive.posterior, self.predictive.X
        noisy, signal = (posterior.chunked_marginals(X, noise).variance for noise in (True, False))
        return self.scaling.widen(np.maximum(noisy - signal, 0.0)) * self.scaling.scale**2 * self.scaling.has_kind

    def _in_units(self, values: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        if self.predictive.noise:
            return super()._in_units(values, rows)
        values[...] = self.scaling.moments(values, np.broadcast_to(self._noise[rows], values.shape))[0]
        return values

    def _moments(self, mean: np.ndarray, variance: np.ndarray, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = self.scaling.moments(mean, variance, None if self.predictive.noise else self._noise[rows])
        return mean, variance if self.given is None else variance * np.isnan(self.given[rows])

    def covariances(self, positions: np.ndarray) -> np.ndarray:
        """Given a factor that makes up their correlation, two Gaussian values are independent. It is integrated out."""
        unique, repeats = np.unique(positions, return_inverse=True)
        result, scaling, own = self._covariances(unique), self.scaling.columns(unique), np.arange(len(unique))
        centres, noise, (nodes, weights) = self._marginals()[0][:, None, unique], self._noise[:, None, unique], HERMITE
        for rows in chunks(len(result), PASSES * len(nodes) * len(unique) ** 2):
            variance = result[rows, own, own][:, None]
            correlation = result[rows] / np.sqrt(np.maximum(variance * variance.swapaxes(1, 2), 1e-300))
            shared = np.minimum(np.abs(correlation), 1.0) * variance
            loadings = np.sqrt(shared) * np.where(own[:, None] < own, np.sign(correlation), 1.0)
            moved = centres[rows] + nodes[:, None, None, None] * loadings
            given = scaling.moments(moved, np.broadcast_to(variance - shared + noise[rows], moved.shape))[0]
            given -= np.tensordot(weights, given, 1)
            result[rows] = np.tensordot(weights, given * given.swapaxes(2, 3), 1)
        result[:, own, own] = self.moments()[1][:, unique]
        if self.given is not None:
            unseen = np.isnan(self.given[:, unique])
            result *= unseen[:, :, None] & unseen[:, None]
        return result[:, repeats][:, :, repeats]

    def ranks(self, Y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """[N, P]: the chance of a lower value, plus a random share of that of an equal one. NaN without a kind.

        So they are uniform under a calibrated prediction, though many cells tie with its quantiles.
        """
        (mean, variance), result = self._marginals(), np.full(self.shape, np.nan)
        for kind in self.scaling.kinds:
            own = kind.positions
            lower, upper = ndtr((kind.bounds(Y[:, own].clip(0)) - mean[:, own]) / np.sqrt(variance[:, own]))
            result[:, own] = lower + rng.random(lower.shape) * (upper - lower)
        return result

    def log_density(self, Y: np.ndarray, joint: bool, errors: np.ndarray | None = None) -> np.ndarray:
        if not self.predictive.noise and not np.isnan(Y[:, self.scaling.has_kind]).all():
            raise ValueError("With output_kinds, noise=False predicts rates, which have no density. Set noise=True.")
        return super().log_density(Y, joint, errors)
