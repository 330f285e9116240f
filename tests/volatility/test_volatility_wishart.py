"""The published model, on returns whose correlation turns round."""

import copy
from pathlib import Path

import gpflow
import numpy as np
import pandas as pd
import pytest
import scipy.stats

import mogp
from mogp.volatility import WishartProcess
from mogp.volatility.wishart_sampler import LOG_CHI_SQUARE, MarkovLevels

FILES = Path(__file__).parents[1] / "volatility_files"
_RNG, _X = np.random.default_rng(0), np.linspace(0, 1, 150)
_W = np.column_stack([np.full(150, 2.0), 2 * np.cos(np.pi * _X), 1 + _X])
TRUTH = _W[:, :, None] * _W[:, None] + 0.25 * np.eye(3)
RETURNS = pd.DataFrame(
    _W * _RNG.normal(size=(150, 1)) + 0.5 * _RNG.normal(size=(150, 3)),
    pd.bdate_range("2020-01-01", periods=150),
    list("abc"),
)


def own_returns(seed, num_rows=200, num_assets=4):
    """Returns and their covariances, from one node whose weights are Matérn-3/2 with a lengthscale of 60 rows."""
    rng, rows = np.random.default_rng(seed), np.arange(num_rows)
    distances = np.sqrt(3) * np.abs(rows[:, None] - rows) / 60
    root = np.linalg.cholesky((1 + distances) * np.exp(-distances) + 1e-8 * np.eye(num_rows))
    W = root @ rng.standard_normal((num_rows, num_assets))
    truth = W[:, :, None] * W[:, None] + 0.3 * np.eye(num_assets)
    return (np.linalg.cholesky(truth) @ rng.standard_normal((num_rows, num_assets, 1)))[..., 0], truth


@pytest.fixture(scope="module")
def model():
    return WishartProcess().fit(RETURNS[:140])


def assert_follows_the_truth(path, rows=slice(140)):
    truth = TRUTH[rows]
    assert np.square(path.mean - truth).mean() < 0.3 * np.square(truth - truth.mean(0)).mean()
    assert ((path.lower < truth) & (truth < path.upper)).mean() > 0.88


def test_the_path_follows_the_truth_and_bears_the_dates(model):
    assert_follows_the_truth(path := model.covariance_path())
    assert list(path.index) == list(RETURNS.index[:140])
    correlation = model.covariance_path(outputs=["a", "b"], correlation=True)
    assert correlation.lower[5, 0, 1] > 0.5 > -0.5 > correlation.upper[-5, 0, 1]


def test_the_forecast_is_the_mean_of_the_paths_beyond_the_fit(model):
    expected = model.covariance_path(np.arange(140.0, 143.0)).mean
    np.testing.assert_allclose(model.forecast(3).covariance(), expected, rtol=0.12)


def test_it_follows_a_crash_in_its_history_and_in_its_updates():
    rng, days = np.random.default_rng(1), np.arange(260)
    storm = 1 + 5 * np.exp(-(days - 100) / 15) * (days >= 100) + 4 * (days >= 250)
    returns = storm[:, None] * (rng.normal(size=(260, 1)) + 0.5 * rng.normal(size=(260, 3)))
    model = WishartProcess(1).fit(returns[:245])
    path, truth = model.covariance_path(), storm[:245, None, None] ** 2 * (1 + 0.25 * np.eye(3))
    assert ((path.lower < truth) & (truth < path.upper)).mean() > 0.88
    for rows in (slice(100, 115), slice(180, 245)):
        assert path.mean[rows, 0, 0].mean() ** 0.5 == pytest.approx(returns[rows, 0].std(), rel=0.2)
    assert model.update(returns[245:]).forecast().volatility[0] == pytest.approx(returns[250:].std(), rel=0.25)


def test_the_mixture_is_the_log_of_a_chi_square():
    grid, (shares, means, variances) = np.linspace(-12, 3, 100), LOG_CHI_SQUARE
    found = scipy.stats.norm(means, np.sqrt(variances)).cdf(grid[:, None]) @ shares
    np.testing.assert_allclose(found, scipy.stats.chi2(1).cdf(np.exp(grid)), atol=0.01)


def test_the_levels_sampler_has_the_posterior_of_dense_algebra():
    rng, lags = np.random.default_rng(0), np.abs(np.arange(6)[:, None] - np.arange(6))
    targets, precisions = rng.normal([1, 0], size=(6, 2)), rng.uniform(0.5, 3, (6, 2))
    weights, means, squares = [], [], []
    for offsets in rng.normal(size=(1500, 2)):  # the prior, as importance samples
        K = 0.5 * np.exp(offsets[0] - lags / (3 * np.exp(offsets[1])))
        inverses = np.linalg.inv(K + np.eye(6) / precisions.T[:, None])
        solved = np.einsum("kij,jk->ki", inverses, targets)
        weights.append(np.exp(0.5 * (np.linalg.slogdet(inverses)[1].sum() - np.sum(solved * targets.T))))
        means.append(K @ solved.T)
        squares.append(means[-1] ** 2 + np.diagonal(K - K @ inverses @ K, 0, 1, 2).T)
    levels, draws = MarkovLevels((0.5, 3.0), np.zeros((6, 2)), 0.5, 0.7), []
    for _ in range(5000):
        levels.draw(targets, precisions, rng)
        draws.append(levels.values)
    np.testing.assert_allclose(np.mean(draws, 0), np.average(means, 0, weights), atol=0.06)
    np.testing.assert_allclose(np.mean(np.square(draws), 0), np.average(squares, 0, weights), rtol=0.15)


def test_prices_fed_through_files_equal_one_pass_and_a_listing_is_refused(tmp_path):
    prices = 100 * np.exp(RETURNS.cumsum() / 100)
    whole = WishartProcess(1, num_draws=20, window=60).fit_prices(prices[:110])
    whole.save(tmp_path / "wishart.mogp")
    for end in (111, 130, 150):
        mogp.load(tmp_path / "wishart.mogp").update_prices(prices[:end]).save(tmp_path / "wishart.mogp")
    with pytest.raises(ValueError, match="cannot take in new assets"):
        whole.update_prices(prices.assign(d=prices.a.where(prices.index > prices.index[120])))
    found, expected = mogp.load(tmp_path / "wishart.mogp"), whole.update_prices(prices)
    np.testing.assert_allclose(found.forecast(2).covariance(), expected.forecast(2).covariance())
    assert found.covariance_path().index[-1] == prices.index[139]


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
        covariance = (model := mogp.load(FILES / "wishart.mogp")).forecast(3).covariance()
        np.testing.assert_allclose(covariance, answers["wishart covariance"], rtol=0.05, atol=0.02)  # Monte Carlo
        assert np.linalg.eigvalsh(model.covariance_path().mean).min() > 0
        ratios = model.update(answers["returns"]).forecast().variance.to_numpy() / np.nanvar(answers["returns"], 0)
        np.testing.assert_allclose(np.log(ratios), 0, atol=1)
