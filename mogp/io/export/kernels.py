"""Fitted kernels as functions that can be traced."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gpflow
import numpy as np
import tensorflow as tf
from gpflow import kernels
from gpflow.utilities.ops import square_distance
from scipy.special import expit

from mogp.inference.dense.processes import Scaled
from mogp.kernels import library
from mogp.kernels.convolved import Convolved
from mogp.kernels.gpflow_kernel import GPflowKernel
from mogp.kernels.matern import DISTANCE_FACTORS
from mogp.kernels.stationary import Stationary, profile
from mogp.kernels.two_scale import TwoScale


class GraphKernel(NamedTuple):
    matrix: Callable[[tf.Tensor, np.ndarray], tf.Tensor]  # between new rows and fixed points
    diagonal: Callable[[tf.Tensor], Any]  # [N], or one number


class _Centred(kernels.Kernel):
    """Distances lose all precision far from the origin, as dates are."""

    def __init__(self, kernel: Any, centre: np.ndarray) -> None:
        super().__init__()
        self.kernel, self.centre = kernel, centre

    def K(self, X: Any, X2: Any = None) -> tf.Tensor:
        return self.kernel(X - self.centre, None if X2 is None else X2 - self.centre)

    def K_diag(self, X: Any) -> tf.Tensor:
        return self.kernel(X - self.centre, full_cov=False)


def _centred(kernel: Any, centre: np.ndarray) -> Any:
    """Changes the kernel in place."""
    if isinstance(kernel, kernels.Stationary | kernels.Periodic | library.FactorAnalysis):
        return _Centred(kernel, centre)
    if type(kernel) in (kernels.Sum, kernels.Product, kernels.ChangePoints):
        kernel.kernels = [_centred(part, centre) for part in kernel.kernels]
    elif type(kernel) is library.Warped:
        kernel.base_kernel = _centred(kernel.base_kernel, centre[kernel.active_dims])
    return kernel


def _stationary(kernel: Stationary) -> GraphKernel:
    def matrix(X: tf.Tensor, Z: np.ndarray) -> tf.Tensor:
        scaled = ((own - kernel.centre) / kernel.lengthscales for own in (X, Z))
        return profile(kernel.family, DISTANCE_FACTORS[kernel.family] * square_distance(*scaled))[0]

    return GraphKernel(matrix, lambda X: 1.0)


def _convolved(kernel: Convolved) -> GraphKernel:
    """Each pair of classes has a multiple of a power of the latent's kernel; see `Convolved`."""
    latent, s, centre = graph_kernel(kernel.latent), 1 + 2 * np.exp(2 * kernel.log_widths), kernel.centre
    at_centre = np.column_stack([np.tile(centre, (len(s), 1)), np.arange(len(s))])
    tables = np.stack([np.asarray(kernel.matrix(at_centre)[0]), 2 * s.max() / (s[:, None] + s)])

    def matrix(X: tf.Tensor, Z: np.ndarray) -> tf.Tensor:
        peak, power = tf.unstack(tf.gather(tables[..., Z[:, -1].astype(int)], tf.cast(X[:, -1], tf.int32), axis=1))
        return peak * latent.matrix(*(centre + (own[:, :-1] - centre) / np.sqrt(s.max()) for own in (X, Z))) ** power

    return GraphKernel(matrix, lambda X: 1.0)


def graph_kernel(kernel: Any) -> GraphKernel:
    match kernel:
        case Stationary():
            return _stationary(kernel)
        case Convolved():
            return _convolved(kernel)
        case TwoScale():
            long, short, share = _stationary(kernel.long), _stationary(kernel.short), expit(kernel.log_odds)
            return GraphKernel(lambda X, Z: long.matrix(X, Z) * share + short.matrix(X, Z) * (1 - share), long.diagonal)
        case Scaled():
            unit = graph_kernel(kernel.kernel)
            return GraphKernel(
                lambda X, Z: unit.matrix(X, Z) * kernel.variance + kernel.offset,
                lambda X: unit.diagonal(X) * kernel.variance + kernel.offset,
            )
        case GPflowKernel():
            frozen = _centred(gpflow.utilities.freeze(kernel.fitted()), kernel.centre)
            return GraphKernel(lambda X, Z: frozen(X, tf.constant(Z)), lambda X: frozen(X, full_cov=False))
    raise ValueError(f"A {type(kernel).__name__} kernel cannot be exported. Use save and mogp.load instead.")
