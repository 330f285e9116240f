"""Times the default forecaster and DCC in one run, and watches the memory of a long backtest."""

import argparse
import time
from collections.abc import Callable
from importlib import import_module

import numpy as np
import pandas as pd
import psutil

from experiments.volatility_panels import PANELS, load
from mogp import volatility

_DAYS = 200
_USES: dict[str, Callable[[volatility.Forecast], object]] = {
    "update, forecast": lambda forecast: forecast,
    "and minimum-variance weights": volatility.Forecast.minimum_variance_weights,
    "and value at risk": volatility.Forecast.value_at_risk,
}


def measure(model: volatility.Forecaster, returns: np.ndarray, start: int, clock: Callable[[], float]) -> dict:
    begun = clock()
    model = volatility.backtest({"only": model}, returns, start).models["only"]
    row = {"fit and backtest, s": clock() - begun}
    for name, use in _USES.items():
        begun = clock()
        for day in returns[start : start + _DAYS]:
            use(model.update(day).forecast())
        row[f"{name}, ms"] = 1e3 * (clock() - begun) / _DAYS
    return row


def memory(returns: np.ndarray, start: int) -> None:
    """Over 5,000 days, which repeat the panel's."""
    long, process = np.resize(returns, (start + 5000, returns.shape[1])), psutil.Process()

    def watch(name: str, done: int, total: int) -> None:
        if done % 1000 == 0 or done == 100:
            print(f"Resident after {done:,} days: {process.memory_info().rss / 2**20:.1f} MiB")

    volatility.backtest(volatility.GPRNVolatility(), long, start, progress=watch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--panel", choices=PANELS, default="sp471")
    parser.add_argument("--cpu-time", action="store_true", help="count this process's CPU time, not the wall clock")
    options = parser.parse_args()
    (returns, start), clock = load(options.panel), time.process_time if options.cpu_time else time.perf_counter
    import_module("arch")  # imports stay out of the timings
    models = {"GPRN": volatility.GPRNVolatility(), "DCC": volatility.DCC(), "Gaussian DCC": volatility.DCC("gaussian")}
    table = pd.DataFrame({name: measure(model, returns.to_numpy(), start, clock) for name, model in models.items()})
    print(table.assign(ratio=table.iloc[:, 1:].min(axis=1) / table["GPRN"]).round(3).to_string())
    memory(returns.to_numpy(), start)


if __name__ == "__main__":
    main()
