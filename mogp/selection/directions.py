"""The directions in input space along which a fitted model's predictions change."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from mogp.kernels.stationary import centre_and_spread
from mogp.models import Estimator, GPClassifier
from mogp.prediction.sensitivity import mean_function

_STEP = 0.01  # of each input's spread
_MOST_ROWS = 200
_Means = tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]  # some training inputs, and the means at such inputs


def _means(model: Estimator | GPClassifier) -> _Means:
    if not isinstance(model, GPClassifier):
        fitted = model._fitted
        return fitted.schema.listed_inputs(fitted.typical_inputs), mean_function(fitted.posterior, fitted.schema)
    posterior = model._fitted.posterior
    return np.random.default_rng(0).permutation(posterior.X)[:_MOST_ROWS], lambda X: posterior.moments(X)[0]


def input_directions(model: Estimator | GPClassifier) -> pd.DataFrame:
    """A row for each direction: its `share` of the predicted means' squared gradient, and its weight on each input.

    They are the eigenvectors of E ∇m ∇mᵀ, summed over standardised outputs, with each input in standard deviations.
    Weights are in the inputs' own units, so `X @ weights` is the feature; its standardised weights have unit length.
    For a classifier, m is the mean of the latent function.
    """
    X, means = _means(model)
    spread = centre_and_spread(X)[1]
    slopes = np.array([np.ravel(means(X + step) - means(X - step)) for step in np.diag(_STEP * spread)])
    sizes, axes = (part[..., ::-1] for part in np.linalg.eigh(slopes @ slopes.T))
    axes = axes * np.sign(axes[np.abs(axes).argmax(0), np.arange(len(axes))])
    table = pd.DataFrame(axes.T / np.where(spread > 0, spread, 1.0), columns=model._fitted.schema.input_names)
    table.insert(0, "share", np.maximum(sizes, 0.0) / max(sizes.sum(), 1e-300), allow_duplicates=True)
    return table.rename_axis("direction")
