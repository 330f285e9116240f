"""The dense solver's ELBO, updates and gradients, against dense algebra on GPflow's kernels."""

from dataclasses import replace
from itertools import islice, pairwise

import numpy as np
import pytest
import scipy.linalg

from mogp.inference.dense.fit import dense_sweeps
from mogp.inference.dense.nodes import DenseState, DenseWeights
from mogp.inference.dense.start import from_components
from mogp.inference.dense.weights import DenseWeightUpdate
from mogp.inference.shared.observations import Observations
from mogp.inference.shared.pilot import Pilot
from mogp.inference.sparse.start import Structure, choose_pilot
from mogp.kernels.stationary import Stationary
from mogp.kernels.two_scale import TwoScale

STRUCTURES = {
    "mixed": Structure((True, False)),
    "constant": Structure((False, False)),
    "no offset": Structure((True, True), weight_offset=False),
}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(3)
    X = rng.uniform(-1, 1, (23, 2))
    nodes = np.sin(3 * X @ rng.normal(size=(2, 2))) + 0.2 * rng.normal(size=(23, 2))
    Y = (1 + 0.5 * X[:, :1]) * (nodes @ rng.normal(size=(2, 4))) + rng.uniform(0.1, 0.4, 4) * rng.normal(size=(23, 4))
    Y[2:8, 0] = Y[15:, 2] = np.nan
    return X, Y


@pytest.fixture(scope="module", params=STRUCTURES)
def state(request, table):
    """Two sweeps in, with two scales to each kernel and so few inducing points that the weights' residual matters."""
    data, rng = Observations.group(*table), np.random.default_rng(0)
    tiles = choose_pilot(data, None, rng).tiles
    pilot = Pilot(tiles, TwoScale.around(Stationary.for_inputs(data.X, "Matern32").stretched(0.5)), 0.8, 0.1)
    start = from_components(data, STRUCTURES[request.param], rng, pilot)
    start = replace(start, rule=replace(start.rule, limits=(3,)))
    return list(islice(dense_sweeps(data, start, 1e-9), 2))[-1]


def process_covariances(processes, X):
    parts = zip(processes.kernels, np.exp(processes.log_variances), processes.noise, strict=True)
    return [k.to_gpflow(v)(X).numpy() + processes.offset + noise * np.eye(len(X)) for k, v, noise in parts]


def weight_features(prior, X):
    """Φ [Q N, R], and the covariance that it leaves out [Q N, Q N]."""
    columns, left_out = [[] for _ in range(prior.num_functions)], [np.zeros((len(X), len(X)))] * prior.num_functions
    for term, variance in zip(prior.terms, np.exp(prior.log_variances), strict=True):
        if term.basis is None:
            columns[term.function].append(np.full((len(X), 1), np.sqrt(variance)))
        else:
            kernel, Z = prior.bases[0].kernel.to_gpflow(variance), prior.bases[0].points
            features = np.linalg.solve(np.linalg.cholesky(kernel(Z)), kernel(Z, X)).T
            columns[term.function].append(features)
            left_out[term.function] = kernel(X).numpy() - features @ features.T
    return scipy.linalg.block_diag(*map(np.hstack, columns)), scipy.linalg.block_diag(*left_out)


def divergence(mean, covariance, prior):
    trace = np.trace(np.linalg.solve(prior, covariance + np.outer(mean, mean)))
    return 0.5 * (trace - len(mean) + np.linalg.slogdet(prior)[1] - np.linalg.slogdet(covariance)[1])


def test_the_bound_and_its_terms_equal_dense_algebra(state, table):
    (X, Y), q = table, state.posterior()
    Phi, left_out = weight_features(q.weights.prior, X)
    f, add_nodes = q.mean.ravel(), np.tile(np.eye(len(X)), 2)
    likelihood = weights = 0.0
    for i, own in enumerate(process_covariances(q.mean_processes, X)):
        U, m, seen = q.weights.eigenvectors[i], q.weights.means[i], ~np.isnan(Y[:, i])
        S = U * q.weights.variances[i] @ U.T
        second = (Phi @ (S + np.outer(m, m)) @ Phi.T + left_out) * (q.covariance + np.outer(f, f))
        y, mean, own = Y[seen, i], (add_nodes @ (Phi @ m * f))[seen], own[np.ix_(seen, seen)]
        errors = np.outer(y, y - 2 * mean) + (add_nodes @ second @ add_nodes.T)[np.ix_(seen, seen)]
        likelihood -= 0.5 * (np.trace(np.linalg.solve(own, errors)) + np.linalg.slogdet(2 * np.pi * own)[1])
        weights += divergence(m, S, np.eye(len(m)))
    nodes = divergence(f, q.covariance, scipy.linalg.block_diag(*process_covariances(q.nodes, X)))
    terms = state.terms()
    found = terms["expected_log_likelihood"], terms["weight_divergence"], terms["node_divergence"]
    np.testing.assert_allclose(found, [likelihood, weights, nodes], rtol=1e-6)
    assert state.bound - terms["log_prior"] == pytest.approx(likelihood - weights - nodes, rel=1e-6)


def test_no_update_lowers_the_bound(state):
    update, bounds = state, [state.bound]
    for _ in range(4):
        weights = DenseWeights.of(DenseWeightUpdate(update.weights.features, update.coupling(np.arange(2))))
        update = DenseState(update.collapsed.Y, weights, weights.offsets, update.outputs, update.nodes)
        bounds.append(update.value)
    assert all(later >= earlier - 1e-9 for earlier, later in pairwise(bounds))
    assert bounds[-1] > bounds[0]


@pytest.mark.parametrize("side", ["nodes", "weights"])
def test_gradients_match_finite_differences(state, side):
    update = state if side == "nodes" else DenseWeightUpdate(state.weights.features, state.coupling(np.arange(2)))
    theta, step = update.parameters, 1e-5
    differences = [
        (update.moved(theta + step * unit).value - update.moved(theta - step * unit).value) / (2 * step)
        for unit in np.eye(len(theta))
    ]
    np.testing.assert_allclose(update.slope[0], differences, rtol=1e-4, atol=1e-5)
