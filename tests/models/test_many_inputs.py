"""Tables with more inputs than their rows can weigh, of which few matter."""

import numpy as np
import pytest

import mogp
from mogp import metrics


def table(num_rows, num_inputs):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(num_rows + 100, num_inputs))
    Y = np.c_[2 * X[:, 3], np.sin(X[:, 7])] @ rng.normal(size=(2, 3)) + 0.05 * rng.normal(size=(len(X), 3))
    return X[:num_rows], Y[:num_rows], X[num_rows:], Y[num_rows:]


@pytest.mark.parametrize("name", ["SLFM", "LMC", "GPRN"])
def test_a_fit_finds_the_inputs_and_can_be_saved_traced_updated_and_resumed(name, tmp_path):
    X, Y, X_new, Y_new = table(60, 70)
    model = getattr(mogp, name)(warm_start=True).fit(X, Y)
    assert "Solver: dense" not in model.summary()
    prediction = model.predict_distribution(X_new)
    assert metrics.smse(Y_new, prediction.mean, Y) < 0.05
    assert metrics.coverage(Y_new, *prediction.interval()) > 0.88
    assert np.argsort(-model.relevances_)[:2].tolist() == [3, 7]
    model.save(tmp_path / "fit.mogp")
    loaded = mogp.load(tmp_path / "fit.mogp")
    np.testing.assert_array_equal(loaded.predict_distribution(X_new).variance, prediction.variance)
    np.testing.assert_allclose(model.to_tensorflow().predict(X_new)["mean"], prediction.mean, atol=1e-6)
    for later in (loaded.update(X_new[:30], Y_new[:30]), model.fit(np.r_[X, X_new[:30]], np.r_[Y, Y_new[:30]])):
        assert metrics.smse(Y_new[30:], later.predict(X_new[30:]), Y) < 0.05


def test_each_latent_keeps_a_kernel_with_a_lengthscale_for_each_input():
    model = mogp.SLFM(2).fit(*table(60, 70)[:2])
    assert model.ranks_ == [1, 1]
    first, second = (kernel.lengthscales.numpy() for kernel in model.kernels_)
    assert first.shape == (70,)
    assert len(np.unique(np.round(first / second, 8))) == 9


def test_relevances_from_a_part_of_the_rows_are_the_closed_forms():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(400, 150))
    y = 2 * X[:, 5] + X[:, 140] + 0.05 * rng.normal(size=400)
    shares = mogp.GP("linear").fit(X, y).relevances_
    np.testing.assert_allclose(shares, 0.8 * np.eye(150)[5] + 0.2 * np.eye(150)[140], atol=0.1)
