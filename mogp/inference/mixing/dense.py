"""The evidence of a model with constant weights, from the covariance of its observed cells.

With few outputs there are fewer cells than the nodes have values, and this is the cheaper way to the same number.
A table too large for that is cut into tiles of nearby rows. Taken as independent, they give nearly the same parameters.
"""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse
from scipy.linalg import lapack

from mogp.algebra.linalg import tensor
from mogp.inference.mixing.model import Mixing, MixingEvidence, Slopes
from mogp.inference.observations import Observations


class Cells(NamedTuple):
    X: np.ndarray  # [n, D]
    rows: np.ndarray  # [C]
    outputs: np.ndarray  # [C]
    values: np.ndarray  # [C]


def cut_cells(data: Observations, coordinates: np.ndarray, count: int) -> list[Cells]:
    """`count` tiles with equal numbers of rows, each cut made across the widest of the rows' `coordinates`."""

    def cut(rows: np.ndarray, count: int) -> list[np.ndarray]:
        if count == 1:
            return [rows]
        own = coordinates[rows]
        low, high = np.split(rows[np.argsort(own[:, own.var(0).argmax()])], [len(rows) * (count // 2) // count])
        return cut(low, count // 2) + cut(high, count - count // 2)

    seen, Y, tiles = data.patterns[data.groups].T, data.Y.numpy(), []
    for rows in cut(np.arange(len(Y)), count):
        within, outputs = np.nonzero(seen[rows])
        tiles.append(Cells(data.X[rows], within, outputs, Y[rows[within], outputs]))
    return tiles


class _Sums(NamedTuple):
    """The parts of the slope that add over tiles."""

    by_weights: np.ndarray  # [P, 1 + Q]
    squares: np.ndarray  # [P]
    left_over: np.ndarray  # [P]
    pulls: np.ndarray  # [Q]
    by_variances: np.ndarray  # [B + 2, Q]
    node_squares: np.ndarray  # [B + 2, Q]
    by_kernels: np.ndarray


class _Tile:
    """Cov y = Σ_b (W diag(a_b) Wᵀ)[i, j] K_b[n, m] + noise, over the kernels, the constant and the node noise."""

    def __init__(self, cells: Cells, mixing: Mixing) -> None:
        self._cells, self._mixing, self._weights, rows = cells, mixing, mixing.weights[cells.outputs], cells.rows
        self._kernels = [basis.kernel.matrix(cells.X) for basis in mixing.prior.bases]
        self._variances = np.vstack([mixing.prior.loadings(), np.exp(mixing.log_node_noise)])  # a [B + 2, Q]
        kernels = [K.numpy().take(rows, 1).take(rows, 0) for K, _ in self._kernels]
        self._between_rows = [*kernels, 1.0, rows[:, None] == rows]

        covariance = np.diag(mixing.noise[cells.outputs])
        for variances, between_rows in zip(self._variances, self._between_rows, strict=True):
            covariance += self._times_outputs(between_rows, variances)
        y = cells.values - mixing.offsets[cells.outputs]
        self._factor, failed = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
        self.log_evidence = np.nan
        if not failed:
            self._alpha = lapack.dpotrs(self._factor, y, lower=True)[0]
            self.log_evidence = -0.5 * (y @ self._alpha + np.log(2 * np.pi * self._factor.diagonal() ** 2).sum())

    def _times_outputs(self, matrix: np.ndarray | float, variances: np.ndarray) -> np.ndarray:
        weights = self._weights[:, variances > 0]
        product = (weights * variances[variances > 0]) @ weights.T
        return np.multiply(product, matrix, out=product)

    def sums(self) -> _Sums:
        cells, alpha, noise = self._cells, self._alpha, self._mixing.noise
        lower = lapack.dpotri(self._factor, lower=True)[0]
        twice = np.outer(alpha, alpha)  # twice the gradient by the covariance
        twice -= lower
        twice -= lower.T
        twice[np.diag_indices_from(twice)] += lower.diagonal()
        to_rows, to_outputs = _adder(cells.rows, len(cells.X)), _adder(cells.outputs, len(noise))
        pulls = to_rows @ (alpha[:, None] * self._weights)
        per_kernel = np.stack([to_outputs @ ((twice * K) @ self._weights) for K in self._between_rows])
        smoothed = [*(K.numpy() @ pulls for K, _ in self._kernels), pulls.sum(0), pulls]
        by_kernels = [
            0.5 * pullback(tensor(to_rows @ (to_rows @ self._times_outputs(twice, variances)).T))
            for (_, pullback), variances in zip(self._kernels, self._variances[:-2], strict=True)
        ]
        return _Sums(
            np.column_stack([to_outputs @ alpha, (per_kernel * self._variances[:, None]).sum(0)]),
            noise * (to_outputs @ alpha**2),
            noise * (to_outputs @ lower.diagonal()),
            np.square(pulls).sum(0),
            0.5 * self._variances * (per_kernel * self._mixing.weights).sum(1),
            self._variances * np.stack([(pulls * part).sum(0) for part in smoothed]),
            np.concatenate(by_kernels),
        )


def _adder(owners: np.ndarray, count: int) -> scipy.sparse.csr_array:
    """The matrix that sums cells by their owner [count, C]."""
    return scipy.sparse.csr_array((np.ones(len(owners)), (owners, np.arange(len(owners)))), (count, len(owners)))


class DenseEvidence(MixingEvidence):
    """Exact for one tile. Costs O(C³) for each tile of C cells."""

    def __init__(self, data: Observations, mixing: Mixing, tiles: list[Cells]) -> None:
        super().__init__(data, mixing)
        self.tiles = tiles

    def of(self, mixing: Mixing) -> Self:
        return type(self)(self.data, mixing, self.tiles)

    @cached_property
    def _totals(self) -> tuple[float, list[_Sums]]:
        """Value and slope together, so that only one tile's matrices are held at a time."""
        total, sums = 0.0, []
        for tile in (_Tile(cells, self.mixing) for cells in self.tiles):
            total += float(tile.log_evidence)
            if not np.isfinite(total):
                break
            sums.append(tile.sums())
        return total, sums

    @cached_property
    def log_evidence(self) -> float:
        return self._totals[0]

    def _slopes(self) -> Slopes:
        sums, prior = _Sums(*(np.sum(parts, 0) for parts in zip(*self._totals[1], strict=True))), self.mixing.prior
        determined = np.maximum(sums.node_squares - 2 * sums.by_variances, 0.0)
        # In these tables the last row is the node noise, and the one before it the constant.
        terms = [-2 if term.basis is None else term.basis for term in prior.terms], [t.function for t in prior.terms]
        by_prior = np.concatenate([sums.by_variances[terms] * [term.learned for term in prior.terms], sums.by_kernels])
        curvature = [0.25 * (determined + sums.node_squares)[where] for where in (-1, terms)]
        for basis, own in zip(prior.bases, determined[:-2], strict=True):
            count = len(basis.kernel.parameters)
            curvature.append(np.full(count, basis.kernel.stiffness * own.sum() / max(count, 1)))
        by_nodes = np.concatenate([sums.by_variances[-1], by_prior + prior.log_prior()[1]])
        return Slopes(*sums[:4], by_nodes, np.concatenate(curvature) + 0.25)
