"""Positive definite band matrices. LAPACK goes down one row by row; a GPU cannot, so a tensor is halved instead."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from scipy.linalg import cho_solve_banded, cholesky_banded

from mogp.linalg import ops
from mogp.linalg.batched import inverse
from mogp.linalg.ops import Array

_BLOCK = 8  # rows, which must be no fewer than the diagonals below the main one
Solver = tuple[Callable[[Array], Array], float]


def banded_solver(bands: Array) -> Solver:
    """What solves for each row of right-hand sides [S, G], and log|A|, where bands[k, i] = A[i + k, i] or is zero."""
    width, size = bands.shape
    if ops.on_host(bands):
        factor = cholesky_banded(bands, lower=True, check_finite=False)
        log_determinant = 2 * float(np.log(factor[0]).sum())
        return lambda right: cho_solve_banded((factor, True), right.T, check_finite=False).T, log_determinant
    extra = -size % _BLOCK
    rows = tf.reshape(tf.concat([tf.transpose(bands), np.eye(width)[[0] * extra]], 0), [-1, _BLOCK, width])
    # Padded to one more than a panel's width and read again at that width, each row starts at its diagonal entry.
    skewed = tf.reshape(tf.pad(rows, [[0, 0], [0, 0], [0, 2 * _BLOCK + 1 - width]]), [len(rows), -1])
    upper, beside = tf.split(tf.reshape(skewed[:, :-_BLOCK], [-1, _BLOCK, 2 * _BLOCK]), 2, 2)
    solve_blocks, log_determinant = _cyclic_reduction(
        ops.add_diagonal(upper + ops.transpose(upper), -ops.diagonal(upper)), beside
    )

    def solve(right: tf.Tensor) -> tf.Tensor:
        columns = tf.pad(tf.transpose(tf.cast(right, bands.dtype)), [[0, extra], [0, 0]])
        return tf.transpose(
            tf.reshape(solve_blocks(tf.reshape(columns, [len(rows), _BLOCK, -1])), columns.shape)[:size]
        )

    return solve, log_determinant


def _even_and_odd(blocks: tf.Tensor, filling: float = 0.0) -> list[tf.Tensor]:
    """An odd number of blocks is first joined by one that is `filling` times the identity."""
    if len(blocks) % 2:
        blocks = tf.concat([blocks, filling * np.eye(*blocks.shape[1:])[None]], 0)
    return tf.unstack(tf.reshape(blocks, [-1, 2, *blocks.shape[1:]]), axis=1)


def _cyclic_reduction(diagonal: tf.Tensor, beside: tf.Tensor) -> Solver:
    """For a block tridiagonal A, with A[k, k + 1] = beside[k] and the last of those zero.

    Eliminating the odd blocks leaves such a matrix of half the size. That ends when no two blocks are coupled.
    """
    if not tf.reduce_max(tf.abs(beside)) > 0:
        inverses, log_determinants = inverse(diagonal)
        return lambda right: inverses @ right, float(tf.reduce_sum(log_determinants))
    (even, odd), (before, after) = _even_and_odd(diagonal, 1.0), _even_and_odd(beside)
    inverses, log_determinants = inverse(odd)
    up, down = before @ inverses, tf.matmul(after, inverses, transpose_a=True)
    complement = even - tf.matmul(up, before, transpose_b=True) - tf.roll(down @ after, 1, 0)
    solve_even, log_determinant = _cyclic_reduction(complement, -up @ after)

    def solve(right: tf.Tensor) -> tf.Tensor:
        of_even, of_odd = _even_and_odd(right)
        x = solve_even(of_even - up @ of_odd - tf.roll(down @ of_odd, 1, 0))
        pulls = tf.matmul(up, x, transpose_a=True) + tf.matmul(down, tf.roll(x, -1, 0), transpose_a=True)
        return tf.reshape(tf.stack([x, inverses @ of_odd - pulls], 1), [-1, *right.shape[1:]])[: len(right)]

    return solve, log_determinant + float(tf.reduce_sum(log_determinants))
