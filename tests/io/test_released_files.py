"""Model files of every released format still open, and answer as they did when they were written."""

from pathlib import Path

import numpy as np
import pytest
from saved_models import answers, large_answers

import mogp
from mogp.io.archive import FORMAT_VERSION

FOLDER = Path(__file__).parents[1] / "model_files"
PATHS = sorted([*FOLDER.glob("*/*.mogp"), *FOLDER.glob("*/selection/*.mogp"), *FOLDER.glob("*/local/*.mogp")])


def test_every_format_has_its_files():
    assert {folder.name for folder in FOLDER.iterdir()} == {f"format-{n}" for n in range(1, FORMAT_VERSION + 1)}


@pytest.mark.parametrize("path", PATHS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_released_file_answers_as_it_did(path):
    """Format 1 holds no L⁻¹, so 0.3.0's own answers differ by up to 5e-6 between processors."""
    model, tolerance = mogp.load(path), 2e-5 if path.parent.name == "format-1" else 1e-6
    with np.load(path.parent / "answers.npz") as expected:
        np.testing.assert_allclose(answers(model), expected[path.stem], rtol=tolerance, atol=1e-9)
    assert ("16 rows" if path.stem == "classifier" else "3 outputs") in model.summary()


@pytest.mark.parametrize("number", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("name", ["wide", "tasks", "blended"])
def test_a_released_file_of_a_large_fit_answers_as_it_did(name, number):
    model = mogp.load(FOLDER / f"format-{number}" / "large" / f"{name}.mogp")
    with np.load(FOLDER / f"format-{number}" / "large" / "answers.npz") as expected:
        np.testing.assert_allclose(large_answers(model), expected[name], rtol=1e-6, atol=1e-9)


def test_a_released_file_whose_kernel_matrix_is_singular_answers_as_it_did():
    """An SLFM of noise-free data. Its file holds no L⁻¹, and another rounding of it would double some variances."""
    folder = FOLDER / "format-1" / "singular"
    prediction = mogp.load(folder / "noise_free.mogp").predict_distribution(np.linspace(-0.5, 1.5, 9))
    with np.load(folder / "answers.npz") as expected:
        np.testing.assert_allclose(prediction.mean, expected["noise_free"][0], atol=1e-4)
        np.testing.assert_allclose(prediction.variance, expected["noise_free"][1], rtol=0.01, atol=1e-9)
