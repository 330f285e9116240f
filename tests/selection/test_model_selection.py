"""Choosing among kernels, inputs and optima, and integrating over hyperparameters."""

import os
import re
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
import tensorflow_probability as tfp
from large_tables import WIDE
from scipy.special import logsumexp, softmax
from scipy.stats import gamma, norm

import mogp
from experiments import mauna_loa, robot_arm
from mogp import kernels as k
from mogp.posteriors.weights import WeightPosterior
from mogp.selection import input_directions, objective_surface, plot, search_kernels


def noisy(f, deviation, seed=0):
    return f + np.random.default_rng(seed).normal(0, deviation, np.shape(f))


x = np.random.default_rng(0).uniform(0, 6, 12)
y = noisy(np.sin(x), 0.3)


def two_parameter_model(**settings):
    """The lengthscale has a prior of the user's, and the noise has the default one."""
    kernel = k.from_expression("se(variance=fixed(1))", x)
    kernel.lengthscales.prior = tfp.distributions.Gamma(np.float64(3), np.float64(2))
    return mogp.GP(kernel, mean="zero", **settings)


@cache
def quadrature():
    """On a grid of log lengthscale and log noise: those, the log of each cell's mass, and the prediction at 3.5."""
    axes = np.linspace(-4, 3, 140), np.linspace(-10, 3, 130)
    log_length, log_noise = (own.ravel() for own in np.meshgrid(*axes))
    length = np.exp(log_length)[:, None]
    C = np.exp(-0.5 * ((x[:, None] - x) / length[..., None]) ** 2) + np.exp(log_noise)[:, None, None] * np.eye(12)
    inverse, cross = np.linalg.inv(C), np.exp(-0.5 * ((3.5 - x) / length) ** 2)
    log_mass = -0.5 * (inverse @ y @ y + np.linalg.slogdet(2 * np.pi * C)[1]) + np.log(
        np.prod([a[1] - a[0] for a in axes])
    )
    log_mass += (
        gamma.logpdf(length[:, 0], 3, scale=0.5) + log_length + norm.logpdf(log_noise, np.log(0.1 * y @ y / 12), 3)
    )
    variance = 1 + np.exp(log_noise) - np.einsum("gi,gij,gj->g", cross, inverse, cross)
    return log_length, log_noise, log_mass, np.sum(cross * (inverse @ y), 1), variance


def test_the_integrated_evidence_matches_quadrature():
    found = two_parameter_model().fit(x, y).integrated_evidence()
    assert abs(found.log_evidence - logsumexp(quadrature()[2])) < 3 * found.standard_error < 0.15


def test_mcmc_matches_quadrature_and_predictions_average_over_it(tmp_path):
    log_length, log_noise, log_mass, mean, variance = quadrature()
    model, weights = two_parameter_model(inference="mcmc", num_draws=120).fit(x, y), softmax(log_mass)
    for name, values in (("lengthscales", log_length), ("noise_variance", log_noise)):
        order, drawn = np.argsort(values), np.log(model.samples_[name])
        for level in (0.15, 0.5, 0.85):
            below = np.interp(drawn.quantile(level), values[order], np.cumsum(weights[order]))
            assert below == pytest.approx(level, abs=0.08)
    model.save(tmp_path / "fit.mogp")
    loaded = mogp.load(tmp_path / "fit.mogp")
    prediction = loaded.predict_distribution([3.5])
    assert prediction.mean[0] == pytest.approx(weights @ mean, abs=0.02)
    assert prediction.variance[0] == pytest.approx(weights @ (variance + (mean - weights @ mean) ** 2), rel=0.15)
    assert loaded.converged_ and loaded.to_arviz().posterior["lengthscales"].shape == (4, 120)


def test_restarts_report_both_optima_and_they_are_the_surfaces_peaks():
    X, y = [-7.3, -6.9, -3.5, 1.6, 2.1, 4.7, 6.2], [0.95, 0.58, -1.28, -0.63, -0.53, -2.34, -0.96]  # picked for it
    model = mogp.GP("se(variance=fixed(1))", mean="zero", num_restarts=20).fit(X, y)
    assert len(model.optima_) == 2 and model.optima_["starts"].sum() >= 20
    for _, optimum in model.optima_.iterrows():
        grid = {name: optimum[name] * np.array([0.9, 1, 1.1]) for name in ("lengthscales", "noise_variance")}
        surface = objective_surface(model, grid).to_numpy()
        assert surface.argmax() == 4 and surface[1, 1] == pytest.approx(optimum["objective"])
    assert len(plot.plot_surface(model, grid).axes[0].lines[0].get_xdata()) == 2


def test_relevance_determination_drops_the_irrelevant_inputs():
    X = np.random.default_rng(1).normal(size=(120, 6))
    model = mogp.GP("se").fit(X, noisy(np.sin(2 * X[:, 1]) + 0.5 * X[:, 4] ** 2, 0.1))
    assert model.relevances_[[1, 4]].min() > 0.2 and np.delete(model.relevances_, [1, 4]).max() < 0.002
    assert np.delete(model.kernel_.lengthscales.numpy(), [1, 4]).min() > 30


def test_factor_analysis_finds_a_planted_direction_and_beats_relevance_determination():
    X = np.random.default_rng(2).normal(size=(100, 5)) * [1, 10, 0.1, 1, 1]
    planted = np.array([0.6, -0.05, 4.0, 0.0, 0.5])
    model, target = mogp.GP("fa"), noisy(np.sin(2 * X @ planted), 0.1)
    directions = input_directions(model.fit(X, target))
    for found in (model.kernel_.directions.numpy()[:, 0], directions.iloc[0, 1:]):
        assert abs(np.corrcoef(X @ found, X @ planted)[0, 1]) > 0.999
    assert directions["share"][0] > 0.99 and model.log_evidence_ > mogp.GP("se").fit(X, target).log_evidence_ + 30


def test_anova_finds_the_interacting_pair_and_warping_undoes_a_chirp():
    X = np.random.default_rng(3).uniform(-2, 2, (90, 3))
    kernel = mogp.GP("anova").fit(X, noisy(np.sin(X[:, 1]) + np.sin(X[:, 0] * X[:, 2]), 0.05)).kernel_
    assert kernel.pair_variances[1] > 100 * np.delete(kernel.pair_variances.numpy(), 1).max()
    t = np.linspace(0, 1, 90)
    warped, plain = (mogp.GP(own).fit(t, noisy(np.sin(30 * t**3), 0.05)) for own in ("warp(se)", "se"))
    assert warped.log_evidence_ > plain.log_evidence_ + 15
    assert np.corrcoef(warped.kernel_.warp(t[:, None])[:, 0], t**3)[0, 1] > 0.99


@pytest.mark.parametrize("truth", ["se(lengthscale=0.7)", "matern12(lengthscale=2)", "periodic(period=1.7)"])
def test_the_comparison_prefers_the_kernel_that_made_the_data(truth):
    t = pd.DataFrame({"t": np.random.default_rng(4).uniform(0, 10, 70)})
    models = {name: mogp.GP(name) for name in ("se", "matern12", "periodic")}
    table = mogp.compare(models, t, noisy(k.sample_prior(truth, t, 1)[0], 0.05), folds=None, evidence=True)
    assert table.loc[truth.partition("(")[0], "probability"] > 0.95 and table["probability"].sum() == pytest.approx(1)
    assert table.loc[truth.partition("(")[0], "relevance_t"] == pytest.approx(1, abs=0.3)


def test_a_bound_is_never_an_evidence_and_the_average_gets_a_row():
    models = {"se": mogp.GP("se"), "line": mogp.GP("linear"), "sparse": mogp.GP("se", num_inducing=4)}
    table = mogp.compare(models | {"independent": mogp.IndependentGP()}, x, y, num_folds=2, evidence=True, average=True)
    assert list(table["log_evidence"].dropna().index) == list(table["probability"].dropna().index) == ["se", "line"]
    assert list(table["bound"].dropna().index) == ["sparse", "independent"]
    assert table.loc["average", "smse"] < table.loc[["se", "line"], "smse"].max()
    with pytest.raises(ValueError, match="only a bound"):
        mogp.ModelAverage(models).fit(x, y)


def test_the_average_is_the_mixture_by_posterior_probability(tmp_path):
    members = [
        mogp.GP(k.from_expression(f"{name}(variance=fixed(1), lengthscale=fixed(1))", x), noise=0.1)
        for name in ("se", "matern32")
    ]
    model = mogp.ModelAverage(members, stored_draws=200).fit(x, np.exp(y))
    model.set_params(log_outputs=True).fit(x, np.exp(y)).save(tmp_path / "fit.mogp")
    alone = [member.set_params(log_outputs=True).fit(x, np.exp(y)) for member in members]
    weights, loaded = softmax([own.log_evidence_ for own in alone]), mogp.load(tmp_path / "fit.mogp")
    np.testing.assert_allclose(loaded.evidence_["log_evidence"], [own.integrated_evidence()[0] for own in alone])
    np.testing.assert_allclose(loaded.evidence_["probability"], weights)
    densities = [np.exp(own.predict_distribution([7.0]).log_density([1.5])[0]) for own in (loaded, *alone)]
    assert densities[0] == pytest.approx(weights @ densities[1:], rel=0.005) and 0.1 < weights[0] < 0.9
    assert "model 2" in loaded.summary()


def test_the_search_finds_a_trend_plus_a_season():
    t = np.random.default_rng(5).uniform(0, 10, 60)
    found = search_kernels(t, noisy(0.5 * t + np.sin(2 * np.pi * t / 1.3), 0.1), ["se", "periodic", "linear"])
    assert sorted(found.expression.split(" + ")) == ["linear", "periodic"] and found.table.index[0] == found.expression
    assert found.model.predict([15.0])[0] == pytest.approx(7.5 + np.sin(2 * np.pi * 15 / 1.3), abs=0.3)
    assert found.table["log_evidence"].iloc[0] == pytest.approx(found.model.integrated_evidence()[0], abs=0.5)
    curve = plot.plot_components(found.model, np.sort(t)).axes[0].lines[0].get_ydata()
    np.testing.assert_allclose(curve, next(iter(found.model.components(np.sort(t)).values()))[0])


def test_the_plot_of_the_prior_shows_its_samples():
    curves = [line.get_ydata() for line in k.plot_prior(["nn", k.Matern12()], np.sort(x)).axes[1].lines]
    np.testing.assert_array_equal(curves, k.sample_prior(k.Matern12(), np.sort(x)))


@pytest.mark.parametrize("page", ["kernels.md", "model-selection.md", "classification.md"])
def test_the_manuals_examples_run(page, tmp_path, monkeypatch):
    text, namespace = (Path(__file__).parents[2] / "docs" / page).read_text("utf-8"), {}
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), namespace)
    assert namespace["model"].score(namespace["X"], namespace["y"]) > 0.8


needs_data = pytest.mark.skipif(not os.environ.get("MOGP_DATA_DIR"), reason="MOGP_DATA_DIR is not set")


@needs_data
def test_mauna_loas_form_alone_reaches_what_scikit_learn_does_from_a_good_guess():
    train = mauna_loa.load()[0]
    model, reference = mogp.GP(mauna_loa.FORM).fit(train[["year"]], train["co2_ppm"]), mauna_loa.fit_scikit_learn(train)
    assert model.log_evidence_ > reference.log_marginal_likelihood_value_ - model.tolerance
    assert model.noise_variance_[0] == pytest.approx(reference.kernel_.k2.noise_level, rel=0.01)


@needs_data
def test_the_robot_arms_full_file_is_used_without_the_test_rows_that_it_repeats(tmp_path):
    blocks = robot_arm.load(10, None)
    fresh, repeated = np.random.default_rng(0).normal(size=(5, 28)), np.pad(blocks.X_test[:3], ((0, 0), (0, 7)))
    scipy.io.savemat(tmp_path / "full.mat", {"sarcos_inv": np.vstack([repeated, fresh])})
    split = robot_arm.load(100, tmp_path / "full.mat")
    np.testing.assert_array_equal(np.column_stack([split.X, split.Y]), fresh[:, :22])
    assert len(split.X_test) == 4449


def test_a_classifier_has_directions_but_no_surface():
    X = np.random.default_rng(0).normal(size=(80, 3))
    model = mogp.GPClassifier("fa").fit(X, noisy(X[:, 0] - X[:, 1], 0.2) > 0)
    share, *weights = input_directions(model).iloc[0]
    assert share > 0.9
    assert abs(np.dot(weights, [1, -1, 0])) > 0.98 * np.sqrt(2) * np.linalg.norm(weights)
    with pytest.raises(ValueError, match=r"needs a fitted mogp\.GP"):
        objective_surface(model, {})


def test_the_directions_of_a_wide_model_come_from_some_outputs(monkeypatch):
    X, counts, unpack = np.random.default_rng(0).normal(size=(30, 2)), [], WeightPosterior.of
    model = mogp.GPRN(0, solver=WIDE).fit(X, noisy(np.outer(np.sin(X[:, 1]), np.ones(600)), 0.1))
    monkeypatch.setattr(WeightPosterior, "of", lambda prior, own: counts.append(len(own.means)) or unpack(prior, own))
    assert input_directions(model).iloc[0, 1] == pytest.approx(0, abs=0.05)
    assert 0 < sum(counts) <= 256


def test_a_surface_refuses_values_that_a_parameter_cannot_take():
    with pytest.raises(ValueError, match="gives lengthscales the value 0"):
        objective_surface(mogp.GP("se").fit(x, y), {"lengthscales": [0, 1], "noise_variance": [0.1]})
