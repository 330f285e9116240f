"""The densities that trajectories follow, against dense Gaussians and finite differences."""

import gpflow
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import invgamma, multivariate_normal, norm

from mogp.inducing.basis import Basis
from mogp.inducing.prior import Features, Prior, Term
from mogp.inducing.processes import Processes
from mogp.inference.mcmc.cells import Cells
from mogp.inference.mcmc.dense import DenseTarget
from mogp.inference.mcmc.densities import ChainModel, WithoutNodes, variances
from mogp.inference.mcmc.inducing import InducingTarget
from mogp.inference.mcmc.nodes import node_sites
from mogp.inference.mcmc.target import ANCHOR_SD, stacked
from mogp.inference.mcmc.watched import Watched
from mogp.inference.mcmc.weights import Design, draw_weights
from mogp.inference.shared.observations import Observations
from mogp.kernels.stacks import Grams
from mogp.kernels.stationary import FAMILIES, Stationary
from mogp.kernels.two_scale import TwoScale
from mogp.linalg import blocks
from mogp.linalg.backend import NUMPY
from mogp.linalg.batched import tensor
from mogp.linalg.devices import Placement
from mogp.models import settings as user_settings

N, P, Q = 6, 4, 3
X, Y = np.random.default_rng(0).normal(size=(N, 2)), np.random.default_rng(1).normal(size=(N, P))
KERNEL = Stationary.for_inputs(X, "Matern32")
QUICK = settings(max_examples=4, derandomize=True, deadline=None)


def matrix(kernel):
    return kernel.matrix(X)[0]


def check(point, reference, rng):
    """Differences of the density, its slope, and the way back. `reference` gives the density of one chain."""
    step = 0.1 * rng.standard_normal(point.gradient.shape)
    moved = point.moved(step)
    changes = [reference(moved, chain) - reference(point, chain) for chain in range(len(step))]
    np.testing.assert_allclose(moved.value - point.value, changes, atol=1e-5)
    np.testing.assert_allclose(moved.moved(-step).value, point.value)
    slopes = (point.moved(1e-5 * step).value - point.moved(-1e-5 * step).value) / 2e-5
    np.testing.assert_allclose((point.gradient * step).sum(1), slopes, rtol=1e-5, atol=1e-6)


def anchored(offsets):
    return -0.5 * offsets @ offsets / ANCHOR_SD**2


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


def covariances(prior):
    """What each function's inducing points explain [J, N, N], and the variance that they leave [J, N]."""
    explained, left = np.zeros((prior.num_functions, N, N)), np.zeros((prior.num_functions, N))
    for term, variance in zip(prior.terms, np.exp(prior.log_variances), strict=True):
        K = whole = np.ones((N, N))
        if term.basis is not None:
            whole, M = matrix(prior.bases[term.basis].kernel), len(prior.bases[term.basis].points)
            K = whole[:, :M] @ np.linalg.solve(whole[:M, :M], whole[:M])
        explained[term.function] += variance * K
        left[term.function] += variance * np.diagonal(whole - K)
    return explained, left


def network(rng, kernel, freedom):
    """A sampler on too few inducing points, and two chains' positions."""
    bases, seen = (Basis(KERNEL, X[:4]), Basis(kernel, X[:3])), rng.random((N, P)) > (0.2 if freedom else 0.0)
    terms = Term(0, None, learned=False), Term(0, 0), Term(1, None), Term(1, 1), Term(2, None), Term(3, 1)
    priors = Prior(bases, terms, rng.normal(size=6)), Prior(bases, (Term(0, 0), Term(1, 1), Term(2, 1)), np.zeros(3))
    pools = np.log([0.4, 3.0, 7.0])
    target = InducingTarget(priors, rng.normal(size=Q), pools, True, np.zeros(P, int), freedom, "blocked", True)
    sampler = target.sampler(Observations.group(X, np.where(seen, Y, np.nan)), Watched.choose(seen, rng), 2)
    shapes = {"log_ratios": (2, P), "weights": (P, sum(priors[0].sizes)), "nodes": (N, Q)}
    chains = {name: rng.standard_normal((2, *shape)) for name, shape in shapes.items()} | {"signs": np.ones((2, Q))}
    return target, sampler, chains | {"parameters": target.anchor + rng.normal(0, 0.3, (2, len(target.anchor)))}


def priors_at(target, parameters):
    """The weights' and the nodes' priors, and the nodes' noise. Each node's weights keep their total variance."""
    weights, nodes = target.priors
    of_weights, log_noise, of_nodes = np.split(parameters[1:].copy(), np.cumsum([len(weights.parameters), Q]))
    for terms in ([2, 3], [4], [5]):
        of_weights[terms] += np.logaddexp.reduce(weights.log_variances[terms]) - np.logaddexp.reduce(of_weights[terms])
    return weights.at(of_weights), nodes.at(of_nodes), np.exp(log_noise)


@pytest.mark.parametrize(
    ("columns", "freedom", "own_kernel", "backend"),
    [(N, None, False, "numpy"), (Q, 4.0, True, "numpy"), (N, 4.0, False, "tensorflow")],
)
def test_the_density_without_the_weights(columns, freedom, own_kernel, backend):
    rng = np.random.default_rng(columns)
    kernel = user_settings.kernel("kernel", gpflow.kernels.RationalQuadratic(), X) if own_kernel else KERNEL
    with Placement.on("CPU:0", backend).entered():
        target, sampler, chains = network(rng, kernel, freedom)
    cells, strengths = sampler.cells.reweighed(rng.random((2, N, P)), np.ones((2, P)), rng), np.array([[3.0], [7.0]])
    point = sampler.without_weights(chains, cells, np.eye(N, columns), rng)
    np.testing.assert_allclose(point.chains["nodes"], chains["nodes"])
    tables, precisions = (np.broadcast_to(part, (2, N, P)) for part in (point.fixed.table.Y, cells.precisions))

    def reference(point, chain):
        parameters, logs, nodes = (point.chains[name][chain] for name in ("parameters", "log_ratios", "nodes"))
        (weights, prior, node_noise), padded = priors_at(target, parameters), np.c_[np.ones(N), nodes].T
        (explained, left), value = covariances(weights), anchored(parameters - target.anchor)
        K, missed = np.einsum("jnm,jn,jm->nm", explained, padded, padded), (left * padded**2).sum(0)
        for i, (noise, scale) in enumerate(np.exp(logs.T + np.array([parameters[0], 0.0]))):
            y, own = tables[chain, :, i], precisions[chain, :, i]
            value += multivariate_normal.logpdf(y, cov=scale * K + noise / own.max() * np.eye(N))
            noisier = (own > 0) & (own < own.max())
            value += norm.logpdf((Y[:, i] - y)[noisier], 0, np.sqrt(noise / own[noisier] - noise / own.max())).sum()
            value -= 0.5 * scale / noise * own @ missed
        for f, own, left, noise in zip(nodes.T, *covariances(prior), node_noise, strict=True):
            value += multivariate_normal.logpdf(f, cov=own + np.diag(left + noise))
        value += (invgamma.logpdf(np.exp(logs), strengths / 2, scale=strengths / 2) + logs).sum()
        value += own_kernel * sum(side.bases[1].kernel.log_prior()[0] for side in (weights, prior))
        return value + point.rotated.log_jacobian()[chain]

    check(point, reference, rng)


@pytest.mark.parametrize("backend", ["numpy", "tensorflow"])
def test_the_density_without_the_nodes(backend):
    rng = np.random.default_rng(5)
    with Placement.on("CPU:0", backend).entered():
        target, sampler, chains = network(rng, KERNEL, None)
    noise, scale = variances(chains)

    def reference(point, chain):
        weights, prior, node_noise = priors_at(target, point.chains["parameters"][chain])
        g, *W = blocks.apply(Features(weights, X, NUMPY).blocks, chains["weights"][chain])
        explained, left = covariances(prior)
        K = explained + (left + node_noise[:, None])[..., None] * np.eye(N)
        charges = covariances(weights)[1][1:, :, None] * np.eye(N) * (scale / noise)[chain].sum()
        value = -0.5 * np.linalg.slogdet(np.eye(N) + K @ charges)[1].sum()
        joint = np.einsum("qni,qnm,qmj->nimj", W, np.linalg.inv(np.linalg.inv(K) + charges), W).reshape(N * P, -1)
        value += multivariate_normal.logpdf((Y - g).ravel(), cov=joint + np.diag(np.tile(noise[chain], N)))
        return value + anchored(point.chains["parameters"][chain] - target.anchor)

    sites = node_sites(sampler.model.weights(chains["parameters"]), chains["weights"], sampler.cells, noise, scale, Q)
    check(WithoutNodes(sampler.model, chains, sites), reference, rng)


@pytest.mark.parametrize("noise", [1e-2, 1e-8])
def test_weights_are_drawn_exactly_in_a_long_gap_however_little_noise_there_is(noise):
    rng, x, count = np.random.default_rng(6), np.linspace(0, 1, 150)[:, None], 300
    prior = Prior((Basis(Stationary.for_inputs(x, "Matern52").stretched(0.2), x[::2]),), (Term(0, 0),), np.zeros(1))
    parameters, y, seen = np.append(0.0, prior.parameters), np.sin(9 * x), (np.abs(x - 0.5) > 0.3) * 1.0
    design = Design(ChainModel((prior,), parameters, x, 1, NUMPY).weights(parameters[None]), x[None, :, :0])
    cells = Cells(np.tile(y, count), np.tile(seen, (1, 1, count)), None)
    drawn = draw_weights(design, cells, np.full((1, count), noise), np.ones((1, count)), rng)[0]
    rows = design.values[0] * seen
    precision = np.eye(75) + rows.T @ rows / noise
    z = (drawn - np.linalg.solve(precision, rows.T @ y / noise).T) @ np.linalg.cholesky(precision)
    assert np.abs(z.mean(0)).max() < 0.25 and np.abs(z.std(0) - 1).max() < 0.17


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

    def reference(batch, _):
        point = batch.points[0].position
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
        value += sum(part.log_prior()[0] for part in sets) + anchored(point.parameters - anchor)
        return value + batch.points[0].offsets.log_jacobian()

    data = Observations.group(X, np.where(seen.T, Y, np.nan))
    sampler = DenseTarget(prior, own, nodes, True).sampler(data, Watched.choose(seen.T, rng), 1)
    chain = {"weight_parameters": prior.parameters, "process_parameters": anchor}
    chain |= {"weights": rng.standard_normal((P, sum(prior.sizes)))} | {"signs": np.ones(Q)}
    check(sampler.points(stacked([chain]), np.eye(P), rng), reference, rng)
