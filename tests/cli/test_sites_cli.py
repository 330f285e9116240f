"""--errors and --output-kinds."""

import numpy as np
import pandas as pd
import pytest
from site_tables import KINDS, of_every_kind, with_errors

import mogp


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_errors_are_read_from_wide_and_long_tables_as_the_library_takes_them(run):
    X, _, errors, Y = with_errors(40, 2)
    Y[::7, 0] = np.nan
    table = pd.DataFrame(np.hstack([X, Y, errors]), columns=["x", "a", "b", "a_err", "b_err"])
    table.to_csv("wide.csv", index=False)
    table.melt("x", ["a", "b"]).assign(value_err=errors.T.ravel()).to_csv("long.csv", index=False)
    model = mogp.GPRN(1).fit(X, Y, errors=errors)
    for name, more in ("wide", ""), ("long", " --long variable,value"):
        assert "Their errors" in run(f"fit {name}.csv --inputs x --errors _err --latents 1 --out m.mogp{more}").err
        np.testing.assert_allclose(mogp.load("m.mogp").predict(table[["x"]]), model.predict(X), atol=1e-5)
    run("predict m.mogp wide.csv --condition --errors _err --no-noise --out signal.csv")
    expected = model.predict_distribution(X, Y, False, errors=errors).mean
    np.testing.assert_allclose(pd.read_csv("signal.csv")[["a_mean", "b_mean"]], expected, atol=1e-5)
    for more in "--fitted m.mogp", "--inputs x --latents 1":
        run(f"impute wide.csv --errors _err --out filled.csv {more}")
        np.testing.assert_allclose(pd.read_csv("filled.csv")["a"], model.impute(X, Y).mean[:, 0], atol=1e-5)
    assert "such as 'a_sd'" in run("fit wide.csv --inputs x --outputs a --errors _sd --out m.mogp", code=1).err
    assert "--errors" in run("fit wide.csv --inputs x --errors _err --model lmc --out m.mogp", code=2).err
    assert "--condition" in run("predict m.mogp wide.csv --errors _err", code=2).err


def test_kinds_keep_filled_cells_and_intervals_in_range(run):
    X, Y = of_every_kind(80)
    X.join(Y.mask(np.random.default_rng(0).random(Y.shape) < 0.2)).to_csv("table.csv", index=False)
    kinds = ",".join(f"{name}={kind}" for name, kind in KINDS.items())
    run(f"impute table.csv --inputs x --latents 1 --output-kinds {kinds} --median --intervals --out filled.csv")
    filled = pd.read_csv("filled.csv")
    assert (filled.filter(regex="visits|ill|share|rain") >= 0).all(axis=None)
    assert (filled[["visits", "visits_upper", "ill"]] % 1 == 0).all(axis=None)
    assert "not a whole number" in run("fit table.csv --inputs x --output-kinds count --out m.mogp", code=1).err
    assert "not an output" in run("fit table.csv --inputs x --output-kinds x=count --out m.mogp", code=1).err
    assert "--output-kinds" in run("fit table.csv --inputs x --model gp --output-kinds count --out m.mogp", code=2).err
    assert "\"count\" for 'visits'" in run("fit table.csv --inputs x --latents 0 --out m.mogp").out
