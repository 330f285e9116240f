"""Finds the cells and rows that would ruin a Gaussian fit, and leaves real peaks and heavy tails alone."""

import numpy as np
from scipy.spatial import KDTree

from mogp.inference.averaged.bank import plain_kernel
from mogp.inference.plan import STACK_FEATURES
from mogp.kernels.viewed import InputView
from mogp.linalg import ops
from mogp.posteriors.eigenbasis import RATIOS, Eigenbasis

_FEWEST_VALUES, _QUANTILE_ROWS = 20, 256
_FAR = 3.0  # widths of a column's middle 70% from its centre: six standard deviations of a Gaussian
_SUSPECT, _CERTAIN = 3.0, 3.5  # times the 90th percentile of a column's errors, and the 98th of those not suspected
_NEIGHBOURS, _ISOLATED = 6, 4.0  # an outlier's error is so many times that of all of its neighbours but one
_POINTS, _SPAN, _ROUNDS = (8, 256), 2.0, 4
_APART, _CLOSE = 0.4, 0.9  # widths from each neighbour's value; and the correlation of outputs that move together
_LEAST_SIDE = 0.05  # of a column's middle 70%, counted for its shorter side, which is empty if most values are zero
_FEWEST_RECURRENCES = 5
_REMOTE, _SHORT_TAIL = 8.0, 1.7  # widths from the centre
_RARE_INPUT = 4.0  # standard deviations from the centre, where no other rows can vouch for an output
_WILD_INPUT, _MOST_WILD_ROWS = 30.0, 0.01  # ranges of the other rows, beyond them; and the share that may be so


def _quantiles(A: np.ndarray, *levels: float) -> list[np.ndarray]:
    """Of each column, ignoring NaN."""
    ordered, counts = np.sort(A, 0), (~np.isnan(A)).sum(0)
    return [ordered[np.rint(level * (counts - 1)).astype(int), np.arange(A.shape[1])] for level in levels]


def wild_rows(X: np.ndarray) -> np.ndarray:
    """[N]: with an input so far from all others that no lengthscale suits both, in a column without a long tail."""
    if len(X) < _FEWEST_VALUES:
        return np.zeros(len(X), bool)
    count = max(int(_MOST_WILD_ROWS * len(X)), 1)
    low, inner_low, inner_high, high = np.sort(X, 0)[[count, len(X) // 6, -1 - len(X) // 6, -1 - count]]
    is_compact = (high - low < _FAR * (inner_high - inner_low)) & (high > low)
    return ((np.maximum(low - X, X - high) > _WILD_INPUT * (high - low)) & is_compact).any(1)


def _without_long_tails(Z: np.ndarray, below: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """With the longer side of each column on the shifted log scale that makes its middle symmetric.

    Z has the median zero, and its middle 70% spans one, of which so much lies `below`. Chance skews that a little.
    """
    skew = np.clip(np.abs(1 - 2 * below) - counts**-0.5, 1e-9, 1 - 2 * _LEAST_SIDE)
    bend, side = 4 * skew / (1 - skew**2), np.where(below > 0.5, -1, 1)
    longer = (side * Z).clip(0)
    width = np.log1p(bend * (1 + skew) / 2) / bend + (1 - skew) / 2
    return (Z + side * (np.log1p(bend * longer) / bend - longer)) / width


def _errors(X: np.ndarray, Z: np.ndarray, view: InputView) -> np.ndarray:
    """Of a regression on the other rows, without the suspects, in units of each column's 90th percentile."""
    points = np.random.default_rng(0).permutation(len(X))[: np.clip(STACK_FEATURES // len(X), *_POINTS)]
    basis = Eigenbasis.of(plain_kernel(view, X, "Matern52", _SPAN), X, X[np.sort(points)])
    suspects, predicted = np.abs(Z) > _FAR, np.zeros(Z.shape)
    for _ in range(_ROUNDS):
        is_used = ~(suspects | np.isnan(Z))
        filled = np.where(is_used, Z, predicted.clip(-_FAR, _FAR))
        ratios = basis.best_ratios(filled, is_used).clip(RATIOS[14])
        predicted = filled - basis.left_out_errors(filled, ratios)
        errors = (Z - predicted) / np.sqrt(basis.left_out_variances(is_used[:, :0], ratios) + ratios)
        errors /= _quantiles(np.abs(errors), 0.9)[0]
        suspects = np.abs(errors) > _SUSPECT
    return errors


def _partners(Z: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of these columns, the one that follows it most closely; and its sign, or zero if it is not close."""
    unit, (distinct, which) = Z - Z.mean(0), np.unique(columns, return_inverse=True)
    unit /= np.linalg.norm(unit, axis=0) + 1e-300
    correlations = (unit[:, distinct].T @ unit * (distinct[:, None] != np.arange(Z.shape[1])))[which]
    closest = correlations[np.arange(len(columns)), partners := np.abs(correlations).argmax(1)]
    return partners, np.sign(closest) * (np.abs(closest) > _CLOSE)


@ops.host_work()
def outlying_cells(X: np.ndarray, Y: np.ndarray, is_thorough: bool) -> np.ndarray:
    """[N, P]. Unless it `is_thorough`, only outputs with a value far from their others are regressed."""
    found, counts = np.zeros(Y.shape, bool), (~np.isnan(Y)).sum(0)
    sampled = _QUANTILE_ROWS * len(Y) // max(np.median(counts).astype(int), 1)
    sample = Y if is_thorough else Y[np.random.default_rng(0).permutation(len(Y))[:sampled]]
    (low, centre, high), counts = _quantiles(sample, 0.15, 0.5, 0.85), (~np.isnan(sample)).sum(0)
    reach, width = np.maximum(np.fmax.reduce(Y) - centre, centre - np.fmin.reduce(Y)), high - low
    is_open = (counts >= _FEWEST_VALUES) & (width > 0)  # so rare events among zeros stay
    if not len(columns := np.flatnonzero(is_open & (is_thorough | (reach > _FAR * width)))):
        return found
    view, Z = InputView.standard(X), (Y[:, columns] - centre[columns]) / width[columns]
    bulk = np.max(np.abs(Z), 0, where=np.abs(Z) <= _REMOTE, initial=0.0)
    is_remote = (np.abs(Z) > _REMOTE) & (bulk < _SHORT_TAIL)  # no tail leaves so wide a space
    Z = _without_long_tails(Z, (centre - low)[columns] / width[columns], counts[columns])
    sizes = np.abs(errors := _errors(X, Z, view))
    is_gross = sizes > _CERTAIN * _quantiles(np.where(sizes > _SUSPECT, np.nan, sizes), 0.98)[0]
    rows, places = np.nonzero((is_gross | is_remote) & (np.abs(U := view(X)) < _RARE_INPUT).all(1, keepdims=True))
    if len(rows):
        near = KDTree(U).query(U[rows], min(3 * _NEIGHBOURS, len(X)))[1]
        is_near = ~np.isnan(values := Z[near, places[:, None]]) & (near != rows[:, None])
        is_near &= is_near.cumsum(1) <= _NEIGHBOURS
        beside = np.sort(np.where(is_near, sizes[near, places[:, None]], 0.0), 1)[:, -2]
        # On a step or a steep flank, a value is close to some neighbour's.
        is_apart = np.where(is_near, np.abs(values - Z[rows, places, None]), np.inf).min(1) > _APART
        # An unusual run of a simulator shows in the outputs that follow each other; a faulty row shows in most.
        partners, signs = _partners(np.where(is_gross, 0.0, np.nan_to_num(Z)), places)
        echoes = np.nan_to_num(signs * errors[rows, partners] * np.sign(errors[rows, places]))
        echoes *= is_gross[rows].mean(1) <= 0.5
        is_alone = is_apart & (sizes[rows, places] > _ISOLATED * np.maximum(beside, 2 * echoes))
        is_in_a_run = (is_near & is_remote[near, places[:, None]]).sum(1) > 2
        found[rows, columns[places]] = (is_gross[rows, places] & is_alone) | (is_remote[rows, places] & ~is_in_a_run)
    for column in np.flatnonzero(found.sum(0) >= _FEWEST_RECURRENCES) if X.shape[1] == 1 else ():
        steps = np.diff(np.sort(X[found[:, column], 0]))
        found[:, column] &= np.isclose(steps, np.median(steps), rtol=0.01).mean() < 0.6  # a weekly peak is real
    return found
