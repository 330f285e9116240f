"""The default forecaster beside its rivals: one day's scores, those of sums over days, or value at risk.

Parameters are fitted once, on the first rows. Rivals' settings are tuned on the scored rows, for each score separately.
For one day, a rival gets the default's tails, a Student-t for each asset and a scale for each day, fitted there too.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from experiments import volatility_horizons, volatility_risk
from experiments.volatility_factor_ewma import FactorEWMA, best_log_density, own_shocks
from experiments.volatility_panels import MARKETS, PANELS, load
from mogp import volatility
from mogp.volatility.tails import student_log_densities

SIGNS = {"log_score": 1, "gaussian_log_score": 1, "volatility": -1}
_DECAYS = (0.7, 0.8, 0.88, 0.92, 0.94, 0.95, 0.96, 0.97, 0.98, 0.99, 0.995, 0.998, 0.9995)
_SHRINKAGES = (0.0, 0.003, 0.01, 0.03, 0.06, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8)
_NEWS = (0.0005, 0.001, 0.002, 0.004, 0.007, 0.012, 0.02, 0.03, 0.05)
_PERSISTENCES = (0.9, 0.97, 0.99, 0.997, 0.9995)
_WINDOWS = (20, 40, 60, 125, 250, 500, 1000)


def _garch(kind: type, news: float, persistence: float, **settings: Any) -> volatility.Forecaster:
    return kind(coefficients=(news, persistence - news), **settings)


def families(num_assets: int) -> dict[str, tuple[Callable[..., volatility.Forecaster], dict[str, tuple]]]:
    garch = {"news": _NEWS, "persistence": _PERSISTENCES, "shrinkage": (True,) if num_assets > 25 else (False, True)}
    found = {
        "rolling window": (volatility.RollingWindow, {"window": _WINDOWS, "shrinkage": _SHRINKAGES}),
        "EWMA": (volatility.EWMA, {"decay": _DECAYS, "shrinkage": _SHRINKAGES}),
        "diagonal EWMA": (volatility.EWMA, {"decay": _DECAYS, "diagonal": (True,)}),
        "iterated EWMA": (
            volatility.IteratedEWMA,
            {"volatility_decay": _DECAYS, "correlation_decay": _DECAYS[-7:], "shrinkage": _SHRINKAGES},
        ),
        "factor EWMA": (
            FactorEWMA,
            {
                "num_factors": tuple(count for count in (1, 2, 3, 5, 8, 12, 18, 27, 40) if count < num_assets),
                "variance_decay": (0.9, 0.94, 0.97, 0.98, 0.99, 0.995),
                "correlation_decay": (0.97, 0.99, 0.995, 0.998),
            },
        ),
        "DCC": (partial(_garch, volatility.DCC), garch | {"margins": ("gaussian", "t"), "asymmetric": (False, True)}),
        "DCC, as fitted": (volatility.DCC, {}),
        "BEKK": (partial(_garch, volatility.BEKK), garch),
    }
    return found | ({"diagonal BEKK": (volatility.BEKK, {"diagonal": (True,)})} if num_assets <= 10 else {})


def measure(model: volatility.Forecaster, returns: np.ndarray, start: int) -> dict[str, float]:
    state, rows, shocks, P = model.fit(returns[:start])._fitted, [], [], returns.shape[1]
    for y in returns[start:]:
        covariance = state.ahead(1)[0]
        shocks.append(own_shocks(covariance, y))
        rows.append((covariance.log_determinant(), covariance.minimum_variance_weights() @ y))
        state.step(y)
    (log_determinants, portfolio), squares = np.transpose(rows), np.square(shocks).sum(1)
    return {
        "log_score": float(best_log_density(np.array(shocks)) - 0.5 * log_determinants.mean()) / P,
        "gaussian_log_score": float(np.mean(student_log_densities(squares, P, None) - 0.5 * log_determinants)) / P,
        "volatility": float(portfolio.std(ddof=1) * np.sqrt(252)),
    }


def _neighbours(settings: dict[str, Any], grids: dict[str, tuple]) -> Iterator[dict[str, Any]]:
    for name, grid in grids.items():
        position = grid.index(settings[name])
        yield from (settings | {name: grid[other]} for other in (position + 1, position - 1) if 0 <= other < len(grid))


def tune(build: Callable, grids: dict[str, tuple], returns: np.ndarray, start: int) -> dict[str, Any]:
    """Each score's best, by steps to a better neighbour on the grids until there is none."""
    scores = cache(lambda **settings: measure(build(**settings), returns, start))
    row, best = {}, {name: grid[len(grid) // 2] for name, grid in grids.items()}
    for score, sign in SIGNS.items():
        level = sign * scores(**best)[score]
        while better := next((own for own in _neighbours(best, grids) if sign * scores(**own)[score] > level), None):
            best, level = better, sign * scores(**better)[score]
        row |= {score: sign * level, f"{score} at": " ".join(map(str, best.values()))}
    return row


def one_day(returns: pd.DataFrame, start: int) -> pd.DataFrame:
    print(volatility.backtest(volatility.GPRNVolatility(), returns, start), flush=True)
    rivals = families(returns.shape[1])
    return pd.DataFrame([tune(*own, returns.to_numpy(), start) for own in rivals.values()], list(rivals))


if __name__ == "__main__":
    parts = {"day": one_day, "sums": volatility_horizons.scores, "risk": volatility_risk.scores}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, default="day")
    parser.add_argument("--panels", nargs="+", choices=sorted({*MARKETS, *PANELS}))
    options = parser.parse_args()
    for panel in options.panels or (PANELS if options.part == "day" else MARKETS):
        print(f"\n{panel}\n{parts[options.part](*load(panel)).round(4).to_string()}", flush=True)
