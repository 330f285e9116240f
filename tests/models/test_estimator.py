import pickle
import random

import gpflow
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, cross_val_score
from small_problems import INDUCING, waves

import mogp

X, Y = waves()
Y[4:9, 1] = np.nan
SITES = pd.Index([f"site {n}" for n in range(len(X))], name="site")
X_FRAME = pd.DataFrame({"x": X[:, 0], "depth": np.cos(3 * X[:, 0])}, SITES)
Y_FRAME = pd.DataFrame(Y, SITES, ["Cd", "Ni", "Zn"])
a_few_examples = settings(max_examples=4, derandomize=True, deadline=None)


@pytest.fixture(scope="module", params=INDUCING)
def model(request):
    return mogp.GPRN(2, num_inducing=request.param).fit(X, Y)


@pytest.fixture(scope="module", params=INDUCING)
def labelled(request):
    return mogp.GPRN(2, num_inducing=request.param).fit(X_FRAME, Y_FRAME)


def test_a_clone_is_unfitted_and_refits_to_the_same_result(model):
    copy = clone(model)
    assert copy.get_params() == model.get_params()
    assert not hasattr(copy, "history_")
    np.testing.assert_array_equal(copy.fit(X, Y).predict(X), model.predict(X))


def test_a_model_that_has_predicted_can_be_pickled(model):
    expected = model.impute(X, Y).sample(2)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).impute(X, Y).sample(2), expected)


def test_a_users_kernel_is_optimised_in_a_copy():
    kernel = gpflow.kernels.Matern52(lengthscales=0.3) + gpflow.kernels.Linear()
    before = gpflow.utilities.read_values(kernel)
    model = mogp.GPRN(1, node_kernel=kernel, weight_kernel=kernel, mean_kernel=kernel).fit(X, Y)
    assert model.node_kernel is kernel
    assert gpflow.utilities.read_values(kernel) == before
    assert gpflow.utilities.read_values(clone(model).node_kernel) == before
    for component in model._fitted.posterior.components():
        assert component.kernel.hyperparameters()["kernels[0].lengthscales"] != pytest.approx(0.3)
    expected = model.predict(X)
    kernel.kernels[0].lengthscales.assign(9.0)
    np.testing.assert_array_equal(model.predict(X), expected)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), expected)


def global_state():
    return {
        "gpflow": gpflow.config.config(),
        "floatx": tf.keras.backend.floatx(),
        "eager functions": tf.config.functions_run_eagerly(),
        "jit": tf.config.optimizer.get_jit(),
        "threads": (
            tf.config.threading.get_intra_op_parallelism_threads(),
            tf.config.threading.get_inter_op_parallelism_threads(),
        ),
        "numpy behaviour": hasattr(tf.constant(1.0), "astype"),
        "tensorflow seed": tf.compat.v1.get_seed(None),
        "summary step": tf.summary.experimental.get_step(),
        "numpy errors": np.geterr(),
        "numpy random": pickle.dumps(np.random.get_state()),
        "python random": random.getstate(),
    }


def test_no_global_setting_or_argument_changes(tmp_path):
    before, inputs, outputs = global_state(), X.copy(), np.exp(Y)
    model = mogp.GPRN(1, node_kernel=gpflow.kernels.Matern32(), log_outputs=True).fit(inputs, outputs, log_dir=tmp_path)
    model.impute(inputs, outputs).sample(2)
    assert global_state() == before
    np.testing.assert_array_equal(inputs, X)
    np.testing.assert_array_equal(outputs, np.exp(Y))


def test_score_is_r_squared_over_the_observed_cells(model):
    weights, mean = np.linspace(1, 3, len(X)), model.predict(X)
    each = [r2_score(Y[s, i], mean[s, i], sample_weight=weights[s]) for i, s in enumerate(~np.isnan(Y.T))]
    assert model.score(X, Y, weights) == pytest.approx(np.mean(each))
    with pytest.raises(ValueError, match="sample_weight"):
        model.score(X, Y, weights[:5])


def test_scikit_learn_can_cross_validate_it():
    assert cross_val_score(mogp.GPRN(1), X, Y, cv=KFold(2, shuffle=True, random_state=0)).min() > 0.85


def test_a_fit_that_is_cut_short_says_so(model):
    with pytest.warns(ConvergenceWarning, match="max_sweeps"):
        short = clone(model).set_params(max_sweeps=1).fit(X, Y)
    assert not short.converged_
    assert "NOT converge" in short.summary()


def test_labels_in_give_labels_out(labelled):
    new = X_FRAME.iloc[[7, 2]]
    prediction = labelled.predict_distribution(new)
    cells = prediction.log_density(Y_FRAME.iloc[[7, 2]], joint=False)
    for result in (labelled.predict(new), prediction.variance, prediction.median, *prediction.interval(), cells):
        pd.testing.assert_index_equal(result.index, new.index)
        assert list(result) == ["Cd", "Ni", "Zn"]
    pd.testing.assert_index_equal(prediction.log_density(Y_FRAME.iloc[[7, 2]]).index, new.index)
    np.testing.assert_allclose(prediction.covariance("Zn")[:, 0, 0], prediction.variance["Zn"])
    assert (labelled.input_names_, labelled.output_names_) == (["x", "depth"], ["Cd", "Ni", "Zn"])


def test_columns_are_matched_by_name(labelled):
    shuffled = X_FRAME[["depth", "x"]].assign(note="ignored")
    pd.testing.assert_frame_equal(labelled.predict(shuffled), labelled.predict(X_FRAME))
    by_name = labelled.predict_distribution(shuffled, observed=Y_FRAME[["Zn", "Cd"]])
    by_position = labelled.predict_distribution(X_FRAME.to_numpy(), observed=Y * [1, np.nan, 1])
    np.testing.assert_allclose(by_name.mean, by_position.mean)


def test_a_series_gives_a_series():
    predicted = mogp.GPRN(1).fit(X_FRAME["x"], Y_FRAME["Cd"]).predict(X_FRAME["x"])
    pd.testing.assert_series_equal(predicted, Y_FRAME["Cd"], atol=0.35)


@a_few_examples
@given(exponents=st.lists(st.integers(-8, 8), min_size=4, max_size=4), shift=st.floats(-1e3, 1e3))
def test_units_do_not_matter(model, exponents, shift):
    x_unit, *y_units = 10.0 ** np.array(exponents)
    moved = clone(model).fit((X + shift) * x_unit, (Y - shift) * y_units)
    found, expected = moved.predict_distribution((X + shift) * x_unit), model.predict_distribution(X)
    np.testing.assert_allclose(found.mean / y_units + shift, expected.mean, atol=1e-3)
    np.testing.assert_allclose(found.variance / np.square(y_units), expected.variance, rtol=1e-2)
    assert moved.bound_ + (~np.isnan(Y)).sum(0) @ np.log(y_units) == pytest.approx(model.bound_, abs=0.05)


@a_few_examples
@given(order=st.permutations(range(3)))
def test_the_order_of_the_outputs_hardly_matters(model, order):
    found, expected = clone(model).fit(X, Y[:, order]).predict_distribution(X), model.predict_distribution(X)
    deviation = np.sqrt(expected.variance[:, order])
    np.testing.assert_allclose((found.mean - expected.mean[:, order]) / deviation, 0, atol=0.1)
    np.testing.assert_allclose(np.sqrt(found.variance), deviation, rtol=0.05)


@settings(a_few_examples, max_examples=15)
@given(rows=st.lists(st.integers(0, len(X) - 1), min_size=1, max_size=8))
def test_a_rows_prediction_does_not_depend_on_its_neighbours(model, rows):
    found, expected = model.impute(X[rows], Y[rows]), model.impute(X, Y)
    np.testing.assert_allclose(found.mean, expected.mean[rows], atol=1e-8)
    np.testing.assert_allclose(found.variance, expected.variance[rows], atol=1e-8)
