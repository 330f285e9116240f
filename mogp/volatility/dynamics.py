"""The hyperparameters of the score-driven factor model, and their priors."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from scipy.special import expit, logit


@dataclass(frozen=True)
class Dynamics:
    """Each is a number, or a column [B, 1] for a batch of filters.

    Every log level is an autoregression: it loses the share `decay` in a step, and moves by `gain` times a score.
    """

    size_gain: Any  # an asset's whole variance
    size_decay: Any
    noise_gain: Any  # an asset's own noise: the fast part
    noise_decay: Any
    noise_drift: Any  # the gain of the slow part, which does not decay
    common_gain: Any  # all assets' noise
    common_decay: Any
    common_from_market: Any  # its gain on the first node's score
    node_gain: Any
    market_gain: Any  # the first node's
    node_decay: Any
    node_from_common: Any  # the nodes' gain on the common score
    leverage: Any  # how much a fall in the first node raises its level
    weight_drift: Any  # the rate at which the slow weights forget
    slow_mixing: Any  # the slow weights' gain on the nodes' second moments
    weight_gain: Any  # the fast weights, on the residuals
    weight_mixing: Any  # likewise, on the nodes' second moments
    weight_decay: Any
    noise_bound: Any  # scores are those of a t with 2 more degrees of freedom than this
    node_bound: Any
    noise_offset: Any  # added to the noise scores, for the variance that their bound leaves out
    excess_freedom: Any  # of each asset's shock, beyond 2
    day_spread: Any

    @classmethod
    def at(cls, free: np.ndarray) -> Self:
        """From unconstrained values [K] or [B, K]."""
        values = np.where(_IS_SHARE, expit(free), np.where(_IS_POSITIVE, np.exp(free), free))
        values = np.maximum(values, _LEAST)
        return cls(*(values.tolist() if free.ndim == 1 else values.T[..., None]))


# name: (range, prior deviation of the unconstrained value, prior medians for traded prices and for smooth volatility)
_PRIORS = {
    "size_gain": ("share", 0.6, 0.013, 0.022),
    "size_decay": ("share", 0.6, 0.006, 0.002),
    "noise_gain": ("share", 0.6, 0.11, 0.045),
    "noise_decay": ("share", 0.6, 0.5, 0.045),
    "noise_drift": ("share", 0.6, 0.017, 0.003),
    "common_gain": ("share", 0.6, 0.42, 0.24),
    "common_decay": ("share", 0.6, 0.1, 0.025),
    "common_from_market": ("any", 0.02, 0.01, 0.015),
    "node_gain": ("share", 0.6, 0.04, 0.1),
    "market_gain": ("share", 0.6, 0.018, 0.08),
    "node_decay": ("share", 0.6, 0.06, 0.025),
    "node_from_common": ("any", 0.1, 0.25, 0.05),
    "leverage": ("any", 0.07, 0.1, 0.0),
    "weight_drift": ("share", 0.35, 0.005, 0.003),
    "slow_mixing": ("share", 0.4, 0.007, 0.003),
    "weight_gain": ("share", 0.6, 0.004, 0.016),
    "weight_mixing": ("share", 0.6, 0.013, 0.012),
    "weight_decay": ("share", 0.6, 0.013, 0.02),
    "noise_bound": ("positive", 0.7, 6.0, 20.0),
    "node_bound": ("positive", 0.6, 25.0, 80.0),
    "noise_offset": ("any", 0.05, 0.08, 0.06),
    "excess_freedom": ("positive", 0.9, 3.3, 25.0),
    "day_spread": ("positive", 0.4, 0.3, 0.2),
}
_RANGES, _DEVIATIONS, *_MEDIANS = map(np.array, zip(*(_PRIORS[field.name] for field in fields(Dynamics)), strict=True))
_IS_SHARE, _IS_POSITIVE = _RANGES == "share", _RANGES == "positive"
# Near 2 degrees of freedom, the returns say nothing of a t's variance, and it can grow without bound.
_LEAST = np.array([{"excess_freedom": 1.0, "noise_bound": 1.0}.get(field.name, -np.inf) for field in fields(Dynamics)])


def _unconstrained(values: np.ndarray) -> np.ndarray:
    free = values.copy()
    free[_IS_SHARE], free[_IS_POSITIVE] = logit(values[_IS_SHARE]), np.log(values[_IS_POSITIVE])
    return free


PRIOR_DEVIATIONS: np.ndarray = _DEVIATIONS
PRIOR_MEANS = {name: _unconstrained(medians) for name, medians in zip(("traded", "smooth"), _MEDIANS, strict=True)}
