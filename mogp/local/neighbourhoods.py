"""The sites that a prediction is conditioned on: the nearest in each metric, and ever fewer of those further off.

Nearby queries share one neighbourhood, and so one factorisation. It belongs to the cell of a fixed lattice that they
fall in, so no prediction depends on which others are made with it. Cells are larger where sites are sparse.
"""

from functools import cached_property
from typing import Self

import numpy as np
import tensorflow as tf

from mogp.linalg import ops
from mogp.linalg.ops import Array
from mogp.linalg.tracing import stored
from mogp.local.chunked import ChunkedArray
from mogp.local.scales import Scales
from mogp.local.vecchia import tree_of

_NEAREST = 220  # sites in each metric, when divided by one more than the number of metrics
_FURTHER, _THINNING = 16, 6  # sites from each level, which has a sixth of the sites of the last
_MOST_LEVELS = 4
_CELL_DIAGONAL = 2.8  # at most, in distances from a query's few closest sites to the last of its nearest
_CLOSEST = 8
_SPLIT = 4.0  # of each side of a cell that is too large for a query
_OFFSETS = np.sqrt([2, 3, 5, 7, 11, 13, 17, 19]) % 1 / 50  # of a cell's centre, so that gridded sites make no ties


class Forest:
    """Search trees on one piece of the sites, for each metric and level."""

    def __init__(self, scales: Scales, sites: np.ndarray) -> None:
        self.sites, self._scales = sites, scales

    @cached_property
    def trees(self) -> list[list]:
        features = self._scales.features(self.sites)
        levels = [features[:: _THINNING**level] for level in range(_MOST_LEVELS)]
        return [[tree_of(level @ metric.T) for level in levels] for metric in self._scales.search_metrics]


class Neighbourhoods:
    """The sites [N, D] are in random order within each piece. Queries are arrays, or traced tensors."""

    def __init__(self, scales: Scales, sites: ChunkedArray, earlier: Self | None = None) -> None:
        """The trees of an `earlier` one serve the pieces that it has too."""
        self._scales, self._sites = scales, sites
        self._num_nearest = max(_NEAREST // (1 + len(scales.search_metrics)), 4 * _CLOSEST)
        built = {id(forest.sites): forest for forest in earlier._forests} if earlier else {}
        self._forests: list[Forest] = [built.get(id(piece)) or Forest(scales, piece) for piece in sites.pieces]

    def _nearest(self, features: Array, scale: int, level: int, count: int) -> tuple[Array, Array]:
        """Distances and sites [N, count], nearest first."""
        points, stride = features @ self._scales.search_metrics[scale].T, _THINNING**level
        trees, starts = [forest.trees[scale][level] for forest in self._forests], self._sites.starts[:-1]
        count = min(count, sum(tree.n for tree in trees))
        if not ops.on_host(points):
            candidates = stored(np.concatenate([tree.data for tree in trees]), points)
            numbers = np.concatenate(
                [start + stride * np.arange(tree.n) for start, tree in zip(starts, trees, strict=True)]
            )
            found = tf.math.top_k(-tf.reduce_sum(tf.math.squared_difference(points[:, None], candidates), -1), count)
            return tf.sqrt(-found.values), tf.gather(stored(numbers, points), found.indices)
        found = [tree.query(points, np.arange(count) + 1) for tree in trees]
        distances, places = map(np.hstack, zip(*found, strict=True))
        sites = np.repeat(starts, count) + stride * places
        if len(trees) == 1:
            return distances, sites
        order = np.argsort(distances, 1, kind="stable")[:, :count]
        return np.take_along_axis(distances, order, 1), np.take_along_axis(sites, order, 1)

    def closest(self, X: np.ndarray) -> np.ndarray:
        """[N]: each query's nearest site."""
        return self._nearest(self._scales.features(X), 0, 0, 1)[1][:, 0]

    def centres(self, X: Array) -> Array:
        """Of the cell that each query [N, D] is in."""
        radii, rates = self._radii(X), self._scales.rates()
        # Beside a dense cluster, a centre that moved far would lose the query's own neighbours for the cluster's.
        margins = ops.maximum(radii[..., -1:] - radii[..., :_CLOSEST][..., -1:], 0.25 * radii[..., -1:])
        reach = ops.maximum(margins * (_CELL_DIAGONAL / np.sqrt(rates.shape[1]) / rates), 1e-9 * self._scales.spread)
        widths = 2.0 ** ops.floor(ops.log(ops.least(reach, 1)) / np.log(2))
        # Where sites thin out, as in a corner, the centre can have so many more that it loses the query's nearest.
        centres = self._on_lattice(X, widths)
        moves = (self._scales.features(X) - self._scales.features(centres))[:, None, None]
        moved = ops.sqrt(ops.total(ops.total(moves * self._scales.search_metrics, -1) ** 2, -1))
        is_lost = ops.least(self._radii(centres)[..., -1] - moved - radii[..., 0], 1) < 0
        return self._on_lattice(X, widths / _SPLIT ** ops.cast(is_lost, np.float64)[:, None])

    def _radii(self, X: Array) -> Array:
        """[N, metrics, sites]: the distances of the nearest."""
        features, count = self._scales.features(X), len(self._scales.search_metrics)
        return ops.stack([self._nearest(features, k, 0, self._num_nearest)[0] for k in range(count)], 1)

    def _on_lattice(self, X: Array, widths: Array) -> Array:
        # The lattice is shifted, since a query on a cell's edge has no gradient.
        offsets = np.resize(_OFFSETS, len(self._scales.centre))
        return self._scales.centre + (ops.floor((X - self._scales.centre) / widths - offsets) + 0.5 + offsets) * widths

    def around(self, centres: Array) -> Array:
        """[N, C] sites, with repeats, by rank in their metric and level: first every one's nearest."""
        features, found, ranks = self._scales.features(centres), [], []
        for scale, level in np.ndindex(len(self._scales.search_metrics), _MOST_LEVELS):
            found.append(self._nearest(features, scale, level, _FURTHER if level else self._num_nearest)[1])
            ranks.append((0.5 + np.arange(found[-1].shape[1])) * _THINNING**level)
        return ops.gather(ops.concat(found, 1), np.argsort(np.concatenate(ranks), kind="stable"), 1)
