"""The one loop of sweeps that the wide, long and task solvers share."""

import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import tensorflow as tf

from mogp.inference.shared.progress import SweepRecord
from mogp.inference.sparse.nodes import NodeValues
from mogp.inference.sparse.snapshot import Snapshot
from mogp.linalg.batched import tensor
from mogp.posteriors.base import Posterior
from mogp.posteriors.nodes import NodePosterior

Point = list[Any]  # a solver's state as a checkpoint holds it; empty before the first sweep


class BatchedSolver:
    """Sweeps over the whole table, with the kernels of `snapshot`. A state is a nest of tensors, arrays and records."""

    snapshot: Snapshot

    def first_state(self) -> Any:
        raise NotImplementedError

    def sweep(self, state: Any, enough: float = 0.0) -> tuple[Any, float]:
        """The next state, and its ELBO without the kernels' log priors. It may skip work that cannot gain `enough`."""
        raise NotImplementedError

    def posterior(self, state: Any, finished: bool) -> Posterior:
        """In a cluster, every worker must ask for a `finished` one together. Any other is only for watching."""
        raise NotImplementedError

    def saved(self, state: Any) -> Point:
        """Likewise together."""
        return [part.numpy() if tf.is_tensor(part) else part for part in tf.nest.flatten(state)]

    def restored(self, point: Point) -> Any:
        first = self.first_state()
        parts = zip(point, tf.nest.flatten(first), strict=True)
        return tf.nest.pack_sequence_as(first, [tensor(part) if tf.is_tensor(like) else part for part, like in parts])

    def sweeps(self, point: Point, previous: float, enough: float) -> Iterator["LargeSweep"]:
        """From a point whose ELBO was `previous`, until one gains less than `enough`."""
        state = self.restored(point) if point else self.first_state()
        while True:
            state, elbo = self.sweep(state, enough)
            elbo += self.snapshot.log_prior
            yield LargeSweep(elbo, self.snapshot.num_latents, partial(self.posterior, state, False), state=state)
            if elbo - previous < enough:
                return
            previous = elbo


@dataclass(frozen=True)
class LargeSweep(SweepRecord):
    state: Any = None


def scaled(sums: Any, factor: float) -> Any:
    return tf.nest.map_structure(lambda part: part * factor, sums)


def plus(sums: Any, others: Any, factor: float = 1.0) -> Any:
    """sums + factor · others, for nests of arrays."""
    return tf.nest.map_structure(operator.add, sums, others if factor == 1 else scaled(others, factor))


def added(parts: Iterable[Any]) -> Any:
    return reduce(plus, parts)


def nodes_without_rows(snapshot: Snapshot, values: NodeValues | None) -> NodePosterior | None:
    """The nodes of a table with too many rows to remember each one's noise."""
    if snapshot.nodes is None or values is None:
        return None
    Q, covariances = snapshot.num_latents, tuple(np.asarray(covariance) for covariance in values.covariances)
    none = np.zeros((0, Q)), np.zeros((0, Q, Q)), np.zeros((0, Q, Q))
    return NodePosterior(snapshot.nodes, np.asarray(values.mean), covariances, np.exp(snapshot.log_node_noise), *none)
