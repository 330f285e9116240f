"""The algebra gives the same numbers on arrays as on tensors, and nearly the same with single-precision products."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from small_problems import first_sweep, standard_table
from threadpoolctl import threadpool_info

import mogp
from mogp.linalg import blocks, ops
from mogp.linalg.backend import NUMPY, TENSORFLOW
from mogp.linalg.batched import inverse, tensor

quickly = settings(max_examples=25, deadline=None, derandomize=True)


@pytest.mark.parametrize("published", [False, True])
@pytest.mark.parametrize("joint", [False, True])
@pytest.mark.parametrize("gaps", [False, True])
def test_a_sweep_on_the_host_equals_one_on_tensors(published, joint, gaps):
    host, device = (first_sweep(*standard_table(gaps), published, joint, backend=own) for own in (NUMPY, TENSORFLOW))
    assert isinstance(host.moments.mean, np.ndarray) and tf.is_tensor(device.moments.mean)
    assert host.terms() == pytest.approx(device.terms(), rel=1e-9)
    for name in ("weights", "nodes"):
        np.testing.assert_allclose(getattr(host, name).slope, getattr(device, name).slope, rtol=1e-6, atol=1e-8)
    np.testing.assert_allclose(host.moments.covariance, device.moments.covariance, atol=1e-10)


@quickly
@given(st.sampled_from([1, 2, 5, 8, 9, 41]), st.integers(0, 100))
def test_batches_are_inverted_as_numpy_does_and_indefinite_ones_give_nan(size, seed):
    roots = np.random.default_rng(seed).normal(size=(3, size, size + 2))
    A = roots @ roots.swapaxes(1, 2) * np.array([1, 1, -1])[:, None, None]
    inverses, log_determinants = inverse(A)
    np.testing.assert_allclose(inverses[:2], np.linalg.inv(A[:2]), rtol=1e-7, atol=1e-10)
    np.testing.assert_allclose(log_determinants[:2], np.linalg.slogdet(A[:2])[1], atol=1e-9)
    assert np.isnan(log_determinants[2]) and np.isnan(inverses[2]).any()


@quickly
@given(st.lists(st.integers(1, 4), min_size=1, max_size=4), st.sampled_from([np.asarray, tensor]))
def test_the_gram_matrix_equals_a_sum_over_rows(sizes, placed):
    rng = np.random.default_rng(len(sizes))
    own, roots = [rng.normal(size=(6, size)) for size in sizes], rng.normal(size=(6, len(sizes), 5))
    S, owners = roots @ roots.swapaxes(1, 2), np.repeat(np.arange(len(sizes)), sizes)
    expected = sum(np.outer(row, row) * s[np.ix_(owners, owners)] for row, s in zip(np.hstack(own), S, strict=True))
    np.testing.assert_allclose(blocks.gram([placed(block) for block in own], placed(S)), expected, atol=1e-10)


def test_blas_gets_its_threads_back_after_overlapping_work():
    def threads(_=None):
        return {own["num_threads"] for own in threadpool_info() if own["user_api"] == "blas"}

    with ThreadPoolExecutor(4) as pool:
        before = threads()
        assert {1} in list(pool.map(ops.host_work()(threads), range(8)))
        assert threads() == before


@pytest.mark.parametrize("noise", [0.3, 1e-4], ids=["noisy", "nearly noise-free"])
@pytest.mark.parametrize("backend", ["numpy", "tensorflow"])
def test_single_precision_predicts_as_double_does(noise, backend):
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (200, 2))
    Y = np.sin(X @ rng.normal(size=(2, 2))) @ rng.normal(size=(2, 40)) + noise * rng.normal(size=(200, 40))
    auto = mogp.GPRN(2, precision="float32", solver={"backend": backend}).fit(X[:170], Y[:170])
    # Without noise, the last bit of an input moves a fit by a tenth of a deviation, and so does the other backend.
    double = mogp.GPRN(2, precision="float64", solver={"backend": "numpy" if noise > 0.1 else backend})
    double.fit(X[:170], Y[:170])
    ours, exact = (model.predict_distribution(X[170:]) for model in (auto, double))
    assert np.abs((ours.mean - exact.mean) / np.sqrt(exact.variance)).max() < 0.01
    np.testing.assert_allclose(ours.variance, exact.variance, rtol=0.01)
    assert auto.bound_ == pytest.approx(double.bound_, abs=0.1 * double.tolerance * Y[:170].size)
