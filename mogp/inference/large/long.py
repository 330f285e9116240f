"""The fit of a long table, by natural-gradient steps over a stream of rows.

The natural parameters of q(u) and q(v_i) are sums over rows. A step swaps a batch's share of the last pass's sums for
the batch's own, which is a natural-gradient step of size B / N. A pass thus ends on the sums of the whole table, in
whatever order its rows are stored.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from mogp.inducing.prior import Features
from mogp.inference.large.sweeps import BatchedSolver, nodes_without_rows, plus, scaled
from mogp.inference.search.calibration import variance_factor
from mogp.inference.search.holdout import Losses
from mogp.inference.shared.noise_scale import NoiseScale
from mogp.inference.shared.patterns import Patterns
from mogp.inference.sparse import reduction
from mogp.inference.sparse.nodes import NodeSums, integrate_noise, node_moments
from mogp.inference.sparse.regressions import Bases, OutputSums, Regressions
from mogp.inference.sparse.sites import NodeSites
from mogp.inference.sparse.snapshot import Snapshot
from mogp.linalg.batched import tensor
from mogp.linalg.devices import HOST
from mogp.posteriors.base import Posterior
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


class LongState(NamedTuple):
    """The sums of the last pass."""

    sums: RowSums
    node_sums: NodeSums | None
    noise_scale: NoiseScale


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
        H = tf.matmul(self._Y, weights.weighted_means())
        precision = reduction.residual_precision(weights.noise_scale, self._patterns, self._groups)
        return reduction.sites_of(weights, self._features, H, self._rows, tensor(precision)).unpadded(num_nodes)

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


class LongFit(BatchedSolver):
    def __init__(self, table: LongTable, snapshot: Snapshot) -> None:
        self._table, self.snapshot, self._noise = table, snapshot, np.exp(snapshot.log_node_noise)
        self._order = np.argsort(table.groups, kind="stable")

    def _batch(self, X: np.ndarray, Y: np.ndarray) -> _Batch:
        return _Batch(self.snapshot, X, Y[:, self._order], self._table.groups[self._order])

    def _solve(self, sums: RowSums, noise_scale: NoiseScale, refines: bool = True) -> Regressions:
        bases = Bases(*reduction.eigenbases(sums.grams), np.bincount(self._table.groups).tolist())
        tolerance = _NOISE_SETTLED * float(tf.reduce_sum(sums.outputs.counts))
        outputs = sums.outputs._replace(targets=bases.rotated(sums.outputs.targets))
        return Regressions(bases, outputs, noise_scale, tolerance if refines else None)

    def first_state(self) -> LongState:
        """The sample's sums, scaled up to the table."""
        batch, snapshot, node_sums = self._batch(*self._table.sample), self.snapshot, None
        sums, factor = batch.sums(snapshot.moments), self._table.num_rows / len(self._table.sample[0])
        noise_scale = snapshot.noise_scale.reordered(self._order)
        if batch.node_features:
            sites = batch.sites(self._solve(sums, noise_scale), snapshot.num_latents)
            node_sums = scaled(NodeSums.of(batch.node_features, *integrate_noise(sites, self._noise)[1:]), factor)
        sums = scaled(sums, factor)
        return LongState(sums, node_sums, self._solve(sums, noise_scale).noise_scale)

    def _stream(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Reads ahead while the last batch is worked on."""
        shapes = tuple(tf.TensorSpec([None, part.shape[1]], tf.float64) for part in self._table.sample)
        with tf.device(HOST):
            dataset = tf.data.Dataset.from_generator(self._table.batches, output_signature=shapes)
            return dataset.prefetch(2).as_numpy_iterator()

    def sweep(self, state: LongState, enough: float = 0.0) -> tuple[LongState, float]:
        """ELBO = Σ_i L_i - Σ_n E KL(q(f̂_n | f_n) ‖ p(f̂_n | f_n)) - KL(q(u) ‖ p(u))."""
        weights, values = self._solve(state.sums, state.noise_scale, refines=False), None
        sums, node_sums = scaled(state.sums, 0.0), state.node_sums and scaled(state.node_sums, 0.0)
        done, divergence = 0, 0.0
        for X, Y in self._stream():
            batch, moments, done = self._batch(X, Y), Moments.of_nothing(len(X)), done + len(X)
            left = 1 - done / self._table.num_rows  # for which the last pass stands in
            # Nodes first, then weights: stepping both at once would undo the same error twice.
            if batch.node_features:
                sites = batch.sites(weights, self.snapshot.num_latents)
                noisy, clean, constant = integrate_noise(sites, self._noise)
                node_sums = plus(node_sums, NodeSums.of(batch.node_features, clean, constant))
                values = plus(node_sums, state.node_sums, left).solved()
                without_noise = node_moments(batch.node_features, values.mean, values.covariances)[0]
                moments = noisy.moments(without_noise)
                divergence += float(sites.expectation(moments) - clean.expectation(without_noise) - constant)
            sums = plus(sums, batch.sums(moments))
            weights = self._solve(plus(sums, state.sums, left), weights.noise_scale)
        elbo = weights.fit.objective.sum() - divergence - (values.divergence if values else 0.0)
        return LongState(sums, node_sums, weights.noise_scale), elbo

    def posterior(self, state: LongState, finished: bool) -> NetworkPosterior:
        factors = self._solve(state.sums, state.noise_scale, refines=False).factors().columns(np.argsort(self._order))
        nodes = nodes_without_rows(self.snapshot, state.node_sums.solved() if state.node_sums else None)
        return NetworkPosterior(WeightPosterior.of(self.snapshot.weights, factors), nodes, factors.noise)


def streamed_factor(posterior: Posterior, X: np.ndarray, Y: np.ndarray) -> float:
    """The factor on the variances that errors at some of the stream's rows ask for, when they are predicted as new.

    They need not be held out: a few thousand coefficients cannot follow any one of 100,000 rows.
    """
    mean, variance = posterior.chunked_marginals(X, True)
    squares, cells = np.square(Y - mean), np.count_nonzero(~np.isnan(Y), 1)
    return variance_factor(Losses(cells, np.nansum(squares, 1), np.nansum(squares / variance, 1), 0.0 * cells), False)
