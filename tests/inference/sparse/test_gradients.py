import gpflow
import numpy as np
import pytest
import tensorflow_probability as tfp
from small_problems import first_sweep, standard_table

from mogp.inference.shared.observations import Observations
from mogp.inference.shared.pilot import Pilot, cut_tiles
from mogp.inference.sparse import nodes
from mogp.kernels.gpflow_kernel import GPflowKernel
from mogp.kernels.stationary import FAMILIES, Stationary


def gpflow_kernels(X):
    """Sums, products, active_dims, a fixed parameter, a bounded one, and priors on both scales."""
    with_prior = gpflow.kernels.Matern32(lengthscales=[0.9, 1.7])
    with_prior.lengthscales.prior = tfp.distributions.Gamma(np.float64(2), np.float64(3))
    product = gpflow.kernels.SquaredExponential(active_dims=[0]) * gpflow.kernels.Matern52(active_dims=[1])
    gpflow.set_trainable(product.kernels[0].variance, False)
    bounded = gpflow.kernels.RationalQuadratic()
    bounded.lengthscales = gpflow.Parameter(
        1.2,
        transform=tfp.bijectors.Sigmoid(np.float64(0.1), np.float64(5)),
        prior=tfp.distributions.Normal(np.float64(0), np.float64(1)),
        prior_on="unconstrained",
    )
    periodic = gpflow.kernels.Periodic(gpflow.kernels.SquaredExponential(), 3.0) + gpflow.kernels.Linear(0.3)
    return [GPflowKernel.for_inputs(X, kernel, "kernel") for kernel in (with_prior, product, bounded, periodic)]


def assert_slope_matches_finite_differences(point, step=1e-5):
    gradient, curvature = point.slope
    steps = step * np.eye(len(point.parameters))
    rises = [point.moved(point.parameters + h).value - point.moved(point.parameters - h).value for h in steps]
    np.testing.assert_allclose(gradient, np.array(rises) / (2 * step), rtol=1e-5, atol=1e-5)
    assert (curvature > 0).all()


@pytest.mark.parametrize("published", [False, True], ids=["default", "published"])
@pytest.mark.parametrize("side", ["weights", "nodes"])
def test_gradients_with_the_default_kernels(side, published):
    assert_slope_matches_finite_differences(getattr(first_sweep(*standard_table(gaps=True), published), side))


@pytest.mark.parametrize("side", ["weights", "nodes"])
def test_gradients_with_gpflow_kernels_and_priors(side):
    X, Y = standard_table(gaps=True)
    assert_slope_matches_finite_differences(getattr(first_sweep(X, Y, kernels=gpflow_kernels(X)), side))


def test_gradients_when_the_nodes_are_factorised(monkeypatch):
    # The mean comes from an iterative solver, whose usual tolerance would swamp the differences.
    monkeypatch.setattr(nodes, "_MEAN_TOLERANCE", 1e-22)
    assert_slope_matches_finite_differences(first_sweep(*standard_table(gaps=True), joint=False).nodes)


@pytest.mark.parametrize("family", [*FAMILIES, "GPflow"])
def test_the_pilots_gradients(family):
    X, Y = standard_table(gaps=True)
    kernel = gpflow_kernels(X)[0] if family == "GPflow" else Stationary.for_inputs(X, family).at(np.array([0.4, -0.3]))
    tiles = cut_tiles(Observations.group(X, Y), np.random.default_rng(0))
    assert_slope_matches_finite_differences(Pilot(tiles, kernel, 0.7, 0.15))
