"""How a Wishart process takes in new rows: a particle filter on the levels, and at times a fresh posterior.

Between posteriors the weights learn nothing. Each day, a particle borrows them from one of the last posterior's draws,
so that resampling never thins those out.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import softmax

from mogp.data.schema import Schema
from mogp.volatility.matrices import Covariance, Dense, Factored
from mogp.volatility.wishart_draws import KnotFeatures, WishartDraws, covariances, shared_plus_specific
from mogp.volatility.wishart_sampler import WishartChain

NUM_PARTICLES = 2000
NO_DATE = np.datetime64("NaT", "us")
LOOKAHEAD = 30  # rows from one posterior to the next
_FEWEST_EFFECTIVE = 5.0  # particles; a day that leaves fewer was beyond the last posterior
_ROWS_PER_KNOT, _KNOTS = 8, (20, 50)
_REDRAWS = (20, 100)  # sweeps to warm up, and to keep


def knots_over(first: int, last: int) -> np.ndarray:
    """[M, 1] for these rows, and those that will come before the next posterior."""
    return np.linspace(first, last + LOOKAHEAD, np.clip((last + LOOKAHEAD - first) // _ROWS_PER_KNOT, *_KNOTS))[:, None]


def mean_covariance(draws: Factored) -> Covariance:
    """Over the first axis."""
    loadings = draws.loadings.reshape(-1, draws.noise.shape[-1])
    values = loadings.T @ loadings / len(draws.noise) + np.diag(draws.noise.mean(0))
    return Covariance(Dense(values), np.ones(len(values)))


def on_knots(draws: WishartDraws, features: KnotFeatures, weights: np.ndarray) -> WishartDraws:
    """`draws` with other features, and the coefficients that give `weights` [M, S, Q, P] at their knots."""
    constants = weights.mean(0, keepdims=True)
    at_knots = features(features.knots)[0][:, 1:]
    solved = np.linalg.lstsq(at_knots, (weights - constants).reshape(len(weights), -1), 1e-3)[0]
    coefficients = np.concatenate([constants, solved.reshape(weights.shape)])
    return replace(draws, features=features, coefficients=np.moveaxis(coefficients, 0, 2))


def _borrowed(weights: np.ndarray) -> np.ndarray:
    return weights[np.arange(NUM_PARTICLES) % len(weights)]


@dataclass(eq=False)
class WishartParticles:
    draws: WishartDraws
    schema: Schema  # of the inputs
    window: int
    seed: int
    rows: np.ndarray  # [window + later, P]
    dates: np.ndarray  # of those rows, in UTC; NaT where not known
    num_steps: int  # the number of the next row
    num_later: int = 0  # rows that the draws have not seen
    origins: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # [N]: the draw of each particle's means
    processes: np.ndarray = field(default_factory=lambda: np.zeros(0))  # [N, 1 + J]: its levels at the last row

    def __post_init__(self) -> None:
        self._weights = np.zeros(0)
        if not len(self.origins):
            self._restart()

    def _restart(self) -> None:
        self.origins, self._weights = np.arange(NUM_PARTICLES) % len(self.draws.means), np.zeros(0)
        self.processes = self.draws.processes[self.origins, -1].astype(float)

    def _weights_ahead(self, horizon: int) -> np.ndarray:
        """[H, S, Q, P]. A row's draws do not depend on how many are asked for."""
        first, needed = self.num_steps - self.num_later, self.num_later + horizon
        if len(self._weights) < needed:
            X = np.arange(first, first + max(needed, LOOKAHEAD), dtype=float)[:, None]
            self._weights = self.draws.weights(X, np.random.default_rng([self.seed, first]))
        return self._weights[self.num_later : needed]

    def step(self, returns: np.ndarray) -> None:
        draws, rng, seen = self.draws, np.random.default_rng([self.seed, self.num_steps, 1]), ~np.isnan(returns)
        processes = draws.propagated(self.processes, 1, rng)
        day = np.sqrt(draws.day_variance) * rng.normal(size=(NUM_PARTICLES, 1))
        levels = draws.means[self.origins] + shared_plus_specific(processes) + day
        core = covariances(_borrowed(self._weights_ahead(1)[0]), levels).ignoring(seen)
        chances = softmax(-0.5 * (np.square(core.whiten(np.nan_to_num(returns))).sum(1) + core.log_determinant()))
        chosen = np.searchsorted(chances.cumsum()[:-1], (rng.random() + np.arange(NUM_PARTICLES)) / NUM_PARTICLES)
        self.origins, self.processes = self.origins[chosen], processes[chosen]
        self.rows, self.dates = np.vstack([self.rows, returns]), np.append(self.dates, NO_DATE)
        self.num_later, self.num_steps = self.num_later + 1, self.num_steps + 1
        if self.num_later >= LOOKAHEAD or 1 / (chances @ chances) < _FEWEST_EFFECTIVE:
            self._redraw(rng)

    def _redraw(self, rng: np.random.Generator) -> None:
        """On the latest rows with the same kernel, from where the last chain ended."""
        self.rows, self.dates = self.rows[-self.window :], self.dates[-self.window :]
        first = self.num_steps - len(self.rows)
        features = KnotFeatures(self.draws.features.kernel, knots_over(first, self.num_steps))
        start = on_knots(self.draws, features, self.draws.weights(features.knots, rng)[:, -1:])
        X = np.arange(first, self.num_steps, dtype=float)[:, None]
        self.draws, self.num_later = WishartChain(X, self.rows, start, True, rng).run(*_REDRAWS), 0
        self._restart()

    def ahead(self, horizon: int) -> Iterator[Covariance]:
        """A log level is Gaussian given its particle, so half its variance is added."""
        draws = self.draws
        for step, weights in enumerate(self._weights_ahead(horizon), 1):
            kept = draws.memories**step
            expected = shared_plus_specific(kept * self.processes + draws.variances * (1 - kept**2) / 2)
            levels = draws.means[self.origins] + expected + draws.day_variance / 2
            yield mean_covariance(covariances(_borrowed(weights), levels))

    def feedback(self) -> None:
        return None

    def add_assets(self, count: int) -> None:
        raise ValueError("A WishartProcess cannot take in new assets. Drop them, or fit it again.")
