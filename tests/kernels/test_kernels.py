import gpflow
import numpy as np
import pytest
import tensorflow_probability as tfp
from small_problems import assert_traces, waves

import mogp
from mogp.kernels.convolved import Convolved, stack_classes
from mogp.kernels.gpflow_kernel import GPflowKernel
from mogp.kernels.stationary import FAMILIES, Stationary
from mogp.kernels.tied import with_few_lengthscales
from mogp.kernels.two_scale import TwoScale

rng = np.random.default_rng(0)
A, B = rng.normal(size=(7, 3)) * [1, 10, 0.1], rng.normal(size=(4, 3)) * [1, 10, 0.1]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_default_kernels_equal_gpflows(family):
    kernel = Stationary.for_inputs(A, family).at(np.array([0.3, -0.2, 0.8]))
    reference = getattr(gpflow.kernels, family)(lengthscales=A.std(0) * np.exp([0.3, -0.2, 0.8]))
    np.testing.assert_allclose(kernel.matrix(A, B)[0], reference(A, B), atol=1e-12)
    # GPflow's distance from a point to itself is the root of a rounding error.
    np.testing.assert_allclose(kernel.matrix(A)[0], reference(A), atol=1e-7)
    np.testing.assert_allclose(kernel.diagonal(A)[0], reference(A, full_cov=False))
    np.testing.assert_allclose(kernel.to_gpflow(2.5)(A, B), 2.5 * reference(A, B), atol=1e-12)


@pytest.mark.parametrize("lengthscale", [1e-2, 1e-5])
def test_inputs_that_span_many_lengthscales_keep_their_precision(lengthscale):
    """Bursts of rows, within which the matrix is nearly singular."""
    X = np.random.default_rng(1).random((200, 2))
    X[:, 0] = X[:, 0] * lengthscale + np.arange(200) % 4
    kernel = Stationary("SquaredExponential", X.mean(0), np.ones(2), np.log([lengthscale, 1.0]))
    expected = np.exp(-0.5 * np.square((X[:, None] - X) / [lengthscale, 1.0]).sum(2))
    for K, _ in (kernel.matrix(X), kernel.matrix(X)):
        np.testing.assert_allclose(K, expected, atol=1e-10)
        assert np.linalg.eigvalsh(K)[0] > -1e-13


@pytest.mark.parametrize("spreads", [1.0, 0.01])
@pytest.mark.parametrize("family", FAMILIES)
def test_traced_default_kernels_are_the_same_and_their_gradients_right_even_at_zero_distance(family, spreads):
    kernel = Stationary.for_inputs(A, family).stretched(spreads)
    assert_traces(TwoScale.around(kernel), np.vstack([A, B, B * (1 + spreads)]), B, step=1e-6 * spreads)


@pytest.mark.parametrize("has_two_scales", [False, True])
def test_a_tied_kernel_moves_its_longer_lengthscales_together_and_has_the_right_derivatives(has_two_scales):
    single = Stationary.for_inputs(A, "Matern32").at(np.array([0.3, -0.2, 0.8]))
    untied = TwoScale.around(single) if has_two_scales else single
    tied = with_few_lengthscales(untied, 1)
    np.testing.assert_array_equal(tied.matrix(A, B)[0], untied.matrix(A, B)[0])
    moved = tied.at(tied.parameters + np.arange(len(tied.parameters)))
    shifts = [0, 2, 1, 2, 4, 3, 4] if has_two_scales else [1, 0, 1]
    np.testing.assert_allclose(moved.kernel.parameters - untied.parameters, shifts, atol=1e-12)
    np.testing.assert_allclose(moved.to_gpflow(1.0)(A, B), moved.matrix(A, B)[0], atol=1e-10)
    nudged = [[tied.at(tied.parameters + h) for h in (step, -step)] for step in 1e-6 * np.eye(len(tied.parameters))]
    slopes = np.array([up.matrix(A, B)[0] - down.matrix(A, B)[0] for up, down in nudged]) / 2e-6
    derivatives, weights = tied.matrix(A, B)[1], A @ B.T
    np.testing.assert_allclose(derivatives(weights), (slopes * weights).sum((1, 2)), rtol=1e-5)
    np.testing.assert_allclose(derivatives.pushforward(B), (slopes @ B).swapaxes(0, 1), atol=1e-6)
    by_prior = [(up.log_prior()[0] - down.log_prior()[0]) / 2e-6 for up, down in nudged]
    np.testing.assert_allclose(tied.log_prior()[1], by_prior, atol=1e-6)


def test_the_convolved_kernel_traces():
    latent = Stationary.for_inputs(A, "SquaredExponential")
    kernel = Convolved(latent, A.mean(0), 3, np.array([-1.0, 0.2]))
    assert_traces(kernel, stack_classes(np.vstack([A, B]), 2), stack_classes(B, 2), columns=range(3))


def test_centring_leaves_a_kernel_that_depends_on_the_origin_unchanged():
    reference = gpflow.kernels.Linear(active_dims=[0, 2]) * gpflow.kernels.Matern32() + gpflow.kernels.Constant()
    kernel = GPflowKernel.for_inputs(A + 5, reference, "kernel")
    np.testing.assert_allclose(kernel.matrix(A + 5, B + 5)[0], reference(A + 5, B + 5), rtol=1e-10)
    np.testing.assert_allclose(kernel.diagonal(A + 5)[0], reference(A + 5, full_cov=False), rtol=1e-10)


def test_gpflow_kernels_keep_their_precision_on_unix_time():
    seconds = np.arange(8.0)[:, None]
    reference = gpflow.kernels.Matern52(lengthscales=3.0) + gpflow.kernels.Periodic(gpflow.kernels.RBF(), 5.0)
    kernel = GPflowKernel.for_inputs(seconds + 1.7e9, reference, "kernel")
    np.testing.assert_allclose(kernel.matrix(seconds + 1.7e9)[0], reference(seconds), atol=1e-10)


def test_stretching_moves_only_free_lengthscales_of_the_inputs():
    fixed = gpflow.kernels.Matern12(lengthscales=0.7)
    gpflow.set_trainable(fixed.lengthscales, False)
    whole = gpflow.kernels.Matern32(active_dims=[1]) + gpflow.kernels.Periodic(gpflow.kernels.RBF(1.0, 0.4)) + fixed
    free, periodic, fixed = GPflowKernel.for_inputs(A, whole, "kernel").stretched(0.5).fitted().kernels
    found = [part.lengthscales.numpy() for part in (free, periodic.base_kernel, fixed)]
    np.testing.assert_allclose(found, [0.5 * A[:, 1].std(), 0.4, 0.7])


def test_a_periodic_kernel_in_the_users_units_extrapolates():
    X, Y = waves(60)
    days = 100 * X
    kernel = gpflow.kernels.Periodic(gpflow.kernels.SquaredExponential(), period=200 * np.pi)
    gpflow.set_trainable(kernel.period, False)
    model = mogp.GPRN(0, mean_kernel=kernel).fit(days, Y)
    np.testing.assert_allclose(model.predict(days + 3 * 200 * np.pi), waves(60, noise=0)[1], atol=0.15)


def single_precision_prior():
    kernel = gpflow.kernels.Matern32()
    kernel.variance.prior = tfp.distributions.Gamma(2.0, 2.0)
    return kernel


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: 3, "node_kernel is a int"),
        (lambda: "rbf", "needs one of the kernels se, "),
        (lambda: gpflow.kernels.SharedIndependent(gpflow.kernels.RBF(), 2), "single-output"),
        (lambda: gpflow.kernels.RBF(active_dims=[4]), "node_kernel cannot be evaluated on inputs with 1 columns"),
        (lambda: gpflow.kernels.RBF(lengthscales=[1.0, 2.0]), "node_kernel cannot be evaluated"),
        (lambda: [gpflow.kernels.RBF()] * 3, "lists 3 kernels"),
        (single_precision_prior, r"prior on node_kernel\.variance is not float64"),
    ],
)
def test_an_unusable_kernel_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        mogp.GPRN(2, node_kernel=make()).fit(*waves())
