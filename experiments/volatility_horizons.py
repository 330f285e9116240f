"""The Gaussian log score of sums over 1, 10 and 21 days, against the best of many rivals on the scored rows.

The library's rivals allow for closing hours as the default does. The direct ones average the products of past sums.
Longer sums are forecast on every fifth day.
"""

from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import multivariate_normal

from mogp import volatility

HORIZONS, _EVERY = (1, 10, 21), 5
_SHRINKAGES = (0.01, 0.06, 0.3)
RIVALS = {
    "DCC": volatility.DCC(),
    "DCC, Gaussian": volatility.DCC("gaussian"),
    "BEKK": volatility.BEKK(),
    **{f"EWMA {own}": volatility.EWMA(own[0], shrinkage=own[1]) for own in product((0.98, 0.995), _SHRINKAGES)},
    **{
        f"iterated EWMA {own}": volatility.IteratedEWMA(*own[:2], shrinkage=own[2])
        for own in product((0.95, 0.98, 0.995), (0.995,), _SHRINKAGES)
    },
}


def of_model(model: volatility.Forecaster, returns: pd.DataFrame, start: int) -> pd.Series:
    run = partial(volatility.backtest, model, returns, start, num_paths=100)  # only its value at risk needs paths
    results = {horizon: run(horizon=horizon, every=min(horizon, _EVERY)) for horizon in HORIZONS}
    return pd.Series({horizon: own.summary["gaussian_log_score"].item() for horizon, own in results.items()})


def direct(decay: float, shrinkage: float, returns: pd.DataFrame, start: int) -> pd.Series:
    found, P = {}, returns.shape[1]
    for horizon in HORIZONS[1:]:
        sums, total = returns.rolling(horizon, min_periods=1).sum().to_numpy(), np.zeros(2)
        for day in range(start, len(returns) - horizon + 1, _EVERY):
            past, weights, y = np.nan_to_num(sums[:day]), decay ** np.arange(day)[::-1], sums[day + horizon - 1]
            moments = (past.T * weights) @ past / weights.sum() * (1 - shrinkage + shrinkage * np.eye(P))
            seen = np.isfinite(y)
            total += multivariate_normal.logpdf(y[seen], cov=moments[np.ix_(seen, seen)]), seen.sum()
        found[horizon] = total[0] / total[1]
    return pd.Series(found)


def scores(*panel: Any) -> pd.DataFrame:
    found = {name: of_model(model, *panel) for name, model in RIVALS.items()}
    found |= {f"direct {own}": direct(*own, *panel) for own in product((0.99, 0.997), (*_SHRINKAGES, 0.6))}
    default, rivals = of_model(volatility.GPRNVolatility(), *panel), pd.DataFrame(found)
    return pd.DataFrame({"default": default, "best": rivals.max(axis=1), "rival": rivals.idxmax(axis=1)})
