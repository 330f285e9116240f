from dataclasses import replace

import dense_reference
import gpflow
import numpy as np
import pytest
from small_problems import PUBLISHED, first_sweep, standard_table, waves

import mogp
from mogp.inference.sparse.fit import SparseState
from mogp.inference.sparse.nodes import NodeUpdate
from mogp.inference.sparse.sites import NodeSites
from mogp.inference.sparse.weights import WeightUpdate
from mogp.linalg.backend import Backend

every_structure = pytest.mark.parametrize("published", [False, True], ids=["default", "published"])
every_family = pytest.mark.parametrize("joint", [True, False], ids=["joint", "factorised"])


def dense_bound(state, X, Y, **changes):
    return dense_reference.bound(state, X, Y, dense_reference.factors(state) | changes)


@every_structure
@every_family
@pytest.mark.parametrize("gaps", [False, True], ids=["complete", "gaps"])
def test_the_bound_and_its_terms_equal_a_dense_computation(published, joint, gaps):
    X, Y = standard_table(gaps)
    state = first_sweep(X, Y, published, joint)
    terms = state.terms()
    for name, expected in dense_reference.elbo_terms(state, X, Y, dense_reference.factors(state)).items():
        assert terms[name] == pytest.approx(expected, rel=1e-7), name
    assert state.bound - terms["log_prior"] == pytest.approx(dense_bound(state, X, Y), rel=1e-7)


@every_structure
@every_family
def test_no_coordinate_update_lowers_the_bound(published, joint):
    X, Y = standard_table(gaps=True)
    state = first_sweep(X, Y, published, joint)

    def objective(state):
        return dense_bound(state, X, Y) + state.weights.log_prior + state.nodes.log_prior

    values = [objective(state)]
    for tolerance in [None, 1e-9] * 5:  # a tolerance also updates the noise levels and scales
        weights, nodes = state.weights, state.nodes
        weights = WeightUpdate(weights.data, weights.features, nodes.moments, weights.noise_scale, tolerance)
        values.append(objective(SparseState(weights, nodes)))
        state = SparseState(weights, NodeUpdate(nodes.features, nodes.log_noise, weights.sites, joint))
        values.append(objective(state))
        assert state.bound == pytest.approx(values[-1], rel=1e-7)
    assert np.diff(values).min() > 0


@every_structure
def test_each_update_is_the_maximum_over_its_own_factors(published):
    X, Y = standard_table(gaps=True)
    after_nodes = first_sweep(X, Y, published)
    weights = after_nodes.weights
    weights = WeightUpdate(weights.data, weights.features, after_nodes.nodes.moments, weights.noise_scale, None)
    cases = [
        (after_nodes, ["node_mean", "node_covariance", "offsets", "gains", "noisy_covariances"]),
        (replace(after_nodes, weights=weights), ["weight_means", "weight_covariances"]),
    ]
    for state, names in cases:
        best, q = dense_bound(state, X, Y), dense_reference.factors(state)
        for name in names:
            for factor in (0.999, 1.001):
                assert dense_bound(state, X, Y, **{name: factor * q[name]}) < best, name


@pytest.mark.parametrize("structure", [{}, PUBLISHED], ids=["default", "published"])
def test_the_history_adds_up_and_ends_above_its_start(structure):
    model = mogp.GPRN(2, num_inducing=10, **structure).fit(*waves())
    history = model.history_
    total = history.expected_log_likelihood - history.weight_divergence - history.node_divergence + history.log_prior
    np.testing.assert_allclose(history.bound, total)
    assert model.converged_
    assert model.bound_ == history.bound.iloc[-1] > history.bound.iloc[0]


@pytest.mark.parametrize("own_kernel", [False, True], ids=["default kernel", "GPflow kernel"])
def test_without_nodes_it_is_gpflows_exact_regression(own_kernel):
    X, Y = waves(25, noise=0.2)
    Y = Y * [1.0, 30.0, 0.02] + [0.0, -4.0, 7.0]
    kernel = gpflow.kernels.Matern12() + gpflow.kernels.Linear() if own_kernel else None
    model = mogp.GPRN(0, num_inducing=len(X), noise="shared", mean_kernel=kernel).fit(X, Y)

    (process,) = model._fitted.posterior.components()
    centre, scale = Y.mean(0), Y.std(0)
    noise = model.noise_variance_ / scale**2
    covariance = process.kernel.to_gpflow(process.variances["variance"]) + gpflow.kernels.Constant(1.0)
    exact = gpflow.models.GPR((X, (Y - centre) / scale), covariance, noise_variance=noise[0])
    evidence = exact.log_marginal_likelihood().numpy() - len(X) * np.log(scale).sum()
    assert model.bound_ - model.history_["log_prior"].iloc[-1] == pytest.approx(evidence, abs=1e-4)

    X_new = np.linspace(-1, 7, 9)[:, None]
    for noisy, predict in ((True, exact.predict_y), (False, exact.predict_f)):
        prediction, (mean, variance) = model.predict_distribution(X_new, noise=noisy), predict(X_new)
        np.testing.assert_allclose((prediction.mean - centre) / scale, mean, atol=1e-4)
        np.testing.assert_allclose(prediction.variance / scale**2, variance, atol=1e-4)


@every_family
@pytest.mark.parametrize("backend", ["numpy", "tensorflow"])
@pytest.mark.parametrize("sharpness", [1.0, 1e4, 1e9])
def test_single_precision_keeps_the_nodes_mean_even_where_the_sites_confound_them(joint, backend, sharpness):
    """Each row measures only the sum of two nodes with one kernel, so the prior alone holds their difference."""
    X, Y = standard_table(False)
    features = first_sweep(X, Y).nodes.features
    features = replace(features, prior=replace(features.prior, bases=features.prior.bases[:1] * 2))
    sites = NodeSites(sharpness * Y[:, [0, 0]], np.full((len(X), 2, 2), sharpness))
    single, double = (
        NodeUpdate(features.on(Backend(backend, dtype)), np.full(2, -30.0), sites, joint)
        for dtype in (np.float32, np.float64)
    )
    design = np.hstack(features.blocks)
    precision = np.eye(design.shape[1]) + sharpness * design.T @ design
    errors = np.vstack([single.mean, double.mean]) - np.linalg.solve(precision, sharpness * design.T @ Y[:, 0])
    lost, lost_in_double = 0.5 * np.einsum("kr,rs,ks->k", errors, precision, errors)  # nats
    assert lost < lost_in_double + 0.01 < 0.2
    assert single.value == pytest.approx(double.value, abs=0.01)
