"""The kernels that GPflow lacks. They work in GPflow's models too; `mogp.kernels.formulas` has their fast forms."""

from typing import Any, Self

import gpflow
import numpy as np
import tensorflow as tf
from gpflow import Parameter
from gpflow.utilities import positive
from gpflow.utilities.ops import square_distance

from mogp.data.checked_table import read_inputs
from mogp.support.checks import whole_number

_BELOW_ONE = 1 - 1e-15  # far from the origin, rounding takes a cosine past one


def _matrix(name: str, value: Any, meaning: str) -> np.ndarray:
    values = np.asarray(value, float)
    if values.ndim != 2 or not values.size or not np.isfinite(values).all():
        raise ValueError(f"{name} has shape {values.shape}. Give a finite matrix with {meaning}.")
    return values


class FactorAnalysis(gpflow.kernels.Kernel):
    """k = variance · exp(-½ (x - x')ᵀ M (x - x')), with M = Λ Λᵀ + diag(lengthscales)⁻².

    The columns of Λ = `directions` [D, K] learn the directions in which the function changes fastest.
    """

    def __init__(self, directions: Any, lengthscales: Any = 1.0, variance: Any = 1.0, active_dims: Any = None) -> None:
        super().__init__(active_dims)
        directions = _matrix("directions", directions, "a row for each input and a column for each direction")
        self.directions = Parameter(directions)
        self.lengthscales = Parameter(np.ones(len(directions)) * lengthscales, transform=positive())
        self.variance = Parameter(variance, transform=positive())

    @classmethod
    def of_rank(cls, rank: int, num_inputs: int, **settings: Any) -> Self:
        """With arbitrary directions to start from. Zeros would stay zero."""
        return cls(np.random.default_rng(0).normal(size=(num_inputs, rank)) / np.sqrt(num_inputs), **settings)

    def metric(self) -> np.ndarray:
        """M [D, D]"""
        directions = self.directions.numpy()
        return directions @ directions.T + np.diag(self.lengthscales.numpy() ** -2.0)

    def _features(self, X: Any) -> tf.Tensor:
        return tf.concat([X / self.lengthscales, tf.tensordot(X, self.directions, 1)], -1)

    def K(self, X: Any, X2: Any = None) -> tf.Tensor:
        others = None if X2 is None else self._features(X2)
        return self.variance * tf.exp(-0.5 * square_distance(self._features(X), others))

    def K_diag(self, X: Any) -> tf.Tensor:
        return self.variance * tf.ones_like(X[..., 0])


class NeuralNetwork(gpflow.kernels.Kernel):
    """k = variance · asin(2 x̃ᵀM x̃' / √((1 + 2 x̃ᵀM x̃)(1 + 2 x̃'ᵀM x̃'))), with x̃ = (1, x - origin).

    M = diag(bias_variance, weight_variances). An infinite layer of erf units has this covariance, with variance 2/π.
    """

    def __init__(
        self,
        variance: Any = 1.0,
        weight_variances: Any = 1.0,
        bias_variance: Any = 1.0,
        origin: Any = 0.0,
        active_dims: Any = None,
    ) -> None:
        super().__init__(active_dims)
        self.variance = Parameter(variance, transform=positive())
        self.weight_variances = Parameter(weight_variances, transform=positive())
        self.bias_variance = Parameter(bias_variance, transform=positive())
        self.origin = Parameter(origin, trainable=False)

    def _features(self, X: Any) -> tf.Tensor:
        bias = tf.sqrt(self.bias_variance) * tf.ones_like(X[..., :1])
        scaled = tf.concat([bias, (X - self.origin) * tf.sqrt(self.weight_variances)], -1)
        return scaled / tf.sqrt(0.5 + tf.reduce_sum(tf.square(scaled), -1, keepdims=True))

    def K(self, X: Any, X2: Any = None) -> tf.Tensor:
        features, others = self._features(X), self._features(X if X2 is None else X2)
        return self._of_cosines(tf.tensordot(features, others, [[-1], [-1]]))

    def K_diag(self, X: Any) -> tf.Tensor:
        return self._of_cosines(tf.reduce_sum(tf.square(self._features(X)), -1))

    def _of_cosines(self, cosines: tf.Tensor) -> tf.Tensor:
        return self.variance * tf.asin(tf.clip_by_value(cosines, -_BELOW_ONE, _BELOW_ONE))


class Trend(gpflow.kernels.Linear):
    """GPflow's linear kernel about an `origin`, for inputs such as dates, whose zero is far from the data."""

    def __init__(self, variance: Any = 1.0, origin: Any = 0.0, active_dims: Any = None) -> None:
        super().__init__(variance, active_dims)
        self.origin = Parameter(origin, trainable=False)

    def K(self, X: Any, X2: Any = None) -> tf.Tensor:
        return super().K(X - self.origin, None if X2 is None else X2 - self.origin)

    def K_diag(self, X: Any) -> tf.Tensor:
        return super().K_diag(X - self.origin)


class FunctionalANOVA(gpflow.kernels.Kernel):
    """k = Σ_d variances_d k_d + Σ_{i<j} pair_variances_ij k_i k_j, with a squared exponential k_d on each input.

    Order 1 has no pairs, so its functions are additive. Pairs run (0, 1), (0, 2), ..., as in `numpy.triu_indices`.
    """

    def __init__(
        self,
        num_inputs: int,
        order: int = 2,
        lengthscales: Any = 1.0,
        variances: Any = 1.0,
        pair_variances: Any = 0.1,
        active_dims: Any = None,
    ) -> None:
        super().__init__(active_dims)
        if order not in (1, 2):
            raise ValueError(f"order is {order!r}. Give 1 for single inputs, or 2 for their pairs as well.")
        self.num_inputs, self.order = whole_number("num_inputs", num_inputs, 1), int(order)
        count = len(self.pairs[0])
        self.lengthscales = Parameter(np.ones(num_inputs) * lengthscales, transform=positive())
        self.variances = Parameter(np.ones(num_inputs) * variances, transform=positive())
        self.pair_variances = Parameter(np.ones(count) * pair_variances, transform=positive(), trainable=count > 0)

    @property
    def pairs(self) -> tuple[np.ndarray, ...]:
        """The first and the second input of each entry of `pair_variances`."""
        return np.triu_indices(self.num_inputs if self.order == 2 else 0, 1)

    def K(self, X: Any, X2: Any = None) -> tf.Tensor:
        differences = gpflow.utilities.ops.difference_matrix(X, X2) / self.lengthscales
        single = tf.exp(-0.5 * tf.square(differences))
        paired = tf.multiply(*(tf.gather(single, side, axis=-1) for side in self.pairs))
        return tf.reduce_sum(single * self.variances, -1) + tf.reduce_sum(paired * self.pair_variances, -1)

    def K_diag(self, X: Any) -> tf.Tensor:
        return (tf.reduce_sum(self.variances) + tf.reduce_sum(self.pair_variances)) * tf.ones_like(X[..., 0])


class Warped(gpflow.kernels.Kernel):
    """k(x, x') = base_kernel(u(x), u(x')), where u stretches each input by a learned, increasing function.

    The slope of u_d passes smoothly from `rates[d, h]` to `rates[d, h + 1]` at `knots[d, h]`, and is constant far away.
    """

    def __init__(self, base_kernel: Any, knots: Any, rates: Any = 1.0, active_dims: Any = None) -> None:
        super().__init__(active_dims)
        knots = _matrix("knots", knots, "a row for each input")
        if knots.shape[1] < 2 or (np.diff(knots) <= 0).any():
            raise ValueError("knots must rise along each row, and there must be at least two for each input.")
        self.base_kernel = base_kernel
        self.knots = Parameter(knots, trainable=False)
        self.rates = Parameter(np.ones((len(knots), knots.shape[1] + 1)) * rates, transform=positive())

    @classmethod
    def spanning(cls, base_kernel: Any, X: Any, num_knots: int = 5) -> Self:
        """With knots at even steps over the range of each column of X, which is read as a model reads it."""
        X = read_inputs(X).values
        extent = np.where(np.ptp(X, axis=0) > 0, np.ptp(X, axis=0), 1.0)
        return cls(base_kernel, X.min(0)[:, None] + np.outer(extent, np.linspace(0, 1, num_knots + 2)[1:-1]))

    def warp(self, X: Any) -> tf.Tensor:
        """u(X) [..., D]"""
        knots, X = tf.convert_to_tensor(self.knots), tf.convert_to_tensor(X, self.knots.dtype)
        width = (knots[:, -1:] - knots[:, :1]) / (4 * (knots.shape[1] - 1))
        ramps = width * tf.nn.softplus((X[..., None] - knots) / width)
        bends = tf.reduce_sum(ramps * (self.rates[:, 1:] - self.rates[:, :-1]), -1)
        return knots[:, 0] + self.rates[:, 0] * (X - knots[:, 0]) + bends

    def K(self, X: Any, X2: Any = None) -> tf.Tensor:
        return self.base_kernel(self.warp(X), None if X2 is None else self.warp(X2))

    def K_diag(self, X: Any) -> tf.Tensor:
        return self.base_kernel(self.warp(X), full_cov=False)
