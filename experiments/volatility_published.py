"""The published model's bands: on `equity`, whose true covariances are known, and on returns drawn from the model."""

import argparse
from typing import Any

import numpy as np
import pandas as pd

from experiments.volatility_panels import equity_truth, load
from mogp import volatility

MODELS = {
    "vb": volatility.WishartProcess(),
    "ess": volatility.WishartProcess(inference="ess", num_draws=100),
}


def own_returns(seed: int, num_rows: int = 200, num_assets: int = 4) -> tuple[np.ndarray, np.ndarray]:
    """Returns and their covariances, from one node whose weights are Matérn-3/2 with a lengthscale of 60 rows."""
    rng, rows = np.random.default_rng(seed), np.arange(num_rows)
    distances = np.sqrt(3) * np.abs(rows[:, None] - rows) / 60
    root = np.linalg.cholesky((1 + distances) * np.exp(-distances) + 1e-8 * np.eye(num_rows))
    W = root @ rng.standard_normal((num_rows, num_assets))
    truth = W[:, :, None] * W[:, None] + 0.3 * np.eye(num_assets)
    return (np.linalg.cholesky(truth) @ rng.standard_normal((num_rows, num_assets, 1)))[..., 0], truth


def history(model: volatility.WishartProcess, returns: Any, truth: np.ndarray) -> tuple[float, float]:
    """The RMSE of the covariance path, and the share of true entries within its 95% bands."""
    path = model.fit(returns).covariance_path()
    return np.sqrt(np.square(path.mean - truth).mean()), ((path.lower < truth) & (truth < path.upper)).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    (returns, start), truth, rows = load("equity"), equity_truth(), {}
    for name in parser.parse_args().models:
        error, coverage = history(MODELS[name], returns[:start], truth[:start])
        own = np.mean([history(MODELS[name], *own_returns(seed))[1] for seed in range(10, 13)])
        rows[name] = {"RMSE": error, "coverage": coverage, "coverage on its own returns": own}
    print(pd.DataFrame(rows).round(3).to_string())


if __name__ == "__main__":
    main()
