"""What a kernel implies before any fit: functions drawn from its prior, and its agreement with labels."""

from typing import Any

import numpy as np

from mogp.data.checked_table import read_inputs
from mogp.data.labels import read_labels
from mogp.kernels.builder import as_gpflow
from mogp.kernels.gpflow_kernel import GPflowKernel
from mogp.linalg.dense import check_memory, semidefinite_root
from mogp.support.checks import fits_memory, whole_number


def from_expression(expression: str, X: Any) -> Any:
    """The GPflow kernel that a text such as "se + periodic(period=1) * se" describes, with values that suit X."""
    inputs = read_inputs(X)
    return as_gpflow(expression, inputs.values, names=inputs.names)


def _matrix(kernel: Any, X: Any) -> np.ndarray:
    inputs = read_inputs(X)
    wrapped = GPflowKernel.for_inputs(inputs.values, as_gpflow(kernel, inputs.values, names=inputs.names), "kernel")
    check_memory([len(inputs.values)], wrapped.num_matrices, "Pass fewer rows.")
    return wrapped.matrix(inputs.values)[0]


def sample_prior(kernel: Any, X: Any, num_samples: int = 3, seed: int = 0) -> np.ndarray:
    """[S, N]: functions drawn from the zero-mean Gaussian process with this kernel or expression, at the rows of X."""
    count, rng = whole_number("num_samples", num_samples, 1), np.random.default_rng(whole_number("seed", seed, 0))
    root = semidefinite_root(_matrix(kernel, X))
    fits_memory("The samples", count * len(root), "Draw fewer at a time, with different seeds.")
    return rng.standard_normal((count, root.shape[1])) @ root.T


def alignment(kernel: Any, X: Any, y: Any) -> float:
    """yᵀK y / (N ‖K‖_F), with the two classes of y as ±1: the cosine between K and the ideal kernel y yᵀ."""
    signs = read_labels(y, read_inputs(X))[1]
    return matrix_alignment(_matrix(kernel, X), signs)


def matrix_alignment(K: np.ndarray, signs: np.ndarray) -> float:
    return float(signs @ K @ signs / (len(signs) * np.linalg.norm(K)))
