"""The training table, with outputs grouped by their pattern of gaps."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import tensorflow as tf

from mogp.inference.plan import MOST_PATTERNS, MOST_ROWS, NOISE_FOR_FLOAT32, Shape, is_mostly_empty, pools_gaps
from mogp.inference.sparse.reduction import Patterns
from mogp.linalg.batched import tensor

_CELLS_FOR_FLOAT32 = 250_000


@dataclass(frozen=True)
class Observations:
    """Outputs with the same gaps share one factorisation, so they are stored side by side."""

    X: np.ndarray  # [N, D]
    Y: tf.Tensor  # [N, P] in group order, zero in the gaps
    order: np.ndarray  # [P], the caller's column at each position
    patterns: np.ndarray  # [G, N], true where the group is observed
    sizes: list[int]  # [G], outputs in each group
    counts: tf.Tensor  # [P], observed cells
    squares: tf.Tensor  # [P], their sum of squares
    may_round: bool = False  # whether large products may be in single precision

    @classmethod
    def group(cls, X: np.ndarray, Y: np.ndarray) -> Self:
        if len(Y) > MOST_ROWS:
            raise ValueError(f"The table has {len(Y):,} rows, and the limit is {MOST_ROWS:,}. Fit a sample of them.")
        seen = ~np.isnan(Y)
        if seen.all():
            order, patterns, sizes = np.arange(Y.shape[1]), np.ones((1, len(Y)), bool), np.array([Y.shape[1]])
        else:
            packed = np.ascontiguousarray(np.packbits(seen, axis=0).T)
            keys = packed.view(f"V{packed.shape[1]}")[:, 0]
            _, first, groups, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
            if len(sizes) > MOST_PATTERNS:
                raise ValueError(
                    f"The outputs have {len(sizes):,} different patterns of gaps, and the limit is {MOST_PATTERNS:,}. "
                    "Fit fewer outputs at a time, or drop the rows that hold most of the gaps."
                )
            order, patterns = np.argsort(groups, kind="stable"), seen[:, first].T
            Y = np.where(seen, Y, 0.0)[:, order]
        counts = np.repeat(patterns.sum(1), sizes).astype(float)
        return cls(X, tensor(Y), order, patterns, sizes.tolist(), tensor(counts), tensor(np.einsum("np,np->p", Y, Y)))

    def with_rounded(self) -> Self:
        return replace(self, may_round=True)

    def allows_rounding(self, noise: np.ndarray) -> bool:
        return self.may_round and noise.min() > NOISE_FOR_FLOAT32

    @cached_property
    def _rounded(self) -> tf.Tensor:
        return tf.cast(self.Y, tf.float32)

    def Y_for(self, noise: np.ndarray) -> tf.Tensor:
        """In single precision if these noise variances allow it, and the table is complete and large."""
        gains = len(self.sizes) == 1 and self.num_cells >= _CELLS_FOR_FLOAT32
        return self._rounded if gains and self.allows_rounding(noise) else self.Y

    def in_given_order(self) -> tuple[np.ndarray, np.ndarray]:
        """Yᵀ and where it is observed [P, N], with the outputs as the caller had them."""
        back = np.argsort(self.order)
        return np.asarray(self.Y).T[back], self.patterns[self.groups[back]]

    @cached_property
    def pattern_rows(self) -> Patterns | None:
        return Patterns.of(self.patterns)

    @cached_property
    def mask(self) -> tf.Tensor:
        """[N, P], one in the observed cells."""
        return tf.constant(self.patterns[self.groups].T.astype(np.float32, order="C"))

    @property
    def shape(self) -> Shape:
        return Shape(len(self.X), len(self.order), self.X.shape[1], self.num_cells)

    @property
    def is_sparse(self) -> bool:
        return is_mostly_empty(self.shape)

    @property
    def is_scattered(self) -> bool:
        return pools_gaps(self.shape, len(self.sizes))

    @property
    def groups(self) -> np.ndarray:
        """The group of each output [P]."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @property
    def group_cells(self) -> np.ndarray:
        """The observed cells of each group [G]. NumPy's default integers have only 32 bits on Windows."""
        return self.patterns.sum(1, dtype=np.int64) * self.sizes

    @cached_property
    def num_cells(self) -> int:
        return int(self.group_cells.sum())
