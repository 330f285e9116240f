"""An output with a handful of values has honest intervals, however they are asked for."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

import mogp
from mogp.figures.fits import marginals
from mogp.inference.shared.scale_mixture import ScaleMixture


def table(seed, seen, num_rows=80):
    """X, Y and the truth: three mixtures of rough processes, the second of which has values only in the `seen` rows."""
    rng, X = np.random.default_rng(seed), np.linspace(0, 1, num_rows)[:, None]
    distances = np.abs(X - X.T) / 0.08
    processes = np.linalg.cholesky((1 + distances) * np.exp(-distances)) @ rng.normal(size=(num_rows, 3))
    truth = processes @ rng.normal(size=(3, 3)) + 0.05 * rng.normal(size=(num_rows, 3))
    truth = truth * [1, 30, 0.1] + 5
    Y = truth.copy()
    Y[:, 1], Y[seen, 1] = np.nan, truth[seen, 1]
    return X, Y, truth


@pytest.fixture(scope="module")
def fitted():
    X, Y, _ = table(0, np.s_[30:35])
    return mogp.LMC().fit(X, Y), X, Y


@pytest.mark.parametrize(
    ("name", "num_rows", "num_tables"), [("GPRN", 50, 15), ("GPRN", 400, 6), ("LMC", 80, 30), ("IndependentGP", 80, 30)]
)
def test_intervals_cover_after_a_few_consecutive_values(name, num_rows, num_tables):
    """A table's cells are mostly all covered or mostly missed, so it takes many. The solvers alone cover 20 to 60%.

    Over 80 tables of 400 rows the coverage is 89%, and a mean of six has a standard error of 9%.
    """
    in_gaps, at_new_rows = [], []
    for seed in range(num_tables):
        X, Y, truth = table(seed, np.s_[21:26], num_rows)
        is_new = np.arange(num_rows) % 10 == 0
        model = getattr(mogp, name)().fit(X[~is_new], Y[~is_new])
        cases = (in_gaps, ~is_new, model.impute(X[~is_new], Y[~is_new])), (at_new_rows, is_new, None)
        for found, rows, prediction in cases:
            lower, upper = (prediction or model.predict_distribution(X[rows])).interval(0.95)
            found.append(((lower < truth[rows]) & (truth[rows] < upper))[np.isnan(Y[rows, 1]), 1].mean())
    assert min(np.mean(in_gaps), np.mean(at_new_rows)) > (0.85 if num_tables > 10 else 0.7), (in_gaps, at_new_rows)


def test_a_few_exact_runs_that_follow_a_cheap_output_keep_narrow_intervals():
    x = np.linspace(0, 1, 60)
    cheap = np.sin(9 * x) + x
    Y = np.c_[cheap, np.where(np.arange(60) % 6 == 2, 2 * cheap + 0.3 * x, np.nan)]
    prediction = mogp.GPRN().fit(x[:, None], Y).impute(x[:, None], Y)
    assert np.abs(prediction.mean[:, 1] - 2 * cheap - 0.3 * x).max() < 0.05
    assert np.sqrt(prediction.variance[:, 1].mean()) < 0.05


def test_only_the_scarce_output_is_widened_and_not_at_its_values(fitted):
    model, X, _ = fitted
    plain = model._fitted.posterior.chunked_marginals(X, True).variance * model._fitted.scaling.scale**2
    added = model.predict_distribution(X).variance / plain - 1
    np.testing.assert_allclose(added[:, [0, 2]], 0, atol=1e-12)
    np.testing.assert_allclose(added[30:35, 1], 0, atol=1e-6)
    assert added[60:, 1].min() > 1
    assert "wider intervals: 1" in model.summary()


@pytest.mark.parametrize("conditions", [False, True])
def test_covariances_densities_sums_and_draws_agree_with_the_variances(fitted, conditions):
    model, X, Y = fitted
    X, observed = X[[5, 60, 61]] + 0.003, Y[[5, 60, 61]] * [1, 1, np.nan] if conditions else None
    prediction = model.predict_distribution(X, observed=observed)
    variance, draws = prediction.variance[:, 1], prediction.sample(4000)[..., 1]
    np.testing.assert_allclose(prediction.covariance()[:, 1, 1], variance)
    np.testing.assert_allclose(prediction.covariance([1])[:, 0, 0], variance)
    np.testing.assert_allclose(np.ravel(prediction.combine([0, 1, 0]).variance), variance)
    np.testing.assert_allclose(draws.var(0), variance, rtol=0.1)
    assert np.corrcoef(draws.T)[1, 2] > 0.9
    at_the_mean = np.where([False, True, False], prediction.mean, np.nan)
    np.testing.assert_allclose(prediction.log_density(at_the_mean), -0.5 * np.log(2 * np.pi * variance))


def test_files_graphs_and_plots_keep_the_intervals(fitted, tmp_path):
    model, X, _ = fitted
    prediction = model.predict_distribution(X)
    model.save(tmp_path / "fit.mogp")
    np.testing.assert_array_equal(
        mogp.load(tmp_path / "fit.mogp").predict_distribution(X).variance, prediction.variance
    )
    np.testing.assert_allclose(model.to_tensorflow().predict(X)["variance"], prediction.variance, rtol=1e-5)
    for output in range(3):
        upper = marginals(model._fitted, X, np.array([output]))[2]
        np.testing.assert_allclose(upper[:, 0], prediction.interval()[1][:, output])


def test_an_update_narrows_the_intervals_where_it_brings_values():
    X, Y, truth = table(0, np.s_[30:35])
    model = mogp.LMC().fit(X[:70], Y[:70])
    before = model.predict_distribution(X[[5, 75]]).variance[:, 1]
    after = model.update(X[70:], truth[70:]).predict_distribution(X[[5, 75]]).variance[:, 1]
    assert 0.1 * before[0] < after[0] < 0.6 * before[0]
    assert after[1] < 0.05 * before[1]


def test_the_scatter_of_a_noisy_output_beside_a_smooth_one_is_not_taken_for_its_slope():
    x = np.linspace(0, 1, 150)[:, None]
    Y = np.c_[np.sin(3 * x), np.full(150, np.nan)]
    Y[70:80, 1] = Y[70:80, 0] + 0.1 * np.random.default_rng(0).normal(size=10)
    assert np.median(mogp.GPRN().fit(x, Y).predict_distribution(x).variance[:, 1]) < 1


def test_the_mean_of_a_logged_output_stays_near_its_few_values():
    x = np.linspace(0, 1, 150)[:, None]
    Y = np.c_[np.sin(3 * x), np.full(150, np.nan)]
    Y[70:73, 1] = 1, 3, 0.5
    model = mogp.GPRN(log_outputs=[1]).fit(x, Y)
    assert "wider intervals" not in model.summary()  # a wider logarithm would multiply the mean
    assert model.predict(x)[:, 1].max() < 5 * np.nanmax(Y[:, 1])


def test_an_irrelevant_input_does_not_make_close_values_look_far_apart():
    covered = []
    for seed in range(20):
        x, Y, truth = table(seed, np.s_[30:35])
        X = pd.DataFrame({"x": x[:, 0], "group": pd.Categorical(np.arange(80) % 3)})
        lower, upper = map(np.asarray, mogp.LMC().fit(X, Y).impute(X, Y).interval())
        covered.append(((lower < truth) & (truth < upper))[np.isnan(Y)].mean())
    assert np.mean(covered) > 0.85


def test_draws_on_either_side_of_the_values_differ(fitted):
    model, X, _ = fitted
    assert np.corrcoef(model.predict_distribution(X[[0, -1]]).sample(1000)[..., 1].T)[0, 1] < 0.5


@pytest.mark.parametrize("inputs", ["repeated", "constant", "categories"])
@pytest.mark.parametrize("count", [1, 2, 7])
def test_awkward_inputs_give_finite_intervals(inputs, count):
    x, Y, _ = table(1, np.s_[:count], 30)
    groups = pd.Categorical(np.arange(30) % 3)
    X = {"repeated": x.round(1), "constant": np.c_[x, 0 * x], "categories": pd.DataFrame({"group": groups})}[inputs]
    variance = np.asarray(mogp.SLFM(1).fit(X, np.c_[np.ones(30), Y]).predict_distribution(X).variance)
    assert np.isfinite(variance).all()
    assert (variance[:, 2] > 0).all()


@given(st.integers(0, 1000), st.integers(2, 9), st.integers(1, 5))
def test_the_regression_equals_dense_algebra(seed, num_values, num_regressors):
    rng = np.random.default_rng(seed)
    R, y, new = (rng.normal(size=shape) for shape in ((num_values, num_regressors), num_values, num_regressors))
    fit, tried = ScaleMixture.of(np.c_[R, y], 0.0, 0.0), np.geomspace(1e-6, 30, 60)
    densities = np.array([multivariate_normal(cov=R @ R.T + v * np.eye(len(y))).pdf(y) for v in tried])
    assert fit.log_evidence == pytest.approx(np.log(densities.sum()) + len(y) * np.log(2 * np.pi) / 2, abs=1e-5)
    assert fit.variance == pytest.approx(densities @ tried / densities.sum(), rel=1e-5)
    weights = np.linalg.solve(R @ R.T + fit.variance * np.eye(len(y)), R @ new)
    expected = (weights @ y - 2) ** 2 + new @ new - weights @ R @ new + fit.variance
    assert fit.squared_errors(np.r_[new, 2][None], np.ones(1))[0] == pytest.approx(expected)
