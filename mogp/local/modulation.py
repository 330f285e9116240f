"""How the covariance of a series' innovations changes with time and over its cycles: the GPRN's varying weights."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.optimize import nnls

from mogp.local.ledger import Ledger

Form = Literal["scalar", "diagonal", "full"]
_WINDOWS = (1, 3, 9, 33, 129)  # groups, over which covariances are averaged
_MOST_WEIGHT = 0.97  # of those averages together, against the identity
_FADING_SHARE = 0.3  # of a window that is seen, below which its covariance fades to the identity
_LEAST_WEIGHT = 0.02  # below it, a modulation is not worth applying


def symmetric_inverse_root(covariances: np.ndarray) -> np.ndarray:
    """Of all the roots, it turns the innovations least."""
    values, vectors = np.linalg.eigh(covariances)
    return (vectors / np.sqrt(np.maximum(values, 1 - _MOST_WEIGHT))[..., None, :]) @ vectors.conj().swapaxes(-1, -2)


class Grouping:
    """Rows arranged by their G groups, of which the largest has L."""

    def __init__(self, labels: np.ndarray, num_groups: int) -> None:
        order, counts = np.argsort(labels, kind="stable"), np.bincount(labels, minlength=num_groups)
        self.counts, self._shape = counts, (num_groups, counts.max())
        self._places = labels * counts.max()
        self._places[order] += np.arange(len(labels)) - np.repeat(np.cumsum(counts) - counts, counts)
        self._rows = np.full(np.prod(self._shape), -1)
        self._rows[self._places] = np.arange(len(labels))

    def grouped(self, rows: np.ndarray) -> np.ndarray:
        """[N, J] -> [G, L, J], padded with zeros."""
        return np.pad(rows, [(0, 1), (0, 0)]).take(self._rows, 0).reshape(*self._shape, -1)

    def multiply(self, rows: np.ndarray, matrices: np.ndarray) -> np.ndarray:
        """The first K entries of each row [..., N, J] by its group's matrix [G, K, K]."""
        K, batch = matrices.shape[-1], rows.shape[:-2]
        nodes = rows[..., :K].take(self._rows, -2).reshape(*batch, *self._shape, K) @ matrices
        nodes = nodes.reshape(*batch, -1, K).take(self._places, -2)
        return nodes if rows.shape[-1] == K else np.concatenate([nodes, rows[..., K:]], -1)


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
    roots: Ledger | None = None  # H^(-1/2): [G, 1], [G, J], or [G, K, K] for the nodes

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

    def _excess(
        self, grouping: Grouping, innovations: np.ndarray, is_seen: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each group's sum of e eᵀ - I, and the number of terms in it."""
        seen = is_seen.astype(innovations.dtype)
        if self.form == "full":
            shares = seen.mean(1, keepdims=True)
            weighted, counts = grouping.grouped(innovations * np.sqrt(shares)), grouping.grouped(shares).sum(1)[:, None]
            return weighted.swapaxes(1, 2) @ weighted - counts * np.eye(seen.shape[1], dtype=seen.dtype), counts
        terms = seen * (np.square(innovations) - 1), seen
        excess, counts = (own.mean(1, keepdims=True) if self.form == "scalar" else own for own in terms)
        return grouping.grouped(excess).sum(1), grouping.grouped(counts).sum(1)

    def _averages(self, excess: np.ndarray, counts: np.ndarray, leave_out: bool) -> np.ndarray:
        """[windows, halves, G, ...], from sums [halves, G, ...]. Where little is seen, they fade to zero."""
        mode, averages = "wrap" if self.num_phases else "constant", []
        for window in _WINDOWS:
            sums = [window * uniform_filter1d(own.sum(0), window, 0, mode=mode)[None] for own in (excess, counts)]
            total, count = (sums[0] - excess, sums[1] - counts) if leave_out else sums
            averages.append(total / (np.maximum(count, _FADING_SHARE * window * counts.max()) + 1e-6))
        return np.stack(averages)

    def _best_weights(self, excess: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """By least squares, reweighted as the Gaussian likelihood asks."""
        others, weights = self._averages(excess, counts, True), np.full(len(_WINDOWS), 0.5 / len(_WINDOWS))
        for _ in range(3):
            size = np.tensordot(weights.astype(others.dtype), others, 1)
            if self.form == "full":
                size = np.einsum("...kk->...", size)[..., None, None] / size.shape[-1]
            root = np.sqrt(counts) / np.maximum(1 + size, 1 - _MOST_WEIGHT)
            design = (others * root).reshape(len(_WINDOWS), -1)
            gram = np.asarray(design @ design.T, float)
            factor = np.linalg.cholesky(gram + (1e-5 * np.trace(gram) + 1e-12) * np.eye(len(gram)))
            target = design @ (excess / np.maximum(counts, 1e-6) * root).ravel()
            weights = nnls(factor.T, np.linalg.solve(factor, target))[0]
            weights *= _MOST_WEIGHT / max(weights.sum(), _MOST_WEIGHT)
        return weights

    def fitted(self, rows: np.ndarray, innovations: np.ndarray, is_seen: np.ndarray) -> Self:
        """To the innovations [N, J] of consecutive rows. Any weights that it has are kept, as is other rows' H."""
        groups = self.groups(rows)
        first, num_groups = (0, self.num_phases) if self.num_phases else (groups[0], groups[-1] + 1 - groups[0])
        # A phase can be predicted from itself in alternate cycles.
        halves = (rows // (self.width * self.num_phases) % 2).astype(int) if self.num_phases else 0
        grouping = Grouping(halves * num_groups + groups - first, (np.max(halves) + 1) * num_groups)
        sums = (own.reshape(-1, num_groups, *own.shape[1:]) for own in self._excess(grouping, innovations, is_seen))
        excess, counts = sums
        weights = self._best_weights(excess, counts) if self.weights is None else self.weights
        change = np.tensordot(weights.astype(excess.dtype), self._averages(excess, counts, False)[:, 0], 1)
        if self.form == "full":
            roots = symmetric_inverse_root(change + np.eye(change.shape[-1], dtype=change.dtype))
        else:
            roots = (1 + change) ** -0.5
        return replace(
            self, weights=weights, roots=self.roots.spliced(first, roots) if self.roots else Ledger((roots,))
        )

    def on(self, rows: np.ndarray) -> tuple[Grouping | None, np.ndarray]:
        """What multiplies these rows: a grouping and its matrices, or else a factor for each row."""
        groups = self.groups(rows)
        if self.form != "full":
            return None, self.roots_of(groups)
        present, labels = np.unique(groups, return_inverse=True)
        return Grouping(labels, len(present)), self.roots_of(present)
