"""The quick way to means and variances, against dense algebra on GPflow's kernels."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import r2_score
from threadpoolctl import threadpool_info, threadpool_limits

import mogp
from mogp.inducing.basis import Basis
from mogp.inducing.prior import Prior, Term
from mogp.kernels.stationary import FAMILIES, Stationary
from mogp.linalg import threads
from mogp.posteriors.draws import Process
from mogp.posteriors.network import MANY_OUTPUTS, NetworkPosterior
from mogp.posteriors.nodes import NodePosterior
from mogp.posteriors.weights import WeightPosterior

X, Y, X_NEW, Y_NEW = mogp.datasets.simulate(150, 400, 300, 2, seed=3)
UNITS, OFFSETS = 10.0 ** np.linspace(-100, 100, 300), 1e6 * (np.arange(300) % 2)
Y, Y_NEW = ((own + OFFSETS) * UNITS for own in (Y, Y_NEW))
Y[:, 5] = 7.0


@pytest.fixture(scope="module")
def model():
    return mogp.GPRN(2, tolerance=0.01).fit(X, Y)


def random_prior(rng, families, is_varying):
    points = rng.normal(size=(20, 2)) + 1e3
    bases = [Basis(Stationary.for_inputs(points, own).at(rng.normal(-1, 0.3, 2)), points[:9]) for own in families]
    terms = [Term(j, b) for j, own in enumerate(is_varying) for b in [None, j % len(bases)][: 1 + own]]
    return Prior(tuple(bases), tuple(terms), rng.normal(size=len(terms)))


def dense_features(prior, x):
    """Φ [J, R] at one row, and the variance that it leaves out [J]."""
    rows = [[] for _ in range(prior.num_functions)]
    for term, log_variance in zip(prior.terms, prior.log_variances, strict=True):
        values = np.ones(1)
        if term.basis is not None:
            Z, kernel = prior.bases[term.basis].points - 1e3, prior.bases[term.basis].kernel.to_gpflow(1.0)
            values = np.linalg.solve(np.linalg.cholesky(kernel(Z)), kernel(Z, x[None] - 1e3))[:, 0]
        rows[term.function] += list(values * np.exp(log_variance / 2))
    features = scipy.linalg.block_diag(*rows)
    return features, prior.loadings().sum(0) - np.square(features).sum(1)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from(FAMILIES), min_size=1, max_size=2),
    st.lists(st.booleans(), min_size=3, max_size=3),
    st.sampled_from([(4, 1), (7, 3), (300, 1)]),
    st.booleans(),
    st.sampled_from([1.0, 1e8]),
)
def test_moments_equal_those_of_dense_algebra(families, is_varying, sizes, is_joint, precision):
    rng, (P, G) = np.random.default_rng(len(families) + sum(is_varying)), sizes
    prior, node_prior = random_prior(rng, families, is_varying), random_prior(rng, families, [True, True])
    R, scales, noise = sum(prior.sizes), rng.uniform(0.5, 2, P), rng.uniform(0.1, 1, P) / precision
    variances = scales[:, None] / (1 + np.outer(scales / noise, np.geomspace(1e-3, 10, R)))
    U = np.linalg.qr(rng.normal(size=(G, R, R)))[0]
    weights = WeightPosterior(prior, rng.normal(size=(P, R)), variances, U, np.arange(P) % G, scales)
    S = np.linalg.inv(np.eye(20) + precision * np.cov(rng.normal(size=(20, 12))))
    covariances = (S,) if is_joint else (S[:10, :10], S[10:, 10:])
    none = np.zeros((0, 2)), np.zeros((0, 2, 2)), np.zeros((0, 2, 2))
    nodes = NodePosterior(node_prior, rng.normal(size=(1, 20)), covariances, np.array([0.1, 0.02]) / precision, *none)
    rows = rng.normal(size=(3, 2)) + 1e3
    out = NetworkPosterior(weights, nodes, noise).marginals(rows, True)
    for x, mean, variance in zip(rows, out.mean, out.variance, strict=True):
        (A, left), (B, node_left) = dense_features(prior, x), dense_features(node_prior, x)
        f, W = np.r_[1.0, B @ nodes.mean[0]], A @ weights.means.T
        C = scipy.linalg.block_diag(
            0.0, B @ scipy.linalg.block_diag(*covariances) @ B.T + np.diag(node_left + nodes.noise)
        )
        E = C + np.outer(f, f)
        own = (np.einsum("grk,rs,gsk->gk", U, A.T @ E @ A, U)[weights.groups] * variances).sum(1)
        expected = (C @ W * W).sum(0) + own + scales * (left @ E.diagonal()) + noise
        np.testing.assert_allclose(mean, f @ W, atol=1e-6)
        np.testing.assert_allclose(variance, expected, rtol=1e-5 if P >= MANY_OUTPUTS else 1e-6)


def test_many_outputs_in_any_units_keep_the_stated_accuracy(model):
    prediction, some = model.predict_distribution(X_NEW), np.arange(0, 300, 5)
    assert len(model._fitted.posterior._quick_terms._one_group[2]) < 20
    exact = np.einsum("npp->np", prediction.covariance(some))
    np.testing.assert_allclose(prediction.variance[:, some], exact, rtol=1e-5)
    conditioned = model.predict_distribution(X_NEW, np.full(Y_NEW.shape, np.nan))
    np.testing.assert_allclose((prediction.mean - conditioned.mean) / UNITS, 0, atol=1e-8)
    assert prediction.mean.dtype == prediction.variance.dtype == np.float64
    np.testing.assert_array_equal(prediction.mean[:, 5], 7.0)


def test_a_row_gets_the_same_answer_alone_and_on_any_thread(model):
    whole, alone = model.predict_distribution(X_NEW), model.predict_distribution(X_NEW[7:8])
    np.testing.assert_allclose(alone.variance[0], whole.variance[7], rtol=2e-6)
    np.testing.assert_allclose((alone.mean[0] - whole.mean[7]) / UNITS, 0, atol=1e-8)
    with threadpool_limits(3, "blas"):
        shared = model.predict_distribution(np.tile(X_NEW, (12, 1)))
        np.testing.assert_allclose(shared.variance, np.tile(whole.variance, (12, 1)), rtol=2e-6)
        assert {own["num_threads"] for own in threadpool_info() if own["user_api"] == "blas"} == {3}


def test_an_error_on_a_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        threads.for_each(lambda number: 1 / number, [2, 1, 0, 3])


def test_means_alone_need_no_variances(model):
    posterior = model._fitted.posterior
    weights = replace(posterior.weights, variances=None, eigenvectors=None)
    bare = replace(posterior, weights=weights, nodes=replace(posterior.nodes, covariances=None))
    np.testing.assert_array_equal(bare.marginals(X_NEW, True, False).mean, posterior.marginals(X_NEW, True).mean)
    np.testing.assert_array_equal(model.predict(X_NEW), model.predict_distribution(X_NEW).mean)


def test_writing_into_one_result_leaves_the_others(model):
    prediction = model.predict_distribution(X_NEW[:5])
    expected = np.array(prediction.interval())
    for own in (prediction.mean, prediction.variance, *prediction.interval()):
        own[:] = 0.0
    np.testing.assert_array_equal(prediction.interval(), expected)


def test_a_large_result_takes_little_more_memory_than_itself_and_is_the_callers_own(model):
    prediction, last = model.predict_distribution(np.tile(X_NEW, (140, 1))), model.predict_distribution(X_NEW[-1:])
    for ask in (lambda own: (own.mean, own.variance), lambda own: own.interval()):
        tracemalloc.start()
        results, peak = ask(prediction), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 1.3 * sum(result.nbytes for result in results)
        for result, expected in zip(results, ask(last), strict=True):
            np.testing.assert_allclose(result[-1:], expected, rtol=1e-4)
            result[:] = 0.0


def test_the_score_equals_that_of_scikit_learn(model):
    truth, weights = Y_NEW.copy(), np.linspace(0, 2, len(Y_NEW))
    truth[::3], truth[:, 5] = np.nan, 7.0
    seen, varying = ~np.isnan(truth[:, 0]), np.arange(300) != 5
    pair = ((own / UNITS - OFFSETS)[seen][:, varying] for own in (truth, model.predict(X_NEW)))
    assert model.score(X_NEW, truth, weights) == pytest.approx(r2_score(*pair, sample_weight=weights[seen]), rel=1e-8)


def test_an_exact_fit_to_noise_free_data_keeps_the_little_variance_that_is_left():
    x = np.random.default_rng(0).random((50, 1))
    fitted = mogp.SLFM(2).fit(x, np.sin(x * [3, 4]))
    signal = fitted.predict_distribution(np.linspace(0.1, 0.9, 30), noise=False).variance
    shares = signal / fitted.noise_covariance(x[:1])[0].diagonal()
    assert np.all((shares > 1 / 100) & (shares < 3))  # no less than if every cell had been seen at that input
    assert np.median(shares) < 0.5


def test_covariances_that_rounding_left_above_the_prior_are_safe():
    rng = np.random.default_rng(0)
    prior, rounding = random_prior(rng, FAMILIES[-1:], [True]), 1e-5 * rng.normal(size=(10, 10))
    S = np.diag(np.r_[0.1, 0.2, np.ones(8)])
    nodes = NodePosterior(prior, np.zeros((1, 10)), (S,), np.ones(1), *np.zeros((3, 0)))
    rows, spoiled = rng.normal(size=(5, 2)) + 1e3, replace(nodes, covariances=(S + rounding + rounding.T,))
    np.testing.assert_allclose(spoiled.moments(rows).covariance, nodes.moments(rows).covariance, rtol=1e-3)


@pytest.mark.parametrize("family", [FAMILIES[0], FAMILIES[-1]])
def test_draws_have_the_kernels_covariance_over_several_rounds_of_anchors(family):
    rows = np.random.default_rng(0).uniform(-2, 2, (700, 2))
    kernel = Stationary.for_inputs(rows, family).stretched(0.3)
    process = Process.of(Basis(kernel, rows[:10]), rows)
    assert not len(process.rows)
    np.testing.assert_allclose(process.factor @ process.factor.T, kernel.to_gpflow(1.0)(rows), atol=1e-6)
