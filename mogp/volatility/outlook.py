"""The joint distribution of the next returns, without labels: each step's covariance, their sums', and paths."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice
from typing import Any, Protocol

import numpy as np

from mogp.support import checks
from mogp.volatility import portfolios
from mogp.volatility.lags import Autoregression
from mogp.volatility.matrices import Covariance
from mogp.volatility.tails import Tails
from mogp.volatility.units import Convention

_NUM_PATHS = (2_000, 20_000)
_CELLS_PER_STEP, _CELLS_IN_ALL = 2e6, 2e8


class Feedback(Protocol):
    """How a path's returns move its later volatility. Later updates of the model do not change it."""

    def draws(
        self, steps: list[Covariance], tails: Tails, count: int, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Each step's returns [S, P], which are uncorrelated over steps and have the step's covariance."""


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
            draws = self.feedback.draws(self.steps, self.tails, count, rng)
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
        found, simulated = [], portfolios.simulated_shares if by_asset else portfolios.simulated_risk
        for own in self.distributions(rows):
            if isinstance(own, Covariance):
                shares = portfolios.one_step_shares(own, self.tails, self.convention, weights, level)
                found.append(shares if by_asset else shares.sum(-1))
            else:
                found.append(simulated(self.convention.simple(own), weights, level))
        return np.array(found)
