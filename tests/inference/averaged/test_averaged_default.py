"""`GPRN()` on small tables and simulators whose truth is known."""

import numpy as np
import pytest

import mogp
from experiments import random_tables
from mogp import metrics
from mogp.inference.averaged.outliers import outlying_cells


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2, 0))


def waves(rows, seed, noise=0.1):
    rng = np.random.default_rng(seed)
    X = rng.random((rows + 300, 2))
    F = np.c_[np.sin(5 * X[:, 0] + X[:, 1]), np.cos(7 * X[:, 1])] @ rng.normal(size=(2, 3))
    F /= F.std(0)
    return X[:rows], F[:rows] + noise * rng.normal(size=(rows, 3)), X[rows:], F[rows:]


def test_outputs_that_use_different_inputs_are_all_emulated():
    X, X_new = np.split(np.random.default_rng(11).random((260, 4)), [60])
    Y, Y_new = (np.c_[np.cos(12 * V[:, 3]), 1e5 * V[:, 0] ** 3, 1e-4 * np.sin(8 * V[:, 1])] for V in (X, X_new))
    assert (rmse(mogp.GPRN().fit(X, Y).predict(X_new), Y_new) < 0.02 * Y.std(0)).all()


def test_a_few_dear_runs_borrow_from_many_cheap_ones():
    x, grid = np.linspace(0, 1, 25), np.linspace(0, 1, 99)
    dear, truth = (np.exp(t) * np.sin(12 * t) for t in (x, grid))
    model = mogp.GPRN().fit(x, np.c_[np.where(np.arange(25) % 4 == 0, dear, np.nan), 2 * dear - x])
    assert rmse(model.predict(grid)[:, 0], truth) < 0.05


def test_few_runs_of_a_simulator_with_a_front_get_honest_intervals():
    covered = []
    for seed in range(2):
        U = np.random.default_rng(seed).random((350, 4, 1))
        Y = (1 + U[:, 0]) * np.tanh(
            (np.linspace(0, 1, 12) - 0.2 - 0.4 * U[:, 1] - 0.2 * U[:, 2] ** 2) * 20 * (0.5 + U[:, 3])
        )
        prediction = mogp.GPRN().fit(U[:50, :, 0], Y[:50]).predict_distribution(U[50:, :, 0])
        covered.append(metrics.coverage(Y[50:], *prediction.interval()))
    assert 0.925 < np.mean(covered) < 0.98, covered


def test_a_trend_goes_on_beyond_the_rows():
    rng = np.random.default_rng(12)
    X, X_new = rng.random((90, 2)), rng.random((200, 2)) - [0, 1]
    F, F_new = (np.cos(5 * V[:, :1]) + V[:, 1:] * [5, -3] for V in (X, X_new))
    assert (rmse(mogp.GPRN().fit(X, F + 0.1 * rng.normal(size=F.shape)).predict(X_new), F_new) < 0.2).all()


def test_forecasts_of_random_walks_stay_within_their_reach():
    t, Y = np.arange(144.0), np.random.default_rng(4).normal(size=(144, 4)).cumsum(0)
    assert np.abs(mogp.GPRN().fit(t[:120], Y[:120]).predict(t[120:]) - Y[119]).max() < 3 * np.sqrt(24)


def test_copies_of_one_row_are_predicted_as_that_row():
    Y = np.tile([1.0, 2.0], (12, 1))
    np.testing.assert_allclose(mogp.GPRN().fit(np.ones(12), Y).predict([1.0]), Y[:1])


def test_replicates_do_no_harm():
    X, F, X_new, F_new = waves(25, 19, noise=0.0)
    Y = np.repeat(F, 4, 0) + 0.05 * np.random.default_rng(19).normal(size=(100, 3))
    Y[1, 0] = np.nan
    single, replicated = (mogp.GPRN().fit(*table) for table in ((X, Y[::4]), (np.repeat(X, 4, 0), Y)))
    assert rmse(replicated.predict(X_new), F_new).mean() < rmse(single.predict(X_new), F_new).mean()
    assert metrics.coverage(F_new, *replicated.predict_distribution(X_new).interval()) > 0.9


def test_each_output_has_noise_of_its_own_that_changes():
    rng = np.random.default_rng(13)
    x = rng.random(400)
    model = mogp.GPRN().fit(
        x, np.sin(5 * x)[:, None] + np.c_[0.05 + x, 1.05 - x, 0.3 + 0 * x] * rng.normal(size=(400, 3))
    )
    deviations = np.einsum("npp->np", model.noise_covariance([0.15, 0.85])) ** 0.5
    np.testing.assert_allclose(deviations, [[0.2, 0.9, 0.3], [0.9, 0.2, 0.3]], rtol=0.4)


@pytest.mark.parametrize(("num_latents", "size"), [("auto", 40), ("auto", 2.5), (2, 40)])
def test_outliers_are_set_aside_and_listed(num_latents, size):
    X, Y, X_new, F = waves(150, 14)
    spoilt = Y.copy()
    spoilt[[5, 60, 61], [0, 2, 1]] += size * np.array([1, -1, 1])
    clean, robust = (mogp.GPRN(num_latents).fit(X, table) for table in (Y, spoilt))
    assert "Set aside" not in clean.summary()
    assert "Set aside 3 outlying cells: 0 in row 5 (" in robust.summary()
    assert rmse(robust.predict(X_new), F).mean() < 1.3 * rmse(clean.predict(X_new), F).mean()
    np.testing.assert_array_equal(robust.impute(X, spoilt).mean, spoilt)


@pytest.mark.parametrize("solver", ["auto", "local"])
def test_outliers_stay_aside_when_their_rows_are_given_again(solver, tmp_path):
    x, rng = np.arange(120.0), np.random.default_rng(20)
    F = np.sin(x / 9)[:, None] * [1, 2]
    Y = F + 0.1 * rng.normal(size=(120, 1)) + 0.03 * rng.normal(size=F.shape)
    Y[30], Y[80, 1] = [40, np.nan], -35
    mogp.GPRN(1, solver=solver).fit(x, Y).save(tmp_path / "fit.mogp")
    model = mogp.load(tmp_path / "fit.mogp")
    np.testing.assert_allclose(model.impute(x, Y).mean[30], [40, F[30, 1]], atol=0.4)
    np.testing.assert_allclose(model.predict_distribution(x, Y, noise=False).mean, F, atol=0.4)


def test_a_wild_input_costs_one_row():
    X, Y, X_new, F = waves(120, 15)
    X[7, 1] = 4321.0
    model = mogp.GPRN(2).fit(X, Y)
    assert "far from all others: row 7" in model.summary()
    assert rmse(model.predict(X_new), F).max() < 0.1


def test_peaks_long_tails_and_rare_events_are_no_outliers():
    rng = np.random.default_rng(16)
    x = rng.random(200)
    Y = np.c_[np.exp(9 * x), np.exp(-(((x - 0.5) / 0.02) ** 2)), rng.random(200) < 0.02, rng.exponential(size=200)]
    assert "Set aside" not in mogp.GPRN(0).fit(x, Y).summary()


@pytest.fixture(scope="module")
def field():
    X, places = np.random.default_rng(17).random((350, 3)), np.linspace(0, 1, 60)
    F = (1 + X[:, :1]) * np.tanh((0.3 + 0.3 * X[:, 1:2] + 0.1 * X[:, 2:] - places) / 0.1)
    return mogp.GPRN().fit(X[:50], F[:50]), X[50:], F[50:]


def test_the_interval_for_a_fields_average_allows_for_errors_that_go_together(field):
    """The errors have very heavy tails, from the runs whose front lies beyond all 50 known ones."""
    model, X, F = field
    average = model.predict_distribution(X).combine(np.full(60, 1 / 60))
    assert metrics.coverage(F.mean(1), *average.interval()) > 0.8
    assert 0.35 < metrics.coverage(F.mean(1), *average.interval(0.5)) < 0.75


def test_samples_have_the_predicted_moments_and_are_joint_over_rows(field):
    model, X, _ = field
    prediction = model.predict_distribution(X[[0, 1, 0]] + [[0], [0], [1e-4]], noise=False)
    errors = (prediction.sample(3000) - prediction.mean) / np.sqrt(prediction.variance)
    covariance = prediction.covariance()[1]
    assert np.abs(errors.mean(0)).max() < 0.08
    np.testing.assert_allclose(
        np.cov(errors[:, 1].T), covariance / np.outer(*[covariance.diagonal() ** 0.5] * 2), atol=0.1
    )
    assert np.mean(errors[:, 0] * errors[:, 2]) > 0.95


def test_the_average_is_saved_exported_and_updated(field, tmp_path):
    model, X, F = field
    prediction, beyond = model.predict_distribution(X[:9] * 1.2), X[:9] * 1.2
    model.save(tmp_path / "field.mogp")
    loaded = mogp.load(tmp_path / "field.mogp")
    np.testing.assert_array_equal(loaded.predict_distribution(beyond).variance, prediction.variance)
    traced = loaded.to_tensorflow().predict(beyond)
    np.testing.assert_allclose(traced["mean"], prediction.mean, atol=1e-5)
    np.testing.assert_allclose(traced["variance"], prediction.variance, rtol=1e-2)
    loaded.update(X[:60], F[:60])
    assert rmse(loaded.predict(X[60:]), F[60:]).mean() < 0.7 * rmse(model.predict(X[60:]), F[60:]).mean()


@pytest.mark.parametrize("num_latents", ["auto", 2])
def test_observed_counts_no_training_row_twice(num_latents):
    X, Y, _, _ = waves(40, 18, noise=0.4)
    Y[:10, 0] = np.nan
    model = mogp.GPRN(num_latents).fit(X, Y)
    np.testing.assert_array_equal(model.predict_distribution(X, observed=Y).variance, model.impute(X, Y).variance)
    seen, unseen = (model.predict_distribution(X[10:], observed, noise=False) for observed in (Y[10:], None))
    np.testing.assert_allclose(seen.variance, unseen.variance, rtol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_the_default_keeps_up_with_simpler_models_on_random_tables(seed):
    assert random_tables.compare(seed)[0] < random_tables.ALLOWED


def test_an_update_sets_gross_outliers_aside():
    X, Y, X_new, F = waves(140, 19)
    Y[[100, 120], [0, 2]] = -47.0
    model = mogp.GPRN(2).fit(X[:80], Y[:80]).update(X[80:], Y[80:])
    assert "Set aside 2 outlying cells in an update: 0 in row 20 (-47)" in model.summary()
    assert model.score(X_new, F) > 0.98


def test_a_lone_new_row_loses_its_outlier_but_a_second_like_it_is_a_real_change(tmp_path):
    X, Y, X_new, F = waves(83, 19)
    model = mogp.GPRN(2).fit(X[:80], Y[:80]).update(X[80:81], Y[80:81] + 40 * np.eye(3)[1])
    assert "Set aside 1 outlying cell in an update: 1 in row 0 (" in model.summary()
    assert model.score(X_new, F) > 0.97
    model.save(tmp_path / "fit.mogp")
    model = mogp.load(tmp_path / "fit.mogp").update(X[81:82], Y[81:82] + 40 * np.eye(3)[1])
    assert model.summary().count("Set aside") == 1
    assert model.predict(X[81:82])[0, 1] > Y[81, 1] + 2


@pytest.mark.parametrize("solver", ["wide", "long", "tasks"])
def test_tables_that_are_fitted_in_batches_lose_their_outliers(solver):
    X, Y, X_new, F = waves(200, 21)
    Y[[5, 150], [0, 2]] = 60.0
    model = mogp.GPRN(2, solver={"name": solver, "batch_size": 100 if solver == "long" else 2})
    if solver == "tasks":
        model.fit(X.repeat(3, 0), Y.ravel(), tasks=np.tile(np.arange(3), 200))
    else:
        model.fit(X, Y)
    rows = (15, 452) if solver == "tasks" else (5, 150)
    assert "Set aside 2 outlying cells: 0 in row {} (60), 2 in row {} (60)".format(*rows) in model.summary()
    assert (rmse(model.predict(X_new), F) < 0.1).all()


def test_tasks_keep_the_steep_start_that_they_all_have():
    rng, tasks = np.random.default_rng(0), np.repeat(np.arange(60), 25)
    x = rng.uniform(0, 10, len(tasks))
    y = rng.uniform(0.5, 1, 60)[tasks] * np.exp(-2 * x) + 0.01 * rng.normal(size=len(x))
    y[np.argmin(np.abs(x - 5))] = 30.0
    model = mogp.GPRN(1, solver={"name": "tasks", "sample_size": 10}).fit(x, y, tasks=tasks)
    assert "Set aside 1 outlying cell:" in model.summary()


def test_a_wide_table_keeps_a_line_that_its_outputs_share_but_loses_a_row_that_is_stuck():
    rng, x = np.random.default_rng(1), np.arange(150.0)
    Y = 0.02 * rng.normal(size=(150, 40))
    Y[70], Y[30] = rng.uniform(0.5, 1, 40), 25.0
    summary = mogp.GPRN(1, solver="wide").fit(x, Y).summary()
    assert "Set aside 40 outlying cells:" in summary and "row 70" not in summary


@pytest.mark.parametrize("solver", ["wide", "long"])
def test_an_update_of_a_batched_fit_keeps_events_as_rare_as_in_training(solver):
    x, Y = np.arange(401.0), np.zeros((401, 2))
    Y[[50, 400], 0] = Y[[120, 310], 1] = 1.0
    model = mogp.GPRN(1, solver=solver).fit(x[:400], Y[:400]).update(x[400:], Y[400:])
    assert "Set aside" not in model.summary()


def test_a_long_fit_fills_no_gap_from_a_cell_that_it_set_aside():
    X, Y, _, _ = waves(200, 21)
    Y[5, 0], Y[5, 1] = 1e4, np.nan
    model = mogp.GPRN(2, solver={"name": "long", "batch_size": 100}).fit(X, Y)
    without = np.where(Y == 1e4, np.nan, Y)
    np.testing.assert_allclose(model.impute(X, Y).mean[5, 1], model.impute(X, without).mean[5, 1], atol=1e-9)


def test_a_peak_that_recurs_regularly_is_no_outlier():
    x = np.arange(280.0)
    y = np.sin(x / 20) + 0.1 * np.random.default_rng(20).normal(size=280) + 15 * (x % 40 == 7)
    assert "Set aside" not in mogp.GPRN(0).fit(x, y).summary()


@pytest.mark.parametrize("seed", range(6))
def test_every_gross_outlier_is_found_even_in_twin_outputs_and_neighbouring_rows(seed):
    X, Y, _, _ = waves(200, seed)
    Y, is_out = np.c_[Y, Y[:, 0]], np.random.default_rng(seed).random((200, 4)) < 0.03
    is_out[9, [0, 3]] = True
    np.testing.assert_array_equal(outlying_cells(X, Y + 30 * is_out, True), is_out)
