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
from mogp.inference.shared.noise_scale import NoiseScale
from mogp.inference.shared.observations import Observations
from mogp.inference.sparse import reduction
from mogp.inference.sparse.nodes import NodeUpdate
from mogp.inference.sparse.pooled import PooledWeightUpdate, weight_update
from mogp.inference.sparse.sites import NodeSites
from mogp.inference.sparse.snapshot import Snapshot
from mogp.inference.sparse.weights import WeightUpdate
from mogp.linalg.backend import Backend
from mogp.linalg.batched import tensor
from mogp.posteriors.factors import Factors
from mogp.posteriors.moments import Moments
from mogp.posteriors.wide import WidePosterior

ROUNDS = 1  # steps of the noise and scale in a sweep
_ONLY_SWEEP_ROUNDS = 4  # for the nested model, which gets no other
_NOISE_SETTLED = 1e-4  # nats per cell
ChunkNoiseScales = dict[int, NoiseScale]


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
        self.numbers = [[k for k in shard if table.sizes[k]] for shard in cluster.shards(len(table.sizes))]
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

    def _first_noise_scale(self, point: Point) -> ChunkNoiseScales:
        noise_scale, edges = (
            self._snapshot.fresh_noise_scale(sum(self._table.sizes)),
            np.cumsum([0, *self._table.sizes]),
        )
        noise_scale = replace(noise_scale, noise=point["noise"], scale=point["scale"]) if point else noise_scale
        by_chunk = {
            k: noise_scale.columns(slice(edges[k], edges[k + 1])) for shard in self._shards.numbers for k in shard
        }
        return {k: NoiseScale(tensor(part.noise), tensor(part.scale), part.pools) for k, part in by_chunk.items()}

    def _with_gaps(self, number: int, moments: Moments, noise_scale: NoiseScale) -> WeightUpdate:
        data = Observations.group(self._table.X, self._table.read(number))
        noise_scale = NoiseScale(
            np.asarray(noise_scale.noise), np.asarray(noise_scale.scale), noise_scale.pools
        ).reordered(data.order)
        features = self._features.on(self._features.backend.for_noise(noise_scale.noise))
        return weight_update(
            data, features, moments, noise_scale, noise_scale.pools and _NOISE_SETTLED * data.num_cells
        )

    def _shard_parts(self, device: int, moments: Moments, noise_scale: ChunkNoiseScales) -> Iterator[tuple]:
        """The sites and the ELBO, in parts. The chunks' entries of `noise_scale` are replaced."""
        shards, numbers = self._shards, self._shards.numbers[device]
        yield tf.zeros_like(moments.mean), tf.zeros_like(moments.covariance), tensor(0.0)
        if complete := [k for k in numbers if not self._table.has_gaps[k]]:
            chunks, pools = (
                ((shards.chunk(k), noise_scale[k].noise, noise_scale[k].scale) for k in complete),
                noise_scale[complete[0]].pools,
            )
            sites, value, updated = weight_half(self._fixed[device], moments, chunks, pools, shards.dtype, ROUNDS)
            noise_scale |= {
                k: NoiseScale(noise, scale, pools) for k, (noise, scale) in zip(complete, updated, strict=True)
            }
            yield *sites, value
        for k in (k for k in numbers if self._table.has_gaps[k]):
            update = self._with_gaps(k, moments, noise_scale[k])
            noise_scale[k] = update.noise_scale.reordered(np.argsort(update.data.order))
            sites = update.sites if self._snapshot.nodes else NodeSites(moments.mean, moments.covariance)
            yield *sites, tensor(update.fit.objective.sum())

    def _shard_sums(self, moments: Moments, noise_scale: ChunkNoiseScales, device: int) -> tuple:
        return reduction.added(self._shard_parts(device, moments, noise_scale))

    def sweeps(self, point: Point) -> Iterator[LargeSweep]:
        snapshot, noise_scale = self._snapshot, self._first_noise_scale(point)
        moments = Moments(*map(tensor, (point["means"], point["covariances"]) if point else snapshot.moments))
        nodes = Features(snapshot.nodes, self._table.X) if snapshot.nodes else None
        node_noise = tensor(np.exp(snapshot.log_node_noise))
        while True:
            noise_scale = dict(noise_scale)
            sums = self._cluster.on_each_device(partial(self._shard_sums, moments, noise_scale))
            linear, precision, value = self._cluster.sum(sums)
            # Rounding to the products' precision also drops the last bits, which depend on the order of the sum.
            sites = NodeSites(*(tf.cast(tf.cast(part, self._shards.dtype), tf.float64) for part in (linear, precision)))
            if nodes:
                moments, gain = node_half(nodes, node_noise, sites, moments, snapshot.joint)
                value += gain
            posterior = partial(self._posterior, nodes, sites, moments, noise_scale)
            point_here = partial(self._point, moments, noise_scale)
            # The chief's, so that no difference in rounding makes one worker stop before the others.
            bound = float(self._cluster.roll_call(float(value) + snapshot.log_prior)[0])
            yield LargeSweep(
                bound, snapshot.num_latents, point_here, partial(posterior, False), partial(posterior, True)
            )

    def _point(self, moments: Moments, noise_scale: ChunkNoiseScales) -> Point:
        local = np.hstack(
            [np.zeros((2, 0)), *(np.array([noise_scale[k].noise, noise_scale[k].scale]) for k in sorted(noise_scale))]
        )
        noise, scale = np.hstack([part for (part,) in self._cluster.gathered([(local,)])])
        return {
            "noise": noise,
            "scale": scale,
            "means": moments.mean.numpy(),
            "covariances": moments.covariance.numpy(),
        }

    def _local_factors(self, moments: Moments, noise_scale: ChunkNoiseScales, rounds: int) -> Iterator[Factors]:
        shards, table = self._shards, self._table
        for device, features, numbers in zip(self._cluster.devices, self._fixed, shards.numbers, strict=True):
            with tf.device(device):
                frame = Frame.of(features, moments, shards.dtype)
            for k in numbers:
                with tf.device(device):
                    if table.has_gaps[k]:
                        update = self._with_gaps(k, moments, noise_scale[k])
                        share = [table.sizes[k] / sum(table.sizes)] if isinstance(update, PooledWeightUpdate) else []
                        factors = update.factors(*share)
                    else:
                        factors = frame.factors(shards.chunk(k), noise_scale[k], rounds)
                yield factors._replace(means=factors.means.astype(shards.dtype.as_numpy_dtype, copy=False))

    def _factors(self, moments: Moments, noise_scale: ChunkNoiseScales, rounds: int, of_all_workers: bool) -> Factors:
        local = self._local_factors(moments, noise_scale, rounds)
        if of_all_workers:
            return Factors.joined((Factors(*part) for part in self._cluster.gathered(local)), sum(self._table.sizes))
        if not noise_scale:  # a worker with no chunk
            return Factors(*np.zeros((len(Factors._fields), 0)))
        return Factors.joined(local, sum(self._table.sizes[k] for k in noise_scale))

    def _posterior(
        self,
        features: Features | None,
        sites: NodeSites,
        moments: Moments,
        noise_scale: ChunkNoiseScales,
        finished: bool,
    ) -> WidePosterior:
        """The weights are solved once more, which spares every sweep the memory for them."""
        snapshot, correction, nodes = self._snapshot, self._correction, None
        if features:
            update = NodeUpdate(features, snapshot.log_node_noise, sites, snapshot.joint)
            nodes = update.posterior(self._table.rows_with_gaps)
        posterior = WidePosterior(snapshot.weights, tuple(self._factors(moments, noise_scale, 0, finished)), nodes)
        if correction is None or not finished:
            return posterior
        posterior = replace(posterior, variance_factors=correction.factors)
        if correction.nested is None:
            return posterior
        nested = WideFit(self._shards, correction.nested)
        means = nested._factors(
            correction.nested.moments, nested._first_noise_scale({}), _ONLY_SWEEP_ROUNDS, True
        ).means
        return replace(posterior, nested=(correction.share, correction.nested.weights, means))
