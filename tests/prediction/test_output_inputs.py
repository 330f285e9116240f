"""Outputs that borrow from their neighbours."""

import pickle
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import xarray as xr
from scipy.signal import lfilter
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal

import mogp
from mogp import metrics, report

HIDDEN = np.arange(0, 48, 6)


class Stations(NamedTuple):
    X: np.ndarray
    Y: np.ndarray  # in full
    Z: np.ndarray
    covariance: np.ndarray  # between the stations, of a day's changes

    def shown(self, readings: int = 0) -> np.ndarray:
        Y = np.where(np.random.default_rng(1).random(self.Y.shape) < 0.03, np.nan, self.Y)
        Y[:, HIDDEN] = np.where(np.arange(len(Y))[:, None] < readings, self.Y[:, HIDDEN], np.nan)
        return Y


def stations(offsets: float = 0.0, days: int = 60, seed: int = 0) -> Stations:
    rng = np.random.default_rng(seed)
    Z, X = rng.random((48, 2)) * [1, 100], np.arange(float(days))
    covariance = np.exp(-cdist(Z / [1, 100], Z / [1, 100]) / 1.5) + 0.01 * np.eye(48)
    changes = rng.multivariate_normal(np.zeros(48), covariance, days) + 2 * np.sin(X / 4)[:, None]
    return Stations(X, 40 + 5 * (changes + offsets * rng.normal(size=48)), Z, 25 * covariance)


def rmse(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))


@pytest.fixture(scope="module")
def model() -> mogp.GPRN:
    data = stations()
    return mogp.GPRN(3).fit(data.X, data.shown(), output_inputs=data.Z)


@pytest.mark.parametrize("solver", ["auto", "sparse", "local", "wide", "long"])
def test_hidden_stations_are_filled_nearly_as_well_as_by_the_true_covariance(solver: str) -> None:
    X, Y, Z, K = data = stations(days=120 if solver == "local" else 60)
    fitted = mogp.GPRN("auto" if solver == "auto" else 3, solver=solver).fit(X, data.shown(), output_inputs=Z)
    filled, seen = fitted.impute(X, data.shown()), np.setdiff1d(np.arange(48), HIDDEN)
    centred = Y - 40 - 10 * np.sin(X / 4)[:, None]
    best = centred[:, seen] @ np.linalg.solve(K[np.ix_(seen, seen)], K[np.ix_(seen, HIDDEN)]) - centred[:, HIDDEN]
    assert rmse((filled.mean - Y)[:, HIDDEN]) < 1.1 * rmse(best)
    assert 0.9 < metrics.coverage(Y[:, HIDDEN], *(end[:, HIDDEN] for end in filled.interval())) < 0.99
    assert "8 outputs with few values or none" in fitted.summary()


def test_three_readings_tell_a_stations_own_level() -> None:
    X, Y, Z, _ = data = stations(offsets=1.0)
    errors = []
    for readings in (0, 3):
        shown = data.shown(readings)
        filled = mogp.GPRN(3).fit(X, shown, output_inputs=Z).impute(X, shown)
        errors.append(rmse((filled.mean - Y)[3:, HIDDEN]))
        assert 0.85 < metrics.coverage(Y[3:, HIDDEN], *(end[3:, HIDDEN] for end in filled.interval())) < 0.995
    np.testing.assert_array_equal(filled.mean[:3, HIDDEN], Y[:3, HIDDEN])
    assert not filled.covariance()[:3, HIDDEN].any()
    assert errors[1] < 0.6 * errors[0]


def test_a_mostly_empty_table_is_filled_nearly_as_well_as_by_the_true_covariance() -> None:
    X, Y, Z, K = stations()
    shown = np.where(np.random.default_rng(2).random(Y.shape) < 0.3, Y, np.nan)
    gaps, best = np.isnan(shown), Y - 40 - 10 * np.sin(X / 4)[:, None]
    for row, seen in zip(best, ~gaps, strict=True):
        row -= K[:, seen] @ np.linalg.solve(K[np.ix_(seen, seen)], row[seen])
    filled, alone = (mogp.GPRN(2).fit(X, shown, output_inputs=places).impute(X, shown) for places in (Z, None))
    assert rmse((filled.mean - Y)[gaps]) < min(1.25 * rmse(best[gaps]), 0.85 * rmse((alone.mean - Y)[gaps]))
    assert 0.9 < metrics.coverage(np.where(gaps, Y, np.nan), *filled.interval()) < 0.99


def test_outputs_with_values_enough_are_fitted_as_without(model: mogp.GPRN) -> None:
    X, _, Z, _ = data = stations()
    Y, seen = data.shown(), np.setdiff1d(np.arange(48), HIDDEN)
    expected = mogp.GPRN(3).fit(X, Y[:, seen]).predict(X)
    np.testing.assert_allclose(model.predict(X)[:, seen], expected, rtol=1e-6)
    np.testing.assert_array_equal(mogp.GPRN(3).fit(X, Y[:, seen], output_inputs=Z[seen]).predict(X), expected)


@pytest.mark.parametrize("noise", [True, False])
@pytest.mark.parametrize("conditions", [False, True])
def test_moments_samples_and_densities_agree(model: mogp.GPRN, conditions: bool, noise: bool) -> None:
    Y = stations().Y[:2]
    observed = np.where(np.arange(48) % 4 == 1, Y, np.nan) if conditions else None
    prediction = model.predict_distribution([10.5, 200.0], observed, noise)
    covariance, draws = prediction.covariance(), prediction.sample(8000)
    np.testing.assert_allclose(np.einsum("npp->np", covariance), prediction.variance, rtol=1e-7, atol=1e-10)
    unseen = np.flatnonzero(np.arange(48) % 4 != 1)
    for row, matrix in enumerate(covariance[:, unseen][:, :, unseen]):
        sizes = np.sqrt(np.diag(matrix))
        assert np.abs((draws[:, row].mean(0) - prediction.mean[row])[unseen] / sizes).max() < 0.06
        assert np.abs((np.cov(draws[:, row, unseen].T) - matrix) / np.outer(sizes, sizes)).max() < 0.08
        if noise:
            expected = multivariate_normal(prediction.mean[row, unseen], matrix).logpdf(Y[row, unseen])
            found = prediction.log_density(np.where(np.arange(48) % 4 == 1, np.nan, Y))[row]
            assert found == pytest.approx(expected, rel=1e-5)


def test_save_pickle_export_and_tasks_give_the_same(model: mogp.GPRN, tmp_path) -> None:
    X = np.array([[3.3], [70.0]])
    expected = model.predict_distribution(X)
    model.save(tmp_path / "model")
    for other in (mogp.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(other.predict_distribution(X).variance, expected.variance, rtol=1e-9)
    model.export(tmp_path / "graph")
    module = tf.saved_model.load(str(tmp_path / "graph"))
    found = module.predict(tf.constant(X))
    np.testing.assert_allclose([found["mean"], found["variance"]], [expected.mean, expected.variance], rtol=1e-6)
    np.testing.assert_allclose(model.predict(X, tasks=[6, 7]), expected.mean[[0, 1], [6, 7]])


def test_update_warm_start_validation_and_report(model: mogp.GPRN, tmp_path) -> None:
    X, Y, Z, _ = data = stations(days=70)
    shown, copy = data.shown(), pickle.loads(pickle.dumps(model))
    with pytest.raises(ValueError, match="Output 0 borrows through output_inputs"):
        copy.update(X[60:], Y[60:])
    before = rmse((copy.predict(X[60:]) - Y[60:])[:, HIDDEN])
    assert rmse((copy.update(X[60:], shown[60:]).predict(X[60:]) - Y[60:])[:, HIDDEN]) < before
    copy.set_params(warm_start=True).fit(X, shown, validation=(X, Y), output_inputs=Z)
    assert copy.summary().count("Predicted from their neighbours") == 1
    assert copy.history_["validation_smse"].iloc[-1] < 0.5
    report.of_fit(copy, X, shown, validation="random").save(tmp_path / "report.html")


def test_a_field_supplies_its_coordinates_and_variables_stay_apart() -> None:
    t, lat, lon = np.arange(30.0), np.linspace(-60, 60, 7), np.arange(0.0, 360, 20)
    wave = np.cos(np.radians(lat))[:, None] * np.sin(np.radians(lon) + t[:, None, None] / 5)
    field = xr.DataArray(wave, {"t": t, "lat": lat, "lon": lon})
    truth = xr.Dataset({"heat": 280 + field, "pressure": np.exp(11 - field / 50)})
    shown = truth.where((truth.lon > 0) | (truth.lat < 0))
    fitted = mogp.GPRN(2, globe=("lon", "lat")).fit(shown.t, shown, output_inputs=True)
    assert (abs(fitted.impute(shown.t, shown).mean - truth) / truth.std()).to_dataarray().max() < 0.02


def test_rows_are_matched_by_name_and_logarithms_are_borrowed() -> None:
    X, _, Z, _ = data = stations()
    names = [f"s{number}" for number in range(48)]
    shown, places = pd.DataFrame(data.shown(), columns=names), pd.DataFrame(Z).assign(station=names)[::-1]
    logs = mogp.GPRN(3).fit(X, shown / 10, output_inputs=Z).impute(X, shown / 10)
    levels = np.exp(shown / 10)
    found = mogp.GPRN(3, log_outputs=True).fit(X, levels, output_inputs=places).impute(X, levels)
    np.testing.assert_allclose(np.log(found.median), logs.median, atol=5e-3)


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, {"output_inputs": np.arange(47)}, "47 rows and Y has 48 outputs"),
        ({}, {"output_inputs": np.r_[np.nan, 1:48]}, "output_inputs column 0 is NaN"),
        ({}, {"output_inputs": np.ones(48)}, "all the outputs in one place"),
        ({}, {"output_inputs": True}, "Y is no xarray field"),
        ({"log_outputs": [0]}, {}, "Output 0 has no value, and only 0 of its kind"),
        ({"inference": "ess"}, {}, 'output_inputs is for inference="vb"'),
        ({"output_kinds": "count"}, {}, "together with output_kinds"),
        ({}, {"errors": 0.1}, "together with errors"),
        ({}, {"tasks": np.arange(60)}, "together with tasks"),
    ],
)
def test_refusals_name_the_cause(settings: dict, arguments: dict, message: str) -> None:
    data = stations()
    with pytest.raises(ValueError, match=message):
        mogp.GPRN(**settings).fit(data.X, data.shown(), **{"output_inputs": data.Z} | arguments)


@pytest.mark.parametrize("memory", [0.01, 10])
def test_a_borrowers_averages_over_time_are_as_unsure_as_its_errors_are_lasting(memory):
    rng, data, kept = np.random.default_rng(3), stations(days=160), np.exp(-1 / memory)
    local = lfilter([np.sqrt(1 - kept**2)], [1, -kept], rng.normal(size=data.Y.shape), axis=0)
    data = data._replace(Y=data.Y + 4 * local)
    model = mogp.GPRN(2).fit(data.X, data.shown(), output_inputs=data.Z)
    draws = model.impute(data.X, data.shown()).sample(100, seed=0)[..., HIDDEN].reshape(100, 8, 20, -1).mean(2)
    errors = (draws.mean(0) - data.Y[:, HIDDEN].reshape(8, 20, -1).mean(1)) / draws.std(0)
    assert 0.7 < rmse(errors) < 1.3


def test_an_outlier_that_was_set_aside_is_not_kriged_into_its_neighbours(model):
    data = stations()
    Y = data.shown()
    nearest = next(p for p in cdist(data.Z[:1], data.Z)[0].argsort() if not np.isnan(Y[30, p]))
    Y[30, (np.arange(48) % 3 == 1) & (np.arange(48) != nearest)] = np.nan
    Y[30, nearest] += 500
    spoilt = mogp.GPRN(3).fit(data.X, Y, output_inputs=data.Z).impute(data.X, Y)
    clean = model.impute(data.X, data.shown())
    assert np.abs(spoilt.mean - data.Y)[30, np.isnan(Y[30])].max() < 10
    assert np.mean(spoilt.variance[:, HIDDEN]) == pytest.approx(np.mean(clean.variance[:, HIDDEN]), rel=0.3)
