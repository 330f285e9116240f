"""Array operations for NumPy and TensorFlow alike, so that the algebra is written once for both.

The planner holds small problems "on the host", as NumPy arrays, and large, compiled or distributed ones as tensors.
A result is a tensor if any operand is.
Never write into an operand: `+=` would change an array, though not a tensor.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import scipy.linalg
import scipy.special
import tensorflow as tf

from mogp.support.blas import one_blas_thread

Array = Any  # np.ndarray or tf.Tensor
_HOST_TYPES = np.ndarray, np.generic, float
_LEAST_EXPONENT = -230.0  # keeps products clear of subnormal numbers, on which some processors crawl


@contextmanager
def host_work() -> Iterator[None]:
    """NumPy as TensorFlow has it: a step too far gives NaN in silence, and no idle BLAS thread spins on its cores."""
    with one_blas_thread(), np.errstate(all="ignore"):
        yield


def on_host(*arrays: Array) -> bool:
    for A in arrays:  # noqa: SIM110  (a loop takes half the time of all(), and small problems ask at every step)
        if not isinstance(A, _HOST_TYPES):
            return False
    return True


def like(values: Array, other: Array) -> Array:
    """`values` where `other` is. From a tensor on the CPU, that is a read-only view."""
    return np.asarray(values) if on_host(other) else tf.convert_to_tensor(values)


def is_in_host_memory(A: Array) -> bool:
    """Whether it can be read as an array without a copy."""
    return on_host(A) or not tf.is_tensor(A) or (not tf.is_symbolic_tensor(A) and A.device.endswith("CPU:0"))


def viewed(A: Array) -> Array:
    """As an array if that takes no copy, since small operations are quicker on arrays."""
    return np.asarray(A) if is_in_host_memory(A) else A


def at_hand(A: Array) -> Array:
    """On the host, unless it is being traced and so has no value."""
    return A if isinstance(A, np.ndarray) or tf.is_symbolic_tensor(A) else np.asarray(A)


def filled(A: Array, value: Array) -> Array:
    """An array of this value with the shape of A."""
    return np.full(A.shape, value) if on_host(A) else tf.zeros_like(A) + value


def dtype(A: Array) -> Any:
    return A.dtype.type if on_host(A) else A.dtype.as_numpy_dtype


def cast(A: Array, dtype: Any) -> Array:
    if on_host(A):
        return np.asarray(A, dtype)
    return A if A.dtype == dtype else tf.cast(A, dtype)


def transpose(A: Array) -> Array:
    return A.swapaxes(-1, -2) if on_host(A) else tf.linalg.matrix_transpose(A)


def permute(A: Array, axes: Sequence[int]) -> Array:
    return A.transpose(axes) if on_host(A) else tf.transpose(A, axes)


def reshape(A: Array, shape: Sequence[int]) -> Array:
    return A.reshape(shape) if on_host(A) else tf.reshape(A, shape)


def matmul(A: Array, B: Array, transpose_a: bool = False, transpose_b: bool = False) -> Array:
    if not on_host(A, B):
        return tf.matmul(A, B, transpose_a=transpose_a, transpose_b=transpose_b)
    return (transpose(A) if transpose_a else A) @ (transpose(B) if transpose_b else B)


def matmul_in(dtype: Any, A: Array, B: Array, transpose_a: bool = False, transpose_b: bool = False) -> Array:
    """Multiplied in `dtype`, and returned in double precision. Single precision takes a quarter of the time."""
    return cast(matmul(cast(A, dtype), cast(B, dtype), transpose_a, transpose_b), np.float64)


def thin_matmul(A: Array, B: Array) -> Array:
    """A B for matrices whose inner size may be one, at which NumPy's `@` leaves BLAS."""
    return np.dot(A, B) if on_host(A, B) else tf.matmul(A, B)


def matvec(A: Array, x: Array, transpose_a: bool = False) -> Array:
    if on_host(A, x):
        return np.einsum("...ji,...j->...i" if transpose_a else "...ij,...j->...i", A, x)
    return tf.linalg.matvec(A, x, transpose_a=transpose_a)


def solve_lower(L: np.ndarray, B: Array) -> Array:
    """L⁻¹ B, for a lower triangular L."""
    if on_host(L, B):
        return scipy.linalg.solve_triangular(L, B, lower=True, check_finite=False)
    return tf.linalg.triangular_solve(L, B)


def total(A: Array, axis: int | None = None) -> Array:
    return np.add.reduce(A, axis) if on_host(A) else tf.reduce_sum(A, axis)


def length(A: Array) -> Array:
    return len(A) if on_host(A) else tf.shape(A)[0]


def least(A: Array, axis: int) -> Array:
    return A.min(axis) if on_host(A) else tf.reduce_min(A, axis)


def largest(A: Array) -> float:
    return float(A.max() if on_host(A) else tf.reduce_max(A))


def weighted_sum(weights: np.ndarray, A: Array) -> Array:
    """Over A's first axis."""
    return reshape(
        cast(weights, dtype(A))[None] @ reshape(A, (len(weights), -1)), A.shape[1:] if on_host(A) else tf.shape(A)[1:]
    )


def dot(A: Array, B: Array, axis: int | None = None) -> Array:
    """Σ A ∘ B over one axis, or over all."""
    if not on_host(A, B):
        return tf.reduce_sum(A * B, axis)
    if axis is None:
        return np.vdot(A, B)
    axes = list(range(A.ndim))
    return np.einsum(A, axes, B, axes, [k for k in axes if k != axes[axis]])


def diagonal(A: Array) -> Array:
    return A.diagonal(0, -2, -1) if on_host(A) else tf.linalg.diag_part(A)


def diagonal_matrix(values: Array) -> Array:
    return values[..., None] * np.eye(values.shape[-1]) if on_host(values) else tf.linalg.diag(values)


def add_diagonal(A: Array, values: Array) -> Array:
    if not on_host(A, values):
        return tf.linalg.set_diag(A, tf.linalg.diag_part(A) + values)
    result = A.copy()
    np.einsum("...ii->...i", result)[...] += values
    return result


def with_diagonal(A: Array, values: Array) -> Array:
    """An array A is overwritten."""
    if not on_host(A):
        return tf.linalg.set_diag(A, filled(A[..., 0], values))
    np.einsum("...ii->...i", A)[...] = values
    return A


def concat(parts: Sequence[Array], axis: int) -> Array:
    return np.concatenate(parts, axis) if on_host(*parts) else tf.concat(parts, axis)


def stack(parts: Sequence[Array], axis: int = 0) -> Array:
    return np.stack(parts, axis) if on_host(*parts) else tf.stack(parts, axis)


def split(A: Array, sizes: Sequence[int], axis: int = 0) -> list[Array]:
    if not on_host(A):
        return tf.split(A, sizes, axis)
    before = (slice(None),) * (axis % A.ndim)
    return [A[(*before, slice(*ends))] for ends in pairwise(accumulate(sizes, initial=0))]


def unstack(A: Array, axis: int = 0) -> list[Array]:
    return list(np.moveaxis(A, axis, 0)) if on_host(A) else tf.unstack(A, axis=axis)


def gather(A: Array, indices: Array, axis: int = 0) -> Array:
    return A.take(indices, axis) if on_host(A, indices) else tf.gather(A, indices, axis=axis)


def scattered(A: Array, columns: Array, size: int) -> Array:
    """[S, size]: zeros, with A [S, G] in these columns."""
    if not on_host(A):
        return tf.transpose(tf.scatter_nd(columns[:, None], tf.transpose(A), [size, len(A)]))
    result = np.zeros((len(A), size), A.dtype)
    result[:, columns] = A
    return result


def take_columns(A: Array, columns: slice | np.ndarray) -> Array:
    return A[:, columns] if isinstance(columns, slice) else gather(A, columns % A.shape[1], 1)


def pad(A: Array, before: Sequence[int], value: float = 0.0) -> Array:
    """With `before` more entries at the start of each of the last axes."""
    before = [0] * (len(A.shape) - len(before)) + list(before)
    if not on_host(A):
        return tf.pad(A, [[count, 0] for count in before], constant_values=value)
    result = np.full(np.add(A.shape, before), value, np.result_type(A, np.float32))
    result[tuple(slice(count, None) for count in before)] = A
    return result


def maximum(A: Array, floor: Array) -> Array:
    return np.maximum(A, floor) if on_host(A, floor) else tf.maximum(A, floor)


def _elementwise(of_array: Callable[[Array], Array], of_tensor: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda A: of_array(A) if on_host(A) else of_tensor(A)


sqrt = _elementwise(np.sqrt, tf.sqrt)
log = _elementwise(np.log, tf.math.log)
log1p = _elementwise(np.log1p, tf.math.log1p)
expm1 = _elementwise(np.expm1, tf.math.expm1)
floor = _elementwise(np.floor, tf.floor)
cumulative = _elementwise(np.cumsum, tf.cumsum)
sin = _elementwise(np.sin, tf.sin)
cos = _elementwise(np.cos, tf.cos)
arcsin = _elementwise(np.arcsin, tf.asin)
arcsinh = _elementwise(np.arcsinh, tf.asinh)
ndtr = _elementwise(scipy.special.ndtr, lambda A: 0.5 * tf.math.erfc(A * -(0.5**0.5)))
sigmoid = _elementwise(scipy.special.expit, tf.sigmoid)
softplus = _elementwise(lambda A: np.logaddexp(0.0, A), tf.nn.softplus)


def clip(A: Array, low: Array, high: Array) -> Array:
    return np.clip(A, low, high) if on_host(A) else tf.clip_by_value(A, low, high)


def root_of_square(A: Array, flat_below: float) -> Array:
    """√A, where rounding may have made A negative. An array is overwritten.

    The slope at zero is infinite, so a graph takes the root of a value under `flat_below` to be a constant zero.
    """
    if on_host(A):
        return np.sqrt(np.maximum(A, 0.0, out=A), out=A)
    if tf.is_symbolic_tensor(A):
        return tf.where(flat_below < A, tf.sqrt(tf.maximum(A, flat_below)), tf.zeros((), A.dtype))
    return tf.sqrt(tf.maximum(A, 0.0))


def exp(A: Array, overwrite: bool = False) -> Array:
    if not on_host(A):
        return tf.exp(A)
    result = np.maximum(A, _LEAST_EXPONENT, out=A if overwrite else None)
    return np.exp(result, out=result)


def ratio(A: Array, B: Array) -> Array:
    """A / B, and zero where B is."""
    return np.divide(A, B, out=np.zeros_like(A), where=B != 0) if on_host(A, B) else tf.math.divide_no_nan(A, B)
