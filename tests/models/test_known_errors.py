"""`errors=`, when fitting, conditioning and scoring."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.stats import multivariate_normal, norm
from site_tables import with_errors
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel

import mogp

X, SIGNAL, ERRORS, Y = with_errors(60, 3)
X_NEW, SIGNAL_NEW, ERRORS_NEW, Y_NEW = with_errors(50, 3, seed=1)
GAPS = np.random.default_rng(2).random(Y.shape) < 0.15


def rmse(model, X, signal):
    return np.sqrt(np.mean(np.square(model.predict(X) - signal)))


def scikit_learn_rmse(X, Y, errors, X_new, signal):
    models = [
        GaussianProcessRegressor(ConstantKernel() * RBF(0.3), alpha=e[seen] ** 2).fit(X[seen], y[seen])
        for y, e, seen in zip(Y.T, errors.T, ~np.isnan(Y.T), strict=True)
    ]
    return np.sqrt(np.mean(np.square(np.column_stack([model.predict(X_new) for model in models]) - signal)))


@pytest.fixture(scope="module")
def model():
    """With noise that a row's outputs share, so that they inform each other."""
    shared = np.random.default_rng(3).normal(0, 0.3, (len(X), 1))
    return mogp.GPRN(2, weights="constant").fit(X, np.where(GAPS, np.nan, Y + shared), errors=ERRORS)


def test_without_nodes_it_is_the_gp_with_those_variances_on_its_diagonal():
    X, _, errors, Y = with_errors(14, 3)
    Y[3, 1], errors = np.nan, errors + 0.2
    model = mogp.GPRN(0, noise="shared").fit(X, Y, errors=errors)
    kernel, scaling, prediction = model.mean_kernels_[0], model._fitted.scaling, model.predict_distribution(X_NEW)
    for i, (seen, centre, scale) in enumerate(zip(~np.isnan(Y.T), scaling.centre, scaling.scale, strict=True)):
        K = scale**2 * (1 + kernel(np.vstack([X_NEW, X[seen]])).numpy())
        gain = K[:50, 50:] @ np.linalg.inv(K[50:, 50:] + np.diag(model.noise_variance_[i] + errors[seen, i] ** 2))
        variance = np.diag(K[:50, :50] - gain @ K[50:, :50]) + model.noise_variance_[i]
        np.testing.assert_allclose(prediction.mean[:, i], centre + gain @ (Y[seen, i] - centre), atol=1e-6)
        np.testing.assert_allclose(prediction.variance[:, i], variance, rtol=1e-5)


@pytest.mark.parametrize("solver", ["auto", "sparse", {"name": "sparse", "backend": "tensorflow"}])
def test_it_is_as_accurate_as_scikit_learn_given_alpha(solver):
    gappy = np.where(GAPS, np.nan, Y)
    model = mogp.GPRN(solver=solver).fit(X, gappy, errors=ERRORS)
    assert rmse(model, X_NEW, SIGNAL_NEW) < 1.05 * scikit_learn_rmse(X, gappy, ERRORS, X_NEW, SIGNAL_NEW)
    assert model.noise_variance_.max() < 0.03**2


def test_a_wide_table_shares_its_precise_cells():
    (X, _, errors, Y), (X_new, signal, *_) = with_errors(150, 300), with_errors(50, 300, seed=1)
    ours = mogp.GPRN(2, weights="constant").fit(X, Y, errors=errors).predict(X_new)[:, :4] - signal[:, :4]
    assert np.sqrt(np.mean(ours**2)) < 0.8 * scikit_learn_rmse(X, Y[:, :4], errors[:, :4], X_new, signal[:, :4])


@pytest.mark.parametrize("num_latents", [0, 1])
def test_the_noise_beyond_the_errors_is_learned(num_latents):
    X, _, errors, Y = with_errors(250, 2)
    Y = Y + np.random.default_rng(5).normal(size=Y.shape) * [0.1, 0.4]
    model = mogp.GPRN(num_latents, weights="constant").fit(X, Y, errors=errors)
    np.testing.assert_allclose(np.sqrt(model.noise_covariance(X[:1])[0].diagonal()), [0.1, 0.4], rtol=0.2)


@pytest.mark.parametrize("solver", ["dense", "sparse"])
def test_a_cell_with_a_huge_error_counts_as_a_gap(solver):
    junk, errors = np.where(GAPS, 1e6 * np.cos(np.arange(Y.size)).reshape(Y.shape), Y), np.where(GAPS, 1e6, ERRORS)
    with_junk = mogp.GPRN(2, solver=solver).fit(X, junk, errors=errors)
    without = mogp.GPRN(2, solver=solver).fit(X, np.where(GAPS, np.nan, Y), errors=ERRORS)
    assert rmse(with_junk, X_NEW, SIGNAL_NEW) < 1.3 * rmse(without, X_NEW, SIGNAL_NEW)


def test_errors_of_zero_change_nothing():
    plain, zero = (mogp.GPRN(1).fit(X, Y, errors=errors) for errors in (None, 0 * ERRORS))
    np.testing.assert_allclose(zero.predict(X_NEW), plain.predict(X_NEW), atol=1e-9)


def test_conditioning_and_densities_equal_dense_algebra(model):
    before, observed = model.predict_distribution(X_NEW), np.where([True, False, True], Y_NEW, np.nan)
    after = model.predict_distribution(X_NEW, observed, errors=ERRORS_NEW)
    joint, cells = (before.log_density(Y_NEW, joint, errors=ERRORS_NEW) for joint in (True, False))
    for n, covariance in enumerate(before.covariance()):
        noisy, seen = covariance + np.diag(ERRORS_NEW[n] ** 2), [0, 2]
        gain = np.linalg.solve(noisy[np.ix_(seen, seen)], covariance[seen, 1])
        assert after.mean[n, 1] == pytest.approx(before.mean[n, 1] + gain @ (Y_NEW[n] - before.mean[n])[seen])
        assert after.variance[n, 1] == pytest.approx(covariance[1, 1] - gain @ covariance[seen, 1])
        assert joint[n] == pytest.approx(multivariate_normal(before.mean[n], noisy).logpdf(Y_NEW[n]))
        assert cells[n] == pytest.approx(norm(before.mean[n], np.sqrt(noisy.diagonal())).logpdf(Y_NEW[n]))
    np.testing.assert_array_equal(after.mean[:, seen], Y_NEW[:, seen])


@pytest.mark.parametrize("noise", [True, False])
def test_conditioned_samples_have_the_conditioned_moments(model, noise):
    observed = np.where([True, False, True], Y_NEW, np.nan)[:6]
    prediction = model.predict_distribution(X_NEW[:6], observed, noise, errors=0.3)
    samples, deviation = prediction.sample(4000), np.sqrt(prediction.variance)
    assert (np.abs(samples.mean(0) - prediction.mean) <= 0.07 * deviation + 1e-9).all()
    np.testing.assert_allclose(samples.std(0), deviation, rtol=0.07, atol=1e-9)


def test_a_saved_or_updated_model_remembers_the_errors(model, tmp_path):
    model.save(tmp_path / "model.mogp")
    loaded, expected = mogp.load(tmp_path / "model.mogp"), model.predict_distribution(X_NEW)
    np.testing.assert_allclose(loaded.predict_distribution(X_NEW).variance, expected.variance)
    np.testing.assert_allclose(loaded.to_tensorflow().predict(X_NEW)["variance"], expected.variance, rtol=1e-6)
    loaded.update([[0.5]], model.predict([[0.5]]))
    np.testing.assert_allclose(loaded.predict(X_NEW), expected.mean, atol=0.03)


def test_errors_on_the_log_scale_are_in_the_outputs_units():
    values = np.exp(SIGNAL + 0.1 * (Y - SIGNAL))
    logged = mogp.GPRN(0, log_outputs=True).fit(X, values, errors=0.1 * ERRORS * values)
    direct = mogp.GPRN(0).fit(X, np.log(values), errors=0.1 * ERRORS)
    np.testing.assert_allclose(np.log(logged.predict_distribution(X_NEW).median), direct.predict(X_NEW), atol=1e-4)


def test_errors_find_their_columns_by_name_or_else_by_position():
    frame, expected = pd.DataFrame(Y, columns=list("abc")), mogp.GPRN(0).fit(X, Y, errors=ERRORS).predict(X_NEW)
    named = pd.DataFrame(ERRORS, columns=list("abc"))
    for errors in ERRORS, named[["c", "a", "b"]], named.add_suffix("_error"):
        np.testing.assert_allclose(mogp.GPRN(0).fit(X, frame, errors=errors).predict(X_NEW), expected, atol=1e-6)
    long = mogp.GPRN(0).fit(np.tile(X, (3, 1)), Y.T.ravel(), tasks=np.repeat([0, 1, 2], 60), errors=ERRORS.T.ravel())
    np.testing.assert_allclose(long.predict(X_NEW), expected, atol=1e-6)
    one = mogp.GPRN(0).fit(X, frame["a"], errors=named["a"].rename("sd"))
    np.testing.assert_allclose(one.predict(X_NEW), mogp.GPRN(0).fit(X, Y[:, 0], errors=ERRORS[:, 0]).predict(X_NEW))


@pytest.mark.parametrize(
    ("settings", "errors", "message"),
    [
        ({}, -ERRORS, "errors column 0 is negative in row 0"),
        ({}, np.where(GAPS, np.nan, ERRORS), "not a number .* Give 0"),
        ({}, ERRORS[:, :2], "errors has 2 columns"),
        ({}, ERRORS[1:], "errors has 59"),
        ({"solver": "local"}, ERRORS, 'errors= is not available with solver="local"'),
    ],
)
def test_what_cannot_be_fitted_is_refused_by_name(settings, errors, message):
    with pytest.raises(ValueError, match=message):
        mogp.GPRN(**settings).fit(X, Y, errors=errors)


def test_errors_without_observed_cells_are_refused(model):
    with pytest.raises(ValueError, match="observed="):
        model.predict_distribution(X_NEW, errors=ERRORS_NEW)


def test_detail_beyond_the_inducing_points_is_warned_of():
    rng, x = np.random.default_rng(0), np.arange(4000.0)[:, None]
    errors = rng.choice([0.03, 3.0], len(x))
    y = lfilter([0.4], [1, -0.9], rng.normal(size=len(x))) + errors * rng.normal(size=len(x))
    with pytest.warns(UserWarning, match="too few.*takes no errors"):
        mogp.GPRN(0, num_inducing=30).fit(x, y, errors=errors)
