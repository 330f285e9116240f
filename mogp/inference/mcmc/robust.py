"""Finds outliers for the steps that come before Student-t noise can judge them: standardising, and the start.

Among a dozen values, three outliers look like a short burst of signal to any rule that sees one column at a time, and
the output is then standardised by their size. Smoothness and the other outputs tell the two apart.

Student-t noise itself breaks down once more than 1 / (ν + 1) of an output's cells are outliers: its scale swells
to take them in. So outputs that come near that have theirs set aside, as gaps.
"""

from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, solve_triangular
from scipy.special import gammaln

from mogp.data.outliers import far_out
from mogp.inference.shared.observations import Observations
from mogp.inference.sparse.fit import SparseFit
from mogp.inference.sparse.start import Structure, choose_pilot, start
from mogp.kernels.protocol import Kernel

MOST_ROWS = 64  # beyond, quantiles are safe
_ROUNDS = 2
_SWEEPS = 10
_MOST_SHARE = 0.4  # of an output's cells
_FEWEST_KEPT = 4
_ODDS = 0.05  # that a cell is an outlier
_REACH = 5.0  # outliers are Cauchy, on this many times the scale of the other cells
_LEAST_SIZE = 3.0  # in the same unit; what is nearer hardly changes the scale
_NEAR_BREAKDOWN = 0.5  # of that share
_NOISE = 0.02  # added to the covariance of standardised outputs


class Cleaned(NamedTuple):
    units: np.ndarray  # each output's centre and scale [2, P]
    Y: np.ndarray  # in those units, with outliers replaced
    outliers: np.ndarray  # [N, P]

    def set_aside(self, freedom: float) -> np.ndarray:
        shares = self.outliers.sum(0) / (~np.isnan(self.Y)).sum(0)
        return self.outliers & (shares > _NEAR_BREAKDOWN / (freedom + 1))


def _judge(y: np.ndarray, K: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places of the outliers in y, and what the other cells predict there, if those are N(0, u² K) for some u.

    Candidates are the cells furthest from the median. One factorisation gives the evidence for every count of them.
    """
    median = np.median(y)
    order = np.argsort(np.abs(y - median), kind="stable")
    y, K, sizes = y[order] - median, K[np.ix_(order, order)], np.arange(1, len(y) + 1)
    root = np.linalg.cholesky(K)
    squares = np.cumsum(np.square(solve_triangular(root, y, lower=True))) + 1e-300
    evidence = gammaln(sizes / 2) - sizes / 2 * np.log(np.pi * squares) - np.cumsum(np.log(root.diagonal()))
    best, kept = evidence[-1], len(y)
    for n in range(max(int(np.ceil((1 - _MOST_SHARE) * len(y))), _FEWEST_KEPT), len(y)):
        spread = y[:n].std()
        if abs(y[n] - y[:n].mean()) > _LEAST_SIZE * spread > 0:
            reach = _REACH * spread
            value = evidence[n - 1] + np.log(_ODDS * reach / np.pi / (reach**2 + np.square(y[n:]))).sum()
            best, kept = max((best, kept), (value, n))
    return order[kept:], median + K[kept:, :kept] @ cho_solve((root[:kept, :kept], True), y[:kept])


def _standardised(Y: np.ndarray, outliers: np.ndarray, centres: bool) -> Cleaned:
    centre = np.nanmean(Y, 0) * centres
    scale = np.sqrt(np.nanmean(np.square(Y - centre), 0))
    scale = np.where(scale > 1e-9, scale, 1.0)
    return Cleaned(np.stack([centre, scale]), (Y - centre) / scale, outliers)


def clean(X: np.ndarray, Y: np.ndarray, kernel: Kernel | None, centres: bool, rng: np.random.Generator) -> Cleaned:
    """Each output is judged by the covariance of the others' rows, drawn towards that of a smooth process."""
    (N, P), seen = Y.shape, ~np.isnan(Y)
    cleaned = _standardised(np.where(far_out(Y), np.nanmedian(Y, 0), Y), far_out(Y), True)
    for done in range(1, _ROUNDS + 1):
        pilot = choose_pilot(Observations.group(X, cleaned.Y), kernel, rng)
        Z, replaced = np.nan_to_num(cleaned.Y), Y.copy()
        total = Z @ Z.T + N * (pilot.variance * pilot.kernel.matrix(X)[0] + pilot.noise * np.eye(N))
        for i, (z, observed) in enumerate(zip(Z.T, seen.T, strict=True)):
            K, rows = (total - np.outer(z, z)) / (N + P - 1) + 1.0 + _NOISE * np.eye(N), np.flatnonzero(observed)
            places, predicted = _judge(Y[rows, i], K[np.ix_(rows, rows)])
            replaced[rows[places], i] = predicted
        cleaned = _standardised(replaced, seen & (replaced != Y), centres or done < _ROUNDS)
    return cleaned


def without_outliers(
    X: np.ndarray, Y: np.ndarray, structure: Structure, tolerance: float, rng: np.random.Generator
) -> np.ndarray:
    """A table for the variational start, whose Gaussian noise would otherwise swell until it hid the signal."""
    suspect, fitted, structure = far_out(Y), np.nanmedian(Y, 0), replace(structure, varying=(), mean_process=True)
    for _ in range(_ROUNDS):
        data = Observations.group(X, np.where(suspect, fitted, Y))
        *_, state = islice(SparseFit(data, start(data, structure, rng), tolerance), _SWEEPS)
        coefficients = np.asarray(state.weights.means)[np.argsort(data.order)]
        fitted = np.asarray(state.weights.features.blocks[0]) @ coefficients.T
        suspect = far_out(Y - fitted)
    return np.where(suspect, fitted, Y)
