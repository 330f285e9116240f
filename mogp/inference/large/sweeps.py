"""What the fits of large tables have in common."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mogp.inference.sparse.nodes import NodeValues
from mogp.inference.sparse.snapshot import Snapshot
from mogp.posteriors.base import Posterior
from mogp.posteriors.nodes import NodePosterior

Point = dict[str, np.ndarray]  # where the sweeps stand; empty before the first


@dataclass(frozen=True)
class LargeSweep:
    """In a cluster, every worker must call `point` and `finished` together. `posterior` is for watching."""

    bound: float
    num_latents: int
    point: Callable[[], Point]
    posterior: Callable[[], Posterior]
    finished: Callable[[], Posterior]

    def terms(self) -> dict[str, float]:
        return {}

    def training_scores(self) -> dict[str, float]:
        return {}


class LargeFit(Protocol):
    def sweeps(self, point: Point) -> Iterator[LargeSweep]:
        """Without end."""


def until_settled(sweeps: Iterator[LargeSweep], previous: float, enough: float) -> Iterator[LargeSweep]:
    for sweep in sweeps:
        yield sweep
        if sweep.bound - previous < enough:
            return
        previous = sweep.bound


def nodes_without_rows(snapshot: Snapshot, values: NodeValues | None) -> NodePosterior | None:
    """The nodes of a table with too many rows to remember each one's noise."""
    if snapshot.nodes is None or values is None:
        return None
    Q, covariances = snapshot.num_latents, tuple(np.asarray(covariance) for covariance in values.covariances)
    none = np.zeros((0, Q)), np.zeros((0, Q, Q)), np.zeros((0, Q, Q))
    return NodePosterior(snapshot.nodes, np.asarray(values.mean), covariances, np.exp(snapshot.log_node_noise), *none)
