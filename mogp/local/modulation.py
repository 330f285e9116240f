"""How the covariance of a series' innovations changes with time and over its cycles: the GPRN's varying weights."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from scipy.optimize import nnls

from mogp.linalg import ops
from mogp.linalg.batched import symmetric_inverse_root
from mogp.linalg.devices import current_backend
from mogp.linalg.ops import Array
from mogp.linalg.signals import moving_mean
from mogp.local.chunked import ChunkedArray

Form = Literal["scalar", "diagonal", "full"]
_WINDOWS = (1, 3, 9, 33, 129)  # groups, over which covariances are averaged
_MOST_WEIGHT = 0.97  # of those averages together, against the identity
_FADING_SHARE = 0.3  # of a window that is seen, below which its covariance fades to the identity
_CLEAR = 2.0  # standard errors, by which a window must foretell a group. A few jumps would pass for a pattern
_LEAST_WEIGHT = 0.02  # below it, a modulation is not worth applying


class Grouping:
    """Rows arranged by their G groups, of which the largest has L."""

    def __init__(self, labels: np.ndarray, num_groups: int) -> None:
        order, counts = np.argsort(labels, kind="stable"), np.bincount(labels, minlength=num_groups)
        self.counts, self._shape = counts, (num_groups, counts.max())
        places, rows = labels * counts.max(), np.full(np.prod(self._shape), -1)
        places[order] += np.arange(len(labels)) - np.repeat(np.cumsum(counts) - counts, counts)
        rows[places] = np.arange(len(labels))
        self._places, self._rows, self._is_row = map(current_backend().put, (places, rows.clip(0), rows[:, None] >= 0))

    def grouped(self, rows: Array) -> Array:
        """[N, J] -> [G, L, J], padded with zeros."""
        return ops.reshape(ops.gather(rows, self._rows) * ops.cast(self._is_row, ops.dtype(rows)), (*self._shape, -1))

    def multiply(self, rows: Array, matrices: Array) -> Array:
        """The first K entries of each row [..., N, J] by its group's matrix [G, K, K]."""
        K, batch = matrices.shape[-1], rows.shape[:-2]
        nodes = ops.reshape(ops.gather(rows[..., :K], self._rows, -2), (*batch, *self._shape, K)) @ matrices
        nodes = ops.gather(ops.reshape(nodes, (*batch, -1, K)), self._places, -2)
        return nodes if rows.shape[-1] == K else ops.concat([nodes, rows[..., K:]], -1)


@dataclass(frozen=True)
class Modulation:
    """A covariance H for each group of rows: a stretch of time, or a phase of a cycle.

    H is a weighted sum of the identity and of the innovations' covariance in windows of several widths around the
    group. The weights are those that best predict each group from the others, so a steady series gets none.
    """

    form: Form
    width: float  # of a group, in rows
    num_phases: int = 0  # the groups in a cycle; zero for stretches of time
    weights: np.ndarray | None = None
    roots: ChunkedArray | None = None  # H^(-1/2): [G, 1], [G, J], or [G, K, K] for the nodes

    @property
    def matters(self) -> bool:
        return self.weights is not None and self.weights.sum() > _LEAST_WEIGHT

    def groups(self, rows: np.ndarray) -> np.ndarray:
        groups = np.floor((rows + 0.25) / self.width).astype(int)
        return groups % self.num_phases if self.num_phases else groups

    def roots_of(self, groups: np.ndarray) -> np.ndarray:
        """Outside the series, the identity."""
        assert self.roots is not None
        roots = self.roots[np.clip(groups, 0, len(self.roots) - 1)]
        roots[(groups < 0) | (groups >= len(self.roots))] = np.eye(roots.shape[-1]) if self.form == "full" else 1
        return roots

    def _excess(self, grouping: Grouping, innovations: Array, seen: Array) -> tuple[Array, Array]:
        """Each group's sum of e eᵀ - I, and the number of terms in it."""

        def by_row(cells: Array) -> Array:
            return cells if self.form == "diagonal" else ops.total(cells, 1)[:, None] / cells.shape[1]

        shares = by_row(seen)
        counts = ops.total(grouping.grouped(shares), 1)
        if self.form != "full":
            return ops.total(grouping.grouped(by_row(seen * (innovations * innovations - 1))), 1), counts
        weighted = grouping.grouped(innovations * ops.sqrt(shares))
        return ops.add_diagonal(ops.matmul(weighted, weighted, transpose_a=True), -counts), counts[:, None]

    def _window_sums(self, sums: Array) -> Array:
        """[windows, 1, G, ...], from each group's sums [halves, G, ...]."""
        whole = ops.total(sums, 0)
        mode: Literal["wrap", "constant"] = "wrap" if self.num_phases else "constant"
        return ops.stack([window * moving_mean(whole, window, mode) for window in _WINDOWS])[:, None]

    def _best_weights(self, others: Array, excess: Array, counts: Array) -> np.ndarray:
        """By least squares on the averages of the `others`, reweighted as the Gaussian likelihood asks."""
        weights, observed = np.full(len(_WINDOWS), 0.5 / len(_WINDOWS)), excess / ops.maximum(counts, 1e-6)
        sizes = (
            ops.total(ops.diagonal(others), -1)[..., None, None] / others.shape[-1] if self.form == "full" else others
        )
        for _ in range(3):
            root = ops.sqrt(counts) / ops.maximum(1 + ops.weighted_sum(weights, sizes), 1 - _MOST_WEIGHT)
            design = ops.reshape(others * root, (len(_WINDOWS), -1))
            gram = np.asarray(ops.matmul(design, design, transpose_b=True), float)
            factor = np.linalg.cholesky(gram + (1e-5 * np.trace(gram) + 1e-12) * np.eye(len(gram)))
            terms = design * ops.reshape(observed * root, (1, -1))
            target, errors = np.asarray(ops.total(terms, 1)), np.sqrt(ops.dot(terms, terms, 1))
            weights = nnls(factor.T, np.linalg.solve(factor, target * (target > _CLEAR * errors)))[0]
            weights *= _MOST_WEIGHT / max(weights.sum(), _MOST_WEIGHT)
        return weights

    def fitted(self, rows: np.ndarray, innovations: Array, seen: Array) -> Self:
        """To the innovations [N, J] of consecutive rows. Any weights that it has are kept, as is other rows' H."""
        groups = self.groups(rows)
        first, num_groups = (0, self.num_phases) if self.num_phases else (groups[0], groups[-1] + 1 - groups[0])
        # A phase can be predicted from itself in alternate cycles.
        halves = (rows // (self.width * self.num_phases) % 2).astype(int) if self.num_phases else 0
        grouping = Grouping(halves * num_groups + groups - first, (np.max(halves) + 1) * num_groups)
        excess, counts = (
            ops.reshape(sums, (-1, num_groups, *sums.shape[1:])) for sums in self._excess(grouping, innovations, seen)
        )
        near_excess, near_counts = self._window_sums(excess), self._window_sums(counts)
        # Where little of a window is seen, its average fades to zero.
        fewest = _FADING_SHARE * ops.largest(counts) * np.array(_WINDOWS, ops.dtype(counts)) + 1e-6
        fewest, weights = fewest.reshape(-1, *[1] * len(counts.shape)), self.weights
        if weights is None:
            weights = self._best_weights(
                (near_excess - excess) / ops.maximum(near_counts - counts, fewest), excess, counts
            )
        change = ops.weighted_sum(weights, near_excess / ops.maximum(near_counts, fewest))[0]
        if self.form == "full":  # of all the roots, the symmetric one turns the innovations least
            roots = np.asarray(symmetric_inverse_root(ops.add_diagonal(change, 1.0), 1 - _MOST_WEIGHT))
        else:
            roots = np.asarray(1 / ops.sqrt(1 + change))
        return replace(
            self, weights=weights, roots=self.roots.spliced(first, roots) if self.roots else ChunkedArray((roots,))
        )

    def on(self, rows: np.ndarray, dtype: Any) -> tuple[Grouping | None, Array]:
        """What multiplies these rows: a grouping and its matrices, or else a factor for each row."""
        present, labels = np.unique(self.groups(rows), return_inverse=True)
        roots = current_backend().put(self.roots_of(present).astype(dtype, copy=False))
        return (Grouping(labels, len(present)), roots) if self.form == "full" else (None, ops.gather(roots, labels))
