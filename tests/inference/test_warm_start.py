"""A fit that sets out from a saved one ends about where a new fit does, without its search."""

import numpy as np
import pandas as pd
import pytest
from large_tables import LONG, WIDE
from saved_models import MODEL_FILES, table, wide_table
from sklearn.base import clone
from small_problems import PUBLISHED, waves

import mogp
from mogp.inference.shared import pilot
from mogp.inference.warm import AFRESH, WARM

X, Y = waves(48)
Y[5:9, 1] = np.nan
X_TEST, Y_TEST = waves(200, seed=1)
MODELS = {
    "structured": mogp.GPRN(2),
    "inducing": mogp.GPRN(1, num_inducing=12, node_kernel="matern32"),
    "published": mogp.GPRN(2, **PUBLISHED),
    "independent": mogp.IndependentGP(shared_kernel=False),
    "slfm": mogp.SLFM(2),
    "lmc": mogp.LMC([1, 1]),
    "cmogp": mogp.CMOGP(2),
    "gp": mogp.GP("se"),
    "sparse": mogp.GP("se", num_inducing=10),
}


def load(name):
    return mogp.load(MODEL_FILES / "format-1" / f"{name}.mogp").set_params(warm_start=True)


def log_score(model, X=X_TEST, Y=Y_TEST):
    return np.mean(model.predict_distribution(X).log_density(Y, joint=False))


@pytest.fixture
def forbid_pilots(monkeypatch):
    return lambda: monkeypatch.setattr(pilot.Pilot, "optimised", None)


@pytest.mark.parametrize("name", MODELS)
def test_rows_past_the_old_ones_are_taken_in_after_loading(name, tmp_path, forbid_pilots):
    afresh = clone(MODELS[name]).fit(X, Y)
    clone(afresh).fit(X[:36], Y[:36]).save(tmp_path / "fit.mogp")
    model = mogp.load(tmp_path / "fit.mogp")
    before = log_score(model)
    forbid_pilots()
    model.set_params(warm_start=True).fit(X, Y)
    assert log_score(model) > max(before, log_score(afresh) - 0.1)
    assert model.converged_ and model.summary().count(WARM) == model.fit(X, Y).summary().count(WARM) == 1


def test_the_search_is_skipped_and_its_corrections_are_kept(forbid_pilots):
    model, (x, values) = load("large/blended"), wide_table()
    earlier, count, before = model._fitted.posterior, model.num_latents_, model.predict(x)
    forbid_pilots()
    later = model.fit(x, values[:, :40])._fitted.posterior
    assert (later.new_rows, model.num_latents_) == (earlier.new_rows, count)
    assert set(later.posterior.weights[1]) == {earlier.nested_share}
    assert np.abs(model.predict(x) - before).mean() < 0.05


def test_an_slfm_goes_on_as_one(forbid_pilots):
    values = Y + np.random.default_rng(0).normal(size=(48, 1))
    model = mogp.GPRN(solver="sparse", warm_start=True).fit(X[::2], values[::2])
    afresh = mogp.SLFM(model.num_latents_).fit(X, values)
    forbid_pilots()
    assert model.fit(X, values).mean_kernels_ == []
    assert model.bound_ > afresh.bound_ - 3


def test_a_wide_table_goes_on_from_its_sample(forbid_pilots):
    model, (x, values) = load("large/wide").set_params(solver=WIDE), wide_table()
    before = model.bound_
    forbid_pilots()
    assert model.fit(x, values).bound_ == pytest.approx(before, abs=0.03 * values.size)
    assert model.summary().count("The kernels were fitted on") == 1


def test_a_table_may_grow_into_a_long_one(forbid_pilots):
    x, values = waves(600)
    model = mogp.GPRN(1, num_inducing=10, warm_start=True).fit(x[:450:5], values[:450:5])
    forbid_pilots()
    assert log_score(model.set_params(solver=LONG).fit(x, values)) > 0.75  # the true model has 0.88


def test_tasks_take_in_more_cells(forbid_pilots):
    x, tasks = np.random.default_rng(2).random(160), np.arange(160) % 8
    y, names = np.sin(6 * x) * (tasks - 3.5), np.char.add("t", tasks.astype(str))
    forbid_pilots()
    model = load("large/tasks").set_params(solver="tasks")
    model.fit(x, y + 0.2 * np.cos(np.arange(160) ** 2), tasks=names)
    assert np.abs(model.predict(x, tasks=names) - y).mean() < 0.15


def test_a_classifier_reaches_the_same_optimum():
    labels, model = Y[:, 0] + 0.4 * np.cos(np.arange(48) ** 2) > 0, mogp.GPClassifier(warm_start=True)
    expected = clone(model).fit(X, labels).log_evidence_
    assert model.fit(X[::2], labels[::2]).fit(X, labels).log_evidence_ == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("cause", ["outgrown", "constant output"])
def test_a_fit_that_no_longer_suits_is_replaced_and_says_so(cause):
    (inputs, outputs), model = table(), load("structured")
    if cause == "outgrown":
        model.set_params(solver="sparse")
    else:
        outputs["c"] = 1.0
    model.fit(inputs, outputs)
    assert AFRESH in model.summary() and WARM not in model.summary()
    np.testing.assert_array_equal(model.predict(inputs), clone(model).fit(inputs, outputs).predict(inputs))


def test_columns_are_matched_by_name():
    inputs, outputs = table()
    first, second = (load("slfm").fit(inputs, outputs[list(order)]).predict(inputs) for order in ("abc", "cab"))
    pd.testing.assert_frame_equal(first, second)


@pytest.mark.parametrize(
    ("settings", "change", "message"),
    [
        ({"num_latents": 2}, lambda X, Y: (X, Y), "num_latents has changed"),
        ({"node_kernel": "se"}, lambda X, Y: (X, Y), "node_kernel has changed"),
        ({"inference": "ess"}, lambda X, Y: (X, Y), "Chains cannot take in new rows"),
        ({"warm_start": "yes"}, lambda X, Y: (X, Y), "warm_start is 'yes'"),
        ({}, lambda X, Y: (X, Y[["a", "b"]]), "earlier fit's outputs"),
        ({}, lambda X, Y: (X.assign(z=1.0), Y), "earlier fit's inputs"),
        ({}, lambda X, Y: (X.assign(x=pd.date_range("2024", periods=16)), Y), "dates where"),
    ],
)
def test_another_model_or_table_is_refused_and_the_fit_is_kept(settings, change, message):
    model = load("structured")
    before = model.predict(table()[0])
    with pytest.raises(ValueError, match=message):
        model.set_params(**settings).fit(*change(*table()))
    pd.testing.assert_frame_equal(model.predict(table()[0]), before)
