"""Products with the block-diagonal feature matrices Φ_n [J, R], held as J blocks of shape [N, M_j]."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mogp.linalg import ops
from mogp.linalg.ops import Array
from mogp.linalg.tracing import times

Blocks = Sequence[Array]


def split_like(A: Array, blocks: Blocks, axis: int = -1) -> list[Array]:
    return ops.split(A, [block.shape[-1] for block in blocks], axis)


def columns(a: Array) -> list[Array]:
    """Each [N, 1]."""
    return ops.split(a, [1] * a.shape[1], 1)


def _membership(blocks: Blocks) -> np.ndarray:
    """[J, R], one where a feature is in a block. Products with it spread and sum faster than gathers do."""
    return np.repeat(np.eye(len(blocks)), [block.shape[-1] for block in blocks], 1)


def scale(blocks: Blocks, a: Array) -> list[Array]:
    """The blocks of Φ_nᵀ a_n, for a [N, J]."""
    return [block * column for block, column in zip(blocks, columns(a), strict=True)]


def contract(blocks: Blocks, others: Blocks) -> Array:
    """Φ_n b_n [N, J], for b [N, R] given in blocks."""
    return ops.stack([ops.dot(block, other, 1) for block, other in zip(blocks, others, strict=True)], 1)


def apply(blocks: Blocks, V: Array) -> list[Array]:
    """Φ_n v for each row v of V [P, R]: J arrays [N, P]."""
    parts = zip(blocks, split_like(V, blocks), strict=True)
    return [ops.matmul(block, part, transpose_b=True) for block, part in parts]


def products(blocks: Blocks, fitted: Sequence[np.ndarray]) -> Array:
    """Each block times its matrix [M_j, K], stacked [N, J, K]."""
    if not ops.on_host(blocks[0]):
        return ops.stack(list(map(times, blocks, fitted)), 1)
    result = np.empty((len(blocks[0]), len(blocks), fitted[0].shape[1]), fitted[0].dtype)
    for j, (block, right) in enumerate(zip(blocks, fitted, strict=True)):
        (np.matmul if block.shape[1] > 1 else np.multiply)(block, right, out=result[:, j])
    return result


def gather_back(blocks: Blocks, a: Array) -> Array:
    """Σ_n Φ_nᵀ a_n [1, R], for a [N, J]."""
    parts = zip(columns(a), blocks, strict=True)
    return ops.concat([ops.matmul(column, block, transpose_a=True) for column, block in parts], 1)


def gram(blocks: Blocks, S: Array, dtype: Any = np.float64) -> Array:
    """Σ_n Φ_nᵀ S_n Φ_n [R, R], for symmetric S [N, J, J], from its upper half. Costs N R² / 2.

    It and `project` take leading batch axes too. They multiply in `dtype`, and return double precision.
    """
    blocks, S = [ops.cast(block, dtype) for block in blocks], ops.cast(S, dtype)
    flat, membership = ops.concat(blocks, -1), _membership(blocks)
    rows, first = [], 0
    for j, (block, row) in enumerate(zip(blocks, ops.unstack(S, -2), strict=True)):
        spread = membership[:, first:] * np.where(np.arange(len(blocks)) == j, 0.5, 1.0)[:, None]
        upper = ops.matmul(block, flat[..., first:] * ops.matmul(row, spread.astype(dtype)), transpose_a=True)
        rows.append(ops.pad(upper, [first]))
        first += block.shape[-1]
    half = ops.cast(ops.concat(rows, -2), np.float64)
    return half + ops.transpose(half)


def project(blocks: Blocks, G: Array, S: Array | None = None, dtype: Any = np.float64) -> tuple[Array, list[Array]]:
    """Φ_n G Φ_nᵀ [N, J, J], for symmetric G [R, R].

    Given S [N, J, J], also the gradient of ½ Σ_n tr(S_n Φ_n G Φ_nᵀ) by each block, which shares its products.
    """
    blocks = [ops.cast(block, dtype) for block in blocks]
    flat = ops.concat(blocks, -1)
    membership = ops.like(_membership(blocks).astype(dtype), flat)
    weights = [] if S is None else ops.unstack(ops.cast(S, dtype), -2)
    rows, gradient = [], 0.0
    for j, part in enumerate(split_like(ops.cast(G, dtype), blocks, -2)):
        product = ops.matmul(blocks[j], part)
        rows.append(ops.matmul(product * flat, membership, transpose_b=True))
        if weights:
            gradient += product * ops.matmul(weights[j], membership)
    gradients = split_like(ops.cast(gradient, np.float64), blocks) if weights else []
    return ops.cast(ops.stack(rows, -2), np.float64), gradients
