"""The Wishart process's bands where the true covariances are known, its path through a crash, and its forecasts."""

from typing import Any

import numpy as np

from experiments.volatility_panels import equity_truth, load
from mogp import volatility

_FUNDS = ["VTI", "AGG", "XLK", "XLF", "XLE"]


def own_returns(seed: int, num_rows: int = 200, num_assets: int = 4) -> tuple[np.ndarray, np.ndarray]:
    """Returns and their covariances, from one node whose weights are Matérn-3/2 with a lengthscale of 60 rows."""
    rng, rows = np.random.default_rng(seed), np.arange(num_rows)
    distances = np.sqrt(3) * np.abs(rows[:, None] - rows) / 60
    root = np.linalg.cholesky((1 + distances) * np.exp(-distances) + 1e-8 * np.eye(num_rows))
    W = root @ rng.standard_normal((num_rows, num_assets))
    truth = W[:, :, None] * W[:, None] + 0.3 * np.eye(num_assets)
    return (np.linalg.cholesky(truth) @ rng.standard_normal((num_rows, num_assets, 1)))[..., 0], truth


def history(returns: Any, truth: np.ndarray) -> str:
    path = volatility.WishartProcess().fit(returns).covariance_path()
    inside, error = (path.lower < truth) & (truth < path.upper), np.sqrt(np.square(path.mean - truth).mean())
    return f"RMSE {error:.2f}, 95% bands cover {inside.mean():.1%}, of variances {inside.diagonal(0, 1, 2).mean():.1%}"


def forecasts(returns: Any, start: Any) -> str:
    summary = volatility.backtest([volatility.WishartProcess(), volatility.EWMA()], returns, start).summary
    return summary[["log_score", "gaussian_log_score"]].round(3).to_string()


def main() -> None:
    (returns, start), funds = load("equity"), load("etfs")[0][_FUNDS]
    print("equity:", history(returns[:start], equity_truth()[:start]), flush=True)
    print("returns drawn with constant levels:", history(*own_returns(seed=10)), flush=True)
    path = volatility.WishartProcess().fit(funds.loc["2019-07":"2020-06"]).covariance_path()
    found, realised = path.mean[path.index.strftime("%Y-%m") == "2020-03", 0, 0], funds.loc["2020-03", "VTI"] ** 2
    print(f"VTI's volatility in March 2020: {found.mean() ** 0.5:.2f}, realised {realised.mean() ** 0.5:.2f}")
    print(f"equity, one day ahead\n{forecasts(returns, start)}", flush=True)
    print(f"five funds, 2019 and 2020\n{forecasts(funds.loc['2017':'2020'], '2019-01-01')}")


if __name__ == "__main__":
    main()
