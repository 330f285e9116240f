"""Any GPflow kernel, as the immutable `Kernel` that inference works with."""

from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, Self

import gpflow
import numpy as np
import tensorflow as tf

from mogp.kernels.formulas.compiler import compile_kernel, count_matrices
from mogp.kernels.formulas.coordinates import Layout, Slot, Values, trace_priors
from mogp.kernels.formulas.leaves import DIAGONAL
from mogp.kernels.formulas.roles import Role, roles
from mogp.kernels.protocol import Pullback
from mogp.kernels.stationary import centre_and_spread
from mogp.linalg import ops
from mogp.linalg.batched import tensor
from mogp.linalg.ops import Array

_CHECKED_ROWS = 50


class _Compiled:
    """What all positions of one kernel share. Its copy of the kernel is scratch space."""

    def __init__(self, kernel: gpflow.kernels.Kernel, centre: np.ndarray, units: np.ndarray | None) -> None:
        self.kernel = gpflow.utilities.deepcopy(kernel)
        self.layout = Layout(self.kernel, units)
        self.formula = compile_kernel(self.kernel, centre, self.layout)
        self.with_priors = [slot for slot in self.layout.slots.values() if slot.parameter.prior is not None]
        self.priors = cache(partial(trace_priors, self.with_priors, self.layout.size))

    @cached_property
    def paths(self) -> dict[str, gpflow.Parameter]:
        return {path.lstrip("."): parameter for path, parameter in gpflow.utilities.parameter_dict(self.kernel).items()}


@dataclass(frozen=True)
class GPflowKernel:
    kernel: gpflow.kernels.Kernel  # a private copy, never changed
    centre: np.ndarray  # [D]
    spread: np.ndarray  # [D]
    units: np.ndarray | None = None  # of the parameters that are not logarithms; None for ones
    position: np.ndarray | None = None  # the parameters; None for those that `kernel` holds
    stiffness = 6.0

    def __reduce__(self) -> tuple:
        return type(self), (self.kernel, self.centre, self.spread, self.units, self.position)

    @classmethod
    def for_inputs(cls, X: np.ndarray, kernel: Any, setting: str) -> Self:
        if not isinstance(kernel, gpflow.kernels.Kernel) or isinstance(kernel, gpflow.kernels.MultioutputKernel):
            raise ValueError(
                f"{setting} is a {type(kernel).__name__}. Give a single-output GPflow kernel, such as "
                "gpflow.kernels.Matern32(), an expression such as 'se + linear', or None."
            )
        if any(parameter.dtype != tf.float64 for parameter in kernel.parameters):
            raise ValueError(f"{setting} is not float64. Build it with GPflow's default float type, float64.")
        try:
            wrapped = cls(gpflow.utilities.deepcopy(kernel), *centre_and_spread(X))._in_units()
            K, pullback = wrapped.matrix(X[:_CHECKED_ROWS])
            pullback(K)
            wrapped.stretched(1.0)  # a single input would broadcast over any number of lengthscales
        except Exception as error:  # GPflow, its shape checker, TensorFlow and NumPy each raise their own
            raise ValueError(
                f"{setting} cannot be evaluated on inputs with {X.shape[1]} columns. "
                "Check its lengthscales, its active_dims, and the number of inputs that it was built for."
            ) from error
        if not np.isfinite(K).all() or np.linalg.eigvalsh(K)[0] < -1e-6 * np.trace(K):
            raise ValueError(f"{setting} is not finite and positive definite on X. Check its formula and parameters.")
        for path, parameter in wrapped._compiled.paths.items():
            if parameter.prior is not None and parameter.prior.dtype != tf.float64:
                raise ValueError(f"The prior on {setting}.{path} is not float64. Build it from np.float64 values.")
        return wrapped

    def _in_units(self) -> Self:
        """With locations and directions measured by the inputs' spread."""
        units = np.ones(len(self.parameters))
        for slot, role in self.roles():
            if slot.is_plain:
                units[slot.span] = np.broadcast_to(role.unit, slot.parameter.shape).ravel()
        return self if (units == 1).all() else replace(self, units=units)

    @cached_property
    def _compiled(self) -> _Compiled:
        return _Compiled(self.kernel, self.centre, self.units)

    @cached_property
    def _values(self) -> Values:
        return Values(self._compiled.layout, self.parameters)

    @property
    def parameters(self) -> np.ndarray:
        return self._compiled.layout.given if self.position is None else self.position

    @property
    def slots(self) -> list[Slot]:
        return list(self._compiled.layout.slots.values())

    @property
    def num_matrices(self) -> int:
        return count_matrices(self.kernel, self.centre)

    def roles(self, level: float = 1.0) -> list[tuple[Slot, Role]]:
        """Of the trainable parameters whose meaning is known, for a function of variance `level`."""
        slots, found = self._compiled.layout.slots, roles(self._compiled.kernel, self.centre, self.spread, level)
        return [(slots[id(role.parameter)], role) for role in found if id(role.parameter) in slots]

    def at(self, parameters: np.ndarray) -> Self:
        moved = replace(self, position=np.array(parameters, float))
        vars(moved)["_compiled"] = self._compiled
        return moved

    def unmoved(self) -> Self:
        """With the parameters that it was given."""
        return self.at(self._compiled.layout.given)

    def stretched(self, spreads: float) -> Self:
        position = self.parameters.copy()
        for slot, role in self.roles():
            if role.power and np.isfinite(moved := slot.coordinates(role.typical * float(spreads) ** role.power)).all():
                position[slot.span] = moved
        return self.at(position)

    def matrix(self, A: Array, B: Any = None) -> tuple[Array, Pullback]:
        values, back = self._compiled.formula(self._values, ops.at_hand(A), B)

        def pullback(gradient: Array) -> np.ndarray:
            total = np.zeros(len(self.parameters))
            back(np.asarray(gradient), total)
            return total

        return ops.like(values, A), pullback

    def diagonal(self, A: Array) -> tuple[Array, Pullback]:
        return self.matrix(A, DIAGONAL)

    def log_prior(self, on_coordinates: bool = False) -> tuple[float, np.ndarray]:
        """The density of the values that have priors, as GPflow takes it, or that of their coordinates."""
        if not self._compiled.with_priors:
            return 0.0, np.zeros_like(self.parameters)
        value, gradient = self._compiled.priors(on_coordinates)(tensor(self.parameters))
        return float(value), gradient.numpy()

    def hyperparameters(self) -> dict[str, np.ndarray]:
        return {path: self._values[parameter] for path, parameter in self._compiled.paths.items()}

    def named_slots(self) -> dict[str, Slot]:
        """Of the trainable parameters."""
        slots, paths = self._compiled.layout.slots, self._compiled.paths
        return {path: slots[id(parameter)] for path, parameter in paths.items() if id(parameter) in slots}

    @property
    def name(self) -> str:
        return type(self.kernel).__name__

    def fitted(self) -> gpflow.kernels.Kernel:
        """A GPflow kernel of the given form, with the present parameters."""
        kernel = gpflow.utilities.deepcopy(self.kernel)
        if self.position is not None:
            for parameter, slot in zip(kernel.trainable_parameters, self.slots, strict=True):
                parameter.unconstrained_variable.assign(slot.raw(self.position)[0])
        return kernel

    def to_gpflow(self, variance: float) -> gpflow.kernels.Kernel:
        with gpflow.config.as_context(gpflow.config.Config(float=np.float64)):
            return self.fitted() * gpflow.kernels.Constant(variance)
