"""The fit of tasks that each have their own inputs, a few tasks at a time. Its cost is linear in the observed cells."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mogp.inducing.prior import Features, Prior
from mogp.inference.large.sweeps import BatchedSolver, nodes_without_rows, plus, scaled
from mogp.inference.plan import BATCH_ROWS
from mogp.inference.shared.noise_scale import NoiseScale
from mogp.inference.shared.observations import Observations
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
_EARLY_STEPS = 32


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
    """What each batch left when it was last visited. A sweep writes into these arrays."""

    noise_scale: NoiseScale
    sites: NodeSites  # each row's is kept in the place of one of its batch's cells
    shares: np.ndarray  # of the ELBO [K]; NaN before a batch's first visit
    node_sums: NodeSums | None  # of all the sites
    visits: int = 0


class TaskFit(BatchedSolver):
    """A task's weights need only its own cells, and the nodes' natural parameters add over the batches.

    The nodes have few values, so random batches settle them before the first sweep, and they are solved again after
    every batch (incremental EM; Neal and Hinton 1998). Most tasks of a large table then need only one visit.
    """

    def __init__(self, cells: TaskCells, snapshot: Snapshot, sample: Observations, dtype: Any) -> None:
        """Each task's eigenvectors are stored in `dtype`."""
        self._cells, self.snapshot, self._dtype, self._plan = cells, snapshot, dtype, sample.plan
        self._noise, self._num_tasks = np.exp(snapshot.log_node_noise), int(cells.tasks[-1]) + 1
        self._factors: dict[int, Factors] = {}
        self._early_sums = self._settled_sums(snapshot.nodes, sample) if snapshot.nodes else None

    def _update(self, data: Observations, noise_scale: NoiseScale, nodes: NodeValues | None, sites: NodeSites) -> tuple:
        """The optimal weights, noise and scale of some tasks; and how their sites change the nodes' sums."""
        snapshot, tolerance = self.snapshot, noise_scale.pools and _NOISE_SETTLED * data.num_cells
        backend = data.backend(noise_scale.noise, snapshot.weights, snapshot.nodes)
        weights = Features(snapshot.weights, data.X, backend)
        if not (snapshot.nodes and nodes):
            return weight_update(data, weights, Moments.of_nothing(len(data.X)), noise_scale, tolerance), None
        features = Features(snapshot.nodes, data.X, backend)
        noisy, *before = integrate_noise(NodeSites(*map(backend.array, sites)), self._noise)
        moments = noisy.moments(node_moments(features, nodes.mean, nodes.covariances, dtype=backend.dtype)[0])
        update = weight_update(data, weights, moments, noise_scale, tolerance)
        clean, constant = plus(list(integrate_noise(update.sites, self._noise)[1:]), before, -1.0)
        return update, NodeSums.of(features, clean, constant, dtype=backend.dtype)

    def _no_sites(self, num_rows: int) -> NodeSites:
        Q = self.snapshot.num_latents
        return NodeSites(np.zeros((num_rows, Q)), np.zeros((num_rows, Q, Q)))

    @ops.host_work()
    def _settled_sums(self, prior: Prior, sample: Observations) -> NodeSums:
        """The sample's, moved by stochastic natural-gradient steps. The first, which forget most, go furthest."""
        snapshot, cells, rng = self.snapshot, self._cells, np.random.default_rng(0)
        noise_scale = snapshot.noise_scale.reordered(sample.order)
        features = sample.features(snapshot.weights, noise_scale.noise)
        sites = weight_update(sample, features, snapshot.moments, noise_scale, None).sites
        sums = NodeSums.of(sample.features(prior, noise_scale.noise), *integrate_noise(sites, self._noise)[1:])
        sums = tf.nest.map_structure(np.asarray, sums)  # or its tensors would draw every batch into TensorFlow
        count, steps = float(sample.num_cells), min(len(cells.batches), _EARLY_STEPS)
        for step in range(steps):
            drawn = rng.choice(self._num_tasks, self._num_tasks // len(cells.batches), replace=False)
            data = Observations.group(*cells.table(np.isin(cells.tasks, drawn)), self._plan)
            nodes, noise_scale = scaled(sums, len(cells.X) / count).solved(), snapshot.fresh_noise_scale(len(drawn))
            change = self._update(data, noise_scale, nodes, self._no_sites(len(data.X)))[1]
            sums, count = plus(change, sums, step / steps), data.num_cells + count * step / steps
        return sums

    def first_state(self) -> TaskState:
        cells, node_sums = self._cells, self._early_sums and scaled(self._early_sums, 0.0)
        noise_scale, shares = self.snapshot.fresh_noise_scale(self._num_tasks), np.full(len(cells.batches), np.nan)
        return TaskState(noise_scale, self._no_sites(len(cells.X)), shares, node_sums)

    def _nodes(self, state: TaskState) -> NodeValues | None:
        """The early sums fade as the batches' come in."""
        return state.node_sums and plus(state.node_sums, self._early_sums, np.isnan(state.shares).mean()).solved()

    @ops.host_work()
    def _visited(self, state: TaskState, nodes: NodeValues | None) -> TaskState:
        noise_scale, sites, shares, node_sums, visits = state
        cells = self._cells.batches[number := visits % len(shares)]
        data = Observations.group(*self._cells.table(cells), self._plan)
        rows, tasks = slice(cells.start, cells.start + len(data.X)), self._cells.tasks[cells.start] + data.order
        earlier = NodeSites(sites.linear[rows], sites.precision[rows])
        update, change = self._update(data, noise_scale.columns(tasks), nodes, earlier)
        noise_scale.noise[tasks], noise_scale.scale[tasks] = update.noise_scale.noise, update.noise_scale.scale
        factors, shares[number] = update.factors(), update.fit.objective.sum()
        self._factors[number] = factors._replace(eigenvectors=factors.eigenvectors.astype(self._dtype, copy=False))
        if change:
            sites.linear[rows], sites.precision[rows] = update.sites
            shares[number] -= update.sites.expectation(update.nodes)
        return state._replace(node_sums=change and plus(node_sums, change), visits=visits + 1)

    def sweep(self, state: TaskState, enough: float = 0.0) -> tuple[TaskState, float]:
        """The batches in turn, from the stalest, until one gains less than its part of `enough`.

        The ELBO is that of `sparse.fit.elbo`, with its sums taken batch by batch.
        """
        nodes, count = self._nodes(state), len(state.shares)
        elbo = state.shares.sum() + float(nodes.value if nodes else 0.0)
        for _ in range(count):
            nodes = self._nodes(state := self._visited(state, nodes))
            before, elbo = elbo, state.shares.sum() + float(nodes.value if nodes else 0.0)
            if elbo - before < enough / count and len(self._factors) == count:  # a checkpoint holds no weights
                break
        return state, elbo

    def posterior(self, state: TaskState, finished: bool) -> WidePosterior:
        factors = Factors.joined((self._factors[k] for k in range(len(state.shares))), self._num_tasks)
        nodes = nodes_without_rows(self.snapshot, self._nodes(state))
        return WidePosterior(self.snapshot.weights, tuple(factors), nodes)
