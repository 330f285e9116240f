"""Gaps, forecasts and kriging against dense algebra on covariances that are written out here."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.linalg import circulant, toeplitz
from scipy.spatial.distance import cdist

from mogp.inference.local.neighbour_likelihood import SampleLikelihood
from mogp.local.chunked import ChunkedArray
from mogp.local.forecast import LatentForecast
from mogp.local.gaps import Gaps
from mogp.local.grid import TimeGrid, interpolated
from mogp.local.mixing import LatentMixing
from mogp.local.modulation import Modulation
from mogp.local.neighbourhoods import Neighbourhoods
from mogp.local.scales import Scales
from mogp.local.series import Circulant, SeriesPrior, modulated
from mogp.local.spectra import Spectra
from mogp.local.vecchia import MapPrior, Neighbours, Vecchia, earlier_neighbours
from mogp.local.warp import Warp
from mogp.posteriors.maps import MapPosterior

SPECTRA = Spectra(np.array([[0.5, 4.0], [2.5, 6.0]]), np.empty((0, 3)))
VARIANCES = np.array([[0.1, 0.5, 0.0], [0.02, 0.1, 1.0], [0.3, 0.0, 0.4]])
WEIGHTS = np.array([[1.0, 0.5, -0.2], [0.3, -1.0, 0.4], [0.8, 0.7, 0.9]])
MIXING = LatentMixing(np.linalg.inv(WEIGHTS), WEIGHTS)


def matern52(r):
    return (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r)


def autocovariances(lags):
    return VARIANCES @ [lags == 0, np.exp(-lags / 4), matern52(lags / 6)]


def mixed(latent_covariances):
    """Of the table's cells, row by row."""
    return sum(np.kron(K, np.outer(w, w)) for K, w in zip(latent_covariances, WEIGHTS.T, strict=True))


def conditional(covariance, values, is_missing):
    m, o = is_missing.ravel(), ~is_missing.ravel()
    gain = np.linalg.solve(covariance[o][:, o], covariance[o][:, m]).T
    return gain @ values.ravel()[o], covariance[m][:, m] - gain @ covariance[o][:, m]


def steady_prior():
    identity = np.stack([np.eye(3), np.zeros((3, 3))], -1)[None]
    return SeriesPrior(MIXING, SPECTRA, VARIANCES, np.zeros(1), identity, np.eye(3), VARIANCES[:, 0] * 2)


def table_with_gaps(covariance, seed):
    rng = np.random.default_rng(seed)
    Y = (np.linalg.cholesky(covariance) @ rng.normal(size=len(covariance))).reshape(-1, 3)
    is_missing = rng.random(Y.shape) < 0.15
    is_missing[5:15, 1] = is_missing[17:20] = True
    return Y, is_missing


def assert_gaps_match(whitening, covariance, seed, rtol=0.15):
    Y, is_missing = table_with_gaps(covariance, seed)
    mean, posterior = conditional(covariance, Y, is_missing)
    gaps, deviations = Gaps(whitening, is_missing), np.sqrt(np.diag(posterior))
    assert np.abs((gaps.mean(Y * ~is_missing)[is_missing] - mean) / deviations).max() < 0.05
    variances = gaps.variances(np.random.default_rng(0), effort=30)
    np.testing.assert_allclose(variances[is_missing], deviations**2, rtol=rtol)
    assert not variances[~is_missing].any()
    draws = gaps.errors(np.random.default_rng(1).normal(size=(1500, *Y.shape)))[:, is_missing]
    assert np.abs((np.cov(draws.T) - posterior) / np.outer(deviations, deviations)).max() < 0.15


def test_a_series_gaps_have_the_dense_means_variances_and_covariances():
    lags = np.minimum(np.arange(120), 120 - np.arange(120))
    covariance = mixed(map(circulant, autocovariances(lags)))
    assert_gaps_match(Circulant(steady_prior(), np.arange(120), float), covariance, 0)


@pytest.mark.parametrize("size", [96, 105])
def test_a_modulated_prior_is_a_gaussian_with_the_determinant_that_it_claims(size):
    rng, rows = np.random.default_rng(size), np.arange(size)
    root = np.eye(3) + 0.1 * (rng.normal(size=(2, 3, 3)) + 1j * rng.normal(size=(2, 3, 3)))
    coherent = replace(
        steady_prior(), band_starts=np.array([0, 0.2]), coherence_roots=np.stack([root.real, root.imag], -1)
    )
    innovations = rng.normal(size=(size, 3)) * np.exp(np.sin(rows / 9))[:, None] + rng.normal(size=(size, 1))
    candidates = [Modulation("scalar", 1), Modulation("diagonal", 2, 4), Modulation("full", 8)]
    prior = modulated(
        coherent,
        [replace(own, weights=np.full(5, 0.1)) for own in candidates],
        rows,
        innovations,
        np.ones((size, 3), bool),
    )
    circle, units = Circulant(prior, rows, float), np.eye(3 * size).reshape(-1, size, 3)
    L = circle.whiten(units).reshape(3 * size, -1).T
    np.testing.assert_allclose(circle.adjoint(units).reshape(3 * size, -1), L, atol=1e-10)
    assert circle.log_determinant == pytest.approx(2 * np.linalg.slogdet(L)[1], abs=0.01 * size)
    assert_gaps_match(circle, np.linalg.inv(L.T @ L), 1)


def test_the_elbo_is_just_below_the_evidence():
    lags = np.minimum(np.arange(120), 120 - np.arange(120))
    covariance, rng = mixed(map(circulant, autocovariances(lags))), np.random.default_rng(0)
    Y, is_missing = table_with_gaps(covariance, 2)
    seen, gaps = ~is_missing.ravel(), Gaps(Circulant(steady_prior(), np.arange(120), float), is_missing)
    evidence = stats.multivariate_normal(cov=covariance[seen][:, seen]).logpdf(Y.ravel()[seen])
    assert (
        evidence - 0.15 * is_missing.sum() < np.mean([gaps.elbo(gaps.draw(Y, rng)) for _ in range(60)]) < evidence + 2
    )


def test_forecasts_have_the_dense_means_and_variances():
    past = np.random.default_rng(3).normal(size=(12, 3))
    forecast = LatentForecast.of(past, SPECTRA, VARIANCES, 20)
    for j, own in enumerate(autocovariances(np.arange(32))):
        mean, covariance = conditional(toeplitz(own), np.r_[past[:, j], np.zeros(20)], np.arange(32) >= 12)
        np.testing.assert_allclose(forecast.mean[:, j], mean, atol=2e-3)
        np.testing.assert_allclose(forecast.variance[:, j], np.diag(covariance), rtol=2e-3)


def map_prior():
    metrics = np.array([[[4.0, 1.0], [0.0, 2.0]], [[1.0, 0.0], [0.0, 3.0]]])
    scales = Scales(np.zeros(2), np.ones(2), 0, np.empty(0), ("Matern12", "Matern52"), metrics)
    return MapPrior(MIXING, scales, VARIANCES / VARIANCES.sum(1, keepdims=True), np.arange(3), VARIANCES.sum(1))


def map_covariance(X):
    rough, smooth = (cdist(X @ metric.T, X @ metric.T) for metric in map_prior().scales.metrics)
    return mixed(np.tensordot(VARIANCES, [np.eye(len(X)), np.exp(-rough), matern52(smooth)], 1))


def test_a_small_maps_gaps_have_the_dense_means_variances_and_covariances():
    X = np.random.default_rng(4).random((25, 2))
    assert_gaps_match(Vecchia(map_prior(), X), map_covariance(X), 4, rtol=0.25)


@pytest.mark.parametrize(("num_sites", "tolerance"), [(40, 1e-6), (500, 0.1)])
def test_kriging_has_the_dense_means_and_row_covariances(num_sites, tolerance):
    X = 3 * np.random.default_rng(5).random((num_sites + 6, 2))
    covariance = map_covariance(X)
    Y = table_with_gaps(covariance, 5)[0]
    mean, expected = conditional(covariance, Y, np.outer(np.arange(len(X)) >= num_sites, np.ones(3, bool)))
    filled, variances, sites = (ChunkedArray((own[:num_sites],)) for own in (Y, 0 * Y, X))
    posterior = MapPosterior(map_prior(), Warp.none(3), filled, variances, 3, sites, ChunkedArray((np.empty(0, int),)))
    gaussian = posterior.rows(X[num_sites:], np.full(6, -1), True)
    np.testing.assert_allclose(gaussian.mean.ravel(), mean, atol=tolerance)
    rows = np.einsum("npnq->npq", expected.reshape(6, 3, 6, 3))
    np.testing.assert_allclose(gaussian.covariance(), rows, atol=1e-5 + tolerance / 10)


def test_a_query_where_sites_thin_out_keeps_its_nearest_site():
    rng = np.random.default_rng(0)
    sites, queries = rng.normal(size=(4000, 2)) ** 3, rng.normal(size=(3000, 2)) ** 3
    neighbourhoods = Neighbourhoods(map_prior().scales, ChunkedArray((sites,)))
    used = neighbourhoods.around(neighbourhoods.centres(queries))
    assert (used == neighbourhoods.closest(queries)[:, None]).any(1).all()


@settings(max_examples=5, deadline=None)
@given(st.integers(0, 1000))
def test_the_likelihood_of_a_small_map_has_the_dense_value_and_slope(seed):
    rng, prior = np.random.default_rng(seed), map_prior()
    X, latents = rng.random((20, 2)), rng.normal(size=(20, 3))
    near = earlier_neighbours(prior.scales, X, np.arange(20))
    values = latents[near] * (near >= 0)[..., None]
    start = SampleLikelihood.at(prior, [(Neighbours.of(X, near), np.split(values, 3, 2))])
    point = start.stepped(0.3 * rng.normal(size=len(start.parameters)))
    rough, smooth = (cdist(X @ metric.T, X @ metric.T) for metric in point.prior.scales.metrics)
    covariances = np.tensordot(point.prior.shares, [np.eye(20), np.exp(-rough), matern52(smooth)], 1)
    densities = (stats.multivariate_normal(cov=K).logpdf(f) for K, f in zip(covariances, latents.T, strict=True))
    log_prior = -0.5 * np.square(point.parameters / 3).sum()
    assert point.value == pytest.approx(sum(densities) + 30 * np.log(2 * np.pi) + log_prior)
    slopes = [(point.stepped(h).value - point.stepped(-h).value) / 2e-5 for h in 1e-5 * np.eye(len(point.parameters))]
    np.testing.assert_allclose(point.derivatives[0], slopes, rtol=1e-4, atol=1e-3)


def test_a_warps_moments_are_those_of_its_draws():
    warp = Warp(np.array([1.0, 0.0]), np.array([-2.0, 0.0]), np.array([3.0, 0.0]), np.array([0.5, 1.0]))
    Z = [0.7, -1.0] + np.sqrt([0.8, 2.0]) * stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)[:, None]
    mean, ratio = warp.moments(np.array([0.7, -1.0]), np.array([0.8, 2.0]))
    np.testing.assert_allclose(
        [mean, ratio * [0.8, 2.0]], [warp.backward(Z).mean(0), warp.backward(Z).var(0)], rtol=1e-3
    )
    np.testing.assert_allclose(warp.forward(warp.backward(Z - 9)), Z - 9, atol=1e-9)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.floats(0, 1), st.integers(1, 40)), max_size=30))
def test_a_chunked_array_is_the_array_that_its_splices_make(splices):
    expected = np.arange(50.0)
    chunked = ChunkedArray((expected,))
    for number, (place, count) in enumerate(splices):
        first, rows = round(place * len(expected)), np.full(count, -number)
        chunked, expected = chunked.spliced(first, rows), np.r_[expected[:first], rows, expected[first + count :]]
    np.testing.assert_array_equal(chunked[np.arange(len(expected))[::-1]], expected[::-1])
    np.testing.assert_array_equal(np.asarray(chunked), expected)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.integers(0, 99), st.floats(1e-3, 1e4), st.sampled_from([0, 0.05]), st.floats(0.5, 1))
def test_a_grid_is_found_through_jitter_and_absent_rows(seed, step, jitter, kept):
    rng = np.random.default_rng(seed)
    rows = np.flatnonzero(rng.random(800) < kept)
    times = 1e6 + step * (rows + rng.uniform(-jitter, jitter, len(rows)))
    np.testing.assert_array_equal(TimeGrid.of(times[::-1]).rows(times), rows - rows[0])


def test_calendar_months_make_a_grid_and_random_times_do_not():
    months = np.arange("1990-01", "2020-01", dtype="M8[M]").astype("M8[s]").astype(float)
    np.testing.assert_array_equal(TimeGrid.of(months).rows(months), np.arange(360))
    assert TimeGrid.of(np.random.default_rng(0).random(500)) is None


def test_trading_hours_are_consecutive_rows():
    hours = np.arange(24 * 7 * 6.0)
    times = hours[(hours % 24 >= 9) & (hours % 24 < 16) & (hours // 24 % 7 < 5)]
    grid = TimeGrid.of(times)
    np.testing.assert_array_equal(grid.rows(times), np.arange(len(times)))
    np.testing.assert_array_equal(grid.times(np.arange(len(times))), times)
    assert [grid.length(24), grid.length(168)] == pytest.approx([7, 35])
    np.testing.assert_allclose([grid.positions(np.array([24.0])), grid.closedness(np.array([24.0]))], [[6.5], [1]])


def test_gaps_at_the_ends_are_bridged_round_the_circle():
    np.testing.assert_allclose(interpolated(np.array([[np.nan, 1, np.nan, 4, np.nan]]).T)[:, 0], [2, 1, 2.5, 4, 3])
