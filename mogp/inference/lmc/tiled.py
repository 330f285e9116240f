"""The evidence of a model with constant weights, from the covariance of its observed cells.

With few outputs there are fewer cells than the nodes have values, and this is the cheaper way to the same number.
The table is cut into tiles of rows. Taken as independent, they give nearly the same parameters,
and so does a sample of them.
"""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from mogp.data.folds import nearby_blocks
from mogp.inference.lmc.model import LMCModel, LMCObjective
from mogp.inference.shared.observations import Observations
from mogp.kernels.protocol import Kernel, Linearisation
from mogp.linalg import dense, ops
from mogp.support.groups import members_of

_LOG_2PI = np.log(2 * np.pi)
_FEWEST_VALUES = 40  # of each output, in a sample of the tiles
_NUDGE = 1e-5  # of a kernel's parameter, for the derivative of its matrix


class TileCells(NamedTuple):
    X: np.ndarray  # [n, D]
    rows: np.ndarray  # [C], ascending, with every row in it
    outputs: np.ndarray  # [C]
    values: np.ndarray  # [C]


def _tile_rows(X: np.ndarray, count: int) -> list[np.ndarray]:
    """One tile is spread thinly over all the inputs, for the long range; the others hold neighbours.

    X must have at least `count` distinct rows. Equal rows stay together.
    """
    if count == 1:
        return [np.arange(len(X))]
    points, point_of = np.unique(X, axis=0, return_inverse=True)
    is_near = np.arange(len(points)) % count != count // 2
    tile_of = np.full(len(points), count - 1)
    tile_of[is_near] = nearby_blocks(points[is_near], count - 1)
    return members_of(tile_of[point_of.ravel()])


def cut_cells(data: Observations, coordinates: np.ndarray, count: int, most: int | None = None) -> list[TileCells]:
    """`count` tiles, by the rows' `coordinates`; or the `most` of them, among which is the widely spread one.

    An output that such a sample would hardly see gets a small tile of its other rows.
    """
    seen, Y, tiles = data.mask, data.Y, []
    used = np.flatnonzero(seen.any(1))
    parts = _tile_rows(coordinates[used], count)
    chosen = [used[parts[round(k)]] for k in np.linspace(0, count - 1, most or count)]
    for is_seen in seen.T if most else ():
        taken = np.concatenate(chosen)
        if is_seen[taken].sum() < _FEWEST_VALUES and len(others := np.setdiff1d(np.flatnonzero(is_seen), taken)):
            chosen.append(others[:: -(-len(others) // _FEWEST_VALUES)])
    for rows in chosen:
        within, outputs = np.nonzero(seen[rows])
        tiles.append(TileCells(data.X[rows], within, outputs, Y[rows[within], outputs]))
    return tiles


class _TileEvidence:
    """Cov y = Σ_q W_iq W_jq K_q[n, m] + noise, where K_q has the node's constant and noise in it.

    Each row's cells sit in S slots, so that the sums over nodes and over a row's outputs are batches of products.
    """

    def __init__(self, cells: TileCells, model: LMCModel) -> None:
        self._cells, self._model, self._weights = cells, model, model.weights[cells.outputs]
        rows, n, (self._owners, self._variances) = cells.rows, len(cells.X), model.node_table
        self._kernels = [basis.kernel.matrix(cells.X) for basis in model.prior.bases]
        self._units = np.stack([self._kernels[b][0] for b in self._owners], 1)  # [n, Q, n]
        self._nodes = self._units * self._variances[1, :, None] + self._variances[0, :, None]
        np.einsum("nqn->nq", self._nodes)[...] += self._variances[2]
        self._to_cells = self._nodes.take(rows, 2)  # [n, Q, C]

        self._firsts = np.searchsorted(rows, np.arange(n))
        places = np.arange(len(rows)) - self._firsts[rows]
        self._slots, self._slotted = (
            rows * (places.max() + 1) + places,
            np.zeros((n, places.max() + 1, len(self._owners))),
        )
        self._slotted[rows, places] = self._weights
        covariance = (self._slotted @ (self._to_cells * self._weights.T.copy())).reshape(-1, len(rows))[self._slots]
        np.einsum("cc->c", covariance)[...] += model.noise[cells.outputs]
        y = cells.values - model.offsets[cells.outputs]
        self._factor, failed = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
        self.log_evidence = np.nan
        if not failed:
            self._alpha = dense.solve(self._factor, y)
            self.log_evidence = -0.5 * (y @ self._alpha + dense.log_determinant(self._factor) + len(y) * _LOG_2PI)

    def derivatives(self, nudged: list[list[Kernel]]) -> tuple[np.ndarray, np.ndarray]:
        """The gradient ½ tr((α αᵀ - C⁻¹) dC), and the average information ½ (dC α)ᵀ C⁻¹ (dC α)."""
        precision = dense.mirrored(dense.lower_inverse(self._factor)).T
        changes = self._changes(nudged)
        return self._gradient(precision), 0.5 * changes.T @ (precision @ changes)

    def _gradient(self, precision: np.ndarray) -> np.ndarray:
        model, alpha, (n, S, _) = self._model, self._alpha, self._slotted.shape
        twice = np.zeros((n * S, len(alpha)))  # twice the gradient by the covariance
        twice[self._slots] = alpha[:, None] * alpha - precision
        pulled = self._slotted.swapaxes(1, 2) @ twice.reshape(n, S, -1)  # [n, Q, C]
        by_weights = self._members.T @ np.einsum("nqc,nqc->cq", pulled, self._to_cells)
        by_noise = 0.5 * (alpha**2 - precision.diagonal()) @ self._members * np.exp(model.log_noise)
        pulled *= self._weights.T.copy()
        by_nodes = 0.5 * np.add.reduceat(pulled, self._firsts, 2)  # by K_q, [n, Q, n]
        by_kernels = [
            pullback(self._variances[1, self._owners == b] @ by_nodes[:, self._owners == b])
            for b, (_, pullback) in enumerate(self._kernels)
        ]
        by_variances = np.einsum("nqm,nqm->q", by_nodes, self._units) * self._variances[1]
        of_outputs = alpha @ self._members, by_weights.ravel(), by_noise
        return np.concatenate([*of_outputs, by_nodes.trace(0, 0, 2) * self._variances[2], by_variances, *by_kernels])

    @cached_property
    def _members(self) -> np.ndarray:
        """[C, P]: one at each cell's output."""
        return np.eye(len(self._model.noise))[self._cells.outputs]

    def _changes(self, nudged: list[list[Kernel]]) -> np.ndarray:
        """dC α [C, K] for each parameter. An offset moves the mean instead, whose information has no half."""
        (X, rows, outputs, _), model, members, weights = self._cells, self._model, self._members, self._weights
        alphas = np.zeros((len(X), len(model.noise)))
        alphas[rows, outputs] = self._alpha
        pulls, smoothed = alphas @ model.weights, self._nodes @ alphas  # [n, Q] and [n, Q, P]
        means = (smoothed * model.weights.T).sum(2)
        by_weights = members[:, :, None] * means[rows, None] + weights[:, None] * smoothed[rows].swapaxes(1, 2)
        scaled, by_kernels = pulls * self._variances[1], []
        for b, ((K, pullback), kernels) in enumerate(zip(self._kernels, nudged, strict=True)):
            V, W = scaled[:, self._owners == b], weights[:, self._owners == b]
            if isinstance(pullback, Linearisation):
                by_kernels.append(ops.matvec(pullback.pushforward(V)[rows], W))
            else:
                by_kernels += [ops.dot(((k.matrix(X)[0] - K) @ V)[rows], W, 1) / _NUDGE for k in kernels]
        of_outputs = (
            np.sqrt(2) * members,
            by_weights.reshape(len(rows), -1),
            (alphas * np.exp(model.log_noise))[rows] * members,
        )
        of_nodes = pulls * self._variances[2], np.einsum("nqm,mq->nq", self._units, scaled)
        return np.column_stack([*of_outputs, *(weights * part[rows] for part in of_nodes), *by_kernels])


class TiledEvidence(LMCObjective):
    """Exact for one tile. Costs O(C³) for each tile of C cells. The model's `rotation` must be the identity."""

    def __init__(self, data: Observations, model: LMCModel, tiles: list[TileCells]) -> None:
        super().__init__(data, model)
        self.tiles, self.share = tiles, sum(len(tile.rows) for tile in tiles) / data.num_cells

    def of(self, model: LMCModel) -> Self:
        return type(self)(self.data, model, self.tiles)

    @cached_property
    @ops.host_work()
    def _solved(self) -> list[_TileEvidence]:
        return [_TileEvidence(cells, self.model) for cells in self.tiles]

    @cached_property
    def log_evidence(self) -> float:
        """Σ over the tiles of log N(y; offsets, Cov y)."""
        return float(sum(tile.log_evidence for tile in self._solved))

    @cached_property
    @ops.host_work()
    def derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        """In the free parameters: the gradient, and the average information (Gilmour, Thompson and Cullis, 1995)."""
        model, kernels = self.model, [basis.kernel for basis in self.model.prior.bases]
        nudged = [[k.at(k.parameters + step) for step in _NUDGE * np.eye(len(k.parameters))] for k in kernels]
        gradient, information = map(sum, zip(*(tile.derivatives(nudged) for tile in self._solved), strict=True))
        by_kernels = np.concatenate([k.log_prior()[1] for k in kernels])
        ahead = np.array([k.log_prior()[1][j] for own in nudged for j, k in enumerate(own)])
        before, between = np.zeros(model.offsets.size + model.loadings.size), np.zeros(2 * len(model.rotation))
        gradient += self._variance_priors[1][model.is_free]
        gradient[len(gradient) - len(ahead) :] += by_kernels
        of_priors = np.r_[
            before, np.full(len(model.noise), 0.5 * model.pooling), between, (by_kernels - ahead) / _NUDGE
        ]
        return gradient, information + np.diag(np.abs(of_priors))

    def stepped(self, step: np.ndarray) -> Self:
        parameters = self.parameters
        parameters[self.model.is_free] += step
        return self.moved(parameters)
