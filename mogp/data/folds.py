"""Ways to split the rows of a table for cross-validation."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mogp.data.checked_table import CheckedTable
from mogp.support.arrays import as_array, as_pandas

SCHEMES = ("random", "blocked", "grouped", "time")


class Fold(NamedTuple):
    """Positions of rows."""

    train: np.ndarray
    test: np.ndarray


def make_folds(folds: Any, X: CheckedTable, Y: CheckedTable, num_folds: int, groups: Any, seed: int) -> list[Fold]:
    """`folds` is one of SCHEMES, or a scikit-learn splitter, which has its own number of folds and seed."""
    if not isinstance(folds, str) and hasattr(folds, "split"):
        return [Fold(np.asarray(train), np.asarray(test)) for train, test in folds.split(X.values, Y.values, groups)]
    if not isinstance(folds, str) or folds not in SCHEMES:
        raise ValueError(f"folds is {folds!r}. Give one of {', '.join(SCHEMES)}, or a scikit-learn splitter.")
    if not isinstance(num_folds, Integral) or num_folds < 2:
        raise ValueError(f"num_folds is {num_folds!r}. Give a whole number of at least 2.")
    if (groups is not None) != (folds == "grouped"):
        raise ValueError("Grouped folds need groups, and no other kind uses them. Give both, or neither.")

    if folds == "time":
        periods = nearby_blocks(_ordering(X)[:, :1], num_folds + 1, f"{num_folds} time-ordered folds")
        return [Fold(np.flatnonzero(periods < k), np.flatnonzero(periods == k)) for k in range(1, num_folds + 1)]
    if folds == "blocked":
        parts = nearby_blocks(_ordering(X), num_folds, f"{num_folds} blocked folds")
    elif folds == "grouped":
        parts = _deal(_group_numbers(groups, len(X.values)), num_folds, seed, "groups")
    else:
        parts = _deal(np.arange(len(X.values)), num_folds, seed, "rows")
    return [Fold(np.flatnonzero(parts != k), np.flatnonzero(parts == k)) for k in range(num_folds)]


def _ordering(X: CheckedTable) -> np.ndarray:
    """The first date input if there is one, and otherwise all inputs."""
    return X.values[:, [X.is_time.index(True)]] if any(X.is_time) else X.values


def _group_numbers(groups: Any, num_rows: int) -> np.ndarray:
    labels = as_array(as_pandas(groups)).astype(object)
    if labels.shape != (num_rows,):
        raise ValueError(f"groups has shape {labels.shape}. Give one label for each of the {num_rows:,} rows.")
    numbers = pd.factorize(labels)[0]
    if (numbers < 0).any():
        raise ValueError(f"groups has no label at position {np.argmin(numbers)}. Give every row a group.")
    return numbers


def _deal(units: np.ndarray, num_folds: int, seed: int, what: str) -> np.ndarray:
    """The fold of each row. Units go whole, the largest first and equals in random order, to the smallest fold."""
    sizes = np.bincount(units)
    if len(sizes) < num_folds:
        raise ValueError(f"{num_folds} folds need {num_folds} {what}, but there are {len(sizes)}. Use fewer folds.")
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    fold_of, totals = np.empty(len(sizes), int), np.zeros(num_folds, int)
    for unit in shuffled[np.argsort(-sizes[shuffled], kind="stable")]:
        fold_of[unit] = totals.argmin()
        totals[fold_of[unit]] += sizes[unit]
    return fold_of[units]


def nearby_blocks(X: np.ndarray, count: int, purpose: str = "Blocks") -> np.ndarray:
    """The block of each row, by repeated cuts across the widest input. Equal rows share a block.

    With one input, the blocks are numbered in its order.
    """
    points, point_of = np.unique(X, axis=0, return_inverse=True)
    if len(points) < count:
        raise ValueError(f"{purpose} need {count} different inputs, but there are {len(points)}. Use fewer folds.")
    extent = np.ptp(points, axis=0)
    points = (points - points.min(0)) / np.where(extent > 0, extent, 1.0)

    def cut(members: np.ndarray, pieces: int) -> list[np.ndarray]:
        if pieces == 1:
            return [members]
        widest = np.ptp(points[members], axis=0).argmax()
        members = members[np.argsort(points[members, widest], kind="stable")]
        lower = pieces // 2
        boundary = len(members) * lower // pieces
        return cut(members[:boundary], lower) + cut(members[boundary:], pieces - lower)

    block_of = np.empty(len(points), int)
    for block, members in enumerate(cut(np.arange(len(points)), count)):
        block_of[members] = block
    return block_of[point_of.ravel()]
