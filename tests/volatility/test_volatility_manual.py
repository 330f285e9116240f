"""The manual's examples run, and its figures on real data hold."""

import os
import re
from pathlib import Path

import numpy as np
import pytest

from experiments.volatility_panels import load
from mogp.volatility import GPRNVolatility, IteratedEWMA, backtest

needs_data = pytest.mark.skipif(not os.environ.get("MOGP_DATA_DIR"), reason="MOGP_DATA_DIR is not set")


def test_the_examples_run(tmp_path, monkeypatch):
    page, namespace = (Path(__file__).parents[2] / "docs/volatility.md").read_text("utf-8"), {}
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), namespace)
    assert namespace["result"].summary["log_score"].idxmax() == "GPRNVolatility"


@needs_data
def test_twenty_stocks_through_march_2020():
    ours, rival = backtest(
        [GPRNVolatility(), IteratedEWMA(0.995, 0.995, shrinkage=0.1)], *load("sp20")
    ).summary.itertuples()
    assert ours.log_score > rival.log_score + 0.05
    assert ours.kupiec_p > 0.01


@needs_data
def test_equity_beats_the_best_moving_average():
    daily = backtest(GPRNVolatility(), *load("equity")).daily["GPRNVolatility"]
    assert daily["gaussian_log_density"].sum() + 1000 * np.log(100) > 2998
