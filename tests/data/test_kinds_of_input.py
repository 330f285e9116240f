"""Categories, dates and gridded fields, held to the same data given as plain numbers."""

import datetime
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import mogp
from mogp.data.checked_table import read_inputs, read_outputs
from mogp.data.schema import Schema

FOLDER = Path(__file__).parents[1]
FILES = FOLDER / "model_files" / "format-1" / "labelled"
OFFSETS = {"chalk": 0.0, "clay": 2.0, "sand": -1.0}
x = np.linspace(0, 6, 36)
X = pd.DataFrame({"rock": list(OFFSETS) * 12, "x": x})
TRUTH = np.sin(x)[:, None] + np.outer(X["rock"].map(OFFSETS), [1.0, -0.5])
Y = pd.DataFrame(TRUTH + 0.05 * np.random.default_rng(0).normal(size=(36, 2)), columns=["a", "b"])


def make_field():
    """Dimensions of different sizes, time not first, a masked cell and a gap."""
    lat, time, lon = [-0.5, 0.5], pd.date_range("2024-01-01", periods=12), [7.0, 8.0, 9.0]
    phases = np.arange(6).reshape(2, 1, 3)
    values = phases + np.sin(np.arange(12)[:, None] / 3 + phases) + 0.02 * np.cos(np.arange(72) ** 2).reshape(2, 12, 3)
    values[0, :, 1] = values[1, 4, 2] = np.nan
    field = xr.DataArray(values, {"lat": lat, "time": time, "lon": lon}, name="sst")
    field.lon.attrs["units"] = "degrees_east"
    return field.assign_coords(area=(("lat", "lon"), np.arange(6.0).reshape(2, 3)), depth=5)


FIELD = make_field()
LATER = FIELD.time[:3] + np.timedelta64(12, "h")


def schema_of(X):
    inputs = read_inputs(X)
    return Schema.of(inputs, read_outputs(np.ones(len(X)), "Y", inputs))


@pytest.fixture(scope="module")
def model():
    return mogp.IndependentGP().fit(X, Y)


@pytest.fixture(scope="module")
def field_model():
    return mogp.IndependentGP().fit(FIELD.time, FIELD)


def test_categories_act_as_their_indicators(model):
    dummies = pd.get_dummies(X["rock"], dtype=float).assign(x=x).to_numpy()
    np.testing.assert_allclose(model.predict(X[["x", "rock"]]), mogp.IndependentGP().fit(dummies, Y).predict(dummies))
    assert np.abs(model.predict(X) - TRUTH).max(axis=None) < 0.15
    assert model.input_names_ == ["rock=chalk", "rock=clay", "rock=sand", "x"]
    assert "rock=clay" in model.summary()


def test_categories_are_remembered_whatever_new_rows_hold(model, tmp_path):
    model.save(tmp_path / "fit.mogp")
    loaded, expected = mogp.load(tmp_path / "fit.mogp"), model.predict(X).iloc[[2]]
    for new in (X.iloc[[2]], X.iloc[[2]].astype({"rock": "category"}), [[" sand", x[2]]]):
        np.testing.assert_allclose(loaded.predict(new), expected)


@pytest.mark.parametrize(
    ("label", "message"),
    [("flint", "'flint' in row 0, a category that.*'chalk', 'clay', 'sand'"), ("CLAY", "mean 'clay'"), (None, "empty")],
)
def test_an_unknown_category_is_named(model, label, message):
    with pytest.raises(ValueError, match=message):
        model.predict(pd.DataFrame({"rock": [label], "x": 1.0}))


def test_a_category_that_a_fold_lacks_does_not_stop_a_comparison():
    scores = mogp.compare([mogp.IndependentGP()], X, Y, "grouped", 2, groups=X["rock"])
    assert np.isfinite(scores["smse"]).all()


def test_codes_match_whatever_their_type():
    schema = schema_of(pd.DataFrame({"use": pd.Categorical([3, 1, 3], [1, 2, 3])}))
    for codes in ([2, 3], [2.0, 3.0], ["2", "3"]):
        np.testing.assert_array_equal(schema.inputs(pd.DataFrame({"use": codes})).values, [[0, 1, 0], [0, 0, 1]])


def test_identifiers_and_near_twins_are_not_silently_categories():
    with pytest.raises(ValueError, match="different label in every row"):
        read_inputs(X.assign(site=[f"S{row}" for row in range(36)]))
    with pytest.raises(ValueError, match="101 categories"):
        read_inputs(pd.DataFrame({"site": [f"S{row // 2}" for row in range(202)]}))
    with pytest.warns(UserWarning, match="separate categories 'Clay', 'clay'"):
        read_inputs(pd.DataFrame({"rock": ["clay", "Clay", "clay"]}))


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.permutations(range(6)), st.permutations(["rock", "x", "day"]), st.sampled_from([None, "Asia/Tokyo"]))
def test_inputs_survive_reordering_and_the_way_back(rows, columns, zone):
    frame = X[:6].assign(day=pd.date_range("2024-03-01", periods=6, tz=zone))
    schema, values = schema_of(frame), read_inputs(frame).values
    assert schema_of(frame.iloc[rows]) == schema
    np.testing.assert_array_equal(schema.inputs(frame.iloc[rows][columns]).values, values[rows])
    np.testing.assert_array_equal(schema.inputs(schema.as_given(values)).values, values)


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (["1970-01-02", "1970-01-13 06:00"], [86400, 12.25 * 86400]),
        (["02/01/1970", "13/01/1970"], [86400, 12 * 86400]),
        (["1970-01-02T01:00+01:00", "1970-01-02T00:00Z"], [86400, 86400]),
        ([datetime.date(1970, 1, 2)], [86400]),
        ([datetime.time(6, 30), datetime.time(0, 0, 1)], [23400, 1]),
        (["6:30 PM", "12:00 AM"], [66600, 0]),
    ],
)
def test_dates_and_times_may_be_text_or_objects(cells, seconds):
    assert read_inputs(pd.DataFrame({"when": cells})).values[:, 0].tolist() == seconds


def test_doubtful_dates_and_a_lost_zone_are_reported():
    with pytest.raises(ValueError, match="'01/02/2024' in row 0, which is not clearly a date"):
        read_inputs(pd.DataFrame({"when": ["01/02/2024"]}))
    days = pd.date_range("2024-01-01", periods=3)
    with pytest.warns(UserWarning, match="has no time zone, but had one"):
        schema_of(days.tz_localize("Asia/Tokyo")).inputs(days)


def test_a_field_comes_back_on_its_grid(field_model, tmp_path):
    cells = FIELD.transpose("time", ...).to_numpy().reshape(12, 6)
    plain = mogp.IndependentGP().fit(FIELD.time.to_numpy(), np.delete(cells, 1, axis=1))
    expected = np.insert(plain.predict(LATER.to_numpy()), 1, np.nan, axis=1).reshape(3, 2, 3)
    grid = FIELD.transpose("time", ...)[:3].assign_coords(time=LATER.to_numpy()).copy(data=expected)
    field_model.save(tmp_path / "fit.mogp")
    for fitted in (field_model, mogp.load(tmp_path / "fit.mogp")):
        mean = fitted.predict(LATER)
        xr.testing.assert_allclose(mean, grid)
        assert (mean.name, mean.lon.units) == ("sst", "degrees_east")
    assert field_model.output_names_[:2] == ["sst[lat=-0.5 lon=7.0]", "sst[lat=-0.5 lon=9.0]"]


def test_a_fields_gaps_are_filled_and_its_mask_is_kept(field_model):
    filled = field_model.impute(FIELD.time, FIELD).mean.transpose(*FIELD.dims)
    xr.testing.assert_equal(filled.where(FIELD.notnull()), FIELD)
    assert abs(filled[1, 4, 2] - 5 - np.sin(4 / 3 + 5)) < 0.1
    assert filled.isnull().sum() == 12


def test_cells_are_matched_by_their_coordinates(field_model):
    prediction = field_model.predict_distribution(FIELD.time)
    turned = FIELD.transpose("lon", "time", "lat").sortby("lat", ascending=False).rename("other")
    np.testing.assert_allclose(prediction.log_density(turned), prediction.log_density(FIELD))
    part = prediction.log_density(FIELD.sel(lon=[9.0]))
    np.testing.assert_allclose(part, prediction.log_density(FIELD.where(FIELD.lon == 9)))
    assert (prediction.log_density(FIELD * np.nan) == 0).all()
    with pytest.raises(ValueError, match=r"lon=7\.5\]', .*not fitted on"):
        prediction.log_density(FIELD.assign_coords(lon=FIELD.lon + 0.5))


def test_a_field_can_be_scored_and_watched():
    model = mogp.IndependentGP().fit(FIELD.time, FIELD, validation=(FIELD.time, FIELD))
    errors = ((model.predict(FIELD.time) - FIELD) ** 2).mean("time") / FIELD.var("time")
    assert model.score(FIELD.time, FIELD) == pytest.approx(1 - float(errors.mean()))
    assert model.history_["validation_smse"].iloc[-1] == pytest.approx(float(errors.mean()), abs=1e-3)


def test_a_dataset_comes_back_as_one():
    both = xr.Dataset({"u": FIELD, "v": 1 - FIELD, "step": ("time", np.arange(12.0))})
    filled = mogp.IndependentGP().fit(both[["step"]], both[["u", "v"]]).impute(both[["step"]], both[["u", "v"]]).mean
    xr.testing.assert_equal(filled.where(FIELD.notnull()).transpose(*FIELD.dims), both[["u", "v"]])
    with pytest.raises(ValueError, match="differ in their dimensions"):
        mogp.IndependentGP().fit(FIELD.time, both)
    with pytest.raises(ValueError, match="unclear which goes with X"):
        mogp.IndependentGP().fit(np.arange(5.0), FIELD)


def test_released_files_with_categories_and_a_grid_answer_as_they_did():
    with np.load(FILES / "answers.npz") as expected:
        np.testing.assert_allclose(mogp.load(FILES / "categories.mogp").predict(X), expected["categories"], 1e-6)
        np.testing.assert_allclose(mogp.load(FILES / "field.mogp").predict(LATER), expected["field"], 1e-6)


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    page = (FOLDER.parent / "docs" / "tables.md").read_text("utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), namespace)
    assert namespace["filled"].isnull().sum() == namespace["field"].sizes["time"]
    assert namespace["Y"].shape == (20, 2)


if __name__ == "__main__":  # Writes the model files, once for each format version.
    folder = Path(sys.argv[1])
    folder.mkdir()
    by_rock, on_grid = mogp.IndependentGP().fit(X, Y), mogp.IndependentGP().fit(FIELD.time, FIELD)
    by_rock.save(folder / "categories.mogp")
    on_grid.save(folder / "field.mogp")
    np.savez(folder / "answers.npz", categories=by_rock.predict(X), field=on_grid.predict(LATER))
