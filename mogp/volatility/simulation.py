"""Returns with a known covariance path, for trying things out."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from mogp.support import checks

_BURN_IN = 200


def simulate(
    num_days: int = 750, num_assets: int = 10, num_factors: int = 2, seed: int = 0
) -> tuple[pd.DataFrame, np.ndarray]:
    """Dated percent returns [T, P] of a factor model with stochastic volatility and jumps, and their covariances."""
    T, P = checks.whole_number("num_days", num_days, 1, 50_000), checks.whole_number("num_assets", num_assets, 1)
    Q = checks.whole_number("num_factors", num_factors, 1)
    rng = np.random.default_rng(checks.whole_number("seed", seed, 0))
    checks.fits_memory("The covariances", T * P * (P + Q), "Simulate fewer days or assets.")

    def wander(memory: float, spread: float, *shape: int) -> np.ndarray:
        shocks = spread * np.sqrt(1 - memory**2) * rng.standard_normal((T + _BURN_IN, *shape))
        return lfilter([1.0], [1.0, -memory], shocks, axis=0)[_BURN_IN:]

    weights = rng.normal(0.0, 0.5, (Q, P)) + wander(0.995, 0.1, Q, P)
    weights[:, 0] = 1.0 + 0.5 * weights[:, 0]
    common = wander(0.98, 0.3, 1)
    loadings = weights * np.exp(common + wander(0.97, 0.25, Q))[..., None]
    deviations = rng.uniform(0.6, 1.4, P) * np.exp(common + wander(0.98, 0.2, P))
    returns = np.einsum("tq,tqp->tp", rng.standard_normal((T, Q)), loadings)
    returns += deviations * rng.standard_t(5, (T, P)) * np.sqrt(3 / 5)
    covariances = loadings.swapaxes(1, 2) @ loadings
    covariances[:, np.arange(P), np.arange(P)] += deviations**2
    dates = pd.bdate_range("2015-01-05", periods=T, name="date")
    return pd.DataFrame(returns, dates, [f"asset {number}" for number in range(1, P + 1)]), covariances
