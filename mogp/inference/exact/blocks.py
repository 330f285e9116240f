"""Outputs as tasks that share hyperparameters. Those observed at the same rows share one factorisation."""

from typing import NamedTuple

import numpy as np

from mogp.inference.shared.observations import Observations

_WORTH_SAMPLING = 1.6  # times the sample's rows


class OutputBlock(NamedTuple):
    X: np.ndarray  # [n, D]
    Y: np.ndarray  # [n, p]
    outputs: np.ndarray  # [p]


def split_blocks(X: np.ndarray, Y: np.ndarray) -> list[OutputBlock]:
    data = Observations.group(X, Y)
    groups = zip(map(np.flatnonzero, data.patterns), np.split(data.order, np.cumsum(data.sizes)[:-1]), strict=True)
    return [OutputBlock(X[rows], Y[np.ix_(rows, outputs)], outputs) for rows, outputs in groups]


def sample_rows(X: np.ndarray, count: int = 500) -> np.ndarray:
    """Mostly scattered, for the large scales, and some around one point, for the small. All rows if they are few."""
    if len(X) <= _WORTH_SAMPLING * count:
        return np.arange(len(X))
    shuffled = np.random.default_rng(0).permutation(len(X))
    distances = np.square((X - X[shuffled[0]]) / np.where(X.std(0) > 0, X.std(0), 1.0)).sum(1)
    near = np.argpartition(distances, count // 5)[: count // 5]
    return np.union1d(near, shuffled[: count - len(near)])
