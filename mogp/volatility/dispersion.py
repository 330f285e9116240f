"""Keeps the risk of hedged portfolios unbiased.

The filter's bounded scores follow each variance's changes well, but settle a little off its level, by an amount that
depends on the tails. The spread of a day's returns about their mean is the mean square of random long-short portfolios.
All but the market node is scaled so that the forecast spread has matched it over the long run.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mogp.volatility.filtering import CLIP, LevelFeedback
from mogp.volatility.matrices import Covariance, Factored
from mogp.volatility.rare import Floored

_MEMORY = 0.999
_DOUBT = 100.0  # days on which the filter is taken to have been right
_RATIOS = (0.75, 1.33)


@dataclass(eq=False)
class Recalibrated:
    floored: Floored
    realised: float = 0.0  # the spread that the market node leaves, summed over days
    expected: float = 0.0  # the filter's forecasts of that
    num_days: float = 0.0

    def step(self, returns: np.ndarray) -> None:
        own, moved = self.floored.filter, np.abs(returns) > 0  # a peg's zeros say nothing of the others
        if (count := np.count_nonzero(moved)) > 1:
            weights = moved / np.sqrt(own.core.variance())
            x = np.minimum(np.maximum(np.where(moved, returns, 0.0) * weights / own.scale, -CLIP), CLIP)
            market, common = own.core.loadings[0] * weights, own.core.loadings @ weights
            explained = market @ market - common[0] ** 2 / count
            whole = count - (common @ common + own.core.noise @ weights**2) / count
            self.realised = _MEMORY * self.realised + x @ x - x.sum() ** 2 / count - explained
            self.expected = _MEMORY * self.expected + whole - explained
            self.num_days = _MEMORY * self.num_days + 1
        self.floored.step(returns)

    def ahead(self, horizon: int) -> Iterator[Covariance]:
        trust = self.num_days / (self.num_days + _DOUBT)
        ratio = 1 + trust * (self.realised / self.expected - 1) if self.expected > 0 else 1.0
        root = min(max(ratio, _RATIOS[0]), _RATIOS[1]) ** 0.5
        for core, scale, rare in self.floored.ahead(horizon):
            assert isinstance(core, Factored)
            loadings = core.loadings.copy()
            loadings[0] /= root
            yield Covariance(Factored(loadings, core.noise), root * scale, rare)

    def feedback(self) -> LevelFeedback:
        return self.floored.feedback()

    def add_assets(self, count: int) -> None:
        self.floored.add_assets(count)
