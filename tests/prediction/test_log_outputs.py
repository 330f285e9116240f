import numpy as np
import pandas as pd
import pytest
from scipy.stats import lognorm, norm
from small_problems import INDUCING, waves

import mogp

X, LOGS = waves(noise=0.25)
LOGS[5:9, 0] = np.nan
LOGGED = np.array([True, False, True])
Y = np.where(LOGGED, np.exp(LOGS), LOGS)
X_NEW, Y_NEW = np.array([[1.0], [3.3], [5.0]]), np.array([[2.0, 0.7, 0.9], [0.5, -1.0, np.nan], [0.4, 0.1, 2.5]])
LOGS_NEW = np.log(Y_NEW, out=Y_NEW.copy(), where=LOGGED)


@pytest.fixture(scope="module", params=INDUCING)
def models(request):
    """A model that takes the logarithms itself, and one that is given them."""
    own = mogp.GPRN(1, num_inducing=request.param, log_outputs=[0, 2]).fit(X, Y)
    return own, mogp.GPRN(1, num_inducing=request.param).fit(X, np.log(Y, out=Y.copy(), where=LOGGED))


def test_marginals_are_log_normal(models):
    own, of_logs = (model.predict_distribution(X_NEW) for model in models)
    deviation = np.sqrt(of_logs.variance)
    skewed, plain = lognorm(deviation, scale=np.exp(of_logs.mean)), norm(of_logs.mean, deviation)
    for found, ask in (
        (own.mean, lambda marginal: marginal.mean()),
        (own.median, lambda marginal: marginal.median()),
        (own.variance, lambda marginal: marginal.var()),
        (own.interval(0.9), lambda marginal: marginal.interval(0.9)),
        (own.log_density(Y_NEW, joint=False), lambda marginal: marginal.logpdf(Y_NEW)),
    ):
        np.testing.assert_allclose(found, np.where(LOGGED, ask(skewed), ask(plain)), rtol=1e-6)


def test_covariances_match_monte_carlo(models):
    own, of_logs = (model.predict_distribution(X_NEW) for model in models)
    rng = np.random.default_rng(0)
    for found, mean, covariance in zip(own.covariance(), of_logs.mean, of_logs.covariance(), strict=True):
        draws = rng.multivariate_normal(mean, covariance, 400_000)
        expected = np.cov(np.where(LOGGED, np.exp(draws), draws).T)
        units = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
        np.testing.assert_allclose(found / units, expected / units, atol=0.015)


def test_samples_densities_and_the_bound_are_in_the_original_units(models):
    own, of_logs = (model.predict_distribution(X_NEW) for model in models)
    np.testing.assert_allclose(own.sample(4), np.where(LOGGED, np.exp(of_logs.sample(4)), of_logs.sample(4)), rtol=1e-6)
    expected = of_logs.log_density(LOGS_NEW) - np.nansum(LOGS_NEW[:, LOGGED], 1)
    np.testing.assert_allclose(own.log_density(Y_NEW), expected, rtol=1e-6)
    assert models[0].bound_ == pytest.approx(models[1].bound_ - np.nansum(LOGS[:, LOGGED]))


def test_conditioning_and_imputing_take_the_original_units(models):
    own, of_logs = models
    expected = np.exp(of_logs.predict_distribution(X_NEW, LOGS_NEW).mean[1, 2])
    assert own.predict_distribution(X_NEW, Y_NEW).median[1, 2] == pytest.approx(expected)
    seen = ~np.isnan(Y)
    np.testing.assert_array_equal(own.impute(X, Y).mean[seen], Y[seen])


def test_a_value_that_is_not_positive_is_impossible(models):
    values = Y_NEW * [[1], [1], [-1]]
    prediction = models[0].predict_distribution(X_NEW)
    np.testing.assert_array_equal(np.isneginf(prediction.log_density(values)), [False, False, True])
    np.testing.assert_array_equal(np.isneginf(prediction.log_density(values, joint=False))[2], LOGGED)
    with pytest.raises(ValueError, match=r"Output 0 is modelled on the log scale, but is -0\.4 in row 2"):
        models[0].predict_distribution(X_NEW, values)


@pytest.mark.parametrize(
    ("log_outputs", "message"),
    [(True, "column 'b' is not positive in row"), ("b", "column 'b' is not positive"), (["z"], "no output 'z'")],
)
def test_an_output_that_cannot_be_logged_is_named(log_outputs, message):
    with pytest.raises(ValueError, match=message):
        mogp.GPRN(1, log_outputs=log_outputs).fit(X, pd.DataFrame(Y, columns=list("abc")))
