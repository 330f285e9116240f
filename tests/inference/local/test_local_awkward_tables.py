"""Series and maps that are unlike the local solver's usual ones, against the truth that made them."""

import numpy as np
import pandas as pd
import pytest
from local_tables import hours, rough_map, rough_series, with_gaps
from scipy.signal import lfilter

import mogp
from mogp.inference.local.survey import TableSurvey


def rmse(errors):
    return np.sqrt(np.mean(np.square(errors)))


def filled(X, truth, hidden, seed=0):
    """The errors in the hidden cells, and their standard deviations."""
    Y = np.where(hidden, np.nan, truth)
    model = mogp.GPRN(seed=seed).fit(X, Y)
    assert "Solver: local" in model.summary()
    prediction = model.impute(X, Y)
    return np.asarray(prediction.mean - truth)[hidden], np.sqrt(np.asarray(prediction.variance))[hidden]


@pytest.mark.parametrize("seen", [np.s_[::2], np.s_[::24], np.s_[5::37], np.s_[:40]], ids=str)
def test_an_output_that_is_seldom_seen_follows_the_one_that_it_is_like(seen):
    sensors = rough_series(600, 3)
    truth = np.column_stack([sensors, sensors[:, 0] + 0.3 * np.random.default_rng(1).normal(size=600)])
    hidden = np.zeros(truth.shape, bool)
    hidden[:, 3] = True
    hidden[seen, 3] = False
    errors, deviations = filled(hours(600), truth, hidden)
    assert rmse(errors) < 0.6 * truth[:, 3].std()
    assert 0.5 < rmse(errors / deviations) < 1.4


@pytest.mark.parametrize("count", [6, 20])
def test_a_few_values_of_an_unrelated_output_give_honest_intervals(count):
    covered = []
    for seed in range(3):
        truth, hidden = np.c_[rough_series(400, 2, seed), rough_series(400, 1, 9 + seed)], np.zeros((400, 3), bool)
        hidden[np.random.default_rng(seed).permutation(400)[count:], 2] = True
        errors, deviations = filled(hours(400), truth, hidden)
        covered.append(np.mean(np.abs(errors) < 1.96 * deviations))
    assert np.mean(covered) > 0.9, covered


def test_a_few_values_on_a_map_follow_the_output_that_they_are_like():
    X, Y, _ = rough_map(250, 1, seed=3)
    y = Y[:, 0] + 0.2 * np.random.default_rng(0).normal(size=250)
    table = np.c_[Y, np.where(np.arange(250) < 20, y, np.nan)]
    prediction = mogp.GPRN(solver="local").fit(X, table).impute(X, table)
    errors, deviations = (prediction.mean[:, 1] - y)[20:], np.sqrt(prediction.variance[20:, 1])
    assert rmse(errors) < 0.4 * y.std()
    assert np.mean(np.abs(errors) < 1.96 * deviations) > 0.9


def test_outputs_that_move_in_steps_are_filled_as_well_as_by_interpolation():
    """Straight lines are the best guess between two values of such a process."""
    rng, ratios = np.random.default_rng(5), []
    for _ in range(3):
        truth = (rng.random((1200, 3)) < 0.03).cumsum(0) % 2 * 1.0
        hidden = (rng.random(truth.shape) < 0.08) | np.repeat(rng.random((60, 3)) < 0.06, 20, 0)
        lines = pd.DataFrame(np.where(hidden, np.nan, truth)).interpolate().bfill().to_numpy()
        ratios.append(rmse(filled(hours(1200), truth, hidden)[0]) / rmse((lines - truth)[hidden]))
    assert np.mean(ratios) < 1.08, ratios


def test_an_amount_is_never_predicted_below_zero_until_it_has_been():
    X, truth = hours(500), rough_series(500, 2)
    truth[:, 0] = truth[:, 0].clip(0.3) ** 2 - 0.3**2  # like rain
    Y, _ = with_gaps(truth)
    model = mogp.GPRN().fit(X[:480], Y[:480])
    for prediction in model.impute(X[:480], Y[:480]), model.predict_distribution(X[480:]):
        for values in prediction.mean, prediction.interval()[0], prediction.sample(20, seed=0).min(0):
            assert np.asarray(values)[:, 0].min() >= 0
        assert np.asarray(prediction.interval()[0])[:, 1].min() < 0
        np.testing.assert_allclose(prediction.combine(np.eye(2)).interval(), prediction.interval(), atol=1e-5)
    model.update(X[480:481], [[-0.1, 0.0]])
    assert np.asarray(model.predict_distribution(X[481:]).interval()[0])[:, 0].min() < 0


def test_an_amounts_intervals_hold_once_cut():
    covered = []
    for seed in range(6):
        truth = rough_series(480, 2, seed)
        truth[:, 0] = truth[:, 0].clip(0.3) ** 2 - 0.3**2
        Y, hidden = with_gaps(truth)
        lower, upper = map(np.asarray, mogp.GPRN().fit(hours(480), Y).impute(hours(480), Y).interval())
        covered.append(((lower <= truth) & (truth <= upper))[hidden].mean())
    assert 0.9 < np.mean(covered) < 0.99, covered


def test_outputs_that_are_read_by_turns_get_honest_intervals():
    errors, deviations = filled(hours(600), rough_series(600, 3), np.arange(600)[:, None] % 3 != np.arange(3))
    assert np.mean(np.abs(errors) < 1.96 * deviations) > 0.88


def test_an_output_without_noise_leaves_the_others_their_variances():
    truth = np.column_stack([rough_series(600, 3), np.sin(np.arange(600) / 5)])
    errors, deviations = np.hstack([filled(hours(600), truth, with_gaps(truth)[1], seed) for seed in range(3)])
    assert np.mean(np.abs(errors) < 1.96 * deviations) > 0.9


def test_an_output_that_was_not_surveyed_may_start_first():
    truth = rough_series(320, 70)
    hidden = np.zeros(truth.shape, bool)
    hidden[:3, np.arange(70) != 6] = True
    assert rmse(filled(hours(320), truth, hidden)[0]) < 0.6 * truth.std()


@pytest.mark.parametrize("num_rows", [2, 5])
def test_it_can_be_asked_for_on_a_few_rows(num_rows):
    X, Y = hours(num_rows), rough_series(num_rows, 3)
    prediction = mogp.GPRN(solver="local").fit(X, Y).predict_distribution(X)
    assert (np.abs(prediction.mean - Y) < 2 * np.sqrt(prediction.variance)).all(axis=None)


def test_a_site_far_from_all_others_can_be_predicted():
    X, Y, _ = rough_map(300, 1)
    X[0] = 1e6
    prediction = mogp.GPRN(solver="local").fit(X, Y).predict_distribution(X)
    assert (np.abs(prediction.mean - Y) < 3 * np.sqrt(prediction.variance)).all()
    assert rmse(prediction.mean - Y) < 0.5 * Y.std()


@pytest.mark.parametrize("copies", [2, 5])
def test_rows_that_repeat_exactly_neither_make_detail_nor_hide_it(copies):
    X, rough, _ = rough_map(1500, 2)
    smooth = np.sin(4 * X) + 0.3 * np.random.default_rng(1).normal(size=X.shape)
    for Y in smooth, rough:
        survey = TableSurvey.of(X.repeat(copies, 0), Y.repeat(copies, 0), np.zeros(2, bool))
        assert survey.has_detail == (Y is rough)


def test_a_seldom_seen_output_does_not_swell_the_variances_in_the_others_gaps():
    rng, X = np.random.default_rng(3), np.arange(800.0)[:, None]
    shared = lfilter([0.3], [1, -0.95], rng.normal(size=(830, 1)), axis=0)
    levels = (shared + lfilter([0.2], [1, -0.9], rng.normal(size=(830, 4)), axis=0))[:800]
    Y = np.c_[np.maximum(levels[:, :2], 0) ** 2, levels[:, 2:]]
    Y[rng.random((800, 5))[:, :4] < 0.2] = np.nan
    Y[np.arange(800) % 80 != 3, 3] = np.nan
    filled = mogp.GPRN(solver="local").fit(X, Y).impute(X, Y)
    drawn, gaps = filled.sample(100, seed=0).var(0), np.isnan(Y)
    assert min(np.median(drawn[gaps[:, p], p] / filled.variance[gaps[:, p], p]) for p in range(3)) > 0.6
