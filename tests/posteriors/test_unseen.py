"""Categories without a training value."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import mogp
from mogp import metrics


def table(num_outputs: int) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Each of seven categories has its own levels. The last array marks the rows of the first."""
    rng, codes = np.random.default_rng(0), np.arange(70) % 7
    X = pd.DataFrame({"x": rng.random(70), "site": pd.Categorical.from_codes(codes, list("abcdefg"))})
    Y = np.sin(5 * X[["x"]].to_numpy() + np.arange(num_outputs)) + rng.normal(size=(7, num_outputs))[codes]
    Y += 0.1 * rng.normal(size=Y.shape)
    return X, Y, codes == 0


def test_intervals_allow_for_the_scatter_between_categories() -> None:
    X, Y, is_new = table(150)
    shown = np.where(is_new[:, None], np.nan, Y)
    filled = mogp.GPRN(0).fit(X, shown).impute(X, shown)
    assert 0.9 < metrics.coverage(Y[is_new], *(end[is_new] for end in filled.interval())) < 0.995


def test_every_result_has_the_known_categories_mean_and_scatter(tmp_path) -> None:
    X, Y, is_new = table(2)
    mogp.GPRN(1).fit(X[~is_new], Y[~is_new]).save(tmp_path / "model")
    model, rows = mogp.load(tmp_path / "model"), pd.DataFrame({"x": 0.4, "site": list("abcdefg")})
    prediction = model.predict_distribution(rows)
    mean, variance, draws = prediction.mean.to_numpy(), prediction.variance.to_numpy(), prediction.sample(4000)
    np.testing.assert_allclose(mean[0], mean[1:].mean(0))
    assert (variance[0] > mean[1:].var(0, ddof=1)).all()
    np.testing.assert_allclose(variance[1:], model.predict_distribution(rows[1:]).variance)
    np.testing.assert_allclose(np.einsum("npp->np", prediction.covariance()), variance)
    np.testing.assert_allclose(draws.var(0), variance, rtol=0.1)
    found = model.to_tensorflow().predict(tf.constant(rows[["x"]]), tf.constant(rows[["site"]]))
    np.testing.assert_allclose([found["mean"], found["variance"]], [mean, variance], rtol=1e-6)
    assert model.update(X[is_new], Y[is_new]).predict(rows).iloc[0, 0] != pytest.approx(mean[0, 0], abs=0.01)
