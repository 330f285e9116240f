"""The published model on `equity`, whose true covariances are known, beside the default forecaster."""

import argparse
import time

import numpy as np
import pandas as pd

from experiments.volatility_panels import equity_truth, load
from mogp import volatility

MODELS = {
    "default": volatility.GPRNVolatility(),
    "vb": volatility.WishartProcess(),
    "ess": volatility.WishartProcess(inference="ess", num_draws=100),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    (returns, start), truth, rows = load("equity"), equity_truth(), {}
    for name in parser.parse_args().models:
        model, begun = MODELS[name], time.process_time()
        summary = volatility.backtest(model, returns, start, truth=truth).summary.iloc[0]
        rows[name] = {
            "summed Gaussian log density": returns[start:].size * (summary["gaussian_log_score"] + np.log(100)),
            "forecast RMSE": summary["covariance_rmse"],
            "CPU seconds": time.process_time() - begun,
        }
        if isinstance(model, volatility.WishartProcess):
            path, known = model.fit(returns[:start]).covariance_path(), truth[:start]
            rows[name]["historical RMSE"] = np.sqrt(np.square(path.mean - known).mean())
            rows[name]["95% bands' coverage"] = ((path.lower < known) & (known < path.upper)).mean()
    print(pd.DataFrame(rows).round(3).to_string(na_rep=""))


if __name__ == "__main__":
    main()
