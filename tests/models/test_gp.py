"""`mogp.GP` against scikit-learn, GPflow, refits and finite differences."""

import pickle
from functools import cache

import gpflow
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

import mogp
from mogp import kernels as k
from mogp.inference.exact.blocks import split_blocks
from mogp.inference.exact.objectives import ExactObjective
from mogp.inference.exact.sparse import SparseObjective
from mogp.inference.tuning.problem import Problem
from mogp.inference.tuning.space import Space
from mogp.kernels.gpflow_kernel import GPflowKernel

rng = np.random.default_rng(0)
X, X_NEW = rng.uniform([0, 100], [6, 130], (30, 2)), rng.uniform([-1, 100], [7, 130], (5, 2))
Y = 40 + 5 * np.column_stack([np.sin(X[:, 0]), np.cos(X[:, 0] + X[:, 1] / 10), X[:, 0] / 3]) + rng.normal(size=(30, 3))
GAPS = np.where(rng.random(Y.shape) < [0.3, 0, 0], np.nan, Y)


def kernel():
    return k.Matern52(20.0, [1.5, 25.0]) + k.RationalQuadratic(3.0, 2.0, 0.7) * k.SquaredExponential(1.0, 40.0)


@cache
def fixed(mean="constant"):
    return mogp.GP(kernel(), noise=0.8, mean=mean, objective=None).fit(X, Y)


def test_evidence_and_predictions_equal_scikit_learns():
    same = 20.0 * sk.Matern([1.5, 25.0], nu=2.5) + 3.0 * sk.RationalQuadratic(2.0, 0.7) * sk.RBF(40.0)
    reference = GaussianProcessRegressor(same, alpha=0.8, optimizer=None).fit(X, Y)
    prediction, (mean, deviation) = (
        fixed("zero").predict_distribution(X_NEW, noise=False),
        reference.predict(X_NEW, True),
    )
    assert fixed("zero").log_evidence_ == pytest.approx(reference.log_marginal_likelihood_value_, abs=1e-8)
    np.testing.assert_allclose([prediction.mean, prediction.variance], [mean, deviation**2], 0, 1e-8)


def test_evidence_and_predictions_equal_gpflows():
    reference = gpflow.models.GPR((X, Y - Y.mean(0)), kernel(), noise_variance=0.8)
    prediction, (mean, variance) = fixed().predict_distribution(X_NEW), reference.predict_y(X_NEW)
    assert fixed().log_evidence_ == pytest.approx(float(reference.log_marginal_likelihood()), abs=1e-8)
    np.testing.assert_allclose([prediction.mean, prediction.variance], [mean + Y.mean(0), variance], 0, 1e-8)
    samples = fixed().predict_distribution(X_NEW, noise=False).sample(20_000)[:, :, 1]
    np.testing.assert_allclose(np.cov(samples.T), reference.predict_f(X_NEW, full_cov=True)[1][1], 0.05, 0.1)
    np.testing.assert_allclose(samples.mean(0), prediction.mean[:, 1], atol=0.1)


def test_components_add_up_and_are_each_terms_posterior():
    parts = fixed().components(X_NEW)
    assert list(parts) == ["1: Matern52", "2: RationalQuadratic * SquaredExponential"]
    np.testing.assert_allclose(sum(mean for mean, _ in parts.values()) + fixed().offset_, fixed().predict(X_NEW))
    cross, covariance = kernel().kernels[0](X, X_NEW).numpy(), kernel()(X).numpy() + 0.8 * np.eye(30)
    np.testing.assert_allclose(parts["1: Matern52"][1][:, 0], 20 - (cross * np.linalg.solve(covariance, cross)).sum(0))


@pytest.mark.parametrize("log_outputs", [False, True])
def test_leave_one_out_equals_refits(log_outputs):
    def fit(rows):
        return mogp.GP(k.Matern32(9.0, 20.0), noise=0.3, mean="zero", objective=None, log_outputs=log_outputs).fit(
            X[rows], GAPS[rows]
        )

    found = fit(np.arange(8)).leave_one_out(X[:8], GAPS[:8])
    for row in range(8):
        refit, y = fit(np.delete(np.arange(8), row)).predict_distribution(X[[row]]), GAPS[[row]]
        expected = np.vstack([refit.mean + 0 * y, refit.variance + 0 * y, refit.log_density(y, joint=False)])
        np.testing.assert_allclose([part[row] for part in found], expected, rtol=1e-9)


@cache
def problem(kind):
    signal = kernel()
    signal.kernels[0].variance.prior = tfp.distributions.Gamma(np.float64(2), np.float64(0.1))
    space = Space(tuple(GPflowKernel.for_inputs(X, own, "kernel") for own in (signal, k.White(0.8))), (20.0, 1.0))
    objective = ExactObjective(split_blocks(X, GAPS - 40), kind if "loo" in kind else "evidence")
    prior = kind if kind in ("values", "coordinates") else None
    return Problem(space, SparseObjective(objective.blocks, points=X[:7]) if kind == "sparse" else objective, prior)


@pytest.mark.parametrize("kind", ["evidence", "loo", "loo_squared", "sparse", "values", "coordinates"])
@settings(derandomize=True, max_examples=5, deadline=None)
@given(st.integers(0, 1000))
def test_gradients_match_finite_differences(kind, seed):
    own = problem(kind)
    shift, direction = np.random.default_rng(seed).normal(size=(2, len(own.space.given)))
    up, middle, down = (own.at(own.space.given + 0.5 * shift + step * direction) for step in (1e-5, 0, -1e-5))
    assert middle.gradient @ direction == pytest.approx((up.value - down.value) / 2e-5, rel=1e-5)


def test_the_optimum_is_at_least_scikit_learns():
    same = sk.ConstantKernel(20.0) * sk.RBF([1.0, 10.0]) + sk.WhiteKernel()
    reference = GaussianProcessRegressor(same, alpha=0).fit(X, Y - Y.mean(0))
    model = mogp.GP("se").fit(X, Y)
    assert model.log_evidence_ > reference.log_marginal_likelihood_value_ - 1e-4
    found = [model.kernel_.variance.numpy(), *model.kernel_.lengthscales.numpy(), model.noise_variance_[0]]
    np.testing.assert_allclose(found, np.exp(reference.kernel_.theta), rtol=0.01)
    assert model.converged_ and np.diff(model.history_["bound"]).min(initial=0) >= 0


def test_the_map_is_gpflows_under_the_same_priors():
    signal, noise = k.Matern32(10.0, 5.0), k.White(1.0)
    for parameter in (signal.variance, signal.lengthscales, noise.variance):
        parameter.prior = tfp.distributions.Gamma(np.float64(4), 4 / parameter.numpy())
    model = mogp.GP(signal, noise=noise, objective="map", tolerance=1e-7).fit(X, Y)
    likelihood = gpflow.likelihoods.Gaussian(model.noise_variance_[0])
    likelihood.variance.prior = noise.variance.prior
    reference = gpflow.models.GPR((X, Y - Y.mean(0)), model.kernel_, likelihood=likelihood)
    assert model.optima_["objective"][0] == pytest.approx(float(reference.log_posterior_density()))
    with tf.GradientTape() as tape:
        loss = reference.training_loss()
    np.testing.assert_allclose(tape.gradient(loss, reference.trainable_variables), 0, atol=1e-3)


def test_each_objective_wins_by_its_own_measure_and_squared_error_gets_a_scale():
    models = [mogp.GP("matern32", objective=goal).fit(X, GAPS) for goal in ("evidence", "loo", "loo_squared")]
    left = [model.leave_one_out(X, GAPS) for model in models]
    assert np.argmax([model.log_evidence_ for model in models]) == 0
    assert np.argmax([np.nansum(own.log_density) for own in left]) == 1
    assert np.argmin([np.nansum((own.mean - GAPS) ** 2) for own in left]) == 2
    assert np.nanmean((left[2].mean - GAPS) ** 2 / left[2].variance) == pytest.approx(1)
    assert models[1].optima_["objective"][0] == pytest.approx(np.nansum(left[1].log_density))


def test_tasks_with_their_own_inputs_share_hyperparameters_and_add_their_evidence():
    tasks = {"a": (pd.DataFrame(X[:12], columns=["u", "v"]), Y[:12, 0]), "b": (X[9:], Y[9:, 1])}
    model = mogp.GP("se").fit_tasks(tasks)
    alone = [mogp.GP(model.kernel_, noise=model.noise_variance_[0], objective=None).fit(*own) for own in tasks.values()]
    assert model.log_evidence_ == pytest.approx(sum(own.log_evidence_ for own in alone), abs=1e-8)
    np.testing.assert_allclose(model.predict(X_NEW)["b"], alone[1].predict(X_NEW))
    with pytest.raises(ValueError, match="In task 'b': X has 1 columns"):
        model.fit_tasks(tasks | {"b": (X[:, 0], Y[:, 0])})


@pytest.mark.parametrize("units", [(1, 1, 1000), (1e-4, 1, 50)])
def test_outputs_in_other_units_get_their_own_scale(units):
    model = mogp.GP("se").fit(X, Y * units)
    sizes = model.output_scales_
    assert np.ptp(np.log(sizes / units)) < 0.5
    same = mogp.GP(model.kernel_, noise=model.noise_variance_[0] / sizes[0] ** 2, objective=None)
    same.fit(X, Y * units / sizes)
    ours, theirs = (own.predict_distribution(X_NEW) for own in (model, same))
    np.testing.assert_allclose([ours.mean / sizes, ours.variance / sizes**2], [theirs.mean, theirs.variance])
    assert model.log_evidence_ == pytest.approx(same.log_evidence_ - len(X) * np.log(sizes).sum())
    assert model.bound_ == pytest.approx(model.log_evidence_)
    np.testing.assert_allclose(model.components(X_NEW)["1: SquaredExponential"][0] + model.offset_, ours.mean)


def test_a_task_on_a_short_range_is_not_taken_for_a_small_one():
    rng = np.random.default_rng(0)
    inputs = {"wide": rng.uniform(0, 12, 40), "short": rng.uniform(1.3, 1.9, 20)}
    tasks = {name: (x, np.sin(x) + rng.normal(0, 0.05, len(x))) for name, x in inputs.items()}
    assert tasks["wide"][1].std() > 8 * tasks["short"][1].std()
    assert (mogp.GP("se").fit_tasks(tasks).output_scales_ == 1).all()


def test_inducing_points_give_gpflows_bound_and_never_an_evidence():
    model = mogp.GP(kernel(), noise=0.8, objective=None, num_inducing=9).fit(X, Y)
    reference = gpflow.models.SGPR((X, Y - Y.mean(0)), kernel(), model._posterior.points, noise_variance=0.8)
    assert model.bound_ == pytest.approx(float(reference.elbo()), rel=1e-5) and model.bound_ < fixed().log_evidence_
    prediction, (mean, variance) = model.predict_distribution(X_NEW), reference.predict_y(X_NEW)
    np.testing.assert_allclose([prediction.mean, prediction.variance], [mean + Y.mean(0), variance], 1e-5)
    assert not hasattr(model, "log_evidence_") and "Bound on the log evidence" in model.summary()
    with pytest.raises(ValueError, match="only a bound"):
        model.integrated_evidence()


def test_a_table_too_large_is_refused_at_once_and_the_named_option_fits_it():
    x = np.random.default_rng(1).uniform(0, 10, 45_000)
    y = np.sin(x) + np.random.default_rng(2).normal(0, 0.1, len(x))
    with pytest.raises(ValueError, match=r"45,000 rows needs .* GiB.*Set num_inducing"):
        mogp.GP().fit(x, y)
    model = mogp.GP("se", num_inducing=15, tolerance=0.5).fit(x, y)
    np.testing.assert_allclose(model.predict(x[:50]), np.sin(x[:50]), atol=0.02)
    assert model.noise_variance_[0] == pytest.approx(0.01, rel=0.05)


@settings(derandomize=True, max_examples=4, deadline=None)
@given(st.floats(-6, 6), st.floats(-6, 6), st.sampled_from([0.0, 1e5]))
def test_a_change_of_units_changes_nothing(log_x, log_y, offset):
    a, b = 10**log_x, 10**log_y
    model, scaled = mogp.GP("matern32").fit(X, Y), mogp.GP("matern32").fit(a * (X + offset), b * (Y + offset))
    np.testing.assert_allclose(scaled.predict(a * (X_NEW + offset)) / b - offset, model.predict(X_NEW), rtol=1e-3)
    assert scaled.log_evidence_ + Y.size * np.log(b) == pytest.approx(model.log_evidence_, abs=1e-3)


def test_dates_and_a_period_in_days_extrapolate():
    days = pd.Series(pd.date_range("2024-01-01", periods=70), name="day")
    y = 3 * np.sin(2 * np.pi * np.arange(70) / 7) + 0.1 * np.arange(70) + norm.rvs(0, 0.1, 70, random_state=1)
    for expression in ("linear + periodic(period=7d, inputs=day)", "linear + periodic"):
        np.testing.assert_allclose(mogp.GP(expression).fit(days[:50], y[:50]).predict(days[50:]), y[50:], atol=0.45)


@pytest.mark.parametrize("y", [np.full(30, 3.0), np.zeros(30), 2 * X[:, 0], np.where(np.arange(30), np.nan, 1.0)])
def test_constant_noise_free_and_single_values_are_reproduced(y):
    prediction = mogp.GP("se").fit(X, y).predict_distribution(X[:1])
    assert prediction.mean == pytest.approx(y[0], abs=1e-3) and np.isfinite(prediction.variance)


def test_a_model_survives_saving_pickling_and_logging(tmp_path):
    model = mogp.GP(num_restarts=1).fit(X, GAPS, log_dir=tmp_path, validation=(X, Y))
    model.save(tmp_path / "fit.mogp")
    for copy in (mogp.load(tmp_path / "fit.mogp"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.impute(X, GAPS).variance, model.impute(X, GAPS).variance)
        assert copy.summary() == model.summary() and copy.optima_.equals(model.optima_)
    assert "Log evidence" in model.summary() and model.history_["validation_smse"].iloc[-1] < 0.2


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"objective": "cv"}, "objective is 'cv'"),
        ({"objective": None}, "give both kernel and noise"),
        ({"noise": -1}, "noise is -1"),
        ({"mean": 0}, "mean is 0"),
        ({"num_inducing": 5, "objective": "loo"}, "Inducing points serve"),
        ({"kernel": "constant(variance=fixed(1e20))", "noise": 1e-20}, "not positive definite"),
    ],
)
def test_wrong_settings_are_named(given, message):
    with pytest.raises(ValueError, match=message):
        mogp.GP(**given).fit(X, Y)


def test_a_climb_cut_short_warns_and_leave_one_out_wants_the_training_table():
    with pytest.warns(ConvergenceWarning, match="Raise max_sweeps"):
        mogp.GP("se", max_sweeps=1).fit(X, Y)
    with pytest.raises(ValueError, match="not the table"):
        fixed().leave_one_out(X, Y + 1)


def test_an_average_does_not_drop_its_members_log_outputs():
    with pytest.raises(ValueError, match="Give them to the ModelAverage"):
        mogp.ModelAverage([mogp.GP("se", log_outputs=True), "matern12"]).fit([0.0, 1.0, 2.0], [1.0, 2.0, 4.0])


@pytest.mark.parametrize("settings", [{}, {"kernel": "se", "objective": "loo"}, {"num_inducing": 3}])
def test_one_row_leaves_a_doubt_of_the_values_size(settings):
    model = mogp.GP(**settings).fit([[0.0, 1.0]], [30.0])
    prediction = model.predict_distribution([[0.0, 1.0], [50.0, 50.0]])
    np.testing.assert_allclose(prediction.mean, 30.0)
    np.testing.assert_allclose(prediction.variance, [90 + 900 * 90 / 990, 990], rtol=1e-4)  # the noise is a tenth
    assert "says nothing" in model.summary()


def test_an_anova_for_another_number_of_inputs_is_refused():
    inputs = np.random.default_rng(0).normal(size=(8, 3))
    with pytest.raises(ValueError, match=r"3 columns.*the number of inputs that it was built for"):
        mogp.GP(mogp.kernels.FunctionalANOVA(1)).fit(inputs, inputs[:, 0])


@pytest.mark.parametrize("seed", range(3))
def test_a_lone_inputs_relevance_is_the_share_of_variance_that_is_predicted(seed):
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=15)
    values = np.sin(inputs) + rng.normal(0, 0.1, 15)
    model = mogp.GP("se").fit(inputs, values)
    assert model.relevances_ == pytest.approx([model.predict(inputs).var() / values.var()])


def test_inputs_that_move_together_have_relevances_of_at_most_one():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(30, 1)) + rng.normal(0, 0.05, (30, 2))
    shares = mogp.GP("linear").fit(inputs, inputs[:, 0] - inputs[:, 1] + rng.normal(0, 0.01, 30)).relevances_
    assert shares.min() > 0.9 and shares.max() <= 1


def test_an_average_warns_of_a_model_that_has_not_converged():
    inputs = np.linspace(0, 5, 20)
    with pytest.warns(ConvergenceWarning, match="'hasty' was still rising"):
        model = mogp.ModelAverage({"hasty": mogp.GP("se", max_sweeps=1)}).fit(inputs, np.sin(3 * inputs))
    assert not model.converged_
