"""Outputs that are seen on nearly the same rows, and so can share each kernel's eigendecomposition."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from mogp.inference.plan import EXACT_PATTERNS, MOST_BLOCKS
from mogp.kernels.viewed import ViewedKernel
from mogp.posteriors.eigenbasis import Eigenbasis

# The share of rows in which an output may differ from the first of its block, by whether the patterns are few.
_MOST_HOLES = {True: 0.04, False: 0.2}
_MOST_COMPONENTS = 128


def block_outputs(Y: np.ndarray) -> list[np.ndarray] | None:
    """The outputs of each block, the fullest first. None if there are too many blocks."""
    seen = ~np.isnan(Y.T)
    are_few = len({row.tobytes() for row in np.packbits(seen, 1)}) <= EXACT_PATTERNS
    blocks: list[np.ndarray] = []
    waiting = np.argsort(-seen.sum(1), kind="stable")
    while len(waiting):
        if len(blocks) == MOST_BLOCKS:
            return None
        first = seen[waiting[0]]
        joins = (seen[waiting] != first).sum(1) <= _MOST_HOLES[are_few] * first.sum()
        blocks.append(np.sort(waiting[joins]))
        waiting = waiting[~joins]
    return sorted(blocks, key=lambda outputs: -seen[outputs].sum())


@dataclass(frozen=True)
class TableBlock:
    outputs: np.ndarray  # [P] of the table's
    rows: np.ndarray  # [N]
    X: np.ndarray
    Y: np.ndarray  # NaN in its holes
    points: np.ndarray
    _bases: dict[ViewedKernel, Eigenbasis] = field(default_factory=dict)

    @classmethod
    def of(cls, X: np.ndarray, Y: np.ndarray, outputs: np.ndarray, most_points: int) -> "TableBlock":
        rows = np.flatnonzero(~np.isnan(Y[:, outputs]).all(1))
        points = np.sort(np.random.default_rng(0).permutation(rows)[:most_points])
        return cls(outputs, rows, X[rows], Y[np.ix_(rows, outputs)], X[points])

    def basis(self, kernel: ViewedKernel) -> Eigenbasis:
        if kernel not in self._bases:
            self._bases[kernel] = Eigenbasis.of(kernel, self.X, self.points)
        return self._bases[kernel]

    @cached_property
    def axes(self) -> np.ndarray:
        """[K, P]: of the outputs' leading principal components. One output has none."""
        return principal_axes(np.nan_to_num(self.Y), _MOST_COMPONENTS * (len(self.outputs) > 1))[1]


def principal_axes(Y: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Y's largest singular values [K], and its right singular vectors [K, P], from the smaller of its Gram matrices."""
    is_wide = Y.shape[1] > len(Y)
    squares, vectors = np.linalg.eigh(Y @ Y.T if is_wide else Y.T @ Y)
    kept = np.flatnonzero(squares > 1e-14 * squares[-1])[::-1][:most]
    sizes = np.sqrt(squares[kept])
    return sizes, (vectors[:, kept] / sizes).T @ Y if is_wide else vectors[:, kept].T
