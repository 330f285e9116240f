"""The fit of tasks that each have their own inputs, a few tasks at a time. Its cost is linear in the observed cells."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from mogp.inducing.prior import Features
from mogp.inference.large.sweeps import BatchedSolver, nodes_without_rows
from mogp.inference.plan import BATCH_ROWS
from mogp.inference.shared.noise_scale import NoiseScale
from mogp.inference.shared.observations import Observations
from mogp.inference.sparse import reduction
from mogp.inference.sparse.fit import SparseState
from mogp.inference.sparse.nodes import NodeSums, NodeValues, integrate_noise, node_moments
from mogp.inference.sparse.pooled import weight_update
from mogp.inference.sparse.sites import NodeSites
from mogp.inference.sparse.snapshot import Snapshot
from mogp.linalg import ops
from mogp.posteriors.factors import Factors
from mogp.posteriors.moments import Moments
from mogp.posteriors.wide import WidePosterior
from mogp.tables.pivot import pivot

_NOISE_SETTLED = 1e-4  # nats per cell


@dataclass(frozen=True)
class TaskCells:
    """In the order of their tasks, which are numbered from 0 up."""

    X: np.ndarray  # [C, D]
    tasks: np.ndarray  # [C]
    values: np.ndarray  # [C], standardised
    batch_tasks: int

    @cached_property
    def batches(self) -> list[slice]:
        """The cells of a few whole tasks each."""
        edges, task, batches = np.r_[0, np.cumsum(np.bincount(self.tasks))], 0, []
        while task < len(edges) - 1:
            within = np.searchsorted(edges, edges[task] + BATCH_ROWS, "right") - 1
            following = int(np.clip(within, task + 1, task + self.batch_tasks))
            batches.append(slice(edges[task], edges[following]))
            task = following
        return batches

    def table(self, cells: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return pivot(self.X[cells], self.tasks[cells], self.values[cells])


class TaskState(NamedTuple):
    """A sweep writes into these arrays."""

    noise_scale: NoiseScale
    sites: NodeSites  # each row's is kept in the place of one of its batch's cells
    values: NodeValues | None


class TaskFit(BatchedSolver):
    """A task's weights need only its own cells, and the nodes' natural parameters add over the batches."""

    def __init__(self, cells: TaskCells, snapshot: Snapshot, sample: tuple[np.ndarray, np.ndarray], dtype: Any) -> None:
        """Each task's eigenvectors are stored in `dtype`."""
        self._cells, self.snapshot, self._sample, self._dtype = cells, snapshot, sample, dtype
        self._noise, self._num_tasks = np.exp(snapshot.log_node_noise), int(cells.tasks[-1]) + 1
        self._factors: dict[int, Factors] = {}

    def first_state(self) -> TaskState:
        C, Q = len(self._cells.X), self.snapshot.num_latents
        nodes = SparseState.at(self.snapshot, Observations.group(*self._sample)).nodes
        values = NodeValues(nodes.mean, [block_diag(*nodes.covariances)], 0.0) if nodes else None
        sites = NodeSites(np.zeros((C, Q)), np.zeros((C, Q, Q)))
        return TaskState(self.snapshot.fresh_noise_scale(self._num_tasks), sites, values)

    @ops.host_work()
    def _update(self, number: int, state: TaskState) -> tuple:
        """Updates a batch's weights, noise, scale and sites. Returns its share of the ELBO and of the nodes' sums."""
        snapshot, cells, (noise_scale, sites, values) = self.snapshot, self._cells.batches[number], state
        data = Observations.group(*self._cells.table(cells))
        rows, tasks = slice(cells.start, cells.start + len(data.X)), self._cells.tasks[cells.start] + data.order
        backend = data.backend(noise_scale.noise[tasks], snapshot.weights, snapshot.nodes)
        moments = Moments.of_nothing(len(data.X))
        if snapshot.nodes and values:
            features = Features(snapshot.nodes, data.X, backend)
            noisy = integrate_noise(NodeSites(*(backend.array(part[rows]) for part in sites)), self._noise)[0]
            moments = noisy.moments(node_moments(features, values.mean, values.covariances)[0])
        tolerance = noise_scale.pools and _NOISE_SETTLED * data.num_cells
        weights = Features(snapshot.weights, data.X, backend)
        update = weight_update(data, weights, moments, noise_scale.columns(tasks), tolerance)
        noise_scale.noise[tasks], noise_scale.scale[tasks] = update.noise_scale.noise, update.noise_scale.scale
        factors, collapsed = update.factors(), update.fit.objective.sum()
        self._factors[number] = factors._replace(eigenvectors=factors.eigenvectors.astype(self._dtype, copy=False))
        if not values:
            return (collapsed,)
        sites.linear[rows], sites.precision[rows] = update.sites
        node_sums = NodeSums.of(features, *integrate_noise(update.sites, self._noise)[1:])
        return collapsed - update.sites.expectation(moments), node_sums

    def sweep(self, state: TaskState) -> tuple[TaskState, float]:
        """The ELBO is that of `sparse.fit.elbo`, with its sums taken batch by batch."""
        elbo, *node_sums = reduction.added(self._update(k, state) for k in range(len(self._cells.batches)))
        values = node_sums[0].solved() if node_sums else None
        return state._replace(values=values), float(elbo + (values.value if values else 0.0))

    def posterior(self, state: TaskState, finished: bool) -> WidePosterior:
        factors = Factors.joined(self._factors.values(), self._num_tasks)
        return WidePosterior(self.snapshot.weights, tuple(factors), nodes_without_rows(self.snapshot, state.values))
