"""A prediction as a TFP distribution, against dense Gaussians and the prediction's own densities."""

from pathlib import Path

import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from saved_models import table

import mogp

FOLDER = Path(__file__).parents[1]
X, Y = (np.asarray(part)[[1, 7, 9, 14]] for part in table())
X, HIDDEN = X + 0.02, np.array([[1, 0, 0], [1, 1, 1], [0, 1, 1], [0, 0, 0]], bool)


def load(name):
    return mogp.load(FOLDER / "model_files" / "format-1" / f"{name}.mogp")


@pytest.mark.parametrize("name", ["structured", "inducing", "independent", "cmogp"])
def test_rows_are_the_dense_gaussians(name):
    prediction = load(name).predict_distribution(X)
    found, parts = prediction.to_tfp(), zip(np.asarray(prediction.mean), prediction.covariance(), Y, strict=True)
    assert (found.batch_shape, found.event_shape) == ([4], [3])
    np.testing.assert_allclose(
        found.log_prob(Y), [scipy.stats.multivariate_normal(m, S).logpdf(y) for m, S, y in parts]
    )
    np.testing.assert_allclose(found.covariance(), prediction.covariance(), atol=1e-12)


@pytest.mark.parametrize("noise", [True, False])
@pytest.mark.parametrize("conditioned", [False, True])
@pytest.mark.parametrize("name", ["auto", "slfm", "sampled", "selection/average"])
def test_logs_conditioning_and_mixtures_carry_over(name, conditioned, noise):
    prediction = load(name).predict_distribution(X, np.where(HIDDEN, np.nan, Y) if conditioned else None, noise)
    found, mean, variance = prediction.to_tfp(), np.asarray(prediction.mean), np.asarray(prediction.variance)
    np.testing.assert_allclose(found.log_prob(Y), prediction.log_density(Y), rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(found.mean(), mean)
    np.testing.assert_allclose(found.variance(), variance, rtol=1e-6)
    draws = found.sample(20_000, seed=[1, 2]).numpy()
    assert np.all(np.abs(draws.mean(0) - mean) <= 0.04 * np.sqrt(variance) + 1e-9)
    np.testing.assert_allclose(draws.var(0), variance, rtol=0.08, atol=1e-18)


def test_a_logged_output_cannot_be_negative():
    assert np.all(load("auto").predict_distribution(X).to_tfp().log_prob(-Y) == -np.inf)


def test_one_logged_output_is_a_log_normal():
    model = mogp.GP("se", log_outputs=True, tolerance=5.0).fit(*(np.asarray(part)[:, 0] for part in table()))
    prediction = model.predict_distribution(X)
    found, spread = prediction.to_tfp(), np.sqrt(np.log1p(prediction.variance / prediction.mean**2))
    assert (found.batch_shape, found.event_shape) == ([4], [])
    np.testing.assert_allclose(
        found.log_prob(Y[:, 0]), scipy.stats.lognorm.logpdf(Y[:, 0], spread, 0, prediction.median)
    )


def test_no_matrix_of_all_the_outputs_is_formed():
    found = load("large/wide").predict_distribution(X).to_tfp()
    graph = (
        tf.function(lambda: found.log_prob(found.sample(seed=[1, 2])), autograph=False).get_concrete_function().graph
    )
    shapes = [own.shape.as_list() for op in graph.get_operations() for own in op.outputs if own.shape.rank]
    assert max(shape.count(56) for shape in shapes) == 1


def test_what_cannot_be_converted_is_refused(monkeypatch):
    model = mogp.load(FOLDER / "sampled_files" / "outliers.mogp")
    inputs = model._fitted.typical_inputs[:3]
    with pytest.raises(ValueError, match=r"Student-t noise\. Convert the signal"):
        model.predict_distribution(inputs).to_tfp()
    signal = model.predict_distribution(inputs, noise=False)
    np.testing.assert_allclose(signal.to_tfp().mean(), signal.mean)
    monkeypatch.setattr("mogp.support.checks.MOST_RESULT_BYTES", 10)
    with pytest.raises(ValueError, match="Convert fewer rows"):
        signal.to_tfp()
