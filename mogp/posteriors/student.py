"""Student-t noise on top of a low-rank Gaussian, as a scale mixture: Gaussian with the variance s² / λ, λ Gamma."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy.special import gammainccinv, gammaincinv, softmax

from mogp.linalg.batched import inverse_root, tensor
from mogp.linalg.low_rank import LowRank
from mogp.linalg.ops import Array, add_diagonal

_NEGLECTED = 1e-6  # of λ's distribution, at each end
_PARTICLES = 16
_FROM_PRIOR = 4  # of the particles, for when the cells disagree about which of them is the outlier
_REWEIGHTINGS = 6


class StudentNoise(NamedTuple):
    squared_scale: np.ndarray  # s² [P]
    freedom: float

    @property
    def variance(self) -> np.ndarray:
        return self.squared_scale * self.freedom / (self.freedom - 2)

    def grid(self, reach: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Values of 1 / λ and their weights: the trapezoid rule in log λ, good for squared errors up to reach · s²."""
        half = self.freedom / 2
        low = np.log(gammaincinv(half, _NEGLECTED) / (half + reach / 2))
        log_precisions = np.arange(np.log(gammainccinv(half, _NEGLECTED) / half), low, -1.1 / np.sqrt(half + 0.5))
        return np.exp(-log_precisions), softmax(half * (log_precisions - np.exp(log_precisions)))

    def _terms(self, errors: tf.Tensor, diagonal: tf.Tensor) -> tuple[np.ndarray, tf.Tensor]:
        """The grid, and the log density of each error together with each of its points [..., P, L]."""
        squares = tf.square(errors)
        factors, weights = self.grid(float(tf.reduce_max(squares / self.squared_scale)))
        variances = diagonal[..., None] + self.squared_scale[..., None] * factors
        log_densities = -0.5 * (squares[..., None] / variances + tf.math.log(2 * np.pi * variances))
        return factors, log_densities + np.log(weights + 1e-300)

    def log_density(self, errors: Array, variance: Array) -> np.ndarray:
        """Of each error [..., P], as the sum of this noise and a Gaussian."""
        return tf.reduce_logsumexp(self._terms(tensor(errors), tensor(variance))[1], -1).numpy()

    def _particles(self, gaussian: LowRank, errors: tf.Tensor, seen: np.ndarray, rng: np.random.Generator) -> tuple:
        """z [N, S, K] near its robust estimate, found by reweighted least squares, and log p(z) / q(z) [N, S]."""
        N, K, _ = gaussian.loadings.shape
        if not K:
            return tensor(np.zeros((N, 1, 0))), 0.0
        residuals, nu = errors, self.freedom
        for _ in range(_REWEIGHTINGS):
            variances = gaussian.diagonal + (nu * self.squared_scale + tf.square(residuals)) / (nu + 1)
            weighted = gaussian.loadings * (seen / variances)[:, None]
            information = tf.matmul(weighted, gaussian.loadings, transpose_b=True)
            root, _ = inverse_root(add_diagonal(information, 1.0))
            centre = tf.matmul(errors[:, None], tf.matmul(root, weighted), transpose_b=True) @ root
            residuals = errors - (centre @ gaussian.loadings)[:, 0]
        precision = add_diagonal(information * ((nu + 1) / (nu + 3)), 1.0)  # reweighting overstates the curvature
        root, log_determinant = inverse_root(precision)
        broad, near = np.split(rng.standard_normal((N, _PARTICLES, K)), [_FROM_PRIOR], 1)
        z = tf.concat([broad, centre + tensor(near) @ root], 1)
        distances = tf.reduce_sum(((z - centre) @ precision) * (z - centre) - tf.square(z), 2)
        share = _FROM_PRIOR / _PARTICLES
        return z, -np.logaddexp(np.log(share), np.log1p(-share) + 0.5 * (log_determinant[:, None] - distances))

    def explain(self, gaussian: LowRank, Y: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The joint log density [N] of the cells of Y that are not NaN, and a draw of their noise variances [N, P].

        Given z the cells are independent, so z is integrated by importance sampling. The density is unbiased, and
        weighing the drawn variances by it gives their posterior.
        """
        seen = ~np.isnan(Y)
        errors = tf.where(seen, tensor(Y) - gaussian.mean, 0.0)
        z, log_ratios = self._particles(gaussian, errors, seen * 1.0, rng)
        residuals = (errors[:, None] - z @ gaussian.loadings) * (seen[:, None] * 1.0)
        by_cell = [self.log_density(particle, gaussian.diagonal) for particle in tf.unstack(residuals, axis=1)]
        log_weights = np.stack([(particle * seen).sum(1) for particle in by_cell], 1) + log_ratios
        chosen = np.argmax(log_weights + rng.gumbel(size=log_weights.shape), 1)
        factors, terms = self._terms(tf.gather(residuals, chosen, batch_dims=1), gaussian.diagonal)
        variances = self.squared_scale * factors[np.argmax(terms.numpy() + rng.gumbel(size=terms.shape), 2)]
        log_density = np.logaddexp.reduce(log_weights, 1) - np.log(log_weights.shape[1])
        return np.where(seen.any(1), log_density, 0.0), variances
