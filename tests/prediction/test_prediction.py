import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import multivariate_normal, norm
from small_problems import INDUCING, PUBLISHED, waves

import mogp
from mogp.posteriors import base, draws

NUM_SAMPLES = 20_000
X, Y = waves(50, 4, noise=0.15)
Y += 0.3 * np.random.default_rng(1).standard_normal((50, 1)) * [1.0, 0.8, -0.9, 0.6]  # correlated noise
Y = Y * [1.0, 20.0, 0.05, 3.0] + [0.0, 100.0, -1.0, 2.0]
Y[10:18, 1] = Y[[3, 12, 40], 3] = np.nan
SCALE = np.nanstd(Y, 0)
X_NEW = np.array([[0.7], [0.75], [2.9], [4.4], [5.6]])
Y_NEW = np.nanmean(Y, 0) + 0.5 * SCALE * np.random.default_rng(2).standard_normal((5, 4))
SEEN = np.array([[1, 0, 0, 0], [0, 1, 1, 0], [1, 1, 0, 1], [0, 0, 0, 0], [1, 1, 1, 1]], bool)
PARTIAL = np.where(SEEN, Y_NEW, np.nan)
SETTINGS = {str(count): {"num_inducing": count} for count in INDUCING} | {"published": PUBLISHED}


@pytest.fixture(scope="module", params=SETTINGS)
def model(request):
    return mogp.GPRN(2, **SETTINGS[request.param]).fit(X, Y)


def assert_mean_within_sampling_error(draws, expected):
    error = draws.std(0) / np.sqrt(len(draws))
    assert np.all(np.abs(draws.mean(0) - expected) <= 4.5 * error + 1e-9 * np.abs(draws).max())


@pytest.mark.parametrize("noise", [True, False], ids=["noisy", "signal"])
@pytest.mark.parametrize("task", ["new rows", "far away", "conditioned"])
def test_moments_match_monte_carlo(model, noise, task):
    prediction = model.predict_distribution(
        X_NEW + 20 * (task == "far away"), PARTIAL if task == "conditioned" else None, noise
    )
    errors = (prediction.sample(NUM_SAMPLES) - prediction.mean) / SCALE
    assert_mean_within_sampling_error(errors, 0.0)
    covariance = prediction.covariance() / np.outer(SCALE, SCALE)
    assert_mean_within_sampling_error(errors[..., None] * errors[..., None, :], covariance)
    np.testing.assert_allclose(np.einsum("npp->np", covariance), prediction.variance / SCALE**2, atol=1e-12)


def test_imputed_moments_match_monte_carlo(model):
    prediction = model.impute(X[9:14], Y[9:14])
    errors = (prediction.sample(NUM_SAMPLES) - prediction.mean) / SCALE
    assert_mean_within_sampling_error(errors, 0.0)
    assert_mean_within_sampling_error(errors**2, prediction.variance / SCALE**2)


def test_samples_are_joint_over_rows(model):
    signal = model.predict_distribution([[9.0], [9.0], [40.0]], noise=False).sample(2000)[..., 0]
    assert np.abs(signal[:, 0] - signal[:, 1]).max() < 0.01 * signal[:, 0].std()
    assert np.std(signal[:, 0] - signal[:, 2]) > 0.3 * signal[:, 0].std()


def test_samples_keep_their_variance_at_more_rows_than_are_drawn_exactly():
    rows = 30.0 * np.arange(draws.MOST_ANCHORS + 300)  # too far apart to explain each other
    prediction = mogp.IndependentGP().fit(X, Y[:, :1]).predict_distribution(rows, noise=False)
    ratios = np.square(prediction.sample(200) - prediction.mean) / prediction.variance
    assert_mean_within_sampling_error(ratios.mean(1), 1.0)
    assert ratios.mean(0).min() > 0.5


def test_one_seed_fixes_the_samples(model):
    prediction = model.predict_distribution(X_NEW)
    np.testing.assert_array_equal(prediction.sample(3, seed=4), prediction.sample(3, seed=4))
    assert np.all(prediction.sample(3, seed=4) != prediction.sample(3, seed=5))


@pytest.mark.parametrize("noise", [True, False], ids=["noisy", "signal"])
@pytest.mark.parametrize("level", [0.5, 0.95])
def test_gaussian_intervals_hold_their_share_of_exact_draws(model, level, noise):
    prediction = model.predict_distribution(X_NEW, noise=noise)
    draws, (lower, upper) = prediction.sample(NUM_SAMPLES), prediction.interval(level)
    np.testing.assert_allclose(((lower < draws) & (draws < upper)).mean(0), level, atol=0.02)


def test_gaussian_densities_and_conditioning_agree_with_exact_draws(model):
    draws = model.predict_distribution(X_NEW[:1]).sample(NUM_SAMPLES)[:, 0]
    repeated = np.repeat(X_NEW[:1], NUM_SAMPLES, 0)
    best_gaussian = multivariate_normal(draws.mean(0), np.cov(draws.T)).logpdf(draws).mean()
    assert model.predict_distribution(repeated).log_density(draws).mean() == pytest.approx(best_gaussian, abs=0.005)
    lower, upper = model.predict_distribution(repeated, np.where([1, 1, 1, 0], draws, np.nan)).interval(0.95)
    assert np.mean(((lower < draws) & (draws < upper))[:, 3]) == pytest.approx(0.95, abs=0.01)


def test_quantiles_and_densities_are_those_of_the_dense_gaussian(model):
    prediction = model.predict_distribution(X_NEW)
    mean, covariance, marginal = (
        prediction.mean,
        prediction.covariance(),
        norm(prediction.mean, prediction.variance**0.5),
    )
    np.testing.assert_allclose(prediction.quantile(0.01), marginal.ppf(0.01))
    np.testing.assert_allclose(prediction.interval(0.8), marginal.interval(0.8))
    np.testing.assert_allclose(prediction.log_density(PARTIAL, joint=False), marginal.logpdf(PARTIAL))
    expected = [
        multivariate_normal(mean[n, s], covariance[n][np.ix_(s, s)]).logpdf(Y_NEW[n, s]) if s.any() else 0.0
        for n, s in enumerate(SEEN)
    ]
    np.testing.assert_allclose(prediction.log_density(PARTIAL), expected, rtol=1e-7)
    np.testing.assert_allclose(prediction.covariance([3, 0, 3]), covariance[:, [3, 0, 3]][:, :, [3, 0, 3]])


@pytest.mark.parametrize("noise", [True, False], ids=["noisy", "signal"])
def test_conditioning_equals_dense_algebra(model, noise):
    source, target = model.predict_distribution(X_NEW), model.predict_distribution(X_NEW, noise=noise)
    conditioned = model.predict_distribution(X_NEW, observed=PARTIAL, noise=noise)
    for n, seen in enumerate(SEEN):
        own, units = target.covariance()[n], np.outer(SCALE, SCALE)
        gain = own[:, seen] @ np.linalg.inv(source.covariance()[n][np.ix_(seen, seen)])
        mean = target.mean[n] + gain @ (Y_NEW - source.mean)[n, seen]
        np.testing.assert_allclose(conditioned.mean[n] / SCALE, mean / SCALE, atol=1e-7)
        np.testing.assert_allclose(conditioned.covariance()[n] / units, (own - gain @ own[seen]) / units, atol=1e-7)


def test_densities_obey_the_chain_rule(model):
    prediction = model.predict_distribution(X_NEW)
    rest = model.predict_distribution(X_NEW, observed=PARTIAL).log_density(Y_NEW)
    np.testing.assert_allclose(prediction.log_density(PARTIAL) + rest, prediction.log_density(Y_NEW), rtol=1e-7)


def test_noise_adds_the_noise_covariance(model):
    noisy, signal = (model.predict_distribution(X_NEW, noise=noise) for noise in (True, False))
    np.testing.assert_allclose(noisy.mean, signal.mean)
    np.testing.assert_allclose(noisy.covariance() - signal.covariance(), model.noise_covariance(X_NEW), rtol=1e-6)


def test_impute_keeps_observed_cells(model):
    prediction, gaps = model.impute(X, Y), np.isnan(Y)
    for values in (prediction.mean, *prediction.interval(), *prediction.sample(2)):
        np.testing.assert_array_equal(values[~gaps], Y[~gaps])
    np.testing.assert_array_equal(prediction.variance > 0, gaps)
    np.testing.assert_allclose(model.impute(X[::-3], Y[::-3]).mean, prediction.mean[::-3])


def test_imputing_training_rows_is_close_to_gaussian_conditioning(model):
    """The one uses the nodes' noise as inferred in the fit, and the other infers it afresh."""
    imputed, conditioned, gaps = model.impute(X, Y), model.predict_distribution(X, observed=Y), np.isnan(Y)
    deviation = np.sqrt(conditioned.variance[gaps])
    np.testing.assert_allclose((imputed.mean - conditioned.mean)[gaps] / deviation, 0, atol=0.25)
    np.testing.assert_allclose(np.sqrt(imputed.variance[gaps]), deviation, rtol=0.15)


def test_impute_conditions_rows_that_it_has_not_met(model):
    expected = model.predict_distribution(X_NEW, observed=PARTIAL)
    np.testing.assert_allclose(model.impute(X_NEW, PARTIAL).mean, expected.mean)
    np.testing.assert_allclose(model.impute(X_NEW, PARTIAL).variance, expected.variance)


def test_results_do_not_depend_on_chunks(model):
    def everything(copies):
        X_new, Y_new, partial, X_old, Y_old = (
            np.tile(part, (copies, 1)) for part in (X_NEW, Y_NEW, PARTIAL, X[8:13], Y[8:13])
        )
        results = [model.signal_covariance(X_new), model.noise_covariance(X_new, [2, 0])]
        for prediction, truth in (
            (model.predict_distribution(X_new), partial),
            (model.predict_distribution(X_new, partial, noise=False), Y_new),
            (model.impute(X_old, Y_old), Y_new),
        ):
            results += [prediction.mean, prediction.variance, prediction.covariance()]
            results += [prediction.log_density(truth), prediction.log_density(truth, joint=False)]
        return results

    copies = base.CHUNK_VALUES // model._fitted.posterior.row_cost // len(X_NEW) + 2
    for chunked, expected in zip(everything(copies), everything(1), strict=True):
        np.testing.assert_allclose(chunked, np.concatenate([expected] * copies), rtol=1e-7, atol=1e-10)


def test_samples_do_not_depend_on_batches(model):
    prediction = model.predict_distribution(X_NEW, PARTIAL)
    np.testing.assert_allclose(prediction.sample(5000)[:3], prediction.sample(3), rtol=1e-7, atol=1e-10)


def test_a_prediction_that_has_been_used_can_be_pickled(model):
    expected = (prediction := model.predict_distribution(X_NEW, PARTIAL)).sample(2)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(prediction)).sample(2), expected)


@pytest.mark.parametrize("name", ["auto", "independent", "cmogp", "lmc", "sampled", "large/blended", "large/wide"])
def test_covariances_of_some_outputs_are_a_part_of_the_whole(name):
    saved = mogp.load(Path(__file__).parents[1] / "model_files" / "format-1" / f"{name}.mogp")
    rows = np.array([0.1, 0.45, 1.2])
    parts = partial(saved.signal_covariance, rows), partial(saved.noise_covariance, rows)
    for ask in (saved.predict_distribution(rows).covariance, *parts):
        for some in ([2, 1, 2], [1]):
            np.testing.assert_allclose(ask(some), ask()[:, some][:, :, some], rtol=1e-7, atol=1e-12)


def test_a_prediction_outlives_changes_to_its_arguments(model):
    inputs, observed = X_NEW.copy(), PARTIAL.copy()
    prediction = model.predict_distribution(inputs, observed)
    inputs[:], observed[:] = 0.0, 0.0
    np.testing.assert_array_equal(prediction.mean, model.predict_distribution(X_NEW, PARTIAL).mean)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda prediction: prediction.interval(95), "level is 95"),
        (lambda prediction: prediction.quantile(1.0), "probability is 1.0"),
        (lambda prediction: prediction.sample(0), "num_samples is 0"),
        (lambda prediction: prediction.sample(2, seed=-1), "seed is -1"),
        (lambda prediction: prediction.sample(10**9), "would take 149 GiB"),
        (lambda prediction: prediction.covariance([4]), "no output 4. Its outputs are 0 to 3"),
        (lambda prediction: prediction.covariance([True, False]), "no output True"),
        (lambda prediction: prediction.log_density(Y_NEW[:2]), "X has 5 rows and Y has 2"),
    ],
)
def test_a_bad_request_names_its_argument(model, ask, message):
    with pytest.raises(ValueError, match=message):
        ask(model.predict_distribution(X_NEW))
