"""The morning's routine: a model that is fed prices, and what it refuses."""

import copy
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import mogp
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

RETURNS = simulate(260, 4, seed=7)[0].set_axis(list("ABCD"), axis=1) * [1, 1, 1, 0.15]
PRICES = 50 * np.exp(RETURNS.cumsum() / 100)
MODELS = [GPRNVolatility(2), DCC(), BEKK(), BEKK(True), EWMA(0.95), IteratedEWMA(0.9, 0.97), RollingWindow(30)]
pytestmark = pytest.mark.filterwarnings("ignore::mogp.volatility.PanelWarning")


def fitted(prices=PRICES[:200], **options):
    return EWMA(0.95, shrinkage=0.05).fit_prices(prices, percent=True, **options)


def assert_same_risk(first, second, rtol=1e-9):
    first, second = (own.forecast(3, True, num_paths=200) for own in (first, second))
    pd.testing.assert_frame_equal(first.covariance_table(), second.covariance_table(), rtol=rtol)
    pd.testing.assert_frame_equal(first.risk(), second.risk(), rtol=rtol)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_day_by_day_through_files_equals_one_pass(model, tmp_path):
    prices = PRICES[:130].assign(late=PRICES.A * PRICES.B / 50, early=PRICES.C**0.5 * PRICES.A)
    prices.iloc[:112, 4] = prices.iloc[:104, 5] = np.nan  # listings
    prices.iloc[[99, 100, 110, 111, 129], 0] = prices.iloc[115] = np.nan  # holidays
    prices.iloc[105:120, 1] = prices.iloc[105, 1]  # stale
    whole = clone(model).fit_prices(prices[:100])
    whole.save(tmp_path / "risk.mogp")
    for row in range(100, 130):
        listed = prices[row : row + 1].loc[:, prices[: row + 1].notna().any()]
        mogp.load(tmp_path / "risk.mogp").update_prices(listed).save(tmp_path / "risk.mogp")
    assert_same_risk(mogp.load(tmp_path / "risk.mogp"), whole.update_prices(prices))
    assert whole.output_names_ == [*"ABCD", "early", "late"]
    assert np.linalg.eigvalsh(whole.forecast().correlation()).min() > 0


def test_prices_give_what_their_returns_give_however_the_two_are_mixed():
    prices = PRICES.mask(np.random.default_rng(0).random(PRICES.shape) < 0.1)
    returns = returns_from_prices(prices, percent=True)
    expected = clone(fitted()).fit(returns[:199]).update(returns[199:])
    assert_same_risk(fitted(prices[:200]).update(returns[199:230]).update_prices(prices[231:]), expected)
    assert_same_risk(clone(expected).fit(returns[:199]).update_prices(prices[190:]), expected)
    with pytest.raises(ValueError, match="no last price of 'A'"):
        clone(expected).fit(returns[:199]).update_prices(prices[200:])


def test_a_short_feed_across_a_holiday_keeps_the_move():
    prices = PRICES[:202].copy()
    prices.iloc[200, 0], prices.iloc[201, 0] = np.nan, 0.87 * prices.iloc[199, 0]
    before = fitted().forecast().variance.A.item()
    after = fitted().update_prices(prices[199:201]).update_prices(prices[200:]).forecast().variance.A.item()
    assert after == pytest.approx(0.95 * before + 0.05 * (100 * np.log(0.87)) ** 2 / 2)


def test_history_that_was_adjusted_since_makes_no_move_and_a_rerun_changes_nothing():
    adjusted = fitted().update_prices(PRICES[195:210] * [0.5, 1, 0.98, 1]).update_prices(PRICES[:205])
    assert_same_risk(adjusted, fitted().update_prices(PRICES[200:210]))


def test_after_a_holiday_the_forecast_has_both_days_and_the_backtest_scores_the_real_move():
    prices = PRICES[:202].copy()
    prices.iloc[200, :2] = np.nan
    model = fitted().update_prices(prices[:201])
    first, second = model.forecast(2).covariance()
    np.testing.assert_allclose(first, second * (1 + np.outer([1, 1, 0, 0], [1, 1, 0, 0])))

    prices.iloc[201, 0] = 0.9 * prices.iloc[199, 0]
    result = backtest(clone(model), returns_from_prices(prices, percent=True), 199, weights={"A": 1})
    (breach,) = result.breaches.itertuples()
    assert breach.Index[0] == prices.index[201]
    assert (breach.loss, breach.value_at_risk) == pytest.approx((10, model.forecast().value_at_risk({"A": 1}).item()))


def test_stale_prices_leave_the_risk_as_it_was_and_a_peg_is_no_gap():
    model, stale = fitted(), PRICES[200:].assign(A=PRICES.A.iloc[199])
    before = model.forecast().volatility.A.item()
    with pytest.warns(PanelWarning, match="'A' has a run of unchanged prices"):
        for _, day in stale.iterrows():
            model.update_prices(day)
    assert model.forecast().volatility.A.item() == pytest.approx(before, rel=0.06)
    assert (returns_from_prices(PRICES.assign(peg=7.8)).peg == 0).all()
    assert (returns_from_prices(pd.concat([PRICES[:200], stale]), stale_after=0).A[-60:] == 0).all()


def test_a_new_listing_learns_its_own_size_without_a_refit():
    prices = PRICES.assign(D=PRICES.D.where(PRICES.index >= PRICES.index[150]))
    model = GPRNVolatility(2).fit_prices(prices[:140])
    with pytest.warns(PanelWarning, match="New assets join.*'D'"):
        found = model.update_prices(prices).forecast().volatility
    np.testing.assert_allclose(found, GPRNVolatility(2).fit_prices(PRICES).forecast().volatility, rtol=0.3)


def test_yields_are_modelled_by_their_changes():
    table = PRICES.assign(**{"10y": RETURNS.A.cumsum() / 20})  # some are negative
    returns = returns_from_prices(table, percent=True, differences=["10y"])
    np.testing.assert_allclose(returns["10y"], 5 * RETURNS.A[1:])
    model = fitted(table[:200], differences="10y").update_prices(table[200:])
    forecast = model.forecast()
    assert forecast.value_at_risk({"10y": -0.08}).item() == pytest.approx(0.08 * forecast.quantile(0.99)["10y"].item())
    assert_same_risk(model, clone(model).fit(returns[:199]).update(returns[199:]))


def changed(column, rows, factor):
    prices = PRICES.copy()
    prices.iloc[rows, column] *= factor
    return prices


CURVE = pd.DataFrame({name: 4 * np.exp((RETURNS.A + k * RETURNS.D).cumsum() / 100) for k, name in enumerate("xyz")})


@pytest.mark.parametrize(
    ("prices", "message", "mend"),
    [
        (changed(3, slice(90, None), 0.5), "'D' is multiplied by 0.499", {"accept": "D"}),
        (changed(3, slice(90, None), 2 / 3), "an unadjusted split", {"accept": True}),
        (changed(0, slice(90, None), 100), "row 2015-05-11", {"accept": ["A"]}),
        (changed(1, -1, 1.4), "looks like a bad tick", {"accept": "B"}),
        (PRICES.assign(DGS10=PRICES.A / 20), "'DGS10' looks like a yield", {"differences": False}),
        (CURVE, "'x', 'y', 'z' looks like a yield", {"differences": True}),
    ],
)
def test_suspect_prices_are_refused_until_the_user_decides(prices, message, mend):
    with pytest.raises(ValueError, match=re.escape(message)):
        returns_from_prices(prices)
    assert returns_from_prices(prices, **mend).notna().all(axis=None)


def test_a_crash_of_the_whole_market_is_not_suspect():
    crashed = PRICES.copy()
    crashed.iloc[-1] *= [0.75, 0.8, 0.77, 0.97]
    assert fitted().update_prices(crashed).last_date_ == PRICES.index[-1]


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        (changed(3, 200, 1.1)[:201], "looks like a bad tick"),
        (changed(0, slice(205, None), 0.1).assign(new=1.0 * PRICES.B), "unadjusted split"),
        (PRICES[216:], "no row between 2015-10-09 and 2015-11-03"),
        (PRICES.drop(PRICES.index[210:220]), "no row between 2015-10-23"),
        (PRICES.add_prefix("x"), "none of the model's assets"),
        (RETURNS[200:], "suggest returns"),
    ],
)
def test_a_refused_feed_leaves_the_model_as_it_was(feed, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        (model := fitted()).update_prices(feed)
    assert_same_risk(model.update_prices(PRICES), fitted().update_prices(PRICES))


def test_an_accepted_tick_may_be_undone():
    prices = changed(3, 200, 1.1)
    assert fitted().update_prices(prices[:201], accept="D").update_prices(prices[:202]).last_date_ == prices.index[201]


@pytest.mark.parametrize("percent", [True, False])
@pytest.mark.parametrize("columns", [["A"], list("ABCD")], ids=["one", "four"])
def test_one_day_of_returns_in_other_units_is_refused(percent, columns):
    model, other = (
        EWMA(0.9).fit_prices(PRICES[columns][:200], percent),
        returns_from_prices(PRICES[columns], not percent),
    )
    with pytest.raises(ValueError, match=f"which were in {model.units_}"):
        model.update(other[199:200])


@pytest.mark.parametrize("factor", [100, 0.01])
def test_plain_returns_in_other_units_or_after_a_gap_are_refused_unless_accepted(factor):
    model = EWMA(0.9).fit(RETURNS[:250])
    for rows, message in ((factor * RETURNS[250:], "both as percent"), (RETURNS[259:], "no row between")):
        with pytest.raises(ValueError, match=message):
            model.update(rows)
        assert copy.deepcopy(model).update(rows, accept=True).last_date_ == RETURNS.index[-1]


def test_returns_that_the_user_turned_into_percent_are_known_as_such():
    returns = 100 * returns_from_prices(PRICES)[["A"]]
    model = EWMA(0.9).fit(returns[:100])
    for row in range(100, len(returns)):
        model.update(returns[row : row + 1])
    assert (model.units_, EWMA(0.9).fit(RETURNS).units_) == ("percent", None)


def test_a_skipped_month_is_refused_and_an_uneven_one_is_not():
    prices = PRICES[:60].set_axis(pd.date_range("2015-01-30", periods=60, freq="BME"))
    model = fitted(prices[:40]).update_prices(prices[:58])
    with pytest.raises(ValueError, match="no row between"):
        model.update_prices(prices[59:])
