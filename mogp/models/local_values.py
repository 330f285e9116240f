"""The local solver's fitted values, for the models whose attributes report them."""

from typing import Any

import numpy as np

from mogp.posteriors.local import LocalPosterior
from mogp.posteriors.series import SeriesPosterior
from mogp.prediction.fitted import FittedModel


def lacks(wanted: str, solver: str) -> str:
    """The message for what only another solver can give."""
    return f'The local solver, which fitted this model, gives no {wanted}. Set solver="{solver}" and fit it again.'


def signal_variances(posterior: LocalPosterior) -> np.ndarray:
    """[J]: of each latent."""
    return posterior.prior.variances[:, 1:].sum(1)


def white_variances(posterior: LocalPosterior) -> np.ndarray:
    """[J]"""
    return posterior.prior.variances[:, 0]


def kernels(posterior: LocalPosterior, latents: Any, variance: float = 1.0) -> list[Any]:
    """As GPflow kernels."""
    components: list[Any] = posterior.components()
    return [components[latent].kernel.to_gpflow(variance) for latent in latents]


def offsets(fitted: FittedModel) -> np.ndarray:
    """[P]: each output's prior mean. That of a series with a trend is the one at its middle."""
    posterior, scaling = fitted.posterior, fitted.scaling
    if not isinstance(posterior, SeriesPosterior):
        return scaling.centre.copy()
    return scaling.centre + scaling.scale * scaling.widen([1, (len(posterior.filled) - 1) / 2] @ posterior.trend)
