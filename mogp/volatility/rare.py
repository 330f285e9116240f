"""The risk of rare jumps, which the filter's bounded scores leave out: a devaluation, a peg's end, a bad tick.

An asset's variance has a floor, from its own past jumps. Its variance given the other assets has one too, from its
usual level, for an asset that has been tied to another. What the filter's variances lack of these is `rare`: it belongs
to one day in hundreds, and leaves the other days' distribution as it was. For most assets, that is nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np

from mogp.volatility.filtering import CLIP, Filter, level_feedback
from mogp.volatility.matrices import Covariance, Factored
from mogp.volatility.outlook import Feedback
from mogp.volatility.tails import Tails

LARGEST_JUMP = 20.0  # typical moves of the asset or of the panel; more would let one tick outweigh years
_MEMORY = (1000, 2500)  # the fewest and the most returns over which a jump is spread
_LEAST_FLOOR = 0.01  # of the asset's typical variance
_LEAST_CONDITIONAL = 0.4  # of its usual variance given the others
_AFTERSHOCK = 0.05  # of a jump's square, on the next day, which may undo it


def _conditional_variances(filter: Filter) -> np.ndarray:
    """1 / diag(Σ⁻¹)."""
    return filter.core.noise / filter.core.gain[1] * filter.scale**2


@dataclass(eq=False)
class Floored:
    filter: Filter
    limits: np.ndarray  # [P]: the most that a jump's square counts for
    floors: np.ndarray  # [P]: the mean of those squares over all days
    latest: np.ndarray  # [P]: that of the last return, or zero if it was no jump
    usual: np.ndarray = field(default_factory=lambda: np.zeros(0))  # [P]: its mean log variance given the others

    def __post_init__(self) -> None:
        if not len(self.usual):
            self.usual = np.log(_conditional_variances(self.filter))

    @classmethod
    def around(cls, filter: Filter, units: np.ndarray, **more: Any) -> Self:
        limits = np.square(LARGEST_JUMP * np.maximum(np.median(units) / units, 1.0))
        return cls(filter, limits, np.zeros(len(units)), np.zeros(len(units)), **more)

    def step(self, returns: np.ndarray) -> Tails | None:
        own, seen = self.filter, returns == returns
        jumps = np.fmax(np.minimum(returns**2, self.limits) - CLIP**2 * own.core.variance() * own.scale**2, 0.0)
        fresh = np.maximum(jumps - self.latest, 0.0)  # a tick and its undoing are one jump
        self.floors = self.floors + seen * (fresh - self.floors) / own.counts.clip(*_MEMORY)
        self.latest = np.where(seen, fresh, self.latest)
        change = np.log(_conditional_variances(own)) - self.usual
        self.usual = self.usual + seen * change / np.minimum(own.counts + 1, _MEMORY[1])
        own.step(returns)
        return None

    def ahead(self, horizon: int) -> Iterator[Covariance]:
        lasting = np.maximum(self.floors, _LEAST_FLOOR)
        least, free = _LEAST_CONDITIONAL * np.exp(self.usual), self.filter.core.gain[1]
        for step, covariance in enumerate(self.filter.ahead(horizon)):
            core, scale = covariance.core, covariance.scale
            assert isinstance(core, Factored)
            floors = lasting if step else np.maximum(lasting, _AFTERSHOCK * self.latest)
            rare = np.maximum(floors / scale**2 - core.variance(), least / scale**2 - core.noise / free).clip(0.0)
            yield Covariance(Factored(core.loadings, core.noise + rare), scale, rare) if rare.any() else covariance

    def feedback(self) -> Feedback:
        return partial(level_feedback, self.filter.dynamics)

    def add_assets(self, count: int) -> None:
        self.filter.add_assets(count)
        self.limits = np.append(self.limits, np.full(count, LARGEST_JUMP**2))
        self.floors, self.latest = np.pad(self.floors, (0, count)), np.pad(self.latest, (0, count))
        self.usual = np.append(self.usual, np.log(_conditional_variances(self.filter))[-count:])
