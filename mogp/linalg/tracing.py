"""Fitted arrays in code that is written for arrays and tensors alike: on a device, or in a traced graph."""

import weakref

import numpy as np
import tensorflow as tf
from tensorflow.python.ops.resource_variable_ops import ResourceVariable

from mogp.linalg import ops
from mogp.linalg.devices import placement
from mogp.linalg.ops import Array

VARIABLES = "mogp_arrays"  # the graph's collection of them, which whoever keeps the graph must keep too
MOST_BYTES = 8 * 2**30
_LARGEST_CONSTANT = 4096  # values; a graph holds 2 GB at most, but variables take far longer to save
_UPLOADED: dict[tuple[int, str], tf.Tensor] = {}


class GraphSizeError(ValueError):
    """A graph's arrays would pass the limit."""


def _uploaded(values: np.ndarray) -> tf.Tensor:
    """Once for each device, and for as long as the array lasts. A tensor could keep alive the array it was made of."""
    if (key := (id(values), placement().device)) not in _UPLOADED:
        _UPLOADED[key] = tf.convert_to_tensor(values.copy())
        weakref.finalize(values, _UPLOADED.pop, key, None)
    return _UPLOADED[key]


def stored(values: np.ndarray, beside: Array) -> Array:
    """A fitted array, which never changes, to be used together with `beside`.

    A large one is kept on the device of a tensor, and becomes a variable in a graph.
    """
    if isinstance(beside, np.ndarray) or tf.is_tensor(values) or values.size <= _LARGEST_CONSTANT:
        return values
    if tf.executing_eagerly():
        return _uploaded(values)
    variables = beside.graph.get_collection_ref(VARIABLES)
    if 8 * (values.size + sum(variable.shape.num_elements() for variable in variables)) > MOST_BYTES:
        raise GraphSizeError(
            f"The graph would take more than {MOST_BYTES / 2**30:g} GiB, which is the limit. For a sampled model, "
            "give a smaller num_draws; otherwise use save and mogp.load."
        )
    with tf.init_scope():  # tf.Variable itself would make tf.function trace again, and refuse to make it twice
        variables.append(ResourceVariable(values, trainable=False))
    return tf.convert_to_tensor(variables[-1])


def times(A: Array, fitted: np.ndarray) -> Array:
    """A @ fitted"""
    return A @ stored(fitted, A)


def bulk_times(A: Array, fitted: np.ndarray) -> Array:
    """The same for a large product in single precision, which TensorFlow's oneDNN does in up to half BLAS's time."""
    return ops.like(tf.raw_ops.BatchMatMulV2(x=A, y=_uploaded(fitted)), A)
