"""`mogp volatility`, from a file to its results."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import mogp
from mogp.volatility import EWMA, GPRNVolatility, backtest, simulate

RETURNS = simulate(121, 3, seed=6)[0].set_axis(["A", "B", "C"], axis=1)
PRICES = 50 * np.exp(RETURNS.cumsum() / 100)


@pytest.fixture
def run(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PRICES[::-1].assign(note="x").to_csv("prices.csv")
    return lambda command, code=0: run(f"volatility {command}", code=code)


def test_it_prints_and_writes_what_the_library_finds(run, tmp_path):
    out, err = run("prices.csv --models gprn,ewma --weights A=0.7,C=0.3 --horizon 3 --out-dir results --save risk.mogp")
    weights = {"A": 0.7, "C": 0.3}
    result = backtest({"gprn": GPRNVolatility(), "ewma": EWMA()}, RETURNS[1:], weights=weights)
    summary = pd.read_csv("results/summary.csv", index_col="model").drop(columns="seconds")
    np.testing.assert_allclose(summary, result.summary.drop(columns="seconds"), rtol=1e-3)
    daily = pd.read_csv("results/daily.csv").query("model == 'ewma'")
    assert list(daily["date"]) == list(RETURNS.index[61:].strftime("%Y-%m-%d"))
    forecast = mogp.load("risk.mogp").forecast(3, cumulative=True)
    np.testing.assert_allclose(pd.read_csv("results/risk.csv")["value_at_risk"], forecast.value_at_risk(weights))
    np.testing.assert_allclose(pd.read_csv("results/covariance.csv", index_col=0), forecast.covariance()[-1])
    assert len(list((tmp_path / "results").glob("*.png"))) == 4
    assert "Diebold-Mariano" in out
    assert f"{forecast.index[-1]:%Y-%m-%d}" in out
    assert "Skipped: 'note'" in err


def test_returns_long_tables_and_undated_ones_give_the_same_risk(run):
    RETURNS[1:].to_parquet("returns.parquet")
    PRICES.rename_axis(columns="ticker").stack().rename("close").to_csv("long.csv")
    PRICES.to_csv("undated.csv", index=False)
    sources = ("prices.csv", "returns.parquet --returns", "long.csv --long ticker,close", "undated.csv")
    outputs = [run(f"{source} --models ewma --no-backtest --format json") for source in sources]
    risks = [json.loads(out)[0]["value_at_risk"] for out, _ in outputs]
    simple, given = (
        own.forecast().value_at_risk().item() for own in (EWMA().fit_prices(PRICES, True), EWMA().fit(RETURNS[1:]))
    )
    np.testing.assert_allclose(risks, [simple, given, simple, simple], rtol=1e-5)
    assert "taken as oldest first" in outputs[-1].err


def test_the_scores_alone_go_to_standard_output(run):
    out, _ = run("prices.csv --models riskmetrics,rolling --start 2015-05-01 --refit-every 20 --window 60 --out -")
    assert pd.read_csv(io.StringIO(out))["expected_exceedances"].tolist() == pytest.approx([0.37, 0.37])


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (RETURNS, "", "add --returns"),
        (PRICES, "--returns", "leave out --returns"),
        (pd.concat([PRICES, PRICES[:1]]), "", "more than one row dated 2015-01-05"),
        (PRICES.set_axis(["Open", "High", "Close"], axis=1), "", "one asset's fields"),
        (PRICES, "--weights D=1", "not among the assets"),
        (PRICES, "--assets A,Z", "no column 'Z'"),
        (PRICES, "--date A", "does not hold dates"),
        (PRICES, "--start 5", "needs 30 rows"),
        (PRICES, "--save given.csv", "also an input"),
    ],
)
def test_mistakes_get_one_line(run, table, options, message):
    table.to_csv("given.csv")
    out, err = run(f"given.csv --quiet {options}", code=1)
    assert (out, err.count("\n")) == ("", 1)
    assert message in err


@pytest.mark.parametrize("options", ["--models garch", "--weights A", "--level 99", "--returns --stale-after 2"])
def test_wrong_usage_exits_with_two(run, options):
    assert options.split()[-2] in run(f"prices.csv {options}", code=2).err
