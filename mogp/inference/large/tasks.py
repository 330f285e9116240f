"""The fit of tasks that each have their own inputs, a few tasks at a time. Its cost is linear in the observed cells."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from mogp.inducing.prior import Features
from mogp.inference.large.sweeps import LargeSweep, Point, nodes_without_rows
from mogp.inference.plan import BATCH_ROWS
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


class TaskFit:
    """A task's weights need only its own cells, and the nodes' natural parameters add over the batches."""

    def __init__(self, cells: TaskCells, snapshot: Snapshot, sample: tuple[np.ndarray, np.ndarray]) -> None:
        self._cells, self._snapshot, self._sample = cells, snapshot, sample
        self._noise, self._num_tasks = np.exp(snapshot.log_node_noise), int(cells.tasks[-1]) + 1
        self._factors: dict[int, Factors] = {}

    def _first_point(self) -> Point:
        """Each row's site is kept in the place of one of its batch's cells."""
        snapshot, shape = self._snapshot, (len(self._cells.X), self._snapshot.num_latents)
        noise_scale, nodes = (
            snapshot.fresh_noise_scale(self._num_tasks),
            SparseState.at(snapshot, Observations.group(*self._sample)).nodes,
        )
        point = {"noise": noise_scale.noise, "scale": noise_scale.scale}
        point |= {"linear": np.zeros(shape), "precision": np.zeros((*shape, shape[1]))}
        if nodes:
            point |= {"mean": np.asarray(nodes.mean)} | {
                f"covariance {j}": np.asarray(c) for j, c in enumerate(nodes.covariances)
            }
        return point

    @ops.host_work()
    def _update(self, number: int, point: Point, values: NodeValues | None) -> tuple:
        """Updates a batch's weights, noise, scale and sites. Returns its share of the ELBO and of the nodes' sums."""
        snapshot, cells = self._snapshot, self._cells.batches[number]
        data = Observations.group(*self._cells.table(cells))
        rows, tasks = slice(cells.start, cells.start + len(data.X)), self._cells.tasks[cells.start] + data.order
        backend = data.backend(point["noise"][tasks], snapshot.weights, snapshot.nodes)
        moments, features = (
            Moments.of_nothing(len(data.X)),
            snapshot.nodes and Features(snapshot.nodes, data.X, backend),
        )
        if features and values:
            noisy = integrate_noise(
                NodeSites(*(backend.array(point[name][rows]) for name in NodeSites._fields)), self._noise
            )[0]
            moments = noisy.moments(node_moments(features, values.mean, values.covariances)[0])
        noise_scale = replace(snapshot.noise_scale, noise=point["noise"], scale=point["scale"]).columns(tasks)
        tolerance = noise_scale.pools and _NOISE_SETTLED * data.num_cells
        update = weight_update(data, Features(snapshot.weights, data.X, backend), moments, noise_scale, tolerance)
        point["noise"][tasks], point["scale"][tasks] = update.noise_scale.noise, update.noise_scale.scale
        factors = update.factors()
        self._factors[number] = factors._replace(eigenvectors=factors.eigenvectors.astype(np.float32))
        value = update.fit.objective.sum()
        if not features:
            return (value,)
        point["linear"][rows], point["precision"][rows] = update.sites
        return value - update.sites.total(moments), NodeSums.of(
            features, *integrate_noise(update.sites, self._noise)[1:]
        )

    def sweeps(self, point: Point) -> Iterator[LargeSweep]:
        snapshot, point, values = self._snapshot, dict(point or self._first_point()), None
        if snapshot.nodes:
            covariances = [point.pop(name) for name in list(point) if name.startswith("covariance")]
            values = NodeValues(point["mean"], covariances, 0.0)
        while True:
            value, *sums = reduction.added(self._update(k, point, values) for k in range(len(self._cells.batches)))
            if sums:
                values = sums[0].solved()
                point |= {"mean": np.asarray(values.mean), "covariance 0": np.asarray(values.covariances[0])}
                value += values.value
            posterior = partial(self._posterior, values)
            yield LargeSweep(float(value) + snapshot.log_prior, snapshot.num_latents, point.copy, posterior, posterior)

    def _posterior(self, values: NodeValues | None) -> WidePosterior:
        factors = Factors.joined(self._factors.values(), self._num_tasks)
        return WidePosterior(self._snapshot.weights, tuple(factors), nodes_without_rows(self._snapshot, values))
