"""`mogp volatility`, from a file to its results."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import mogp
from mogp.volatility import EWMA, GPRNVolatility, backtest, returns_from_prices, simulate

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
    result = backtest({"gprn": GPRNVolatility(), "ewma": EWMA()}, returns_from_prices(PRICES, True), weights=weights)
    expected = result.summary.drop(columns="seconds")
    np.testing.assert_allclose(pd.read_csv("results/summary.csv")[expected.columns], expected, rtol=1e-3)
    daily = pd.read_csv("results/daily.csv").query("model == 'ewma'")
    assert list(daily["date"]) == list(RETURNS.index[61:].strftime("%Y-%m-%d"))
    forecast = mogp.load("risk.mogp").forecast(3, cumulative=True)
    np.testing.assert_allclose(pd.read_csv("results/risk.csv")["value_at_risk"], forecast.value_at_risk(weights))
    np.testing.assert_allclose(pd.read_csv("results/covariance.csv", index_col=0), forecast.covariance()[-1])
    assert len(list((tmp_path / "results").glob("*.png"))) == 4
    for name in ("risk", "contributions", "summary", "coverage", "breaches", "daily"):
        assert {"horizon", "units", "level", "portfolio"} < set(pd.read_csv(f"results/{name}.csv"))
    corner = f"returns over 3 days to {forecast.index[-1]:%Y-%m-%d}, in percent squared"
    assert pd.read_csv("results/covariance.csv").columns[0] == corner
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


def test_a_week_of_mornings_takes_one_command_each_and_equals_one_pass(run, tmp_path):
    prices = PRICES.assign(
        new=PRICES.A * PRICES.B / 40, **{"10y": RETURNS.C.cumsum() / 50, "volume": 7.0 + RETURNS.A.abs()}
    )
    prices.iloc[:117, 3] = prices.iloc[118, 0] = np.nan
    prices[:116].drop(columns="new").to_csv("history.csv")
    (tmp_path / "book.csv").write_text(
        "ticker,desk,equity,rates\nA,x,1000000,\nB,y,-250000,\nA,y,5000,\n10y,z,,-80000\n"
    )
    run("history.csv --exclude volume --differences 10y --no-backtest --save risk.mogp")
    for row in (*range(116, 121), 120):
        prices[row : row + 1].dropna(axis=1).to_csv("today.csv")
        out, err = run(
            "today.csv --update risk.mogp --positions book.csv --horizon 2" + " --out-dir today" * (row == 120)
        )
    assert "no row after the model's last date" in err
    assert f"Risk after {prices.index[-1]:%Y-%m-%d} by GPRNVolatility, in money" in out

    prices = prices.drop(columns="volume")
    whole = GPRNVolatility().fit_prices(prices[:116], percent=True, differences="10y")
    with pytest.warns(mogp.volatility.PanelWarning, match="New assets"):
        forecast = whole.update_prices(prices).forecast(2, cumulative=True)
    books = {"equity": {"A": 1_005_000, "B": -250_000}, "rates": {"10y": -80_000}}
    found, expected = pd.read_csv("today/risk.csv"), forecast.risk(books, money=True)
    np.testing.assert_allclose(found["value_at_risk"], expected["value_at_risk"], rtol=1e-5)
    assert mogp.load("risk.mogp").output_names_ == ["A", "B", "C", "10y", "new"]
    assert f"{expected['value_at_risk'].iloc[0]:,.0f}" in (tmp_path / "today/report.html").read_text("utf-8")


def test_a_refused_morning_leaves_the_model_file_as_it_was(run, tmp_path):
    EWMA().fit_prices(PRICES[:120], percent=True).save("risk.mogp")
    before = (tmp_path / "risk.mogp").read_bytes()
    (PRICES[120:] * [1, 10, 1]).to_csv("tick.csv")
    assert "bad tick" in run("tick.csv --update risk.mogp", code=1).err
    assert "not among the assets" in run("prices.csv --update risk.mogp --weights Z=1", code=1).err
    assert (tmp_path / "risk.mogp").read_bytes() == before
    run("tick.csv --update risk.mogp --accept B")
    assert mogp.load("risk.mogp").last_date_ == PRICES.index[-1]


def test_a_model_and_a_table_cannot_share_a_file(run, tmp_path):
    assert "writes both.out too" in run("prices.csv --models ewma --save both.out --out both.out", code=2).err
    assert not (tmp_path / "both.out").exists()


def test_a_rerun_leaves_no_old_result_and_touches_no_other_file(run, tmp_path):
    folder = tmp_path / "results"
    run("prices.csv --models ewma --out-dir results")
    (folder / "notes.csv").write_text("mine")
    run("prices.csv --models ewma --no-backtest --out-dir results --format json")
    tables = {f"{name}.json" for name in ("risk", "contributions", "assets", "covariance", "correlation")}
    assert {path.name for path in folder.glob("[!.]*")} == {*tables, "report.html", "notes.csv"}

    (folder / "summary.csv").write_text("mine")
    assert "summary.csv has the name of a result" in run("prices.csv --models ewma --out-dir results", code=1).err
    assert (folder / "summary.csv").read_text() == (folder / "notes.csv").read_text() == "mine"
    assert (folder / "risk.json").exists()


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


@pytest.mark.parametrize(
    "options",
    [
        "--models garch",
        "--weights A",
        "--level 99",
        "--returns --stale-after 2",
        "--update a.mogp --window 50",
        "--weights A=1 --positions A=1",
    ],
)
def test_wrong_usage_exits_with_two(run, options):
    assert options.split()[-2] in run(f"prices.csv {options}", code=2).err
