"""Portfolios' risk in simple returns and in money, and who contributes to it."""

import numpy as np
import pandas as pd
import pytest

from mogp.volatility import EWMA, GPRNVolatility, simulate

RETURNS = 6 * simulate(200, 4, seed=8)[0].set_axis(list("ABCD"), axis=1)  # wild, so that compounding matters
PRICES = 1000 * np.exp(RETURNS.cumsum() / 100)
BOOKS = pd.DataFrame([[0.5, 0.3, 0.2, np.nan], [1, -0.5, 0, 0.2]], ["long", "hedged"], list("ABCD"))


@pytest.fixture(scope="module")
def model():
    return GPRNVolatility(2).fit_prices(PRICES, percent=True)


def test_a_long_position_never_loses_more_than_it_has(model):
    forecast = model.forecast(60, cumulative=True, num_paths=2000)
    logs = forecast.quantile(0.01)["A"]
    assert logs.iloc[-1] < -100
    np.testing.assert_allclose(forecast.value_at_risk({"A": 1}), -100 * np.expm1(logs / 100), rtol=1e-3)
    assert forecast.expected_shortfall().max() < 100


@pytest.mark.parametrize("horizon", [1, 5])
def test_risk_and_its_shares_are_those_of_the_samples_simple_returns(model, horizon):
    forecast = model.forecast(horizon, cumulative=True).last_step()
    gains = 100 * np.expm1(forecast.sample(200_000, seed=3)[:, 0] / 100)
    risk, shares = forecast.risk(BOOKS, 0.975).droplevel("date"), forecast.contributions(BOOKS, 0.975)
    for name, weights in BOOKS.fillna(0.0).iterrows():
        losses = -gains * weights.to_numpy()
        limit = np.quantile(losses.sum(1), 0.975)
        beyond, near = (
            losses[rows].mean(0)[weights != 0]
            for rows in (losses.sum(1) > limit, abs(losses.sum(1) / limit - 1) < 0.05)
        )
        found = risk.loc[name, ["value_at_risk", "expected_shortfall"]].to_numpy(float)
        np.testing.assert_allclose(found, [limit, beyond.sum()], rtol=0.04)
        np.testing.assert_allclose(shares.loc[name, "expected_shortfall"], beyond, atol=0.06 * beyond.sum())
        np.testing.assert_allclose(shares.loc[name, "value_at_risk"], near, atol=0.06 * limit)
        covariances = forecast.covariance()[0] @ weights * weights
        np.testing.assert_allclose(shares.loc[name, "volatility"], covariances[weights != 0] / covariances.sum() ** 0.5)
    totals = shares.groupby("portfolio", sort=False)[list(risk.columns[:3])].sum()
    np.testing.assert_allclose(totals, risk.iloc[:, :3])
    assert risk.iloc[0, 3:].tolist() == [horizon, 0.975, "percent", PRICES.index[-1]]


@pytest.mark.parametrize("books", [BOOKS, BOOKS.fillna(0).to_numpy(), BOOKS.fillna(0).T.to_dict()])
def test_many_portfolios_in_a_call_are_each_alone(model, books):
    forecast = model.forecast(3, cumulative=True, num_paths=500)
    for method in (forecast.value_at_risk, forecast.expected_shortfall, forecast.portfolio_volatility):
        np.testing.assert_allclose(method(books), np.transpose([method(BOOKS[k : k + 1]) for k in range(2)]), rtol=1e-6)


def test_money_is_money_whatever_the_models_units():
    percent, fractions = (EWMA(0.9).fit_prices(PRICES, own).forecast() for own in (True, False))
    expected = 2e6 * fractions.value_at_risk({"A": 0.75, "B": 0.25}).item()
    for forecast in (percent, fractions):
        shares = forecast.contributions({"A": 1.5e6, "B": 5e5}, money=True)
        assert shares["value_at_risk"].sum() == pytest.approx(expected, rel=1e-5)
        assert shares["position"].tolist() == pytest.approx([1.5e6, 5e5])
    with pytest.raises(ValueError, match="needs the returns' units"):
        EWMA(0.9).fit(RETURNS).forecast().risk({"A": 1e6}, money=True)


def test_covariances_bear_their_dates_and_names(model):
    forecast = model.forecast(2)
    date = forecast.index[1]
    assert forecast.covariance_table(["C", "A"]).loc[(date, "C"), "A"] == pytest.approx(forecast.covariance()[1, 2, 0])
    np.testing.assert_allclose(forecast.correlation_table().loc[date], forecast.correlation()[1])


def test_hedged_portfolios_have_the_variance_that_was_forecast_though_the_tails_have_changed():
    """The filter is fitted on heavy tails, so on Gaussian returns its bounded scores settle too high."""
    rng, hedges = np.random.default_rng(0), np.eye(8) - 1 / 8
    returns = np.vstack([rng.standard_t(4, (150, 8)) / 2**0.5, rng.normal(size=(1500, 8))]) + rng.normal(size=(1650, 1))
    model, squares = GPRNVolatility(1).fit(returns[:150]).update(returns[150:1150]), []
    for row in returns[1150:]:
        squares.append(np.square(hedges @ row / model.forecast().portfolio_volatility(hedges).to_numpy()))
        model.update(row)
    assert np.mean(squares) == pytest.approx(1, abs=0.1)
    assert model._fitted.engine.realised < 0.8 * model._fitted.engine.expected


def test_the_markets_skew_is_learned_after_the_fit_and_belongs_to_equal_weights_not_to_the_tightest_block():
    rng = np.random.default_rng(0)
    stocks = np.append(rng.laplace(size=200) / 2**0.5, (4 - rng.gamma(4, size=1500)) / 2)  # skewed only after the fit
    returns = np.column_stack(
        [
            stocks[:, None] + rng.normal(size=(1700, 3)) / 2,
            rng.normal(size=(1700, 1)) / 4 + rng.normal(size=(1700, 4)) / 40,
        ]
    )
    model = GPRNVolatility(2).fit(returns[:200])

    def lopsidedness(weights):
        forecast = model.forecast()
        return (forecast.value_at_risk(weights) / forecast.value_at_risk(-weights)).item()

    is_stock = np.arange(7) < 3
    before = lopsidedness(1.0 * is_stock)
    model.update(returns[200:])
    assert lopsidedness(1.0 * is_stock) > max(1.0, before) + 0.1
    assert lopsidedness(1.0 * ~is_stock) == pytest.approx(1, abs=0.1)
