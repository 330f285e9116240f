"""Products with the block-diagonal feature matrices Φ_n [J, R], held as J blocks of shape [N, M_j]."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from mogp.algebra.linalg import tensor

Blocks = Sequence[tf.Tensor]


def split_like(A: tf.Tensor, blocks: Blocks, axis: int = -1) -> list[tf.Tensor]:
    return tf.split(A, [block.shape[-1] for block in blocks], axis)


def _membership(blocks: Blocks) -> tf.Tensor:
    """[J, R], one where a feature is in a block. Products with it spread and sum faster than gathers do."""
    return tensor(np.repeat(np.eye(len(blocks)), [block.shape[-1] for block in blocks], 1))


def scale(blocks: Blocks, a: tf.Tensor) -> list[tf.Tensor]:
    """The blocks of Φ_nᵀ a_n, for a [N, J]."""
    return [block * column for block, column in zip(blocks, tf.split(a, len(blocks), 1), strict=True)]


def contract(blocks: Blocks, others: Blocks) -> tf.Tensor:
    """Φ_n b_n [N, J], for b [N, R] given in blocks."""
    return tf.stack([tf.reduce_sum(block * other, 1) for block, other in zip(blocks, others, strict=True)], 1)


def apply(blocks: Blocks, V: tf.Tensor) -> list[tf.Tensor]:
    """Φ_n v for each row v of V [P, R]: J arrays [N, P]."""
    return [tf.matmul(block, part, transpose_b=True) for block, part in zip(blocks, split_like(V, blocks), strict=True)]


def gather_back(blocks: Blocks, a: tf.Tensor) -> tf.Tensor:
    """Σ_n Φ_nᵀ a_n [1, R], for a [N, J]."""
    parts = zip(tf.split(a, len(blocks), 1), blocks, strict=True)
    return tf.concat([tf.matmul(column, block, transpose_a=True) for column, block in parts], 1)


def gram(blocks: Blocks, S: tf.Tensor) -> tf.Tensor:
    """Σ_n Φ_nᵀ S_n Φ_n [R, R], for symmetric S [N, J, J]. Costs N R². It and `project` take leading batch axes too."""
    flat, membership = tf.concat(blocks, -1), _membership(blocks)
    rows = zip(blocks, tf.unstack(S, axis=-2), strict=True)
    return tf.concat([tf.matmul(block, flat * tf.matmul(row, membership), transpose_a=True) for block, row in rows], -2)


def project(blocks: Blocks, G: tf.Tensor, S: tf.Tensor | None = None) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """Φ_n G Φ_nᵀ [N, J, J], for symmetric G [R, R].

    Given S [N, J, J], also the gradient of ½ Σ_n tr(S_n Φ_n G Φ_nᵀ) by each block, which shares its products.
    """
    flat, membership = tf.concat(blocks, -1), _membership(blocks)
    weights = [] if S is None else tf.unstack(S, axis=-2)
    rows, gradient = [], 0.0
    for j, part in enumerate(split_like(G, blocks, -2)):
        product = tf.matmul(blocks[j], part)
        rows.append(tf.matmul(product * flat, membership, transpose_b=True))
        if weights:
            gradient += product * tf.matmul(weights[j], membership)
    return tf.stack(rows, -2), split_like(gradient, blocks) if weights else []
