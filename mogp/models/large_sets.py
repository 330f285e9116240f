"""Training tables that are too large for one piece: surveyed in one pass, and then read as the sweeps need them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from mogp.data.checked_table import CheckedTable
from mogp.inference.large.cluster import Cluster
from mogp.inference.large.long import LongFit, LongTable
from mogp.inference.large.sweeps import BatchedSolver
from mogp.inference.large.tasks import TaskCells, TaskFit
from mogp.inference.large.wide import Shards, WideFit, WideTable
from mogp.inference.plan import BATCHED_NODE_POINTS, SAMPLE_ROWS, Plan, most_features
from mogp.inference.search.whole import Restart
from mogp.inference.shared.observations import Observations
from mogp.inference.sparse.memory import check_free
from mogp.inference.sparse.start import Structure
from mogp.linalg.devices import HOST, placement
from mogp.linalg.ops import Array
from mogp.models.given import GivenTable, GivenTasks
from mogp.models.screening import BlockScreen, bounds_of, outliers_note
from mogp.models.training_set import TrainingSet
from mogp.prediction.fitted import fingerprint
from mogp.prediction.scaling import ColumnMoments, Scaling
from mogp.support.groups import members_of
from mogp.support.memory import free_memory

_SHOWN_OUTPUTS = 20


class LargeSet(TrainingSet):
    """`modelled` is the sample that settles the kernels. `X` and `Y` are a part of it, in the user's units."""

    description: str
    corrects = False  # whether what the sample's held-out errors show holds for the whole table

    def __init__(self, given: GivenTable, log_outputs: Any, plan: Plan, cluster: Cluster) -> None:
        self.schema, self.shape, self._plan, self._cluster = given.schema, given.shape, plan, cluster
        self.borrowers, self._screen = given.borrowers, BlockScreen()
        with cluster.together():
            self._read(given, self.schema.mask(log_outputs))
            found = cluster.gathered([(self._screen.cells, self._screen.values)])
            cells, values = map(np.concatenate, zip(*found, strict=True))
        self._set_aside = (outliers_note(self.schema, cells, values),) if len(cells) else ()

    def _read(self, given: GivenTable, logged: np.ndarray) -> None:
        raise NotImplementedError

    def _survey(self, moments: ColumnMoments, num_rows: int, logged: np.ndarray) -> None:
        modelled, label = moments.as_constants(self.borrowers), self.schema.output_label
        self.scaling = Scaling.from_moments(modelled, num_rows, logged, lambda k: f"Y column {label(k)!r}")
        self.schema = replace(self.schema, output_spans=self.scaling.decode(np.array([[-3.0], [3.0]])))
        self._counts, self.num_cells = moments.counts, int(moments.counts.sum(dtype=np.int64))
        self._fingerprints = np.zeros(0, np.uint64)

    @property
    def reference(self) -> np.ndarray:
        return self.scaling.decode(np.array([[-1.0], [1.0]]))

    @property
    def log_jacobian(self) -> float:
        return self.scaling.summed_log_jacobian(self._counts, self._counts * self.scaling.centre)

    def _take_sample(self, X: np.ndarray, Y: np.ndarray, positions: np.ndarray) -> None:
        """Y is standardised, and its columns are the outputs at `positions`."""
        self.modelled, self._typical_inputs = (X, Y), self._typical(X)
        self.X, self.shown = X, positions[:_SHOWN_OUTPUTS]
        self.Y = self.scaling.columns(self.shown).decode(Y[:, :_SHOWN_OUTPUTS])

    def _block(self, values: np.ndarray, positions: slice = slice(None), first_row: int = 0) -> CheckedTable:
        names = list(self.schema.output_labels[positions])
        table = CheckedTable.of_outputs(values, names, pd.RangeIndex(first_row, first_row + len(values)))
        table.check_range("Use NaN for a value that was not observed.")
        return table

    @property
    def num_bases(self) -> int:
        """The eigenbases that the outputs keep between them."""
        return 1

    def limited(self, structure: Structure) -> Structure:
        """With no more inducing points than the sweeps over the whole table can afford."""
        structure = replace(structure, most_features=most_features(self._plan.solver, self.shape, self.num_bases))
        return structure if self._plan.solver == "wide" else replace(structure, most_node_points=BATCHED_NODE_POINTS)

    def fit(self, restart: Restart, dtype: tf.DType, spare_bytes: float) -> BatchedSolver:
        raise NotImplementedError


class WideSet(LargeSet):
    """Each worker reads its own chunks of outputs alone, and they share what they found."""

    corrects = True

    def _read(self, given: GivenTable, logged: np.ndarray) -> None:
        self.inputs, self._source = given.inputs.values, given.source
        X, cluster = self.inputs, self._cluster
        edges = cluster.chunk_edges(*self._source.shape, self._plan.batch_size)
        cluster.check_agreed("the inputs, the number of outputs, log_outputs or the kind of device", X, edges, logged)
        self._chunks = list(map(slice, edges[:-1], edges[1:]))
        self._local_chunks = [self._chunks[k] for shard in cluster.shards(len(self._chunks)) for k in shard]
        self._uploaded: dict[int, tf.Tensor] = {}  # by the first of their columns
        self._has_room = 8 * self.shape.size < 0.25 * cluster.room(free_memory()) / cluster.num_replicas
        parts = cluster.gathered(self._moments(chunk, logged[chunk]) for chunk in self._local_chunks)
        moments = ColumnMoments(*map(np.concatenate, zip(*parts, strict=True)))
        self._survey(moments, len(X), logged)
        modelled = self.scaling.modelled
        self._modelled = np.split(modelled, np.searchsorted(modelled, edges[1:-1]))
        self._has_gaps = [bool((moments.counts[chunk] < len(X)).any()) for chunk in self._modelled]
        self._rows_with_gaps = np.zeros(len(X), bool)
        if any(self._has_gaps):
            self._find_rows_with_gaps()
        sampled = np.sort(np.random.default_rng(0).permutation(modelled)[: self._plan.sample_size])
        chunks = self._local_chunks or [slice(0, 0)]
        local = sampled[(sampled >= chunks[0].start) & (sampled < chunks[-1].stop)]
        columns = cluster.gathered([(self._standardised(local),)] if len(local) else [])
        self._take_sample(X, np.hstack([part for (part,) in columns]), sampled)
        self.description = f"{len(sampled):,} of the outputs"

    def _moments(self, positions: slice, logged: np.ndarray) -> ColumnMoments:
        """On a device, a chunk without gaps or logarithms goes up as it is stored, and stays if there is room."""
        is_placed = placement().device != HOST and not logged.any()
        block = self._block((self._source.stored_columns if is_placed else self._source.columns)(positions), positions)
        block.check_not_vanishing()
        if is_placed:
            Y = tf.convert_to_tensor(block.values)
            centre, variance = map(np.asarray, tf.nn.moments(tf.cast(Y, tf.float64), 0))
            moments = ColumnMoments(np.full(len(centre), len(Y)), centre, len(Y) * variance)
            is_placed = not np.isnan(centre).any()
        if not is_placed:
            moments = ColumnMoments.of(replace(block, values=np.asarray(block.values, float)), logged)
        screen, first = self._screen, len(self._screen.cells)
        if screen.examine(self.inputs, block.values, logged, moments, (0, positions.start)):
            outputs = np.r_[positions]
            screen.spare_peaks(first, bounds_of(screen.cleaned(block.values, outputs)), logged, positions.start)
            if len(screen.cells) > first:
                return ColumnMoments.of(replace(block, values=screen.cleaned(block.values, outputs)), logged)
        if is_placed and self._has_room:
            self._uploaded[positions.start] = Y
        return moments

    def _find_rows_with_gaps(self) -> None:
        """And their fingerprints, which add over the columns."""
        X, is_modelled = self.inputs, np.isin(np.arange(self.schema.num_outputs), self.scaling.modelled)
        gaps, keys = np.zeros(len(X), bool), np.zeros(len(X), np.uint64)
        for chunk in self._local_chunks:
            values = self._source.columns(chunk)
            gaps |= (np.isnan(self._screen.cleaned(values, np.r_[chunk])) & is_modelled[chunk]).any(1)
            keys += fingerprint(X[:, :0], values, X.shape[1] + chunk.start)
        gaps, keys = map(np.array, zip(*self._cluster.gathered([(gaps, keys)]), strict=True))
        self._rows_with_gaps = gaps.any(0)
        self._fingerprints = (keys.sum(0) + fingerprint(X, X[:, :0]))[self._rows_with_gaps]

    def _standardised(self, positions: np.ndarray) -> np.ndarray:
        is_a_run = positions[-1] - positions[0] == len(positions) - 1
        values = self._source.columns(slice(positions[0], positions[-1] + 1) if is_a_run else positions)
        return self.scaling.columns(positions).standardise(self._screen.cleaned(values, positions))

    def _chunk(self, number: int) -> Array:
        """Its modelled outputs, standardised where they are."""
        positions, first = self._modelled[number], self._chunks[number].start
        if (Y := self._uploaded.pop(first, None)) is None:
            return self._standardised(positions)
        Y = tf.cast(Y if len(positions) == Y.shape[1] else tf.gather(Y, positions - first, axis=1), tf.float64)
        return (Y - self.scaling.centre[positions]) / self.scaling.scale[positions]

    @property
    def num_bases(self) -> int:
        sample = Observations.group(*self.modelled)
        has_one_each = sample.is_sparse and len(sample.sizes) > len(sample.order) / 2
        return len(self.scaling.modelled) if has_one_each else 1

    def fit(self, restart: Restart, dtype: tf.DType, spare_bytes: float) -> BatchedSolver:
        sizes = [len(chunk) for chunk in self._modelled]
        table = WideTable(self.inputs, self._chunk, sizes, self._has_gaps, self._rows_with_gaps)
        local_bytes = dtype.size * len(self.inputs) * sum(chunk.stop - chunk.start for chunk in self._local_chunks)
        stored = 1.5 * dtype.size * sum(sizes) * sum(restart.snapshot.weights.sizes)  # the weights, with a chunk's room
        check_free(stored, "The weights that this table calls for")
        room = 0.5 * self._cluster.room(spare_bytes - stored)
        # Grouped by its gaps, a chunk is held in double precision with a mask, both on the host and on the device.
        keeps_gaps = placement().device != HOST and 16 * local_bytes / dtype.size < min(room, 0.5 * spare_bytes)
        shards = Shards(table, self._cluster, dtype, local_bytes < room, keeps_gaps)
        return WideFit(shards, restart.snapshot, restart.correction)


class LongSet(LargeSet):
    def _read(self, given: GivenTable, logged: np.ndarray) -> None:
        self.inputs, self._source = given.inputs.values, given.source
        X, (N, P), rng = self.inputs, self._source.shape, np.random.default_rng(0)
        is_sampled, keys = rng.permutation(N) < self._plan.sample_size, np.zeros(P, np.uint64)
        moments, sample, row_keys = ColumnMoments(*np.zeros((3, P))), [], rng.bit_generator.random_raw(N)
        bounds, outliers = np.full((2, P), np.nan), []
        for rows, values in self._raw_batches():
            of_batch = ColumnMoments.of(self._block(values, first_row=rows.start), logged)
            if self._screen.examine(X[rows], values, logged, of_batch, (rows.start, 0)):
                given_values, values = values, self._screen.cleaned(values, np.arange(P), rows.start)
                spoilt, places = np.nonzero(np.isnan(values) & ~np.isnan(given_values))
                outliers.append(np.c_[fingerprint(X[rows][spoilt], given_values[spoilt]), places.astype(np.uint64)])
                of_batch = ColumnMoments.of(self._block(values), logged)
            gaps, bounds = np.isnan(values), bounds_of(np.vstack([bounds, bounds_of(values)]))
            firsts = gaps.argmin(0)[(moments.counts == 0) & ~gaps.all(0)]
            is_sampled[rows.start + firsts] = True  # so that no output is empty in the sample
            sample.append(values[is_sampled[rows]])
            moments = moments.merged(of_batch)
            keys += row_keys[rows] @ gaps if gaps.any() else np.uint64(0)  # equal for outputs with the same gaps
        self._survey(moments, len(X), logged)
        self._outliers = np.vstack(outliers) if outliers else None
        self._extents = np.ceil(np.abs(self.scaling.standardise(bounds)).max(0))
        self._block(np.vstack(sample)).check_not_vanishing()
        self._groups = np.unique(keys[self.scaling.modelled], return_inverse=True)[1]
        self._take_sample(X[is_sampled], self.scaling.encode(np.vstack(sample)), self.scaling.modelled)
        self.description = f"{is_sampled.sum():,} of the rows"

    def _raw_batches(self) -> Iterator[tuple[slice, np.ndarray]]:
        done = 0
        for values in self._source.batches(self._plan.batch_size):
            yield slice(done, done + len(values)), self._screen.cleaned(values, np.arange(values.shape[1]), done)
            done += len(values)

    def _batches(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return ((self.inputs[rows], self.scaling.encode(values)) for rows, values in self._raw_batches())

    @property
    def num_bases(self) -> int:
        return int(self._groups.max()) + 1

    def fit(self, restart: Restart, dtype: tf.DType, spare_bytes: float) -> BatchedSolver:
        return LongFit(LongTable(self._batches, len(self.inputs), self._groups, self.modelled), restart.snapshot)


class TaskSet(LargeSet):
    """Observed cells, each with its input and the number of its task."""

    def _screened(
        self, X: np.ndarray, tasks: np.ndarray, y: CheckedTable, logged: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, CheckedTable]:
        """Without the cells that are outliers in their tasks."""
        moments, screen, kept = ColumnMoments.of_cells(y, tasks, logged), self._screen, np.ones(len(X), bool)
        for task, cells in enumerate(members_of(tasks)):
            first, of_task = len(screen.cells), ColumnMoments(*(part[[task]] for part in moments))
            if screen.examine(X[cells], y.values[cells], logged[[task]], of_task, (0, task)):
                screen.cells[first:, 0] = cells[screen.cells[first:, 0]]
        if len(screen.cells):
            others = pd.Series(y.values[:, 0]).drop(screen.cells[:, 0]).groupby(np.delete(tasks, screen.cells[:, 0]))
            screen.spare_peaks(0, np.array([others.min(), others.max()]), logged)
        kept[screen.cells[:, 0]] = False
        return X[kept], tasks[kept], replace(y, values=y.values[kept], index=None)

    def _read(self, given: GivenTable, logged: np.ndarray) -> None:
        if not isinstance(given, GivenTasks):
            raise ValueError('solver="tasks" takes a value and a task for each row. Give tasks=, or set solver="auto".')
        self.inputs = X = given.X
        X, tasks, values = self._screened(X, given.tasks, given.values, logged)
        self._survey(ColumnMoments.of_cells(values, tasks, logged), len(X), logged)
        modelled, rng = self.scaling.modelled, np.random.default_rng(0)
        order = np.argsort(tasks, kind="stable")
        order = order[np.isin(tasks[order], modelled)]
        standardised = self.scaling.columns(tasks[order]).standardise(values.values[order, 0])
        numbers = np.searchsorted(modelled, tasks[order])
        self._cells = cells = TaskCells(X[order], numbers, standardised, self._plan.batch_size)
        sampled = np.sort(rng.permutation(len(modelled))[: self._plan.sample_size])
        chosen = rng.permutation(np.flatnonzero(np.isin(cells.tasks, sampled)))
        ranks = pd.Series(chosen).groupby(cells.tasks[chosen]).cumcount().to_numpy()
        self._take_sample(*cells.table(chosen[ranks < 2 * SAMPLE_ROWS // len(sampled)]), modelled[sampled])
        self.description = f"{len(sampled):,} of the tasks"

    def fit(self, restart: Restart, dtype: tf.DType, spare_bytes: float) -> BatchedSolver:
        sample = Observations.group(*self.modelled, self._plan)
        return TaskFit(self._cells, restart.snapshot, sample, dtype.as_numpy_dtype)


LARGE_SETS = {"wide": WideSet, "long": LongSet, "tasks": TaskSet}
