"""Patterns of gaps, laid out so that one batched operation serves many of them."""

from typing import NamedTuple

import numpy as np

from mogp.inducing.prior import FeatureValues
from mogp.linalg import ops
from mogp.linalg.ops import Array

_STACKED_ROWS = 4096


class Stack(NamedTuple):
    """The rows of some patterns of gaps, padded to one length so that one operation serves them all."""

    rows: np.ndarray  # [G, n]
    counts: np.ndarray  # [G]
    weights: np.ndarray  # [G, n], zero in the padding

    def at(self, features: FeatureValues, second: Array | None) -> tuple[list[Array], Array | None]:
        """The blocks, and the nodes' second moments times the weights."""
        phi = [ops.gather(block, self.rows) for block in features.blocks]
        return phi, None if second is None else ops.gather(second, self.rows) * self.weights[..., None, None]


class Patterns(NamedTuple):
    """Patterns of gaps, by the rows that each has seen; or, where those are fewer, by the rows that each has missed."""

    stacks: list[Stack]
    by_missed: bool

    @classmethod
    def of(cls, seen: np.ndarray) -> "Patterns | None":
        """From truth values or weights [G, N]. None for the one pattern of a complete table."""
        if len(seen) == 1 and (seen == 1).all():
            return None
        by_missed = seen.dtype == bool and 2 * np.count_nonzero(seen) > seen.size + seen.shape[1]
        listed = ~seen if by_missed else seen
        counts = np.count_nonzero(listed, 1)
        size, stacks = max(_STACKED_ROWS // max(counts.max(), 1), 1), []
        for groups in (slice(first, first + size) for first in range(0, len(counts), size)):
            rows = np.argsort(listed[groups] == 0, 1, kind="stable")[:, : max(counts[groups].max(), 1)]
            stacks.append(Stack(rows.copy(), counts[groups], np.take_along_axis(listed[groups], rows, 1).astype(float)))
        return cls(stacks, by_missed)
