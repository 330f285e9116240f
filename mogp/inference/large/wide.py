"""The fit of a wide table, in chunks of outputs that may be sharded over devices and workers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from mogp.inducing.prior import Features, FixedFeatures
from mogp.inference.large.cluster import Cluster
from mogp.inference.large.complete import Chunk, Frame, node_half, weight_half
from mogp.inference.large.sweeps import BatchedSolver, Point, added
from mogp.inference.search.calibration import Correction
from mogp.inference.shared.noise_scale import NoiseScale
from mogp.inference.shared.observations import Observations
from mogp.inference.sparse.nodes import NodeUpdate
from mogp.inference.sparse.pooled import weight_update
from mogp.inference.sparse.sites import NodeSites
from mogp.inference.sparse.snapshot import Snapshot
from mogp.inference.sparse.weights import WeightUpdate
from mogp.linalg.backend import Backend
from mogp.linalg.batched import tensor
from mogp.linalg.ops import Array
from mogp.posteriors.factors import Factors
from mogp.posteriors.moments import Moments
from mogp.posteriors.wide import WidePosterior

ROUNDS = 1  # steps of the noise and scale in a sweep
_ONLY_SWEEP_ROUNDS = 4  # for the nested model, which gets no other
_NOISE_SETTLED = 1e-4  # nats per cell


@dataclass(frozen=True)
class WideTable:
    X: np.ndarray
    read: Callable[[int], Array]  # a chunk's standardised outputs, with NaN in the gaps
    sizes: list[int]  # outputs in each chunk
    has_gaps: list[bool]  # of each chunk
    rows_with_gaps: np.ndarray  # [N]


class Shards:
    """This process's chunks, each on its device. They are kept there if asked, or else read in every sweep."""

    def __init__(self, table: WideTable, cluster: Cluster, dtype: tf.DType, kept: bool, keeps_gaps: bool) -> None:
        self.table, self.cluster, self.dtype = table, cluster, dtype
        self.numbers = [[k for k in shard if table.sizes[k]] for shard in cluster.shards(len(table.sizes))]
        self.chunk = lru_cache(None if kept else 0)(lambda number: Chunk.of(table.read(number), dtype))
        self.with_gaps = lru_cache(None if keeps_gaps else 0)(lambda k: Observations.group(table.X, table.read(k)))


class WideState(NamedTuple):
    moments: Moments
    by_chunk: dict[int, NoiseScale]  # of this process's chunks
    sites: NodeSites | None = None  # that gave the moments


class WideFit(BatchedSolver):
    def __init__(self, shards: Shards, snapshot: Snapshot, correction: Correction | None = None) -> None:
        self._shards, self._table, self._cluster = shards, shards.table, shards.cluster
        self.snapshot, self._correction = snapshot, correction
        self._features = Features(snapshot.weights, self._table.X, Backend("tensorflow", shards.dtype.as_numpy_dtype))
        self._nodes = Features(snapshot.nodes, self._table.X) if snapshot.nodes else None
        fixed = FixedFeatures.of(self._features)
        self._fixed = self._cluster.on_each_device(lambda _: FixedFeatures.of(fixed))

    def first_state(self) -> WideState:
        fresh = self.snapshot.fresh_noise_scale(sum(self._table.sizes))
        return self.restored([*self.snapshot.moments, fresh.noise, fresh.scale])

    def saved(self, state: WideState) -> Point:
        """With every worker's chunks, so that any number of workers can go on from it."""
        local = ((np.array([chunk.noise, chunk.scale]),) for _, chunk in sorted(state.by_chunk.items()))
        return [*map(np.asarray, state.moments), *np.hstack([part for (part,) in self._cluster.gathered(local)])]

    def restored(self, point: Point) -> WideState:
        whole = NoiseScale(point[2], point[3], self.snapshot.noise_scale.pools)
        edges = np.cumsum([0, *self._table.sizes])
        numbers = (k for shard in self._shards.numbers for k in shard)
        by_chunk = {k: whole.columns(slice(edges[k], edges[k + 1])).placed(tensor) for k in numbers}
        return WideState(Moments(*map(tensor, point[:2])), by_chunk)

    def _with_gaps(self, number: int, state: WideState) -> WeightUpdate:
        data = self._shards.with_gaps(number)
        noise_scale = state.by_chunk[number].placed(np.asarray).reordered(data.order)
        features = self._features.on(self._features.backend.for_noise(noise_scale.noise))
        tolerance = noise_scale.pools and _NOISE_SETTLED * data.num_cells
        return weight_update(data, features, state.moments, noise_scale, tolerance)

    def _shard_parts(self, state: WideState, device: int) -> Iterator[tuple]:
        """The sites and the collapsed ELBOs, in parts. The state's noise and scale of these chunks are replaced."""
        shards, numbers, (moments, by_chunk, _) = self._shards, self._shards.numbers[device], state
        yield tf.zeros_like(moments.mean), tf.zeros_like(moments.covariance), tensor(0.0)
        if complete := [k for k in numbers if not self._table.has_gaps[k]]:
            chunks = ((shards.chunk(k), by_chunk[k].noise, by_chunk[k].scale) for k in complete)
            pools = by_chunk[complete[0]].pools
            sites, value, updated = weight_half(self._fixed[device], moments, chunks, pools, shards.dtype, ROUNDS)
            by_chunk |= {k: NoiseScale(*pair, pools) for k, pair in zip(complete, updated, strict=True)}
            yield *sites, value
        for k in (k for k in numbers if self._table.has_gaps[k]):
            update = self._with_gaps(k, state)
            by_chunk[k] = update.noise_scale.reordered(np.argsort(update.data.order))
            yield *(update.sites if self._nodes else moments), tensor(update.fit.objective.sum())

    def sweep(self, state: WideState, enough: float = 0.0) -> tuple[WideState, float]:
        """The ELBO is that of `sparse.fit.elbo`, with its sums taken shard by shard."""
        state, moments = state._replace(by_chunk=dict(state.by_chunk)), state.moments
        sums = self._cluster.on_each_device(lambda device: added(self._shard_parts(state, device)))
        linear, precision, elbo = self._cluster.sum(sums)
        # Rounding to the products' precision also drops the last bits, which depend on the order of the sum.
        sites = NodeSites(*(tf.cast(tf.cast(part, self._shards.dtype), tf.float64) for part in (linear, precision)))
        if self._nodes:
            noise = tensor(np.exp(self.snapshot.log_node_noise))
            moments, of_nodes = node_half(self._nodes, noise, sites, moments, self.snapshot.joint)
            elbo += of_nodes
        # The chief's, so that no difference in rounding makes one worker stop before the others.
        return WideState(moments, state.by_chunk, sites), float(self._cluster.roll_call(float(elbo))[0])

    def _local_factors(self, state: WideState, rounds: int) -> Iterator[Factors]:
        shards, table = self._shards, self._table
        for device, features, numbers in zip(self._cluster.devices, self._fixed, shards.numbers, strict=True):
            with tf.device(device):
                frame = Frame.of(features, state.moments, shards.dtype)
            for k in numbers:
                with tf.device(device):
                    if table.has_gaps[k]:
                        factors = self._with_gaps(k, state).factors(share=table.sizes[k] / sum(table.sizes))
                    else:
                        factors = frame.solve(shards.chunk(k), state.by_chunk[k], rounds).factors()
                yield factors._replace(means=factors.means.astype(shards.dtype.as_numpy_dtype, copy=False))

    def _factors(self, state: WideState, rounds: int, of_all_workers: bool) -> Factors:
        local = self._local_factors(state, rounds)
        if of_all_workers:
            return Factors.joined((Factors(*part) for part in self._cluster.gathered(local)), sum(self._table.sizes))
        if not state.by_chunk:  # a worker with no chunk
            return Factors(*np.zeros((len(Factors._fields), 0)))
        return Factors.joined(local, sum(self._table.sizes[k] for k in state.by_chunk))

    def posterior(self, state: WideState, finished: bool) -> WidePosterior:
        """The weights are solved once more, which spares every sweep the memory for them."""
        snapshot, correction, nodes = self.snapshot, self._correction, None
        if self._nodes and state.sites:
            update = NodeUpdate(self._nodes, snapshot.log_node_noise, state.sites, snapshot.joint)
            nodes = update.posterior(self._table.rows_with_gaps)
        posterior = WidePosterior(snapshot.weights, tuple(self._factors(state, 0, finished)), nodes)
        if correction is None or not finished:
            return posterior
        posterior = replace(posterior, variance_factors=correction.factors)
        if correction.nested is None:
            return posterior
        nested = WideFit(self._shards, correction.nested)
        means = nested._factors(nested.first_state(), _ONLY_SWEEP_ROUNDS, True).means
        return replace(posterior, nested=(float(correction.weights[1].mean()), correction.nested.weights, means))
