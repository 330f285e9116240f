"""Longitude and latitude on the sphere."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn.metrics.pairwise import haversine_distances

import mogp
from mogp import plot
from mogp.data.checked_table import read_inputs
from mogp.data.globe import Globe

GLOBE = "lon", "lat"


def sites(count: int, seed: int = 0) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"lat": np.degrees(np.arcsin(rng.uniform(-1, 1, count))), "lon": rng.uniform(-180, 180, count)})


def signal(X: pd.DataFrame) -> np.ndarray:
    lon, lat = np.radians([X.lon, X.lat])
    x, y, z = np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)
    return np.c_[np.sin(2 * y + z), x * z + np.sin(2 * y + z)]


def readings(X: pd.DataFrame) -> np.ndarray:
    rng = np.random.default_rng(1)
    Y = signal(X) + 0.05 * rng.normal(size=(len(X), 2))
    Y[::7, 1] = np.nan
    return Y


@pytest.fixture(scope="module")
def model() -> mogp.GPRN:
    X = sites(80).assign(rock=["a", "b"] * 40)[["rock", "lat", "lon"]]
    return mogp.GPRN(1, globe=GLOBE).fit(X, readings(X))


def test_distances_are_chords_and_places_come_back_exactly() -> None:
    table = read_inputs(X := pd.concat([sites(50), pd.DataFrame({"lat": [90, -90, 0], "lon": [12, 360, -180]})]))
    globe = Globe.of(GLOBE, table)
    points = globe.table(table).values
    chords = 2 * np.degrees(np.sin(haversine_distances(np.radians(X)) / 2))
    np.testing.assert_allclose(np.linalg.norm(points[:, None] - points, axis=2), chords, atol=1e-7)
    np.testing.assert_array_equal(globe.table(read_inputs(globe.degrees(points))).values, points)


@pytest.mark.parametrize("solver", ["dense", "sparse", "local", "wide", "long"])
def test_every_solver_reaches_across_the_date_line_and_the_pole(solver: str) -> None:
    X = sites(150 if solver == "dense" else 300)
    X = X[(X.lon < 150) & (X.lat < 75)]
    fitted = mogp.GPRN(1, globe=GLOBE, solver=solver).fit(X, readings(X))
    twins = pd.DataFrame({"lon": [180, -180, 0, 137], "lat": [10, 10, 90, 90]})
    prediction = fitted.predict_distribution(twins)
    for values in (prediction.mean.to_numpy(), prediction.variance.to_numpy()):
        np.testing.assert_allclose(values[::2], values[1::2], rtol=1e-9)
    beside = pd.DataFrame({"lon": 179.0, "lat": np.linspace(-60, 60, 20)})
    assert np.abs(fitted.predict(beside).to_numpy() - signal(beside)).mean() < 0.07


def test_tasks_and_positions_and_another_prime_meridian() -> None:
    X, X_new = sites(60), sites(20, 1)
    y, tasks = signal(X)[np.arange(60), np.arange(60) % 2], np.arange(60) % 2
    one, other = (
        mogp.GPRN(1, globe=(1, 0), max_sweeps=1000).fit(X.to_numpy() + shift, y, tasks=tasks).predict(X_new + shift)
        for shift in (np.zeros(2), np.array([0, 123.0]))
    )
    np.testing.assert_allclose(one, other, atol=0.02)


def test_saved_and_exported_models_take_degrees(model: mogp.GPRN, tmp_path) -> None:
    X = sites(9, 2).assign(rock="b")
    expected = model.predict_distribution(X)
    model.save(tmp_path / "model")
    pd.testing.assert_frame_equal(mogp.load(tmp_path / "model").predict(X), expected.mean)
    found = model.to_tensorflow().predict(tf.constant(X[["lat", "lon"]]), tf.constant([["b"]] * 9))
    np.testing.assert_allclose(found["mean"], expected.mean, atol=1e-7)
    np.testing.assert_allclose(found["variance"], expected.variance, rtol=1e-6)


def test_reports_speak_of_the_users_columns(model: mogp.GPRN) -> None:
    assert model.input_names_ == ["rock=a", "rock=b", "lat", "lon"]
    assert model.relevances_[2:].min() > 0.1 > model.relevances_[:2].max()
    axes = plot.response(model, over=["lon", "lat"]).axes[0]
    assert axes.get_xlabel() == "lon" and 300 < np.ptp(axes.get_xlim()) < 380


@pytest.mark.parametrize(
    ("globe", "scale", "message"),
    [
        (("lat", "lon"), 1, "'lon' is beyond ±90.*longitude and then the latitude"),
        (GLOBE, [1, 1000], "'lon' is beyond ±360"),
        (("x", "y"), 1, "X has the columns 'lat', 'lon'"),
        (("lon", "y"), 1, "globe names 'y'"),
        ("lon", 1, "Name the longitude and then the latitude"),
    ],
)
def test_refusals_name_the_cause(globe, scale, message: str) -> None:
    with pytest.raises(ValueError, match=message):
        mogp.GPRN(globe=globe).fit(sites(20) * scale, readings(sites(20)))
