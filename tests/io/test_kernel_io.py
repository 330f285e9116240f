import json

import gpflow
import numpy as np
import pytest
import tensorflow_probability as tfp
from gpflow import kernels as gk
from hypothesis import given, settings
from hypothesis import strategies as st

from mogp.io.kernels import MAX_DEPTH, build_kernel, describe_kernel

X = np.column_stack([np.random.default_rng(0).normal(size=(5, 2)), [0, 1, 2, 1, 0]])
tfb, tfd, f64 = tfp.bijectors, tfp.distributions, np.float64


def round_trip(kernel, inputs=X):
    description = json.loads(json.dumps(describe_kernel(kernel), allow_nan=False))
    rebuilt = build_kernel(description)
    assert type(rebuilt) is type(kernel)
    assert describe_kernel(rebuilt) == description
    np.testing.assert_array_equal(rebuilt(inputs), kernel(inputs))
    return rebuilt


def test_every_kind_of_kernel_gives_the_same_covariances():
    stationary = [gk.SquaredExponential, gk.Exponential, gk.Matern12, gk.Matern32, gk.Matern52, gk.Cosine]
    coregion = gk.Coregion(3, 2, active_dims=[2])
    coregion.W.assign(X[:3, :2])
    for kernel in [
        *(kind(0.3, [0.7, 1.9], active_dims=[1, 0]) for kind in stationary),
        gk.Cosine(lengthscales=[0.5, 1.0, 2.0]),
        gk.RationalQuadratic(alpha=0.4, active_dims=slice(0, 3, 2)),
        gk.Linear([0.1, 0.2, 0.3]) * gk.Bias(2.0) + gk.White(0.1),
        gk.Polynomial(degree=2, offset=0.3),
        gk.Periodic(gk.Matern32(active_dims=[1]), period=0.7),
        gk.ArcCosine(order=1, weight_variances=[1.0, 2.0, 3.0], bias_variance=0.2),
        coregion,
    ]:
        round_trip(kernel)
    round_trip(gk.ChangePoints([gk.Matern12(), gk.Linear()], [-0.2], steepness=3.0), X[:, :1])


positive = st.floats(1e-6, 1e6)
leaves = st.builds(gk.Matern32, positive, positive) | st.builds(gk.Linear, positive, st.sampled_from([None, [1]]))


def combinations(parts):
    return st.builds(lambda kind, *pair: kind(pair), st.sampled_from([gk.Sum, gk.Product]), parts, parts)


@settings(derandomize=True, max_examples=12, deadline=None)
@given(st.recursive(leaves, combinations, max_leaves=4))
def test_any_expression_comes_back_exactly(kernel):
    round_trip(kernel)


@pytest.mark.parametrize(
    ("transform", "prior"),
    [
        (tfb.Sigmoid(f64(0.1), f64(3)), tfd.Gamma(f64(2), f64(3))),
        (gpflow.utilities.positive(lower=0.01), tfd.LogNormal(f64(0), f64(1))),
        (tfb.Exp(), tfd.Uniform(f64(0), f64(2))),
        (tfb.SoftClip(f64(0), f64(2)), tfd.StudentT(f64(3), f64(0), f64(1))),
        (tfb.Scale(f64(3)), tfd.HalfCauchy(f64(0), f64(1))),
        (tfb.Softplus(low=f64(0.2)), tfd.TruncatedNormal(f64(0), f64(1), f64(0), f64(4))),
        (None, tfd.Beta(f64(2), f64(3))),
        (None, tfd.Exponential(f64(2))),
        (None, tfd.InverseGamma(f64(2), f64(3))),
        (None, tfd.HalfNormal(f64(2))),
        *((None, kind(f64(0), f64(2))) for kind in (tfd.Normal, tfd.Cauchy, tfd.Laplace)),
    ],
)
def test_bounds_and_priors_are_kept(transform, prior):
    kernel = gk.Matern52()
    kernel.lengthscales = gpflow.Parameter(0.7, transform=transform, prior=prior)
    rebuilt = round_trip(kernel).lengthscales
    assert rebuilt.log_prior_density() == kernel.lengthscales.log_prior_density()
    assert rebuilt.transform.forward(f64(9)) == kernel.lengthscales.transform.forward(f64(9))


def test_shared_parameters_stay_tied_and_fixed_ones_fixed():
    shared = gk.Matern32()
    gpflow.set_trainable(shared.variance, False)
    rebuilt = round_trip(shared + gk.Periodic(shared))
    assert rebuilt.kernels[0].lengthscales is rebuilt.kernels[1].base_kernel.lengthscales
    assert len(rebuilt.trainable_variables) == 2


def test_what_cannot_be_restored_is_refused_by_name():
    class Matern32(gk.Matern32):
        pass

    with pytest.raises(ValueError, match=r"<locals>\.Matern32: a model file holds no code"):
        describe_kernel(gk.White() + Matern32())
    kernel = gk.Linear()
    for variance, message in [
        (gpflow.Parameter(1.0, transform=tfb.Square()), r"transform of Linear\.variance.*Square"),
        (gpflow.Parameter(1.0, prior=tfd.Gumbel(0.0, 1.0)), r"prior of Linear\.variance.*Gumbel"),
        (gpflow.Parameter(1.0, prior=tfd.Normal(gpflow.Parameter(0.0), f64(1))), "its Parameter"),
        (2.0, r"Make it a gpflow\.Parameter"),
    ]:
        kernel.variance = variance
        with pytest.raises(ValueError, match=message):
            describe_kernel(kernel)


def test_depth_is_limited_both_ways():
    kernel = leaf = gk.White()
    description = describe_kernel(leaf)
    for level in range(MAX_DEPTH):
        kernel = (gk.Sum, gk.Product)[level % 2]([kernel, leaf])
        description["kernel"] = {"class": "Sum", "kernels": [description["kernel"]]}
    with pytest.raises(ValueError, match="levels deep"):
        describe_kernel(kernel)
    with pytest.raises(ValueError, match="levels deep"):
        build_kernel(description)


@pytest.mark.parametrize(
    ("old", "new"), [("White", "Module"), ("Softplus", "Inline"), ("float64", "O"), ("kernel", "")]
)
def test_altered_descriptions_build_nothing(old, new):
    with pytest.raises(ValueError, match="cannot be rebuilt"):
        build_kernel(json.loads(json.dumps(describe_kernel(gk.White())).replace(old, new)))
