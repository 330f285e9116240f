"""What outputs borrow: kriging weights, and then a Bayesian regression on whatever values they have themselves.

Everything here is in the outputs' own units, or those of their logarithms, which outputs of one kind share.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from mogp.kernels.stationary import Stationary
from mogp.local.kriging import Kriging, Stencil
from mogp.support.groups import members_of

_NEIGHBOURS_SHARE = 0.2  # of the variance of a kriging error, that other weights are expected to remove


class Borrowed(NamedTuple):
    """y_b = offset_b + Σ_k weights_bk y[neighbours_bk] + a constant error + an error in each row."""

    neighbours: np.ndarray  # [B, k]
    weights: np.ndarray  # [B, k]
    offsets: np.ndarray  # [B]
    spreads: np.ndarray  # [B]: of the neighbours' values
    variances: np.ndarray  # [B, 2]: of the two errors
    loadings: np.ndarray  # [R, B]: for the correlations between the borrowers' errors


def row_correlation(X: np.ndarray, errors: np.ndarray) -> tuple[Stationary, float]:
    """A kernel over the inputs, and its share of the variance, by least squares on the products of centred errors."""
    unit, pairs = errors / (errors.std(0) + 1e-300), np.triu_indices(len(X), 1)
    products, fits = (unit @ unit.T / unit.shape[1] + 1 / len(X))[pairs], []
    for kernel in map(Stationary.for_inputs(X, "Matern12").stretched, np.geomspace(1e-3, 3, 16)):
        K = kernel.matrix(X)[0] - np.eye(len(X))
        expected = (K - K.mean(0) - K.mean(1, keepdims=True) + K.mean())[pairs]
        share = float(np.clip(expected @ products / (expected @ expected + 1e-300), 0, 1))
        fits.append((np.square(products - share * expected).sum(), kernel, share))
    return min(fits, key=lambda fit: fit[0])[1:]


class Lending:
    """One kernel is fitted to the lenders' changes about their means. Another, to their values, gives new means."""

    def __init__(self, points: np.ndarray, num_lenders: int, Y: np.ndarray, is_seen: np.ndarray) -> None:
        """The lenders come first among the points [P, K]. Y [N, P] holds some rows, in which their gaps are filled."""
        lenders, self._borrowers = np.split(np.arange(len(points)), [num_lenders])
        self._Y, self._is_seen, self.kriging = Y[:, lenders], is_seen, Kriging.of(points, lenders)
        self.means, self._changes = self._Y.mean(0), self._Y - self._Y.mean(0)
        self.deviations = self._Y.std(0) + 1e-6 * self._Y.std(0).mean() + 1e-100
        for _ in range(2):  # the second time, with the neighbours of the fitted metric
            self._trial = self.kriging.left_out(self._borrowers)
            self.kriging = self._fitted(self._changes, self._spreads(self._trial))
        self.neighbours = self.kriging.nearest(self._borrowers)[1]

    def _spreads(self, stencil: Stencil) -> np.ndarray:
        """[T]. Errors are taken to grow with the size of the neighbours' changes."""
        return self.deviations[stencil.neighbours].mean(1)

    def _levels(self) -> tuple[np.ndarray, np.ndarray]:
        """The borrowers' means, and their variances."""
        kriging, (targets, neighbours, *_) = self._fitted(self._Y, 1.0), self._trial
        tried, wanted = kriging.stencil(targets, neighbours), kriging.stencil(self._borrowers, self.neighbours)
        misses = self.means[targets] - tried(self.means[None])[0]
        return wanted(self.means[None])[0], np.mean(misses**2 / tried.variances) * wanted.variances

    def _fitted(self, Y: np.ndarray, sizes: np.ndarray | float) -> Kriging:
        trial, is_seen = self._trial, self._is_seen[:, self._trial.targets]
        differences = (Y[:, trial.neighbours] - Y[:, trial.targets, None]) * (is_seen / sizes)[..., None]
        return self.kriging.fitted(differences, is_seen.sum(0), trial)

    @cached_property
    def errors(self) -> np.ndarray:
        """[N, T]: of some lenders' changes, each kriged from the others."""
        targets, neighbours, *_ = self._trial
        return self._changes[:, targets] - self.kriging.stencil(targets, neighbours)(self._changes)

    def _share_of_gain(self) -> float:
        """How much of a kriging error comes from an output's changes being larger or smaller than its neighbours'."""
        errors, kriged = self.errors, self._changes[:, self._trial.targets] - self.errors
        shares = np.square((errors * kriged).sum(0)) / (np.square(errors).sum(0) * np.square(kriged).sum(0) + 1e-300)
        return min(float(shares.mean()), 0.9)

    def borrowed(self, owners: np.ndarray, values: np.ndarray, around: np.ndarray, rank: int) -> Borrowed:
        """Given the borrowers' C values: whose each is, and what that one's neighbours were in its row [C, k]."""
        stencil, (levels, level_variances) = self.kriging.stencil(self._borrowers, self.neighbours), self._levels()
        weights, means, spreads = stencil.weights.copy(), self.means[self.neighbours], self._spreads(stencil)
        variances, k = np.array([level_variances, stencil.variances * spreads**2]), weights.shape[1]
        gain = self._share_of_gain()
        shares = np.append(gain, np.full(k, (1 - gain) * _NEIGHBOURS_SHARE / k))
        for b, cells in enumerate(members_of(owners) if len(owners) else ()):
            if not len(cells):
                continue
            # Besides its level, it may differ by a gain on the kriged changes, and by a shift towards each neighbour.
            usual = self._changes[:, self.neighbours[b]]
            directions = np.c_[weights[b], np.eye(k) - weights[b, :, None]]
            directions *= np.sqrt(shares * variances[1, b]) / ((usual @ directions).std(0) + 1e-9 * spreads[b])
            changes, noise = around[cells] - means[b], (1 - shares.sum()) * variances[1, b]
            features = np.c_[np.full(len(cells), np.sqrt(variances[0, b])), changes @ directions]
            covariance = np.linalg.inv(features.T @ features / noise + np.eye(k + 2))
            step = covariance @ features.T @ (values[cells] - levels[b] - changes @ weights[b]) / noise
            levels[b] += step[0] * np.sqrt(variances[0, b])
            weights[b] += directions @ step[1:]
            unsure = np.mean((usual @ directions @ covariance[1:, 1:]) * (usual @ directions), 0).sum()
            variances[:, b] = covariance[0, 0] * variances[0, b], noise + unsure
        loadings = self.kriging.error_loadings(stencil, rank)
        return Borrowed(self.neighbours, weights, levels - (weights * means).sum(1), spreads, variances.T, loadings)
