"""The memory check counts the bases that patterns of gaps need."""

import numpy as np
import pytest

import mogp
from mogp.models import memory

RNG = np.random.default_rng(0)
X = RNG.random(200)
COMPLETE = np.sin(40 * X[:, None] + RNG.normal(size=40)) + RNG.normal(0, 0.02, (200, 40))
SPARSE = np.where(RNG.random(COMPLETE.shape) < 0.8, np.nan, COMPLETE)


def set_free(monkeypatch, free):
    monkeypatch.setattr(memory, "free_memory", lambda: free)


def num_features(model):
    return model._fitted.posterior.weights.means.shape[1]


def test_the_estimate_holds_the_bases_that_a_fit_keeps():
    model = mogp.GPRN(0, num_inducing=30).fit(X, SPARSE)
    added = model.estimate_memory(200, 40, num_patterns=40) - model.estimate_memory(200, 40)
    assert 3 < added / model._fitted.posterior.weights.eigenvectors.nbytes < 12


def test_a_table_whose_gaps_make_it_too_large_is_refused_with_a_setting_that_fits(monkeypatch):
    model = mogp.GPRN(0, num_inducing=60)
    set_free(monkeypatch, 2 * model.estimate_memory(200, 40))
    model.fit(X, COMPLETE)
    with pytest.raises(MemoryError, match=r"Set num_inducing=\d+") as refusal:
        model.fit(X, SPARSE)
    count = int(str(refusal.value).rpartition("=")[2].rstrip("."))
    assert num_features(model.set_params(num_inducing=count).fit(X, SPARSE)) <= count + 1


def test_free_memory_never_changes_the_model(monkeypatch):
    model = mogp.GPRN(0)
    expected = model.fit(X, SPARSE).predict(X)
    set_free(monkeypatch, model.estimate_memory(200, 40, num_patterns=40))
    np.testing.assert_array_equal(model.fit(X, SPARSE).predict(X), expected)
