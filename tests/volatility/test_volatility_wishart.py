"""The published model, on returns whose correlation turns round."""

import copy
from pathlib import Path

import gpflow
import numpy as np
import pandas as pd
import pytest

import mogp
from experiments.volatility_published import own_returns
from mogp.volatility import WishartProcess

FILES = Path(__file__).parents[1] / "volatility_files"
_RNG, _X = np.random.default_rng(0), np.linspace(0, 1, 150)
_W = np.column_stack([np.full(150, 2.0), 2 * np.cos(np.pi * _X), 1 + _X])
TRUTH = _W[:, :, None] * _W[:, None] + 0.25 * np.eye(3)
RETURNS = pd.DataFrame(
    _W * _RNG.normal(size=(150, 1)) + 0.5 * _RNG.normal(size=(150, 3)),
    pd.bdate_range("2020-01-01", periods=150),
    list("abc"),
)


@pytest.fixture(scope="module")
def model():
    return WishartProcess().fit(RETURNS[:140])


def assert_follows_the_truth(path, rows=slice(140)):
    truth = TRUTH[rows]
    assert np.square(path.mean - truth).mean() < 0.3 * np.square(truth - truth.mean(0)).mean()
    assert ((path.lower < truth) & (truth < path.upper)).mean() > 0.6


def test_the_path_follows_the_truth_and_bears_the_dates(model):
    assert_follows_the_truth(path := model.covariance_path())
    assert list(path.index) == list(RETURNS.index[:140])
    correlation = model.covariance_path(outputs=["a", "b"], correlation=True)
    assert correlation.lower[5, 0, 1] > 0.5 > -0.5 > correlation.upper[-5, 0, 1]


def test_the_forecast_is_the_networks_noise_covariance(model):
    state = model._fitted
    fitted, steps = state.engine.fitted, np.arange(140.0, 143.0)
    expected = fitted.covariance(fitted.posterior.noise_covariance, steps, np.arange(3))
    np.testing.assert_allclose(model.forecast(3).covariance(), expected * np.outer(state.sizes, state.sizes), rtol=0.05)


def test_updates_move_it_and_survive_saving(model, tmp_path):
    updated = copy.deepcopy(model).update(RETURNS[140:143])
    updated.save(tmp_path / "wishart.mogp")
    loaded = mogp.load(tmp_path / "wishart.mogp")
    np.testing.assert_allclose(loaded.forecast(2).covariance(), updated.forecast(2).covariance())
    before = updated.forecast().variance.to_numpy()
    turned = RETURNS[143:] * [3, -3, 3]
    assert (loaded.update(turned).forecast().variance.to_numpy() > 1.1 * before).any()
    assert loaded.covariance_path().index[-1] > RETURNS.index[142]  # such a surprise made it fit again


def test_other_inputs_take_the_place_of_time():
    kernel = gpflow.kernels.SquaredExponential(lengthscales=0.5)
    model = WishartProcess(kernel=kernel).fit(RETURNS[::-1], inputs=_X[::-1])
    assert_follows_the_truth(model.covariance_path(_X), slice(None))
    assert model.forecast_at([0.05, 0.95]).correlation()[:, 0, 1] == pytest.approx([0.9, -0.9], abs=0.12)
    with pytest.raises(ValueError, match="Use forecast_at"):
        model.forecast()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_sampling_follows_the_truth():
    assert_follows_the_truth(WishartProcess(inference="ess", num_draws=30).fit(RETURNS[:140]).covariance_path())


def test_it_finds_the_covariances_of_its_own_returns_whose_assets_differ_in_size():
    returns, truth = own_returns(seed=0)
    path = WishartProcess().fit(returns).covariance_path()
    ratios = np.linalg.solve(path.mean, truth)
    divergence = 0.5 * (np.trace(ratios, 0, 1, 2) - 4 - np.linalg.slogdet(ratios)[1])
    assert divergence.mean() < 0.2  # one noise level for all the standardised assets gives 0.4
    assert ((path.lower < truth) & (truth < path.upper)).diagonal(0, 1, 2).mean() > 0.8


def test_inputs_may_repeat():
    regime = (_X > 0.5) * 1.0
    correlations = WishartProcess().fit(RETURNS, inputs=regime).forecast_at([0.0, 1.0]).correlation()[:, 0, 1]
    assert correlations[0] > 0.5 > -0.5 > correlations[1]


def test_the_released_file_answers_as_it_did():
    with np.load(FILES / "answers.npz") as answers:
        covariance = mogp.load(FILES / "wishart.mogp").forecast(3).covariance()
        np.testing.assert_allclose(covariance, answers["wishart covariance"], rtol=0.05, atol=0.02)  # Monte Carlo
