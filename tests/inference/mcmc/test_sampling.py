"""`inference="ess"` through the public interface. The runs are far too short to mix, and say so."""

import copy
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import saved_models
import scipy.integrate
import scipy.stats
from sklearn.exceptions import ConvergenceWarning
from small_problems import PUBLISHED, waves
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mogp
from mogp.cli import main
from mogp.inference.mcmc import cells, dense, robust, run
from mogp.inference.mcmc.store import Store
from mogp.linalg.batched import tensor
from mogp.linalg.low_rank import LowRank
from mogp.posteriors.student import StudentNoise

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, CLEAN = waves(num_rows=30)
CLEAN += 0.15 * np.random.default_rng(1).standard_normal((30, 1))  # noise that the outputs share
Y = CLEAN.copy()
Y[8:11, 1] = np.nan
X_NEW = np.array([[1.0], [6.5]])
SHORT = {"inference": "ess", "num_latents": 1, "num_chains": 2, "num_draws": 20, "max_draws": 20}
KINDS = {
    "structured": {},
    "short": {"mean_process": False},
    "inducing": {"num_inducing": 10},
    "student": {"degrees_of_freedom": 4},
}


@pytest.fixture(scope="module")
def models():
    return {kind: mogp.GPRN(**SHORT, **settings).fit(X, Y) for kind, settings in KINDS.items()}


@pytest.fixture(params=KINDS)
def model(request, models):
    return models[request.param]


def test_gaps_are_filled_and_seen_cells_kept(model):
    filled, gaps = model.impute(X, Y), np.isnan(Y)
    np.testing.assert_array_equal(filled.quantile(0.9)[~gaps], Y[~gaps])
    assert np.all(np.abs(filled.mean - CLEAN)[gaps] < np.minimum(4 * np.sqrt(filled.variance[gaps]), 0.5))


@pytest.mark.parametrize("noise", [True, False])
def test_moments_and_quantiles_are_those_of_the_samples(model, noise):
    observed = np.array([[1.3, np.nan, np.nan], [np.nan] * 3])
    prediction = model.predict_distribution(X_NEW, observed=observed, noise=noise)
    samples, spread = prediction.sample(20_000), np.sqrt(prediction.variance) + 1e-9
    assert np.all(np.abs(samples.mean(0) - prediction.mean) < 0.04 * spread)
    for row, covariance in enumerate(prediction.covariance()):
        assert np.all(np.abs(np.cov(samples[:, row].T) - covariance) < 0.1 * np.outer(spread[row], spread[row]))
    # Within one draw, the signal can be all but certain, and the quantile can fall on that point.
    below, up_to = ((samples < prediction.quantile(0.1) + margin * spread).mean(0)[:, 1:] for margin in (-1e-3, 1e-3))
    assert below.max() < 0.12 and up_to.min() > 0.08


def test_the_density_integrates_to_the_quantiles(model):
    grid = np.linspace(*(model.predict_distribution(X_NEW[1:]).quantile(p)[0] for p in (0.001, 0.7)), 301)
    density = model.predict_distribution(np.repeat(X_NEW[1:], 301, 0)).log_density(grid, joint=False)
    np.testing.assert_allclose(scipy.integrate.simpson(np.exp(density), x=grid, axis=0), 0.699, atol=1e-3)


@pytest.mark.parametrize("kind", ["structured", "student"])
def test_known_errors_are_convolved_with_the_mixture(models, kind):
    grid, cells, errors = np.linspace(-8, 8, 801), np.full((801, 3), np.nan), np.array([[0.2, 0.0, 0.0]])
    cells[:, 0] = grid
    density = np.exp(models[kind].predict_distribution(np.tile(X_NEW[:1], (801, 1))).log_density(cells, joint=False))
    expected = np.log(scipy.integrate.trapezoid(density[:, 0] * scipy.stats.norm(1.8, 0.2).pdf(grid), grid))
    prediction, cell = models[kind].predict_distribution(X_NEW[:1]), np.array([[1.8, np.nan, np.nan]])
    assert prediction.log_density(cell, joint=False, errors=errors)[0, 0] == pytest.approx(expected, abs=2e-3)
    assert prediction.log_density(cell, errors=errors)[0] == pytest.approx(expected, abs=0.1)


def test_conditioning_obeys_the_chain_rule(model):
    prediction = model.predict_distribution(X_NEW)
    both = prediction.mean + np.sqrt(prediction.variance) * [1.5, 0.5, 1.0]
    first = np.where([True, False, False], both, np.nan)
    given = model.predict_distribution(X_NEW, observed=first).log_density(both)
    tolerance = 0.3 if model.degrees_of_freedom else 1e-8  # importance sampling, from very few draws
    np.testing.assert_allclose(prediction.log_density(both), prediction.log_density(first) + given, atol=tolerance)


def test_student_noise_on_a_shared_factor_matches_quadrature():
    loadings, scales, y = np.array([1.0, 0.7, -0.5]), np.array([0.2, 0.3, 0.4]), np.array([0.9, 0.5, 300.0])
    z = np.linspace(-6, 6, 4001)
    joint = scipy.stats.norm.pdf(z) * scipy.stats.t.pdf(y - z[:, None] * loadings, 4, scale=scales).prod(1)
    rows = LowRank(tensor(np.zeros((2000, 3))), tensor(np.tile(loadings, (2000, 1, 1))), tensor(np.zeros((2000, 3))))
    estimates, variances = StudentNoise(scales**2, 4.0).explain(rows, np.tile(y, (2000, 1)), np.random.default_rng(0))
    assert np.exp(estimates).mean() / np.trapz(joint, z) == pytest.approx(1, abs=0.02)
    means = (loadings * y / variances).sum(1) / (1 + (loadings**2 / variances).sum(1))
    assert np.average(means, weights=np.exp(estimates)) == pytest.approx(np.average(z, weights=joint), abs=0.02)


def test_student_noise_ignores_outliers_and_has_heavy_tails():
    inputs, clean = waves(num_rows=80)
    spoiled = clean.copy()
    spoiled[::8, 0] += 8
    fit = mogp.GPRN(**SHORT | {"num_latents": 0, "num_draws": 60, "max_draws": 60}, degrees_of_freedom=3)
    prediction = fit.fit(inputs, spoiled).predict_distribution(inputs)
    assert np.sqrt(np.mean((prediction.mean[:, 0] - np.sin(inputs[:, 0] + 0.3)) ** 2)) < 0.08
    assert np.all(prediction.quantile(0.9995) > prediction.mean + 4.5 * np.sqrt(prediction.variance))


def test_a_short_table_keeps_its_scales_when_a_quarter_of_an_output_is_outliers():
    x, rng = np.linspace(0, 1, 12)[:, None], np.random.default_rng(0)
    clean = np.hstack([np.sin(4 * x), np.exp(-((6 * x) ** 4) / 4)]) @ rng.standard_normal((2, 20))
    clean[:, 0] = np.sin(4 * x[:, 0])
    clean[:, 1] = 3 * np.exp(-((6 * x[:, 0]) ** 4) / 4)  # a burst of signal, which others share
    spoiled = clean + 0.05 * rng.standard_normal(clean.shape)
    spoiled[[2, 6, 7], 0] += 10 * clean[:, 0].std()
    judged = robust.clean(x, spoiled, None, True, rng)
    np.testing.assert_array_equal(np.argwhere(judged.set_aside(4)), [[2, 0], [6, 0], [7, 0]])
    np.testing.assert_allclose(judged.units[1, :2], clean[:, :2].std(0), rtol=0.15)


def test_outliers_beyond_student_noise_are_set_aside():
    spoiled = CLEAN.copy()
    spoiled[::3, 0] += 20
    fit = mogp.GPRN(**SHORT | {"num_latents": 0}, degrees_of_freedom=4).fit(X, spoiled)
    assert "too many for Student-t noise: 10." in fit.summary()
    assert np.sqrt(np.mean((fit.predict(X)[:, 0] - CLEAN[:, 0]) ** 2)) < 0.3
    assert float(fit.to_arviz().posterior.signal.sel(cell="0 @ 3").mean()) == pytest.approx(
        fit.predict(X)[3, 0], abs=0.2
    )


@pytest.mark.parametrize("name", ["model_files/format-1/sampled", "sampled_files/short", "sampled_files/outliers"])
def test_runs_saved_by_earlier_versions_answer_as_they_did_and_say_why_they_cannot_go_on(name):
    path = Path(__file__).parents[2] / f"{name}.mogp"
    fit = mogp.load(path)
    with np.load(path.parent / "answers.npz") as expected:
        np.testing.assert_allclose(saved_models.answers(fit), expected[path.stem], rtol=1e-6, atol=1e-9)
    assert fit.to_arviz().posterior.sizes["draw"] == 10
    with pytest.raises(ValueError, match=r"saved by mogp 0.3.0.*call fit\(X, Y\) with a larger num_draws"):
        fit.sample_more(*saved_models.table())


def test_a_saved_run_goes_on_as_if_it_had_never_stopped(model, tmp_path):
    model.save(tmp_path / "fit.mogp")
    loaded = mogp.load(tmp_path / "fit.mogp")
    np.testing.assert_array_equal(loaded.predict(X_NEW), pickle.loads(pickle.dumps(model)).predict(X_NEW))
    loaded.sample_more(X, Y, 10)
    straight = copy.copy(model).sample_more(X, Y, 10)
    chains = [own.to_arviz().posterior.signal.to_numpy() for own in (loaded, straight, model)]
    np.testing.assert_allclose(chains[0], chains[1], atol=1e-9)
    np.testing.assert_array_equal(chains[0][:, :20], chains[2])
    assert "2 chains of 30 draws" in loaded.summary() and "of 20 draws" not in loaded.summary()


def test_momentum_that_persists_is_saved_with_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(dense, "sampled_gradients", lambda work: 8)  # as on a few hundred rows
    settings = SHORT | {"weights": "constant", "stored_draws": 24}
    first = mogp.GPRN(**settings).fit(X, Y)
    first.save(tmp_path / "fit.mogp")
    twin, loaded = copy.copy(first), mogp.load(tmp_path / "fit.mogp").sample_more(X, Y, num_draws=20)
    assert "momentum" in loaded._fitted.posterior.run.tunings["nodes"]
    assert len(loaded._fitted.posterior.draws) == 8
    for model in (first, twin):  # going on leaves the run that they share as it was
        np.testing.assert_allclose(model.sample_more(X, Y, num_draws=20).predict(X_NEW), loaded.predict(X_NEW))


def test_going_on_needs_the_same_table_and_a_sampled_model(models):
    with pytest.raises(ValueError, match="not the table"):
        models["inducing"].sample_more(X, CLEAN)
    with pytest.raises(ValueError, match="to_arviz needs posterior draws"):
        mogp.GPRN(0).fit(X, Y).to_arviz()


def test_a_run_stops_once_mixed_and_reports_in_the_users_terms(tmp_path):
    table = pd.DataFrame({"flat": 2.0, "a": 100 * CLEAN[:, 0], "b": np.exp(CLEAN[:, 1])})
    fit = mogp.GPRN(0, inference="ess", sample_hyperparameters=False, num_draws=200, target_ess=1000, log_outputs=["b"])
    fit.fit(X, table, log_dir=tmp_path)
    signal, exact = fit.to_arviz().posterior.signal, mogp.GPRN(0, log_outputs=["b"]).fit(X, table)
    assert fit.converged_ and 200 < signal.sizes["draw"] < 800
    assert float(signal.sel(cell="a @ 7").mean()) == pytest.approx(exact.predict(X)["a"][7], abs=1.0)
    np.testing.assert_allclose(fit.predict_distribution(X_NEW).median, exact.predict_distribution(X_NEW).median, 1e-6)
    tags = EventAccumulator(str(tmp_path)).Reload().Tags()["tensors"]
    assert {"sampling/signal_chain_4", "sampling/largest_r_hat", "sampling/share_capped"} <= set(tags)


def test_a_long_run_keeps_bounded_stores_and_warns_if_not_mixed(monkeypatch):
    monkeypatch.setattr(run, "MOST_TRACED", 25)
    fit = mogp.GPRN(**SHORT | {"max_draws": 150}, **PUBLISHED, sampler="prior", stored_draws=6)
    with pytest.warns(ConvergenceWarning, match="have not mixed. After 2 chains of 150 draws.*sample_more"):
        fit.fit(X, Y)
    assert not fit.converged_ and 12 < fit.to_arviz().posterior.sizes["draw"] <= 25
    assert 3 <= len(fit._fitted.posterior.draws) <= 6
    assert np.all(np.linalg.eigvalsh(fit.noise_covariance(X_NEW)) >= 0.99 * fit.noise_variance_.min())


@pytest.mark.parametrize(("capacity", "size"), [(1, 1), (7, 1), (8, 10), (3, 10)])
def test_a_store_keeps_evenly_spaced_items_up_to_its_capacity(capacity, size):
    store = Store(capacity)
    for first in range(1, 300, size):
        store = store.offer({"number": np.arange(first, first + size)[None]})
        kept = store.joined()["number"][0]
        assert capacity // 2 <= len(kept) <= capacity or store.stride == 1
        np.testing.assert_array_equal(kept, np.arange(store.stride, first + size, store.stride))


@pytest.mark.parametrize("bad", [-np.inf, np.nan])
def test_an_impossible_likelihood_is_an_error(monkeypatch, bad):
    monkeypatch.setattr(cells.Cells, "log_likelihood", lambda self, squares, noise: noise[:, 0] * bad)
    with pytest.raises(ValueError, match="Sampling broke down: the likelihood is zero or not a number"):
        mogp.GPRN(**SHORT, sampler="prior").fit(X, Y)


def test_a_run_that_cannot_mix_within_its_limit_says_so_early_and_once():
    fit = mogp.GPRN(0, inference="ess", sample_hyperparameters=False, num_draws=400, max_draws=500, target_ess=1e4)
    with pytest.warns(ConvergenceWarning) as caught:
        fit.fit(X, CLEAN)
    early, _ = (str(warning.message) for warning in caught)
    needed = re.search(r"unlikely to mix within max_draws=500: after 100 draws each, they seem to need (\S+)\.", early)
    assert int(needed[1].replace(",", "")) == pytest.approx(2500, rel=0.2)  # four chains of independent draws
    shares = fit.history_.dropna(subset="sampling_draws").groupby("sampling_draws").sampling_share_done.last()
    assert shares[[0, 300, 500]].tolist() == pytest.approx([100 / 500, 400 / 600, 1.0])


def test_a_series_too_long_for_inducing_points_is_refused_by_name():
    series = np.random.default_rng(0).standard_normal(6000)
    series = np.convolve(series, np.ones(4), "same")[:, None]
    with pytest.raises(ValueError, match=r'cannot sample long series or large maps.*Set inference="vb"'):
        mogp.GPRN(**SHORT | {"num_latents": 0}).fit(np.arange(6000.0), series)


def test_the_progress_bar_tells_the_time_left(capsys):
    mogp.GPRN(**SHORT | {"num_latents": 0}, progress=True).fit(X, Y)
    assert "20 draws, about 0:00:00 to go" in capsys.readouterr().err


def test_a_default_run_on_a_small_table_follows_noise_that_grows():
    rng, x = np.random.default_rng(0), np.linspace(0, 6, 80)
    fit = mogp.GPRN(**SHORT | {"num_latents": "auto"}).fit(x, np.sin(x) + (0.02 + 0.1 * x) * rng.standard_normal(80))
    low, high = fit.noise_covariance([0.5, 5.5]).ravel() ** 0.5
    assert "Nodes: 1, 1 with varying weights" in fit.summary() and high > 3 * low


def test_the_command_line_samples(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(mogp.GPRN.__init__, "__kwdefaults__", mogp.GPRN.__init__.__kwdefaults__ | {"num_draws": 10})
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"x": X[:, 0], "a": Y[:, 1]}).to_csv("data.csv", index=False)
    with pytest.raises(SystemExit, match="0"):
        main(["fit", "data.csv", "--inputs", "x", "--latents", "0", "--inference", "ess", "--out", "fit.mogp"])
    assert "Sampled 4 chains of 40 draws" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sampler": "gibbs"}, "sampler is 'gibbs'"),
        ({"num_chains": 1}, "num_chains is 1"),
        ({"max_draws": 10}, "max_draws is 10"),
        ({"degrees_of_freedom": 2}, "Give a number above 2"),
        ({"degrees_of_freedom": 4, "inference": "vb"}, "needs sampling"),
        ({"degrees_of_freedom": 4, "log_outputs": True}, "no finite mean"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        mogp.GPRN(**SHORT | settings).fit(X, np.exp(Y))
