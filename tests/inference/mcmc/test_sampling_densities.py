"""The densities that trajectories follow, against dense Gaussians and finite differences."""

import gpflow
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import invgamma, multivariate_normal

from mogp.inducing.basis import Basis
from mogp.inducing.prior import Features, Prior, Term
from mogp.inducing.processes import Processes
from mogp.inference.mcmc import metropolis
from mogp.inference.mcmc.collapsed_density import CollapsedModel, CollapsedPoint, FixedValues
from mogp.inference.mcmc.dense import DenseTarget
from mogp.inference.mcmc.rotation import Rotated, first_frame
from mogp.inference.mcmc.watched import Watched
from mogp.inference.shared.observations import Observations
from mogp.kernels.stacks import Grams
from mogp.kernels.stationary import FAMILIES, Stationary
from mogp.kernels.two_scale import TwoScale
from mogp.linalg import blocks
from mogp.linalg.batched import tensor
from mogp.models import settings as user_settings

N, P, Q = 6, 4, 3
X, Y = np.random.default_rng(0).normal(size=(N, 2)), np.random.default_rng(1).normal(size=(N, P))
KERNEL = Stationary.for_inputs(X, "Matern32")
QUICK = settings(max_examples=4, derandomize=True, deadline=None)


def matrix(kernel):
    return kernel.matrix(X)[0]


def check(point, reference, rng):
    """Differences of the density, its slope, and the way back."""
    step = 0.1 * rng.standard_normal(len(point.gradient))
    moved = point.moved(step)
    assert moved.value - point.value == pytest.approx(reference(moved) - reference(point), abs=1e-5)
    assert moved.moved(-step).value == pytest.approx(point.value)
    slope = (point.moved(1e-5 * step).value - point.moved(-1e-5 * step).value) / 2e-5
    assert point.gradient @ step == pytest.approx(slope, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("own_kernel", [False, True])
def test_stacked_kernels_are_the_kernels(own_kernel):
    rng, inputs = np.random.default_rng(2), np.column_stack([X + 1e6, np.ones(N)])
    kernels = [Stationary.for_inputs(inputs, family) for family in (*FAMILIES, "Matern32")]
    kernels += [TwoScale.around(kernels[0])]
    kernels += [user_settings.kernel("kernel", gpflow.kernels.RationalQuadratic(), inputs)] if own_kernel else []
    moved = [kernel.at(kernel.parameters + rng.normal(0, 0.3, len(kernel.parameters))) for kernel in kernels]
    grams, parameters = Grams(kernels, inputs), np.concatenate([kernel.parameters for kernel in moved])
    (matrices, pullback), slopes = grams(parameters), rng.standard_normal((len(kernels), N, N))
    expected = [kernel.matrix(inputs) for kernel in moved]
    np.testing.assert_allclose(matrices, [K for K, _ in expected], atol=1e-6)
    backs = [back(tensor(slope)) for (_, back), slope in zip(expected, slopes, strict=True)]
    np.testing.assert_allclose(pullback(slopes), np.concatenate(backs), atol=1e-5)
    values, gradients = zip(*(kernel.log_prior() for kernel in moved), strict=True)
    assert grams.log_prior(parameters)[0] == pytest.approx(sum(values))
    np.testing.assert_allclose(grams.log_prior(parameters)[1], np.concatenate(gradients), atol=1e-12)


@QUICK
@given(st.integers(0, 1000))
def test_a_short_tables_density(seed):
    rng, basis, strengths = np.random.default_rng(seed), Basis(KERNEL, X), np.array([[3.0], [7.0]])
    terms = Term(0, None, learned=False), Term(0, 0), Term(1, None), Term(1, 1), Term(2, None), Term(3, 1)
    weights = Prior((basis, basis), terms, rng.normal(size=6))
    nodes = Prior((basis, basis), (Term(0, 0), Term(1, 1), Term(2, 1)), rng.normal(size=3))
    anchor = np.concatenate([[-1.0], weights.parameters, [-1.0, -2.0, 0.0], nodes.parameters])

    def covariances(prior):
        found = np.zeros((prior.num_functions, N, N))
        for term, variance in zip(prior.terms, np.exp(prior.log_variances), strict=True):
            found[term.function] += variance * (1.0 if term.basis is None else matrix(prior.bases[term.basis].kernel))
        return found

    def reference(point):
        centre, of_weights, node_noise, of_nodes = np.split(point.parameters, [1, 11, 14])
        priors, (noise, scale) = (weights.at(of_weights), nodes.at(of_nodes)), np.exp(point.log_ratios)
        K = sum(own * np.outer(f, f) for own, f in zip(covariances(priors[0]), [np.ones(N), *point.nodes], strict=True))
        value = sum(
            multivariate_normal.logpdf(Y[:, i], cov=scale[i] * K + noise[i] * np.exp(centre) * np.eye(N))
            for i in range(P)
        )
        for f, own, variance in zip(point.nodes, covariances(priors[1]), np.exp(node_noise), strict=True):
            value += multivariate_normal.logpdf(f, cov=own + variance * np.eye(N))
        value += (invgamma.logpdf([noise, scale], strengths / 2, scale=strengths / 2) + point.log_ratios).sum()
        value += sum(prior.log_prior()[0] for prior in priors) + metropolis.anchor_log_prior(point.parameters - anchor)
        return value + point.coordinates.log_jacobian() - 0.5 * N * np.log(priors[0].loadings().sum(0)[1:]).sum()

    scaled = rng.standard_normal((N, Q))
    turned = Rotated.of(scaled, first_frame(scaled + 1), rng)
    np.testing.assert_allclose(turned.matrix(), scaled)
    model = CollapsedModel((weights, nodes), anchor, X)
    check(CollapsedPoint(model, FixedValues(Y, strengths), anchor, turned, rng.normal(size=(2, P))), reference, rng)


@QUICK
@given(st.integers(0, 1000))
@pytest.mark.parametrize("points", [0, N, 3])
def test_a_small_tables_density(points, seed):
    """With too few inducing points, the bound charges for what they leave out."""
    rng, seen = np.random.default_rng(seed), np.ones((P, N), bool)
    seen[0, :2] = seen[2, 4] = False
    terms = (Term(0, None), *[Term(0, 0)] * bool(points), Term(1, None), Term(2, None))
    prior = Prior((Basis(KERNEL, X[:points]),) * bool(points), terms, rng.normal(size=len(terms)))
    own = Processes(X, seen, (KERNEL,) * P, *rng.normal(size=(2, P)), 0.3, pooled=True)
    nodes = Processes(X, np.ones((Q, N), bool), (KERNEL,) * Q, *rng.normal(size=(2, Q)), 0.0, pooled=False)
    anchor = np.append(own.parameters, nodes.parameters)

    def covariances(processes):
        parts = zip(processes.kernels, np.exp(processes.log_variances), processes.noise, strict=True)
        return [v * matrix(k) + processes.offset + noise * np.eye(N) for k, v, noise in parts]

    def reference(point):
        sets = own.at(point.parameters[: len(own.parameters)]), nodes.at(point.parameters[len(own.parameters) :])
        (of_outputs, of_nodes), value = map(covariances, sets), 0.0
        if points:
            K, charge = matrix(KERNEL), np.zeros((N, N))
            left_out = np.exp(prior.log_variances[1]) * (
                K - K[:, :points] @ np.linalg.solve(K[:points, :points], K[:points])
            )
            for C, rows in zip(of_outputs, seen, strict=True):
                charge[np.ix_(rows, rows)] += np.linalg.inv(C[np.ix_(rows, rows)]) * left_out[np.ix_(rows, rows)]
            value -= 0.5 * np.linalg.slogdet(np.eye(N) + of_nodes[0] @ charge)[1]
            of_nodes[0] = np.linalg.inv(np.linalg.inv(of_nodes[0]) + charge)
        W = np.transpose(blocks.apply(Features(prior, X).blocks, tensor(point.v)), (0, 2, 1))
        joint = np.einsum("qin,qnm,qjm->injm", W, of_nodes, W) + np.einsum("ij,inm->injm", np.eye(P), of_outputs)
        value += multivariate_normal.logpdf(Y.T[seen], cov=joint[seen][:, seen]) - 0.5 * np.square(point.v).sum()
        value += sum(part.log_prior()[0] for part in sets) + metropolis.anchor_log_prior(point.parameters - anchor)
        return value + point.offsets.log_jacobian()

    data = Observations.group(X, np.where(seen.T, Y, np.nan))
    sampler = DenseTarget(prior, own, nodes, True).sampler(data, Watched.choose(seen.T, rng))
    chain = {"weight_parameters": prior.parameters, "process_parameters": anchor}
    chain |= {"weights": rng.standard_normal((P, sum(prior.sizes)))} | first_frame(rng.standard_normal((P, Q)))
    check(sampler.point(chain, rng), reference, rng)
