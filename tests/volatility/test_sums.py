"""Returns over several days: their covariance when markets close at other hours, and their skew and tails."""

import copy
from dataclasses import fields

import numpy as np
import pytest
import scipy.stats

from mogp.volatility import DCC, EWMA, GPRNVolatility, backtest, simulate, traffic_light
from mogp.volatility.dynamics import Dynamics
from mogp.volatility.filtering import level_feedback
from mogp.volatility.matrices import Covariance, Factored
from mogp.volatility.tails import Jumps


def east_and_west(num_days, each):
    """The east closes first, so it learns 70% of the day's news tomorrow. Also the covariance of ten days' sum."""
    rng, is_east = np.random.default_rng(0), np.arange(2 * each) < each
    early, late = rng.normal(size=(2, num_days + 1, 1)) * np.sqrt([0.3, 0.7])[:, None, None]
    news = early[1:] + np.where(is_east, late[:-1], late[1:])
    shared = np.where(is_east[:, None] == is_east, 10.0, 3 + 9 * 0.7)
    return news + 0.6 * rng.normal(size=news.shape), shared + 3.6 * np.eye(2 * each)


@pytest.mark.parametrize(
    ("model", "each"),
    [(GPRNVolatility(2), 2), (EWMA(0.998, shrinkage=0), 2), (GPRNVolatility(2), 70)],
    ids=["default", "rival", "wide"],
)
def test_markets_that_close_at_other_hours_move_together_over_ten_days(model, each):
    returns, truth = east_and_west(900, each)
    forecast = model.fit(returns[:200]).update(returns[200:]).forecast(10, cumulative=True)
    found = forecast.correlation()[:, :each, each:].mean((1, 2))
    assert found[[0, -1]] == pytest.approx([0.3 / 1.36, truth[0, -1] / truth[0, 0]], abs=0.13)
    drawn = np.corrcoef(forecast.last_step().sample(4000)[:, 0].T)
    assert drawn[:each, each:].mean() == pytest.approx(found[-1], abs=0.04)


def test_averaged_prices_have_more_variance_over_ten_days():
    shocks = np.random.default_rng(0).normal(size=(1501, 2))
    variances = EWMA(0.998).fit(shocks[1:] + [0.3, 0] * shocks[:-1]).forecast(10, True).variance
    assert variances[-1] / variances[0] == pytest.approx([10 + 18 * 0.3 / 1.09, 10], rel=0.15)


@pytest.fixture(scope="module")
def leveraged():
    rng, variance, market = np.random.default_rng(1), 1.0, []
    for shock in rng.normal(size=1000):
        market.append(shock * variance**0.5)
        variance = 0.05 + 0.25 * min(market[-1], 0) ** 2 + 0.82 * variance
    return np.array(market)[:, None] + 0.5 * rng.standard_t(6, (1000, 5))


def test_sums_have_the_spread_and_skew_of_the_filters_own_futures(leveraged):
    model, rng = GPRNVolatility(1).fit(leveraged), np.random.default_rng(0)
    state, futures = model._fitted, np.zeros(600)
    for path in range(len(futures)):
        future = copy.deepcopy(state.engine.filter)
        for _ in range(10):
            future.step(day := state.tails.sample(next(future.ahead(1)), 1, rng)[0])
            futures[path] += (day * state.sizes).mean()
    sums = model.forecast(10, True).sample(20_000)[:, -1].mean(1)
    assert scipy.stats.ks_2samp(futures, sums).pvalue > 0.01
    assert np.quantile(sums, [0.05, 0.95]) == pytest.approx(np.quantile(futures, [0.05, 0.95]), rel=0.12)
    assert scipy.stats.skew(sums) < -0.3


def test_the_error_of_a_filtered_level_lasts_through_a_sum():
    """Without news, later days share only a log-normal factor, which raises the mean product of their squares."""
    still = Dynamics(**{field.name: float(field.name.endswith("bound")) for field in fields(Dynamics)})
    steps = [Covariance(Factored(np.ones((1, 1)), np.ones(1)), np.ones(1))] * 3
    paths = level_feedback(still, steps, Jumps(50.0, 0.3, 0.5, 0.0), 400_000, np.random.default_rng(0))
    first, second, third = (y[:, 0] ** 2 / 2 for y in paths)
    assert [second.mean(), (first * second).mean()] == pytest.approx([1, 1], rel=0.03)
    assert (second * third).mean() == pytest.approx(np.exp(0.3**2 + 0.5**2), rel=0.05)


@pytest.mark.parametrize("model", [GPRNVolatility(1), DCC(asymmetric=True)], ids=["default", "DCC"])
def test_the_risk_of_sums_is_that_of_the_samples_whose_covariance_is_the_forecasts(model, leveraged):
    forecast = model.fit(leveraged).forecast(10, cumulative=True, num_paths=50_000)
    sums = forecast.sample(50_000, seed=1)
    losses = -sums.mean(2)
    limits = np.quantile(losses, 0.99, 0)
    np.testing.assert_allclose(forecast.value_at_risk(), limits, rtol=0.05)
    np.testing.assert_allclose(forecast.expected_shortfall(), losses.mean(0, where=losses > limits), rtol=0.07)
    np.testing.assert_allclose(forecast.quantile(0.05), np.quantile(sums, 0.05, 0), rtol=0.05)
    np.testing.assert_allclose(np.cov(sums[:, -1].T), forecast.covariance()[-1], rtol=0.05)
    assert limits[-1] > -1.1 * np.quantile(losses[:, -1], 0.01)
    np.testing.assert_allclose(model.forecast(10).sample(5).cumsum(1), forecast.sample(5))


@pytest.mark.parametrize("every", [None, 2])
def test_a_backtest_of_five_days_scores_each_sum_against_the_forecast_before_it(every):
    returns, weights = simulate(160, 3)[0], {"long": [1, 1, 1], "spread": [1, -1, 0]}
    result = backtest(EWMA(0.9), returns, 100, horizon=5, every=every, weights=weights, level=0.8)
    assert list(result.daily.index) == list(returns.index[104 :: every or 5])
    forecast = EWMA(0.9).fit(returns[:100]).update(returns[100:110]).forecast(5, True).last_step()
    date, outcome = returns.index[114], returns[110:115].sum()
    expected = scipy.stats.multivariate_normal(cov=forecast.covariance()[0]).logpdf(outcome)
    assert result.daily.loc[date, ("EWMA", "gaussian_log_density")] == pytest.approx(expected)
    spread = result.portfolios["EWMA"]["spread"]
    assert spread.loc[date, "portfolio_return"] == pytest.approx(outcome.iloc[0] - outcome.iloc[1])
    assert spread.loc[date, "value_at_risk"] == pytest.approx(forecast.value_at_risk([1, -1, 0], 0.8).item(), rel=0.08)
    dates = list(spread.index[-spread["portfolio_return"] > spread["value_at_risk"]])
    assert list(result.breaches.xs("spread", level="portfolio").index.get_level_values(0)) == dates
    assert result.coverage.loc[("EWMA", "spread"), "exceedances"] == len(dates) > 0


@pytest.mark.parametrize(("count", "zone"), [(0, "green"), (4, "green"), (5, "yellow"), (9, "yellow"), (10, "red")])
def test_the_traffic_light_is_basels_on_the_last_250_days(count, zone):
    assert traffic_light(np.r_[np.ones(30), np.arange(250) < count]) == zone
