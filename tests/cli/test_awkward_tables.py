"""Codes for missing values and NetCDF files, from the file to the result."""

import io

import numpy as np
import pandas as pd
import pytest
import xarray as xr

x = np.linspace(0, 6, 30)
TRUTH = pd.DataFrame({"x": x, "warm": 12 + np.sin(x), "cold": -2 * np.sin(x)})
GAPS, QUICK = [4, 11, 17], "--model independent --quiet"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TRUTH.assign(warm=TRUTH["warm"].mask(TRUTH.index.isin(GAPS), -999)).to_csv("coded.csv", index=False)


def test_a_code_is_refused_until_it_is_called_a_gap_or_real(run):
    command = f"impute coded.csv --inputs x {QUICK}"
    np.testing.assert_allclose(pd.read_csv(io.StringIO(run(f"{command} --missing -999").out)), TRUTH, atol=0.01)
    assert (pd.read_csv(io.StringIO(run(f"{command} --real -999").out))["warm"][GAPS] == -999).all()
    assert "'warm' is -999 in line 6 (3 cells in all)" in run(command, code=1).err
    assert "--real" in run(f"{command} --real high", code=2).err


def test_a_saved_model_refuses_a_code_in_a_single_row(run):
    run(f"fit coded.csv --inputs x --missing -999 {QUICK} --out fit.mogp")
    pd.DataFrame({"x": [-9999]}).to_csv("input.csv", index=False)
    pd.DataFrame({"x": [1.0], "warm": [-999]}).to_csv("observed.csv", index=False)
    assert "'x' is -9999 in line 2" in run("predict fit.mogp input.csv", code=1).err
    assert "'warm' is -999 in line 2" in run("predict fit.mogp observed.csv --condition", code=1).err
    result = pd.read_csv(io.StringIO(run("predict fit.mogp observed.csv --condition --missing -999").out))
    assert result["warm_mean"][0] == pytest.approx(12 + np.sin(1), abs=0.01)


def test_a_netcdf_field_is_filled(run):
    field = xr.DataArray(
        TRUTH[["warm", "cold"]].to_numpy(copy=True), {"time": pd.date_range("2024", periods=30), "lat": [1, 2]}
    )
    field[GAPS, 0] = np.nan
    field.to_dataset(name="t").to_netcdf("field.nc")
    filled = pd.read_csv(io.StringIO(run(f"impute field.nc --inputs time {QUICK}").out))
    np.testing.assert_allclose(filled[["t[lat=1]", "t[lat=2]"]], TRUTH[["warm", "cold"]], atol=0.01)


def test_no_asset_is_left_out_of_the_risk_for_its_spelling(run):
    returns = pd.DataFrame(np.random.default_rng(0).normal(0, 0.01, (60, 2)).round(4), columns=["A", "B"])
    prices, days = (1000 * np.exp(returns.cumsum())).round(2), pd.bdate_range("2024", periods=60, name="date")

    def risk(table, flags="", code=0):
        table.set_axis(days).to_csv("panel.csv")
        return run(f"volatility panel.csv --models ewma --no-backtest --out - --quiet {flags}", code=code)

    assert risk(prices.assign(B=prices["B"].map("${:,.2f}".format))).out == risk(prices).out
    percent = returns.map("{:.2%}".format)
    spelled, plain = (pd.read_csv(io.StringIO(risk(table, "--returns").out)) for table in (percent, returns))
    pd.testing.assert_frame_equal(spelled, plain)
    assert "'B' have percent signs" in risk(returns.assign(B=percent["B"]), "--returns", code=1).err
