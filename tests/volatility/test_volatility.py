"""What every forecaster promises, and what the default one learns."""

import copy
import pickle
import re
import subprocess
import sys
import tracemalloc
from dataclasses import asdict
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mogp
from mogp import volatility
from mogp.io.archive import read_archive, write_archive
from mogp.volatility import BEKK, DCC, EWMA, GPRNVolatility, IteratedEWMA, RollingWindow, backtest, simulate
from mogp.volatility.dynamics import PRIOR_MEANS, Dynamics
from mogp.volatility.filtering import Filter
from mogp.volatility.start import factor_analysis

FILES = Path(__file__).parents[1] / "volatility_files"
RETURNS, TRUTH = simulate(160, 4, seed=1)
MODELS = {
    "gprn": GPRNVolatility(),
    "dcc": DCC(),
    "bekk": BEKK(),
    "ewma": EWMA(),
    "diagonal": EWMA(diagonal=True),
    "iterated": IteratedEWMA(),
    "rolling": RollingWindow(40),
}
each_model = pytest.mark.parametrize("name", MODELS)


@cache
def _fitted(name):
    return clone(MODELS[name]).fit(RETURNS[:120])


def fitted(name):
    return copy.deepcopy(_fitted(name))


@each_model
@pytest.mark.parametrize("options", [{}, {"refit_every": 35, "window": 70}], ids=["once", "refitted"])
def test_later_rows_never_change_an_earlier_forecast(name, options):
    changed = RETURNS.copy()
    changed.iloc[140:] = 50 * changed.iloc[:20].to_numpy() + 3
    changed.iloc[150:, 2] = np.nan
    before, after = (backtest(MODELS[name], own, 100, **options).daily.droplevel(0, 1) for own in (RETURNS, changed))
    pd.testing.assert_frame_equal(before[:40], after[:40], rtol=1e-12, atol=1e-14)
    known_ahead = ["portfolio_volatility", "value_at_risk", "expected_shortfall"]
    pd.testing.assert_frame_equal(before[known_ahead][:41], after[known_ahead][:41], rtol=1e-12, atol=1e-14)
    assert before["value_at_risk"].iloc[41] != after["value_at_risk"].iloc[41]


def test_fitting_then_updating_is_filtering_straight_through():
    model = fitted("gprn").update(RETURNS[120:])
    sizes, values = model._fitted.sizes, model.parameters_
    dynamics = Dynamics(**{name: values[name] for name in Dynamics.__dataclass_fields__})
    X, market = RETURNS.to_numpy() / sizes, sizes / np.median(sizes)
    straight = Filter.at(factor_analysis(X[:120], model.num_latents_, market), dynamics)
    for row in X:
        straight.step(row)
    found = next(model._fitted.engine.filter.ahead(1)).matrix()
    np.testing.assert_allclose(found, next(straight.ahead(1)).matrix(), rtol=1e-10)


@each_model
def test_updates_agree_however_they_are_cut_and_with_the_backtest(name):
    whole, parts, scores = fitted(name).update(RETURNS[120:]), fitted(name).update(RETURNS[:0]), []
    for number, (_, day) in enumerate(RETURNS[120:].iterrows()):
        scores.append(parts.forecast().log_density(day).item())
        parts.update([day, day.to_numpy(), day[::-1].to_frame().T, day.to_dict()][number % 4])
    result = backtest({name: MODELS[name]}, RETURNS, 120)
    np.testing.assert_allclose(result.daily[name, "log_density"], scores, rtol=1e-10)
    for other in (parts, result.models[name]):
        np.testing.assert_allclose(other.forecast(3).covariance(), whole.forecast(3).covariance(), rtol=1e-10)
        assert other.last_date_ == RETURNS.index[-1]


@each_model
def test_a_forecast_outlives_updates_and_sums_over_its_steps(name):
    model = fitted(name)
    steps, summed, expected = model.forecast(12), model.forecast(12, cumulative=True), model.forecast(12).covariance()
    model.update(RETURNS[120:])
    np.testing.assert_array_equal(steps.covariance(), expected)
    np.testing.assert_allclose(summed.covariance(), expected.cumsum(0), rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(summed.last_step().value_at_risk(), summed.value_at_risk()[-1:])
    assert list(steps.index) == list(RETURNS.index[120:132])


@each_model
def test_fractions_give_the_answer_of_percent(name):
    percent, fractions = fitted(name).forecast(2), clone(MODELS[name]).fit(RETURNS[:120] / 100).forecast(2)
    tolerance = 0.01 if name == "dcc" else 1e-4  # arch's optimiser stops at different points of a flat likelihood
    np.testing.assert_allclose(1e4 * fractions.covariance(), percent.covariance(), rtol=tolerance, atol=1e-9)
    np.testing.assert_allclose(100 * fractions.value_at_risk(), percent.value_at_risk(), rtol=tolerance)


def test_a_forecasts_parts_agree_with_each_other():
    forecast, weights = fitted("gprn").forecast(2), {"asset 2": 0.7, "asset 4": -0.2}
    matrix, w = forecast.covariance(), np.array([0, 0.7, 0, -0.2])
    np.testing.assert_allclose(forecast.variance, np.diagonal(matrix, 0, 1, 2))
    np.testing.assert_allclose(forecast.covariance(["asset 3", 0]), matrix[:, [2, 0]][:, :, [2, 0]])
    np.testing.assert_allclose(
        forecast.correlation()[:, 0, 1], matrix[:, 0, 1] / forecast.volatility.iloc[:, :2].prod(axis=1)
    )
    np.testing.assert_allclose(forecast.portfolio_volatility(weights) ** 2, matrix @ w @ w)
    np.testing.assert_allclose(
        forecast.value_at_risk([0, 1, 0, 0], 0.95), -forecast.quantile(0.05)["asset 2"], rtol=1e-6
    )
    draws, (lower, upper) = forecast.sample(50_000), forecast.interval(0.9)
    np.testing.assert_allclose(((lower.to_numpy() < draws) & (draws < upper.to_numpy())).mean(0), 0.9, atol=0.008)


def test_densities_with_gaps_match_scipy():
    forecast = EWMA(0.95, shrinkage=0.1, distribution="gaussian").fit(RETURNS.to_numpy()).forecast()
    y, matrix = np.array([0.5, np.nan, -2.0, 1.0]), forecast.covariance()[0]
    joint = scipy.stats.multivariate_normal(cov=matrix[np.ix_([0, 2, 3], [0, 2, 3])]).logpdf(y[[0, 2, 3]])
    np.testing.assert_allclose(forecast.log_density(y), [joint])
    each = scipy.stats.norm(0, np.sqrt(np.diag(matrix))).logpdf(y)
    np.testing.assert_allclose(forecast.log_density(y, joint=False), [each], rtol=1e-6)


def test_a_batch_of_filters_is_each_filter():
    X, free = RETURNS.to_numpy()[:60].copy(), np.stack(list(PRIOR_MEANS.values()))
    X[np.random.default_rng(0).random(X.shape) < 0.1] = np.nan
    filters = [Filter.at(factor_analysis(X, 2), Dynamics.at(own)) for own in (free, *free)]
    for row in X:
        for own in filters:
            own.step(row)
    for number, single in enumerate(filters[1:]):
        np.testing.assert_allclose(filters[0].core.variance()[number], single.core.variance(), rtol=1e-9)


def test_later_steps_are_the_mean_of_the_filters_own_futures():
    returns, _ = simulate(400, 6, seed=2)
    returns.iloc[-3:] *= 3
    model, rng, futures = GPRNVolatility(2).fit(returns.to_numpy()), np.random.default_rng(0), []
    for _ in range(150):
        future = copy.deepcopy(model)
        for _ in range(9):
            future.update(future.forecast().sample(seed=int(rng.integers(2**31)))[0])
        futures.append(future.forecast().variance[0])
    variances = model.forecast(10).variance
    np.testing.assert_allclose(variances[-1], np.mean(futures, 0), rtol=0.15)
    assert variances[-1].sum() < 0.9 * variances[0].sum()


def test_it_is_nearer_the_truth_than_its_rivals_and_finds_the_factors():
    returns, truth = simulate(600, 30, num_factors=4, seed=3)
    result = backtest([GPRNVolatility(), IteratedEWMA(), EWMA()], returns, 350, truth=truth)
    summary, tests = result.summary, result.comparisons.query("model == 'GPRNVolatility' and loss == 'log_score'")
    assert summary["qlike"].idxmin() == "GPRNVolatility"
    assert (tests["statistic"] < -3).all()
    assert summary["kupiec_p"].iloc[0] > 0.01
    assert result.models["GPRNVolatility"].num_latents_ >= 4


def test_a_backtests_scores_match_dense_algebra():
    model, w, rows = fitted("gprn"), np.array([0.4, 0.3, 0.2, 0.1]), []
    for y, truth in zip(RETURNS[120:].to_numpy(), TRUTH[120:], strict=True):
        forecast = model.forecast()
        S, row = forecast.covariance()[0], [forecast.value_at_risk(w, 0.9).item()]
        for proxy in (np.outer(y, y), truth):
            row += [(np.linalg.slogdet(S)[1] + np.trace(np.linalg.solve(S, proxy))) / 4, np.square(S - proxy).mean()]
        best = np.linalg.solve(S, np.ones(4))
        rows.append([*row, best @ y / best.sum(), scipy.stats.multivariate_normal(cov=S).logpdf(y), -w @ y > row[0]])
        model.update(y)
    risk, qlike, error, true_qlike, true_error, portfolio, gaussian, exceeded = np.transpose(rows)
    by_proxy, by_truth = (
        backtest(MODELS["gprn"], RETURNS, str(RETURNS.index[120].date()), weights=w, level=0.9, truth=own)
        for own in (None, TRUTH)
    )
    assert by_proxy.daily.index.equals(RETURNS.index[120:])
    np.testing.assert_allclose(by_proxy.daily["GPRNVolatility", "value_at_risk"], risk)
    names = ["qlike", "covariance_rmse", "minimum_variance_volatility", "gaussian_log_score", "exceedances"]
    shared = [portfolio.std(ddof=1) * 252**0.5, gaussian.mean() / 4, exceeded.sum()]
    np.testing.assert_allclose(by_proxy.summary[names].iloc[0], [qlike.mean(), error.mean() ** 0.5, *shared])
    np.testing.assert_allclose(by_truth.summary[names].iloc[0], [true_qlike.mean(), true_error.mean() ** 0.5, *shared])


def test_a_refit_is_a_fresh_fit_on_its_window():
    result = backtest(EWMA(), RETURNS, 100, refit_every=25, window=60)
    expected = EWMA().fit(RETURNS[65:125]).forecast().log_density(RETURNS[125:126])
    assert result.daily["EWMA", "log_density"].iloc[25] == pytest.approx(expected.item())


def test_five_thousand_days_take_no_more_memory_than_their_table():
    returns, sizes = np.tile(simulate(510, 5)[0].to_numpy(), (10, 1)), {}

    def watch(name, done, total):
        if done in (1000, total):
            sizes[done] = sys.getallocatedblocks()
        if done == total - 200:
            tracemalloc.start()
        if done == total:
            sizes["last 200"] = tracemalloc.get_traced_memory()[0]
            tracemalloc.stop()

    result = backtest(GPRNVolatility(2), returns, 100, progress=watch)
    assert sizes[5000] - sizes[1000] < 500
    assert sizes["last 200"] < 50_000
    early = GPRNVolatility(2).fit(returns[:100]).update(returns[100])
    assert len(pickle.dumps(result.models["GPRNVolatility"])) < 1.2 * len(pickle.dumps(early))


def test_figures_show_the_results_and_take_any_name(tmp_path):
    result = backtest({"_a $x^": EWMA(), "b": EWMA(diagonal=True)}, RETURNS.add_prefix("$\\bad{ $"), 100)
    figures = result.figures()
    for name, figure in figures.items():
        figure.savefig(tmp_path / f"{name}.png", dpi=30)
    lead = result.summary["log_score"].diff().iloc[1] * -60
    assert figures["log_score"].axes[0].lines[0].get_ydata()[-1] == pytest.approx(lead)
    assert len(figures["value_at_risk"].axes[1].lines[2].get_ydata()) == result.summary["exceedances"]["b"]


@each_model
def test_a_saved_model_goes_on_as_if_never_saved(name, tmp_path):
    (model := fitted(name)).save(tmp_path / "risk.mogp")
    loaded = mogp.load(tmp_path / "risk.mogp")
    assert (loaded.summary(), loaded.get_params()) == (model.summary(), model.get_params())
    first, second = (own.update(RETURNS[120:]).forecast(3).value_at_risk() for own in (model, loaded))
    pd.testing.assert_series_equal(first, second)


@each_model
def test_released_files_answer_as_they_did(name):
    with np.load(FILES / "answers.npz") as answers:
        forecast = mogp.load(FILES / f"{name}.mogp").update(answers["returns"]).forecast(3)
        np.testing.assert_allclose(forecast.covariance(), answers[f"{name} covariance"], rtol=1e-8)
        np.testing.assert_allclose(forecast.expected_shortfall(), answers[f"{name} shortfall"], rtol=1e-6)


@pytest.mark.parametrize("damage", ["class", "array"])
def test_a_damaged_file_is_refused(damage, tmp_path):
    header, arrays = read_archive(FILES / "gprn.mogp")
    if damage == "class":
        header["class"] = "backtest"
    else:
        arrays["0"] = arrays["0"][..., :-1]
    write_archive(tmp_path / "bad.mogp", header, arrays)
    with pytest.raises(mogp.ModelFileError, match="does not hold a model"):
        mogp.load(tmp_path / "bad.mogp")


def test_tensorboard_gets_each_pass_and_a_picture(tmp_path):
    model = GPRNVolatility().fit(RETURNS[:120], log_dir=tmp_path)
    events = EventAccumulator(str(tmp_path)).Reload()
    logged = [event.value for event in events.Scalars("score/log_score")]
    np.testing.assert_allclose(logged, model.history_["log_score"], rtol=1e-6)
    assert events.Tags()["images"] == ["images/forecast"]
    assert asdict(model._fitted.tails) == asdict(fitted("gprn")._fitted.tails)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GPRNVolatility(0).fit(RETURNS), "num_latents is 0"),
        (lambda: GPRNVolatility().fit(RETURNS[:20]), "needs 30"),
        (lambda: EWMA(1.5).fit(RETURNS), "decay is 1.5"),
        (lambda: DCC("normal").fit(RETURNS), "distribution is 'normal'"),
        (lambda: DCC(coefficients=(0.5, 0.6)).fit(RETURNS), "sum is not below 1"),
        (lambda: DCC().fit(np.tile(RETURNS[:40], 600)), "at most 2,000"),
        (lambda: fitted("gprn").forecast(0), "horizon is 0"),
        (lambda: fitted("gprn").forecast().value_at_risk(level=99), "level is 99"),
        (lambda: fitted("gprn").forecast().value_at_risk({"gold": 1}), "no output 'gold'"),
        (lambda: fitted("gprn").forecast().value_at_risk([1, 2]), "4 finite numbers"),
        (lambda: fitted("gprn").update(np.zeros(3)), "has 3 columns"),
        (lambda: fitted("gprn").update([0, np.inf, 0, 0]), "infinite"),
        (lambda: fitted("gprn").update(RETURNS[119:]), "has seen returns up to 2015-06-19"),
        (lambda: fitted("gprn").update(np.array([90.0, 120, 45, 70])), "look like prices"),
        (lambda: volatility.kupiec(RETURNS["asset 1"]), "True or False for each day"),
        (lambda: volatility.diebold_mariano([1, 2, 3], [1]), "shapes (3,) and (1,)"),
        (lambda: backtest(GPRNVolatility, RETURNS), "models must be"),
        (lambda: backtest(EWMA(), RETURNS, 160), "start after 160 of 160"),
        (lambda: backtest(EWMA(), RETURNS, "soon"), "start is 'soon'"),
        (lambda: backtest(EWMA(), RETURNS, truth=TRUTH[1:]), "truth has shape"),
    ],
)
def test_mistakes_name_their_cause(call, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        call()


def test_an_unfitted_model_says_so():
    with pytest.raises(NotFittedError):
        GPRNVolatility().forecast()


def test_the_default_needs_no_tensorflow():
    code = (
        f"import sys, mogp; mogp.load({str(FILES / 'gprn.mogp')!r}).forecast(); sys.exit('tensorflow' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=FILES.parent.parent).returncode == 0
    assert all(getattr(volatility, name) for name in volatility.__all__ if name != "WishartProcess")
