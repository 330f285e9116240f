"""Stations on the globe, sums and sensitivities, from the command line."""

import numpy as np
import pandas as pd
import pytest

import mogp

RNG = np.random.default_rng(0)
STATIONS = pd.DataFrame({"id": [f"0{n}" for n in range(12)], "town": "x", "lon": RNG.uniform(170, 190, 12), "lat": 5.0})
X = pd.DataFrame(RNG.random((30, 2)), columns=["a", "b"])
Y = pd.DataFrame(
    np.sin(X[["a"]].to_numpy() * 3 + STATIONS.lon.to_numpy() / 10) + X[["b"]].to_numpy(), None, STATIONS.id
)
SHOWN = Y.assign(**{"03": np.nan})
PLACES = "--inputs a,b --latents 2 --output-inputs stations.csv --globe lon,lat"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    STATIONS.assign(lon=(STATIONS.lon + 180) % 360 - 180)[::-1].to_csv("stations.csv", index=False)
    X.join(SHOWN).to_csv("wide.csv", index=False)


def test_an_empty_station_is_filled_in_wide_and_long_tables(run):
    X.join(SHOWN).melt(["a", "b"]).to_csv("long.csv", index=False)
    run(f"impute wide.csv {PLACES} --out filled.csv")
    run(f"impute long.csv --long variable,value {PLACES} --out filled_long.csv")
    np.testing.assert_allclose(pd.read_csv("filled.csv")["03"], Y["03"], atol=0.02)
    np.testing.assert_allclose(pd.read_csv("filled_long.csv").value[90:120], Y["03"], atol=0.02)
    assert "stations.csv" in run(f"impute wide.csv {PLACES} --out stations.csv", code=1).err
    assert "--model gprn" in run(f"impute wide.csv {PLACES} --model lmc", code=2).err


def test_sums_and_indices_are_the_librarys(run):
    run(f"fit wide.csv {PLACES} --out fit.mogp")
    model = mogp.load("fit.mogp")
    pd.DataFrame({"id": ["03", "01"], "gap": [1, -1], "one": [None, 1]}).to_csv("sums.csv", index=False)
    run("predict fit.mogp wide.csv --combine sums.csv --out sums_out.csv")
    expected, found = model.predict_distribution(X).combine({"03": 1, "01": -1}), pd.read_csv("sums_out.csv")
    np.testing.assert_allclose(found[["gap_mean", "gap_sd"]].T, [expected.mean, expected.variance**0.5], rtol=1e-6)
    run("sensitivity fit.mogp --ranges b=0:0.5 --out indices.csv")
    np.testing.assert_allclose(pd.read_csv("indices.csv").total, model.sensitivity({"b": (0, 0.5)}).total.stack())
    assert run("sensitivity fit.mogp --overall").out.startswith("input,first_order,total\na,")
    assert "a=0:1" in run("sensitivity fit.mogp --ranges b", code=2).err
