"""The priors that a user has put on a kernel's parameters."""

from collections.abc import Callable

import tensorflow as tf
from gpflow.base import PriorOn

from mogp.kernels.formulas.coordinates import Slot


def trace_priors(slots: list[Slot], size: int, on_coordinates: bool) -> Callable[[tf.Tensor], tuple]:
    """A map from a position to the log density and its gradient. Untraced, it is slower than a small evidence."""

    def density(slot: Slot, position: tf.Tensor) -> tf.Tensor:
        parameter, (raw, by_coordinates) = slot.parameter, slot.raw_tensor(position)
        by_raw = parameter.transform.forward_log_det_jacobian(raw, raw.shape.rank)
        if parameter.prior_on == PriorOn.CONSTRAINED:
            of_value = tf.reduce_sum(parameter.prior.log_prob(parameter.transform.forward(raw)))
        else:
            of_value = tf.reduce_sum(parameter.prior.log_prob(raw)) - by_raw
        return of_value + by_raw + by_coordinates if on_coordinates else of_value

    @tf.function(input_signature=[tf.TensorSpec([size], tf.float64)], autograph=False)
    def evaluate(position: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        total = tf.add_n([density(slot, position) for slot in slots])
        return total, tf.gradients(total, position, unconnected_gradients="zero")[0]

    return evaluate.get_concrete_function()
