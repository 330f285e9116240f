"""The algebra of the exact regressions, against dense solves and finite differences."""

from dataclasses import replace

import gpflow
import numpy as np
import pytest
import scipy.optimize
import scipy.stats
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from mogp.inference.averaged.blocks import block_outputs
from mogp.inference.averaged.errors import error_loadings
from mogp.inference.averaged.metric import Columns, MetricEvidence
from mogp.inference.averaged.weights import stacking_weights
from mogp.kernels.viewed import InputView, ViewedKernel, rank_knots
from mogp.posteriors.eigenbasis import RATIOS, Eigenbasis

X = np.random.default_rng(0).normal(size=(23, 3)) * [1, 10, 100]
VIEW = InputView.standard(X)
KERNEL = ViewedKernel(VIEW, 0.3, "SquaredExponential", np.array([0.5, 1.0, 0.2]), 0.2, 3.0)


def test_the_kernel_equals_a_sum_of_gpflow_kernels():
    U, kernels, lengths = (X - X.mean(0)) / X.std(0), gpflow.kernels, 1 / KERNEL.metric
    reference = kernels.Constant() + kernels.Linear(0.1) + kernels.RBF(1, lengths) + kernels.Matern32(0.2, lengths / 3)
    np.testing.assert_allclose(KERNEL(X[:5], X), reference(U[:5], U), atol=1e-9)
    np.testing.assert_allclose(KERNEL.diagonal(X), reference(U, full_cov=False), atol=1e-9)


def test_the_kernel_on_ranks_is_a_product_over_inputs_for_arrays_and_tensors():
    table = np.exp(np.random.default_rng(1).normal(size=(640, 2)))
    view = InputView.standard(table)
    kernel = ViewedKernel(view, 0.0, "Matern12", np.array([1.0, 2.0]) / 32, knots=rank_knots(view(table)))
    ranks = scipy.stats.rankdata(table, axis=0) / 640
    expected = 1 + np.exp(-np.abs(ranks[:9, None] - ranks) @ [1.0, 2.0])
    np.testing.assert_allclose(kernel(table[:9], table), expected, atol=0.06)
    np.testing.assert_allclose(kernel(tf.constant(table[:9]), table), kernel(table[:9], table), atol=1e-7)


def test_only_inputs_that_span_decades_are_curved():
    U = np.random.default_rng(2).uniform(-5, 5, (200, 2))
    table = np.c_[U[:, 0], np.exp(U[:, 1]), U[:, 0] > 4.5, np.ones(200)]
    viewed = InputView.unskewed(table)(table)
    np.testing.assert_allclose(viewed[:, 0], scipy.stats.zscore(U[:, 0]), atol=1e-9)
    assert np.corrcoef(viewed[:, 1], U[:, 1])[0, 1] > 0.99
    assert np.isfinite(viewed).all()


@pytest.mark.parametrize("num_points", [23, 11, 2], ids=["exact", "Nyström", "fewer points than holes"])
def test_left_out_errors_holes_and_variances_equal_dense_refits(num_points):
    Y, ratios, points = np.random.default_rng(3).normal(size=(23, 2)), RATIOS[[17, 20]], X[:num_points]
    basis, new = Eigenbasis.of(KERNEL, X, points), X[:4] + 0.5

    def prior(A, B):
        return KERNEL(A, points) @ np.linalg.solve(KERNEL(points, points), KERNEL(points, B))

    def refit(column, kept, at):
        gain = np.linalg.solve(prior(X[kept], X[kept]) + ratios[column] * np.eye(kept.sum()), prior(X[kept], at))
        return Y[kept, column] @ gain, KERNEL.diagonal(at) - (gain * prior(X[kept], at)).sum(0)

    holes = np.outer(np.isin(np.arange(23), [2, 3, 15]), [False, True])
    errors, variances = basis.left_out_errors(Y, ratios), basis.left_out_variances(holes, ratios)
    for row in range(23):
        mean, variance = refit(0, np.arange(23) != row, X[[row]])
        np.testing.assert_allclose([errors[row, 0], variances[row, 0]], np.r_[Y[row, 0] - mean, variance], atol=1e-6)
    filled, (mean, variance) = basis.filled(np.where(holes, np.nan, Y), ratios), refit(1, ~holes[:, 1], X[holes[:, 1]])
    np.testing.assert_allclose([filled[holes], variances[holes]], [mean, variance], atol=1e-6)
    means = KERNEL(new, points) @ basis.coefficients(filled, ratios)
    np.testing.assert_allclose(means[:, 1], refit(1, ~holes[:, 1], new)[0], atol=1e-6)
    at_new_rows = basis.spectrum.variances(new, KERNEL(new, points), ratios)
    np.testing.assert_allclose(at_new_rows[:, 0], refit(0, ~holes[:, 0], new)[1], atol=1e-6)

    def deviance(ratio):
        covariance = prior(X, X) + ratio * np.eye(23)
        scale = Y[:, 0] @ np.linalg.solve(covariance, Y[:, 0]) / 23
        return -2 * scipy.stats.multivariate_normal(cov=scale * covariance).logpdf(Y[:, 0])

    assert np.diff(basis.deviances(Y)[[17, 20], 0]) == pytest.approx(deviance(ratios[1]) - deviance(ratios[0]))


@pytest.mark.parametrize("size", [7, 16], ids=["lengthscales", "sheared"])
def test_the_evidence_and_its_gradient(size):
    rng = np.random.default_rng(4)
    y = rng.normal(size=(23, 1))
    fit = MetricEvidence(Columns.of(VIEW, X, y), 0.4 * rng.normal(size=size))
    slope = scipy.optimize.approx_fprime(fit.parameters, lambda at: replace(fit, parameters=at).value, 1e-6)
    np.testing.assert_allclose(fit.gradient(), slope, atol=1e-4)
    covariance = fit.kernel(X, X) + np.exp(fit.parameters[0]) * np.eye(23)
    misfit = (y.T @ np.linalg.solve(covariance, y)).item()
    assert -2 * fit._log_likelihood == pytest.approx(23 * np.log(misfit) + np.linalg.slogdet(covariance)[1])


def test_optimism_brings_left_out_errors_close_to_those_at_new_rows():
    found = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        inputs = rng.random((440, 8))
        y = np.sin(3 * inputs[:, :4].sum(1, keepdims=True) ** 0.5 * inputs[:, 4:5]) + 0.1 * rng.normal(size=(440, 1))
        old, view = inputs[:40], InputView.standard(inputs[:40])
        fit = MetricEvidence.fitted(Columns.of(view, old, y[:40]))
        covariance = fit.kernel(old, old) + np.exp(fit.parameters[0]) * np.eye(40)
        actual = np.mean((fit.kernel(inputs[40:], old) @ np.linalg.solve(covariance, y[:40]) - y[40:]) ** 2)
        found.append(np.log(fit.left_out_squares().mean() / actual) + np.array([0, fit.optimism]))
    naive, corrected = np.mean(found, 0)
    assert naive < -0.3 and abs(corrected) < 0.5 * abs(naive)


@pytest.mark.parametrize("deviations", [(1.0, 1.0), (1.0, 2.0), (3.0, 1.0, 2.0)])
def test_independent_errors_are_weighed_by_their_precisions(deviations):
    errors = np.random.default_rng(0).normal(size=(len(deviations), 20000, 1)) * np.reshape(deviations, (-1, 1, 1))
    precisions = np.power(deviations, -2.0)
    np.testing.assert_allclose(stacking_weights(errors)[:, 0], precisions / precisions.sum(), atol=0.01)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(1, 6), st.integers(1, 30), st.integers(1, 4), st.integers(0, 99))
def test_weights_are_convex_whatever_the_errors(members, rows, columns, seed):
    rng = np.random.default_rng(seed)
    sizes = 10.0 ** rng.integers(-9, 4, (members, 1, columns)) * (rng.random((members, 1, columns)) < 0.8)
    weights = stacking_weights(rng.normal(size=(members, rows, columns)) * sizes)
    assert (weights >= 0).all()
    np.testing.assert_allclose(weights.sum(0), 1)


@pytest.mark.parametrize("missing", [0.0, 0.2])
def test_the_correlation_of_errors_is_recovered(missing):
    rng, truth = np.random.default_rng(6), np.array([[1, 0.9, -0.3], [0.9, 1, 0], [-0.3, 0, 1]])
    errors = rng.multivariate_normal(np.zeros(3), truth, 3000)
    loadings = error_loadings(np.where(rng.random(errors.shape) < missing, np.nan, errors))
    np.testing.assert_allclose(loadings.T @ loadings, truth, atol=0.07)


def test_few_patterns_of_gaps_are_kept_apart_and_many_light_ones_share_a_block():
    Y = np.ones((100, 8))
    Y[:50, 0] = Y[3:13, 1] = np.nan
    assert [outputs.tolist() for outputs in block_outputs(Y)] == [[2, 3, 4, 5, 6, 7], [1], [0]]
    Y[np.arange(8), np.arange(8)] = np.nan
    assert [outputs.tolist() for outputs in block_outputs(Y)] == [[1, 2, 3, 4, 5, 6, 7], [0]]
