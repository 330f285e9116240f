"""The Gaussian log score of sums over 1, 10 and 21 days, against the best of many rivals on the scored rows.

The library's rivals allow for closing hours as the default does. The direct ones average the products of past sums.
Longer sums are forecast on every fifth day.
"""

import argparse
from itertools import product

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from experiments.volatility_panels import MARKETS, PANELS, load
from mogp import volatility
from mogp.volatility.matrices import Covariance, Dense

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


def _days(returns: pd.DataFrame, start: int, horizon: int) -> range:
    return range(start, len(returns) - horizon + 1, 1 if horizon == 1 else _EVERY)


def _score(covariance: Covariance, rows: np.ndarray) -> tuple[float, int]:
    """The log density of the rows' sum, and the number of assets in it."""
    seen = np.isfinite(rows).any(0)
    covariance = covariance.columns(seen)
    z = covariance.whiten(np.nansum(rows, 0)[seen])
    return -0.5 * (z @ z + covariance.log_determinant() + len(z) * np.log(2 * np.pi)), len(z)


def of_model(model: volatility.Forecaster, returns: pd.DataFrame, start: int) -> dict[int, float]:
    state, values, totals = (
        model.fit(returns[:start])._fitted,
        returns.to_numpy(),
        {own: np.zeros(2) for own in HORIZONS},
    )
    for day in range(start, len(values)):
        due = [horizon for horizon in HORIZONS if day in _days(returns, start, horizon)]
        outlook = state.outlook(max(due), cumulative=True)
        for horizon in due:
            totals[horizon] += _score(outlook.covariance(horizon - 1), values[day : day + horizon])
        state.step(values[day])
    return {horizon: total / cells for horizon, (total, cells) in totals.items()}


def direct(decay: float, shrinkage: float, returns: pd.DataFrame, start: int) -> dict[int, float]:
    scores, values, P = {}, returns.to_numpy(), returns.shape[1]
    for horizon in HORIZONS[1:]:
        sums, total = lfilter(np.ones(horizon), 1.0, np.nan_to_num(values), axis=0), np.zeros(2)
        for day in _days(returns, start, horizon):
            weights = decay ** np.arange(day)[::-1]
            moments = (sums[:day].T * weights) @ sums[:day] / weights.sum() * (1 - shrinkage + shrinkage * np.eye(P))
            total += _score(Covariance(Dense(moments), np.ones(P)), values[day : day + horizon])
        scores[horizon] = total[0] / total[1]
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--panels", nargs="+", choices=sorted({*MARKETS, *PANELS}), default=MARKETS)
    parser.add_argument("--no-rivals", action="store_true")
    options = parser.parse_args()
    for panel in options.panels:
        data = load(panel)
        table = pd.DataFrame({"default": of_model(volatility.GPRNVolatility(), *data)})
        if not options.no_rivals:
            rivals = {name: of_model(model, *data) for name, model in RIVALS.items()}
            rivals |= {f"direct {own}": direct(*own, *data) for own in product((0.99, 0.997), (*_SHRINKAGES, 0.6))}
            table = table.assign(best=pd.DataFrame(rivals).max(axis=1), rival=pd.DataFrame(rivals).idxmax(axis=1))
        print(f"\n{panel}\n{table.round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main()
