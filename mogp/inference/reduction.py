"""The weights' sums, as pure functions of tensors.

A and b add over rows, and G and H over outputs. So one table, chunks of it, a stream of rows and the shards of several
workers are all fitted by these same functions. `rows` lists the rows that a pattern of gaps has seen; None means all.
"""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np
import tensorflow as tf

from mogp.algebra import blocks
from mogp.algebra.linalg import add_diagonal, eigh, tensor
from mogp.algebra.prior import FeatureValues
from mogp.inference.levels import LevelFit, Levels
from mogp.inference.messages import Moments, Sites

Rows = np.ndarray | None
T = TypeVar("T")


def seen_rows(pattern: np.ndarray) -> Rows:
    return None if pattern.all() else np.flatnonzero(pattern)


def _at(rows: Rows, values: tf.Tensor) -> tf.Tensor:
    return values if rows is None else tf.gather(values, rows)


def design(features: FeatureValues, nodes: Moments) -> tf.Tensor:
    """Φ_nᵀ μ_n [N, R], so that b = Yᵀ design."""
    return tf.concat(blocks.scale(features.blocks, nodes.mean), 1)


def left_out(features: FeatureValues, second: tf.Tensor) -> tf.Tensor:
    """ρ_n · diag E_n [N]: the variance in each cell that the features miss."""
    return tf.reduce_sum(features.residual * tf.linalg.diag_part(second), 1)


def gram(features: FeatureValues, second: tf.Tensor, rows: Rows = None) -> tf.Tensor:
    """A = Σ_n Φ_nᵀ E_n Φ_n [R, R]."""
    return blocks.gram([_at(rows, block) for block in features.blocks], _at(rows, second))


def eigenbases(grams: Iterable[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """λ [G, R] and U of each A."""
    values, vectors = zip(*map(eigh, grams), strict=True)
    return tf.nn.relu(tf.stack(values)), list(vectors)


def by_group(values: tf.Tensor, sizes: list[int], bases: Sequence[tf.Tensor], back: bool = False) -> tf.Tensor:
    """Each output's row of `values` [P, R], turned into its group's eigenbasis or back."""
    parts = zip(tf.split(values, sizes), bases, strict=True)
    return tf.concat([tf.matmul(part, U, transpose_b=back) for part, U in parts], 0)


def column(values: np.ndarray | tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    return tf.cast(tensor(values), like.dtype)[:, None]


def coefficients(rotated: tf.Tensor, fit: LevelFit) -> tuple[tf.Tensor, tf.Tensor]:
    """E v and d [P, R] in the eigenbasis, from b in that basis."""
    variances = fit.shrinkage * column(fit.levels.scale, rotated)
    return variances * rotated * column(1 / fit.levels.noise, rotated), variances


def second_moment(means: tf.Tensor, variances: tf.Tensor, precisions: tf.Tensor) -> tf.Tensor:
    """G = Σ_i τ_i E v_i v_iᵀ [R, R] in the eigenbasis, for τ [P, 1]."""
    spread = tf.matmul(precisions, variances, transpose_a=True)[0]
    return tf.cast(add_diagonal(tf.matmul(means, means * precisions, transpose_a=True), spread), tf.float64)


def turned_back(G: tf.Tensor, U: tf.Tensor) -> tf.Tensor:
    return tf.matmul(U, tf.matmul(G, U, transpose_b=True))


def projected(
    features: FeatureValues, groups: Iterable[tuple[Rows, tf.Tensor]], second: tf.Tensor | None = None
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """Σ_g Φ_n G_g Φ_nᵀ [N, J, J] over the groups that see each row; and, given E_n, `blocks.project`'s gradient."""
    own, J = features.blocks, len(features.blocks)
    totals = [np.zeros((own[0].shape[0], J, J)), *(np.zeros(block.shape) for block in own if second is not None)]
    for rows, G in groups:
        weights = None if second is None else _at(rows, second)
        projection, gradient = blocks.project([_at(rows, block) for block in own], G, weights)
        for total, part in zip(totals, [projection, *gradient], strict=True):
            total[slice(None) if rows is None else rows] += part.numpy()
    return tensor(totals[0]), [tensor(total) for total in totals[1:]]


def residual_precision(levels: Levels, patterns: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Σ_i τ_i s_i over the outputs observed in each row [N]: what a unit of residual variance costs."""
    return np.einsum("gn,g->n", patterns, np.bincount(groups, levels.scale / levels.noise))


def sites(features: FeatureValues, H: tf.Tensor, projection: tf.Tensor, residual_precision: tf.Tensor) -> Sites:
    """h_n = Φ_n H_nᵀ and P_n = Φ_n G Φ_nᵀ + diag(ρ_n) Σ_i τ_i s_i, for H = Y τ E V [N, R] and that sum [N or 1]."""
    linear = blocks.contract(features.blocks, blocks.split_like(H, features.blocks))
    return Sites(linear, add_diagonal(projection, features.residual * residual_precision[:, None]))


def added(parts: Iterable[T]) -> T:
    """The sum of tuples of tensors, holding only two at a time."""
    remaining = iter(parts)
    total = next(remaining)
    for part in remaining:
        total = tf.nest.map_structure(tf.add, total, part)
    return total
