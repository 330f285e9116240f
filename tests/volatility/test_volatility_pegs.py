"""Assets that stand still, jump, wake up or repeat others, and what they do to the default forecaster."""

from functools import cache

import numpy as np
import pytest
import scipy.integrate

import mogp
from mogp.volatility import EWMA, GPRNVolatility, backtest, simulate
from mogp.volatility.dynamics import PRIOR_MEANS, Dynamics
from mogp.volatility.matrices import Covariance, Factored
from mogp.volatility.tails import Jumps

RETURNS = simulate(400, 5, seed=12)[0].to_numpy()


def with_peg():
    panel = RETURNS.copy()
    panel[:, 0] = 0.01 * np.random.default_rng(0).standard_normal(len(panel))
    return panel


@cache
def devalued():
    panel = with_peg()
    panel[100, 0] = -40.0
    return GPRNVolatility(2).fit(panel)


@cache
def clean_volatility():
    return GPRNVolatility(3).fit(RETURNS).forecast().volatility[0]


@pytest.mark.parametrize(
    "extra",
    [np.zeros(400), np.where(np.arange(400) == 150, -12.0, 0.0), np.column_stack([RETURNS[:, 0], RETURNS.mean(1)])],
    ids=["peg", "devalued peg", "twin and index"],
)
def test_a_degenerate_asset_leaves_the_others_risk_as_it_was(extra):
    found = GPRNVolatility(3).fit(np.column_stack([RETURNS, extra])).forecast().volatility[0, :5]
    np.testing.assert_allclose(found, clean_volatility(), rtol=0.2)


def test_no_fit_can_reach_tails_whose_variance_means_nothing():
    assert Dynamics.at(PRIOR_MEANS["traded"] - 10).excess_freedom == 1


def test_a_past_devaluation_stays_in_the_variance_and_out_of_the_ordinary_days():
    forecast = devalued().forecast(2)
    assert (forecast.volatility[:, 0] > 0.5).all()
    assert (forecast.minimum_variance_weights()[:, 0] < 0.8).all()
    np.testing.assert_allclose(forecast.quantile(0.95)[:, 0], 1.645 * 0.01, rtol=0.4)
    assert (forecast.expected_shortfall([1, 0, 0, 0, 0]) > 10 * forecast.value_at_risk([1, 0, 0, 0, 0])).all()
    np.testing.assert_allclose(devalued().forecast(2, cumulative=True).variance[1], forecast.variance.sum(0))


def test_its_file_remembers_the_devaluation(tmp_path):
    devalued().save(tmp_path / "peg.mogp")
    np.testing.assert_array_equal(mogp.load(tmp_path / "peg.mogp").forecast().variance, devalued().forecast().variance)


def test_ticks_in_a_peg_cost_less_than_they_cost_a_moving_average():
    panel = with_peg()
    for day in (80, 260, 350):
        panel[day : day + 2, 0] += 30, -30
    ours, rival = backtest([GPRNVolatility(2), EWMA()], panel, 200).summary.itertuples()
    assert ours.minimum_variance_volatility < 0.8 * rival.minimum_variance_volatility
    assert ours.log_score > rival.log_score
    assert ours.gaussian_log_score > -5


def test_value_at_risk_catches_up_within_days_of_a_pegs_end():
    model = GPRNVolatility(2).fit(with_peg()[:300]).update(RETURNS[300:308])
    assert 0.5 < model.forecast().value_at_risk([1, 0, 0, 0, 0])[0] / (2.5 * RETURNS[300:330, 0].std()) < 2


def test_rare_days_keep_the_density_whole_and_the_covariance_exact():
    core, rare = Factored(np.array([[0.3, 0.8]]), np.array([0.6, 0.5])), np.array([0.4, 0.0])
    covariance, tails = Covariance(core, np.array([2.0, 0.5]), rare), Jumps(8.0, 0.3, 0.4, 0.2)
    alone, grid = covariance.columns(np.array([0])), np.sinh(np.linspace(-8, 8, 501))
    density = np.exp([tails.log_density(alone, np.array([y])) for y in grid])
    moments = [scipy.integrate.simpson(density * grid**power, x=grid) for power in range(3)]
    np.testing.assert_allclose(moments, [1, 0, covariance.variance()[0]], atol=2e-3)

    draws = tails.sample(covariance, 500_000, np.random.default_rng(0))
    np.testing.assert_allclose(np.cov(draws.T), covariance.matrix(), rtol=0.1)
    losses = -np.sort(draws[:, 0])[:5000]
    risk = np.ravel(tails.marginals(covariance, np.eye(1, 2)).risk(0.99))
    np.testing.assert_allclose(risk, [losses[-1], losses.mean()], rtol=0.06)
