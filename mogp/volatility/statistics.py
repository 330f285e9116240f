"""Tests of value at risk, and of the difference between two forecasters' losses."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import bdtr, chdtrc, stdtr, xlogy

from mogp.support import checks
from mogp.support.arrays import as_floats

BASEL_DAYS = 250
_BASEL_ZONES = {"green": 0.95, "yellow": 0.9999}


class Verdict(NamedTuple):
    """A test's statistic, and the chance of one as extreme if its hypothesis holds."""

    statistic: float
    p_value: float


def _days(exceeded: Any) -> np.ndarray:
    days = exceeded.compressed() if np.ma.isMaskedArray(exceeded) and exceeded.ndim == 1 else np.asarray(exceeded)
    if days.ndim != 1 or not np.isin(days, (0, 1)).all():
        raise ValueError("exceeded must hold True or False for each day, as from `-returns > value_at_risk`.")
    return days.astype(bool)


def _bernoulli(hits: float, misses: float, rate: float | None = None) -> float:
    """The log likelihood at this rate, or at the best."""
    rate = hits / max(hits + misses, 1) if rate is None else rate
    return float(xlogy(hits, rate) + xlogy(misses, 1 - rate))


def _ratio_test(gain: float, freedom: int) -> Verdict:
    statistic = max(2 * gain, 0.0)
    return Verdict(statistic, float(chdtrc(freedom, statistic)))


def kupiec(exceeded: Any, level: float = 0.99) -> Verdict:
    """Whether losses exceed the value at risk on the share 1 - `level` of days (Kupiec, 1995)."""
    days, rate = _days(exceeded), 1 - checks.between("level", level, 0.5, 1, 0.99)
    hits, misses = days.sum(), (~days).sum()
    return _ratio_test(_bernoulli(hits, misses) - _bernoulli(hits, misses, rate), 1)


def christoffersen(exceeded: Any, level: float | None = None) -> Verdict:
    """Whether one day's excess is independent of the day before's (Christoffersen, 1998).

    Given a `level`, it tests that and the rate together: conditional coverage.
    """
    days = _days(exceeded)
    counts = np.bincount(2 * days[:-1] + days[1:], minlength=4).reshape(2, 2)
    gain = _bernoulli(*counts[0]) + _bernoulli(*counts[1]) - _bernoulli(*counts.sum(0))
    return _ratio_test(gain, 1) if level is None else _ratio_test(gain + 0.5 * kupiec(days, level).statistic, 2)


def traffic_light(exceeded: Any, level: float = 0.99) -> str:
    """The Basel Committee's zone (1996) for the last 250 days: "green", "yellow" or "red".

    At 99%, those are up to 4 exceedances, up to 9, and more. Other levels and fewer days keep the zones' probabilities.
    """
    days, rate = _days(exceeded)[-BASEL_DAYS:], 1 - checks.between("level", level, 0.5, 1, 0.99)
    chance = bdtr(days.sum(), len(days), rate) if days.any() else 0.0
    return next((zone for zone, limit in _BASEL_ZONES.items() if chance < limit), "red")


def diebold_mariano(losses: Any, other_losses: Any) -> Verdict:
    """Whether two series of losses have the same mean. The statistic is negative if the first has the smaller.

    The variance is Newey and West's, with ⌊4 (T / 100)^(2/9)⌋ lags, and the p-value is two-sided, from a t.
    A day that is NaN or masked in either series is left out.
    """
    if np.ndim(losses) != 1 or np.shape(losses) != np.shape(other_losses):
        raise ValueError(f"The losses have shapes {np.shape(losses)} and {np.shape(other_losses)}. Give two series.")
    differences = as_floats(losses) - as_floats(other_losses)
    differences = differences[~np.isnan(differences)]
    T = len(differences)
    if T < 2 or not differences.any():
        return Verdict(0.0, 1.0)
    centred, lags = differences - differences.mean(), min(int(4 * (T / 100) ** (2 / 9)), T - 1)
    lagged = sum((1 - lag / (lags + 1)) * centred[lag:] @ centred[:-lag] for lag in range(1, lags + 1))
    statistic = float(differences.sum() / np.sqrt(max(centred @ centred + 2 * lagged, 1e-300)))
    return Verdict(statistic, float(2 * stdtr(T - 1, -abs(statistic))))
