"""The estimate of a fit's memory against what it takes, and the refusal of fits that would not fit."""

import tracemalloc

import numpy as np
import pytest

import mogp
from mogp.inference.sparse import memory as sweep_memory
from mogp.models import memory

RNG = np.random.default_rng(0)
X = RNG.random(200)
COMPLETE = np.sin(40 * X[:, None] + RNG.normal(size=40)) + RNG.normal(0, 0.02, (200, 40))
SPARSE = np.where(RNG.random(COMPLETE.shape) < 0.8, np.nan, COMPLETE)


def set_free(monkeypatch, free):
    for module in (memory, sweep_memory):
        monkeypatch.setattr(module, "free_memory", lambda: free)


def num_features(model):
    return model._fitted.posterior.weights.means.shape[1]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("num_rows", "num_outputs", "missing", "num_patterns"),
    [(8000, 1, 0, 1), (100, 4000, 0, 1), (1000, 1000, 0.3, 2), (500, 200, 0.9, 200)],
    ids=["tall", "wide", "scattered gaps", "mostly empty"],
)
def test_the_peak_is_near_the_estimate(num_rows, num_outputs, missing, num_patterns):
    """On NumPy, whose allocations can be traced. The estimate leaves room for what the allocator wastes."""
    inputs, outputs, *_ = mogp.datasets.simulate(num_rows, 1, num_outputs, num_latents=1)
    outputs[np.random.default_rng(0).random(outputs.shape) < missing] = np.nan
    model = mogp.GPRN(1, num_inducing=60, max_sweeps=2, solver={"backend": "numpy"})
    tracemalloc.start()
    try:
        model.fit(inputs, outputs)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 0.25 < peak / model.estimate_memory(num_rows, num_outputs, num_patterns) < 1.2


def test_the_least_that_a_default_fit_is_checked_for_holds_its_exact_regressions(monkeypatch):
    set_free(monkeypatch, 120e6)  # such a fit was traced at 167 MB, and the network's least is under 80
    with pytest.raises(MemoryError, match="This fit needs about"):
        mogp.GPRN().fit(*mogp.datasets.simulate(300, 1, 2000)[:2])


def test_a_fit_whose_data_call_for_more_points_than_there_is_room_for_is_refused(monkeypatch):
    x = np.random.default_rng(0).random(20_000)
    set_free(monkeypatch, 200e6)
    mogp.GPRN(0).fit(x, np.sin(6 * x) + 0.1 * np.cos(np.arange(len(x)) ** 2))
    with pytest.raises(MemoryError, match=r"\d+ inducing points that this table calls for .* Set num_inducing"):
        mogp.GPRN(0, solver="sparse").fit(x, np.sin(600 * x) + 0.1 * np.cos(np.arange(len(x)) ** 2))


def test_the_estimate_holds_the_bases_that_a_fit_keeps():
    model = mogp.GPRN(0, num_inducing=30).fit(X, SPARSE)
    added = model.estimate_memory(200, 40, num_patterns=40) - model.estimate_memory(200, 40)
    assert 3 < added / model._fitted.posterior.weights.eigenvectors.nbytes < 12


def test_a_table_whose_gaps_make_it_too_large_is_refused_with_a_setting_that_fits(monkeypatch):
    model = mogp.GPRN(0, num_inducing=60)
    set_free(monkeypatch, 1.1 * model.estimate_memory(200, 40))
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
