"""A prior over J functions, each a sum of scaled Gaussian processes, and its features.

The weights of one output and the nodes are both priors of this kind.
"""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import NamedTuple, Protocol, Self

import numpy as np
import tensorflow as tf

from mogp.inducing.basis import Basis, BasisFeatures
from mogp.linalg import ops
from mogp.linalg.backend import TENSORFLOW, Backend
from mogp.linalg.blocks import Blocks
from mogp.linalg.ops import Array


@dataclass(frozen=True)
class Term:
    function: int
    basis: int | None  # None: a constant
    learned: bool = True  # whether its variance is


@dataclass(frozen=True)
class Prior:
    bases: tuple[Basis, ...]
    terms: tuple[Term, ...]  # in order of function
    log_variances: np.ndarray  # one per term

    @property
    def num_functions(self) -> int:
        return self.terms[-1].function + 1

    @property
    def sizes(self) -> list[int]:
        """The number of features of each term."""
        return [1 if term.basis is None else len(self.bases[term.basis].points) for term in self.terms]

    @property
    def parameters(self) -> np.ndarray:
        return np.concatenate([self.log_variances, *(basis.kernel.parameters for basis in self.bases)])

    def at(self, parameters: np.ndarray) -> Self:
        counts = [len(self.terms), *(len(basis.kernel.parameters) for basis in self.bases)]
        log_variances, *rest = np.split(parameters, np.cumsum(counts)[:-1])
        bases = tuple(Basis(basis.kernel.at(part), basis.points) for basis, part in zip(self.bases, rest, strict=True))
        return replace(self, bases=bases, log_variances=log_variances)

    def with_whiteners(self, whiteners: list[np.ndarray | None]) -> Self:
        pairs = zip(self.bases, whiteners, strict=True)
        return replace(self, bases=tuple(replace(basis, pinned_whitener=whitener) for basis, whitener in pairs))

    def log_prior(self) -> tuple[float, np.ndarray]:
        priors = [basis.kernel.log_prior() for basis in self.bases]
        gradient = np.concatenate([np.zeros(len(self.terms)), *(gradient for _, gradient in priors)])
        return sum(value for value, _ in priors), gradient

    def terms_of(self, basis: int) -> list[int]:
        return [t for t, term in enumerate(self.terms) if term.basis == basis]

    def variance(self, X: Array) -> Array:
        """The prior variance of each function [N, J]."""
        return self.sum_terms([basis.kernel.diagonal(X)[0] for basis in self.bases], ops.filled(X[:, 0], 1.0))

    def loadings(self) -> np.ndarray:
        """The variance that each basis, and last the constant, gives each function [B + 1, J]."""
        table = np.zeros((len(self.bases) + 1, self.num_functions))
        for term, log_variance in zip(self.terms, self.log_variances, strict=True):
            table[-1 if term.basis is None else term.basis, term.function] += np.exp(log_variance)
        return table

    def sum_terms(self, per_basis: list[Array], constant: Array) -> Array:
        return ops.matmul(ops.stack([*per_basis, constant], 1), self.loadings())


class FeatureValues(Protocol):
    @property
    def blocks(self) -> list[Array]: ...

    @property
    def residual(self) -> Array: ...


class FixedFeatures(NamedTuple):
    """Features as plain tensors, which a compiled function can take."""

    blocks: list[Array]
    residual: Array

    @classmethod
    def of(cls, features: FeatureValues) -> Self:
        """On the current device."""
        return cls([tf.identity(block) for block in features.blocks], tf.identity(features.residual))


@dataclass(frozen=True)
class Features:
    """A prior at inputs X: function j is blocks[j] times standard normal coefficients, plus a residual."""

    prior: Prior
    X: Array  # an array, or a traced tensor
    backend: Backend = TENSORFLOW  # of all the algebra of an update

    def on(self, backend: Backend) -> Self:
        return self if backend == self.backend else replace(self, backend=backend)

    def at(self, parameters: np.ndarray) -> Self:
        return replace(self, prior=self.prior.at(parameters))

    def _filled(self, value: float) -> Array:
        return self.backend.array(ops.filled(self.X[:, 0], value))

    def release(self) -> None:
        """Frees the arrays [N, R], which are computed again if they are asked for."""
        for name in ("per_basis", "blocks"):
            vars(self).pop(name, None)

    @cached_property
    def per_basis(self) -> list[BasisFeatures]:
        return [basis.features(self.X, self.backend) for basis in self.prior.bases]

    @cached_property
    def blocks(self) -> list[Array]:
        parts: list[list[Array]] = [[] for _ in range(self.prior.num_functions)]
        for term, amplitude in zip(self.prior.terms, np.exp(self.prior.log_variances / 2), strict=True):
            unit = self._filled(1.0)[:, None] if term.basis is None else self.per_basis[term.basis].values
            parts[term.function].append(unit * amplitude)
        return [ops.concat(terms, 1) if len(terms) > 1 else terms[0] for terms in parts]

    @cached_property
    def residual(self) -> Array:
        """The variance ρ [N, J] that the features leave out."""
        return self.prior.sum_terms([basis.residual for basis in self.per_basis], self._filled(0.0))

    def gradient(
        self, by_blocks: Blocks, by_residual: Array, mean_squares: np.ndarray, direct: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The gradient by the prior's parameters, and a guess at the curvature in each.

        `mean_squares` [R] holds the squared posterior means of the coefficients. Twice the gradient by a log
        variance is their sum less the number of coefficients that the data determine (MacKay), and
        curvature is in proportion to that number. `direct` is any gradient that does not pass through the features.
        """
        prior = self.prior
        by_terms: list[Array] = []
        for j, by_block in enumerate(by_blocks):
            sizes = [size for size, term in zip(prior.sizes, prior.terms, strict=True) if term.function == j]
            by_terms += ops.split(by_block, sizes, 1)
        amplitudes, loadings = np.exp(prior.log_variances / 2), prior.loadings()
        residual_slopes = ops.viewed(by_residual)

        starts = np.cumsum([0, *prior.sizes[:-1]])
        by_columns = np.asarray(ops.concat([ops.dot(a, b, 0) for a, b in zip(by_blocks, self.blocks, strict=True)], 0))
        by_variances = 0.5 * np.add.reduceat(by_columns, starts)
        by_kernels = []
        for b, features in enumerate(self.per_basis):
            users, missed = prior.terms_of(b), np.asarray(ops.viewed(features.residual)[None] @ residual_slopes)[0]
            for t in users:
                by_variances[t] += amplitudes[t] ** 2 * missed[prior.terms[t].function]
            by_values = reduce(add, (by_terms[t] * amplitudes[t] for t in users))
            by_kernels.append(features.pullback(by_values, (residual_slopes @ loadings[b, :, None])[:, 0]))

        direct = np.zeros(len(prior.parameters)) if direct is None else direct
        by_variances += direct[: len(by_variances)]
        direct = np.concatenate([np.zeros_like(by_variances), direct[len(by_variances) :]])
        squares = np.add.reduceat(mean_squares, starts)
        determined = np.maximum(squares - 2 * by_variances, 0.0)
        by_variances *= [term.learned for term in prior.terms]
        curvatures = [0.25 * (determined + squares)]
        for b, by_kernel in enumerate(by_kernels):
            total = prior.bases[b].kernel.stiffness * determined[prior.terms_of(b)].sum()
            curvatures.append(np.full(len(by_kernel), total / max(len(by_kernel), 1)))
        gradient = np.concatenate([by_variances, *by_kernels]) + direct + prior.log_prior()[1]
        return gradient, np.concatenate(curvatures) + 0.25
