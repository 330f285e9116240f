"""The joint distribution of the next returns, without labels: each step's covariance, their sums', and paths."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice
from typing import Any

import numpy as np

from mogp.support import checks
from mogp.volatility.lags import Autoregression
from mogp.volatility.matrices import Covariance
from mogp.volatility.panel import Convention
from mogp.volatility.tails import Tails

_NUM_PATHS = (2_000, 20_000)
_CELLS_PER_STEP, _CELLS_IN_ALL = 2e6, 2e8
_NEAR = 0.5  # half-width of the window of paths around the value at risk, as a share of those beyond it


# How a path's returns move its later volatility. From the steps' covariances, the tails and a count S, it gives each
# step's returns [S, P], which are uncorrelated over steps. Later updates of the model do not change it.
Feedback = Callable[[list[Covariance], Tails, int, np.random.Generator], Iterator[np.ndarray]]


def checked_simulation(num_paths: Any, seed: Any, num_assets: int) -> dict[str, Any]:
    if num_paths is not None:
        checks.fits_memory("The paths", 8 * checks.whole_number("num_paths", num_paths, 100) * num_assets, "Use fewer.")
    return {"num_paths": num_paths, "seed": checks.whole_number("seed", seed, 0)}


@dataclass(frozen=True, eq=False)
class Outlook:
    """Row k is the return at step k, or if `cumulative` the sum up to it. Sums are simulated; steps are exact."""

    steps: list[Covariance]
    tails: Tails
    convention: Convention
    cumulative: bool = False
    feedback: Feedback | None = None
    lags: Autoregression | None = None
    num_paths: int | None = None  # behind the quantiles of sums; None is as many as the size allows
    seed: int = 0

    @cached_property
    def _totals(self) -> list[Covariance]:
        return list(accumulate(self.steps, Covariance.plus))

    def covariance(self, row: int) -> Covariance:
        if not self.cumulative or not row:
            return self.steps[row]
        return self.lags.summed(self._totals[row], row + 1) if self.lags else self._totals[row]

    def paths(self, count: int, seed: int) -> Iterator[np.ndarray]:
        """Each step's returns [S, P]."""
        rng = np.random.default_rng(seed)
        draws: Iterator[np.ndarray] = (self.tails.sample(step, count, rng) for step in self.steps)
        if self.feedback:
            draws = self.feedback(self.steps, self.tails, count, rng)
        return self.lags.linked(self.steps, draws) if self.lags else draws

    def distributions(self, rows: range) -> Iterator[Covariance | np.ndarray]:
        """For each row, a single step's covariance or a sum's draws [S, P]."""
        if not self.cumulative or not rows[0]:
            yield from (self.steps[row] for row in (rows[:1] if self.cumulative else rows))
        if self.cumulative and rows[-1]:
            cells = min(_CELLS_PER_STEP, _CELLS_IN_ALL / len(self.steps))
            count = self.num_paths or int(np.clip(cells / len(self.steps[0].scale), *_NUM_PATHS))
            yield from islice(accumulate(self.paths(count, self.seed)), max(rows[0], 1), rows[-1] + 1)

    def losses(self, weights: np.ndarray, level: float, rows: range, by_asset: bool = False) -> np.ndarray:
        """Value at risk and expected shortfall [H, 2, K] of portfolios [K, P], or each asset's share [H, 2, K, P]."""
        found, simulated = [], _simulated_shares if by_asset else _simulated_risk
        for row in self.distributions(rows):
            if isinstance(row, Covariance):
                shares = self._one_step_shares(row, weights, level)
                found.append(shares if by_asset else shares.sum(-1))
            else:
                found.append(simulated(self.convention.simple(row), weights, level))
        return np.array(found)

    def _one_step_shares(self, covariance: Covariance, weights: np.ndarray, level: float) -> np.ndarray:
        """[2, K, P]: each asset's loss when the portfolio's is its value at risk, and its expected shortfall.

        Those are found for the weighted sum of log returns. Given that sum, an asset's return has its regression on it
        as a mean, and is then compounded.
        """
        losses, products = np.array(self.tails.marginals(covariance, weights).risk(level)), covariance.times(weights)
        betas = products / (products * weights).sum(1, keepdims=True)
        return -weights * self.convention.simple(-losses[..., None] * betas, covariance.variance() - betas * products)


def _simulated_risk(gains: np.ndarray, weights: np.ndarray, level: float) -> np.ndarray:
    """[2, K]: value at risk and expected shortfall, from the assets' gains [S, P] on simulated paths."""
    losses = weights @ -gains.T
    limits = np.quantile(losses, level, 1)
    return np.array([limits, losses.mean(1, where=losses >= limits[:, None])])


def _simulated_shares(gains: np.ndarray, weights: np.ndarray, level: float) -> np.ndarray:
    """[2, K, P]: each asset's mean loss on the paths near the value at risk, and on those beyond it."""
    shares, limits = np.empty((2, *weights.shape)), _simulated_risk(gains, weights, level)[0]
    for k, (portfolio, limit) in enumerate(zip(weights, limits, strict=True)):
        losses = -gains @ portfolio
        order, beyond = np.argsort(-losses), np.count_nonzero(losses >= limit)
        near = order[int((1 - _NEAR) * beyond) : int((1 + _NEAR) * beyond) + 1]
        shares[0, k] = -portfolio * gains[near].mean(0) * limit / losses[near].mean()
        shares[1, k] = -portfolio * gains[order[:beyond]].mean(0)
    return shares
