"""Codes such as -999 are never fitted as data, and data is never taken for them."""

import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mogp
from mogp.data.checked_table import CheckedTable
from mogp.support.arrays import without_codes

x = np.linspace(0, 1, 40)
X = pd.DataFrame({"x": x})
Y = pd.DataFrame({"warm": 12 + np.sin(6 * x), "cold": 3 * np.cos(6 * x)})


def check(values):
    CheckedTable.read(values, "Y").check_codes()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("codes") / "fit.mogp"
    mogp.IndependentGP().fit(X, Y).save(path)
    return mogp.load(path)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    code=st.sampled_from(
        [-99, -99.99, -999, 999, -999.9, 999.9, -999.25, -9999, 9999, -32768, 1e20, 9.96921e36, -3.4028235e38]
    ),
    rows=st.sets(st.integers(0, 39), min_size=1, max_size=38),
    dtype=st.sampled_from(["float32", "float64"]),
)
def test_a_code_is_refused_with_its_cell(code, rows, dtype):
    spoilt = Y.copy()
    spoilt.loc[list(rows), "cold"] = code
    with pytest.raises(ValueError, match=f"'cold' is .* in row {min(rows)}.* code for a missing value") as refusal:
        check(spoilt.astype(dtype))
    advised = float(re.search(r"--missing (.*?)\)", str(refusal.value))[1])
    assert np.isnan(without_codes(spoilt["cold"].to_numpy(dtype).astype(float), [advised])).sum() == len(rows)
    with mogp.real_values(advised):
        check(spoilt.astype(dtype))


@pytest.mark.parametrize(
    "column",
    [
        [*np.linspace(0, 1200, 30), -999],  # sunshine, which is never negative
        [*range(0, 360, 10), 999, 999],  # wind directions
        [*range(20, 80), 999],  # ages
        [*[0, 1] * 10, -9999, -999],
    ],
)
def test_codes_are_found_beside_wide_ranges_whole_numbers_and_one_another(column):
    with pytest.raises(ValueError, match="code for a missing value"):
        check(column)


@pytest.mark.parametrize(
    "column",
    [
        [*[1, 2, 3] * 10, 99],
        [*[0, 1, 1, 2, 4, 9] * 5, 61, 999],  # heavy-tailed counts
        [*[0] * 30, 999],
        [999] * 30,
        np.arange(-999, 1000),
        [*np.linspace(1005, 1030, 30), 999, 999],  # air pressure
        [199, 299, 499, 999] * 5,
        10.0 ** np.arange(21),
        [0, 999],
    ],
)
def test_data_that_happens_to_hold_such_a_number_is_data(column):
    assert CheckedTable.read(column, "Y").check_codes() is None


@pytest.mark.parametrize("tail", [0.5, 1, 2])
def test_heavy_tails_are_not_codes(tail):
    rng = np.random.default_rng(0)
    for values in (rng.pareto(tail, (50, 20_000)), rng.standard_t(tail, (50, 20_000))):
        assert CheckedTable.read(values.round(2), "Y").check_codes() is None
    assert CheckedTable.read(rng.pareto(tail, (50, 20_000)).round(), "Y").check_codes() is None


def test_no_benchmark_table_is_refused():
    if "MOGP_DATA_DIR" not in os.environ:
        pytest.skip("MOGP_DATA_DIR is not set")
    for path in Path(os.environ["MOGP_DATA_DIR"]).glob("*/*.csv*"):
        numbers = pd.read_csv(path).select_dtypes("number")
        assert numbers.empty or CheckedTable.read(numbers, path.name).check_codes() is None


def test_a_fit_refuses_codes_in_inputs_and_outputs():
    with pytest.raises(ValueError, match=r"X column 'x' is -9999 in row 7\..*drop those rows.*real_values\(-9999\)"):
        mogp.GPRN().fit(X.mask(X.index.to_series() == 7, -9999, axis=0), Y)
    with pytest.raises(ValueError, match=r"'warm' is -999 in row 0 \(3 cells in all\).*--missing -999"):
        mogp.GPRN().fit(X, Y.assign(warm=[-999] * 3 + list(Y["warm"][3:])))


@pytest.mark.parametrize("shape", [(40, 4200), (100_100, 2)], ids=["wide", "long"])
def test_a_streamed_table_is_checked_too(tmp_path, shape):
    values = np.random.default_rng(0).normal(size=shape).astype("float32")
    values[-3, -1] = -999.9
    np.save(tmp_path / "Y.npy", values)
    with pytest.raises(ValueError, match=f"column {shape[1] - 1} is -999.9 in row {shape[0] - 3}"):
        mogp.GPRN().fit(np.linspace(0, 1, shape[0]), tmp_path / "Y.npy")


def test_one_later_row_is_held_to_the_training_values(model):
    with pytest.raises(ValueError, match="X column 0 is -9999"):
        model.predict([[-9999]])
    with pytest.raises(ValueError, match="observed column 'cold' is -999"):
        model.predict_distribution([[0.5]], observed=pd.DataFrame({"cold": [-999]}))
    with pytest.raises(ValueError, match="Y column 0 is 9999"):
        model.predict_distribution([[0.5]]).log_density([[9999, 1]])
    with mogp.real_values(-9999):
        np.testing.assert_allclose(model.predict([[-9999]]), model.predict([[-10_000]]), rtol=1e-3)
    assert len(model.predict(np.arange(1000))) == 1000


def test_a_value_that_was_real_in_training_stays_real():
    spiked = Y.assign(cold=[-999.0, *Y["cold"][1:]])
    with mogp.real_values(-999):
        fitted = mogp.IndependentGP().fit(X, spiked)
    assert fitted.impute(X, spiked).mean["cold"][0] == -999
    with pytest.raises(ValueError, match="code for a missing value"):
        check(spiked)
