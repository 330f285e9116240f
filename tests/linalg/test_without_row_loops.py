"""What stands in for the operations that a GPU would do row by row, against SciPy and NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import sqrtm
from scipy.ndimage import uniform_filter1d

from mogp.linalg.banded import banded_solver
from mogp.linalg.batched import conjugate_gradients, row_roots, symmetric_inverse_root
from mogp.linalg.signals import moving_mean

quickly = settings(max_examples=20, deadline=None, derandomize=True)
either = st.sampled_from([np.asarray, tf.constant])


@quickly
@given(st.integers(1, 90), st.integers(0, 4), either)
def test_a_band_matrix_is_solved_as_a_dense_one(size, width, placed):
    rng, width = np.random.default_rng(size), min(width, size - 1)
    root = np.triu(np.tril(rng.normal(size=(size, size))), -width) + 4 * np.eye(size)
    A, right = root @ root.T, rng.normal(size=(3, size))
    solve, log_determinant = banded_solver(
        placed([np.pad(A.diagonal(k), (0, k)) for k in range(width + 1)] + np.zeros(1))
    )
    np.testing.assert_allclose(solve(placed(right)), np.linalg.solve(A, right.T).T, atol=1e-10)
    assert log_determinant == pytest.approx(np.linalg.slogdet(A)[1])


@quickly
@given(st.integers(1, 6), st.integers(0, 7), either)
def test_roots_give_back_covariances_of_any_rank_and_units(size, rank, placed):
    rng = np.random.default_rng(size + rank)
    factors = rng.normal(size=(30, size, rank)) * 10.0 ** rng.uniform(-6, 6, (30, size, 1))
    A = factors @ factors.swapaxes(1, 2)
    roots, deviations = np.asarray(row_roots(placed(A))), np.linalg.norm(factors, axis=2) + 1e-100
    assert np.abs((roots.swapaxes(1, 2) @ roots - A) / deviations[:, None] / deviations[..., None]).max() < 1e-7


def test_a_root_of_an_indefinite_matrix_keeps_its_variances():
    (root,) = row_roots(np.array([[[1e-30, 1e-10], [1e-10, 1.0]]]))
    np.testing.assert_allclose(np.diag(root.T @ root), [1e-30, 1.0])


@quickly
@given(st.integers(1, 12), st.floats(0, 4), either)
def test_the_inverse_root_is_scipys(size, decades, placed):
    axes = np.linalg.qr(np.random.default_rng(size).normal(size=(4, size, size)))[0]
    A = axes * np.geomspace(0.03, 10**decades, size) @ axes.swapaxes(1, 2)
    expected = [np.linalg.inv(sqrtm(matrix)) for matrix in A]
    np.testing.assert_allclose(symmetric_inverse_root(placed(A), 0.03), expected, atol=1e-7)


@quickly
@given(st.integers(1, 20), st.integers(1, 40), st.sampled_from(["constant", "wrap", "reflect"]))
def test_a_tensors_moving_mean_is_scipys(size, window, mode):
    A = np.random.default_rng(size).normal(size=(size, 2))
    expected = uniform_filter1d(A, window, 0, mode=mode)
    np.testing.assert_allclose(moving_mean(tf.constant(A), window, mode), expected, atol=1e-12)


def test_with_a_tolerance_for_each_row_a_solution_does_not_depend_on_the_others():
    rng = np.random.default_rng(0)
    root, right = rng.normal(size=(30, 60)), rng.normal(size=(2, 30)) * [[1.0], [1e3]]

    def solved(b):
        return conjugate_gradients(lambda x: x @ root @ root.T, lambda r: r / 60, b, np.array([1e-4]))

    np.testing.assert_allclose(solved(right)[:1], solved(right[:1]), atol=1e-12)
    np.testing.assert_allclose(solved(right), np.linalg.solve(root @ root.T, right.T).T, atol=0.01)
