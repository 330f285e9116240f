"""Tasks with inputs of their own, in long form."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import r2_score

import mogp
from mogp import metrics
from mogp.inducing.prior import Features
from mogp.inference.large.tasks import TaskFit
from mogp.inference.shared.observations import Observations
from mogp.inference.sparse.fit import SparseState
from mogp.inference.sparse.nodes import NodeUpdate
from mogp.inference.sparse.weights import WeightUpdate
from mogp.linalg.backend import NUMPY
from mogp.tables.pivot import pivot


def cells(per_task, seed):
    """70 tasks that each mix two rough functions."""
    weights, rng = np.random.default_rng(0).normal(size=(70, 2)), np.random.default_rng(seed)
    tasks = rng.permutation(np.repeat(np.arange(70), per_task))
    x = rng.random(len(tasks))
    signal = weights[tasks, 0] * np.sin(14 * x) + weights[tasks, 1] * np.cos(9 * x) + tasks
    return x, signal + 0.15 * rng.standard_normal(len(x)), np.char.add("t", tasks.astype(str))


(X, Y, TASKS), (X_TEST, Y_TEST, TASKS_TEST) = cells(14, 1), cells(6, 2)


@pytest.fixture(scope="module")
def models():
    return [mogp.GPRN(count, weights="constant", solver={"sample_size": 30}).fit(X, Y, tasks=TASKS) for count in (0, 2)]


def test_without_nodes_each_task_is_its_own_dense_regression(models):
    fitted = models[0]._fitted
    assert "30 of the tasks" in models[0].summary()
    for position in (0, 69):
        own, weights = (
            fitted.schema.output_names[position] == TASKS,
            fitted.posterior.columns([position]).posterior.weights,
        )
        features, y = (
            np.asarray(Features(weights.prior, X[own, None]).blocks[0]),
            (Y[own] - Y[own].mean()) / Y[own].std(),
        )
        ratio = fitted.posterior._factors.ratios[position]
        expected = np.linalg.solve(features.T @ features + np.eye(features.shape[1]) / ratio, features.T @ y)
        np.testing.assert_allclose(weights.means[0], expected, atol=1e-8)


def test_double_precision_holds_for_the_stored_covariances_too(models):
    double = mogp.GPRN(0, precision="float64").fit(X, Y, tasks=TASKS)
    for model, tolerance in ((double, 1e-13), (models[0], 1e-5)):
        U = model._fitted.posterior._factors.eigenvectors[0].astype(float)
        np.testing.assert_allclose(U.T @ U, np.eye(len(U)), rtol=0, atol=tolerance)


def test_nodes_share_what_no_task_could_learn_alone(models):
    alone, shared = (model.predict_distribution(X_TEST, tasks=TASKS_TEST) for model in models)
    assert np.mean((shared.mean - Y_TEST) ** 2) < 0.5 * np.mean((alone.mean - Y_TEST) ** 2)
    assert 0.9 < metrics.coverage(Y_TEST, *shared.interval()) < 0.99


def test_batches_reach_the_whole_tables_optimum_and_most_are_solved_once_or_twice(monkeypatch):
    solvers, update = [], TaskFit._update
    monkeypatch.setattr(TaskFit, "_update", lambda *given: solvers.append(given[0]) or update(*given))
    model = mogp.GPRN(2, weights="constant", tolerance=2e-3, solver={"sample_size": 30, "batch_size": 2})
    fitted, snapshot, cells = model.fit(X, Y, tasks=TASKS)._fitted, solvers[0].snapshot, solvers[0]._cells
    assert len(solvers) < 3.5 * len(cells.batches)  # with the steps before the first sweep

    data = Observations.group(*cells.table(slice(None)))
    weights, nodes = (Features(prior, data.X, NUMPY) for prior in (snapshot.weights, snapshot.nodes))
    moments, noise_scale = fitted.posterior.nodes.moments(data.X), snapshot.fresh_noise_scale(70).columns(slice(None))
    for _ in range(6):
        whole = WeightUpdate(data, weights, moments, noise_scale, 1e-3)
        state = SparseState(whole, NodeUpdate(nodes, snapshot.log_node_noise, whole.sites))
        moments, noise_scale = state.moments, whole.noise_scale
    log_jacobian = -14 * np.log(fitted.scaling.scale).sum()
    assert model.bound_ == pytest.approx(state.bound + log_jacobian, abs=0.004 * len(Y))


def test_a_rows_task_is_that_column_of_the_whole_prediction(models, tmp_path):
    models[1].save(tmp_path / "tasks.mogp")
    own = mogp.load(tmp_path / "tasks.mogp").predict_distribution(X_TEST[:40], tasks=TASKS_TEST[:40])
    whole = models[1].predict_distribution(X_TEST[:40])
    cell = np.arange(40), whole.mean.columns.get_indexer(TASKS_TEST[:40])
    np.testing.assert_allclose(own.mean, whole.mean.to_numpy()[cell])
    np.testing.assert_allclose(own.variance, whole.variance.to_numpy()[cell])
    expected = -0.5 * (np.log(2 * np.pi * own.variance) + (Y_TEST[:40] - own.mean) ** 2 / own.variance)
    np.testing.assert_allclose(own.log_density(Y_TEST[:40]), expected)
    assert np.abs((own.sample(300).mean(0) - own.mean) / np.sqrt(own.variance)).max() < 0.25


def test_tasks_that_share_their_inputs_are_fitted_as_a_table():
    x = np.linspace(0, 3, 20)
    table = pd.DataFrame({"a": np.sin(x), "b": 2 + np.cos(x), "c": 4.0}) + np.outer(np.sin(50 * x), [0.1, 0.1, 0])
    rows = table.assign(x=x).melt("x")
    wide, long = mogp.GPRN(1).fit(x, table), mogp.GPRN(1).fit(rows[["x"]], rows["value"], tasks=rows["variable"])
    np.testing.assert_allclose(long.predict(rows, tasks=rows["variable"]), wide.predict(x).melt()["value"], atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, Y, TASKS[1:]), "X has 980 rows and tasks has 979"),
        ((X, np.c_[Y, Y], TASKS), "give one value for each row"),
        ((X, np.where(TASKS == "t3", np.nan, Y), TASKS), "Task 't3' has no value"),
        ((X, Y, [None, *TASKS[1:]]), "tasks is empty in row 0"),
    ],
)
def test_bad_cells_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        mogp.GPRN().fit(*arguments[:2], tasks=arguments[2])


def test_an_unknown_task_is_named(models):
    with pytest.raises(ValueError, match="no task 'new'"):
        models[0].predict([0.5], tasks=["new"])


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=20))
def test_a_pivot_keeps_every_cell_in_its_place(pairs):
    x, tasks = np.array(pairs).T
    inputs, table = pivot(x[:, None] * 1.0, tasks, np.arange(len(x)) * 1.0)
    rows, columns = np.nonzero(~np.isnan(table))
    numbers = table[rows, columns].astype(int)
    assert sorted(numbers) == list(range(len(x)))
    np.testing.assert_array_equal([inputs[rows, 0], np.unique(tasks)[columns]], [x[numbers], tasks[numbers]])


def test_tasks_with_one_or_two_points_get_honest_intervals():
    order = pd.Series(TASKS).groupby(TASKS).cumcount().to_numpy()
    numbers, test_numbers = (np.char.lstrip(own, "t").astype(int) for own in (TASKS, TASKS_TEST))
    kept, asked = order < np.where(numbers < 30, 1 + numbers % 2, 14), test_numbers < 30
    model = mogp.GPRN(2, weights="constant").fit(X[kept], np.round(2 * Y[kept]) / 2, tasks=TASKS[kept])
    prediction = model.predict_distribution(X_TEST[asked], tasks=TASKS_TEST[asked])
    assert metrics.coverage(Y_TEST[asked], *prediction.interval()) > 0.85
    assert 0.02 < prediction.variance.min() < prediction.variance.max() < 10


def test_tasks_that_all_have_one_value_are_refused():
    with pytest.raises(ValueError, match="Every task has one value"):
        mogp.GPRN().fit(X, Y, tasks=np.arange(len(X)))


def test_tasks_are_scored_and_validated_in_long_form():
    numbers, held_out = (np.char.lstrip(own, "t").astype(int) for own in (TASKS, TASKS_TEST))
    model = mogp.GPRN(0).fit(X, Y, tasks=numbers, validation=(X_TEST, Y_TEST, held_out))
    assert model.output_names_ == list(range(70))
    prediction = model.predict_distribution(X_TEST, tasks=held_out)
    each = [r2_score(Y_TEST[held_out == k], prediction.mean[held_out == k]) for k in range(70)]
    assert model.score(X_TEST, Y_TEST, tasks=held_out) == pytest.approx(np.mean(each))
    assert model.history_["validation_coverage"].iloc[-1] == metrics.coverage(Y_TEST, *prediction.interval())
    assert model.history_["validation_smse"].iloc[-1] < 0.8
