"""The baselines on the local solver: each is the model that its fitted values describe."""

import warnings
from functools import cache

import gpflow
import numpy as np
import pandas as pd
import pytest
from local_tables import documented_covariance, rough_map, rough_series, with_gaps

import mogp
from mogp.inference.plan import Shape, surveyed_outputs

MODELS = {
    "independent": lambda: mogp.IndependentGP(solver="local"),
    "slfm": lambda: mogp.SLFM(solver="local"),
    "slfm of 3": lambda: mogp.SLFM(3, solver="local"),
    "lmc": lambda: mogp.LMC([2, 1], solver="local"),
    "gp": lambda: mogp.GP(solver="local"),
}
X = np.arange(320.0)[:, None]


@cache
def fitted(name):
    """Outputs in different units, mixed from three rough latents that have no cycle."""
    rng = np.random.default_rng(1)
    latents = np.linalg.cholesky(np.exp(-np.abs(X - X.T) / 6)) @ rng.normal(size=(320, 3))
    truth = (latents @ rng.normal(size=(3, 6)) + 0.2 * rng.normal(size=(320, 6))) * np.arange(1, 7) + 10
    Y, hidden = with_gaps(truth)
    return MODELS[name]().fit(X, Y), Y, truth, hidden


@pytest.mark.parametrize("name", MODELS)
def test_gaps_are_filled_as_dense_algebra_on_the_fitted_values_would(name):
    model, Y, truth, hidden = fitted(name)
    K, gaps = documented_covariance(model, X), hidden.ravel()
    dense = K[gaps][:, ~gaps] @ np.linalg.solve(K[~gaps][:, ~gaps], (Y - model.offset_).ravel()[~gaps])
    found, errors = (((own - model.offset_).ravel()[gaps] - dense) for own in (model.impute(X, Y).mean, truth))
    assert np.mean(found**2) < 0.03 * np.mean(errors**2)
    within_a_row = model.signal_covariance(X[:1])[0] + model.noise_covariance(X[:1])[0]
    np.testing.assert_allclose(within_a_row, K[:6, :6], rtol=1e-4, atol=1e-4)


def test_latents_fill_gaps_far_better_than_independent_outputs():
    errors = {
        name: np.mean((fitted(name)[0].impute(X, fitted(name)[1]).mean - fitted(name)[2]) ** 2) for name in MODELS
    }
    assert max(errors["slfm"], errors["slfm of 3"], errors["lmc"]) < 0.6 * errors["independent"]


def test_latents_and_ranks_are_as_asked_as_far_as_the_outputs_go(tmp_path):
    fitted("lmc")[0].save(tmp_path / "lmc.mogp")
    assert mogp.load(tmp_path / "lmc.mogp").ranks_ == [2, 1]
    assert [fitted(name)[0].num_latents_ for name in ("slfm", "slfm of 3")] == [6, 3]
    assert mogp.LMC([2, 2], solver="local").fit(X, fitted("lmc")[1][:, :3]).ranks_ == [1, 1, 1]


def test_a_map_keeps_tied_latents_and_white_own_noise():
    sites, Y, _ = rough_map(500, 4, seed=3)
    model = mogp.LMC(2, solver="local").fit(sites[:400], Y[:400])
    assert model.ranks_ == [2]
    np.testing.assert_allclose(np.median(model.noise_variance_), 0.04, rtol=0.5)
    exact = mogp.LMC(2).fit(sites[:400], Y[:400])
    assert model.score(sites[400:], Y[400:]) > exact.score(sites[400:], Y[400:]) - 0.03


@pytest.mark.parametrize(
    ("name", "ask", "solver"),
    [
        ("independent", lambda model, Y: model.leave_one_out(X, Y), "sparse"),
        ("lmc", lambda model, Y: model.leave_one_out(X, Y), "lmc"),
        ("gp", lambda model, Y: model.leave_one_out(X, Y), "exact"),
        ("gp", lambda model, Y: model.integrated_evidence(), "exact"),
        ("gp", lambda model, Y: model.components(X), "exact"),
        ("gp", lambda model, Y: model.log_evidence_, "exact"),
        ("gp", lambda model, Y: model.optima_, "exact"),
    ],
)
def test_what_needs_another_solver_names_it(name, ask, solver):
    with pytest.raises((ValueError, AttributeError), match=f'solver="{solver}"'):
        ask(*fitted(name)[:2])


@pytest.mark.parametrize(
    ("model", "rows", "is_surveyed"),
    [
        (mogp.GP(), 5000, False),
        (mogp.GP(), 5001, True),
        (mogp.GP("se"), 9000, False),
        (mogp.GP(num_inducing=50), 9000, False),
        (mogp.IndependentGP(), 512, False),
        (mogp.IndependentGP(), 513, True),
        (mogp.SLFM(2), 1800, False),
        (mogp.LMC([2, 1]), 1800, True),
        (mogp.SLFM(latent_noise=False), 9000, False),
        (mogp.CMOGP(), 9000, False),
    ],
)
def test_exact_fits_and_given_kernels_keep_their_solver(model, rows, is_surveyed):
    assert bool(surveyed_outputs(Shape(rows, 6), model._request())) == is_surveyed


@pytest.mark.parametrize("kind", [mogp.IndependentGP, mogp.SLFM, mogp.LMC, mogp.GP])
def test_the_planner_gives_them_a_long_rough_series_also_on_a_warm_start(kind):
    times, Y = np.arange(5200.0), pd.DataFrame(rough_series(5200, 2), columns=["a", "b"])
    model = kind(warm_start=True).fit(times[:5100], Y[:5100]).fit(times, Y[["b", "a"]])
    assert "Solver: local" in model.summary()
    assert model.output_names_ == ["a", "b"]
    assert model.score(times, Y) > 0.9


def test_repeated_rows_are_not_taken_for_detail():
    rng = np.random.default_rng(0)
    x = rng.random(600)
    y = np.sin(5 * x) + 0.5 * rng.normal(size=600)
    assert "too few" not in mogp.IndependentGP(num_inducing=20).fit(np.tile(x, 2), np.tile(y, 2)).summary()


def test_detail_that_inducing_points_miss_is_warned_of_unless_the_kernel_carries_it():
    rng, times = np.random.default_rng(0), np.arange(2400.0)
    y = np.sin(2 * np.pi * times / 12) + 0.2 * rng.normal(size=2400)
    with pytest.warns(UserWarning, match=r"inducing points are too few: some [78]\d% .* local solver"):  # 0.93 cos 30°
        model = mogp.IndependentGP(num_inducing=20).fit(times, y)
    assert "too few" in model.summary()
    periodic = gpflow.kernels.Periodic(gpflow.kernels.SquaredExponential(), 12.0)
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert "too few" not in mogp.IndependentGP(periodic, num_inducing=20).fit(times, y).summary()
