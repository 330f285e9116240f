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
class DerivedPredictive:
    """Stands in for a `Predictive`, with Gaussians and samples that are made from those of another."""

    source: Any
    posterior: Any

    @property
    def X(self) -> np.ndarray:
        return self.source.X

    @property
    def noise(self) -> bool:
        return self.source.noise

    def chunks(self, least_cost: int = 0) -> Iterator[slice]:
        return self.source.chunks(max(least_cost, self.posterior.row_cost))

    def at(self, rows: slice, joint: bool = True) -> LowRank:
        """Unless `joint`, only the marginals need be right."""
        raise NotImplementedError

    def _marginals(self, rows: slice, with_variance: bool) -> Marginals:
        gaussian = self.at(rows, joint=False)
        return Marginals(gaussian.mean, gaussian.variance())

    def tiles(self) -> Iterator[CellBlock]:
        return (CellBlock(rows, slice(None), partial(self._marginals, rows)) for rows in self.chunks())


@dataclass(frozen=True)
class SummedPredictive(DerivedPredictive):
    """Of offsets + y weights."""

    weights: sparse.csr_array  # [P, K]
    offsets: np.ndarray  # [K]

    def chunks(self, least_cost: int = 0) -> Iterator[slice]:
        return super().chunks(max(least_cost, self.weights.shape[0] * self.weights.shape[1]))

    def at(self, rows: slice, joint: bool = True) -> LowRank:
        """If `joint`, with at most K loadings, however many outputs there are."""
        mean, loadings, diagonal = weighted_sums(self.source.at(rows), self.weights, joint)
        return LowRank(mean + self.offsets, np.linalg.qr(loadings, "r") if joint else loadings, diagonal)

    def samples(self, count: int, seed: int) -> Iterator[tuple[slice, np.ndarray]]:
        for batch, values in self.source.samples(count, seed):
            sums = values.reshape(-1, self.weights.shape[0]) @ self.weights
            yield batch, sums.reshape(len(values), len(self.X), -1) + self.offsets
