"""`to_tensorflow` predicts as the model does, and its gradients are those of the model's own predictions."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from small_problems import waves

import mogp

FOLDER = Path(__file__).parents[1]
FILES = sorted([*FOLDER.glob("model_files/format-1/**/*.mogp"), *FOLDER.glob("sampled_files/*.mogp")])
X, Y = waves(30)
PLANE = np.column_stack([X[:, 0], np.random.default_rng(0).normal(size=30)])
GAPPED = np.where(np.arange(30)[:, None] // 5 == [1, 3, 9], np.nan, Y)
FRESH = {
    "rough": lambda: mogp.GPRN(2, node_kernel="matern12", mean_kernel="matern12", tolerance=1.0).fit(PLANE, GAPPED),
    "inducing": lambda: mogp.GPRN(2, num_inducing=8, weights="varying", tolerance=1.0).fit(PLANE, GAPPED),
    "published": lambda: mogp.GPRN(2, mean_process=False, num_inducing=9, tolerance=1.0).fit(X, Y * [1, 1, 0]),
    "large units": lambda: mogp.SLFM(2, log_outputs=[0], tolerance=1.0).fit(PLANE, (Y + 5) * 1e4),
    "two widths": lambda: mogp.CMOGP(2, num_inducing=8, tolerance=1.0).fit(PLANE, GAPPED),
    "blocks": lambda: mogp.GP("matern12 + periodic * rq", tolerance=5.0).fit(PLANE, GAPPED),
}
# No regression; inputs that are not numbers; the same posteriors as others; and one whose differences are all rounding.
LEFT_OUT = "classifier", "categories", "mcmc", "slfm", "field", "noise_free"
MODELS = {f"{path.parent.name}/{path.stem}": path for path in FILES if path.stem not in LEFT_OUT}


def moments(model, inputs, noise):
    prediction = model.predict_distribution(model._fitted.schema.as_given(inputs), noise=noise)
    return np.stack(
        [np.reshape(np.asarray(part), (len(inputs), -1)) for part in (prediction.mean, prediction.variance)]
    )


@pytest.mark.parametrize(("number", "name"), list(enumerate([*MODELS, *FRESH])))
def test_gradients_match_finite_differences_at_new_and_training_rows(number, name):
    model, noise = mogp.load(MODELS[name]) if name in MODELS else FRESH[name](), number % 2 == 0
    seen = model._fitted.typical_inputs[:5]
    inputs, spreads = np.vstack([seen, seen + 0.13 * seen.std(0)]), seen.std(0)
    expected = moments(model, inputs, noise)
    units = np.stack([np.sqrt(expected[1]), expected[1]])
    weights = np.random.default_rng(0).normal(size=expected.shape) / units.mean(1, keepdims=True)
    module = model.to_tensorflow(noise)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(watched := tf.constant(inputs))
        found = module.predict(watched)
    for k, key in enumerate(("mean", "variance")):
        np.testing.assert_allclose((found[key] - expected[k]) / units[k], 0, atol=1e-5)
        gradient = tape.gradient(found[key], watched, tf.constant(weights[k])).numpy()
        for d, step in enumerate(np.diag(1e-4 * spreads)):
            whole, half = (
                moments(model, inputs + h, noise) - moments(model, inputs - h, noise) for h in (step, step / 2)
            )
            # Extrapolated to a step of zero, since at a rough kernel's kink the error is of first order.
            slopes = (weights * (4 * half - whole))[k].sum(1) / 2e-4
            np.testing.assert_allclose(gradient[:, d] * spreads[d], slopes, atol=1e-3 * max(np.abs(slopes).max(), 1.0))


def test_a_graph_of_ones_own_climbs_to_the_highest_mean():
    module, x = mogp.GP("se").fit(X, Y[:, 0]).to_tensorflow(), tf.Variable([[1.0]], dtype=tf.float64)

    @tf.function
    def newton_step():
        with tf.GradientTape() as outer:
            with tf.GradientTape() as inner:
                mean = module.predict(x)["mean"]
            slope = inner.gradient(mean, x)
        x.assign_sub(slope / outer.gradient(slope, x))

    for _ in range(6):
        newton_step()
    grid = np.linspace(0, 3, 3001)[:, None]
    assert x.numpy() == pytest.approx(grid[np.argmax(module.predict(grid)["mean"])][None], abs=1e-3)
    assert not module.trainable_variables
