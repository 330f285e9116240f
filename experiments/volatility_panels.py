"""The volatility benchmarks' panels, as percent log returns with the number of rows to fit on.

They are read from the folder named by MOGP_DATA_DIR.
"""

from functools import partial

import numpy as np
import pandas as pd

from experiments.tasks import read_table
from mogp.volatility import returns_from_prices

MARKETS = ("etfs", "global", "sp100")
PANELS = ("sp20", "sp100", "sp471", "exchange", "exchange_rate8", "equity")
_CURRENCIES = ["CAD", "EUR", "JPY", "GBP", "CHF", "AUD", "NZD", "KRW", "MXN"]

_read = partial(read_table, index=0)


def load(name: str) -> tuple[pd.DataFrame, int]:
    if name == "equity":
        return 100 * _read("equity/returns.csv").iloc[:400], 200
    if name in ("etfs", "global"):
        return returns_from_prices(_read(f"markets/{name}.csv.gz"), percent=True), 1250
    if name == "exchange":
        prices, fitting = _read("exchange/rates_2003_2013.csv")[_CURRENCIES], 1000
    elif name == "exchange_rate8":
        prices, fitting = _read("exchange_rate8/exchange_rate.csv"), 2000
    else:
        columns = np.linspace(0, 470, int(name.removeprefix("sp"))).round(6).astype(int)
        prices, fitting = _read("sp500/prices.csv.gz").iloc[:, columns], 750
    return returns_from_prices(prices, percent=True, stale_after=0, accept=True), fitting


def equity_truth() -> np.ndarray:
    """[400, 5, 5], in squared percent."""
    return 1e4 * _read("equity/true_covariance.csv").to_numpy()[:400].reshape(-1, 5, 5)
