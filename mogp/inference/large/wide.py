"""The fit of a wide table, in chunks of outputs that may be sharded over devices and workers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import tensorflow as tf

from mogp.inducing.prior import Features, FixedFeatures
from mogp.inference.large.cluster import Cluster
from mogp.inference.large.complete import Chunk, Frame, node_half, weight_half
from mogp.inference.large.sweeps import LargeSweep, Point
from mogp.inference.search.calibration import Correction
from mogp.inference.shared.observations import Observations
from mogp.inference.sparse import reduction
from mogp.inference.sparse.levels import Levels
from mogp.inference.sparse.messages import Sites
from mogp.inference.sparse.nodes import NodeUpdate
from mogp.inference.sparse.pooled import PooledWeightUpdate, weight_update
from mogp.inference.sparse.snapshot import Snapshot
from mogp.inference.sparse.weights import WeightUpdate
from mogp.linalg.backend import Backend
from mogp.linalg.batched import tensor
from mogp.posteriors.factors import Factors
from mogp.posteriors.moments import Moments
from mogp.posteriors.wide import WidePosterior

ROUNDS = 1  # steps of the levels in a sweep
_ONLY_SWEEP_ROUNDS = 4  # for the nested model, which gets no other
_LEVELS_SETTLED = 1e-4  # nats per cell
ChunkLevels = dict[int, Levels]


@dataclass(frozen=True)
class WideTable:
    X: np.ndarray
    read: Callable[[int], np.ndarray]  # a chunk's standardised outputs, with NaN in the gaps
    sizes: list[int]  # outputs in each chunk
    has_gaps: list[bool]  # of each chunk
    rows_with_gaps: np.ndarray  # [N]


class Shards:
    """This process's chunks, each on its device. Complete ones are `kept` there, or else read in every sweep."""

    def __init__(self, table: WideTable, cluster: Cluster, dtype: tf.DType, kept: bool) -> None:
        self.table, self.cluster, self.dtype, self.kept = table, cluster, dtype, kept
        self.numbers = [[k for k in own if table.sizes[k]] for own in cluster.shards(len(table.sizes))]
        self._chunks: dict[int, Chunk] = {}

    def chunk(self, number: int) -> Chunk:
        chunk = self._chunks.get(number) or Chunk.of(self.table.read(number), self.dtype)
        if self.kept:
            self._chunks[number] = chunk
        return chunk


class WideFit:
    def __init__(self, shards: Shards, snapshot: Snapshot, correction: Correction | None = None) -> None:
        self._shards, self._table, self._cluster = shards, shards.table, shards.cluster
        self._snapshot, self._correction = snapshot, correction
        self._features = Features(snapshot.weights, self._table.X, Backend("tensorflow", shards.dtype.as_numpy_dtype))
        fixed = FixedFeatures.of(self._features)
        self._fixed = self._cluster.on_each_device(lambda _: FixedFeatures.of(fixed))

    def _first_levels(self, point: Point) -> ChunkLevels:
        levels, edges = self._snapshot.fresh_levels(sum(self._table.sizes)), np.cumsum([0, *self._table.sizes])
        levels = replace(levels, noise=point["noise"], scale=point["scale"]) if point else levels
        own = {k: levels.columns(slice(edges[k], edges[k + 1])) for shard in self._shards.numbers for k in shard}
        return {k: Levels(tensor(part.noise), tensor(part.scale), part.pools) for k, part in own.items()}

    def _with_gaps(self, number: int, moments: Moments, levels: Levels) -> WeightUpdate:
        data = Observations.group(self._table.X, self._table.read(number))
        levels = Levels(np.asarray(levels.noise), np.asarray(levels.scale), levels.pools).reordered(data.order)
        features = self._features.on(self._features.backend.for_noise(levels.noise))
        return weight_update(data, features, moments, levels, levels.pools and _LEVELS_SETTLED * data.num_cells)

    def _shard_parts(self, device: int, moments: Moments, levels: ChunkLevels) -> Iterator[tuple]:
        """The sites and the bound, in parts. The chunks' entries of `levels` are replaced."""
        shards, numbers = self._shards, self._shards.numbers[device]
        yield tf.zeros_like(moments.mean), tf.zeros_like(moments.covariance), tensor(0.0)
        if complete := [k for k in numbers if not self._table.has_gaps[k]]:
            chunks, pools = (
                ((shards.chunk(k), levels[k].noise, levels[k].scale) for k in complete),
                levels[complete[0]].pools,
            )
            sites, value, updated = weight_half(self._fixed[device], moments, chunks, pools, shards.dtype, ROUNDS)
            levels |= {k: Levels(noise, scale, pools) for k, (noise, scale) in zip(complete, updated, strict=True)}
            yield *sites, value
        for k in (k for k in numbers if self._table.has_gaps[k]):
            update = self._with_gaps(k, moments, levels[k])
            levels[k] = update.levels.reordered(np.argsort(update.data.order))
            sites = update.sites if self._snapshot.nodes else Sites(moments.mean, moments.covariance)
            yield *sites, tensor(update.fit.objective.sum())

    def _shard_sums(self, moments: Moments, levels: ChunkLevels, device: int) -> tuple:
        return reduction.added(self._shard_parts(device, moments, levels))

    def sweeps(self, point: Point) -> Iterator[LargeSweep]:
        snapshot, levels = self._snapshot, self._first_levels(point)
        moments = Moments(*map(tensor, (point["means"], point["covariances"]) if point else snapshot.moments))
        nodes = Features(snapshot.nodes, self._table.X) if snapshot.nodes else None
        node_noise = tensor(np.exp(snapshot.log_node_noise))
        while True:
            levels = dict(levels)
            sums = self._cluster.on_each_device(partial(self._shard_sums, moments, levels))
            linear, precision, value = self._cluster.sum(sums)
            # Rounding to the products' precision also drops the last bits, which depend on the order of the sum.
            sites = Sites(*(tf.cast(tf.cast(own, self._shards.dtype), tf.float64) for own in (linear, precision)))
            if nodes:
                moments, gain = node_half(nodes, node_noise, sites, moments, snapshot.joint)
                value += gain
            posterior = partial(self._posterior, nodes, sites, moments, levels)
            point_here = partial(self._point, moments, levels)
            # The chief's, so that no difference in rounding makes one worker stop before the others.
            bound = float(self._cluster.roll_call(float(value) + snapshot.log_prior)[0])
            yield LargeSweep(
                bound, snapshot.num_latents, point_here, partial(posterior, False), partial(posterior, True)
            )

    def _point(self, moments: Moments, levels: ChunkLevels) -> Point:
        own = np.hstack([np.zeros((2, 0)), *(np.array([levels[k].noise, levels[k].scale]) for k in sorted(levels))])
        noise, scale = np.hstack([part for (part,) in self._cluster.gathered([(own,)])])
        return {
            "noise": noise,
            "scale": scale,
            "means": moments.mean.numpy(),
            "covariances": moments.covariance.numpy(),
        }

    def _own_factors(self, moments: Moments, levels: ChunkLevels, rounds: int) -> Iterator[Factors]:
        shards, table = self._shards, self._table
        for device, features, numbers in zip(self._cluster.devices, self._fixed, shards.numbers, strict=True):
            with tf.device(device):
                frame = Frame.of(features, moments, shards.dtype)
            for k in numbers:
                with tf.device(device):
                    if table.has_gaps[k]:
                        update = self._with_gaps(k, moments, levels[k])
                        share = [table.sizes[k] / sum(table.sizes)] if isinstance(update, PooledWeightUpdate) else []
                        factors = update.factors(*share)
                    else:
                        factors = frame.factors(shards.chunk(k), levels[k], rounds)
                yield factors._replace(means=factors.means.astype(shards.dtype.as_numpy_dtype, copy=False))

    def _factors(self, moments: Moments, levels: ChunkLevels, rounds: int, of_all_workers: bool) -> Factors:
        own = self._own_factors(moments, levels, rounds)
        if of_all_workers:
            return Factors.joined((Factors(*part) for part in self._cluster.gathered(own)), sum(self._table.sizes))
        if not levels:  # a worker with no chunk
            return Factors(*np.zeros((len(Factors._fields), 0)))
        return Factors.joined(own, sum(self._table.sizes[k] for k in levels))

    def _posterior(
        self, features: Features | None, sites: Sites, moments: Moments, levels: ChunkLevels, finished: bool
    ) -> WidePosterior:
        """The weights are solved once more, which spares every sweep the memory for them."""
        snapshot, correction, nodes = self._snapshot, self._correction, None
        if features:
            update = NodeUpdate(features, snapshot.log_node_noise, sites, snapshot.joint)
            nodes = update.posterior(self._table.rows_with_gaps)
        posterior = WidePosterior(snapshot.weights, tuple(self._factors(moments, levels, 0, finished)), nodes)
        if correction is None or not finished:
            return posterior
        posterior = replace(posterior, variance_factors=correction.factors)
        if correction.nested is None:
            return posterior
        nested = WideFit(self._shards, correction.nested)
        means = nested._factors(correction.nested.moments, nested._first_levels({}), _ONLY_SWEEP_ROUNDS, True).means
        return replace(posterior, nested=(correction.share, correction.nested.weights, means))
