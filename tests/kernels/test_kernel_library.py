"""The kernels of `mogp.kernels`, and the closed forms that stand in for GPflow's."""

import pickle
from functools import cache

import gpflow
import numpy as np
import pandas as pd
import pytest
import tensorflow_probability as tfp
from scipy.special import erf
from small_problems import assert_traces

import mogp
from mogp import kernels as k
from mogp.io.kernels import build_kernel, describe_kernel
from mogp.kernels.gpflow_kernel import GPflowKernel

rng = np.random.default_rng(0)
A, B = rng.normal(size=(7, 3)) + 1, rng.normal(size=(4, 3))
SCALES = [0.7, 1.3, 2.1]


def tied():
    shared = k.Matern32(1.5, 0.8, active_dims=[0])
    shared.lengthscales = gpflow.Parameter(0.8, transform=tfp.bijectors.Sigmoid(np.float64(0.1), np.float64(3)))
    shared.variance = gpflow.Parameter(1.5, transform=gpflow.utilities.positive(lower=0.2))
    return shared + k.Periodic(shared, 1.7)


KERNELS = {
    "se": lambda: k.SquaredExponential(1.5, SCALES),
    "rough": lambda: k.Matern12(0.5, 1.2) + k.Exponential(2.0, SCALES[:2], active_dims=[2, 0]),
    "product": lambda: k.Matern32(1.2, SCALES) * k.Matern52(0.7, 2.0) * (k.Constant(0.3) + k.Linear(SCALES)),
    "rq": lambda: k.RationalQuadratic(1.4, SCALES, 0.6) + k.White(0.2),
    "periodic": lambda: k.Periodic(k.SquaredExponential(1.3, SCALES), [1.1, 2.0, 3.0]),
    "tied": tied,
    "fa": lambda: k.FactorAnalysis(A[:3, :2], SCALES, 1.7),
    "wide": lambda: k.FactorAnalysis.of_rank(5, 3, lengthscales=2.0),
    "nn": lambda: k.NeuralNetwork(1.2, SCALES, 0.4, origin=0.5) + k.Trend(0.3, [1.0, 2.0, 3.0]),
    "anova": lambda: k.FunctionalANOVA(3, 2, SCALES, [1.0, 0.5, 0.2], [0.1, 0.2, 0.3]),
    "additive": lambda: k.FunctionalANOVA(2, 1, active_dims=[0, 2]),
    "warped": lambda: k.Warped(k.Matern52(active_dims=[1]), [[-1, 0.5], [0, 1.5]], [0.5, 2, 1], active_dims=[2, 0]),
    "taped": lambda: gpflow.kernels.ArcCosine(2) * k.Warped.spanning(k.Matern32() + k.Linear(), A, 2),
    "change": lambda: k.ChangePoints([k.Matern32(), k.Linear(), k.Constant(0.5)], [1.2, 0.1], [2.0, 3.0]),
}
each_kernel = pytest.mark.parametrize("name", KERNELS)


@cache
def case(name):
    a, b = (A[:, :1], B[:, :1]) if name == "change" else (A, B)
    kernel = GPflowKernel.for_inputs(a, KERNELS[name](), "kernel")
    return kernel.at(kernel.parameters + 0.2 * np.sin(np.arange(len(kernel.parameters)))), a, b


@each_kernel
def test_closed_forms_equal_gpflows_values_and_survive_saving(name):
    kernel, a, b = case(name)
    reference = build_kernel(describe_kernel(kernel.fitted()))
    np.testing.assert_allclose(kernel.matrix(a, b)[0], reference(a, b), atol=1e-12)
    np.testing.assert_allclose(kernel.matrix(a)[0], reference(a), atol=2e-7)  # GPflow's root of a rounding error
    np.testing.assert_allclose(kernel.diagonal(a)[0], reference(a, full_cov=False), atol=1e-12)


@each_kernel
def test_pullbacks_match_finite_differences(name):
    kernel, a, b = case(name)
    for evaluate in (lambda own: own.matrix(a, b), lambda own: own.matrix(a), lambda own: own.diagonal(a)):
        values, pullback = evaluate(kernel)
        weights, direction = rng.normal(size=values.shape), 1e-6 * rng.normal(size=len(kernel.parameters))
        up, down = (evaluate(kernel.at(kernel.parameters + step))[0] for step in (direction, -direction))
        np.testing.assert_allclose(pullback(weights) @ direction, np.sum(weights * (up - down)) / 2, 1e-5, 1e-13)


@each_kernel
def test_traced_values_are_the_same_and_their_gradients_right_even_at_zero_distance(name):
    kernel, a, b = case(name)
    assert_traces(kernel, np.vstack([a, b[:2]]), b)


def test_a_moved_kernel_can_be_pickled():
    kernel, a, _ = case("fa")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(kernel)).matrix(a)[0], kernel.matrix(a)[0])


def test_the_neural_network_kernel_is_the_covariance_of_a_wide_random_network():
    weights = np.random.default_rng(1).normal(size=(4, 400_000)) * np.sqrt([0.4, *SCALES])[:, None]
    units = erf(np.column_stack([np.ones(len(A)), A]) @ weights)
    np.testing.assert_allclose(k.NeuralNetwork(2 / np.pi, SCALES, 0.4)(A), units @ units.T / 400_000, atol=4e-3)


def test_factor_analysis_and_anova_follow_their_formulas():
    differences, kernel = A[:, None] - B, KERNELS["fa"]()
    metric = A[:3, :2] @ A[:3, :2].T + np.diag(np.power(SCALES, -2.0))
    np.testing.assert_allclose(kernel.metric(), metric)
    expected = 1.7 * np.exp(-0.5 * np.einsum("nmi,ij,nmj->nm", differences, metric, differences))
    np.testing.assert_allclose(kernel(A, B), expected, atol=1e-12)
    x, y, z = np.exp(-0.5 * np.square(differences / SCALES)).transpose(2, 0, 1)
    np.testing.assert_allclose(
        KERNELS["anova"]()(A, B), x + 0.5 * y + 0.2 * z + 0.1 * x * y + 0.2 * x * z + 0.3 * y * z
    )


def test_a_warp_starts_as_the_identity_and_has_its_rates_as_slopes():
    np.testing.assert_allclose(k.Warped.spanning(k.Matern32(), A).warp(B), B)
    warped = k.Warped(k.Matern32(), [[0.0, 1.0]], [0.5, 2.0, 3.0]).warp([[-9.0], [-8.0], [9.0], [10.0]]).numpy()
    np.testing.assert_allclose(np.diff(warped[:, 0])[[0, 2]], [0.5, 3.0])


def test_change_points_keep_their_precision_and_their_step_size_on_unix_time():
    def kernel(start):
        return k.ChangePoints([k.Matern52(lengthscales=3.0), k.SquaredExponential(lengthscales=2.0)], [start + 3.5])

    seconds = np.arange(8.0)[:, None]
    wrapped = GPflowKernel.for_inputs(seconds + 1.7e9, kernel(1.7e9), "kernel")
    np.testing.assert_allclose(wrapped.matrix(seconds + 1.7e9)[0], kernel(0.0)(seconds), atol=1e-6)
    moved = wrapped.at(wrapped.parameters + 1).hyperparameters()["locations"]
    np.testing.assert_allclose(moved - 1.7e9, 3.5 + seconds.std(), atol=1e-5)


def test_prior_samples_have_the_kernels_covariance():
    kernel, X = k.SquaredExponential(2.0, 3.0), np.linspace(0, 5, 30)[:, None]  # singular to rounding
    samples = k.sample_prior(kernel, X, 20_000, seed=1)
    np.testing.assert_allclose(samples.T @ samples / 20_000, kernel(X), atol=0.06)


def test_alignment_is_one_for_the_ideal_kernel_and_follows_its_formula():
    signs = np.array([1.0, -1, 1, 1, -1, -1, 1])
    assert k.alignment(k.Linear(), signs, np.where(signs > 0, "yes", "no")) == pytest.approx(1)
    K = k.Matern32()(A).numpy()
    assert k.alignment(k.Matern32(), A, signs) == pytest.approx(signs @ K @ signs / 7 / np.sqrt(np.sum(K**2)))


@pytest.mark.parametrize(
    "make",
    [
        lambda: mogp.GPRN(1, node_kernel="fa + nn", weight_kernel="anova"),
        lambda: mogp.IndependentGP("warp(se, knots=2)"),
        lambda: mogp.LMC([1, 1], kernels=["anova(order=1)", "nn"]),
        lambda: mogp.CMOGP(1, kernel="se"),
    ],
)
def test_the_multi_output_models_fit_and_save_them(make, tmp_path):
    X = np.random.default_rng(2).uniform(-2, 2, (60, 2))
    Y = np.outer(np.sin(X[:, 0]) + 0.3 * X[:, 1], [1.0, -2.0, 0.5]) + np.random.default_rng(3).normal(0, 0.05, (60, 3))
    model = make().set_params(tolerance=0.02).fit(X[:45], Y[:45])
    assert model.score(X[45:], Y[45:]) > 0.9
    model.save(tmp_path / "fit.mogp")
    np.testing.assert_allclose(mogp.load(tmp_path / "fit.mogp").predict(X), model.predict(X), rtol=1e-7, atol=1e-9)


def test_the_network_kernel_stays_finite_far_from_its_origin():
    far, kernel = 1e9 * np.random.default_rng(0).random((50, 2)), k.NeuralNetwork()
    unit = far / np.linalg.norm(far, axis=1, keepdims=True)
    np.testing.assert_allclose(kernel(far), np.arcsin(np.minimum(unit @ unit.T, 1)), atol=1e-6)
    np.testing.assert_allclose(kernel(far, full_cov=False), np.pi / 2, atol=1e-6)


def test_a_warp_spans_dates_in_seconds():
    dates = pd.DataFrame({"date": pd.to_datetime(["1970-01-01", "1970-01-04"])})
    np.testing.assert_allclose(k.Warped.spanning(k.Matern32(), dates, 2).knots, [[86_400, 172_800]])
