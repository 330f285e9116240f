"""Where fits set out from: the pilot, and the start of a model with constant weights."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.gaussian_process.kernels import Matern

import mogp
from mogp.inference.lmc.start import Survey
from mogp.inference.shared.observations import Observations
from mogp.inference.shared.pilot import Pilot, choose_scales, cut_tiles, fit_pilot
from mogp.kernels.stationary import Stationary
from mogp.kernels.two_scale import TwoScale


def drawn(X, kernel, count, noise, rng):
    return np.linalg.cholesky(kernel(X) + noise * np.eye(len(X))) @ rng.standard_normal((len(X), count))


@pytest.mark.parametrize("num_outputs", [3, 50])
def test_the_pilots_value_is_the_evidence_with_fewer_or_more_outputs_than_rows(num_outputs):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(20, 2)), rng.normal(size=(20, num_outputs))
    kernel = Stationary.for_inputs(X, "Matern32")
    pilot = Pilot(cut_tiles(Observations.group(X, Y), rng), kernel, 0.7, 0.2)
    covariance = 1 + 0.7 * Matern(kernel.lengthscales, nu=1.5)(X) + 0.2 * np.eye(20)
    expected = multivariate_normal(cov=covariance).logpdf(Y.T).sum() + 0.5 * Y.size * np.log(2 * np.pi)
    assert pilot.value == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("has_two_scales", [False, True])
def test_a_kernels_pushforward_matches_finite_differences(has_two_scales):
    rng = np.random.default_rng(0)
    X, Z, V = rng.normal(size=(20, 2)), rng.normal(size=(7, 2)), rng.normal(size=(7, 3))
    kernel = Stationary.for_inputs(X, "Matern32").at(np.array([0.3, -0.4]))
    kernel = TwoScale.around(kernel) if has_two_scales else kernel
    steps = 1e-5 * np.eye(len(kernel.parameters))
    ahead, behind = ([kernel.at(kernel.parameters + h).matrix(X, Z)[0] @ V for h in side] for side in (steps, -steps))
    expected = np.subtract(ahead, behind).swapaxes(0, 1) / 2e-5
    np.testing.assert_allclose(kernel.matrix(X, Z)[1].pushforward(V), expected, atol=1e-8)


def test_two_smooth_scales_replace_the_roughest_kernel():
    rng = np.random.default_rng(0)
    X = np.linspace(0, 1, 300)[:, None]
    Y = drawn(X, 0.9 * Matern(0.3, nu=1.5) + 0.1 * Matern(0.02, nu=1.5), 6, 1e-4, rng)
    rough = fit_pilot(cut_tiles(Observations.group(X, Y), rng), Stationary.for_inputs(X, "Matern12"))
    assert choose_scales(rough).kernel.name == "Matern32 + Matern32"


def test_a_rough_process_keeps_the_roughest_kernel():
    rough = Survey(rough_table(), np.random.default_rng(0))
    assert [pilot.kernel.name for pilot in rough.pilots([None, None])] == ["Matern12"] * 2


def rough_table():
    rng = np.random.default_rng(0)
    X = np.linspace(0, 1, 600)[:, None]
    Y = drawn(X, Matern(0.1, nu=0.5), 2, 1e-6, rng) @ rng.normal(size=(2, 3)) + 0.01 * rng.normal(size=(600, 3))
    Y = (Y - Y.mean(0)) / Y.std(0)
    Y[100:150, 0] = np.nan
    return Observations.group(X, Y)


@pytest.mark.parametrize("model", [mogp.GPRN(), mogp.GP()], ids=["GPRN", "GP"])
def test_lengthscales_reach_down_to_the_spacing_of_clustered_rows(model):
    """Bursts of an hour, months apart. The slow wave alone leaves an error of 0.28, and the noise is 0.03."""
    rng = np.random.default_rng(11)
    t = np.sort((rng.uniform(0, 2e4, (16, 1)) + rng.random((16, 12))).ravel())
    F = np.outer(np.sin(t / 900), [1, -0.6]) + np.outer(np.sin(8 * t), [0.4, 0.4])
    Y, test = F + 0.03 * rng.standard_normal(F.shape), np.arange(len(t)) % 4 == 2
    assert np.sqrt(np.mean((model.fit(t[~test], Y[~test]).predict(t[test]) - F[test]) ** 2)) < 0.08
