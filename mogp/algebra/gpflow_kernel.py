"""Any GPflow kernel, as the immutable `Kernel` that inference works with."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Self

import gpflow
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from mogp.algebra.kernel import Pullback
from mogp.algebra.linalg import tensor
from mogp.algebra.stationary import centre_and_spread

_CHECKED_ROWS = 50
_SHIFT_INVARIANT = (gpflow.kernels.Stationary, gpflow.kernels.Periodic)
_COMBINATIONS = {gpflow.kernels.Sum: tf.add, gpflow.kernels.Product: tf.multiply}


def _is_softplus(transform: Any) -> bool:
    """GPflow's positive transform. It is linear above 1, so steps must be taken in its logarithm instead."""
    return isinstance(transform, tfp.bijectors.Softplus) or any(map(_is_softplus, getattr(transform, "bijectors", ())))


@dataclass(frozen=True)
class GPflowKernel:
    kernel: gpflow.kernels.Kernel  # a private copy, never changed
    centre: np.ndarray  # [D]
    spread: np.ndarray  # [D]
    stiffness = 6.0

    @classmethod
    def for_inputs(cls, X: np.ndarray, kernel: Any, setting: str) -> Self:
        if not isinstance(kernel, gpflow.kernels.Kernel) or isinstance(kernel, gpflow.kernels.MultioutputKernel):
            raise ValueError(
                f"{setting} is a {type(kernel).__name__}. Give a single-output GPflow kernel, such as "
                "gpflow.kernels.Matern32(), or None."
            )
        if any(parameter.dtype != tf.float64 for parameter in kernel.parameters):
            raise ValueError(f"{setting} is not float64. Build it with GPflow's default float type, float64.")
        wrapped = cls(gpflow.utilities.deepcopy(kernel), *centre_and_spread(X))
        try:
            K = wrapped.matrix(X[:_CHECKED_ROWS])[0].numpy()
            wrapped.stretched(1.0)  # GPflow broadcasts a single input over any number of lengthscales
        except Exception as error:  # GPflow, its shape checker and TensorFlow each raise their own
            raise ValueError(
                f"{setting} cannot be evaluated on inputs with {X.shape[1]} columns. "
                "Check its lengthscales and active_dims."
            ) from error
        if not np.isfinite(K).all() or np.linalg.eigvalsh(K)[0] < -1e-6 * np.trace(K):
            raise ValueError(f"{setting} is not finite and positive definite on X. Check its formula and parameters.")
        for path, own in gpflow.utilities.parameter_dict(kernel).items():
            if own.prior is not None and own.prior.dtype != tf.float64:
                raise ValueError(f"The prior on {setting}{path} is not float64. Build it from np.float64 values.")
        return wrapped

    @cached_property
    def _variables(self) -> list[tuple[tf.Variable, bool]]:
        return [(own.unconstrained_variable, _is_softplus(own.transform)) for own in self.kernel.trainable_parameters]

    @cached_property
    def parameters(self) -> np.ndarray:
        return _flatten([tf.math.log(tf.nn.softplus(raw)) if logged else raw for raw, logged in self._variables])

    def _copy(self) -> Self:
        return replace(self, kernel=gpflow.utilities.deepcopy(self.kernel))

    def at(self, parameters: np.ndarray) -> Self:
        moved, start = self._copy(), 0
        for raw, logged in moved._variables:
            values = tensor(parameters[start : start + raw.shape.num_elements()].reshape(raw.shape))
            raw.assign(tfp.math.softplus_inverse(tf.exp(values)) if logged else values)
            start += raw.shape.num_elements()
        return moved

    def stretched(self, spreads: float) -> Self:
        moved = self._copy()
        parts = (moved.kernel, *moved.kernel.submodules)
        # Periodic's base measures distance in periods, whatever the inputs' spread.
        bases = [part.base_kernel for part in parts if isinstance(part, gpflow.kernels.Periodic)]
        for part in parts:
            if isinstance(part, gpflow.kernels.Stationary) and part.lengthscales.trainable and part not in bases:
                spread = self.spread[part.active_dims]
                target = spreads * np.sqrt(len(spread)) * np.where(spread > 0, spread, 1.0)
                target = target if part.ard else target.mean()
                transform = part.lengthscales.transform
                if transform is None or np.isfinite(transform.inverse(tensor(target))).all():
                    part.lengthscales.assign(target)
        return moved

    def _taped(self, compute: Callable[[], tf.Tensor]) -> tuple[tf.Tensor, Pullback]:
        raws = [raw for raw, _ in self._variables]
        with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            tape.watch(raws)
            result = compute()

        def pullback(gradient: tf.Tensor) -> np.ndarray:
            slopes = tape.gradient(result, raws, gradient, unconnected_gradients="zero") if raws else []
            return _flatten(
                [
                    slope * tf.nn.softplus(raw) / tf.sigmoid(raw) if logged else slope
                    for slope, (raw, logged) in zip(slopes, self._variables, strict=True)
                ]
            )

        return result, pullback

    def _evaluate(self, kernel: gpflow.kernels.Kernel, A: np.ndarray, B: np.ndarray | None, full: bool) -> tf.Tensor:
        """GPflow's distances lose all precision far from the origin, so centre wherever that changes nothing else."""
        if type(kernel) in _COMBINATIONS:
            return reduce(_COMBINATIONS[type(kernel)], [self._evaluate(part, A, B, full) for part in kernel.kernels])
        shift = self.centre if isinstance(kernel, _SHIFT_INVARIANT) else 0.0
        return kernel(tensor(A - shift), None if B is None else tensor(B - shift), full_cov=full)

    def matrix(self, A: np.ndarray, B: np.ndarray | None = None) -> tuple[tf.Tensor, Pullback]:
        return self._taped(lambda: self._evaluate(self.kernel, A, B, True))

    def diagonal(self, A: np.ndarray) -> tuple[tf.Tensor, Pullback]:
        return self._taped(lambda: self._evaluate(self.kernel, A, None, False))

    def log_prior(self) -> tuple[float, np.ndarray]:
        with_priors = [own for own in self.kernel.trainable_parameters if own.prior is not None]
        if not with_priors:
            return 0.0, np.zeros_like(self.parameters)
        value, pullback = self._taped(lambda: tf.add_n([own.log_prior_density() for own in with_priors]))
        return float(value), pullback(tensor(1.0))

    def hyperparameters(self) -> dict[str, np.ndarray]:
        return {path.lstrip("."): own.numpy() for path, own in gpflow.utilities.parameter_dict(self.kernel).items()}

    @property
    def name(self) -> str:
        return type(self.kernel).__name__

    def to_gpflow(self, variance: float) -> gpflow.kernels.Kernel:
        with gpflow.config.as_context(gpflow.config.Config(float=np.float64)):
            return gpflow.utilities.deepcopy(self.kernel) * gpflow.kernels.Constant(variance)


def _flatten(parts: list[tf.Tensor]) -> np.ndarray:
    return np.concatenate([np.zeros(0), *(np.ravel(part.numpy()) for part in parts)])
