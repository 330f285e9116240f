"""The order of rows and columns, and the units, change each model's predictions only as they should."""

from functools import cache

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from small_problems import waves

import mogp

x, Y = waves(24)
X = np.hstack([x, np.random.default_rng(1).random((24, 1))])
Y += 0.5 * X[:, 1:]
Y[4:7, 1] = np.nan
NEW = np.array([[0.7, 0.2], [2.9, 0.9], [4.1, 0.5], [5.5, 0.4]])
MODELS = {
    "auto": mogp.GPRN(weights="constant"),
    "structured": mogp.GPRN(1, weights="constant"),
    "inducing": mogp.GPRN(1, num_inducing=12),
    "independent": mogp.IndependentGP(shared_kernel=False),
    "slfm": mogp.SLFM(2),
    "lmc": mogp.LMC(1),
    "cmogp": mogp.CMOGP(2),
    "gp": mogp.GP("matern52"),
    "logged": mogp.IndependentGP(log_outputs=True),
}
seeded = settings(max_examples=2, derandomize=True, deadline=None, phases=[Phase.generate])


def outputs(name):
    return np.exp(Y) if name == "logged" else Y


@cache
def original(name):
    return clone(MODELS[name]).fit(X, outputs(name)).predict_distribution(NEW)


def assert_close(name, mean, variance, tolerance):
    """In standard deviations."""
    deviation = np.sqrt(original(name).variance)
    np.testing.assert_allclose((mean - original(name).mean) / deviation, 0, atol=tolerance)
    np.testing.assert_allclose(np.sqrt(variance), deviation, rtol=tolerance)


@pytest.mark.parametrize("name", MODELS)
@seeded
@given(seed=st.integers(0, 2**32))
def test_order_hardly_matters(name, seed):
    rows, inputs, columns = map(np.random.default_rng(seed).permutation, (len(X), X.shape[1], Y.shape[1]))
    model = clone(MODELS[name]).fit(X[rows][:, inputs], outputs(name)[rows][:, columns])
    found, back = model.predict_distribution(NEW[:, inputs]), np.argsort(columns)
    assert_close(name, found.mean[:, back], found.variance[:, back], 0.2 if name == "auto" else 0.1)


@pytest.mark.parametrize("name", [name for name in MODELS if name not in ("structured", "inducing")])
@seeded
@given(seed=st.integers(0, 2**32))
def test_units_and_origins_do_not_matter(name, seed):
    """test_estimator.py has this for a GPRN with given nodes."""
    rng = np.random.default_rng(seed)
    x_units, y_units = np.split(10.0 ** rng.uniform(-8, 8, 5), [2])
    x_origins, y_origins = np.split(rng.uniform(-1e3, 1e3, 5), [2])
    y_units = y_units[0] if name == "gp" else y_units  # its outputs share one kernel, in one unit
    y_origins *= name != "logged"
    model = clone(MODELS[name]).fit((X - x_origins) * x_units, (outputs(name) - y_origins) * y_units)
    found = model.predict_distribution((NEW - x_origins) * x_units)
    assert_close(name, found.mean / y_units + y_origins, found.variance / y_units**2, 0.05 if name == "auto" else 0.01)
