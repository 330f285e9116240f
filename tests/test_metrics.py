import itertools
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import multivariate_normal, norm
from sklearn.metrics import mean_absolute_error, mean_squared_error

from mogp import metrics

quick = settings(derandomize=True, max_examples=25, deadline=None, database=None)
NAMES = ["Cd", "Ni", "Zn"]


def make_case(seed=0):
    """Outputs on different scales, with gaps in both tables and a test row that has nothing to score."""
    rng = np.random.default_rng(seed)
    scale = np.array([0.1, 1.0, 30.0])
    Y_train, Y_test, mean = (scale * rng.normal(2, 1, (rows, 3)) for rows in (11, 7, 7))
    Y_train[3, 1] = Y_test[0, 0] = Y_test[1, 0] = Y_test[4] = np.nan
    return Y_test, mean, scale**2 * rng.uniform(0.5, 2, (7, 3)), Y_train


def test_smse_matches_scikit_learn_output_by_output():
    Y_test, mean, _, Y_train = make_case()
    ratios = []
    for y, predicted, naive in zip(Y_test.T, mean.T, np.nanmean(Y_train, axis=0), strict=True):
        seen = ~np.isnan(y)
        ratios.append(mean_squared_error(y[seen], predicted[seen]) / mean_squared_error(y[seen], [naive] * seen.sum()))
    assert metrics.smse(Y_test, mean, Y_train) == pytest.approx(np.mean(ratios))


def test_msll_is_a_difference_of_gaussian_log_densities():
    Y_test, mean, variance, Y_train = make_case()
    naive = norm.logpdf(Y_test, np.nanmean(Y_train, axis=0), np.nanstd(Y_train, axis=0))
    expected = np.nanmean(naive - norm.logpdf(Y_test, mean, np.sqrt(variance)))
    assert metrics.msll(Y_test, mean, variance, Y_train) == pytest.approx(expected)


def test_mae_matches_scikit_learn():
    Y_test, mean, _, _ = make_case()
    seen = ~np.isnan(Y_test)
    assert metrics.mae(Y_test, mean) == pytest.approx(mean_absolute_error(Y_test[seen], mean[seen]))


def test_coverage_counts_the_ends_and_allows_one_sided_intervals():
    assert metrics.coverage([0, 1, 2, 3, np.nan], [0, 0, -np.inf, 0, 0], [1, 1, 5, 1, 1]) == 0.75


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("in_training", "in_test"), [(0.1, 0.1), (0.1, np.nan), (np.nan, np.nan)])
def test_constant_and_unscored_outputs_are_left_out(in_training, in_test):
    Y_test, mean, variance, Y_train = case = make_case()
    wide = [np.insert(table, 1, fill, axis=1) for table, fill in zip(case, (in_test, 0.2, 0, in_training), strict=True)]
    assert metrics.smse(wide[0], wide[1], wide[3]) == pytest.approx(metrics.smse(Y_test, mean, Y_train))
    assert metrics.msll(*wide) == pytest.approx(metrics.msll(Y_test, mean, variance, Y_train))


def test_smse_keeps_an_output_that_is_constant_only_in_training():
    assert metrics.smse([3.0], [2.0], [1.0, 1.0]) == 0.25


def test_crps_from_few_samples_is_unbiased_for_the_gaussian_closed_form():
    y, mean, scale = 0.7, -0.2, 1.5
    z = (y - mean) / scale
    expected = scale * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - 1 / np.sqrt(np.pi))
    samples = np.random.default_rng(1).normal(mean, scale, (3, 100, 1000))
    assert metrics.crps(np.full((100, 1000), y), samples) == pytest.approx(expected, rel=0.01)


def brute_force_score(y, draws):
    spread = np.mean([np.linalg.norm(a - b) for a, b in itertools.permutations(draws, 2)])
    return np.mean([np.linalg.norm(draw - y) for draw in draws]) - spread / 2


def test_sample_scores_match_loops_over_all_pairs():
    Y_test, mean, variance, _ = make_case()
    samples = np.random.default_rng(2).normal(mean, np.sqrt(variance), (5, 7, 3))
    seen = ~np.isnan(Y_test)
    cells = [brute_force_score(Y_test[n, p], samples[:, n, p]) for n, p in np.argwhere(seen)]
    rows = [brute_force_score(Y_test[n, seen[n]], samples[:, n, seen[n]]) for n in range(7) if seen[n].any()]
    assert metrics.crps(Y_test, samples) == pytest.approx(np.mean(cells))
    assert metrics.energy_score(Y_test, samples) == pytest.approx(np.mean(rows))


@pytest.mark.parametrize("score", [metrics.crps, metrics.energy_score])
def test_sample_scores_need_less_memory_than_the_samples(score):
    samples = np.random.default_rng(3).normal(size=(200, 50, 40))
    tracemalloc.start()
    score(samples[0], samples)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < samples.nbytes


def test_joint_log_score_divides_by_the_observed_cells():
    covariance = np.array([[1.0, 0.6], [0.6, 2.0]])
    rows = [multivariate_normal(cov=covariance).logpdf([0.5, -1.0]), norm.logpdf(0.3), 0.0]
    Y_test = [[0.5, -1.0], [0.3, np.nan], [np.nan, np.nan]]
    assert metrics.joint_log_score(Y_test, SimpleNamespace(log_density=lambda Y: rows)) == pytest.approx(sum(rows) / 3)


def test_data_frames_are_matched_by_column_name():
    case = make_case()
    Y_test, mean, variance, Y_train = (pd.DataFrame(table, columns=NAMES) for table in case)
    shuffled = mean[["Zn", "Cd", "Ni"]], variance[["Ni", "Zn", "Cd"]], Y_train.assign(extra=1.0).iloc[:, ::-1]
    assert metrics.msll(Y_test.astype("Float64"), *shuffled) == pytest.approx(metrics.msll(*case))


ONES = np.ones((2, 3))
FRAME = pd.DataFrame(ONES, columns=NAMES)


@pytest.mark.parametrize(
    ("score", "arguments", "message"),
    [
        (metrics.mae, (ONES, ONES[:1]), "predicted has 1 rows, but Y_test has 2"),
        (metrics.mae, (ONES, ONES[:, 0]), "predicted has 1 columns, but Y_test has 3"),
        (metrics.mae, (ONES, ONES[None]), r"predicted must have shape \[N, P\]"),
        (metrics.mae, (FRAME, FRAME[["Cd", "Ni"]]), "predicted has no column 'Zn'"),
        (metrics.mae, (FRAME, FRAME[["Cd", "Ni", "Ni"]]), "Column names repeat"),
        (metrics.mae, (FRAME, FRAME.assign(Ni=[1, np.nan])), "predicted is NaN in row 1, column 'Ni'"),
        (metrics.mae, (FRAME, FRAME.assign(Ni="high")), "predicted must hold only numbers"),
        (metrics.mae, (ONES, ONES * np.inf), "predicted is infinite in row 0, column 0"),
        (metrics.mae, (ONES * np.inf, ONES), "Y_test is infinite"),
        (metrics.mae, (ONES * np.nan, ONES), "nothing to score"),
        (metrics.smse, (FRAME, FRAME, FRAME.assign(Zn=np.nan)), "Y_train column 'Zn' has no observed values"),
        (metrics.smse, (ONES, ONES, ONES), "SMSE is undefined"),
        (metrics.msll, (ONES, ONES, ONES, ONES), "MSLL is undefined"),
        (metrics.msll, (ONES, ONES, 0 * ONES, np.eye(3)), "variance is not positive"),
        (metrics.coverage, (ONES, ONES, -ONES), "lower is above upper"),
        (metrics.crps, (ONES, np.ones((5, 3, 2))), r"Y_test needs \(S, 2, 3\)"),
        (metrics.crps, (ONES, np.full((5, 2, 3), np.nan)), "a sample is NaN"),
        (metrics.energy_score, (ONES, ONES[None]), "At least 2 samples"),
        (metrics.joint_log_score, (ONES, SimpleNamespace(log_density=lambda Y: Y)), "each of the 2 rows"),
    ],
)
def test_bad_input_is_named(score, arguments, message):
    with pytest.raises(ValueError, match=message):
        score(*arguments)


@quick
@given(seed=st.integers(0, 1000), exponents=arrays(float, 3, elements=st.floats(-8, 8)), shift=st.floats(-100, 100))
def test_standardised_scores_ignore_each_outputs_units(seed, exponents, shift):
    Y_test, mean, variance, Y_train = make_case(seed)
    scale = 10**exponents
    new_test, new_mean, new_train = (scale * (table + shift) for table in (Y_test, mean, Y_train))
    assert metrics.smse(new_test, new_mean, new_train) == pytest.approx(metrics.smse(Y_test, mean, Y_train))
    expected = metrics.msll(Y_test, mean, variance, Y_train)
    assert metrics.msll(new_test, new_mean, scale**2 * variance, new_train) == pytest.approx(expected)


@quick
@given(arrays(float, (5, 4), elements=st.floats(-100, 100)))
def test_energy_score_of_one_output_is_its_crps(values):
    y, samples = values[0], values[1:]
    assert metrics.energy_score(y, samples) == pytest.approx(metrics.crps(y, samples), abs=1e-9)


@quick
@given(arrays(float, (2, 4, 3), elements=st.floats(-100, 100)))
def test_crps_of_a_point_forecast_is_its_absolute_error(values):
    Y_test, point = values
    assert metrics.crps(Y_test, [point] * 5) == pytest.approx(metrics.mae(Y_test, point), abs=1e-9)
