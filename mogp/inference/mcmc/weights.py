"""The weights given the nodes: a linear regression for each output of each chain, on the design Ψ_n = Φ_nᵀ f̂_n."""

import numpy as np

from mogp.inference.mcmc.cells import Cells, Completed
from mogp.inference.mcmc.features import ChainFeatures
from mogp.inference.shared.noise_scale import NOISE_FLOOR
from mogp.linalg import ops
from mogp.linalg.batched import conjugate_gradients, eigh
from mogp.linalg.ops import Array

_SOLVED = 1e-3  # a bound on the squared error of a draw, in posterior standard deviations
_MOST_ITERATIONS = 40


class Design:
    """Ψ [C, N, R], for nodes [C, N, Q] that get the mean process's 1 put first."""

    def __init__(self, features: ChainFeatures, nodes: np.ndarray) -> None:
        self.features, self.padded = features, ops.pad(nodes, [len(features.membership) - nodes.shape[2]], 1.0)
        self._spread = self.padded @ features.membership
        self.values = features.values * self._spread
        # The variance [C, N, 1] of W f̂ that the features miss. As in the ELBO, it adds to each squared error.
        self.residual = (features.residual * np.square(self.padded)).sum(2, keepdims=True) + NOISE_FLOOR

    def signal(self, coefficients: np.ndarray) -> np.ndarray:
        return np.asarray(ops.matmul(self.values, coefficients, transpose_b=True))

    def eigenbasis(self) -> tuple[Array, Array]:
        """The eigenvalues [C, 1, K] and eigenvectors [C, R, K] of ΨᵀΨ, but for those that too few rows leave zero."""
        values, vectors = eigh(ops.matmul(self.values, self.values, transpose_a=True))
        return ops.maximum(values[:, None, -len(self.padded[0]) :], 0.0), vectors[..., -len(self.padded[0]) :]

    def pullback(self, by_values: Array, by_residual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """To the gradients by the prior's parameters and by the padded nodes."""
        features = self.features
        by_nodes = np.asarray(ops.matmul(by_values * features.values, features.membership, transpose_b=True))
        by_prior = features.pullback(by_values * self._spread, by_residual * np.square(self.padded))
        return by_prior, by_nodes + 2 * by_residual * features.residual * self.padded


class IntegratedWeights:
    """The likelihood of a completed table. With ν = σ² / κ, and b = Uᵀ Ψᵀ y in the eigenbasis, an output adds

        -2 log p = n log σ² + (‖y‖² - Σ d b² / ν) / ν - Σ log(d / s) + (squares + s Σ_n λ_n ρ_n) / σ²,

    where d = 1 / (1 / s + eigenvalues / ν). Costs O(N P R + P R² + N R² + R³) for each chain.
    """

    def __init__(self, design: Design, cells: Cells, table: Completed, noise: np.ndarray, scale: np.ndarray) -> None:
        self._design, self._cells, self._table, self._noise, self._scale = design, cells, table, noise, scale
        eigenvalues, self._vectors = design.eigenbasis()
        self._rotated, self._precision = ops.matmul(design.values, self._vectors), table.precision / noise
        self._ratio = (scale * self._precision)[..., None]
        self._shrinkage = 1.0 / (eigenvalues * self._ratio + 1.0)  # d / s [C, P, K]
        targets = ops.matmul(table.Y, self._rotated, transpose_a=True)
        self._means = self._shrinkage * self._ratio * targets
        self._missed = scale * (ops.transpose(design.residual) @ cells.precisions)[:, 0] / noise
        unexplained = np.einsum("cnp,cnp->cp", table.Y, table.Y) - np.asarray(ops.dot(self._means, targets, 2))
        self._misfit = unexplained * self._precision + table.squares / noise + self._missed
        self._counts = len(cells.Y) + table.counts

    def value(self) -> np.ndarray:
        log_shrinkage = np.asarray(ops.total(ops.log(self._shrinkage), 2))
        return -0.5 * (self._counts * np.log(self._noise) + self._misfit - log_shrinkage).sum(1)

    def gradient(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """By the prior's parameters, by the padded nodes, and by log σ² and log s [C, 2, P]."""
        means, weighted = self._means, self._means * self._precision[..., None]
        spread = ops.matmul(self._ratio, self._shrinkage, transpose_a=True)[:, 0]
        second = ops.add_diagonal(ops.matmul(means, weighted, transpose_a=True), spread)
        by_rotated = ops.matmul(self._table.Y, weighted) - ops.matmul(self._rotated, second)
        by_residual = -0.5 * (self._cells.precisions @ (self._scale / self._noise)[..., None])
        by_design = self._design.pullback(ops.matmul(by_rotated, self._vectors, transpose_b=True), by_residual)
        determined = np.asarray(means.shape[2] - ops.total(self._shrinkage, 2))
        excess = np.asarray(ops.dot(means, means, 2)) / self._scale - determined
        return *by_design, 0.5 * np.stack([self._misfit - self._counts - excess, excess - self._missed], 1)


def draw_weights(
    design: Design, cells: Cells, noise: np.ndarray, scale: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Coefficients [C, P, R] from their conditional.

    Where an output's cells differ in precision, a perturbed regression is solved (Papandreou and Yuille 2010), by
    conjugate gradients from the one in which they do not.
    """
    Psi, (eigenvalues, U), s = design.values, design.eigenbasis(), scale[..., None]
    precisions = ops.transpose(cells.precisions) / noise[..., None]  # [C, P, N]
    variances = 1.0 / (eigenvalues * precisions.mean(2, keepdims=True) + 1.0 / s)
    z = rng.standard_normal((*noise.shape, Psi.shape[2]))
    if cells.are_alike:
        means = variances * ops.matmul(cells.Y.T, ops.matmul(Psi, U)) / noise[..., None]
        change = means + (ops.sqrt(variances) - np.sqrt(s)) * ops.matmul(z, U)
        return np.asarray(ops.matmul(change, U, transpose_b=True)) + np.sqrt(s) * z

    def multiply(v: Array) -> Array:
        return ops.matmul(ops.matmul(v, Psi, transpose_b=True) * precisions, Psi) + v / s

    def precondition(v: Array) -> Array:
        return ops.matmul((variances - s) * ops.matmul(v, U), U, transpose_b=True) + v * s

    perturbed = precisions * cells.Y.T + np.sqrt(precisions) * rng.standard_normal(precisions.shape)
    targets = ops.matmul(perturbed, Psi) + z / np.sqrt(s)
    # In a gap only the prior holds the coefficients, so errors are judged by it and not by the preconditioner.
    drawn = conjugate_gradients(multiply, precondition, targets, _SOLVED * np.min(variances / s), _MOST_ITERATIONS)
    errors = targets - multiply(drawn)
    is_open, drawn = ~(scale * np.asarray(ops.dot(errors, errors, 2)) < _SOLVED), np.array(drawn)
    for c, i in zip(*np.nonzero(is_open), strict=True):  # as with long gaps and little noise
        rows = np.asarray(Psi[c]) * np.sqrt(precisions[c, i, :, None])
        drawn[c, i] = np.linalg.solve(ops.add_diagonal(rows.T @ rows, 1 / scale[c, i]), targets[c, i])
    return drawn
