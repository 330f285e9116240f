"""A check on a fit by another solver: whether it has called the table's fine detail noise."""

import numpy as np

from mogp.inference.local.survey import TableSurvey, is_shared, standardised
from mogp.inference.plan import LOCAL_SERIES_ROWS, SURVEY_OUTPUTS
from mogp.local.vecchia import tree_of
from mogp.posteriors.base import Posterior
from mogp.posteriors.inspection import thinned

_MOST_ROWS, _PAIRS = 50_000, 400
_LEAST_CORRELATION = 0.2
_LEAST_SHARE = 0.01  # of the outputs' variance


def unresolved_share(posterior: Posterior, X: np.ndarray, Y: np.ndarray, outputs: np.ndarray) -> float:
    """The share of the variance of Y that is left in residuals which neighbouring rows have in common, if it is clear.

    Y [N, K] holds the posterior's `outputs`. Too few latents leave such residuals too, so a survey must agree.
    """
    rng, chosen = np.random.default_rng(0), slice(None, None, len(outputs) // SURVEY_OUTPUTS + 1)
    rows = rng.choice(len(X), min(len(X), _MOST_ROWS), replace=False)
    rows = rng.permutation(rows[np.unique(X[rows], axis=0, return_index=True)[1]])  # a row's copy shares its noise
    if len(rows) < LOCAL_SERIES_ROWS:
        return 0.0
    X, Y, outputs = X[rows], np.asarray(Y[:, chosen][rows], float), outputs[chosen]
    tree = tree_of(standardised(X))
    pairs = tree.query(tree.data[:_PAIRS], 2)[1].T
    part = posterior.columns(outputs)
    means = thinned(part or posterior).chunked_marginals(X[pairs.ravel()], False, False).mean
    first, second = np.ma.masked_invalid(Y[pairs] - (means if part else means[:, outputs]).reshape(*pairs.shape, -1))
    shared = (first * second).mean(1).compressed()
    if not (len(shared) and is_shared(shared, np.square(first).mean(), _LEAST_CORRELATION, _LEAST_SHARE)):
        return 0.0
    return float(shared.mean()) * TableSurvey.of(X, Y, np.zeros(X.shape[1], bool)).has_detail
