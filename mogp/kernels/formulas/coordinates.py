"""A GPflow kernel's trainable parameters as one vector, in which a step of one is a large step, and their priors."""

from collections.abc import Callable
from functools import cached_property
from threading import Lock
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from gpflow.base import PriorOn
from scipy.special import expit

from mogp.linalg.batched import tensor

_PROBES = np.array([-2.0, 0.5, 7.0])


def _is_softplus(transform: Any) -> bool:
    """GPflow's positive transform. It is linear above 1, so steps must be taken in its logarithm instead."""
    return isinstance(transform, tfp.bijectors.Softplus) or any(map(_is_softplus, getattr(transform, "bijectors", ())))


def _softplus(raw: np.ndarray) -> np.ndarray:
    return np.logaddexp(0.0, raw)


_SCRATCH = Lock()  # all positions of a kernel set the same GPflow variables


class Slot:
    """One parameter's place in the vector: the logarithm of its softplus, or else its raw value over `unit`."""

    def __init__(self, parameter: Any, start: int, units: np.ndarray | None) -> None:
        self.parameter, self.variable = parameter, parameter.unconstrained_variable
        self._shape, self._logged = tuple(self.variable.shape), _is_softplus(parameter.transform)
        self.span = slice(start, start + int(np.prod(self._shape)))
        self._unit = 1.0 if units is None else units[self.span].reshape(self._shape)
        self.given = self._from_raw(self.variable.numpy())
        # The usual transforms are recognised by their values, which spares the calls to TensorFlow Probability.
        self.is_plain = isinstance(parameter.transform, tfp.bijectors.Identity)
        self.is_logarithm, self.floor = False, 0.0
        if self._logged or isinstance(parameter.transform, tfp.bijectors.Exp):
            curve: Callable = _softplus if self._logged else np.exp
            probes = _PROBES.reshape(-1, *[1] * len(self._shape))
            floors = parameter.transform.forward(tensor(probes)).numpy() - curve(probes)
            self.is_logarithm = bool(np.ptp(floors) < 1e-11)
            self.floor = float(floors.flat[0]) if floors.flat[0] > 1e-15 else 0.0

    def _from_raw(self, raw: np.ndarray) -> np.ndarray:
        return np.ravel(np.log(_softplus(raw)) if self._logged else raw / self._unit)

    def raw(self, position: np.ndarray) -> tuple[np.ndarray, Any]:
        """The unconstrained value, and its derivative by the coordinate."""
        coordinates = position[self.span].reshape(self._shape)
        if not self._logged:
            return coordinates * self._unit, self._unit
        value = np.exp(coordinates)
        raw = value + np.log(-np.expm1(-value))
        return raw, value / expit(raw)

    def value(self, position: np.ndarray) -> tuple[np.ndarray, Any]:
        """The constrained value, and its derivative by the coordinate."""
        if self.is_logarithm:
            excess = np.exp(position[self.span].reshape(self._shape))
            return np.asarray(excess + self.floor), excess
        raw, slope = self.raw(position)
        if self.is_plain:
            return np.asarray(raw), slope
        with tf.GradientTape() as tape:
            tape.watch(watched := tensor(raw))
            value = self.parameter.transform.forward(watched)
        return value.numpy(), slope * tape.gradient(value, watched).numpy()

    def raw_tensor(self, position: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """In TensorFlow: the unconstrained value, and the log determinant of its derivative."""
        coordinates = tf.reshape(position[self.span], self._shape)
        if not self._logged:
            return coordinates * self._unit, tensor(np.log(self._unit).sum())
        raw = tfp.math.softplus_inverse(tf.exp(coordinates))
        return raw, tf.reduce_sum(coordinates - tf.math.log_sigmoid(raw))

    def coordinates(self, value: Any) -> np.ndarray:
        """Those that give this value. They are not finite if it is out of bounds."""
        value = np.broadcast_to(value, self._shape)
        with np.errstate(all="ignore"):
            if self.is_logarithm:
                return np.log(value - self.floor).ravel()
            return self._from_raw(value if self.is_plain else self.parameter.transform.inverse(tensor(value)).numpy())


class Layout:
    def __init__(self, kernel: gpflow.kernels.Kernel, units: np.ndarray | None) -> None:
        self.slots: dict[int, Slot] = {}
        self.size, self._fixed = 0, dict[int, np.ndarray]()
        for parameter in kernel.trainable_parameters:
            self.slots[id(parameter)] = slot = Slot(parameter, self.size, units)
            self.size = slot.span.stop
        self.given = np.concatenate([np.zeros(0), *(slot.given for slot in self.slots.values())])

    def fixed(self, parameter: Any) -> np.ndarray:
        if id(parameter) not in self._fixed:
            self._fixed[id(parameter)] = tensor(parameter).numpy()
        return self._fixed[id(parameter)]


class Values:
    """The parameters at one position. Gradients are summed into a vector of its size."""

    def __init__(self, layout: Layout, position: np.ndarray) -> None:
        self.layout, self._position = layout, position

    @cached_property
    def _moved(self) -> dict[int, tuple[np.ndarray, Any]]:
        return {key: slot.value(self._position) for key, slot in self.layout.slots.items()}

    def __getitem__(self, parameter: Any) -> np.ndarray:
        return self._moved[id(parameter)][0] if id(parameter) in self._moved else self.layout.fixed(parameter)

    def add(self, total: np.ndarray, parameter: Any, by_value: Any) -> None:
        """A parameter that is one number for all inputs gets the sum of their gradients."""
        if id(parameter) in self._moved:
            value, slope = self._moved[id(parameter)]
            by_value = np.sum(by_value) if np.size(value) == 1 else by_value
            total[self.layout.slots[id(parameter)].span] += np.ravel(by_value * slope)

    def frozen(self, kernel: Any) -> Any:
        """A copy of a part of the kernel with these parameters as constants, for a graph to call."""
        with _SCRATCH, tf.init_scope():
            for slot in self.layout.slots.values():
                slot.variable.assign(slot.raw(self._position)[0])
            return gpflow.utilities.freeze(kernel)

    def taped(self, slots: list[Slot], compute: Callable[[], tf.Tensor]) -> tuple[np.ndarray, Callable]:
        """For what has no closed form: sets these parameters in GPflow, and differentiates `compute` there."""
        raws, variables = [slot.raw(self._position) for slot in slots], [slot.variable for slot in slots]
        with _SCRATCH, tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            for variable, (raw, _) in zip(variables, raws, strict=True):
                variable.assign(raw)
            tape.watch(variables)
            result = compute()

        def back(gradient: np.ndarray, total: np.ndarray) -> None:
            found = tape.gradient(result, variables, tensor(gradient), unconnected_gradients="zero") if slots else []
            for slot, by_raw, (_, slope) in zip(slots, found, raws, strict=True):
                total[slot.span] += np.ravel(tensor(by_raw).numpy() * slope)

        return result.numpy(), back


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
