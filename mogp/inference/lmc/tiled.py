"""The evidence of a model with constant weights, from the covariance of its observed cells.

With few outputs there are fewer cells than the nodes have values, and this is the cheaper way to the same number.
A table too large for that is cut into tiles of nearby rows. Taken as independent, they give nearly the same parameters.
"""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from mogp.inference.lmc.model import LMCGradient, LMCModel, LMCObjective, nodes_of
from mogp.inference.shared.observations import Observations
from mogp.linalg import dense, ops

_LOG_2PI = np.log(2 * np.pi)


class TileCells(NamedTuple):
    X: np.ndarray  # [n, D]
    rows: np.ndarray  # [C], ascending, with every row in it
    outputs: np.ndarray  # [C]
    values: np.ndarray  # [C]


def cut_cells(data: Observations, coordinates: np.ndarray, count: int) -> list[TileCells]:
    """`count` tiles with equal numbers of rows, each cut made across the widest of the rows' `coordinates`."""

    def cut(rows: np.ndarray, count: int) -> list[np.ndarray]:
        if count == 1:
            return [rows]
        points = coordinates[rows]
        low, high = np.split(rows[np.argsort(points[:, points.var(0).argmax()])], [len(rows) * (count // 2) // count])
        return cut(low, count // 2) + cut(high, count - count // 2)

    seen, Y, tiles = data.patterns[data.groups].T, data.Y, []
    for rows in cut(np.flatnonzero(seen.any(1)), count):
        within, outputs = np.nonzero(seen[rows])
        tiles.append(TileCells(data.X[rows], within, outputs, Y[rows[within], outputs]))
    return tiles


class _Sums(NamedTuple):
    """The parts of the slope that add over tiles."""

    by_weights: np.ndarray  # [P, 1 + Q]
    squares: np.ndarray  # [P]
    freedom: np.ndarray  # [P]
    pulls: np.ndarray  # [Q]
    by_variances: np.ndarray  # [3, Q], by the logarithms of each node's constant's, kernel's and noise's
    node_squares: np.ndarray  # [3, Q]
    by_kernels: np.ndarray


class _TileEvidence:
    """Cov y = Σ_q W_iq W_jq K_q[n, m] + noise, where K_q has the node's constant and noise in it.

    Each row's cells sit in S slots, so that the sums over nodes and over a row's outputs are batches of products.
    """

    def __init__(self, cells: TileCells, model: LMCModel) -> None:
        self._cells, self._model, self._weights = cells, model, model.weights[cells.outputs]
        rows, loadings, n, Q = cells.rows, model.prior.loadings(), len(cells.X), len(model.rotation)
        self._kernels = [basis.kernel.matrix(cells.X) for basis in model.prior.bases]
        self._owners = np.array([term.basis for term in model.prior.terms if term.basis is not None])
        self._variances = np.stack([loadings[-1], loadings[:-1].sum(0), np.exp(model.log_node_noise)])
        self._units = np.stack([self._kernels[b][0] for b in self._owners], 1)  # [n, Q, n]
        nodes = self._units * self._variances[1, :, None] + self._variances[0, :, None]
        np.einsum("nqn->nq", nodes)[...] += self._variances[2]
        self._to_cells = nodes.take(rows, 2)  # [n, Q, C]

        self._firsts = np.searchsorted(rows, np.arange(n))
        places = np.arange(len(rows)) - self._firsts[rows]
        self._slots, self._slotted = rows * (places.max() + 1) + places, np.zeros((n, places.max() + 1, Q))
        self._slotted[rows, places] = self._weights
        covariance = (self._slotted @ (self._to_cells * self._weights.T.copy())).reshape(-1, len(rows))[self._slots]
        np.einsum("cc->c", covariance)[...] += model.noise[cells.outputs]
        y = cells.values - model.offsets[cells.outputs]
        self._factor, failed = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
        self.log_evidence = np.nan
        if not failed:
            self._alpha = dense.solve(self._factor, y)
            self.log_evidence = -0.5 * (y @ self._alpha + dense.log_determinant(self._factor) + len(y) * _LOG_2PI)

    def sums(self) -> _Sums:
        cells, alpha, noise, (n, S, _) = self._cells, self._alpha, self._model.noise, self._slotted.shape
        precision = dense.mirrored(dense.lower_inverse(self._factor)).T
        twice = np.zeros((n * S, len(alpha)))  # twice the gradient by the covariance
        twice[self._slots] = np.outer(alpha, alpha) - precision
        pulled = self._slotted.swapaxes(1, 2) @ twice.reshape(n, S, -1)  # [n, Q, C]
        by_cells = np.column_stack([alpha, np.einsum("nqc,nqc->cq", pulled, self._to_cells)])
        pulled *= self._weights.T.copy()
        by_nodes = 0.5 * np.add.reduceat(pulled, self._firsts, 2)  # by K_q, [n, Q, n]
        by_variances = by_nodes.sum((0, 2)), np.einsum("nqm,nqm->q", by_nodes, self._units), by_nodes.trace(0, 0, 2)
        by_kernels = [
            pullback(self._variances[1, self._owners == b] @ by_nodes[:, self._owners == b])
            for b, (_, pullback) in enumerate(self._kernels)
        ]
        pulls = np.add.reduceat(alpha[:, None] * self._weights, self._firsts)
        smoothed = pulls.sum(0), np.einsum("nqm,mq->nq", self._units, pulls), pulls
        per_output = np.zeros((len(noise), by_cells.shape[1] + 2))
        np.add.at(per_output, cells.outputs, np.column_stack([by_cells, alpha**2, precision.diagonal()]))
        return _Sums(
            per_output[:, :-2],
            noise * per_output[:, -2],
            noise * per_output[:, -1],
            np.square(pulls).sum(0),
            self._variances * by_variances,
            self._variances * np.stack([(pulls * part).sum(0) for part in smoothed]),
            np.concatenate(by_kernels),
        )


class TiledEvidence(LMCObjective):
    """Exact for one tile. Costs O(C³) for each tile of C cells."""

    def __init__(self, data: Observations, model: LMCModel, tiles: list[TileCells]) -> None:
        super().__init__(data, model)
        self.tiles = tiles

    def of(self, model: LMCModel) -> Self:
        return type(self)(self.data, model, self.tiles)

    @cached_property
    @ops.host_work()
    def _totals(self) -> tuple[float, list[_Sums]]:
        """Value and slope together, so that only one tile's matrices are held at a time."""
        total, sums = 0.0, []
        for tile in (_TileEvidence(cells, self.model) for cells in self.tiles):
            total += float(tile.log_evidence)
            if not np.isfinite(total):
                break
            sums.append(tile.sums())
        return total, sums

    @cached_property
    def log_evidence(self) -> float:
        """Σ over the tiles of log N(y; offsets, Cov y)."""
        return self._totals[0]

    def _gradient(self) -> LMCGradient:
        sums, prior = _Sums(*(np.sum(parts, 0) for parts in zip(*self._totals[1], strict=True))), self.model.prior
        determined = np.maximum(sums.node_squares - 2 * sums.by_variances, 0.0)
        terms = [int(term.basis is not None) for term in prior.terms], [term.function for term in prior.terms]
        by_prior = np.concatenate([sums.by_variances[terms] * [term.learned for term in prior.terms], sums.by_kernels])
        curvature = [0.25 * (determined + sums.node_squares)[where] for where in (-1, terms)]
        for b, basis in enumerate(prior.bases):
            count, effective = len(basis.kernel.parameters), determined[1, nodes_of(prior, b)]
            curvature.append(np.full(count, basis.kernel.stiffness * effective.sum() / max(count, 1)))
        by_nodes = np.concatenate([sums.by_variances[-1], by_prior + prior.log_prior()[1]])
        return LMCGradient(*sums[:4], by_nodes, np.concatenate(curvature) + 0.25)
