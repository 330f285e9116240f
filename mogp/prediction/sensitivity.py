"""How a posterior's means respond to its inputs."""

from collections.abc import Callable

import numpy as np

from mogp.data.schema import Schema
from mogp.posteriors.base import Posterior
from mogp.posteriors.mixture import Mixture

_TYPICAL_OUTPUTS = 256


def mean_function(posterior: Posterior, schema: Schema) -> Callable[[np.ndarray], np.ndarray]:
    """From listed inputs [N, D] to standardised means [N, K]: of a sample of many outputs, or of a few draws."""
    if posterior.is_compact:
        posterior = posterior.columns(np.arange(0, P := len(posterior.noise), 1 + P // _TYPICAL_OUTPUTS)) or posterior
    parts = posterior.few() if isinstance(posterior, Mixture) else [posterior]
    return lambda X: np.mean([part.chunked_marginals(schema.embedded(X), False, False).mean for part in parts], 0)


def total_effects(posterior: Posterior, schema: Schema, X: np.ndarray) -> np.ndarray:
    """[D]: the share of the outputs' variance that is lost without each input, from rows X in random order.

    Each is measured against shuffling all the inputs, whose effect is known: it is the means' whole variance. That
    cancels the luck of the shuffle. Inputs that move together can still be shuffled to where the means run wild.
    """
    X, means = schema.listed_inputs(X), mean_function(posterior, schema)
    reference, others = means(X), np.roll(X, 1, 0)
    shuffled = (np.where(np.arange(X.shape[1]) == d, others, X) for d in range(X.shape[1]))
    changes = np.array([np.square(means(rows) - reference).mean() for rows in shuffled])
    whole = max(np.square(np.roll(reference, 1, 0) - reference).mean(), 1e-300)
    return np.minimum(changes / whole, 1.0) * min(reference.var(0).mean(), 1.0)
