"""What standardised leave-one-out errors show: how their size changes with the input, and how outputs err together."""

import numpy as np

from mogp.inference.averaged.bank import plain_kernel
from mogp.inference.averaged.blocks import principal_axes
from mogp.kernels.viewed import ViewedKernel
from mogp.linalg.low_rank import Evidence
from mogp.posteriors.eigenbasis import RATIOS, Eigenbasis
from mogp.posteriors.stacked import ErrorScale, unit_errors

_POINTS, _SPAN, _ROUNDS = 128, 1.5, 3
_CLEAR = 1.5  # standard errors, by which a changing scale must raise the left-out log density
_MOST_FACTORS, _ROWS_PER_FACTOR, _FILLS = 32, 4, 3
_CORRELATED_OUTPUTS = 256  # that are enough to judge the shrinkage by
# log(z² + offset) of a standard normal z: its mean, and its slope in the log variance. No one error can move it far.
_OFFSET = 0.5
_Z, _MASS = np.polynomial.hermite_e.hermegauss(60)
_MEAN, _SLOPE = np.average([np.log(_Z**2 + _OFFSET), _Z**2 / (_Z**2 + _OFFSET)], 1, _MASS)


def _log_variances(basis: Eigenbasis, squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A Gaussian process for each of C sets of squared errors [N, C, K], by Fisher scoring; zero if it gains nothing.

    Returns its coefficients [M, C], and its values [N, C] at each row from the other rows.
    """
    seen, logs = ~np.isnan(squares), np.zeros(squares.shape[:2])
    squares, counts = np.nan_to_num(squares / np.nanmean(squares, 0)), seen.sum(2).clip(1)
    for _ in range(_ROUNDS):
        scores = np.log(squares * np.exp(-logs)[..., None] + _OFFSET) - _MEAN
        targets = logs + (scores * seen).sum(2) / (_SLOPE * counts)
        level = targets.mean(0)
        ratios = basis.best_ratios(centred := targets - level).clip(RATIOS[19])
        logs = targets - basis.left_out_errors(centred, ratios)
    logs -= level
    scaled = squares * np.exp(-logs)[..., None]
    size = scaled.sum(0) / seen.sum(0) + 1e-300
    gains = (seen * (squares - scaled / size - logs[..., None] - np.log(size))).sum(2)
    pays = gains.sum(0) > _CLEAR * gains.std(0) * np.sqrt(len(gains))
    return basis.coefficients(centred, ratios) * pays, logs * pays


def changing_scale(
    most_used: ViewedKernel, X: np.ndarray, errors: np.ndarray, may_vary: bool
) -> tuple[ErrorScale | None, np.ndarray]:
    """The factor on each output's variance, and its values [N, P] at each row from the others.

    It is the product of one that all the outputs share, and one of each output's own.
    """
    if may_vary:
        relevance = np.linalg.norm(most_used.metric.reshape(len(most_used.metric), -1), axis=1)
        kernel = plain_kernel(most_used.view, X, "Matern32", _SPAN, relevance**0.5, trend=0.0)
        points = X[np.sort(np.random.default_rng(0).permutation(len(X))[:_POINTS])]
        basis = Eigenbasis.of(kernel, X, points)
        shared, shared_logs = _log_variances(basis, errors[:, None] ** 2)
        separate, logs = _log_variances(basis, (errors**2 * np.exp(-shared_logs))[..., None])
        if (coefficients := shared + separate).any():
            return ErrorScale(kernel, points, coefficients), np.exp(shared_logs + logs)
    return None, np.ones(errors.shape)


def error_loadings(errors: np.ndarray) -> np.ndarray:
    """[K, P]: factors of the correlation matrix, shrunk as far as it is uncertain. Gaps are filled from the others."""
    (N, P), seen = errors.shape, ~np.isnan(errors)
    filled, loadings = np.nan_to_num(errors), np.zeros((0, P))
    for _ in range((1 if seen.all() else _FILLS) * (P > 1)):
        if len(loadings):
            prior = unit_errors(loadings, N)
            filled = Evidence(prior, seen).shift(prior, errors[:, None])[:, 0]
        unit, some = filled / (np.linalg.norm(filled, axis=0) + 1e-300), slice(None, None, 1 + P // _CORRELATED_OUTPUTS)
        pairs = np.triu_indices(len(range(P)[some]), 1)
        squares, counts = ((A.T @ A)[pairs] for A in (unit[:, some], 1.0 * seen[:, some]))
        squares **= 2
        shrinkage = np.clip(np.sum((1 - squares) ** 2 / (counts + 1)) / squares.sum(), 1 / (counts.mean() + 1), 1)
        sizes, axes = principal_axes(unit, min(_MOST_FACTORS, max(N // _ROWS_PER_FACTOR, 1)))
        loadings = sizes[:, None] * axes
        explained = np.square(loadings).sum(0)
        # What the factors leave of new rows is more than they leave of the rows that they came from.
        left = np.clip((1 - explained) * (N + len(sizes)) / max(N - len(sizes), 1), np.nan_to_num(shrinkage, nan=1), 1)
        loadings *= np.sqrt((1 - left) / (explained + 1e-300))
    return loadings
