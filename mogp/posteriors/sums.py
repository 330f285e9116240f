"""Weighted sums of Gaussian outputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from mogp.linalg.low_rank import LowRank
from mogp.posteriors.base import Marginals
from mogp.posteriors.predictive import CellBlock

DIAGONAL_SHARE = 1e-9  # of a variance that becomes a loading, which stays so that densities can divide by it


def weighted_sums(gaussian: LowRank, weights: sparse.csr_array, joint: bool) -> LowRank:
    """Of the outputs, by weights [P, K]. Unless `joint`, sums are not correlated by the diagonal that they share."""
    mean, loadings, diagonal = gaussian.on_host()
    loadings = (loadings.reshape(-1, weights.shape[0]) @ weights).reshape(*loadings.shape[:2], weights.shape[1])
    is_shared = (np.diff(weights.indptr) > 1) & joint
    moved = diagonal * is_shared * (1 - DIAGONAL_SHARE)
    further = np.sqrt(moved[:, is_shared, None]) * weights[is_shared].toarray()
    return LowRank(mean @ weights, np.hstack([loadings, further]), (diagonal - moved) @ weights.power(2))


@dataclass(frozen=True)
class SummedPredictive:
    """A `Predictive` of offsets + y weights, for the outputs y of another."""

    outputs: Any
    weights: sparse.csr_array  # [P, K]
    offsets: np.ndarray  # [K]
    X: np.ndarray
    noise: bool

    @property
    def posterior(self) -> Any:
        return self.outputs.posterior

    def chunks(self, least_cost: int = 0) -> Iterator[slice]:
        return self.outputs.chunks(max(least_cost, self.weights.shape[0] * self.weights.shape[1]))

    def at(self, rows: slice) -> LowRank:
        """With at most K loadings, however many outputs there are."""
        mean, loadings, diagonal = weighted_sums(self.outputs.at(rows), self.weights, True)
        return LowRank(mean + self.offsets, np.linalg.qr(loadings, "r"), diagonal)

    def _marginals(self, rows: slice, with_variance: bool) -> Marginals:
        sums = weighted_sums(self.outputs.at(rows), self.weights, False)
        return Marginals(sums.mean + self.offsets, sums.variance())

    def tiles(self) -> Iterator[CellBlock]:
        batches = self.outputs.chunks(self.weights.shape[1])
        return (CellBlock(rows, slice(None), partial(self._marginals, rows)) for rows in batches)

    def samples(self, count: int, seed: int) -> Iterator[tuple[slice, np.ndarray]]:
        for batch, values in self.outputs.samples(count, seed):
            sums = values.reshape(-1, self.weights.shape[0]) @ self.weights
            yield batch, sums.reshape(len(values), len(self.X), -1) + self.offsets
