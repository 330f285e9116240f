"""A small table's weights as the sampler sees them: their features, their conditional, and their coordinates."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from mogp.inducing.basis import JITTER
from mogp.inducing.prior import Prior
from mogp.inference.dense.elbo import WeightMoments
from mogp.inference.mcmc.rotation import Rotated
from mogp.kernels.stacks import Grams

_MOST_COEFFICIENTS = 160  # of varying weights, for them to move along trajectories too


class WeightFeatures(NamedTuple):
    """W_j = values · (amplitudes ∘ v)[columns of node j], plus the Nyström residual if its weights vary."""

    parameters: np.ndarray
    log_prior: float
    of_node: np.ndarray  # [Q, R], one in its columns
    is_constant: np.ndarray  # [R]
    amplitudes: np.ndarray  # [R]
    values: np.ndarray  # [N, R], or [1, R] if no weight varies
    residuals: dict[tuple[int, int], np.ndarray]  # its covariance [1, N, N], under the key (j, j)

    def moments(self, v: np.ndarray) -> WeightMoments:
        return WeightMoments((v * self.amplitudes * self.of_node[:, None]) @ self.values.T, self.residuals)


class WeightPrior:
    """Weights that vary all share one kernel."""

    def __init__(self, prior: Prior, X: np.ndarray) -> None:
        self._prior, self._terms = prior, np.repeat(np.arange(len(prior.terms)), prior.sizes)
        functions = np.array([term.function for term in prior.terms]) == np.arange(prior.num_functions)[:, None]
        varies = np.array([term.basis is not None for term in prior.terms])
        self._layout, self._varying = (1.0 * functions[:, self._terms], ~varies[self._terms]), functions * varies
        self._grams = Grams([b.kernel for b in prior.bases], np.vstack([*(b.points for b in prior.bases), X]))

    def at(self, parameters: np.ndarray) -> WeightFeatures:
        count = len(self._prior.terms)
        variances, values, residuals = np.exp(parameters[:count]), np.ones((1, len(self._terms))), {}
        if self._prior.bases:
            (K,), M = self._grams(parameters[count:])[0], len(self._prior.bases[0].points)
            root = np.linalg.cholesky(K[:M, :M] + JITTER * K.diagonal()[:M].mean() * np.eye(M))
            features = solve_triangular(root, K[:M, M:], lower=True, check_finite=False).T
            values, residual = np.ones((len(features), len(self._terms))), K[None, M:, M:] - features @ features.T
            residuals = {(j, j): variances[t] * residual for j, t in zip(*np.nonzero(self._varying), strict=True)}
            values[:, ~self._layout[1]] = np.tile(features, self._varying.sum())
        log_prior, amplitudes = self._grams.log_prior(parameters[count:])[0], np.sqrt(variances)[self._terms]
        return WeightFeatures(parameters, log_prior, *self._layout, amplitudes, values, residuals)


class DenseWeightConditional:
    """Each output's coefficients given the nodes [Q, N], and the log density of their prior's parameters."""

    def __init__(self, features: WeightFeatures, Y: np.ndarray, precision: np.ndarray, nodes: np.ndarray) -> None:
        self.features, design = features, (nodes.T @ features.of_node) * features.values * features.amplitudes
        weighted = design.T @ precision
        self._root = np.linalg.cholesky(weighted @ design + np.eye(design.shape[1]))
        self._whitened = np.linalg.solve(self._root, weighted @ Y[..., None])
        self.value = 0.5 * np.square(self._whitened).sum() - np.log(self._root.diagonal(axis1=1, axis2=2)).sum()
        self.value += features.log_prior
        for (j, _), (residual,) in features.residuals.items():
            self.value -= 0.5 * nodes[j] @ (residual * precision.sum(0)) @ nodes[j]

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        whitened = self._whitened + rng.standard_normal(self._whitened.shape)
        return np.linalg.solve(self._root.transpose(0, 2, 1), whitened)[..., 0]


class WeightCoordinates(NamedTuple):
    """The constant parts, times their nodes' sizes, are `offsets`. The varying parts move only if they are few."""

    features: WeightFeatures
    units: np.ndarray  # the size of each constant part's node
    offsets: Rotated
    varying: np.ndarray  # amplitudes ∘ v [P, R - Q]

    @property
    def num_moved(self) -> int:
        return self.varying.size if self.varying.size <= _MOST_COEFFICIENTS else 0

    def coefficients(self) -> np.ndarray:
        """v [P, R]."""
        constant = self.features.is_constant
        joined = np.empty((len(self.varying), len(constant)))
        joined[:, constant], joined[:, ~constant] = self.offsets.matrix() / self.units, self.varying
        return joined / self.features.amplitudes

    def moved(self, step: np.ndarray) -> "WeightCoordinates":
        count = self.num_moved
        varying = self.varying + step[:count].reshape(self.varying.shape) if count else self.varying
        return WeightCoordinates(self.features, self.units, self.offsets.moved(step[count:]), varying)

    def gradient(self, by_coefficients: np.ndarray) -> np.ndarray:
        """From that by amplitudes ∘ v."""
        constant = self.features.is_constant
        by_offsets = self.offsets.gradient(by_coefficients[:, constant] / self.units)
        return np.append(by_coefficients[:, ~constant].ravel()[: self.num_moved], by_offsets)
