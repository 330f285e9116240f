"""Fits to simulated data, against the truth that made them."""

import numpy as np
import pytest

import mogp
from mogp import datasets, metrics


def correlation(covariance):
    return covariance[:, 0, 1] / np.sqrt(covariance[:, 0, 0] * covariance[:, 1, 1])


@pytest.mark.parametrize(
    ("num_outputs", "num_inducing"), [(6, "auto"), (6, 50), (60, "auto")], ids=["few", "few, sparse", "many"]
)
def test_conditional_intervals_are_calibrated_and_narrower(num_outputs, num_inducing):
    X, Y, X_test, Y_test = datasets.simulate(250, 600, num_outputs, num_latents=2)
    model = mogp.GPRN(2, num_inducing=num_inducing).fit(X, Y)
    shown = np.random.default_rng(0).random(Y_test.shape) < 0.5
    hidden = np.where(shown, np.nan, Y_test)
    alone = model.predict_distribution(X_test)
    conditioned = model.predict_distribution(X_test, observed=np.where(shown, Y_test, np.nan))
    for prediction in (alone, conditioned):
        assert metrics.coverage(hidden, *prediction.interval(0.95)) == pytest.approx(0.95, abs=0.025)
        assert metrics.coverage(hidden, *prediction.interval(0.5)) == pytest.approx(0.5, abs=0.05)
    assert metrics.smse(hidden, conditioned.mean, Y) < metrics.smse(hidden, alone.mean, Y)
    assert conditioned.variance[~shown].mean() < alone.variance[~shown].mean()


@pytest.mark.parametrize(
    ("part", "num_outputs", "num_inducing"),
    [
        *((part, num_outputs, "auto") for part in ("signal", "noise") for num_outputs in (2, 6)),
        ("signal", 6, 60),
        ("noise", 6, 60),
        ("signal", 2, 60),
    ],
)
def test_a_correlation_that_changes_sign_is_recovered(part, num_outputs, num_inducing):
    """y = (1, cos πx, ...) f + noise, where f is either a fast wave or white noise."""
    rng = np.random.default_rng(0)
    x, grid = np.linspace(0, 1, 300), np.linspace(0.05, 0.95, 19)
    node = np.sin(40 * x) + 0.7 * np.cos(23 * x) if part == "signal" else rng.standard_normal(len(x))
    others = [1 + 0.3 * np.sin(2 * x + k) for k in range(num_outputs - 2)]
    W = np.column_stack([np.ones(len(x)), np.cos(np.pi * x), *others])
    model = mogp.GPRN(1, num_inducing=num_inducing).fit(x, W * node[:, None] + 0.3 * rng.standard_normal(W.shape))

    weight = np.cos(np.pi * grid)
    if part == "signal":
        clear = np.abs(weight) > (0.4 if num_outputs > 2 else 0.6)  # two outputs place the crossing less sharply
        np.testing.assert_allclose(correlation(model.signal_covariance(grid))[clear], np.sign(weight[clear]), atol=0.1)
    else:
        expected = weight / np.sqrt((1 + 0.3**2) * (weight**2 + 0.3**2))
        np.testing.assert_allclose(correlation(model.noise_covariance(grid)), expected, atol=0.2)


@pytest.mark.parametrize("num_inducing", ["auto", 40])
def test_a_long_gap_is_filled_from_the_other_outputs(num_inducing):
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, 150)
    truth = np.outer(np.sin(30 * x) * np.cos(7 * x), [1.0, -2.0, 0.5])
    Y = truth + 0.05 * rng.standard_normal(truth.shape)
    Y[50:100, 1] = np.nan
    filled = mogp.GPRN(1, num_inducing=num_inducing).fit(x, Y).impute(x, Y).mean
    assert np.sqrt(np.mean((filled - truth)[50:100, 1] ** 2)) < 0.15 * truth[:, 1].std()
