"""`mogp.GPClassifier` against scikit-learn, numerical integration, refits and finite differences."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.special import expit, ndtr, rel_entr
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process import kernels as sk
from sklearn.multiclass import OneVsRestClassifier

import mogp
from mogp import kernels as k
from mogp.inference.classification import links, sites
from mogp.inference.classification.objective import ClassObjective
from mogp.kernels.gpflow_kernel import GPflowKernel

RESPONSES = {"probit": ndtr, "logistic": expit}
each_link, each_method = (
    pytest.mark.parametrize("link", RESPONSES),
    pytest.mark.parametrize("method", ["ep", "laplace"]),
)


def simulate(count, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (count, 2))
    chance = ndtr(3 * np.sin(1.5 * X[:, 0]))
    return X, rng.random(count) < chance, chance


X, y, _ = simulate(40, 0)


def fixed(X, y, **settings):
    return mogp.GPClassifier(k.SquaredExponential(4.0, [0.9, 3.0]), objective=None, **settings).fit(X, y)


def test_laplace_equals_scikit_learns_classifier():
    reference = GaussianProcessClassifier(4.0 * sk.RBF([0.9, 3.0]), optimizer=None).fit(X, y)
    model, X_new = fixed(X, y, link="logistic", inference="laplace"), simulate(9, 1)[0]
    assert model.log_evidence_ == pytest.approx(reference.log_marginal_likelihood_value_, abs=1e-8)
    np.testing.assert_allclose(model.predict_proba(X_new), reference.predict_proba(X_new), atol=1e-3)  # its erf series
    np.testing.assert_array_equal(model.predict(X_new), reference.predict(X_new))


@each_link
@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.floats(-15, 15), st.floats(1e-3, 400))
def test_averaged_responses_match_quadrature(link, mean, variance):
    deviation, r = np.sqrt(variance), RESPONSES[link]
    expected = quad(lambda z: r(mean + deviation * z) * norm.pdf(z), -9, 9, points=[np.clip(-mean / deviation, -8, 8)])
    found = links.averaged(link, np.ones(1), np.array([mean]), np.array([variance]))
    assert np.exp(found.value[0]) == pytest.approx(expected[0], abs=1e-7)


@each_link
def test_expectation_propagation_is_close_to_numerical_integration_and_closer_than_laplace(link):
    points, signs = np.array([[0.0, 0], [0.6, 1], [1.5, 0]]), np.array([1, 1, -1])
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    root = np.linalg.cholesky(k.SquaredExponential(4.0, [0.9, 3.0])(points))
    f = np.array(list(itertools.product(nodes, repeat=3))) @ root.T
    mass = np.prod(list(itertools.product(weights / weights.sum(), repeat=3)), 1) * RESPONSES[link](signs * f).prod(1)
    ep, laplace = (fixed(points, signs, link=link, inference=method) for method in ("ep", "laplace"))
    assert abs(ep.log_evidence_ - np.log(mass.sum())) < min(0.005, abs(laplace.log_evidence_ - np.log(mass.sum())))
    mean, variance = ep.predict_latent(points)
    np.testing.assert_allclose(mean, mass @ f / mass.sum(), atol=0.01)
    np.testing.assert_allclose(variance, mass @ (f - mean) ** 2 / mass.sum(), rtol=0.05)


@each_link
@each_method
def test_gradients_match_finite_differences(link, method):
    signal, objective = (
        GPflowKernel.for_inputs(X, k.Matern52(6.0, [0.9, 3.0]), "kernel"),
        ClassObjective(X, 2.0 * y - 1, link, method),
    )
    steps = 1e-4 * np.eye(3)
    up, down = (
        [objective((signal.at(signal.parameters + sign * step),), False).value for step in steps] for sign in (1, -1)
    )
    np.testing.assert_allclose(objective((signal,), True).gradient, np.subtract(up, down) / 2e-4, 1e-4, 1e-4)


@each_method
def test_the_cavities_are_close_to_refits(method):
    rows = range(0, 40, 4)
    refits = [fixed(np.delete(X, n, 0), np.delete(y, n), inference=method).predict_proba(X[[n]])[0] for n in rows]
    np.testing.assert_allclose(fixed(X, y, inference=method).leave_one_out()[rows], refits, atol=0.02)


def test_variances_stay_precise_at_sites_that_say_next_to_nothing():
    K, precision = 4 * np.exp(-np.square(X[:, None] - X).sum(2)), np.geomspace(1e-25, 10, len(X))[np.argsort(X[:, 0])]
    expected = np.linalg.solve(np.eye(len(X)) + K * precision, K).diagonal()
    np.testing.assert_allclose(
        sites.Approximation(K, sites.LabelSites(precision, precision)).variance, expected, rtol=1e-9
    )


@each_link
@pytest.mark.parametrize("variance", [1.0, 1e3, 1e5])
def test_propagation_settles_in_few_iterations_on_separable_classes(link, variance):
    K = variance * np.exp(-np.square(X[:, None] - X).sum(2) / 8)
    assert sites.propagate(K, np.sign(X[:, 0]), link, None, max_iterations=25).converged


def test_the_pac_bayes_bound_solves_its_inequality_and_holds():
    (points, labels, _), (X_new, y_new, _) = simulate(200, 2), simulate(4000, 3)
    rough = k.Matern32(4.0, [0.9, 3.0])
    model = mogp.GPClassifier(rough, objective=None).fit(points, labels)
    bound, K, sites = model.pac_bayes_bound(0.05), rough(points).numpy(), model._fitted.posterior
    covariance = np.linalg.inv(np.linalg.inv(K) + np.diag(sites.precision))
    mean, ratio = covariance @ sites.shift, np.linalg.solve(K, covariance)
    divergence = 0.5 * (ratio.trace() + mean @ np.linalg.solve(K, mean) - 200 - np.linalg.slogdet(ratio)[1])
    assert bound.divergence == pytest.approx(divergence, rel=1e-6)
    q, p = bound.training_error, bound.gibbs_bound
    assert rel_entr(q, p) + rel_entr(1 - q, 1 - p) == pytest.approx((divergence + np.log(201 / 0.05)) / 200)
    mean, variance = model.predict_latent(X_new)
    assert ndtr(np.where(y_new, -mean, mean) / np.sqrt(variance)).mean() < bound.gibbs_bound < 0.5
    assert 1 - model.score(X_new, y_new) < bound.predictive_bound


@pytest.mark.parametrize("given", [{"kernel": k.Matern32(), "max_sweeps": 50}, {"kernel": "se", "objective": None}])
def test_there_is_no_bound_where_the_data_shaped_the_kernel(given):
    with pytest.raises(ValueError, match="fixed before these rows"):
        mogp.GPClassifier(**given).fit(X, y).pac_bayes_bound()


def test_a_default_fit_finds_the_probabilities_and_survives_saving(tmp_path):
    (points, labels, _), (X_new, _, chance) = simulate(150, 4), simulate(300, 5)
    model = mogp.GPClassifier().fit(pd.DataFrame(points, columns=["a", "b"]), pd.Series(np.where(labels, "yes", "no")))
    assert np.abs(model.predict_proba(X_new)[:, 1] - chance).mean() < 0.06
    assert model.kernel_.lengthscales[1] > 4 * model.kernel_.lengthscales[0]
    assert model.alignment_ == pytest.approx(k.alignment(model.kernel_, points, labels))
    model.save(tmp_path / "fit.mogp")
    for copy in (mogp.load(tmp_path / "fit.mogp"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict_proba(X_new), model.predict_proba(X_new))
        assert copy.summary() == model.summary() and set(copy.predict(X_new)) == {"yes", "no"}


@each_method
def test_separable_classes_converge_and_more_classes_go_one_against_the_rest(method):
    x = np.linspace(0, 3, 24, endpoint=False)[:, None]
    labels, model = x[:, 0].astype(int), mogp.GPClassifier("se", inference=method, objective="evidence")
    with pytest.raises(ValueError, match="OneVsRestClassifier"):
        model.fit(x, labels)
    many = OneVsRestClassifier(model).fit(x, labels)
    assert many.score(x, labels) == 1 and all(own.converged_ for own in many.estimators_)


@pytest.mark.parametrize(
    ("labels", "message"),
    [(np.ones(40), "two classes"), (np.where(y, 1, np.nan), "no label at position"), (y[:9], "40 rows and y has 9")],
)
def test_wrong_labels_are_named(labels, message):
    with pytest.raises(ValueError, match=message):
        mogp.GPClassifier().fit(X, labels)
