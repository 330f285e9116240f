"""Simulated data with many outputs, for demonstrations and benchmarks."""

from typing import NamedTuple

import numpy as np

from mogp.support.checks import whole_number

_HALF_WIDTH = 1.7
NODE_LENGTHSCALE = 0.6
_WEIGHT_LENGTHSCALE = 1.2
_WEIGHT_OFFSET_SCALE = 0.8
_WEIGHT_AMPLITUDE = 0.6
_NODE_NOISE = 0.15
_OUTPUT_NOISE = 0.3
_OUTPUTS_PER_BLOCK = 250
_KERNEL_TOLERANCE = 1e-8


class Split(NamedTuple):
    """Training and test data: X [N, D], Y [N, P], X_test [N_test, D] and Y_test [N_test, P]."""

    X: np.ndarray
    Y: np.ndarray
    X_test: np.ndarray
    Y_test: np.ndarray


def simulate(
    num_rows: int = 2000, num_test_rows: int = 500, num_outputs: int = 1000, num_latents: int = 4, seed: int = 0
) -> Split:
    """Draw from a Gaussian process regression network at inputs uniform on [-1.7, 1.7]².

        y(x) = W(x) [f(x) + 0.15 ε] / √Q + σ z,    W_ij(x) = 0.8 c_ij + 0.6 g_ij(x),    σ_i = 0.3 U(0.5, 1.5)

    The Q = `num_latents` nodes f_j and the g_ij are unit Gaussian processes with squared exponential
    kernels of lengthscale 0.6 and 1.2; c, ε and z are standard normal. The inputs and the nodes
    do not depend on `num_outputs`. Time is linear in the size of Y, and W [N, P, Q] is never formed.
    """
    whole_number("num_rows", num_rows, 1)
    whole_number("num_test_rows", num_test_rows, 0)
    whole_number("num_outputs", num_outputs, 1)
    whole_number("num_latents", num_latents, 1)
    rng = np.random.default_rng(seed)
    total_rows = num_rows + num_test_rows
    X = rng.uniform(-_HALF_WIDTH, _HALF_WIDTH, (total_rows, 2))

    node_basis = _squared_exponential_basis(X, NODE_LENGTHSCALE)
    nodes = node_basis @ rng.standard_normal((node_basis.shape[1], num_latents))
    nodes += _NODE_NOISE * rng.standard_normal(nodes.shape)

    # Given the nodes, each output is these features times its own standard normal coefficients.
    offset = np.full(total_rows, _WEIGHT_OFFSET_SCALE)
    weight_basis = np.column_stack([offset, _WEIGHT_AMPLITUDE * _squared_exponential_basis(X, _WEIGHT_LENGTHSCALE)])
    features = (nodes[:, :, None] * weight_basis[:, None, :]).reshape(total_rows, -1) / np.sqrt(num_latents)

    Y = np.empty((total_rows, num_outputs))
    for start in range(0, num_outputs, _OUTPUTS_PER_BLOCK):
        block = Y[:, start : start + _OUTPUTS_PER_BLOCK]
        block[:] = features @ rng.standard_normal((features.shape[1], block.shape[1]))
        block += _OUTPUT_NOISE * rng.uniform(0.5, 1.5, block.shape[1]) * rng.standard_normal(block.shape)
    return Split(X[:num_rows], Y[:num_rows], X[num_rows:], Y[num_rows:])


def _squared_exponential_basis(X: np.ndarray, lengthscale: float) -> np.ndarray:
    """Φ [N, R] with Φ Φᵀ = K to within 1e-8 in every entry, by pivoted Cholesky in O(N R²)."""
    basis = np.empty((0, len(X)))
    unexplained = np.ones(len(X))
    while unexplained.max() > _KERNEL_TOLERANCE:
        pivot = unexplained.argmax()
        covariance = np.exp(-0.5 * np.sum((X - X[pivot]) ** 2, axis=1) / lengthscale**2)
        column = (covariance - basis[:, pivot] @ basis) / np.sqrt(unexplained[pivot])
        basis = np.vstack([basis, column])
        unexplained -= column**2
    return basis.T
