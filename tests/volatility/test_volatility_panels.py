"""Real panels' faults: order, gaps, listings, pegs and bad ticks."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone

from mogp.volatility import (
    BEKK,
    DCC,
    EWMA,
    GPRNVolatility,
    IteratedEWMA,
    PanelWarning,
    RollingWindow,
    backtest,
    returns_from_prices,
    simulate,
)

RETURNS, TRUTH = simulate(300, 5, seed=4)
PRICES = 50 * np.exp(RETURNS.cumsum() / 100)
MODELS = [
    GPRNVolatility(),
    DCC(),
    BEKK(),
    EWMA(0.94, shrinkage=0),
    IteratedEWMA(0.9, 0.97),
    RollingWindow(20, shrinkage=0),
]


def assert_positive_definite(forecast):
    assert np.linalg.eigvalsh(forecast.correlation()).min() > 0
    assert (forecast.expected_shortfall() > forecast.value_at_risk()).all()


@pytest.mark.parametrize(
    "spelled",
    [
        PRICES[::-1],
        PRICES.sample(frac=1, random_state=0),
        PRICES[::-1].reset_index(),
        PRICES[::-1].set_axis(PRICES.index[::-1].strftime("%Y-%m-%d")),
        PRICES[::-1].set_axis(PRICES.index[::-1].date),
        PRICES[::-1].set_axis(PRICES.index[::-1].strftime("%Y%m%d")),
        PRICES[::-1].set_axis(PRICES.index[::-1].strftime("%Y%m%d").astype(int)).reset_index(),
        PRICES[::-1].to_period("D"),
    ],
)
def test_rows_are_put_in_order_and_returns_bear_the_date_on_which_they_end(spelled):
    returns = returns_from_prices(spelled, percent=True)
    np.testing.assert_allclose(returns, RETURNS[1:], atol=1e-10)
    assert list(returns.index) == list(RETURNS.index[1:])


def test_a_fit_orders_its_returns_too():
    first, second = (EWMA().fit(own).forecast(2).variance for own in (RETURNS, RETURNS[::-1]))
    pd.testing.assert_frame_equal(first, second)


@pytest.mark.parametrize(
    ("dates", "following"),
    [
        (pd.bdate_range(end="2024-03-08", periods=61).delete(50), ["2024-03-11", "2024-03-12"]),
        (
            pd.bdate_range(end="2024-03-08", periods=60, tz="Asia/Tokyo").tz_convert("UTC"),
            ["2024-03-10 15:00", "2024-03-11 15:00"],  # Monday and Tuesday there
        ),
        (
            pd.bdate_range(end="2024-04-12", periods=60, tz="Europe/London").tz_convert("UTC"),
            ["2024-04-14 23:00", "2024-04-15 23:00"],
        ),
        (pd.bdate_range(end="2024-03-08", periods=60) - pd.Timedelta(days=1), ["2024-03-10", "2024-03-11"]),
        (pd.date_range(end="2024-03-08", periods=60), ["2024-03-09", "2024-03-10"]),
        (pd.date_range(end="2024-03-08", periods=60, freq="W-FRI"), ["2024-03-15", "2024-03-22"]),
        (pd.date_range(end="2024-01-31", periods=60, freq="ME"), ["2024-02-29", "2024-03-31"]),
        (
            pd.date_range(end="2024-03-08 10:00", periods=60, freq="h", tz="Asia/Tokyo"),
            ["2024-03-08 11:00", "2024-03-08 12:00"],
        ),
    ],
)
def test_forecasts_are_dated_by_the_tables_own_step(dates, following):
    index = EWMA(0.9).fit(RETURNS[:60].set_axis(dates)).forecast(2).index
    assert list(index) == list(pd.to_datetime(following).tz_localize(dates.tz))


def test_gaps_and_stale_prices():
    prices = np.exp([0.0, 1, np.nan, np.nan, np.nan, 3, 3, 3, 3, 5])
    nan = np.nan
    np.testing.assert_allclose(returns_from_prices(prices), [1, nan, nan, nan, 2, 0, 0, 0, 2])
    np.testing.assert_allclose(returns_from_prices(prices, stale_after=1), [1, nan, nan, nan, 2, nan, nan, nan, 2])
    np.testing.assert_allclose(returns_from_prices(prices, stale_after=3)[-4:], [0, 0, nan, 2])


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.lists(st.sampled_from([1.0, 1.1, 1.3, np.nan]), min_size=4, max_size=9), st.sampled_from([None, 1, 2]))
def test_a_return_depends_on_no_later_price(prices, stale_after):
    whole, part = (returns_from_prices(np.array([1.2, *own]), stale_after=stale_after) for own in (prices, prices[:-2]))
    np.testing.assert_array_equal(whole[:-2], part)


def test_stale_runs_and_bad_ticks_are_pointed_out():
    stale, ticked = PRICES.copy(), PRICES.copy()
    stale.iloc[100:115, 1] = stale.iloc[100, 1]
    ticked.iloc[200, 3] *= 10
    with pytest.warns(PanelWarning, match="'asset 2' has a run of unchanged prices"):
        returns_from_prices(stale)
    with pytest.warns(PanelWarning, match=f"'asset 4' has a huge move .* {PRICES.index[200]:%Y-%m-%d}"):
        returns_from_prices(ticked)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: returns_from_prices(pd.concat([PRICES, PRICES[7:8]])), "more than one row dated 2015-01-14"),
        (
            lambda: returns_from_prices(PRICES.replace(PRICES.iloc[3, 1], 0)),
            "'asset 2' is zero or negative in row 2015-01-08",
        ),
        (lambda: returns_from_prices(RETURNS), "suggest returns"),
        (
            lambda: returns_from_prices(PRICES.set_axis(PRICES.index.strftime("%d/%m/%Y"))),
            "not written as year-month-day",
        ),
        (lambda: EWMA().fit(PRICES), "looks like prices"),
        (lambda: EWMA().fit(1 + RETURNS / 100), "looks like prices"),
        (lambda: EWMA().fit(RETURNS.assign(gold=PRICES["asset 1"])), "'gold' looks like prices"),
        (lambda: EWMA().fit(0 * RETURNS), "only zeros"),
    ],
)
def test_faults_get_a_clear_error(call, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        call()


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_every_forecast_of_an_awkward_panel_is_positive_definite(model):
    panel = RETURNS[:220].assign(peg=0.0, twin=RETURNS["asset 1"], cash=0.01)
    panel.iloc[:130, 1] = np.nan  # listed after the fit
    panel.iloc[150:, 2] = np.nan  # delisted
    panel.iloc[::7, 3] = panel.iloc[[50, 160]] = np.nan  # holidays
    panel.iloc[[60, 61, 170, 171], 4] = 230, -230, 230, -230
    panel.iloc[200, 5] = 20.0  # the peg breaks
    fitted = clone(model).fit(panel[:100])
    for _, day in panel[100:].iterrows():
        forecast = fitted.forecast(2, cumulative=True)
        assert np.linalg.eigvalsh(forecast.correlation()).min() > 0
        fitted.update(day.to_numpy())
    assert_positive_definite(forecast)
    weights = forecast.minimum_variance_weights()
    assert (weights["asset 3"] == 0).all()
    np.testing.assert_allclose(weights.sum(axis=1), 1)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("shape", [(32, 45), (40, 1)], ids=["wide", "single"])
def test_more_assets_than_days_and_a_single_one(model, shape):
    returns = simulate(*shape)[0].squeeze(axis=1)
    assert_positive_definite(clone(model).fit(returns).forecast(2))


@pytest.mark.parametrize("day", [100, 280], ids=["fitted", "updated"])
def test_a_bad_tick_hardly_moves_the_default(day):
    ticked = RETURNS.copy()
    ticked.iloc[day : day + 2, 0] += 230, -230
    clean, dirty = (GPRNVolatility(2).fit(own[:250]).update(own[250:]).forecast() for own in (RETURNS, ticked))
    np.testing.assert_allclose(dirty.volatility, clean.volatility, rtol=0.25)
    np.testing.assert_allclose(dirty.correlation(), clean.correlation(), atol=0.15)


@pytest.mark.parametrize("size", [0.2, 5.0])
def test_a_late_listing_is_learned_whatever_its_size(size):
    panel = RETURNS * [1, 1, 1, 1, size]
    late = panel.copy()
    late.iloc[:180, 4] = np.nan
    whole, listed = (backtest(GPRNVolatility(2), own, 150) for own in (panel, late))
    assert list(listed.daily["GPRNVolatility", "assets"]) == [4] * 50 + [5] * 100
    expected, found = (own.models["GPRNVolatility"].forecast() for own in (whole, listed))
    np.testing.assert_allclose(found.volatility, expected.volatility, rtol=0.3)
    np.testing.assert_allclose(found.correlation(), expected.correlation(), atol=0.25)


def test_holidays_in_one_market_leave_its_risk_as_it_was():
    gappy = RETURNS.copy()
    gappy.iloc[np.random.default_rng(0).random(300) < 0.1, :2] = np.nan
    whole, found = (GPRNVolatility(2).fit(own).forecast() for own in (RETURNS, gappy))
    np.testing.assert_allclose(found.volatility, whole.volatility, rtol=0.15)
    np.testing.assert_allclose(found.correlation(), whole.correlation(), atol=0.12)


def test_a_peg_is_quiet_and_wakes_when_it_ends():
    panel = RETURNS.copy()
    panel.iloc[40:240, 0] = 0.0
    model = GPRNVolatility(2).fit(panel[:240])
    assert model.forecast().quantile(0.95).iloc[0, 0] < 0.08
    assert model.update(panel[240:]).forecast().volatility.iloc[0, 0] > 0.4 * TRUTH[-1, 0, 0] ** 0.5


def test_weekends_and_empty_rows_do_not_shrink_the_next_return():
    expected, daily = returns_from_prices(PRICES), PRICES.asfreq("D")
    with_coin = daily.assign(coin=np.exp(np.sin(np.arange(len(daily)))))
    for table in (daily, with_coin, daily.iloc[:, :1]):
        found = returns_from_prices(table).loc[expected.index].iloc[:, :5]
        np.testing.assert_allclose(found, expected[found.columns])
    np.testing.assert_allclose(
        returns_from_prices(daily.to_numpy())[:, 0][daily.index[1:].dayofweek < 5], found.iloc[:, 0]
    )
    with pytest.warns(PanelWarning, match="Friday's price on weekends"):
        returns_from_prices(daily.ffill())
    np.testing.assert_allclose(returns_from_prices(daily.ffill(), stale_after=1).dropna(), expected)


def test_assets_that_close_together_keep_their_correlation_in_a_rival():
    daily = RETURNS.asfreq("D").assign(coin=lambda table: np.sin(np.arange(len(table))))
    whole, found = (EWMA(0.99, shrinkage=0).fit(own).forecast().correlation()[0, :5, :5] for own in (RETURNS, daily))
    np.testing.assert_allclose(found, whole, atol=0.03)


def test_holding_an_asset_with_no_recent_returns_is_pointed_out():
    forecast = EWMA(0.9).fit(RETURNS.assign(new=np.nan)).forecast()
    with pytest.warns(PanelWarning, match="no recent returns.*'new'"):
        forecast.value_at_risk({"new": 1})
    least = forecast.portfolio_volatility(forecast.minimum_variance_weights()).item()
    assert least == pytest.approx(np.linalg.inv(forecast.covariance()[0, :5, :5]).sum() ** -0.5)
