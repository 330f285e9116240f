"""Large covariance matrices, and the room that they need. LAPACK works on one triangle of an array, and in place."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from scipy.linalg import blas, lapack

from mogp.linalg import ops
from mogp.linalg.ops import Array
from mogp.support.memory import free_memory

MOST_EXACT_ROWS = 40_000  # of one matrix
_NEGLIGIBLE = 1e-60  # added to every entry to keep out subnormal numbers, on which some processors crawl
_WORKING_MATRICES = 4  # besides the kernel's: the factor or inverse, the gradient, and temporaries


def check_memory(sizes: Sequence[int], num_matrices: int, mend: str) -> None:
    """Refuse blocks with these numbers of rows, if working on the largest and keeping each one's factor won't fit."""
    largest = max(sizes)
    needed = 8.0 * ((num_matrices + _WORKING_MATRICES - 1) * largest**2 + sum(size**2 for size in sizes))
    free = free_memory()
    if needed > free or largest > MOST_EXACT_ROWS:
        limit = f"{free / 2**30:,.1f} GiB is free" if needed > free else f"the limit is {MOST_EXACT_ROWS:,} rows"
        raise ValueError(f"Exact algebra on {largest:,} rows needs {needed / 2**30:,.1f} GiB, and {limit}. {mend}")


def cholesky(K: Array, diagonal: float | np.ndarray) -> Array:
    """The lower factor of K + diagonal · I, an array's in Fortran order. Raises LinAlgError if there is none."""
    if ops.on_host(K):
        matrix = np.add(K.T, _NEGLIGIBLE * diagonal, order="F")
        matrix.flat[:: len(matrix) + 1] += diagonal
        factor, failed = lapack.dpotrf(matrix, lower=True, overwrite_a=True)
    else:
        factor, failed = tf.linalg.cholesky(ops.add_diagonal(K, diagonal)), False
    if failed or not np.isfinite(ops.diagonal(factor)).all():
        raise np.linalg.LinAlgError("The covariance is not positive definite.")
    return factor


def solve(factor: Array, B: np.ndarray) -> Array:
    return lapack.dpotrs(factor, B, lower=True)[0] if ops.on_host(factor) else tf.linalg.cholesky_solve(factor, B)


def log_determinant(factor: Array) -> float:
    return 2.0 * float(np.log(ops.diagonal(factor)).sum())


def lower_inverse(factor: Array) -> np.ndarray:
    """The lower triangle of the factored matrix's inverse, in Fortran order. An array is overwritten."""
    if ops.on_host(factor):
        return lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    return tf.linalg.band_part(tf.linalg.cholesky_solve(factor, tf.eye(len(factor), dtype=tf.float64)), 0, -1).numpy().T


def evidence_gradient(precision: np.ndarray, alpha: np.ndarray, count: int) -> np.ndarray:
    """½ (α αᵀ - count · C⁻¹), written over the `lower_inverse` of C: one triangle, with the other's share too."""
    G = blas.dsyrk(1.0, alpha, -count, precision, lower=True, overwrite_c=True)
    np.einsum("ii->i", G)[...] *= 0.5
    return G.T


def mirrored(lower: np.ndarray) -> np.ndarray:
    """The symmetric matrix with this lower triangle, in Fortran order."""
    whole = np.add(lower, lower.T, order="F")
    np.fill_diagonal(whole, lower.diagonal())
    return whole


def semidefinite_root(K: np.ndarray) -> np.ndarray:
    """R [N, rank] with R Rᵀ = K, for a K that may be singular."""
    factor, pivots, rank, _ = lapack.dpstrf(K.T, lower=True)
    return np.tril(factor[:, :rank])[np.argsort(pivots)]
