"""A long array that can be added to without being copied."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class ChunkedArray:
    """Rows in immutable pieces. Later pieces are merged as they near the size of earlier ones, so there are few."""

    pieces: tuple[np.ndarray, ...]

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum([0, *map(len, self.pieces)])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __array__(self, dtype: Any = None) -> np.ndarray:
        return np.asarray(self.pieces[0] if len(self.pieces) == 1 else np.concatenate(self.pieces), dtype)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        if len(self.pieces) == 1:
            return self.pieces[0][rows]
        found = np.empty(rows.shape + self.pieces[0].shape[1:], self.pieces[0].dtype)
        for start, piece in zip(self.starts, self.pieces, strict=False):
            is_inside = (rows >= start) & (rows < start + len(piece))
            found[is_inside] = piece[rows[is_inside] - start]
        return found

    def amended(self, rows: np.ndarray, values: np.ndarray) -> Self:
        """With other values in some rows. Only the pieces that hold them are copied."""
        pieces = list(self.pieces)
        owners = np.searchsorted(self.starts, rows, "right") - 1
        for owner in np.unique(owners):
            pieces[owner] = pieces[owner].copy()
            pieces[owner][rows[owners == owner] - self.starts[owner]] = values[owners == owner]
        return type(self)(tuple(pieces))

    def spliced(self, first: int, rows: np.ndarray) -> Self:
        """With these rows from `first` on, in place of any that were there."""
        placed = list(zip(self.starts, self.pieces, strict=False))
        before = [piece if start + len(piece) <= first else piece[: max(first - start, 0)] for start, piece in placed]
        after = [piece[max(first + len(rows) - start, 0) :] for start, piece in placed]
        pieces: list[np.ndarray] = []
        for piece in filter(len, [*before, rows.astype(self.pieces[0].dtype, copy=False), *after]):
            while pieces and len(pieces[-1]) <= 2 * len(piece) <= 4 * len(pieces[-1]):
                piece = np.concatenate([pieces.pop(), piece])
            pieces.append(piece)
        return type(self)(tuple(pieces)) if pieces else self
