"""The fit of a long table, by natural-gradient steps over a stream of rows.

The natural parameters of q(u) and q(v_i) are sums over rows. A step swaps a batch's share of the last pass's sums for
the batch's own, which is a natural-gradient step of size B / N. A pass thus ends on the sums of the whole table, in
whatever order its rows are stored.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple, dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mogp.inducing.prior import Features
from mogp.inference.large.sweeps import LargeSweep, Point, nodes_without_rows
from mogp.inference.shared.noise_scale import NoiseScale, Pool
from mogp.inference.shared.patterns import Patterns
from mogp.inference.sparse import reduction
from mogp.inference.sparse.nodes import NodeSums, NodeValues, integrate_noise, node_moments
from mogp.inference.sparse.regressions import Bases, OutputSums, Regressions
from mogp.inference.sparse.sites import NodeSites
from mogp.inference.sparse.snapshot import Snapshot
from mogp.linalg.batched import tensor
from mogp.posteriors.moments import Moments
from mogp.posteriors.network import NetworkPosterior
from mogp.posteriors.weights import WeightPosterior

_NOISE_SETTLED = 1e-5  # nats per cell


@dataclass(frozen=True)
class LongTable:
    batches: Callable[[], Iterable[tuple[np.ndarray, np.ndarray]]]  # X, and standardised outputs with NaN in the gaps
    num_rows: int
    groups: np.ndarray  # [P]; outputs with the same gaps have the same number, from 0 up
    sample: tuple[np.ndarray, np.ndarray]  # the rows that the snapshot comes from


class RowSums(NamedTuple):
    grams: tf.Tensor  # [G, R, R]
    outputs: OutputSums


def _scaled(sums: Any, factor: float) -> Any:
    return tf.nest.map_structure(lambda part: part * factor, sums)


def _blended(sums: Any, last: Any, left: float) -> Any:
    """This pass's sums, with the last one's standing in for the share of the rows that is `left`."""
    return reduction.added([sums, _scaled(last, left)])


class _Batch:
    def __init__(self, snapshot: Snapshot, X: np.ndarray, Y: np.ndarray, groups: np.ndarray) -> None:
        """Y has its outputs in the order of `groups`."""
        seen = ~np.isnan(Y)
        self._Y, self._groups = tensor(np.where(seen, Y, 0.0)), groups
        self._patterns = seen[:, np.unique(groups, return_index=True)[1]].T
        self._rows = Patterns.of(self._patterns)
        self._features = Features(snapshot.weights, X)
        self.node_features = snapshot.nodes and Features(snapshot.nodes, X)

    def sites(self, weights: Regressions, num_nodes: int) -> NodeSites:
        projection = reduction.projected(self._features, weights.second_moments(), self._rows)[0]
        H, precision = (
            tf.matmul(self._Y, weights.weighted_means()),
            reduction.residual_precision(weights.noise_scale, self._patterns, self._groups),
        )
        return reduction.sites(self._features, H, projection, tensor(precision)).unpadded(num_nodes)

    def sums(self, nodes: Moments) -> RowSums:
        features, padded = self._features, nodes.padded(len(self._features.blocks))
        second = padded.second()
        per_group = self._patterns @ reduction.residual_variance(features, second).numpy(), self._patterns.sum(1) * 1.0
        outputs = OutputSums(
            tf.matmul(self._Y, reduction.design(features, padded), transpose_a=True),
            tf.reduce_sum(tf.square(self._Y), 0),
            *(tensor(values[self._groups]) for values in per_group),
        )
        return RowSums(reduction.grams(features, second, self._rows), outputs)


class LongFit:
    def __init__(self, table: LongTable, snapshot: Snapshot) -> None:
        self._table, self._snapshot, self._noise = table, snapshot, np.exp(snapshot.log_node_noise)
        self._order = np.argsort(table.groups, kind="stable")

    def _batch(self, X: np.ndarray, Y: np.ndarray) -> _Batch:
        return _Batch(self._snapshot, X, Y[:, self._order], self._table.groups[self._order])

    def _solve(self, sums: RowSums, noise_scale: NoiseScale, refines: bool = True) -> Regressions:
        bases = Bases(*reduction.eigenbases(sums.grams), np.bincount(self._table.groups).tolist())
        tolerance = _NOISE_SETTLED * float(tf.reduce_sum(sums.outputs.counts))
        outputs = sums.outputs._replace(targets=bases.rotated(sums.outputs.targets))
        return Regressions(bases, outputs, noise_scale, tolerance if refines else None)

    def _first_sums(self) -> tuple[RowSums, NodeSums | None]:
        """The sample's, scaled up to the table."""
        batch, snapshot, node_sums = self._batch(*self._table.sample), self._snapshot, None
        sums, factor = batch.sums(snapshot.moments), self._table.num_rows / len(self._table.sample[0])
        if batch.node_features:
            sites = batch.sites(self._solve(sums, snapshot.noise_scale.reordered(self._order)), snapshot.num_latents)
            node_sums = _scaled(NodeSums.of(batch.node_features, *integrate_noise(sites, self._noise)[1:]), factor)
        return _scaled(sums, factor), node_sums

    def _stream(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Reads ahead while the last batch is worked on."""
        shapes = tuple(tf.TensorSpec([None, part.shape[1]], tf.float64) for part in self._table.sample)
        dataset = tf.data.Dataset.from_generator(self._table.batches, output_signature=shapes)
        return dataset.prefetch(2).as_numpy_iterator()

    def sweeps(self, point: Point) -> Iterator[LargeSweep]:
        snapshot, noise_scale, last = (
            self._snapshot,
            self._snapshot.noise_scale.reordered(self._order),
            self._first_sums(),
        )
        if point:
            parts = (
                tensor(point[str(k)]) if like is not None else None for k, like in enumerate(tf.nest.flatten(last))
            )
            last = tf.nest.pack_sequence_as(last, list(parts))
            pools = tuple(Pool(*fields) for fields in point["pools"].tolist())
            noise_scale = NoiseScale(point["noise"], point["scale"], (pools[0], pools[1]) if pools else None)
        weights, values = self._solve(last[0], noise_scale, refines=not point), None
        while True:
            sums, node_sums, done, divergence = _scaled(last[0], 0.0), last[1] and _scaled(last[1], 0.0), 0, 0.0
            for X, Y in self._stream():
                batch, moments, done = self._batch(X, Y), Moments.of_nothing(len(X)), done + len(X)
                left = 1 - done / self._table.num_rows
                # Nodes first, then weights: stepping both at once would undo the same error twice.
                if batch.node_features:
                    sites = batch.sites(weights, snapshot.num_latents)
                    noisy, clean, constant = integrate_noise(sites, self._noise)
                    node_sums = reduction.added([node_sums, NodeSums.of(batch.node_features, clean, constant)])
                    values = NodeSums.solved(_blended(node_sums, last[1], left))
                    without_noise = node_moments(batch.node_features, values.mean, values.covariances)[0]
                    moments = noisy.moments(without_noise)
                    divergence += float(sites.total(moments) - clean.total(without_noise) - constant)
                sums = reduction.added([sums, batch.sums(moments)])
                weights = self._solve(_blended(sums, last[0], left), weights.noise_scale)
            last = sums, node_sums
            bound = (
                weights.fit.objective.sum() - divergence - (values.divergence if values else 0.0) + snapshot.log_prior
            )
            posterior = partial(self._posterior, weights, values)
            yield LargeSweep(
                bound, snapshot.num_latents, partial(_point, last, weights.noise_scale), posterior, posterior
            )

    def _posterior(self, weights: Regressions, values: NodeValues | None) -> NetworkPosterior:
        factors, snapshot = weights.factors().columns(np.argsort(self._order)), self._snapshot
        nodes = nodes_without_rows(snapshot, values)
        return NetworkPosterior(WeightPosterior.of(snapshot.weights, factors), nodes, factors.noise)


def _point(sums: tuple[RowSums, NodeSums | None], noise_scale: NoiseScale) -> Point:
    parts = {str(k): part.numpy() for k, part in enumerate(tf.nest.flatten(sums)) if part is not None}
    pools = np.array([astuple(pool) for pool in noise_scale.pools or ()])
    return parts | {"noise": noise_scale.noise, "scale": noise_scale.scale, "pools": pools}
