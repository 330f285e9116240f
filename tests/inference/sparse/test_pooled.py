"""Outputs that each have gaps of their own, against a factorisation for each pattern."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

from mogp import datasets
from mogp.inference.plan import FACTOR_VALUES, Plan
from mogp.inference.shared.observations import Observations
from mogp.inference.sparse.fit import SparseFit, SparseState
from mogp.inference.sparse.nodes import NodeUpdate
from mogp.inference.sparse.pooled import PooledWeightUpdate, long_gaps
from mogp.inference.sparse.start import Structure, start
from mogp.inference.sparse.weights import WeightUpdate
from mogp.linalg import blocks
from mogp.posteriors.network import NetworkPosterior
from mogp.posteriors.weights import WeightPosterior

X, Y, X_TEST, Y_TEST = datasets.simulate(600, 200, 80, num_latents=2)
Y, Y_TEST = ((own - Y.mean(0)) / Y.std(0) for own in (Y, Y_TEST))
REGION = X[:, 0] > 0.6


@pytest.fixture(scope="module")
def states():
    hidden = np.random.default_rng(0).random(Y.shape) < 0.3
    hidden[REGION, 11] = True
    data = Observations.group(X, np.where(hidden, np.nan, Y))
    *_, pooled = SparseFit(data, start(data, Structure((True, True)), np.random.default_rng(0)), 5e-4)
    weights, nodes = pooled.weights, pooled.nodes
    exact = replace(pooled)
    for _ in range(2):
        update = WeightUpdate(data, weights.features, exact.moments, exact.weights.noise_scale, 0.01)
        exact = SparseState(update, NodeUpdate(nodes.features, nodes.log_noise, update.sites))
    assert isinstance(weights, PooledWeightUpdate)
    return pooled, exact


def test_errors_and_variances_agree_with_the_exact_path(states):
    pooled, exact = (state.posterior().rows(X_TEST, np.full(len(X_TEST), -1), True) for state in states)
    assert np.mean((pooled.mean - Y_TEST) ** 2) == pytest.approx(np.mean((exact.mean - Y_TEST) ** 2), rel=0.02)
    np.testing.assert_allclose(np.mean(pooled.variance() / exact.variance(), 0), 1, atol=0.02)
    assert states[0].bound == pytest.approx(states[1].bound, abs=0.002 * Y.size)


def test_an_output_with_a_long_gap_gets_its_own_variances(states):
    data = states[0].weights.data
    assert data.order[long_gaps(data)].tolist() == [11]
    pooled, exact = (state.posterior().rows(X[REGION], np.full(REGION.sum(), -1), False) for state in states)
    np.testing.assert_allclose(pooled.variance()[:, 11], exact.variance()[:, 11], rtol=0.1)


def test_long_gaps_beyond_the_memory_for_bases_borrow_those_of_like_gaps(states):
    rng, weights = np.random.default_rng(1), states[0].weights
    is_clouded = np.abs(X[:, :1] - rng.uniform(*np.quantile(X[:, 0], [0, 1]), 80)) < 0.2 * np.ptp(X[:, 0])
    data = Observations.group(X, np.where(is_clouded | (rng.random(Y.shape) < 0.1), np.nan, Y))
    update = PooledWeightUpdate(
        data,
        weights.features,
        weights.nodes,
        weights.noise_scale.columns(np.argsort(weights.data.order)[data.order]),
        0.01,
    )
    room = 20.5 * update.means.shape[1] ** 2 / FACTOR_VALUES

    def variances_in_gaps(share):
        posterior = WeightPosterior.of(weights.features.prior, factors := update.factors(share))
        variances = NetworkPosterior(posterior, states[0].posterior().nodes, factors.noise).marginals(X, False).variance
        return (variances * is_clouded).sum(0)

    assert len(update.factors(room).eigenvalues) <= 21
    ratios = variances_in_gaps(room) / variances_in_gaps(1.0)
    assert 0.75 < np.median(ratios) < 1.3 and np.quantile(ratios, 0.1) > 0.55, np.sort(ratios)


def test_the_gradient_is_close_to_the_exact_one(states):
    weights = states[0].weights
    features = weights.moved(weights.parameters + 0.3).features
    pooled, exact = (
        kind(weights.data, features, weights.nodes, weights.noise_scale, None).slope[0]
        for kind in (PooledWeightUpdate, WeightUpdate)
    )
    assert np.linalg.norm(pooled - exact) < 0.1 * np.linalg.norm(exact)


@pytest.mark.parametrize("share", [0.3, 0.65])
def test_clouds_count_as_long_gaps_however_much_they_hide(share):
    x, field = np.linspace(0, 1, 400), np.random.default_rng(0).normal(size=(400, 100))
    field[:, :50] = gaussian_filter1d(field[:, :50], 8, axis=0)
    data = Observations.group(x[:, None], np.where(field < np.quantile(field, share, axis=0), np.nan, 1.0))
    assert sorted(data.order[long_gaps(data)]) == list(range(50))


@pytest.mark.parametrize("backend", ["numpy", "tensorflow"])
def test_double_precision_is_double_throughout(states, backend):
    """h_n = Σ_i τ_i y_ni E w_i(x_n), of which single precision gets seven digits."""
    weights, data = states[0].weights, replace(states[0].weights.data, plan=Plan("sparse", "float64", backend))
    features = data.features(weights.features.prior, weights.noise_scale.noise)
    update = PooledWeightUpdate(data, features, weights.nodes, weights.noise_scale, None)
    W = (
        np.stack(blocks.apply(features.blocks, update.means), 1)
        * data.mask[:, None]
        / np.sqrt(update.noise_scale.noise)
    )
    linear = np.einsum("njp,np->nj", W, data.Y / np.sqrt(update.noise_scale.noise))
    np.testing.assert_allclose(update.padded_sites.linear, linear, rtol=0, atol=1e-12 * np.abs(linear).max())
