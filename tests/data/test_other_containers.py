"""Other libraries' frames, masks, fill values and calendars, held to the same data in pandas."""

import cftime
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

import mogp
from mogp.data.checked_table import read_inputs, read_outputs, read_tasks
from mogp.data.labels import read_labels
from mogp.data.schema import Schema

DAYS = np.array([86400.0, 2 * 86400, 4 * 86400, 5 * 86400])
X = pd.DataFrame(
    {"t": pd.to_datetime(DAYS, unit="s").as_unit("ns"), "lag": pd.to_timedelta(DAYS, "s"), "rock": list("abab")}
).assign(z=[0.5, 1.5, 2.5, 4.0])
Y = pd.DataFrame({"u": [1.0, np.nan, 3, 4], "v": [5.0, 6, 7, 9]})
INPUTS = read_inputs(X)
SCHEMA = Schema.of(INPUTS, read_outputs(Y, "Y", INPUTS))
FRAMES = {
    "pyarrow": pa.table,
    "batch": pa.record_batch,
    "polars": pl.from_pandas,
    "lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow in pandas": lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_any_frame_is_matched_by_name(kind):
    make = FRAMES[kind]
    inputs = SCHEMA.inputs(make(X[X.columns[::-1]]))
    np.testing.assert_array_equal(inputs.values, np.c_[DAYS, DAYS, [1, 0, 1, 0], [0, 1, 0, 1], X["z"]])
    np.testing.assert_array_equal(SCHEMA.outputs(make(Y[["v", "u"]]), "Y", inputs), Y)
    assert Schema.of(read_inputs(make(X)), read_outputs(make(Y), "Y", inputs)) == SCHEMA
    assert mogp.metrics.mae(make(Y), make(Y[["v", "u"]] + 0.5)) == 0.5


@pytest.mark.parametrize("kind", [*map(pa.timestamp, ("s", "ms", "us", "ns")), pa.timestamp("ns", "UTC"), pa.date32()])
def test_dates_are_read_in_their_own_unit(kind):
    table = pa.table({"t": pa.array(X["t"]).cast(kind)})
    for given in (table, table["t"], pl.from_arrow(table), table.to_pandas(types_mapper=pd.ArrowDtype)):
        inputs = read_inputs(given)
        assert inputs.is_time == [True] and inputs.values[:, 0].tolist() == DAYS.tolist()


def test_tasks_and_warm_starts_match_other_frames_by_name():
    points = pl.DataFrame(np.random.default_rng(0).random((20, 2)), ["x", "z"])
    turned, y = points.select("z", "x"), np.sin(4 * points["x"].to_numpy())
    by_task = mogp.GP().fit_tasks({"p": (points, y), "q": (turned, y)})
    np.testing.assert_allclose(by_task.predict(points), np.c_[y, y], atol=0.01)
    again = mogp.IndependentGP(warm_start=True).fit(points, y).fit(turned, y)
    np.testing.assert_allclose(again.predict(points), y, atol=0.01)


def test_rows_without_labels_go_with_any_labels():
    later = Y.set_axis([2, 3, 4, 5])
    for inputs in (read_inputs(pl.from_pandas(X)), SCHEMA.inputs(pa.table(X)), read_inputs(X.set_axis(X["t"]))):
        np.testing.assert_array_equal(read_outputs(later, "Y", inputs).values, Y)


def test_labels_that_partly_overlap_are_refused():
    inputs = read_inputs(X.drop(index=0))
    with pytest.raises(ValueError, match="only some row labels in common: row 1 of X stands beside row 0 of Y"):
        read_outputs(Y.drop(index=3), "Y", inputs)
    with pytest.raises(ValueError, match="X and tasks have only some"):
        read_tasks(X["rock"].drop(index=3), inputs)
    with pytest.raises(ValueError, match="X and y have only some"):
        read_labels(X["rock"].drop(index=3), inputs)


def test_a_mask_is_a_gap_wherever_it_is():
    masked = np.ma.masked_equal(Y.fillna(77).to_numpy(int), 77)
    for given in (masked, list(masked), tuple(masked)):
        np.testing.assert_array_equal(read_outputs(given, "Y", INPUTS).values, Y)
        assert mogp.metrics.mae(given, Y.fillna(0).to_numpy() + 2) == 2
        assert mogp.metrics.smse([[4, 9]], [[4 - 2 / 3, 9 - 9 / 8]], given) == pytest.approx(0.25)
    with pytest.raises(ValueError, match="no label at position 1"):
        read_labels(np.ma.masked_equal([0, 7, 1, 0], 7), INPUTS)
    with pytest.raises(ValueError, match="tasks is empty in row 1"):
        read_tasks(np.ma.masked_equal([0, 7, 1, 0], 7), INPUTS)


@pytest.mark.parametrize("attribute", ["_FillValue", "missing_value"])
@pytest.mark.parametrize(("dtype", "code"), [("float32", -0.1), ("int16", 255)])
def test_an_undecoded_fill_value_is_a_gap(attribute, dtype, code):
    field = xr.DataArray(Y.fillna(code).to_numpy(dtype), dims=["row", "site"], attrs={attribute: code})
    for given in (field, xr.Dataset({"u": field[:, 0], "v": field[:, 1]})):
        np.testing.assert_array_equal(read_outputs(given, "Y", INPUTS).values, Y)
    assert mogp.metrics.mae(field, Y.fillna(0).to_numpy()) == 0
    with pytest.raises(ValueError, match="NaN in row 1"):
        read_inputs(field)


@pytest.mark.parametrize(
    ("calendar", "date", "expected"),
    [
        ("noleap", (2000, 3, 1, 6), "2000-03-01T06"),
        ("noleap", (1, 1, 1), "0001-01-01"),
        ("standard", (2300, 7, 4), "2300-07-04"),
        ("julian", (1900, 3, 1), "1900-03-14"),
        ("360_day", (2001, 7, 1), "2001-07-02T12"),  # half way through the year
        ("360_day", (2000, 2, 30), "2000-02-29T23:36"),
    ],
)
def test_a_model_calendar_gives_dates(calendar, date, expected):
    time = xr.DataArray([cftime.datetime(*date, calendar=calendar)], dims="time", name="time")
    inputs = read_inputs(time)
    assert inputs.is_time == [True]
    assert inputs.values[0, 0] == pytest.approx(np.datetime64(expected, "s").astype(float), abs=1e-3)


def test_a_field_on_a_model_calendar_is_filled_and_matched_after_a_cast():
    time = xr.date_range("2001-02-20", periods=24, calendar="360_day", use_cftime=True)
    truth = xr.DataArray(np.sin(np.arange(24)[:, None] / 4 + [0, 1]), {"time": time, "lat": np.float32([0.1, 0.7])})
    field = truth.copy()
    field[10, 1] = np.nan
    model = mogp.IndependentGP().fit(field.time, field)
    for lat in (field.lat, field.lat.astype(float), [0.1, 0.7]):
        xr.testing.assert_allclose(model.impute(field.time, field.assign_coords(lat=lat)).mean, truth, atol=0.01)
