"""A start for outputs that are seldom observed, such as a daily sample beside hourly sensors.

A sweep moves an output's prior only by about the share of it that is seen. Started from straight lines, a thin output
would stay as smooth as they are, and unrelated to the others. So it starts from a draw of a plain model: a regression
on the other outputs, whose residuals are an autoregression.
"""

import numpy as np
from scipy.signal import lfilter
from sklearn.utils.extmath import randomized_svd

_THIN_SHARE = 0.25  # of the steps between rows with any value, at both ends of which an output is seen
_MOST_REGRESSORS = 8
_VARIANCES = np.geomspace(1e-6, 10, 60)[:, None]  # of the residuals, that are tried


def _regression(
    rows: np.ndarray, regressors: np.ndarray, values: np.ndarray, decay: float
) -> tuple[float, np.ndarray, float, float]:
    """With standard normal coefficients: -2 log evidence, their means, the decay, and the residuals' best variance.

    A square of one is added to the residuals', so that a few values cannot make them small.
    """
    kept, both = np.exp(-decay * np.diff(rows, prepend=-np.inf))[:, None], np.column_stack([regressors, values])
    innovations = (both - kept * np.roll(both, 1, 0)) / np.sqrt(1 - kept**2)
    gram = innovations.T @ innovations
    sizes, axes = np.linalg.eigh(gram[:-1, :-1])
    pulls = axes.T @ gram[:-1, -1]
    squares = (1 + gram[-1, -1] - (pulls**2 / (sizes + _VARIANCES)).sum(1)) / _VARIANCES[:, 0]
    losses = squares + np.log1p(sizes / _VARIANCES).sum(1) + len(rows) * np.log(_VARIANCES[:, 0])
    variance = _VARIANCES[np.argmin(losses), 0]
    return losses.min() + np.log(1 - kept**2).sum(), axes @ (pulls / (sizes + variance)), decay, variance


def _drawn_through(
    rows: np.ndarray, values: np.ndarray, regressors: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """[N], by Matheron's rule. Under an autoregression, each row needs only the values before and after it."""
    decays = np.geomspace(0.1 / len(regressors), 10, 16)
    fits = (_regression(rows, regressors[rows], values, decay) for decay in decays)
    _, coefficients, decay, variance = min(fits, key=lambda fit: fit[0])
    shocks, every = np.sqrt(variance) * rng.normal(size=len(regressors)), np.arange(len(regressors))
    shocks[1:] *= np.sqrt(-np.expm1(-2 * decay))
    path = regressors @ coefficients + lfilter([1], [1, -np.exp(-decay)], shocks)
    places, misses = np.r_[-np.inf, rows, np.inf], np.pad(values - path[rows], 1)
    after = np.searchsorted(places, every)
    a, b = (np.exp(-decay * np.abs(every - places[side])) for side in (after - 1, after))
    return path + (a * (1 - b**2) * misses[after - 1] + b * (1 - a**2) * misses[after]) / (1 - (a * b) ** 2)


def with_thin_outputs_drawn(bridged: np.ndarray, is_missing: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Of a table [N, P] whose gaps are bridged by straight lines."""
    is_seen = ~is_missing[~is_missing.all(1)]
    is_thin = (is_seen[1:] & is_seen[:-1]).mean(0) < _THIN_SHARE
    if not is_thin.any():
        return bridged
    table, regressors = bridged.copy(), np.ones((len(bridged), 1))
    if not is_thin.all():
        axes, sizes, _ = randomized_svd(bridged[:, ~is_thin].astype(float), _MOST_REGRESSORS, random_state=0)
        regressors = np.column_stack([regressors, axes * sizes / np.linalg.norm(sizes) * np.sqrt(len(table))])
    for output in np.flatnonzero(is_thin):
        rows = np.flatnonzero(~is_missing[:, output])
        table[:, output] = _drawn_through(rows, bridged[rows, output], regressors, rng)
    return table
