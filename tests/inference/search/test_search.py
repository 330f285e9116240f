"""What the default, num_latents="auto", chooses on data whose truth is known."""

import gpflow
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import mogp
from mogp import datasets, metrics
from mogp.inference.search.calibration import variance_factor
from mogp.inference.search.holdout import Losses, hold_out

FEW_AND_MANY = pytest.mark.parametrize("num_outputs", [5, 60])


def smooth_functions(x, count, rng):
    covariance = np.exp(-0.5 * np.subtract.outer(x, x) ** 2 / 0.08**2) + 1e-8 * np.eye(len(x))
    return np.linalg.cholesky(covariance) @ rng.standard_normal((len(x), count))


def split(x, Y):
    return x[:120], Y[:120], x[120:], Y[120:]


def varying_nodes(model):
    return sum(kernel is not None for kernel in model.weight_kernels_)


@FEW_AND_MANY
@pytest.mark.parametrize("signal", [0.0, 1.0], ids=["pure noise", "independent outputs"])
def test_no_harm_where_outputs_share_nothing(signal, num_outputs):
    rng = np.random.default_rng(1)
    x = rng.random(400)
    Y = signal * smooth_functions(x, num_outputs, rng) + 0.3 * rng.standard_normal((400, num_outputs))
    X, Y, X_test, Y_test = split(x, Y)
    ours, simple = (model.fit(X, Y).predict_distribution(X_test) for model in (mogp.GPRN(), mogp.IndependentGP()))
    assert metrics.smse(Y_test, ours.mean, Y) < 1.03 * metrics.smse(Y_test, simple.mean, Y)
    assert metrics.joint_log_score(Y_test, ours) > metrics.joint_log_score(Y_test, simple) - 0.02


@FEW_AND_MANY
def test_constant_weights_are_kept_constant(num_outputs):
    rng = np.random.default_rng(2)
    x = rng.random(400)
    nodes = smooth_functions(x, 2, rng) + 0.3 * rng.standard_normal((400, 2))
    X, Y, X_test, Y_test = split(
        x, nodes @ rng.normal(size=(2, num_outputs)) + 0.2 * rng.normal(size=(400, num_outputs))
    )
    model = mogp.GPRN().fit(X, Y)
    assert model.num_latents_ in (2, 3)
    assert varying_nodes(model) == 0
    assert metrics.coverage(Y_test, *model.predict_distribution(X_test).interval()) == pytest.approx(0.95, abs=0.04)


@pytest.mark.parametrize("num_outputs", [12, 60])
def test_varying_weights_are_found(num_outputs):
    X, Y, X_test, Y_test = datasets.simulate(200, 300, num_outputs, num_latents=2)
    model, constant = mogp.GPRN().fit(X, Y), mogp.GPRN(weights="constant").fit(X, Y)
    assert varying_nodes(model) >= 1
    assert varying_nodes(constant) == 0
    scores = [metrics.joint_log_score(Y_test, fit.predict_distribution(X_test)) for fit in (model, constant)]
    assert scores[0] > scores[1]


@pytest.mark.parametrize(
    ("num_latents", "num_inputs", "solver"), [("auto", 1, "local"), (1, 1, "local"), ("auto", 5, "lmc")]
)
def test_a_long_table_with_few_outputs_fills_a_gap_from_the_others(num_latents, num_inputs, solver):
    rng = np.random.default_rng(3)
    x = np.linspace(0, 1, 1600)
    truth = np.outer(np.sin(60 * x) * np.cos(9 * x), [1.0, -2.0, 0.5]) + 0.1 * np.sin(np.outer(x, [31, 43, 53]))
    Y = truth + 0.05 * rng.standard_normal(truth.shape)
    Y[600:900, 1] = np.nan
    X = np.pad(x[:, None], [(0, 0), (0, num_inputs - 1)])
    model = mogp.GPRN(num_latents).fit(X, Y)
    filled = model.impute(X, Y)
    assert f"Solver: {solver}" in model.summary()
    assert np.sqrt(np.mean((filled.mean - truth)[600:900, 1] ** 2)) < 0.25 * truth[:, 1].std()
    assert metrics.coverage(np.where(np.isnan(Y), truth, np.nan), *filled.interval()) > 0.9


@pytest.fixture(scope="module")
def calibrated():
    rng = np.random.default_rng(4)
    X = rng.random((80, 3))
    parts, weights = np.column_stack([0 * X[:, 0], np.sin(6 * X[:, 1]), X[:, 2]]), rng.normal(size=40)
    Y = np.outer(parts.sum(1), weights) + 0.1 * rng.standard_t(3, (80, 40))
    return mogp.GPRN().fit(X, Y), X, parts.var(0) * np.mean(weights**2 / Y.var(0))


def test_the_summary_names_the_choice_and_the_inputs_that_matter(calibrated):
    model, _, shares = calibrated
    np.testing.assert_allclose(model.relevances_, shares, rtol=0.25, atol=0.005)
    assert f"Nodes: {model.num_latents_}," in model.summary()
    assert "held-out rows" in model.summary()
    assert "each: input 1 " in model.summary()


def test_calibration_reaches_samples_covariances_and_saved_files(calibrated, tmp_path):
    model, X, _ = calibrated
    noisy, signal = (model.predict_distribution(X[:3], noise=noise) for noise in (True, False))
    np.testing.assert_allclose(noisy.covariance() - signal.covariance(), model.noise_covariance(X[:3]), atol=1e-10)
    assert np.mean(noisy.sample(4000).var(0) / noisy.variance) == pytest.approx(1, abs=0.01)
    model.save(tmp_path / "fit.mogp")
    np.testing.assert_array_equal(mogp.load(tmp_path / "fit.mogp").predict_distribution(X[:3]).variance, noisy.variance)


def test_a_table_too_small_to_hold_out_gets_the_simplest_model():
    model = mogp.GPRN().fit([0.0, 1.0, 2.0], [[1.0, 2.0], [2.0, 3.5], [2.5, 4.0]])
    assert model.num_latents_ == 0
    assert "too small" in model.summary()


def test_the_variance_factor_follows_plenty_of_evidence_and_doubts_little():
    def factor(num_units):
        squares = 3 * np.random.default_rng(0).chisquare(5, num_units)
        return variance_factor(Losses(np.full(num_units, 5.0), squares, squares, np.zeros(num_units)), False)

    assert factor(5000) == pytest.approx(3, rel=0.03)
    assert 1 < factor(2) < 2


def test_gaps_are_never_narrowed():
    squares = 0.3 * np.random.default_rng(0).chisquare(5, 20)
    losses = Losses(np.full(20, 5.0), squares, squares, np.zeros(20))
    assert variance_factor(losses, False) < 1 < variance_factor(losses, False, in_gaps=True) < 1.3


def test_without_exact_regressions_the_network_is_averaged_with_a_fit_without_nodes():
    rng = np.random.default_rng(5)
    x = rng.random(40)
    Y = smooth_functions(x, 60, rng) + rng.normal(size=(40, 1)) * rng.normal(size=60) + 0.2 * rng.normal(size=(40, 60))
    model, new = mogp.GPRN(solver="sparse").fit(x, Y), np.array([0.3, 0.6])
    average = model._fitted.posterior.posterior
    shares = average.weights[1]
    assert 0 < shares.mean() < 1
    network = average.members[0].marginals(new[:, None], True).mean * Y.std(0) + Y.mean(0)
    prediction, simple = model.predict_distribution(new), mogp.GPRN(0).fit(x, Y).predict(new)
    np.testing.assert_allclose(prediction.mean, shares * simple + (1 - shares) * network, atol=0.02)
    assert np.abs((prediction.sample(4000).mean(0) - prediction.mean) / np.sqrt(prediction.variance)).max() < 0.07


def test_what_is_held_out_resembles_the_gaps():
    rng = np.random.default_rng(0)
    x, complete = rng.permutation(200)[:, None] * 1.0, rng.normal(size=(200, 4))
    (fold,) = hold_out(x, complete, rng, False).folds
    assert set(fold.hidden.sum(1)) == {0, 4}
    blocked = np.where((x >= 30) & (x < 55) & [True, False, False, False], np.nan, complete)
    holdout = hold_out(x, blocked, rng, False)
    assert holdout.description == "runs of 25 cells"
    assert set(holdout.folds[0].hidden[np.argsort(x[:, 0]), 1:].reshape(8, 25, 3).sum(1).ravel()) == {0, 25}
    scattered = np.where((x + np.arange(4)) % 10 == 0, np.nan, complete)
    assert hold_out(x, scattered, rng, False).description == "scattered cells"


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(2, 60), st.integers(1, 7), st.floats(0, 0.8), st.integers(0, 99))
def test_only_observed_cells_are_held_out_and_every_output_keeps_half(num_rows, num_outputs, missing, seed):
    rng = np.random.default_rng(seed)
    Y = np.where(rng.random((num_rows, num_outputs)) < missing, np.nan, 1.0)
    Y[0] = 1.0
    for fold in hold_out(rng.random((num_rows, 1)), Y, rng, False).folds:
        assert not np.isnan(Y[fold.hidden]).any()
        assert np.all(2 * fold.hidden.sum(0) <= np.isfinite(Y).sum(0))
        assert fold.data.num_cells == np.isfinite(Y).sum() - fold.hidden.sum()


def test_the_history_tells_trials_from_the_final_fit(calibrated):
    is_trial = calibrated[0].history_["is_trial"]
    assert is_trial.iloc[0] and not is_trial.iloc[-1] and is_trial.is_monotonic_decreasing
    assert f"in {(~is_trial).sum()} sweeps" in calibrated[0].summary()


class Indefinite(gpflow.kernels.Kernel):
    """Any two inputs have a correlation of -1/60: valid on a few rows, but not on more than 61."""

    def K(self, X, X2=None):
        return (61 * tf.cast(X[:, :1] == (X if X2 is None else X2)[:, 0], tf.float64) - 1) / 60

    def K_diag(self, X):
        return tf.ones_like(X[:, 0])


def test_a_candidate_that_breaks_down_is_only_ruled_out():
    X, Y, X_test, Y_test = datasets.simulate(120, 100, 5, num_latents=1)
    model = mogp.GPRN(node_kernel=Indefinite()).fit(X, Y)
    assert "the fit broke down" in model.summary()
    assert model.score(X_test, Y_test) > mogp.IndependentGP().fit(X, Y).score(X_test, Y_test) - 0.05


def test_without_mean_processes_a_clear_gain_in_the_elbo_earns_nodes_that_few_held_out_cells_cannot():
    X, Y, X_new, Y_new = datasets.simulate(num_rows=150, num_outputs=5, num_latents=2, seed=1)
    chosen, two = (mogp.GPRN(count, mean_process=False).fit(X, Y) for count in ("auto", 2))
    scores = [model.predict_distribution(X_new).log_density(Y_new).mean() for model in (chosen, two)]
    assert chosen.num_latents_ > 2 and scores[0] > scores[1] + 0.1
