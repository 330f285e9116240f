"""The fit of constant weights to many complete outputs."""

import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

import mogp
from mogp import metrics
from mogp.inducing.basis import Basis
from mogp.inference.lmc.elbo import InducingELBO
from mogp.inference.lmc.fit import LMCFit
from mogp.inference.lmc.projection import ProjectedELBO, tells_nodes_apart
from mogp.inference.lmc.smoother import Eigenfeatures, Smoother
from mogp.inference.lmc.start import Survey
from mogp.inference.shared.observations import Observations
from mogp.kernels.stationary import Stationary
from tests.models.test_baselines import assert_close, dense_posterior, evidence, within_rows


def table(rows, outputs, noise=0.2, seed=0):
    """A slow and a fast latent, with weights so alike that each principal component holds both."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 6, (rows, 1))
    latents = np.column_stack([np.sin(0.8 * X), np.sin(5 * X) + np.cos(3.3 * X)])
    W = rng.normal(size=(2, outputs)) + rng.normal(size=outputs)
    return X, latents @ W + noise * rng.uniform(0.5, 1.5, outputs) * rng.normal(size=(rows, outputs)), W


def started(X, Y, components=([0], [1])):
    data, rng = Observations.group(X, (Y - np.nanmean(Y, 0)) / np.nanstd(Y, 0)), np.random.default_rng(0)
    survey = Survey(data, rng)
    return data, survey.start(survey.pilots([None]) * len(components), components, node_noise=True), rng


@pytest.mark.parametrize("model", [mogp.SLFM(2), mogp.LMC(2)], ids=repr)
def test_an_exact_fit_equals_a_dense_gaussian(model):
    X, Y, _ = table(26, 17)
    X_new = np.array([[0.5], [6.5]])
    assert tells_nodes_apart(*started(X, Y)[:2])
    log_evidence, mean, covariance = dense_posterior(model.fit(X, Y), X, Y, X_new)
    assert_close(evidence(model), log_evidence)
    assert_close(model.predict(X_new), mean[-2:], "cmogp-classes")
    assert_close(model.predict_distribution(X_new).covariance(), within_rows(covariance)[-2:], "cmogp-classes")


@pytest.mark.parametrize("joint", [True, False])
def test_the_projected_bound_equals_the_general_one(joint):
    data, start, rng = started(*table(40, 19)[:2])
    start = start.at(start.parameters + 0.1 * rng.normal(size=len(start.parameters)))
    mixing = LMCFit(data, start, 9, 1e-3, rng).inducing_elbo(start).model
    projected, general = ProjectedELBO(data, mixing, joint), InducingELBO(data, mixing, joint)
    np.testing.assert_allclose(projected.value, general.value, atol=1e-3)
    ours, theirs = (own.node_posterior(np.zeros(40, bool)) for own in (projected, general))
    np.testing.assert_allclose(ours.mean, theirs.mean, atol=1e-3)
    for pair in zip(ours.covariances, theirs.covariances, strict=True):
        assert_close(*pair)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.sampled_from(["Matern12", "SquaredExponential"]), st.sampled_from([0.0, 0.5]))
def test_a_smoother_has_the_collapsed_bound_and_its_gradient(seed, family, floor):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(30, 2))
    scores = np.sin(X) + 0.3 * rng.normal(size=X.shape)
    scores -= scores.mean(0)
    kernel = Stationary.for_inputs(X, family)
    smoother = Smoother(Eigenfeatures(Basis(kernel, X[:7]), X), scores, np.full(2, floor))
    K, centring = kernel.matrix(X)[0], np.eye(30) - 1 / 30
    kept = K[:, :7] @ np.linalg.solve(K[:7, :7], K[:7])
    expected = sum(
        scipy.stats.multivariate_normal(cov=noise * (np.eye(30) + ratio * centring @ kept @ centring)).logpdf(z)
        - 0.5 * ratio * np.trace(K - kept)
        for z, ratio, noise in zip(scores.T, smoother.ratios, smoother.noise, strict=True)
    )
    np.testing.assert_allclose(smoother.elbo, expected, rtol=1e-7)
    assert (smoother.noise >= floor).all()
    steps = 1e-6 * np.eye(2)
    ahead, behind = ([smoother.moved(kernel.parameters + sign * own).value for own in steps] for sign in (1, -1))
    np.testing.assert_allclose(smoother.slope[0], np.subtract(ahead, behind) / 2e-6, rtol=1e-4, atol=1e-5)


def test_latents_of_different_scales_are_recovered():
    X, Y, W = table(2000, 30)
    found = mogp.SLFM(2).fit(X, Y).weights_
    # The slow latent can hold none of the fast one, which fixes the fast one's weights. The converse is not so.
    assert np.abs(np.corrcoef(W[1], found.T)[0, 1:]).max() > 0.995


@pytest.mark.parametrize("noise", [0.0, 0.2])
def test_it_predicts_as_well_as_the_joint_ascent(noise, monkeypatch):
    X, Y, _ = table(300, 24, noise)
    Y += 1e-4 * np.random.default_rng(1).normal(size=Y.shape)

    def score():
        prediction = mogp.SLFM(2).fit(X[:100], Y[:100]).predict_distribution(X[100:])
        return metrics.msll(Y[100:], prediction.mean, prediction.variance, Y[:100])

    unmixed = score()
    monkeypatch.setattr("mogp.inference.lmc.fit.tells_nodes_apart", lambda *_: False)
    assert unmixed < 0.98 * score()


def test_gaps_few_outputs_and_repeated_components_take_the_joint_ascent():
    X, Y, _ = table(30, 40)
    assert not tells_nodes_apart(*started(X, Y[:, :10])[:2])
    assert not tells_nodes_apart(*started(X, Y, ([0, 1], [0, 1]))[:2])
    Y[0, 0] = np.nan
    assert not tells_nodes_apart(*started(X, Y)[:2])


@pytest.mark.parametrize("has_gap", [False, True])
def test_intervals_allow_for_weights_fitted_on_few_rows(has_gap):
    rng = np.random.default_rng(0)
    X = np.tile(np.linspace(0, 1, 12), 2)[:, None]
    Y = np.cos(np.pi * X * np.arange(1, 5)) @ rng.normal(size=(4, 300)) + 0.3 * rng.normal(size=(24, 300))
    Y[0, 0] = np.nan if has_gap else Y[0, 0]
    lower, upper = mogp.SLFM(4).fit(X[:12], Y[:12]).predict_distribution(X[12:]).interval(0.95)
    assert 0.93 < metrics.coverage(Y[12:], lower, upper) < 0.98
