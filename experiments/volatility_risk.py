"""Value at risk of 100 portfolios at one and ten days, beside filtered historical simulation.

Ten-day rates count a forecast on every other day. Kupiec's test takes those that do not overlap.
"""

import warnings

import numpy as np
import pandas as pd
from arch import arch_model

from mogp.volatility import GPRNVolatility, backtest, kupiec
from mogp.volatility.recursions import Margins

LEVEL, HORIZONS = 0.99, {1: 1, 10: 2}  # and the days between forecasts
_EACH, _HISTORY, _NUM_PATHS = 50, 1000, 2000


def portfolios(num_assets: int) -> np.ndarray:
    """Long-only weights that are uniform on the simplex, and then long-short ones with a net of 0 and a gross of 1."""
    rng = np.random.default_rng(0)
    hedged = rng.standard_normal((_EACH, num_assets))
    hedged -= hedged.mean(1, keepdims=True)
    return np.vstack([rng.dirichlet(np.ones(num_assets), _EACH), hedged / np.abs(hedged).sum(1, keepdims=True)])


def filtered_historical(returns: np.ndarray, start: int, horizon: int, days: np.ndarray) -> np.ndarray:
    """[days, K] for portfolios' daily returns [T, K]: a GJR-GARCH for each, driven by its last 1,000 residuals."""
    sizes = returns[:start].std(0)
    models = (arch_model(own, mean="zero", o=1) for own in (returns[:start] / sizes).T)
    with warnings.catch_warnings(action="ignore"):
        coefficients = np.transpose([model.fit(disp="off", show_warning=False).params for model in models])
    garch, variances, rng = Margins(np.ones(len(sizes)), *coefficients), [], np.random.default_rng(0)
    for row in returns / sizes:
        variances.append(garch.variances)
        garch.step(row)
    residuals, found = returns / sizes / np.sqrt(variances), []
    for day in days:
        past, paths, value = residuals[max(day - _HISTORY, 0) : day], Margins(variances[day], *coefficients), 1.0
        for _ in range(horizon):
            y = np.sqrt(paths.variances) * (past if horizon == 1 else rng.choice(past, _NUM_PATHS))
            value = value * (1 + y * sizes / 100)
            paths.step(y)
        found.append(100 * (1 - np.quantile(value, 1 - LEVEL, 0)))
    return np.array(found)


def _rates(exceeded: np.ndarray, apart: int) -> dict[str, float]:
    rejected = [kupiec(own, LEVEL).p_value < 0.05 for own in exceeded[::apart].T]
    rates = {"all": exceeded, "long-only": exceeded[:, :_EACH], "long-short": exceeded[:, _EACH:]}
    return {name: 100 * np.mean(own) for name, own in (rates | {"Kupiec rejects": rejected}).items()}


def measure(returns: pd.DataFrame, start: int, horizon: int) -> dict[str, dict[str, float]]:
    """Percentages by method. Both are scored on the same gains."""
    weights, every = portfolios(returns.shape[1]), HORIZONS[horizon]
    result = backtest(GPRNVolatility(), returns, start, horizon=horizon, every=every, weights=weights).portfolios
    gains, ours = (result.xs(name, axis=1, level="quantity") for name in ("portfolio_return", "value_at_risk"))
    daily = 100 * np.expm1(returns.fillna(0.0).to_numpy() / 100) @ weights.T
    rival = filtered_historical(daily, start, horizon, returns.index.get_indexer(ours.index) - horizon + 1)
    limits = {"GPRNVolatility": ours.to_numpy(), "filtered historical": rival}
    return {name: _rates(-gains.to_numpy() > limit, horizon // every) for name, limit in limits.items()}


def scores(returns: pd.DataFrame, start: int) -> pd.DataFrame:
    return pd.concat({f"{horizon} days": pd.DataFrame(measure(returns, start, horizon)).T for horizon in HORIZONS})
