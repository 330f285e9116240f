"""Slow corrections that keep portfolios' risk unbiased over the years after a fit.

The filter's bounded scores follow each variance's changes well, but settle a little off its level, by an amount that
depends on the tails. The spread of a day's returns about their mean is the mean square of random long-short portfolios.
All but the market node is scaled so that the forecast spread has matched it over the long run.

The market's skew is learned from few days, and changes from one decade to the next. It goes on being learned, by Fisher
scoring on a slowly forgetting histogram of the market's whitened returns. Its spread stays as fitted, or calm years
would thin the tails just before a crash.
"""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field, replace

import numpy as np
from scipy.special import softmax

from mogp.volatility.filtering import CLIP
from mogp.volatility.matrices import Covariance, Factored
from mogp.volatility.rare import Floored
from mogp.volatility.tails import MARKET_PRIOR, Jumps

_MEMORY = 0.999
_DOUBT = 100.0  # days on which the filter is taken to have been right
_RATIOS = (0.75, 1.33)
_BATCH = 50  # days between steps
_BINS = np.linspace(-3.5, 3.5, 71)  # of the whitened return's arcsinh
_DIFFERENCE = 1e-4


@dataclass(eq=False)
class Recalibrated(Floored):
    _: KW_ONLY
    tails: Jumps
    realised: float = 0.0  # the spread that the market node leaves, summed over days
    expected: float = 0.0  # the filter's forecasts of that
    num_days: float = 0.0
    histogram: np.ndarray = field(default_factory=lambda: np.zeros(len(_BINS)))
    num_waiting: int = 0  # days since the last step of scoring

    def step(self, returns: np.ndarray) -> Jumps:
        own, moved = self.filter, np.abs(returns) > 0  # a peg's zeros say nothing of the others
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
            along, concentration = core.along_market(np.where(moved, returns, 0.0) / own.scale)
            self.histogram[np.abs(_BINS - np.arcsinh(along)).argmin()] += 1
            self.num_waiting = (self.num_waiting + 1) % _BATCH
            if not self.num_waiting:
                self._learn_skew(concentration)
        super().step(returns)
        return self.tails

    def _learn_skew(self, concentration: float) -> None:
        skew, (mean, deviation) = self.tails.market_skew, MARKET_PRIOR[:, 1]
        here, beside = (
            replace(self.tails, market_skew=own).market_log_densities(np.sinh(_BINS), concentration)
            for own in (skew, skew + _DIFFERENCE)
        )
        slopes, shares = (beside - here) / _DIFFERENCE, softmax(here + np.log(np.cosh(_BINS)))
        information = self.histogram.sum() * shares @ slopes**2 + deviation**-2
        step = (slopes @ self.histogram + (mean - skew) / deviation**2) / information
        self.tails = replace(self.tails, market_skew=float(skew + np.clip(step, -deviation, deviation)))
        self.histogram *= _MEMORY**_BATCH

    def ahead(self, horizon: int) -> Iterator[Covariance]:
        trust = self.num_days / (self.num_days + _DOUBT)
        ratio = 1 + trust * (self.realised / self.expected - 1) if self.expected > 0 else 1.0
        root = min(max(ratio, _RATIOS[0]), _RATIOS[1]) ** 0.5
        for core, scale, rare in super().ahead(horizon):
            assert isinstance(core, Factored)
            loadings = core.loadings.copy()
            loadings[0] /= root
            yield Covariance(Factored(loadings, core.noise), root * scale, rare)
