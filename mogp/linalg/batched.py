"""Dense factorisations, batched over leading axes."""

from collections.abc import Callable
from itertools import product

import numpy as np
import tensorflow as tf
from scipy.linalg import lapack

from mogp.linalg import dense, ops
from mogp.linalg.ops import Array

_TINY, _SMALL = 8, 40  # rows. Between them, TensorFlow's loop over a batch is the quickest,
_FEW = 32  # unless the batch has no more matrices than this
_SINGULAR = 1e-14  # the share of a variance below which what other variables leave of it is rounding error


def tensor(values: object) -> tf.Tensor:
    return tf.convert_to_tensor(values, tf.float64)


@ops.host_work()
def _by_lapack(A: np.ndarray, finish: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """`finish` of each Cholesky factor, and log|A|. LAPACK works on triangles, in under half TensorFlow's time."""
    results, log_determinants = np.empty(A.shape), np.full(A.shape[:-2], np.nan)
    for index in product(*map(range, A.shape[:-2])):
        try:
            factor = dense.cholesky(A[index], 0.0)
        except np.linalg.LinAlgError:
            results[index] = np.nan
        else:
            log_determinants[index], results[index] = dense.log_determinant(factor), finish(factor)
    return results, log_determinants[()]


def whitened(A: Array, B: Array) -> tuple[Array, Array]:
    """L⁻¹ B and the diagonal of L, for each matrix A = L Lᵀ of a batch."""
    if ops.on_host(A, B):
        factors = [dense.cholesky(matrix, 0.0) for matrix in A]
        solved = [lapack.dtrtrs(L, right, lower=True)[0] for L, right in zip(factors, B, strict=True)]
        return np.array(solved), np.array([L.diagonal() for L in factors])
    L = tf.linalg.cholesky(A)
    return tf.linalg.triangular_solve(L, B), tf.linalg.diag_part(L)


def solve(A: Array, B: Array) -> Array:
    """A⁻¹ B, for a batch of small positive definite matrices."""
    return np.linalg.solve(A, B) if ops.on_host(A, B) else tf.linalg.cholesky_solve(tf.linalg.cholesky(A), B)


def log_determinant(A: Array) -> Array:
    return np.linalg.slogdet(A)[1] if ops.on_host(A) else tf.linalg.logdet(A)


def inverse_root(A: Array) -> tuple[Array, Array]:
    """L⁻¹ and log|A| for A = L Lᵀ, so that A⁻¹ = L⁻ᵀ L⁻¹. Both are NaN where A is not positive definite."""
    if ops.on_host(A):
        return _by_lapack(A, lambda factor: lapack.dtrtri(factor, lower=True, overwrite_c=True)[0])
    L = tf.linalg.cholesky(A)
    log_determinant = 2.0 * tf.reduce_sum(tf.math.log(tf.linalg.diag_part(L)), -1)
    # Left to broadcast one identity, a GPU would make a copy of it for each matrix, one after another.
    return tf.linalg.triangular_solve(L, tf.linalg.diag(tf.ones_like(tf.linalg.diag_part(L)))), log_determinant


@ops.host_work()
def _by_elimination(A: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`inverse` of many tiny matrices [N, Q, Q] at once, by sweeping out one pivot after another."""
    swept, log_determinants = A.transpose(1, 2, 0).copy(), np.zeros(len(A))
    for k in range(len(swept)):
        pivot = swept[k, k].copy()
        row = swept[k] / pivot
        swept -= swept[:, k, None] * row
        swept[k] = swept[:, k] = row
        swept[k, k] = -1 / pivot
        log_determinants += np.log(pivot)
    return np.subtract(0.0 * log_determinants, swept).transpose(2, 0, 1).copy(), log_determinants


def inverse(A: Array) -> tuple[Array, Array]:
    """A⁻¹ and log|A| of a positive definite matrix."""
    if ops.on_host(A) and A.ndim == 3 and A.shape[-1] <= _TINY:
        return _by_elimination(A)
    if ops.on_host(A) and (A.shape[-1] > _SMALL or A.size <= _FEW * A.shape[-1] ** 2):
        return _by_lapack(A, lambda factor: dense.mirrored(dense.lower_inverse(factor)).T)
    root, log_determinant = inverse_root(tensor(A))
    return ops.like(tf.matmul(root, root, transpose_a=True), A), ops.like(log_determinant, A)


def _by_lapack_on_cpu(decompose: Callable[[Array], tuple[Array, Array]], A: Array) -> tuple[Array, Array]:
    """Even for a tensor, if its value is at hand there. No gradient passes through it."""
    if ops.on_host(A) or not ops.is_in_host_memory(A):
        return decompose(A)
    first, second = decompose(np.asarray(A))
    return tensor(first), tensor(second)


def quick_inverse(A: Array) -> tuple[Array, Array]:
    """`inverse`, for a caller that needs no gradient."""
    return _by_lapack_on_cpu(inverse, A)


def eigh(A: Array) -> tuple[Array, Array]:
    """Eigenvalues and eigenvectors. On failure they are NaN, from which a line search can back off."""
    try:
        with ops.host_work():
            return _by_lapack_on_cpu(lambda B: np.linalg.eigh(B) if ops.on_host(B) else tf.linalg.eigh(B), A)
    except (np.linalg.LinAlgError, tf.errors.InvalidArgumentError):
        return ops.diagonal(A) * np.nan, A * np.nan


def row_roots(A: Array) -> Array:
    """B [N, Q, Q] with Bᵀ B = A, which may be singular: Cholesky's steps, each on all the matrices at once.

    Where rounding has left A indefinite, no entry may take more than is left of its column's variance.
    """
    rows, least = [], _SINGULAR * ops.diagonal(A)
    for k in range(A.shape[-1]):
        variances = ops.diagonal(A)
        deviations = ops.sqrt(variances * ops.cast(variances > least[:, k:], np.float64))
        row = ops.clip(ops.ratio(A[:, 0], deviations[:, :1]), -deviations, deviations)
        rows.append(ops.pad(row, [k]))
        A = A[:, 1:, 1:] - row[:, 1:, None] * row[:, None, 1:]
    return ops.stack(rows, 1) if rows else A


def symmetric_inverse_root(A: Array, least: float) -> Array:
    """A^(-1/2) [N, K, K], where no eigenvalue is below `least`, by the coupled Newton-Schulz iteration.

    It needs only products, where a GPU would find the eigenvectors of one matrix after another.
    """
    sizes, identity = ops.sqrt(ops.total(ops.dot(A, A, -1), -1))[:, None, None], np.eye(A.shape[-1], dtype=ops.dtype(A))
    root, inverse = A / sizes + np.finfo(identity.dtype).eps * identity, identity
    # Each step multiplies a small eigenvalue by 2.25, and the last few square its distance from one.
    for _ in range(int(np.log(ops.largest(sizes) / least) / np.log(2.25)) + 5):
        step = 1.5 * identity - 0.5 * (inverse @ root)
        root, inverse = root @ step, step @ inverse
    return (inverse + ops.transpose(inverse)) * (0.5 / ops.sqrt(sizes))


def conjugate_gradients(
    multiply: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    b: Array,
    tolerance: float | np.ndarray = 1e-3,
    max_steps: int = 200,
) -> Array:
    """For each row of b, x with A x ≈ b, to within about `tolerance` of the maximum of 2 bᵀx - xᵀA x.

    A number holds for the sum over the rows. An array [..., 1] holds for each, whatever the others are.
    Every iterate has xᵀA x = bᵀx. TensorFlow's own solver traces a loop at each call, which takes longer than this.
    """

    def dot(left: Array, right: Array) -> Array:
        return ops.dot(left, right, -1)[..., None]

    def are_unsolved(size: Array) -> Array:
        return ops.cast((size if np.ndim(tolerance) else ops.total(size)) > tolerance, ops.dtype(size))

    def step(x: Array, residual: Array, direction: Array, size: Array) -> tuple[Array, ...]:
        image = multiply(direction)
        length = ops.ratio(size, dot(direction, image)) * are_unsolved(size)
        residual = residual - length * image
        preconditioned = precondition(residual)
        left = dot(residual, preconditioned)
        return x + length * direction, residual, preconditioned + ops.ratio(left, size) * direction, left

    def is_unsolved(*now: Array) -> Array:
        return ops.total(are_unsolved(now[-1])) > 0

    first = precondition(b)
    now: tuple[Array, ...] = 0.0 * b, b, first, dot(b, first)
    if not (tf.executing_eagerly() or ops.on_host(b)):  # arrays are solved at once, also while a graph is traced
        return tf.while_loop(is_unsolved, step, now, maximum_iterations=max_steps)[0]
    for _ in range(max_steps):
        if not is_unsolved(*now):
            break
        now = step(*now)
    return now[0]


@ops.host_work()
def greedy_pivots(K: Array, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """Pivoted Cholesky of K [N, N], until no diagonal entry has more than `tolerance` left unexplained.

    Returns the pivots in order of choice, and the mean variance left unexplained after each.
    """
    favour = 1 - 1e-10 * np.arange(K.shape[0])  # ties go to the earlier row, and not by rounding
    matrix = np.asarray(K) * np.outer(favour, favour)
    trace = matrix.trace()
    factor, pivots, rank, _ = lapack.dpstrf(matrix.T, tol=tolerance, lower=True, overwrite_a=True)
    rank = max(rank, 1)
    explained = np.cumsum(np.square(np.tril(factor[:, :rank])).sum(0))
    return pivots[:rank] - 1, (trace - explained) / len(matrix)
