"""Series and maps that are unlike the local solver's usual ones, against the truth that made them."""

import numpy as np
import pytest
from local_tables import hours, rough_map, rough_series, with_gaps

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
    if len(truth[seen]) >= 25:  # the manual says that fewer values give intervals that are too narrow
        assert 0.5 < rmse(errors / deviations) < 2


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
