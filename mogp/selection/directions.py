"""The directions in input space along which a fitted model's predictions change."""

import numpy as np
import pandas as pd

from mogp.algebra.stationary import centre_and_spread
from mogp.inference.predictive import Predictive
from mogp.inference.sampling.mixture import Mixture
from mogp.models import Estimator

_STEP = 0.01  # of each input's spread


def input_directions(model: Estimator) -> pd.DataFrame:
    """A row for each direction: its `share` of the predicted means' squared gradient, and its weight on each input.

    They are the eigenvectors of E ∇m ∇mᵀ, summed over standardised outputs, with each input in standard deviations.
    Weights are in the inputs' own units, so `X @ weights` is the feature; its standardised weights have unit length.
    """
    fitted = model._fitted
    X, posterior = fitted.typical_inputs, fitted.posterior
    spread, posteriors = centre_and_spread(X)[1], posterior.few() if isinstance(posterior, Mixture) else [posterior]

    def means(points: np.ndarray) -> np.ndarray:
        each = (Predictive(own, points, np.full(len(X), -1), None, False) for own in posteriors)
        return np.mean([np.concatenate([rows.mean for _, rows in own]) for own in each], 0).ravel()

    slopes = np.array([means(X + step) - means(X - step) for step in np.diag(_STEP * spread)])
    sizes, axes = (part[..., ::-1] for part in np.linalg.eigh(slopes @ slopes.T))
    axes = axes * np.sign(axes[np.abs(axes).argmax(0), np.arange(len(axes))])
    table = pd.DataFrame(axes.T / np.where(spread > 0, spread, 1.0), columns=fitted.schema.input_names)
    table.insert(0, "share", np.maximum(sizes, 0.0) / max(sizes.sum(), 1e-300), allow_duplicates=True)
    return table.rename_axis("direction")
