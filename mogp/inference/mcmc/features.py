"""A prior's inducing features under every chain's hyperparameters, with a leading axis of C chains.

They are those of `inducing.prior.Features`. On a short table, a call for each chain would be nearly all overhead.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mogp.inducing.basis import JITTER, Basis
from mogp.inducing.prior import Prior
from mogp.kernels.stacks import Grams, are_quick
from mogp.linalg import ops
from mogp.linalg.backend import Backend
from mogp.linalg.batched import inverse_root
from mogp.linalg.ops import Array


class ChainFeatures(NamedTuple):
    values: Array  # Φ [C, N, R], of all J functions side by side
    membership: np.ndarray  # [J, R], one where a feature is that function's
    residual: np.ndarray  # the variance ρ [C, N, J] that they leave out
    log_prior: np.ndarray  # [C], of any priors that the user gave the kernels
    # From the gradients by Φ and ρ of a function of Φ Φᵀ and ρ, to that by the parameters [C, K], plus `log_prior`'s.
    pullback: Callable[[Array, np.ndarray], np.ndarray]

    @property
    def blocks(self) -> list[Array]:
        return ops.split(self.values, self.membership.sum(1).astype(int).tolist(), -1)

    def functions(self, coefficients: Array, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        """[C, rows, J], from coefficients [C, 1 or rows, R]."""
        return (np.asarray(self.values)[:, rows] * np.asarray(coefficients)) @ self.membership.T


class _ChainBasis:
    """One basis at parameters [C, K]."""

    def __init__(self, basis: Basis, grams: Grams, X: np.ndarray, parameters: np.ndarray, backend: Backend) -> None:
        matrices, self._pullback = grams(parameters.ravel())
        cross, square = ops.split(backend.array(matrices), [len(X), len(basis.points)], 1)
        jitter = JITTER * ops.diagonal(matrices[:, len(X) :]).mean(1, keepdims=True) + 1e-300
        self._whitener = inverse_root(ops.add_diagonal(square, jitter))[0]
        self.values = ops.matmul(cross, self._whitener, transpose_b=True)
        # The default kernels have unit variance, and no prior but the sampler's.
        kernels = [] if are_quick([basis.kernel]) else list(map(basis.kernel.at, parameters))
        self._diagonals, self._priors = [k.diagonal(X) for k in kernels], [k.log_prior() for k in kernels]
        diagonal = np.array([values for values, _ in self._diagonals]) if kernels else 1.0
        self.residual = np.maximum(diagonal - np.asarray(ops.dot(self.values, self.values, 2)), 0.0)
        self.log_prior = np.array([value for value, _ in self._priors] or 0.0)

    def gradient(self, by_values: Array, by_residual: np.ndarray) -> np.ndarray:
        by_cross = ops.matmul(by_values - self.values * (2.0 * by_residual[..., None]), self._whitener)
        by_square = ops.matmul(self._whitener, ops.matmul(self.values, by_cross, transpose_a=True), transpose_a=True)
        gradient = self._pullback(np.concatenate([by_cross, -0.5 * by_square], 1)).reshape(len(by_residual), -1)
        for chain, ((_, pullback), (_, by_prior)) in enumerate(zip(self._diagonals, self._priors, strict=True)):
            gradient[chain] += pullback(by_residual[chain]) + by_prior
        return gradient


class ChainPrior:
    """Called with parameters [C, K], in the prior's order, it gives the features at X."""

    def __init__(self, prior: Prior, X: np.ndarray, num_chains: int, backend: Backend) -> None:
        self._prior, self._X, self._backend = prior, X, backend
        self._grams = [Grams([b.kernel] * num_chains, np.vstack([X, b.points]), b.points) for b in prior.bases]
        ends = np.cumsum([len(prior.terms), *(len(basis.kernel.parameters) for basis in prior.bases)])
        self._places = [slice(*pair) for pair in pairwise(ends)]
        self._sizes, self._ones = prior.sizes, backend.array(np.ones((num_chains, len(X), 1)))
        self._terms = np.repeat(np.eye(len(prior.terms)), prior.sizes, 1)  # [T, R]
        self._membership = np.eye(prior.num_functions)[:, [term.function for term in prior.terms]] @ self._terms

    def __call__(self, parameters: np.ndarray) -> ChainFeatures:
        prior, variances = self._prior, np.exp(parameters[:, : len(self._terms)])
        bases = [
            _ChainBasis(basis, grams, self._X, parameters[:, place], self._backend)
            for basis, grams, place in zip(prior.bases, self._grams, self._places, strict=True)
        ]
        amplitudes = (np.sqrt(variances) @ self._terms)[:, None]
        values = ops.concat([self._ones if t.basis is None else bases[t.basis].values for t in prior.terms], 2)
        values, residual = values * amplitudes, np.zeros((len(parameters), len(self._X), len(self._membership)))
        varying = [(t, term.function, term.basis) for t, term in enumerate(prior.terms) if term.basis is not None]
        for t, j, b in varying:
            residual[..., j] += variances[:, t, None] * bases[b].residual

        def pullback(by_values: Array, by_residual: np.ndarray) -> np.ndarray:
            by_variances = 0.5 * np.asarray(ops.dot(by_values, values, 1)) @ self._terms.T
            by_terms = ops.split(by_values * amplitudes, self._sizes, 2)
            sums: list[list[Array]] = [[0.0, 0.0] for _ in bases]
            for t, j, b in varying:
                by_basis_residual = variances[:, t, None] * by_residual[..., j]
                by_variances[:, t] += (by_basis_residual * bases[b].residual).sum(1)
                sums[b] = [sums[b][0] + by_terms[t], sums[b][1] + by_basis_residual]
            return np.hstack([by_variances, *(basis.gradient(*by) for basis, by in zip(bases, sums, strict=True))])

        log_prior = sum((basis.log_prior for basis in bases), np.zeros(len(parameters)))
        return ChainFeatures(values, self._membership, residual, log_prior, pullback)
