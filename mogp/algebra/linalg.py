"""Dense factorisations, batched over leading axes."""

from collections.abc import Callable
from functools import cache
from threading import Lock

import numpy as np
import tensorflow as tf
from scipy.linalg import lapack
from threadpoolctl import ThreadpoolController

_BLAS_LOCK = Lock()  # the number of threads is the whole process's


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def tensor(values: object) -> tf.Tensor:
    return tf.convert_to_tensor(values, tf.float64)


def add_diagonal(A: tf.Tensor, values: tf.Tensor | float) -> tf.Tensor:
    return tf.linalg.set_diag(A, tf.linalg.diag_part(A) + values)


def inverse_root(A: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """L⁻¹ and log|A| for A = L Lᵀ, so that A⁻¹ = L⁻ᵀ L⁻¹. Both are NaN where A is not positive definite."""
    L = tf.linalg.cholesky(A)
    log_determinant = 2.0 * tf.reduce_sum(tf.math.log(tf.linalg.diag_part(L)), -1)
    return tf.linalg.triangular_solve(L, tensor(np.eye(A.shape[-1]))), log_determinant


def inverse(A: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """A⁻¹ and log|A| of a positive definite matrix."""
    root, log_determinant = inverse_root(A)
    return tf.matmul(root, root, transpose_a=True), log_determinant


def host_inverse(A: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """As `inverse`, by LAPACK, which works on triangles and takes under half the time from a few dozen rows up."""
    matrices = np.array(A)
    log_determinants = np.full(matrices.shape[:-2], np.nan)
    # LAPACK's threads go on spinning after a call, and would take the cores from TensorFlow's next operations.
    with _BLAS_LOCK, _blas().limit(limits=1):
        for index in np.ndindex(log_determinants.shape):
            factor, failed = lapack.dpotrf(matrices[index].T, lower=True, overwrite_a=True)
            if not failed:
                log_determinants[index] = 2.0 * np.log(factor.diagonal()).sum()
            matrices[index] = np.nan if failed else lapack.dpotri(factor, lower=True, overwrite_c=True)[0].T
    upper = tensor(matrices)
    whole = tf.linalg.set_diag(upper + tf.linalg.matrix_transpose(upper), tf.linalg.diag_part(upper))
    return whole, tensor(log_determinants)


def eigh(A: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Eigenvalues and eigenvectors. On failure they are NaN, from which a line search can back off."""
    try:
        return tf.linalg.eigh(A)
    except tf.errors.InvalidArgumentError:
        return tf.linalg.diag_part(A) * np.nan, A * np.nan


def symmetric_root(A: tf.Tensor) -> tf.Tensor:
    """B with B Bᵀ = A, for a positive semi-definite A that may be singular."""
    values, vectors = tf.linalg.eigh(A)
    return vectors * tf.sqrt(tf.nn.relu(values))[..., None, :]


def conjugate_gradients(
    multiply: Callable[[tf.Tensor], tf.Tensor],
    precondition: Callable[[tf.Tensor], tf.Tensor],
    b: tf.Tensor,
    tolerance: float = 1e-3,
    max_steps: int = 200,
) -> tf.Tensor:
    """For each row of b, x with A x ≈ b; together to within about `tolerance` of the maximum of 2 bᵀx - xᵀA x.

    Every iterate has xᵀA x = bᵀx. TensorFlow's own solver traces a loop at each call, which takes longer than this.
    """

    def dot(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(left * right, -1, keepdims=True)

    def step(x: tf.Tensor, residual: tf.Tensor, direction: tf.Tensor, size: tf.Tensor) -> tuple[tf.Tensor, ...]:
        image = multiply(direction)
        length = tf.math.divide_no_nan(size, dot(direction, image))
        residual -= length * image
        preconditioned = precondition(residual)
        left = dot(residual, preconditioned)
        return x + length * direction, residual, preconditioned + tf.math.divide_no_nan(left, size) * direction, left

    first = precondition(b)
    start = tf.zeros_like(b), b, first, dot(b, first)
    return tf.while_loop(lambda *now: tf.reduce_sum(now[-1]) > tolerance, step, start, maximum_iterations=max_steps)[0]


def greedy_pivots(K: tf.Tensor, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """Pivoted Cholesky of K [N, N], until no diagonal entry has more than `tolerance` left unexplained.

    Returns the pivots in order of choice, and the mean variance left unexplained after each.
    """
    matrix = K.numpy()
    trace = matrix.trace()
    factor, pivots, rank, _ = lapack.dpstrf(matrix.T, tol=tolerance, lower=True, overwrite_a=True)
    rank = max(rank, 1)
    explained = np.cumsum(np.square(np.tril(factor[:, :rank])).sum(0))
    return pivots[:rank] - 1, (trace - explained) / len(matrix)
