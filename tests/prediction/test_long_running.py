"""What a service needs: no growth in memory, no tracing at new batch sizes, and predictions from several threads."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import gpflow
import numpy as np
import pytest
import tensorflow as tf
from saved_models import MODEL_FILES, table

import mogp

KINDS = ["auto", "inducing", "sampled", "independent", "cmogp", "large/wide", "selection/exact", "selection/average"]
X = np.linspace(0, 1, 9)


def load(name):
    return mogp.load(MODEL_FILES / "format-1" / f"{name}.mogp")


def ask(model, count):
    prediction = model.predict_distribution(X[:count])
    return np.stack([prediction.mean, prediction.variance, prediction.sample(1, seed=count)[0]])


def test_fits_leave_nothing_behind():
    def objects_after_fits(num_rows):
        for model in (mogp.GPRN(1, node_kernel="se", tolerance=0.1), mogp.SLFM(1, tolerance=0.1), mogp.GP("se")):
            ask(model.fit(*(np.asarray(part)[:num_rows] for part in table())), num_rows - 10)
        gc.collect()
        return len(gc.get_objects())

    _, before, _, after = map(objects_after_fits, range(13, 17))
    assert after - before < 50  # one model kept would be hundreds, and one traced function thousands


def test_tensorflow_forgets_the_numbers_of_a_fit():
    number = float(np.sqrt(0.123))
    free = sys.getrefcount(number)
    tf.constant(number, tf.float64)
    assert sys.getrefcount(number) == free + 1
    mogp.IndependentGP(tolerance=0.1).fit(*table())
    assert sys.getrefcount(number) == free


@pytest.mark.parametrize("name", KINDS)
def test_no_graph_is_built_to_predict(name, monkeypatch):
    model = load(name)
    monkeypatch.setattr(tf.Graph, "__init__", lambda *_: pytest.fail("A function was traced."))
    assert [len(ask(model, count)[0]) for count in (2, 9)] == [2, 9]
    with pytest.raises(pytest.fail.Exception):
        tf.function(lambda: 0)()


@pytest.fixture
def frequent_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


@pytest.mark.parametrize("name", KINDS)
def test_threads_get_what_one_would(name, frequent_switches):
    shared, alone, counts = load(name), load(name), [3, 9, 4, 7]
    with ThreadPoolExecutor(len(counts)) as pool:
        for count, found in zip(counts, pool.map(lambda count: ask(shared, count), counts), strict=True):
            np.testing.assert_allclose(found, ask(alone, count), rtol=1e-9)


def test_threads_may_share_a_kernel_that_gpflow_computes(frequent_switches):
    class Own(gpflow.kernels.Matern32):
        pass

    model = mogp.GPRN(2, node_kernel=Own(), tolerance=0.01).fit(*table())
    expected = model.predict_distribution(X).covariance()
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: model.predict_distribution(X).covariance(), range(16)):
            np.testing.assert_allclose(found, expected, rtol=1e-9)
