"""The fitted arrays of a graph that is traced from code written for arrays and tensors alike."""

import numpy as np
import tensorflow as tf
from tensorflow.python.ops.resource_variable_ops import ResourceVariable

from mogp.linalg.ops import Array

VARIABLES = "mogp_arrays"  # the graph's collection of them, which whoever keeps the graph must keep too
MOST_BYTES = 8 * 2**30
_LARGEST_CONSTANT = 4096  # values; a graph holds 2 GB at most, but variables take far longer to save


class GraphSizeError(ValueError):
    """A graph's arrays would pass the limit."""


def stored(values: np.ndarray, beside: Array) -> Array:
    """A fitted array, to be used together with `beside`. In a graph, a large one becomes a variable."""
    if (
        isinstance(beside, np.ndarray)
        or tf.is_tensor(values)
        or values.size <= _LARGEST_CONSTANT
        or tf.executing_eagerly()
    ):
        return values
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
