"""What the default model adds to its filter's forecasts."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from mogp.volatility.filtering import CLIP, Filter, level_feedback
from mogp.volatility.matrices import Covariance, Factored
from mogp.volatility.outlook import Feedback
from mogp.volatility.tails import MARKET_PRIOR, Jumps, Tails

LARGEST_JUMP = 20.0  # typical moves of the asset or of the panel; more would let one tick outweigh years
_JUMP_MEMORY = (1000, 2500)  # the fewest and the most returns over which a jump is spread
_LEAST_FLOOR = 0.01  # of the asset's typical variance
_LEAST_CONDITIONAL = 0.4  # of its usual variance given the others
_AFTERSHOCK = 0.05  # of a jump's square, on the next day, which may undo it
_MEMORY = 0.999
_PRIOR_DAYS = 100.0  # pseudo-observations that shrink the variance ratio towards 1
_RATIOS = (0.75, 1.33)
_BATCH = 50  # days between steps
_BINS = np.linspace(-3.5, 3.5, 71)  # of the whitened return's arcsinh
_DIFFERENCE = 1e-4


def _conditional_variances(filter: Filter) -> np.ndarray:
    """1 / diag(Σ⁻¹)."""
    return filter.core.noise / filter.core.gain[1] * filter.scale**2


@dataclass(eq=False)
class Floored:
    """The risk of rare jumps, which the filter's bounded scores leave out: a devaluation, a peg's end, a bad tick.

    An asset's variance has a floor, from its own past jumps. Its variance given the other assets has one too, from its
    usual level, for an asset that has been tied to another. The variance needed to reach the floors is `rare`: a
    mixture component for one day in hundreds, which leaves other days' distribution alone. For most assets it is zero.
    """

    filter: Filter
    limits: np.ndarray  # [P]: caps on the squared jumps
    floors: np.ndarray  # [P]: the mean of those squares over all days
    latest: np.ndarray  # [P]: the last return's squared jump, or zero
    usual: np.ndarray = field(default_factory=lambda: np.zeros(0))  # [P]: its mean log variance given the others

    def __post_init__(self) -> None:
        if not len(self.usual):
            self.usual = np.log(_conditional_variances(self.filter))

    @classmethod
    def around(cls, filter: Filter, units: np.ndarray, **more: Any) -> Self:
        limits = np.square(LARGEST_JUMP * np.maximum(np.median(units) / units, 1.0))
        return cls(filter, limits, np.zeros(len(units)), np.zeros(len(units)), **more)

    def step(self, returns: np.ndarray) -> Tails | None:
        filter, seen = self.filter, returns == returns
        jumps = np.fmax(np.minimum(returns**2, self.limits) - CLIP**2 * filter.core.variance() * filter.scale**2, 0.0)
        fresh = np.maximum(jumps - self.latest, 0.0)  # a tick and its undoing are one jump
        self.floors = self.floors + seen * (fresh - self.floors) / filter.counts.clip(*_JUMP_MEMORY)
        self.latest = np.where(seen, fresh, self.latest)
        change = np.log(_conditional_variances(filter)) - self.usual
        self.usual = self.usual + seen * change / np.minimum(filter.counts + 1, _JUMP_MEMORY[1])
        filter.step(returns)
        return None

    def ahead(self, horizon: int) -> Iterator[Covariance]:
        lasting = np.maximum(self.floors, _LEAST_FLOOR)
        least, noise_share = _LEAST_CONDITIONAL * np.exp(self.usual), self.filter.core.gain[1]
        for step, covariance in enumerate(self.filter.ahead(horizon)):
            core, scale = covariance.core, covariance.scale
            assert isinstance(core, Factored)
            floors = lasting if step else np.maximum(lasting, _AFTERSHOCK * self.latest)
            conditional = core.noise / noise_share
            rare = np.maximum(floors / scale**2 - core.variance(), least / scale**2 - conditional).clip(0.0)
            yield Covariance(Factored(core.loadings, core.noise + rare), scale, rare) if rare.any() else covariance

    def feedback(self) -> Feedback:
        return partial(level_feedback, self.filter.dynamics)

    def add_assets(self, count: int) -> None:
        self.filter.add_assets(count)
        self.limits = np.append(self.limits, np.full(count, LARGEST_JUMP**2))
        self.floors, self.latest = np.pad(self.floors, (0, count)), np.pad(self.latest, (0, count))
        self.usual = np.append(self.usual, np.log(_conditional_variances(self.filter))[-count:])


@dataclass(eq=False)
class Recalibrated(Floored):
    """Slow corrections that keep portfolios' risk unbiased over the years after a fit.

    The filter's bounded scores follow each variance's changes well, but settle a little off its level, by an amount
    that depends on the tails. The spread of a day's returns about their mean is the mean square of random long-short
    portfolios. All but the market node is scaled so that the forecast spread has matched it over the long run.

    The market's skew is learned from few days, and changes from one decade to the next. It goes on being learned, by
    Fisher scoring on a slowly forgetting histogram of the market's whitened returns. Its spread stays as fitted, or
    calm years would thin the tails just before a crash.
    """

    _: KW_ONLY
    tails: Jumps
    realised: float = 0.0  # the spread that the market node leaves, summed over days
    expected: float = 0.0  # the filter's forecasts of that
    num_days: float = 0.0
    histogram: np.ndarray = field(default_factory=lambda: np.zeros(len(_BINS)))
    num_waiting: int = 0  # days since the last step of scoring

    def step(self, returns: np.ndarray) -> Jumps:
        core, scale, moved = self.filter.core, self.filter.scale, np.abs(returns) > 0  # a peg's zeros count as gaps
        if (count := np.count_nonzero(moved)) > 1:
            weights = moved / np.sqrt(core.variance())
            x = np.minimum(np.maximum(np.where(moved, returns, 0.0) * weights / scale, -CLIP), CLIP)
            market, common = core.loadings[0] * weights, core.loadings @ weights
            explained = market @ market - common[0] ** 2 / count
            whole = count - (common @ common + core.noise @ weights**2) / count
            self.realised = _MEMORY * self.realised + x @ x - x.sum() ** 2 / count - explained
            self.expected = _MEMORY * self.expected + whole - explained
            self.num_days = _MEMORY * self.num_days + 1
        if count:
            core = core if moved.all() else core.ignoring(moved)
            along, concentration = core.along_market(np.where(moved, returns, 0.0) / scale)
            self.histogram[np.abs(_BINS - np.arcsinh(along)).argmin()] += 1
            self.num_waiting = (self.num_waiting + 1) % _BATCH
            if not self.num_waiting:
                self._learn_skew(concentration)
        super().step(returns)
        return self.tails

    def _learn_skew(self, concentration: float) -> None:
        skew, (mean, deviation) = self.tails.market_skew, MARKET_PRIOR[:, 1]
        shifted = replace(self.tails, market_skew=skew + _DIFFERENCE)
        here, beside = (tails.market_log_densities(np.sinh(_BINS), concentration) for tails in (self.tails, shifted))
        slopes, shares = (beside - here) / _DIFFERENCE, softmax(here + np.log(np.cosh(_BINS)))
        information = self.histogram.sum() * shares @ slopes**2 + deviation**-2
        step = (slopes @ self.histogram + (mean - skew) / deviation**2) / information
        self.tails = replace(self.tails, market_skew=float(skew + np.clip(step, -deviation, deviation)))
        self.histogram *= _MEMORY**_BATCH

    def ahead(self, horizon: int) -> Iterator[Covariance]:
        weight = self.num_days / (self.num_days + _PRIOR_DAYS)
        ratio = 1 + weight * (self.realised / self.expected - 1) if self.expected > 0 else 1.0
        root = min(max(ratio, _RATIOS[0]), _RATIOS[1]) ** 0.5
        for core, scale, rare in super().ahead(horizon):
            assert isinstance(core, Factored)
            loadings = core.loadings.copy()
            loadings[0] /= root
            yield Covariance(Factored(loadings, core.noise), root * scale, rare)
