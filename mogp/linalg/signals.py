"""Operations along the rows of tables [..., N, P], and sparse filters, for arrays and tensors alike."""

from typing import Any, Literal

import numpy as np
import tensorflow as tf
from scipy import fft, sparse
from scipy.ndimage import uniform_filter1d

from mogp.linalg import ops
from mogp.linalg.ops import Array


def rfft(A: Array) -> Array:
    return fft.rfft(A, axis=-2) if ops.on_host(A) else ops.transpose(tf.signal.rfft(ops.transpose(A)))


def irfft(waves: Array, size: int) -> Array:
    """An array `waves` is overwritten."""
    if ops.on_host(waves):
        return fft.irfft(waves, size, axis=-2, overwrite_x=True)
    return ops.transpose(tf.signal.irfft(ops.transpose(waves), [size]))


def causal_phases(log_spectrum: Array, size: int) -> Array:
    """[F, J], of modulus one. With them, the gain spectrum^(-1/2) reads no later row (Kolmogorov's factorisation)."""
    dtype, lags = ops.dtype(log_spectrum), np.arange(size)[:, None]
    cepstrum = irfft(ops.cast(log_spectrum, np.result_type(dtype, np.complex64)), size)
    angles = real_and_imaginary(rfft(cepstrum * (-0.5 * np.sign(lags * (size - 2 * lags))).astype(dtype)))[1]
    return np.cos(angles) + 1j * np.sin(angles) if ops.on_host(angles) else tf.complex(tf.cos(angles), tf.sin(angles))


def conjugate(waves: Array) -> Array:
    return waves.conj() if ops.on_host(waves) else tf.math.conj(waves)


def real_and_imaginary(waves: Array) -> Array:
    """Along a new first axis."""
    return ops.stack([waves.real, waves.imag] if ops.on_host(waves) else [tf.math.real(waves), tf.math.imag(waves)])


def moving_mean(A: Array, window: int, mode: Literal["constant", "wrap", "reflect"]) -> Array:
    """Along the first axis, as `scipy.ndimage.uniform_filter1d`."""
    if ops.on_host(A):
        return uniform_filter1d(A, window, 0, mode=mode)
    padding: Any = "symmetric" if mode == "reflect" else mode
    rows = np.pad(np.arange(1, len(A) + 1), (window // 2 + 1, (window - 1) // 2), padding)  # 0 reads zeros
    sums = tf.cumsum(tf.gather(tf.cast(tf.concat([0 * A[:1], A], 0), tf.float64), rows))
    return tf.cast((sums[window:] - sums[:-window]) / window, A.dtype)


def filter_matrix(weights: Array, columns: np.ndarray, num_columns: int) -> Any:
    """A sparse matrix, whose row n has weights[n] in columns[n]. Those of -1 must have no weight."""
    columns, shape = columns.clip(0), (len(columns), num_columns)
    if ops.on_host(weights):
        starts = np.arange(0, columns.size + 1, columns.shape[1])
        return sparse.csr_array((weights.ravel(), columns.ravel(), starts), shape)
    places = np.column_stack([np.repeat(np.arange(len(columns)), columns.shape[1]), columns.ravel()])
    return tf.SparseTensor(places, tf.reshape(weights, [-1]), shape)


def filtered(matrix: Any, A: Array, transpose: bool = False) -> Array:
    """That matrix, or its transpose, times A [N, K]."""
    if isinstance(matrix, tf.SparseTensor):
        return tf.sparse.sparse_dense_matmul(matrix, A, adjoint_a=transpose)
    return (matrix.T if transpose else matrix) @ A
