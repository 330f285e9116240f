"""The score-driven factor model: y_t = size_t ∘ (W_tᵀ σ_f,t ε + σ_y,t z), filtered one day at a time in O(P Q²).

A step takes the nodes' posterior given the weights, moves the weights along the new row's score at a Kalman gain, and
then moves the log levels by bounded scores. Leading axes are a batch of hyperparameters.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from mogp.volatility.dynamics import Dynamics
from mogp.volatility.matrices import Covariance, Factored, diagonal_of, times_matrix
from mogp.volatility.start import InitialFactors
from mogp.volatility.tails import Jumps, Tails

_LOG_SIZES, _LOG_NOISES = (-7.0, 14.0), (-9.0, 20.0)  # a peg would sink for ever
CLIP = 8.0  # standard deviations, beyond which a return says no more about the others
_CLEANING = 0.6  # times the noise bound: the squared residual beyond which it is taken for the asset's own jump
_PRIOR_COUNT = 10  # pseudo-observations: of assets in the common score, and of days in the weights' precision
_WEIGHT_SHRINKAGE = 0.7
_NEWCOMER_DAYS = 100
# A huge residual adds 1 to an asset's alarm. A bad tick's two stay within the limit; more mean a new regime.
_HUGE_SQUARE, _ALARM_MEMORY, _ALARM_LIMIT, _ALARM_GAIN = 25.0, 0.8, 2.0, 4.0


def _score(squares: np.ndarray, bound: Any) -> np.ndarray:
    """For the log variance of a Student-t with variance 1 and bound + 2 degrees of freedom."""
    return (bound + 2) - (bound + 3) * bound / (bound + squares)


def _bounded(values: np.ndarray, squares: np.ndarray, bound: Any) -> np.ndarray:
    return values * np.sqrt((bound + 3) / (bound + squares))


@dataclass(eq=False)
class Filter:
    dynamics: Dynamics
    weights: np.ndarray  # [..., 2, Q, P]: the slow and the fast part
    information: np.ndarray  # [..., Q]: the slow weights' precision
    size: np.ndarray  # [..., P]; this and the next four are log variances
    fast_noise: np.ndarray  # [..., P]
    slow_noise: np.ndarray  # [..., P]
    common: np.ndarray  # [..., 1]
    nodes: np.ndarray  # [..., Q]
    alarm: np.ndarray  # [..., P]
    counts: np.ndarray  # [P]: the returns seen so far

    @classmethod
    def at(cls, start: InitialFactors, dynamics: Dynamics) -> Self:
        (Q, P), batch = start.weights.shape, np.shape(dynamics.size_gain)[:-1]

        def zeros(*shape: int) -> np.ndarray:
            return np.zeros((*batch, *shape))

        weights = zeros(2, Q, P)
        weights[..., 0, :, :] = start.weights
        information = zeros(Q) + np.minimum(start.counts.max() + _PRIOR_COUNT, 1 / dynamics.weight_drift)
        levels = zeros(P), zeros(P), zeros(P) + np.log(start.noise), zeros(1), zeros(Q)
        return cls(dynamics, weights, information, *levels, zeros(P), start.counts * 1.0)

    def __post_init__(self) -> None:
        h, Q = self.dynamics, self.nodes.shape[-1]
        self._identity, is_market = np.eye(Q), np.arange(Q) == 0
        self._node_gains, self._leverages = np.where(is_market, h.market_gain, h.node_gain), is_market * h.leverage
        self._set_covariance()

    def _set_covariance(self) -> None:
        """Computes `core` and `scale`, the covariance of the next return."""
        self._node_deviations = np.exp(0.5 * self.nodes)[..., None]
        loadings = self.weights[..., 0, :, :] + self.weights[..., 1, :, :]
        loadings *= self._node_deviations
        noise = np.maximum(self.fast_noise + self.slow_noise + self.common, _LOG_NOISES[0])
        self.core, self.scale = Factored(loadings, np.exp(noise)), np.exp(0.5 * self.size)

    def step(self, returns: np.ndarray) -> None:
        """Take in one day's standardised returns [P], with NaN where there is none."""
        seen = returns == returns
        if seen.all():
            self._absorb(returns, self.core, None)
        elif seen.any():
            self._absorb(np.where(seen, returns, 0.0), self.core.ignoring(seen), seen)
        self.counts += seen
        if self.counts.min() < _NEWCOMER_DAYS:
            self._rebase(self.counts < min(self.counts.max(), _NEWCOMER_DAYS))
        self._set_covariance()

    def _rebase(self, late: np.ndarray) -> None:
        """A late listing's size has no known level to revert to, so what it learns goes into its lasting parts."""
        shift = self.size * late
        self.weights *= np.exp(0.5 * shift)[..., None, None, :]
        self.slow_noise, self.size = self.slow_noise + shift, self.size - shift

    def _absorb(self, returns: np.ndarray, core: Factored, seen: np.ndarray | None) -> None:
        h, (deviation, U, _, covariance) = self.dynamics, core.parts
        variance = core.variance() / core.noise
        x = returns / (self.scale * deviation)
        surprise = x * x / variance
        if surprise.max() > CLIP**2:
            x *= CLIP / np.sqrt(np.maximum(surprise, CLIP**2))
        gain, noise_share = core.gain
        residual = x - times_matrix(times_matrix(x, gain.swapaxes(-1, -2)), U)
        loo_errors = residual / noise_share  # of predicting each asset from the others
        squares, weights = residual * loo_errors, np.sqrt(noise_share) if seen is None else np.sqrt(noise_share) * seen
        noise_scores = (_score(squares, h.noise_bound) + h.noise_offset) * weights
        common = noise_scores.sum(-1, keepdims=True) / (weights.sum(-1, keepdims=True) + _PRIOR_COUNT)

        limit = _CLEANING * h.noise_bound * (1 + np.maximum(common, 0.0))
        x -= loo_errors * (1 - np.sqrt(limit / np.maximum(squares, limit)))
        mean = times_matrix(x, gain.swapaxes(-1, -2))
        residual = (x - times_matrix(mean, U)) * deviation

        explained = np.maximum(1 - diagonal_of(covariance), 1e-9)
        node_squares = mean * mean / explained
        node_scores = _score(node_squares, h.node_bound) * explained
        bounded = _bounded(mean, node_squares, h.node_bound)

        size_gain, noise_drift, size_scores = h.size_gain, h.noise_drift, _score(surprise, h.noise_bound)
        if self.counts.min() < _NEWCOMER_DAYS:  # little is known of a new listing, so it learns faster
            extra_gain = np.where(self.counts < _NEWCOMER_DAYS, 2 / (self.counts + 6), 0.0)
            size_gain, noise_drift = np.maximum(size_gain, extra_gain), np.maximum(noise_drift, 0.25 * extra_gain)
            residual *= np.maximum((self.counts.max() + 20) / (self.counts + 20) * (extra_gain > 0), 1.0).clip(max=6.0)
        self._move_weights(core, mean, mean * mean + 1 - explained, bounded, residual)

        size = self.size * (1 - h.size_decay) + np.log1p(size_gain * size_scores)
        size = np.minimum(np.maximum(size, _LOG_SIZES[0]), _LOG_SIZES[1])
        self.size = size if seen is None else np.where(seen, size, self.size)
        self.fast_noise = self.fast_noise * (1 - h.noise_decay) + h.noise_gain * (noise_scores - common * weights)
        alarm = _ALARM_MEMORY * self.alarm + np.minimum(squares / _HUGE_SQUARE, 1.0)
        self.alarm = np.minimum(alarm, _ALARM_LIMIT)
        slow_noise = self.slow_noise + noise_drift * noise_scores + _ALARM_GAIN * (alarm - self.alarm)
        self.slow_noise = np.minimum(np.maximum(slow_noise, _LOG_NOISES[0]), _LOG_NOISES[1])
        self.common = (
            self.common * (1 - h.common_decay) + h.common_gain * common + h.common_from_market * node_scores[..., :1]
        )
        self.nodes = (
            self.nodes * (1 - h.node_decay)
            + self._node_gains * node_scores
            + h.node_from_common * common
            - self._leverages * bounded
        )

    def _move_weights(
        self, core: Factored, mean: np.ndarray, second: np.ndarray, bounded: np.ndarray, residual: np.ndarray
    ) -> None:
        """The expected score f eᵀ - Cov(f) W at its Kalman gain, plus a mixing of W that moves E f fᵀ towards I."""
        h, covariance, deviations = self.dynamics, core.parts[3], self._node_deviations
        signal_to_noise = np.exp(self.nodes - self.common)
        self.information = self.information * (1 - h.weight_drift) + signal_to_noise * second
        gain = np.minimum(signal_to_noise / self.information, 0.2)
        score = np.concatenate([-_WEIGHT_SHRINKAGE * covariance, mean[..., None]], -1)
        excess = 0.5 * (bounded[..., None] * bounded[..., None, :] + covariance - self._identity)
        fast_gain = h.weight_gain * np.minimum(gain / h.weight_drift, 3.0)
        slow_mixing = h.slow_mixing + 0.3 / (self.counts.max() + _PRIOR_COUNT)
        sources = np.concatenate([core.loadings, residual[..., None, :]], -2)
        self.weights[..., 1, :, :] *= np.expand_dims(1 - h.weight_decay, -1)
        for part, (part_gain, mixing) in enumerate(((gain, slow_mixing), (fast_gain, h.weight_mixing))):
            moves = part_gain[..., None] * score
            moves[..., :-1] += np.asarray(mixing)[..., None] * excess
            self.weights[..., part, :, :] += (moves / deviations) @ sources

    def ahead(self, horizon: int) -> Iterator[Covariance]:
        """The expected covariance at each step. A log level is Gaussian there, so half its variance is added."""
        yield Covariance(self.core, self.scale)
        if horizon == 1:
            return
        h, P = self.dynamics, len(self.size)
        spread = 2 * (h.noise_bound + 2) / (h.noise_bound + 5)  # the variance of a score
        common = (h.day_spread**2 + spread / P) * (P / (P + _PRIOR_COUNT)) ** 2
        nodes = 2 * self._node_gains**2 + h.node_from_common**2 * common + self._leverages**2
        processes = {
            "size": (1 - h.size_decay, 0.0),  # its step is a martingale before the logarithm
            "fast_noise": (1 - h.noise_decay, h.noise_gain**2 * spread),
            "common": (1 - h.common_decay, h.common_gain**2 * common + 2 * h.common_from_market**2),
            "nodes": (1 - h.node_decay, nodes),
        }
        for k in range(1, horizon):
            levels = {
                name: getattr(self, name) * memory**k + 0.5 * variance * (1 - memory ** (2 * k)) / (1 - memory**2)
                for name, (memory, variance) in processes.items()
            }
            weights = self.weights * np.array([1.0, (1 - h.weight_decay) ** k])[:, None, None]
            later = replace(self, weights=weights, **levels)
            yield Covariance(later.core, later.scale)

    def add_assets(self, count: int) -> None:
        """Each starts as a typical asset that follows only the first node."""

        variance = np.median(self.core.variance() * self.scale**2)
        self.weights = np.pad(self.weights, [(0, 0), (0, 0), (0, count)])
        loading = np.median(self.core.loadings[0] / np.sqrt(self.core.variance())) * np.sqrt(variance)
        self.weights[0, 0, -count:] = loading / self._node_deviations[0]
        self.slow_noise = np.append(self.slow_noise, np.full(count, np.log(variance - loading**2) - self.common))
        for name in ("size", "fast_noise", "alarm", "counts"):
            setattr(self, name, np.pad(getattr(self, name), (0, count)))
        self._set_covariance()


def level_feedback(
    h: Dynamics, steps: list[Covariance], tails: Tails, count: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """The filter's recursions on simulated paths, for the levels that many assets share.

    Those are the mean size, the common noise, and the market's level and weights. A fall or a wild day raises them,
    which gives a sum its skew and tails. A path's variances are relative to their mean over paths, so each step keeps
    its covariance.

    One day's tails are partly the error of the filtered levels, and that error lasts. So after the first day each
    path's levels are moved by the spreads of those tails, or they would average out over a sum.
    """
    assert isinstance(tails, Jumps)
    size, common, market, market_weights = np.zeros((4, count))
    for day, step in enumerate(steps):
        assert isinstance(step.core, Factored)
        y, direction = tails.sample(step, count, rng), step.core.leading_direction()
        z = step.whiten(y)
        along = z @ direction
        others, first = (np.sqrt(count * softmax(size + level)) for level in (common, market + market_weights))
        yield others[:, None] * y + np.outer((first - others) * along, step.core.colour(direction) * step.scale)

        if day == 0:
            size, market_weights = rng.normal(0.0, [[tails.day_spread], [tails.market_spread]], (2, count))
        noise_score = _score(z * z, h.noise_bound).sum(1) / (len(direction) + _PRIOR_COUNT)
        market_score, bounded = _score(along**2, h.node_bound), _bounded(along, along**2, h.node_bound)
        sizes = _score(y * y / step.variance(), h.noise_bound).mean(1)
        size = size * (1 - h.size_decay) + np.log1p(h.size_gain * sizes)
        common = common * (1 - h.common_decay) + h.common_gain * noise_score + h.common_from_market * market_score
        news = h.market_gain * market_score + h.node_from_common * noise_score - h.leverage * bounded
        market = market * (1 - h.node_decay) + news
        market_weights = market_weights * (1 - h.weight_decay) + (h.slow_mixing + h.weight_mixing) * market_score
