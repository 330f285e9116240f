"""The weights' half of a sweep when too many outputs have gaps of their own to factorise each pattern."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import tensorflow as tf
from scipy.cluster.vq import vq
from scipy.special import chdtri

from mogp.inducing.prior import Features
from mogp.inference.plan import FACTOR_VALUES
from mogp.inference.shared.observations import Observations
from mogp.inference.sparse import reduction
from mogp.inference.sparse.levels import Levels
from mogp.inference.sparse.messages import Sites
from mogp.inference.sparse.regressions import Bases
from mogp.inference.sparse.weights import WeightUpdate
from mogp.kernels.stationary import centre_and_spread
from mogp.linalg import blocks
from mogp.linalg.batched import add_diagonal, conjugate_gradients, tensor
from mogp.posteriors.factors import Factors
from mogp.posteriors.moments import Moments
from mogp.posteriors.predictive import chunks

_SOLVED = 1e-5  # nats per cell
_MOST_STEPS = 50
_NEIGHBOURHOOD = 25  # rows
_SMALL_NEIGHBOURHOOD = 8
_BY_CHANCE = 1e-4  # the share of outputs with random gaps that seem to clump
_MOST_NEIGHBOURHOODS = 200
_LONG_GAP = 0.2  # an output is seen this much less often in some neighbourhood than overall
_FEWEST_EXPECTED = 12  # cells in a neighbourhood; with fewer, chance looks like a gap


def weight_update(
    data: Observations, features: Features, nodes: Moments, levels: Levels, tolerance: float | None
) -> WeightUpdate:
    if not data.is_scattered:
        return WeightUpdate(data, features, nodes, levels, tolerance)
    features = replace(features, on_host=False) if features.on_host else features  # its work is on arrays as large as Y
    return PooledWeightUpdate(data, features, nodes, levels, tolerance)


def _seen_nearby(data: Observations, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Each output's cells [K, P] in neighbourhoods of about so many rows, and the rows that each has [K]."""
    X, spread = data.X, centre_and_spread(data.X)[1]
    points = (X - X.mean(0)) / np.where(spread > 0, spread, 1.0)
    count = int(np.clip(len(X) // rows, 1, _MOST_NEIGHBOURHOODS))
    owners = vq(points, points[np.random.default_rng(0).permutation(len(X))[:count]])[0]
    return tf.math.unsorted_segment_sum(data.mask, owners, count).numpy(), np.bincount(owners, minlength=count)


def _clumping(data: Observations) -> np.ndarray:
    """[P]: Pearson's χ² of each output's cells against the pooled pattern, over the most that chance would give."""
    seen, sizes = _seen_nearby(data, _SMALL_NEIGHBOURHOOD)
    expected = np.outer(seen.sum(1) / data.num_cells, data.counts.numpy())
    variances = expected * (1 - expected / np.maximum(sizes, 1)[:, None])
    return (np.square(seen - expected) / np.maximum(variances, 1.0)).sum(0) / chdtri(len(sizes), _BY_CHANCE)


def long_gaps(data: Observations) -> np.ndarray:
    """The positions of the outputs that are all but unseen in some region, or whose gaps clump; the worst first."""
    seen, sizes = _seen_nearby(data, _NEIGHBOURHOOD)
    expected, clumping = np.outer(sizes, data.counts.numpy() / len(data.X)), _clumping(data)
    missed = np.where((expected >= _FEWEST_EXPECTED) & (seen < _LONG_GAP * expected), expected - seen, 0.0).sum(0)
    badness = missed + np.where(clumping > 1, clumping, 0.0)
    return np.argsort(-badness, kind="stable")[: np.count_nonzero(badness)]


class PooledWeightUpdate(WeightUpdate):
    """All outputs share one eigenbasis. In variances, cell (n, i) counts as seen with the weight r_n c_i.

    The means are solved exactly, by conjugate gradients. Around them the problem is that of a complete table of working
    responses r_n c_i ŷ + (y - ŷ), with the second term in the observed cells only. Costs O(N P R) for each step.
    """

    def _problem(self, levels: Levels) -> tuple[Bases, tf.Tensor, tf.Tensor]:
        data, mask = self.data, self.data.mask
        coverage, density = data.counts.numpy() / len(data.X), np.einsum("gn,g->n", data.patterns, data.sizes)
        self._density = tensor(density / density.mean())[:, None]
        self._weighted_second = self._second * self._density[:, None]
        gram = reduction.grams(self.features, self._weighted_second)
        bases = Bases(*reduction.eigenbases(gram), [len(coverage)], coverage)
        design = self._design @ bases.eigenvectors[0]

        # The steps only correct for the difference from the pooled pattern, so single precision is ample.
        pooled = tf.matmul(self._density, tensor(coverage[None]))
        quick, difference = tf.cast(design, tf.float32), mask - tf.cast(pooled, tf.float32)
        precisions = tensor(1 / levels.noise[:, None])
        diagonal = bases.own_eigenvalues() * precisions + 1 / levels.scale[:, None]

        def multiply(V: tf.Tensor) -> tf.Tensor:
            cells = tf.matmul(quick, tf.cast(V, tf.float32), transpose_b=True) * difference
            return diagonal * V + precisions * tf.cast(tf.matmul(cells, quick, transpose_a=True), tf.float64)

        targets = precisions * tf.matmul(data.Y, design, transpose_a=True)
        means = conjugate_gradients(multiply, lambda V: V / diagonal, targets, _SOLVED * data.num_cells, _MOST_STEPS)
        fitted = tf.matmul(design, means, transpose_b=True)
        errors = data.Y - fitted * tf.cast(mask, tf.float64)
        responses = pooled * fitted + errors
        return bases, responses, tf.reduce_sum(errors * data.Y + fitted * responses, 0)

    def _project(self, seconds: Iterator[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
        return blocks.project(self.features.blocks, next(seconds), self._weighted_second)

    @cached_property
    def sites(self) -> Sites:  # type: ignore[override]
        """The weights' means reach the nodes through each row's own cells, since gaps may hide just what tells them."""
        own, root = self.features.blocks, self.levels.noise**-0.5
        quick, means = [tf.cast(block, tf.float32) for block in own], tf.cast(self.means * root[:, None], tf.float32)
        parts = []
        for rows in chunks(len(self.data.X), len(own) * len(root)):
            mask = self.data.mask[rows]
            W = tf.stack([w * mask for w in blocks.apply([block[rows] for block in quick], means)], 1)
            Y = tf.cast(self.data.Y[rows] * root, tf.float32)
            parts.append((tf.linalg.matvec(W, Y), tf.matmul(W, W, transpose_b=True)))
        linear, precision = (tf.cast(tf.concat(part, 0), tf.float64) for part in zip(*parts, strict=True))
        spread = tf.reduce_sum(self.variances * (self._coverage / self.levels.noise)[:, None], 0)
        G = reduction.turned_back(tf.linalg.diag(spread), self.eigenvectors[0])
        precision += blocks.project(own, G)[0] * self._density[:, None]
        precision = add_diagonal(precision, self.features.residual * self.residual_precision[:, None])
        return Sites(linear, precision).unpadded(self.nodes.mean.shape[1])

    def factors(self, share: float = 1.0) -> Factors:
        """Outputs with long gaps get their own exact covariance, as many as `share` of the memory for that holds."""
        pooled = super().factors()
        own = long_gaps(self.data)[: int(share * FACTOR_VALUES / pooled.eigenvectors.size)]
        if not len(own):
            return pooled
        Y = np.where(self.data.mask.numpy()[:, own], self.data.Y.numpy()[:, own], np.nan)
        data = Observations.group(self.data.X, Y)
        levels = self.levels.columns(own[data.order])
        exact = WeightUpdate(
            data, self.features, self.nodes, levels, levels.pools and _SOLVED * data.num_cells
        ).factors()
        sources = np.arange(len(pooled.means))
        sources[self.data.order[own]] = len(sources) + np.arange(len(own))
        return Factors.joined([pooled, exact], len(sources) + len(own)).columns(sources)
