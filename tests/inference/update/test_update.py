"""`update` off the local solver: against dense algebra on the fitted values, and against a fit to all the rows."""

import copy
from functools import cache

import numpy as np
import pandas as pd
import pytest
from local_tables import documented_covariance
from scipy import stats

import mogp

EXACT = {
    "gp": lambda: mogp.GP("matern32"),
    "independent": mogp.IndependentGP,
    "separate kernels": lambda: mogp.IndependentGP(shared_kernel=False),
    "slfm": lambda: mogp.SLFM(2),
    "lmc": lambda: mogp.LMC(2),
}
INDUCING = {
    "sparse gp": lambda: mogp.GP("se", num_inducing=30),
    "independent": lambda: mogp.IndependentGP(num_inducing=30),
    "slfm": lambda: mogp.SLFM(2, num_inducing=30),
    "cmogp": lambda: mogp.CMOGP(2),
    "gprn": lambda: mogp.GPRN(2, solver="sparse"),
    "searched gprn": lambda: mogp.GPRN(solver="sparse"),
    "dense": lambda: mogp.GPRN(2, solver="dense"),
    "wide": lambda: mogp.GPRN(2, solver="wide"),
    "long": lambda: mogp.GPRN(2, solver={"name": "long", "sample_size": 100}),
}


def table(num_rows, end, seed):
    """Inputs, outputs with gaps, and their signal."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, end, (num_rows, 1))
    F = np.hstack([np.sin(1.3 * X) + np.sin(2.1 * X), np.cos(1.7 * X) + np.sin(0.8 * X)]) @ [
        [1, 2, -1, 3],
        [2, -1, 1, 1],
    ]
    Y = F + 5 + 0.2 * rng.normal(size=F.shape) + 0.2 * rng.normal(size=(num_rows, 1)) * [1, 2, -1, 3]
    Y[rng.random(num_rows) < 0.2, 1] = Y[::7, 3] = np.nan
    return X, Y, F + 5


@cache
def fitted(name, is_exact):
    X, Y, _ = table(50 if is_exact else 150, 10, 0)
    return (EXACT if is_exact else INDUCING)[name]().fit(X, Y), X, Y


@pytest.mark.parametrize("name", EXACT)
def test_an_exact_model_stays_exact_for_rows_within_and_beyond_the_old(name, tmp_path):
    (model, X, Y), (new_X, new_Y, _), at = fitted(name, True), table(30, 16, 1), np.linspace(-1, 18, 15)[:, None]
    model, new_Y[:8, 0] = copy.copy(model), np.nan
    for rows in np.array_split(np.arange(30), 3):
        model.update(new_X[rows], new_Y[rows]).save(tmp_path / "model.mogp")
        model = mogp.load(tmp_path / "model.mogp")
    all_X, values = np.vstack([X, new_X, at]), np.vstack([Y, new_Y, np.full((15, 4), np.nan)])
    K, centred = documented_covariance(model, all_X), (values - model.offset_).ravel()
    seen = ~np.isnan(centred)
    gain = np.linalg.solve(K[seen][:, seen], K[seen][:, ~seen])
    prediction = model.impute(all_X, values)
    deviations = np.sqrt(K.diagonal()[~seen] - (gain * K[seen][:, ~seen]).sum(0))
    errors = (prediction.mean - model.offset_).ravel()[~seen] - centred[seen] @ gain
    assert np.abs(errors / deviations).max() < 0.05
    np.testing.assert_allclose(np.sqrt(prediction.variance).ravel()[~seen], deviations, rtol=0.02)
    if name == "gp":
        assert model.log_evidence_ == pytest.approx(
            stats.multivariate_normal(cov=K[seen][:, seen]).logpdf(centred[seen])
        )


@pytest.mark.parametrize("name", INDUCING)
def test_rows_far_from_the_inducing_points_are_learned_nearly_as_by_a_new_fit(name):
    (model, X, Y), (new_X, new_Y, _), (at, noisy, F) = fitted(name, False), table(200, 25, 1), table(400, 25, 2)
    refitted = mogp.SLFM(2) if name not in ("sparse gp", "independent") else mogp.IndependentGP()
    refitted.fit(np.vstack([X, new_X]), np.vstack([Y, new_Y]))
    model = copy.copy(model).update(new_X[:120], new_Y[:120]).update(new_X[120:], new_Y[120:])
    errors = [np.sqrt(np.mean((own.predict(at) - F) ** 2)) for own in (model, refitted)]
    assert errors[0] < 1.35 * errors[1]
    lower, upper = model.predict_distribution(at).interval()
    assert 0.9 < ((lower < noisy) & (noisy < upper)).sum() / np.isfinite(noisy).sum() < 0.995
    filled, conditioned = model.impute(new_X, new_Y), model.predict_distribution(new_X, observed=new_Y)
    assert np.abs(filled.mean - conditioned.mean).max() < 0.5  # a remembered row is its own, and not another's


def test_a_small_tables_model_keeps_what_it_knew_of_its_own_rows():
    model, X, Y = fitted("dense", False)
    before, after = model.impute(X, Y), copy.copy(model).update([[500.0]], model.predict([[500.0]])).impute(X, Y)
    np.testing.assert_allclose(after.mean, before.mean, atol=0.02)
    np.testing.assert_allclose(after.variance, before.variance, rtol=0.03)


def test_tasks_are_taken_in_as_their_table_is():
    X, Y, _ = table(60, 10, 0)
    rows, tasks = np.nonzero(~np.isnan(Y))
    model = mogp.GPRN(1, solver="tasks").fit(X[rows], Y[rows, tasks], tasks=np.array(list("abcd"))[tasks])
    by_task = copy.copy(model).update([12.0, 12.0, 13.0], [1.0, 2.0, 3.0], tasks=["d", "b", "d"])
    by_table = copy.copy(model).update([12.0, 13.0], pd.DataFrame({"d": [1, 3], "b": [2, np.nan]}))
    np.testing.assert_allclose(by_task.predict([12.5]), by_table.predict([12.5]))
    assert by_task.predict([13.0], tasks=["d"])[0] == pytest.approx(3, abs=0.7)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (mogp.GPRN(1, solver="dense", tolerance=1.0), 'too many for the "dense" solver'),
        (mogp.ModelAverage(["se"]), "sampled or averaged"),
    ],
)
def test_the_others_refuse_by_name_and_stay_as_they_were(model, message):
    X, Y, _ = table(25, 10, 0)
    before = model.fit(X, Y).predict(X), model.summary()
    with pytest.raises(ValueError, match=message):
        model.update(*table(3000, 10, 1)[:2])
    np.testing.assert_array_equal(model.predict(X), before[0])
    assert model.summary() == before[1]


@pytest.mark.parametrize("name", ["independent", "slfm", "gprn", "sparse gp", "dense"])
def test_a_warm_start_can_follow(name):
    (model, X, Y), (new_X, new_Y, F) = fitted(name, False), table(100, 13, 1)
    model = copy.copy(model).update(new_X, new_Y)
    assert "updated" in model.summary()
    model.set_params(warm_start=True).fit(np.vstack([X, new_X]), np.vstack([Y, new_Y]))
    assert model.score(new_X, F) > 0.98
    assert "updated" not in model.summary()
