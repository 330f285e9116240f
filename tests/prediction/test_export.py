"""Exported models predict as the originals do, where neither mogp nor GPflow can be imported."""

import re
import subprocess
import sys
from pathlib import Path

import gpflow
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from small_problems import waves

import mogp
from mogp.linalg import tracing

FOLDER = Path(__file__).parents[1]
KINDS = {"structured", "cmogp", "wide", "blended", "independent", "sparse", "outliers"}
FILES = sorted([*FOLDER.glob("model_files/format-1/**/*.mogp"), *FOLDER.glob("sampled_files/*.mogp")])
FILES = [path for path in FILES if path.stem in KINDS]
SERVE = """
import sys
sys.modules.update(dict.fromkeys(["mogp", "gpflow", "tensorflow_probability"]))
from pathlib import Path
import numpy as np, tensorflow as tf
for path in Path(sys.argv[1]).glob("*.npy"):
    served, X = tf.saved_model.load(str(path.with_suffix(""))), np.load(path)
    parts = [served.predict(X[:1]), served.predict(X[:0]), served.predict(X[1:])]
    np.savez(path.with_suffix(".npz"), **{key: np.vstack([part[key] for part in parts]) for key in parts[0]})
"""
X, Y = waves(30)
Y[4:9, 1] = np.nan
DAYS = pd.DataFrame({"day": pd.Timestamp("2024-01-01") + pd.to_timedelta(X[:, 0], "h")})


class Triangle(gpflow.kernels.Kernel):
    """A user's own."""

    def __init__(self):
        super().__init__()
        self.reach = gpflow.Parameter(3.0, transform=gpflow.utilities.positive())

    def K(self, X, X2=None):
        return tf.nn.relu(1 - tf.abs(X - tf.transpose(X if X2 is None else X2)) / self.reach)

    def K_diag(self, X):
        return tf.ones_like(X[:, 0])


FRESH = {
    "own kernel": lambda: mogp.GPRN(2, node_kernel=Triangle(), weight_offset=False, tolerance=0.1).fit(X, Y),
    "published": lambda: mogp.GPRN(2, mean_process=False, num_inducing=9, tolerance=0.1).fit(X, Y * [1, 1, 0]),
    "dates": lambda: mogp.GP("warp(matern52) + periodic * se", tolerance=5.0).fit(DAYS, Y[:, 0]),
}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """For each model, what it predicts and what its export does. Every other one is of the signal alone."""
    folder, expected = tmp_path_factory.mktemp("exports"), {}
    models = {path.stem: mogp.load(path) for path in FILES} | {name: fit() for name, fit in FRESH.items()}
    for number, (name, model) in enumerate(models.items()):
        seen, noise = model._fitted.typical_inputs[:6], number % 2 == 0
        inputs = np.vstack([seen, seen + np.round(0.3 * np.ptp(seen), 3)])
        model.export(folder / name, noise=noise)
        np.save(folder / f"{name}.npy", inputs)
        expected[name] = model.predict_distribution(model._fitted.schema.as_given(inputs), noise=noise)
    subprocess.run([sys.executable, "-c", SERVE, folder], check=True, timeout=600)
    return {name: (prediction, dict(np.load(folder / f"{name}.npz"))) for name, prediction in expected.items()}


def assert_agree(found, prediction):
    mean, variance = (np.reshape(part, found["mean"].shape) for part in (prediction.mean, prediction.variance))
    np.testing.assert_allclose((found["mean"] - mean) / np.sqrt(variance), 0, atol=1e-5)
    np.testing.assert_allclose(found["variance"], variance, rtol=1e-5)


def test_every_kind_predicts_without_mogp_or_gpflow(served):
    """One test, so that parallel runs export only once."""
    assert served.keys() >= KINDS
    for name, (prediction, found) in served.items():
        try:
            assert_agree(found, prediction)
        except AssertionError as error:
            raise AssertionError(name) from error


def test_categories_are_given_as_text(tmp_path):
    model = mogp.load(FOLDER / "model_files/format-1/labelled/categories.mogp")
    model.export(tmp_path / "rocks" / "1")
    loaded, new = (
        tf.saved_model.load(tmp_path / "rocks" / "1"),
        {"rock": ["sand", "clay", "sand"], "x": [0.5, 1.0, 7.0]},
    )
    names = [own.numpy().tolist() for own in (loaded.input_names, loaded.category_names, loaded.output_names)]
    assert names == [[b"x"], [b"rock"], [b"a", b"b"]]
    x, rocks = tf.constant(new["x"], tf.float64)[:, None], tf.constant(new["rock"])[:, None]
    found = loaded.signatures["serving_default"](X=x, categories=rocks)
    assert_agree(found, model.predict_distribution(pd.DataFrame(new)))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"rock.* holds a category"):
        loaded.predict(x, [["sand"], ["slate"], ["sand"]])
    with pytest.raises(tf.errors.InvalidArgumentError, match="X must be finite"):
        loaded.predict(x * np.nan, rocks)


def test_a_loaded_export_with_large_arrays_takes_many_chunks_of_rows_and_has_gradients(tmp_path):
    model, x = mogp.GP("matern32", objective=None, noise=0.1).fit(*waves(200)), np.linspace(0, 6, 25_000)[:, None]
    model.export(tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    with tf.GradientTape() as tape:
        tape.watch(inputs := tf.constant(x))
        found = loaded.predict(inputs)
    assert_agree(found, prediction := model.predict_distribution(x))
    slopes = np.gradient(prediction.mean.sum(1), x[:, 0], edge_order=2)
    np.testing.assert_allclose(tape.gradient(found["mean"], inputs)[:, 0], slopes, atol=1e-4)
    assert [variable.shape for variable in loaded.arrays] == [(200, 200)]


def test_fewer_draws_are_evenly_spaced(tmp_path):
    model = mogp.load(FOLDER / "model_files/format-1/selection/mcmc.mogp")
    model.export(tmp_path, num_draws=2)
    first, *_, last = (part.rows(X, None, True).mean for part, _ in model._fitted.posterior.parts())
    expected = model._fitted.scaling.decode(np.mean([first, last], 0))
    np.testing.assert_allclose(tf.saved_model.load(tmp_path).predict(X)["mean"], expected, rtol=1e-6)


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_kernel_that_needs_python_is_refused(wrapped, tmp_path):
    def distances(A, B):
        return np.abs(np.asarray(A) - np.asarray(B).T)

    class InNumPy(Triangle):
        def K(self, X, X2=None):
            both = X, X if X2 is None else X2
            return tf.exp(
                -(tf.numpy_function(distances, both, tf.float64) if wrapped else distances(*both)) / self.reach
            )

    model = mogp.GP(InNumPy(), noise=0.1, objective=None).fit(X, Y)
    with pytest.raises(ValueError, match="TensorFlow operations alone"):
        model.export(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_nothing_is_overwritten_and_the_size_is_limited(tmp_path, monkeypatch):
    model = mogp.GP("se", objective=None, noise=0.1).fit(*waves(70))
    (tmp_path / "notes.txt").write_text("mine")
    for path in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(FileExistsError, match="new or empty folder"):
            model.export(path)
    monkeypatch.setattr(tracing, "MOST_BYTES", 100)
    with pytest.raises(ValueError, match="which is the limit"):
        model.export(tmp_path / "large")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace, page = {}, (FOLDER.parent / "docs" / "integration.md").read_text("utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), namespace)
    assert namespace["search"].best_params_ == {"pca__n_components": 2}
