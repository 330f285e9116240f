"""Covariance forms, predictive shapes and statistical tests, against dense algebra, SciPy and Monte Carlo."""

import numpy as np
import pytest
import scipy.stats
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st

from mogp.volatility import christoffersen, diebold_mariano, kupiec
from mogp.volatility.matrices import Covariance, Dense, Factored
from mogp.volatility.shrinkage import nonlinear_shrinkage
from mogp.volatility.tails import Jumps, Student, jumpy_log_densities

JUMPS = Jumps(freedom=5.0, day_spread=0.3, market_spread=0.5, market_skew=0.35)


def random_covariance(seed, P, Q, dense=False):
    rng = np.random.default_rng(seed)
    loadings = rng.normal(size=(Q, P)) + np.eye(Q, 1)
    noise, scale = rng.uniform(0.1, 2, P), rng.uniform(0.5, 3, P)
    core = loadings.T @ loadings + np.diag(noise)
    return Covariance(Dense(core) if dense else Factored(loadings, noise), scale), core * np.outer(scale, scale)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(0, 999), st.integers(1, 9), st.integers(1, 6), st.booleans())
def test_operations_match_dense_algebra(seed, P, Q, dense):
    covariance, expected = random_covariance(seed, P, Q, dense)
    root = covariance.exposures(np.eye(P))
    np.testing.assert_allclose(root @ root.T, expected, atol=1e-9)
    np.testing.assert_allclose(covariance.core.colour(np.eye(P)) * covariance.scale, root.T, atol=1e-9)
    np.testing.assert_allclose(covariance.whiten(root.T), np.eye(P), atol=1e-9)
    np.testing.assert_allclose(covariance.log_determinant(), np.linalg.slogdet(expected)[1], atol=1e-9)
    np.testing.assert_allclose(covariance.core.squared_norm(covariance.scale), np.square(expected).sum())
    weights = np.linalg.solve(expected, np.ones(P))
    np.testing.assert_allclose(covariance.minimum_variance_weights(), weights / weights.sum(), atol=1e-9)
    other, other_expected = random_covariance(seed + 1, P, Q + 1, dense)
    np.testing.assert_allclose(covariance.plus(other).matrix(), expected + other_expected, atol=1e-9)


@pytest.mark.parametrize("freedom", [None, 4.5])
def test_student_matches_scipy(freedom):
    (covariance, matrix), y = random_covariance(0, 4, 2, dense=True), np.array([1.0, -4.0, 0.3, 7.0])
    w = np.array([0.5, -0.2, 0.3, 0.4])
    if freedom:
        shape = matrix * (freedom - 2) / freedom
        joint, single = (
            scipy.stats.multivariate_t(shape=shape, df=freedom),
            scipy.stats.t(freedom, 0, (w @ shape @ w) ** 0.5),
        )
    else:
        joint, single = scipy.stats.multivariate_normal(cov=matrix), scipy.stats.norm(0, (w @ matrix @ w) ** 0.5)
    assert Student(freedom).log_density(covariance, y) == pytest.approx(joint.logpdf(y))
    risk, shortfall = Student(freedom).marginals(covariance, w[None]).risk(0.99)
    assert risk[0] == pytest.approx(-single.ppf(0.01))
    assert shortfall[0] == pytest.approx(-single.expect(ub=single.ppf(0.01), conditional=True), rel=1e-6)


def test_the_jumps_density_has_mass_one_mean_zero_and_the_covariance():
    covariance, matrix = random_covariance(1, 2, 2)
    t = np.linspace(-5.5, 5.5, 81)
    z, widths = 0.5 * np.sinh(t), 0.5 * np.cosh(t) * (t[1] - t[0])
    root = np.linalg.cholesky(matrix)
    points = np.stack(np.meshgrid(z, z), -1).reshape(-1, 2) @ root.T
    mass = np.exp([JUMPS.log_density(covariance, y) for y in points]) * np.outer(widths, widths).ravel()
    mass *= np.linalg.det(root)
    assert mass.sum() == pytest.approx(1, abs=2e-3)
    np.testing.assert_allclose(mass @ points / np.sqrt(np.diag(matrix)), 0, atol=3e-3)
    np.testing.assert_allclose((points.T * mass) @ points, matrix, rtol=0.03)


def test_the_density_that_is_fitted_is_the_forecasts_without_its_market_part():
    (covariance, _), y = random_covariance(2, 6, 2), np.arange(6.0) - 2
    fitted = jumpy_log_densities(covariance.whiten(y), 6, 3.0, 0.3) - 0.5 * covariance.log_determinant()
    assert Jumps(5.0, 0.3, 0.0, 0.0).log_density(covariance, y) == pytest.approx(fitted)


@pytest.mark.parametrize("P", [1, 3, 20])
def test_value_at_risk_and_shortfall_match_samples(P):
    covariance, matrix = random_covariance(3, P, 2)
    weights = np.vstack([np.full(P, 1 / P), np.eye(1, P), covariance.minimum_variance_weights()])
    returns = JUMPS.sample(covariance, 300_000, np.random.default_rng(0)) @ weights.T
    limits = np.quantile(returns, 0.01, axis=0)
    risk, shortfall = JUMPS.marginals(covariance, weights).risk(0.99)
    np.testing.assert_allclose(returns.var(0), np.diag(weights @ matrix @ weights.T), rtol=0.03)
    np.testing.assert_allclose(risk, -limits, rtol=0.025)
    np.testing.assert_allclose(shortfall, -returns.mean(0, where=returns < limits), rtol=0.04)


@pytest.mark.parametrize("num_rows", [60, 200])
def test_nonlinear_shrinkage_nearly_reaches_the_oracle(num_rows):
    rng, spectrum = np.random.default_rng(0), np.repeat([1.0, 3.0, 10.0], [20, 40, 40])
    X = rng.normal(size=(num_rows, 100)) * np.sqrt(spectrum)
    sample = X.T @ X / num_rows
    vectors = np.linalg.eigh(sample)[1]
    oracle = (vectors * (spectrum @ vectors**2)) @ vectors.T
    left = np.square(nonlinear_shrinkage(sample, num_rows) - oracle).sum()
    assert left < 0.05 * np.square(sample - oracle).sum()


def test_coverage_tests_match_scipys_likelihood_ratios():
    exceeded = np.random.default_rng(0).random(500) < 0.03
    exceeded[100:104] = True
    hits = exceeded.sum()
    rate = scipy.stats.power_divergence([hits, 500 - hits], [5, 495], lambda_="log-likelihood")
    counts = scipy.stats.contingency.crosstab(exceeded[:-1], exceeded[1:]).count
    runs = scipy.stats.chi2_contingency(counts, correction=False, lambda_="log-likelihood")
    assert kupiec(exceeded, 0.99) == pytest.approx(tuple(rate))
    assert christoffersen(exceeded) == pytest.approx(tuple(runs)[:2])
    assert christoffersen(exceeded, 0.99).p_value == pytest.approx(scipy.stats.chi2(2).sf(rate[0] + runs[0]))
    assert kupiec(np.zeros(100), 0.99).statistic == pytest.approx(-200 * np.log(0.99))


def test_diebold_mariano_matches_a_regression_with_newey_west_errors():
    rng = np.random.default_rng(0)
    first, second = np.convolve(rng.normal(size=302), np.ones(3), "valid"), rng.normal(0.3, 1, 300)
    fit = sm.OLS(first - second, np.ones(300)).fit(cov_type="HAC", cov_kwds={"maxlags": 5}, use_t=True)
    assert diebold_mariano(first, second) == pytest.approx((fit.tvalues[0], fit.pvalues[0]))
    assert diebold_mariano(first, first) == (0.0, 1.0)


def test_masked_days_are_left_out_of_the_statistical_tests():
    first, second = np.random.default_rng(0).normal(size=(2, 50))
    masked = np.ma.masked_greater(np.append(first, 1e37), 1e30)
    assert diebold_mariano(masked, np.append(second, 0.0)) == pytest.approx(diebold_mariano(first, second))
    assert kupiec(masked > 1.5) == pytest.approx(kupiec(first > 1.5))


def test_a_repeated_row_does_not_change_which_shrinkage_a_wide_sample_gets():
    X = np.random.default_rng(0).normal(size=(40, 100))[[*range(40), 0]]
    assert np.linalg.eigvalsh(nonlinear_shrinkage(X.T @ X / 41, 41))[0] == pytest.approx(1, abs=0.25)
