"""Writes a fit's scalars, histograms and images for TensorBoard."""

import time
from typing import Self

import numpy as np
import tensorflow as tf

from mogp.linalg.devices import placement
from mogp.prediction.fitted import FittedModel
from mogp.support.files import FilePath, dispensable, run_folder

_SECONDS_BETWEEN_IMAGES = 20.0
_MOST_ENTRIES = 32  # of one hyperparameter
_TAGS = {
    "bound": "bound/total",
    "seconds": "time/seconds_per_sweep",
    "num_latents": "model/num_latents",
    "is_trial": "model/is_trial",
}
_NOISE_QUANTILES = {"min": 0.0, "median": 0.5, "max": 1.0}


def _tag(name: str) -> str:
    """Where a column of the history goes. Those not listed are terms of the bound."""
    is_grouped = name.startswith(("validation_", "sampling_"))
    return name.replace("_", "/", 1) if is_grouped else _TAGS.get(name, f"bound/{name}")


class Board:
    """One run."""

    def __init__(self, log_dir: FilePath, X: np.ndarray, Y: np.ndarray, shown: np.ndarray | None = None) -> None:
        self._X, self._Y, self._shown, self._drawn_at = X, Y, shown, time.perf_counter()
        self._writer, folder = tf.summary.create_noop_writer(), run_folder(log_dir).resolve()
        with dispensable("logs", tf.errors.OpError):
            self._writer = tf.summary.create_file_writer(str(folder))
            with self._writer.as_default(0):
                tf.summary.text("device", str(placement()))

    def __enter__(self) -> Self:
        return self

    @dispensable("logs", tf.errors.OpError)
    def __exit__(self, *_: object) -> None:
        self._writer.close()

    @dispensable("logs", tf.errors.OpError)
    def write(self, step: int, row: dict[str, float], estimates: dict[str, float], fitted: FittedModel) -> None:
        scalars = {_tag(name): value for name, value in row.items()}
        scalars |= {f"validation/{name}": value for name, value in estimates.items()}
        for component in fitted.posterior.components():
            group = f"hyperparameters/{component.name.replace(' ', '_')}"
            scalars |= {f"{group}/{name}": value for name, value in component.variances.items()}
            for name, values in component.kernel.hyperparameters().items() if component.kernel else ():
                scalars |= {f"{group}/{name}/{i}": value for i, value in enumerate(np.ravel(values)[:_MOST_ENTRIES])}
        shares = fitted.posterior.noise
        scalars |= {f"noise/share_{name}": float(np.quantile(shares, q)) for name, q in _NOISE_QUANTILES.items()}
        with self._writer.as_default(step):
            for tag, value in scalars.items():
                if np.isfinite(value):
                    tf.summary.scalar(tag, float(value))
            tf.summary.histogram("noise/log10_share", np.log10(shares))
        if fitted.can_predict and time.perf_counter() - self._drawn_at > _SECONDS_BETWEEN_IMAGES:
            self.draw(step, fitted)
        self._writer.flush()

    @dispensable("logs", tf.errors.OpError)
    def draw(self, step: int, fitted: FittedModel) -> None:
        from mogp.figures import canvas, correlations, fits  # Matplotlib takes half a second to import
        from mogp.figures.cells import Subtable

        self._drawn_at = time.perf_counter()
        shown = np.arange(self._Y.shape[1]) if self._shown is None else self._shown
        columns = canvas.spaced(len(shown), 3)
        (of_fit, fit_panels), (of_correlations, correlation_panels) = canvas.cards(len(columns)), canvas.cards(3)
        fits.draw_fit(fit_panels, fitted, Subtable(self._X, self._Y[:, columns], shown[columns]))
        correlations.draw_summary(correlation_panels, fitted, self._X)
        with self._writer.as_default(step):
            for name, figures in (("fit", of_fit), ("correlations", of_correlations)):
                tf.summary.image(f"images/{name}", np.stack([canvas.pixels(figure) for figure in figures]))
