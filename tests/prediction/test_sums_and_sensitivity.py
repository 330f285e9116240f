"""`Prediction.combine` against dense algebra, and Sobol indices against closed forms."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import mogp

NEW = np.array([0.5, 2.0, 9.0])
WEIGHTS = np.array([[1.0, 0.5], [-2.0, 0.0], [0.3, 1.0], [1.0, 2.0]])


@pytest.fixture(scope="module")
def table() -> tuple[np.ndarray, pd.DataFrame]:
    rng, x = np.random.default_rng(0), np.linspace(0, 6, 40)
    Y = 3 + np.outer(np.sin(x) + 0.2 * rng.normal(size=40), [1, 0.5, -1]) + 0.1 * rng.normal(size=(40, 3))
    return x, pd.DataFrame(Y * [1, 10, 0.2], columns=list("abc")).assign(d=7.0)


@pytest.mark.parametrize("conditions", [False, True])
def test_sums_equal_dense_algebra(table, conditions: bool) -> None:
    observed = pd.DataFrame({"a": [3.0, np.nan, 2.5]}) if conditions else None
    prediction = mogp.GPRN(1).fit(*table).predict_distribution(NEW, observed)
    sums = prediction.combine(pd.DataFrame(WEIGHTS, list("abcd"), ["u", "v"])[::-1])
    mean, covariance = prediction.mean.to_numpy() @ WEIGHTS, WEIGHTS.T @ prediction.covariance() @ WEIGHTS
    np.testing.assert_allclose(sums.mean[["u", "v"]], mean)
    np.testing.assert_allclose(sums.covariance(), covariance, rtol=1e-7)
    np.testing.assert_allclose(sums.quantile(0.9), stats.norm(mean, np.einsum("nkk->nk", covariance) ** 0.5).ppf(0.9))
    expected = [stats.multivariate_normal(m, c).logpdf(m + 0.3) for m, c in zip(mean, covariance, strict=True)]
    np.testing.assert_allclose(sums.log_density(mean + 0.3), expected, rtol=1e-6)
    np.testing.assert_allclose(sums.to_tfp().log_prob(mean + 0.3), expected, rtol=1e-5)
    np.testing.assert_allclose(sums.sample(5, 1), prediction.sample(5, 1) @ WEIGHTS, rtol=1e-7)
    alone = prediction.combine({"a": 2.0})
    np.testing.assert_allclose(alone.variance, 4 * prediction.variance["a"])
    assert alone.sample(5).shape == (5, 3)


def test_sums_of_logged_outputs_keep_their_skew(table) -> None:
    prediction = mogp.GPRN(1, log_outputs=True).fit(*table).predict_distribution(NEW)
    sums = prediction.combine(WEIGHTS)
    np.testing.assert_allclose(sums.mean, prediction.mean.to_numpy() @ WEIGHTS)
    np.testing.assert_allclose(sums.covariance(), WEIGHTS.T @ prediction.covariance() @ WEIGHTS)
    np.testing.assert_allclose(prediction.combine({"c": 1}).quantile(0.95), prediction.quantile(0.95)["c"], rtol=0.03)
    for refused in (lambda: sums.log_density(np.ones((3, 2))), sums.to_tfp):
        with pytest.raises(ValueError, match=r"no density.*log_outputs"):
            refused()


def test_a_fields_weights_are_broadcast_over_its_grid() -> None:
    t, lat = np.arange(20.0), np.array([0.0, 30.0, 60.0])
    field = xr.DataArray(np.sin(t[:, None, None] / 3 + np.arange(6).reshape(3, 2)), {"t": t, "lat": lat, "lon": [5, 6]})
    field[:, 1, 1] = np.nan
    prediction, weights = mogp.GPRN(2).fit(field.t, field).predict_distribution(field.t), np.cos(field.lat / 57)[::-1]
    np.testing.assert_allclose(prediction.combine(weights).mean, (prediction.mean * weights).sum(["lat", "lon"]))


@pytest.mark.parametrize(
    ("weights", "message"), [([1, 2], "2 rows, and there are 4"), ({"e": 1}, "no output 'e'"), ([1, np.nan], "finite")]
)
def test_bad_weights_are_refused(table, weights, message: str) -> None:
    with pytest.raises(ValueError, match=message):
        mogp.IndependentGP().fit(*table).predict_distribution(NEW).combine(weights)


def test_ishigami_indices_match_their_closed_form() -> None:
    X = pd.DataFrame(np.pi * (2 * stats.qmc.LatinHypercube(3, seed=0).random(250) - 1), columns=list("xyz"))
    found = mogp.GP().fit(X, np.sin(X.x) * (1 + 0.1 * X.z**4) + 7 * np.sin(X.y) ** 2).sensitivity()
    np.testing.assert_allclose(found.overall(), [[0.3139, 0.5576], [0.4424, 0.4424], [0, 0.2437]], atol=0.02)
    assert list(found.total.index) == list("xyz") and found.variance.item() == pytest.approx(13.84, rel=0.04)


def test_ranges_distributions_categories_and_constants() -> None:
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.random(60), "kind": ["p", "q"] * 30, "b": rng.random(60)})
    model = mogp.GPRN(1).fit(X, pd.DataFrame({"sum": X.a + 2 * X.b + (X.kind == "p") / 2, "flat": 1.0}))
    found, parts = model.sensitivity({"a": (0, 1), "b": stats.norm(0.5, 0.1)}), np.array([1 / 12, 1 / 16, 0.04])
    for indices in (found.first_order, found.total):
        np.testing.assert_allclose(indices, np.c_[parts / parts.sum(), np.zeros(3)], atol=0.01)
    for inputs, message in (({"kind": (0, 1)}, "numeric ones are 'a', 'b'"), ({"a": (1, 0)}, r"\(low, high\)")):
        with pytest.raises(ValueError, match=message):
            model.sensitivity(inputs)
