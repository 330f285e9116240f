"""Tables that must just work."""

import numpy as np
import pandas as pd
import pytest
from small_problems import INDUCING, waves

import mogp

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::sklearn.exceptions.ConvergenceWarning")

X, Y = waves()
TRUTH = waves(noise=0)[1]
DAYS = pd.Timestamp("2024-03-01") + pd.to_timedelta(X[:, 0], unit="D")
EMPTY_ROWS = np.where(np.arange(len(X))[:, None] % 7 == 3, np.nan, Y)
UNITS = np.array([1e-8, 1.0, 1e8])

# Inputs, outputs, and what the means should be near.
CASES = {
    "1-D X": (X[:, 0], Y, TRUTH),
    "1-D Y": (X, Y[:, 0], TRUTH[:, 0]),
    "one output": (X, Y[:, :1], TRUTH[:, :1]),
    "lists": (X.tolist(), Y.tolist(), TRUTH),
    "single precision": (X.astype(np.float32), Y.astype(np.float32), TRUTH),
    "repeated inputs": (np.tile(X, (2, 1)), np.vstack([Y, 2 * TRUTH - Y]), np.tile(TRUTH, (2, 1))),
    "repeated rows": (np.tile(X, (2, 1)), np.tile(Y, (2, 1)), np.tile(TRUTH, (2, 1))),
    "repeated outputs": (X, Y[:, [0, 1, 0]], TRUTH[:, [0, 1, 0]]),
    "a constant input": (np.hstack([X, np.full_like(X, 0.1)]), Y, TRUTH),
    "Unix time": (1.7e9 + X, Y, TRUTH),
    "dates": (pd.DataFrame({"day": DAYS}), Y, TRUTH),
    "dates with a time zone": (DAYS.tz_localize("Asia/Tokyo"), Y, TRUTH),
    "NumPy dates": (DAYS.to_numpy(), Y, TRUTH),
    "dates before 1677": (np.datetime64("1500-01-01") + (1e7 * X).astype("timedelta64[s]"), Y, TRUTH),
    "scales 1e-8 and 1e8": (X, Y * UNITS, TRUTH * UNITS),
    "rows with nothing observed": (X, EMPTY_ROWS, TRUTH),
    "a masked array": (X, np.ma.masked_invalid(EMPTY_ROWS), TRUTH),
    "pandas' missing value": (X, pd.DataFrame(EMPTY_ROWS).astype("Float64"), TRUTH),
}


@pytest.fixture(params=INDUCING)
def fit(request):
    """Fits a model, and checks that all it can say is finite."""

    def fit(X, Y, num_latents=2):
        model = mogp.GPRN(num_latents, num_inducing=request.param).fit(X, Y)
        prediction = model.predict_distribution(X)
        results = prediction.mean, prediction.covariance(), prediction.log_density(Y), prediction.sample(2)
        for result in (model.bound_, *results, model.impute(X, Y).mean, model.noise_covariance(X)):
            assert np.isfinite(np.asarray(result)).all()
        assert np.all(np.asarray(prediction.variance) > 0)
        return model

    return fit


def relative_error(mean, truth):
    assert np.shape(mean) == truth.shape
    return np.max(np.sqrt(np.mean((np.asarray(mean) - truth) ** 2, 0)) / truth.std(0))


@pytest.mark.parametrize("case", CASES)
def test_the_signal_is_found(fit, case):
    inputs, outputs, truth = CASES[case]
    assert relative_error(fit(inputs, outputs).predict(inputs), truth) < 0.18  # the noise alone gives about 0.15


def test_more_latents_than_outputs(fit):
    assert relative_error(fit(X, Y[:, :2], num_latents=5).predict(X), TRUTH[:, :2]) < 0.15


def test_noise_free_data_are_interpolated(fit):
    between = (X[1:] + X[:-1]) / 2
    assert relative_error(fit(X, TRUTH).predict(between), np.sin(between + 0.3 + 0.9 * np.arange(3))) < 1e-3


@pytest.mark.parametrize("seed", [4, 5, 7])
def test_one_noise_free_output_among_many_noisy_ones(seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (400, 2))
    truth = np.column_stack([np.sin(2 * X[:, 0]), np.cos(X.sum(1))]) @ rng.normal(size=(2, 48))
    Y = truth + 0.1 * rng.normal(size=truth.shape) * (np.arange(48) > 0)
    errors = (mogp.GPRN(2).fit(X[:300], Y[:300]).predict(X[300:]) - truth[300:]).std(0)
    assert errors[0] < 1e-3 and errors.max() < 0.05


def test_a_constant_output_is_predicted_as_such_and_leaves_the_others_alone(fit):
    with_constant = fit(X, np.insert(Y, 1, 0.1, axis=1)).predict_distribution(X + 0.1)
    np.testing.assert_allclose(np.array(with_constant.interval())[..., 1], 0.1)
    np.testing.assert_allclose(np.delete(with_constant.mean, 1, axis=1), fit(X, Y).predict(X + 0.1), atol=1e-6)


def test_all_outputs_constant(fit):
    constants = np.tile([0.1, 0.0, -3e6], (len(X), 1))
    for end in fit(X, constants).predict_distribution(X + 0.1).interval():
        np.testing.assert_allclose(end, constants, atol=1e-7)


def test_all_inputs_constant(fit):
    prediction = fit(np.ones((len(X), 2)), Y).predict_distribution([[1.0, 1.0]])
    np.testing.assert_allclose(prediction.mean[0], Y.mean(0), atol=0.05)
    np.testing.assert_allclose(prediction.variance[0], Y.var(0), rtol=0.3)


def test_one_row(fit):
    prediction = fit(X[:1], Y[:1]).predict_distribution(X)
    np.testing.assert_allclose(prediction.mean, np.tile(Y[0], (len(X), 1)), atol=1e-6)


def test_an_output_seen_once_stays_uncertain(fit):
    once = np.column_stack([Y, np.where(np.arange(len(X)) == 20, 5.0, np.nan)])
    prediction = fit(X, once).predict_distribution(X)
    assert relative_error(prediction.mean[:, :3], TRUTH) < 0.15
    np.testing.assert_allclose(prediction.mean[:, 3], 5.0, atol=0.01)
    assert np.sqrt(prediction.variance[0, 3]) > 1
