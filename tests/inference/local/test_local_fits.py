"""Long series and large maps through the public interface, against the truth that made them and plain references."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from local_tables import hours, map_covariance, rough_map, rough_series, with_gaps
from scipy import stats

import mogp


def rmse(a, b):
    return np.sqrt(np.mean(np.square(np.asarray(a) - b)))


def coverage(prediction, Y, cells=...):
    lower, upper = (np.asarray(own) for own in prediction.interval())
    return ((lower <= Y) & (upper >= Y))[cells].mean()


@cache
def fitted(kind):
    """The model, its inputs, its table with gaps, and new inputs within and beyond them."""
    if kind == "map":
        X, Y, _ = rough_map(1100, 3)
        new = np.array([[0.5, 0.5], [0.502, 0.5], [0.1, 0.9], [1.2, 0.3]])
    else:
        X, Y = np.arange(320.0)[:, None], rough_series(320, 3 if kind != "wide" else 44)
        Y, new = (
            np.exp(Y / 2) if kind == "skewed" else Y,
            np.array([[50.3], [50.6], [115], [319], [325.5], [-7], [9005.5]]),
        )
    Y = with_gaps(Y)[0]
    return mogp.GPRN().fit(X, Y), X, Y, new


KINDS = pytest.mark.parametrize("kind", ["series", "skewed", "wide", "map"])


@KINDS
def test_the_planner_picks_it_and_the_summary_sets_it_beside_a_reference(kind):
    summary = fitted(kind)[0].summary()
    assert "Solver: local" in summary
    assert ("nearest has" if kind == "map" else "interpolation has") in summary
    assert ("square roots" in summary) == (kind == "skewed")


def test_smooth_tables_are_left_to_inducing_points():
    rng = np.random.default_rng(0)
    for X in np.linspace(0, 1, 1500)[:, None], rng.random((1500, 2)), rng.random((1500, 4)):
        Y = np.sin(9 * X[:, :1] + np.arange(40)) + 0.1 * rng.normal(size=(1500, 40))
        assert "Solver: sparse" in mogp.GPRN(1, tolerance=1.0).fit(X, Y).summary()


@pytest.mark.parametrize("num_latents", ["auto", 2])
def test_gaps_are_filled_far_better_than_by_interpolation(num_latents):
    truth = rough_series(3000, 6, seed=1)
    Y, hidden = with_gaps(truth)
    model = mogp.GPRN(num_latents).fit(hours(3000), Y)
    prediction = model.impute(hours(3000), Y)
    assert rmse(prediction.mean, truth) < 0.6 * rmse(pd.DataFrame(Y).interpolate().bfill(), truth)
    assert 0.92 < coverage(prediction, truth, hidden) < 0.98
    assert model.num_latents_ == (6 if num_latents == "auto" else 2)


def test_a_map_is_predicted_nearly_as_well_as_by_the_true_model():
    X, Y, mixing = rough_map(1800, 2, seed=2)
    K, (fit, new) = np.kron(map_covariance(X, X), mixing.T @ mixing), (np.s_[:3000], np.s_[3000:])
    best = K[new, fit] @ np.linalg.solve(K[fit, fit] + 0.04 * np.eye(3000), Y[:1500].ravel())
    prediction = mogp.GPRN().fit(X[:1500], Y[:1500]).predict_distribution(X[1500:])
    assert rmse(prediction.mean, Y[1500:]) < 1.04 * rmse(best, Y[1500:].ravel())
    assert 0.92 < coverage(prediction, Y[1500:]) < 0.985


@pytest.mark.parametrize("spacing", ["dates", "numbers", "uneven"])
def test_forecasts_keep_the_day_and_the_week(spacing):
    rng = np.random.default_rng(3)
    t = np.arange(1176.0) + (spacing == "uneven") * rng.uniform(-0.5, 0.5, 1176)
    F = (np.exp(np.sin(2 * np.pi * t / 24)) * (1 + 0.5 * np.cos(2 * np.pi * t / 168)))[:, None] * [1, -0.5]
    X = t[:, None] if spacing == "numbers" else pd.DataFrame({"time": pd.Timestamp("2024") + pd.to_timedelta(t, "h")})
    model = mogp.GPRN().fit(X[:1008], F[:1008] + 0.2 * rng.normal(size=(1008, 2)))
    assert rmse(model.predict(X[1008:]), F[1008:]) < 0.1


def test_a_cycle_off_the_calendar_is_not_taken_for_a_harmonic_of_the_year():
    weeks = pd.DataFrame({"time": pd.date_range("2010-01-03", periods=400, freq="W")})
    assert "168 days" in mogp.GPRN().fit(weeks, rough_series(400, 2, seed=8)).summary()


def test_nights_without_rows_are_skipped_and_not_claimed_to_be_known():
    X, truth = hours(24 * 40), rough_series(24 * 40, 3, seed=6)
    is_day = X.time.dt.hour.between(8, 17).to_numpy()
    Y = with_gaps(truth[is_day])[0]
    model = mogp.GPRN().fit(X[is_day], Y)
    assert "are skipped" in model.summary()
    assert rmse(model.impute(X[is_day], Y).mean, truth[is_day]) < 0.7 * rmse(
        pd.DataFrame(Y).interpolate().bfill(), truth[is_day]
    )
    assert coverage(model.predict_distribution(X[~is_day]), truth[~is_day]) > 0.8
    with pytest.raises(ValueError, match="never had one"):
        model.update(X[-1:], truth[-1:])


def test_outputs_that_repeat_or_add_up_fill_each_other():
    parts = rough_series(500, 2, seed=7)
    truth = np.column_stack([parts, parts[:, 0], parts.sum(1)])
    Y, hidden = with_gaps(truth)
    errors = np.abs(mogp.GPRN().fit(np.arange(500), Y).impute(np.arange(500), Y).mean - truth)
    assert errors[hidden.sum(1) == 1].max() < 0.05
    assert errors.max() < 2.5


def test_a_sensor_downstream_is_filled_from_the_one_that_leads_it():
    wave, rng = rough_series(2003, 1, 3, noise=0.0)[:, 0], np.random.default_rng(0)
    truth = np.c_[wave[3:], wave[:-3]] + 0.1 * rng.normal(size=(2000, 2))
    hidden = np.outer(np.arange(2000) % 200 >= 180, [False, True])
    Y = np.where(hidden, np.nan, truth)
    errors = (mogp.GPRN().fit(np.arange(2000), Y).impute(np.arange(2000), Y).mean - truth)[hidden]
    assert rmse(errors, 0) < 0.35  # knowing the lag would give 0.14, and ignoring it gives 0.46


def test_time_beside_another_input():
    rng = np.random.default_rng(4)
    X = hours(1150).assign(wind=rng.normal(size=1150))
    Y, test = rough_series(1150, 2, 4, 0.1) + np.outer(np.sin(X.wind), [1, 2]), rng.random(1150) < 0.1
    plain = rough_series(1150, 2, 4, 0.1)
    known_wind = pd.DataFrame(np.where(test[:, None], np.nan, plain)).interpolate().bfill().to_numpy()
    error = rmse(mogp.GPRN().fit(X[~test], Y[~test]).predict(X[test]), Y[test])
    assert error < 1.1 * rmse(known_wind[test], plain[test])


def test_variances_and_correlations_follow_the_input():
    rng = np.random.default_rng(5)
    x, is_late = np.arange(4000.0), np.arange(4000)[:, None] >= 2000
    z = rng.normal(size=(4000, 1)) * np.where(is_late, [3, -3], [1, 1]) + 0.5 * rng.normal(size=(4000, 2))
    model = mogp.GPRN().fit(x, z + np.sin(x[:, None] / 4))
    early, late = (model.noise_covariance(np.linspace(start, start + 1000, 50)).mean(0) for start in (500, 2500))
    np.testing.assert_allclose([np.diag(early), np.diag(late)], [[1.25] * 2, [9.25] * 2], rtol=0.35)
    assert early[0, 1] / early[0, 0] > 0.5 > -0.7 > late[0, 1] / late[0, 0]
    steady = mogp.GPRN(weights="constant").fit(x, z + np.sin(x[:, None] / 4)).noise_covariance([1000, 3000])
    np.testing.assert_allclose(steady[0], steady[1])


@pytest.mark.parametrize(("signal", "truth"), [(1.0, 0.0), (0.15, 0.0), (0.15, 0.6)])
def test_noise_shows_the_correlations_that_it_has_and_no_others(signal, truth):
    rng, correlations = np.random.default_rng(0), (1 - truth) * np.eye(3) + truth
    Y = signal * rough_series(600, 3, 20, 0.0) + 0.2 * rng.multivariate_normal(
        np.zeros(3), correlations, 600, method="cholesky"
    )
    found = mogp.GPRN().fit(hours(600), Y).noise_covariance(hours(600)[::50]).mean(0)
    np.testing.assert_allclose(found / np.sqrt(np.outer(*[found.diagonal()] * 2)), correlations, atol=0.15)


@KINDS
@pytest.mark.parametrize("noise", [True, False])
def test_samples_densities_and_covariances_agree_at_new_rows(kind, noise):
    model, _, _, new = fitted(kind)
    prediction = model.predict_distribution(new, noise=noise)
    covariance, samples = prediction.covariance(), prediction.sample(300 if kind == "wide" else 1000, seed=0)
    np.testing.assert_allclose(np.einsum("npp->np", covariance), prediction.variance, rtol=1e-6)
    errors = (samples - prediction.mean) / np.sqrt(prediction.variance)
    assert np.abs(errors.mean((0, 2))).max() < 0.15
    np.testing.assert_allclose(errors.std((0, 2)), 1, atol=0.15)
    if noise:
        dense = [
            stats.multivariate_normal(*own[:2]).logpdf(own[2])
            for own in zip(prediction.mean, covariance, samples[0], strict=True)
        ]
        np.testing.assert_allclose(prediction.log_density(samples[0]), dense, rtol=1e-5, atol=1e-5)
    else:
        assert np.mean(errors[:, 0] * errors[:, 1]) > 0.3  # two inputs close together


@pytest.mark.parametrize("kind", ["series", "map"])
def test_samples_of_a_filled_table_keep_its_values_and_spread_as_its_gaps_do(kind):
    model, X, Y, _ = fitted(kind)
    prediction, is_gap = model.impute(X[95:135], Y[95:135]), np.isnan(Y[95:135])
    samples = prediction.sample(600, seed=0)
    np.testing.assert_allclose(samples[:, ~is_gap], np.tile(Y[95:135][~is_gap], (600, 1)))
    assert np.mean(samples.var(0)[is_gap] / prediction.variance[is_gap]) == pytest.approx(1, abs=0.15)
    np.testing.assert_allclose(np.einsum("npp->np", prediction.covariance()), prediction.variance, atol=1e-9)


@KINDS
def test_files_pickles_and_modules_predict_the_same(kind, tmp_path):
    model, X, Y, new = fitted(kind)
    model.save(tmp_path / "local.mogp")
    expected = model.predict_distribution(new)
    for copy in mogp.load(tmp_path / "local.mogp"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(copy.predict_distribution(new).variance, expected.variance)
        np.testing.assert_array_equal(copy.impute(X, Y).mean, model.impute(X, Y).mean)
    np.testing.assert_allclose(model.predict(new[2:3]), expected.mean[2:3], rtol=1e-9)  # alone as among others
    mogp.load(tmp_path / "local.mogp").export(tmp_path / "exported")  # which has forecast nothing yet
    exported = tf.saved_model.load(tmp_path / "exported")
    found = exported.predict(new)
    np.testing.assert_allclose(
        [found["mean"], found["variance"]], [expected.mean, expected.variance], rtol=1e-5, atol=1e-7
    )


@pytest.mark.parametrize("kind", ["skewed", "map"])
@pytest.mark.parametrize("moment", ["mean", "variance"])
def test_the_modules_gradients_match_finite_differences_at_training_rows_too(kind, moment):
    model, X, _, new = fitted(kind)
    module, points = model.to_tensorflow(), tf.constant(np.vstack([new, X[[3, 110]]]))
    with tf.GradientTape() as tape:
        tape.watch(points)
        totals = tf.reduce_sum(module.predict(points)[moment], 1)
    step = 1e-6 * np.eye(X.shape[1])[0]
    differences = (module.predict(points + step)[moment] - module.predict(points - step)[moment]).numpy().sum(1) / 2e-6
    np.testing.assert_allclose(tape.gradient(totals, points)[:, 0], differences, rtol=5e-3, atol=5e-3)


def test_a_fit_can_be_watched_without_changing_it(tmp_path):
    model, X, Y, new = fitted("series")
    watched = mogp.GPRN().fit(X, Y, log_dir=tmp_path, validation=(X[:50], Y[:50]))
    np.testing.assert_array_equal(watched.predict(new), model.predict(new))
    assert watched.history_["validation_smse"].iloc[-1] < 0.2
    assert any(tmp_path.rglob("events.out.*"))
