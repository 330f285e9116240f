"""Gibbs sampling of the process in `wishart_draws`, on standardised returns [T, P] with NaN in the gaps.

Given the nodes, each asset's weights are a linear regression. Given the nodes and residuals r, log r² is a log level
plus the log of a χ², which a mixture of Gaussians stands in for (Kim, Shephard and Chib, 1998), so the levels are
Gaussian with a tridiagonal precision. A sweep costs O(T P Q M²).
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cho_solve_banded, cholesky_banded, solve_banded

from mogp.volatility.forecaster import Recorder
from mogp.volatility.start import factor_analysis
from mogp.volatility.wishart_draws import KnotFeatures, WishartDraws, covariances

LOG_CHI_SQUARE = np.array(  # the components' shares, means and variances
    [
        [0.00730, 0.10556, 0.00002, 0.04395, 0.34001, 0.24566, 0.25750],
        [-11.40039, -5.24321, -9.83726, 1.50746, -0.65098, 0.52478, -2.35859],
        [5.79596, 2.61369, 5.17950, 0.16735, 0.64009, 0.34023, 1.26261],
    ]
)
_LEAST_SQUARE = 1e-6  # or an asset that the nodes explain would lose all its noise
_MEAN_PRIOR = (-1.0, 2.0)  # the mean and deviation of a noise's mean log level
_AMPLITUDE_PRIOR = (2.0, 0.1)  # the shape and scale of an inverse gamma
# The medians of a process's variance and its lengthscale in rows. Their logs have a prior deviation of 1.
_SHARED, _SPECIFIC, _DAY = (0.3, 40.0), (0.3, 40.0), (0.1, 0.0)
_MOST_KEPT = 200


@dataclass
class MarkovLevels:
    """K Matérn-1/2 processes [T, K] with one variance and lengthscale. A lengthscale of 0 makes them white."""

    prior: tuple[float, float]
    values: np.ndarray
    variance: float
    memory: float

    def _posterior(
        self, at: np.ndarray, targets: np.ndarray, precisions: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """At log offsets from the prior's medians: the log posterior without the values, and their mean and root."""
        (T, K), (variance, memory) = targets.shape, self._hyperparameters(at)
        innovation = variance * (1 - memory**2)
        bands = np.empty((2, K, T))
        bands[0], bands[1] = -memory / innovation, (1 + memory**2) / innovation
        bands[0, :, 0], bands[1, :, [0, -1]] = 0.0, 1 / innovation
        bands[1] += precisions.T
        root, linear = cholesky_banded(bands.reshape(2, -1), check_finite=False), (targets * precisions).T.ravel()
        mean = cho_solve_banded((root, False), linear, check_finite=False)
        log_determinants = K * (np.log(variance) + (T - 1) * np.log(innovation)) + 2 * np.log(root[1]).sum()
        return 0.5 * (linear @ mean - log_determinants - at @ at), mean, root

    def _hyperparameters(self, at: np.ndarray) -> tuple[float, float]:
        variance, lengthscale = self.prior * np.exp(at)
        return variance, np.exp(-1 / lengthscale) if lengthscale else 0.0

    def draw(self, targets: np.ndarray, precisions: np.ndarray, rng: np.random.Generator) -> None:
        """Given Gaussian observations of the values: a Metropolis step on the hyperparameters, and then the values."""
        stretch = -1 / np.log(self.memory) / self.prior[1] if self.prior[1] else 1.0
        here = np.log([self.variance / self.prior[0], stretch])
        there = here + rng.normal(size=2) * rng.choice([0.1, 0.4])
        old, new = (self._posterior(at, targets, precisions) for at in (here, there))
        at, (_, mean, root) = (there, new) if np.log(rng.random()) < new[0] - old[0] else (here, old)
        self.variance, self.memory = self._hyperparameters(at)
        values = mean + solve_banded((0, 1), root, rng.normal(size=len(mean)), check_finite=False)
        self.values = values.reshape(targets.shape[::-1]).T


def _gaussian(precisions: np.ndarray, linear: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draws [..., K] from N(Λ⁻¹ b, Λ⁻¹)."""
    noise = np.linalg.cholesky(precisions) @ rng.normal(size=(*linear.shape, 1))
    return np.linalg.solve(precisions, linear[..., None] + noise)[..., 0]


class WishartChain:
    def __init__(
        self, X: np.ndarray, returns: np.ndarray, start: WishartDraws, moves: bool, rng: np.random.Generator
    ) -> None:
        """From the last draw of `start`. The levels move only if `moves`; X is then the rows' numbers."""
        self.rng, self.start, self.X, self.moves = rng, start, X, moves
        self.seen, self.y = ~np.isnan(returns), np.nan_to_num(returns)
        self.features = start.features(X)[0]
        self.products = (self.features[:, :, None] * self.features[:, None]).reshape(len(X), -1)
        self.coefficients, self.amplitudes = start.coefficients[-1].copy(), start.amplitudes.copy()
        self.weights, self.means = (self.features @ self.coefficients).swapaxes(0, 1), start.means[-1].copy()
        last = replace(start, processes=start.processes[-1:])
        processes = last.processes_at(X, self.rng)[:, 0]
        self.shared, self.specific = (
            MarkovLevels(prior, values, start.variances[k] or prior[0], start.memories[k] or np.exp(-1 / prior[1]))
            for k, (prior, values) in enumerate(((_SHARED, processes[:, :1]), (_SPECIFIC, processes[:, 1:])))
        )
        self.day = MarkovLevels(_DAY, np.zeros((len(X), 1)), start.day_variance or _DAY[0], 0.0)

    @property
    def levels(self) -> np.ndarray:
        return self.means + self.shared.values + self.specific.values + self.day.values

    def sweep(self) -> None:
        Q, precisions = len(self.amplitudes), np.exp(-self.levels)
        noise = precisions[:, Q:] * self.seen
        weighted = self.weights * noise[:, None]
        prior = precisions[:, :Q, None] * np.eye(Q)
        linear = (weighted @ self.y[..., None])[..., 0]
        nodes = _gaussian(weighted @ self.weights.swapaxes(1, 2) + prior, linear, self.rng)
        residuals = self.y - (nodes[:, None] @ self.weights)[:, 0]
        for q, node in enumerate(nodes.T[..., None]):
            residuals += node * self.weights[:, q]
            self._draw_weights(q, noise * node**2, noise * node * residuals)
            residuals -= node * self.weights[:, q]
        self._draw_levels(np.log(np.hstack([nodes, residuals]) ** 2 + _LEAST_SQUARE))

    def _draw_weights(self, q: int, precisions: np.ndarray, linear: np.ndarray) -> None:
        size, (shape, scale) = self.features.shape[1], _AMPLITUDE_PRIOR
        prior = np.diag(np.append(len(self.amplitudes), np.full(size - 1, 1 / self.amplitudes[q])))
        posterior = (precisions.T @ self.products).reshape(-1, size, size) + prior
        drawn = _gaussian(posterior, linear.T @ self.features, self.rng).T
        self.coefficients[q], self.weights[:, q] = drawn, self.features @ drawn
        self.amplitudes[q] = (scale + np.square(drawn[1:]).sum() / 2) / self.rng.gamma(shape + drawn[1:].size / 2)

    def _draw_levels(self, log_squares: np.ndarray) -> None:
        Q, (shares, means, variances) = len(self.amplitudes), LOG_CHI_SQUARE[..., None, None]
        errors = np.clip(log_squares - self.levels, -30.0, 6.0)  # beyond, only the widest component would be left
        chances = np.cumsum(shares / np.sqrt(variances) * np.exp(-0.5 * (errors - means) ** 2 / variances), 0)
        chosen = (chances < chances[-1] * self.rng.random(errors.shape)).sum(0)
        targets, precisions = log_squares - means.ravel()[chosen], 1 / variances.ravel()[chosen]
        precisions[:, Q:] *= self.seen

        totals, (centre, deviation) = precisions.sum(0) + _MEAN_PRIOR[1] ** -2, _MEAN_PRIOR
        linear = (precisions * (targets - self.levels + self.means)).sum(0) + centre / deviation**2
        drawn = linear / totals + self.rng.normal(size=len(totals)) / np.sqrt(totals)
        self.means[Q:] = drawn[Q:]  # the nodes' stay, since the weights scale them
        totals = precisions.sum(1, keepdims=True)
        for common in (self.shared, self.day) if self.moves else (self.day,):
            rest = (precisions * (targets - self.levels)).sum(1, keepdims=True) / totals
            common.draw(rest + common.values, totals, self.rng)
        if self.moves:
            self.specific.draw(targets - self.levels + self.specific.values, precisions, self.rng)

    def log_score(self) -> float:
        """Of the returns given this draw, per cell."""
        core = covariances(self.weights, self.levels).ignoring(self.seen)
        total = np.square(core.whiten(self.y)).sum() + core.log_determinant().sum()
        return float(-0.5 * (total / self.seen.sum() + np.log(2 * np.pi)))

    def run(self, num_warm_up: int, num_draws: int, record: Recorder | None = None) -> WishartDraws:
        kept, every = [], -(-num_draws // _MOST_KEPT)
        for sweep in range(-num_warm_up, num_draws):
            self.sweep()
            if record and sweep % 20 == 0:
                record({"log_score": self.log_score()})
            if sweep >= 0 and sweep % every == 0:
                processes = np.hstack([self.shared.values, self.specific.values], dtype=np.float32)
                processes = processes if self.moves else processes[:1]
                settings = [[part.variance, part.memory] for part in (self.shared, self.specific, self.day)]
                kept.append((self.coefficients.copy(), self.amplitudes.copy(), self.means.copy(), processes, settings))
        coefficients, amplitudes, means, processes, hyperparameters = map(np.array, zip(*kept, strict=True))
        medians = np.median(hyperparameters, 0)
        variances, memories = np.repeat(medians[:2] * self.moves, [1, means.shape[1]], 0).T
        first, day = int(self.X[0, 0]) * self.moves, float(medians[2, 0])
        return WishartDraws(
            self.start.features, coefficients, amplitudes.mean(0), means, processes, first, variances, memories, day
        )


def constant_start(features: KnotFeatures, returns: np.ndarray, num_nodes: int) -> WishartDraws:
    """One draw, from a factor analysis."""
    P = returns.shape[1]
    weights, noise, _ = factor_analysis(returns, min(num_nodes, P))
    coefficients, J = np.zeros((1, num_nodes, 1 + len(features.knots), P)), num_nodes + P
    coefficients[0, : len(weights), 0] = weights
    means, amplitudes = np.append(np.zeros(num_nodes), np.log(noise))[None], np.full(num_nodes, _AMPLITUDE_PRIOR[1])
    still = np.zeros(1 + J)
    return WishartDraws(features, coefficients, amplitudes, means, still[None, None], 0, still, still, 0.0)
