"""Slow corrections that keep portfolios' risk unbiased over the years after a fit.

The filter's bounded scores follow each variance's changes well, but settle a little off its level, by an amount that
depends on the tails. The spread of a day's returns about their mean is the mean square of random long-short portfolios.
All but the market node is scaled so that the forecast spread has matched it over the long run.

The market's skew and spread are learned from few days, and change from one decade to the next. They go on being
learned, by a step of Fisher scoring on each batch of days.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from mogp.volatility.filtering import CLIP, LevelFeedback
from mogp.volatility.matrices import Covariance, Factored
from mogp.volatility.rare import Floored
from mogp.volatility.tails import MARKET_PRIOR, Jumps

_MEMORY = 0.999
_DOUBT = 100.0  # days on which the filter is taken to have been right
_RATIOS = (0.75, 1.33)
_BATCH = 50  # days
_DIFFERENCE = 1e-4


@dataclass(eq=False)
class Recalibrated:
    floored: Floored
    tails: Jumps
    realised: float = 0.0  # the spread that the market node leaves, summed over days
    expected: float = 0.0  # the filter's forecasts of that
    num_days: float = 0.0
    batch: list[list[float]] = field(default_factory=list)  # so far, as for `Jumps.market_log_densities`
    information: np.ndarray = field(default_factory=lambda: np.zeros((2, 2)))  # on the market's log spread and skew

    def step(self, returns: np.ndarray) -> Jumps:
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
        if count:
            core = own.core if moved.all() else own.core.ignoring(moved)
            self.batch.append(core.along_market(np.where(moved, returns, 0.0) / own.scale))
            if len(self.batch) == _BATCH:
                self._learn_market_tails()
        self.floored.step(returns)
        return self.tails

    def _learn_market_tails(self) -> None:
        def tails(at: np.ndarray) -> Jumps:
            return replace(self.tails, market_spread=float(np.exp(at[0])), market_skew=float(at[1]))

        here, market = np.array([np.log(self.tails.market_spread), self.tails.market_skew]), np.array(self.batch)
        scores = np.array([tails(at).market_log_densities(market) for at in here + _DIFFERENCE * np.eye(3, 2, -1)])
        slopes, kept, (means, deviations) = (scores[1:] - scores[0]) / _DIFFERENCE, _MEMORY**_BATCH, MARKET_PRIOR
        self.information = kept * self.information + slopes @ slopes.T
        gradient = slopes.sum(1) + (1 - kept) * (means - here) / deviations**2  # the prior is never forgotten
        step = np.linalg.solve(self.information + np.diag(deviations**-2), gradient)
        self.tails, self.batch = tails(np.clip(here + step, means - 4 * deviations, means + 3 * deviations)), []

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
