"""Products with the block-diagonal feature matrices Φ_n [J, R], held as J blocks of shape [N, M_j]."""

from collections.abc import Sequence

import tensorflow as tf

Blocks = Sequence[tf.Tensor]


def split_like(A: tf.Tensor, blocks: Blocks, axis: int = -1) -> list[tf.Tensor]:
    return tf.split(A, [block.shape[1] for block in blocks], axis)


def _entries(S: tf.Tensor) -> list[list[tf.Tensor]]:
    """The entries of S [N, J, J] as columns [N, 1]."""
    N, J, _ = S.shape
    columns = tf.split(tf.reshape(S, [N, J * J]), J * J, 1)
    return [columns[j * J : (j + 1) * J] for j in range(J)]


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
    """Σ_n Φ_nᵀ S_n Φ_n [R, R], for symmetric S [N, J, J]. Costs N R²."""
    entries = _entries(S)
    rows: list[list[tf.Tensor]] = []
    for j, block in enumerate(blocks):
        mirrored = [tf.transpose(row[j]) for row in rows]
        upper = [tf.matmul(block, blocks[k] * entries[j][k], transpose_a=True) for k in range(j, len(blocks))]
        rows.append(mirrored + upper)
    return tf.concat([tf.concat(row, 1) for row in rows], 0)


def project(blocks: Blocks, G: tf.Tensor, S: tf.Tensor | None = None) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """Φ_n G Φ_nᵀ [N, J, J], for symmetric G [R, R].

    Given S [N, J, J], also the gradient of ½ Σ_n tr(S_n Φ_n G Φ_nᵀ) by each block, which shares its products.
    """
    J = len(blocks)
    parts = [split_like(row, blocks) for row in split_like(G, blocks, 0)]
    entries = None if S is None else _entries(S)
    projected: dict[tuple[int, int], tf.Tensor] = {}
    gradients = []
    for k in range(J):
        products = [tf.matmul(blocks[j], parts[j][k]) for j in range(k + 1 if entries is None else J)]
        for j in range(k + 1):
            projected[j, k] = projected[k, j] = tf.reduce_sum(products[j] * blocks[k], 1)
        if entries is not None:
            gradients.append(tf.add_n([product * entry for product, entry in zip(products, entries[k], strict=True)]))
    stacked = tf.stack([projected[j, k] for j in range(J) for k in range(J)], 1)
    return tf.reshape(stacked, [-1, J, J]), gradients
