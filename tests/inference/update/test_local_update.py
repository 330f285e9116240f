"""`update` on long series and maps, and rows that such a model holds already."""

import copy
from functools import cache

import numpy as np
import pandas as pd
import pytest
from local_tables import documented_covariance, hours, map_covariance, rough_map, rough_series, with_gaps

import mogp


def rmse(a, b):
    return np.sqrt(np.mean(np.square(np.asarray(a) - np.asarray(b))))


@cache
def series():
    """Fitted to the first 1,500 of 2,220 hours. One output is logged, and one is constant."""
    truth = pd.DataFrame(rough_series(2220, 4, seed=1), columns=list("abcd")).assign(k=7.0)
    truth["d"] = np.exp(truth["d"] / 3)
    X, Y = hours(2220), truth.mask(with_gaps(truth.to_numpy())[1])
    return mogp.GPRN(log_outputs=["d"]).fit(X[:1500], Y[:1500]), X, Y, truth


@cache
def on_a_map():
    X, truth, _ = rough_map(1100, 2, seed=2)
    Y = with_gaps(truth)[0]
    return mogp.GPRN(solver="local").fit(X[:400], Y[:400]), X, Y, truth


def test_a_steady_series_is_updated_as_by_dense_algebra():
    rng, X = np.random.default_rng(1), np.arange(420.0)[:, None]
    latents = np.linalg.cholesky(np.exp(-np.abs(X - X.T) / 6)) @ rng.normal(size=(420, 3))
    Y = with_gaps(latents @ rng.normal(size=(3, 3)) + 0.2 * rng.normal(size=(420, 3)))[0]
    Y[350:360] = Y[410:] = np.nan
    model = mogp.SLFM(solver="local").fit(X[:320], Y[:320]).update(X[320:], Y[320:])
    K, centred = documented_covariance(model, X), (Y - model.offset_).ravel()
    seen, prediction = ~np.isnan(centred), model.impute(X, Y)
    gain = np.linalg.solve(K[seen][:, seen], K[seen][:, ~seen])
    deviations = np.sqrt(K.diagonal()[~seen] - (gain * K[seen][:, ~seen]).sum(0))
    assert rmse(((prediction.mean - model.offset_).ravel()[~seen] - centred[seen] @ gain) / deviations, 0) < 0.15
    assert np.median(np.sqrt(prediction.variance).ravel()[~seen] / deviations) == pytest.approx(1, abs=0.2)


def test_day_by_day_is_as_good_as_all_at_once_and_as_a_new_fit(tmp_path):
    model, X, Y, truth = series()
    at_once, daily, is_gap = copy.copy(model).update(X[1500:], Y[1500:]), copy.copy(model), Y.isna().to_numpy()
    for start in range(1500, 2220, 24):
        daily.update(X[start : start + 24], Y[start : start + 24])
    daily.save(tmp_path / "daily.mogp")
    models = mogp.load(tmp_path / "daily.mogp"), at_once, mogp.GPRN(log_outputs=["d"]).fit(X, Y)
    filled = [own.impute(X, Y) for own in models]
    for rows in np.s_[:1500], np.s_[1500:]:
        errors = [rmse(own.mean.to_numpy()[rows][is_gap[rows]], truth.to_numpy()[rows][is_gap[rows]]) for own in filled]
        assert max(errors) < 1.07 * errors[2]
    lower, upper = filled[0].interval()
    assert 0.91 < ((lower <= truth) & (truth <= upper)).to_numpy()[1500:, :4][is_gap[1500:, :4]].mean() < 0.99
    forecasts = [own.predict(hours(2232)[2220:]) for own in (*models, model)]
    assert rmse(forecasts[0], forecasts[1]) < 0.05 < rmse(forecasts[0], forecasts[3])


def test_late_values_fill_an_old_gap_and_leave_distant_rows_alone():
    model, X, Y, truth = series()
    later = copy.copy(model).update(X[100:130:2], truth[["a"]][100:130:2])
    between = [own.impute(X[101:130:2], Y[101:130:2]) for own in (model, later)]
    assert between[1].variance["a"].mean() < 0.7 * between[0].variance["a"].mean()
    np.testing.assert_allclose(later.impute(X[100:130:2], Y[100:130:2]).mean["a"], truth["a"][100:130:2], atol=1e-5)
    np.testing.assert_array_equal(later.predict(X[1000:1400]), model.predict(X[1000:1400]))


def test_late_values_go_into_a_sites_gaps_whether_or_not_its_others_come_again():
    model, X, Y, truth = on_a_map()
    rows, before = np.flatnonzero(np.isnan(Y[:400]).sum(1) == 1), model.predict(X[:400])
    alone = copy.copy(model).update(X[rows], np.where(np.isnan(Y), truth, np.nan)[rows])
    again = copy.copy(model).update(X[:400], np.where(np.isin(np.arange(400), rows)[:, None], truth[:400], Y[:400]))
    np.testing.assert_allclose(alone.predict(X[:500]), again.predict(X[:500]), atol=1e-6)
    np.testing.assert_allclose(alone.impute(X[rows], Y[rows]).mean, truth[rows], atol=1e-6)
    np.testing.assert_array_equal(model.predict(X[:400]), before)


def test_a_map_learns_from_new_sites_nearly_as_the_true_model_does(tmp_path):
    model, X, Y, truth = on_a_map()
    later = copy.copy(model).update(X[400:450], Y[400:450]).update(X[450:750], Y[450:750])
    later.save(tmp_path / "map.mogp")
    later, mixing = mogp.load(tmp_path / "map.mogp"), rough_map(1100, 2, seed=2)[2]
    K, seen = np.kron(map_covariance(X, X), mixing.T @ mixing) + 0.04 * np.eye(2200), np.flatnonzero(~np.isnan(Y[:750]))
    best = (K[:, seen] @ np.linalg.solve(K[seen][:, seen], Y.ravel()[seen])).reshape(-1, 2)
    before, after = (rmse(own.predict(X[750:]), truth[750:]) for own in (model, later))
    assert after < min(0.97 * before, 1.07 * rmse(best[750:], truth[750:]))
    assert rmse(later.impute(X[:750], Y[:750]).mean, truth[:750]) < 1.15 * rmse(best[:750], truth[:750])


@pytest.mark.parametrize("case", [series, on_a_map])
def test_rows_that_it_holds_never_count_twice(case):
    model, X, Y, _ = case()
    X, Y = X[90:140], Y[90:140]
    np.testing.assert_array_equal(copy.copy(model).update(X, Y).predict(X), model.predict(X))
    given, filled = model.predict_distribution(X, observed=Y), model.impute(X, Y)
    np.testing.assert_allclose([given.mean, given.variance], [filled.mean, filled.variance])
    given, alone = (model.predict_distribution(X, observed=own, noise=False) for own in (Y, None))
    np.testing.assert_allclose([given.mean, given.variance], [alone.mean, alone.variance], rtol=1e-5)
    others = model.predict_distribution(X, observed=Y * ([1.1] * 4 + [1])[: Y.shape[1]], noise=False)
    assert np.mean(others.variance < alone.variance) > 0.5  # new measurements at the same inputs do count


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, Y: (X, Y.assign(k=8.0)), "'k' was constant"),
        (lambda X, Y: (X, Y.assign(d=-1.0)), "'d' is modelled on the log scale"),
        (lambda X, Y: (X, Y.assign(e=1.0)), "not fitted on"),
        (lambda X, Y: (X, Y.assign(a=np.inf)), "inf"),
        (lambda X, Y: (X + pd.Timedelta(days=60_000), Y), "rows after its last"),
    ],
)
def test_a_refusal_changes_nothing(change, message):
    model, X, Y, _ = series()
    model, before = copy.copy(model), model.predict(X[1490:1510])
    with pytest.raises(ValueError, match=message):
        model.update(*change(X[1500:1510], Y[1500:1510]))
    np.testing.assert_array_equal(model.predict(X[1490:1510]), before)
    assert "updated" not in model.summary()
