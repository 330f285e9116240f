"""What outputs borrow: kriging weights, and then a Bayesian regression on whatever values they have themselves.

Everything here is in the outputs' own units, or those of their logarithms, which outputs of one kind share.
"""

from typing import NamedTuple

import numpy as np

from mogp.inference.borrowing.kriging import Kriging, Stencil
from mogp.support.groups import members_of

_NEIGHBOURS_SHARE = 0.2  # of the variance of a kriging error, that other weights are expected to remove


class Borrowed(NamedTuple):
    """y_b = offset_b + Σ_k weights_bk y[neighbours_bk] + a constant error + an error in each row."""

    neighbours: np.ndarray  # [B, k]
    weights: np.ndarray  # [B, k]
    offsets: np.ndarray  # [B]
    spreads: np.ndarray  # [B]: of the neighbours' values
    variances: np.ndarray  # [2, B]: of the two errors
    loadings: np.ndarray  # [R, B]: for the correlations between the borrowers' errors


class Lending:
    """One kernel is fitted to the lenders' changes about their means. Another, to their values, gives the means."""

    def __init__(
        self, points: np.ndarray, borrowers: np.ndarray, lenders: np.ndarray, Y: np.ndarray, is_seen: np.ndarray
    ) -> None:
        """Y [N, P] holds some rows, in which the lenders' gaps are filled."""
        self._means, self._is_seen, self._borrowers = Y.mean(0), is_seen, borrowers
        self._changes, self._deviations = Y - self._means, Y.std(0)
        self._kriging = Kriging.of(points, lenders)
        for _ in range(2):  # the second time, with the neighbours of the fitted metric
            trial = self._kriging.left_out(borrowers)
            self._kriging = self._fitted(self._changes, trial, self._spreads(trial))
        self.stencil = self._kriging.stencil(borrowers, self._kriging.nearest(borrowers)[1])
        self._gain_share = self._share_of_gain(self._kriging.stencil(trial.targets, trial.neighbours))

        of_values = self._fitted(Y, trial, np.ones(len(trial.targets)))
        tried, wanted = (of_values.stencil(own.targets, own.neighbours) for own in (trial, self.stencil))
        misses = self._means[trial.targets] - tried(self._means[None])[0]
        self._levels = wanted(self._means[None])[0]
        self._level_variances = np.mean(misses**2 / tried.variances) * wanted.variances

    def _spreads(self, stencil: Stencil) -> np.ndarray:
        """[T]. Errors are taken to grow with the size of the neighbours' changes."""
        return self._deviations[stencil.neighbours].mean(1) + 1e-6 * self._deviations[self._kriging.lenders].mean()

    def _fitted(self, Y: np.ndarray, trial: Stencil, sizes: np.ndarray) -> Kriging:
        is_seen = self._is_seen[:, trial.targets]
        differences = (Y[:, trial.neighbours] - Y[:, trial.targets, None]) * (is_seen / sizes)[..., None]
        return self._kriging.fitted(differences, is_seen.sum(0), trial)

    def _share_of_gain(self, trial: Stencil) -> float:
        """How much of a kriging error comes from an output's changes being larger or smaller than its neighbours'."""
        kriged = trial(self._changes)
        errors = self._changes[:, trial.targets] - kriged
        shares = np.square((errors * kriged).sum(0)) / (np.square(errors).sum(0) * np.square(kriged).sum(0) + 1e-300)
        return min(float(shares.mean()), 0.9)

    def borrowed(self, owners: np.ndarray, values: np.ndarray, around: np.ndarray, rank: int) -> Borrowed:
        """Given the borrowers' C values: whose each is, and what that one's neighbours were in its row [C, k]."""
        stencil, spreads = self.stencil, self._spreads(self.stencil)
        weights, levels, means = stencil.weights.copy(), self._levels.copy(), self._means[stencil.neighbours]
        variances, k = np.array([self._level_variances, stencil.variances * spreads**2]), weights.shape[1]
        white = (1 - self._gain_share) * (1 - _NEIGHBOURS_SHARE)
        for b, cells in enumerate(members_of(owners) if len(owners) else ()):
            if not len(cells):
                continue
            # Besides its level, it may differ by a gain on the kriged changes, and by a shift towards each neighbour.
            usual, directions = (
                self._changes[:, stencil.neighbours[b]],
                np.c_[weights[b], np.eye(k) - weights[b, :, None]],
            )
            shares = np.append(self._gain_share, np.full(k, (1 - self._gain_share - white) / k))
            directions *= np.sqrt(shares * variances[1, b]) / ((usual @ directions).std(0) + 1e-9 * spreads[b])
            changes, noise = around[cells] - means[b], white * variances[1, b]
            features = np.c_[np.full(len(cells), np.sqrt(variances[0, b])), changes @ directions]
            covariance = np.linalg.inv(features.T @ features / noise + np.eye(k + 2))
            step = covariance @ features.T @ (values[cells] - levels[b] - changes @ weights[b]) / noise
            levels[b] += step[0] * np.sqrt(variances[0, b])
            weights[b] += directions @ step[1:]
            unsure = np.mean((usual @ directions @ covariance[1:, 1:]) * (usual @ directions), 0).sum()
            variances[:, b] = covariance[0, 0] * variances[0, b], noise + unsure
        loadings = self._kriging.error_loadings(stencil, rank)
        return Borrowed(stencil.neighbours, weights, levels - (weights * means).sum(1), spreads, variances, loadings)
