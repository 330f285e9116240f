"""Every output's linear regression on the features, solved from its sums in the eigenbasis of its Gram matrix."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mogp.inference.shared.noise_scale import NoiseScale
from mogp.inference.sparse import reduction
from mogp.inference.sparse.collapsed import Spectrum, expected_noise, improve
from mogp.linalg import ops
from mogp.linalg.ops import Array
from mogp.posteriors.factors import Factors


class Bases(NamedTuple):
    """Output i, in group g, has the Gram matrix A_i = c_i U_g diag(λ_g) U_gᵀ. Groups lie side by side."""

    eigenvalues: Array  # [G, R]
    eigenvectors: list[Array]
    sizes: list[int]  # [G]
    coverage: np.ndarray | None = None  # c [P]; None for ones

    @property
    def groups(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def rotated(self, targets: Array) -> Array:
        return reduction.by_group(targets, self.sizes, self.eigenvectors)

    def output_eigenvalues(self) -> Array:
        """[P or 1, R]"""
        values = self.eigenvalues if len(self.sizes) == 1 else ops.gather(self.eigenvalues, self.groups)
        return values if self.coverage is None else values * self.coverage[:, None]


class OutputSums(NamedTuple):
    """Over each output's observed cells."""

    targets: Array  # b [P, R]
    squares: np.ndarray  # ‖y‖² [P]
    residual: np.ndarray  # Σ_n ρ_n · diag E_n [P]
    counts: np.ndarray  # [P]


class Regressions:
    """Cov v_i = U diag(d_i) Uᵀ and E v_i = Cov(v_i) b_i / σ_i².

    The sums' targets must have been rotated into the eigenbasis. The noise and scale are refined there until they gain
    less than `tolerance`; None leaves them as given.
    """

    def __init__(
        self,
        bases: Bases,
        sums: OutputSums,
        noise_scale: NoiseScale,
        tolerance: float | None,
        dtype: Any = np.float64,
        holds_noise: bool = False,
    ) -> None:
        self._dtype = dtype if len(bases.sizes) == 1 else np.float64  # the products of many groups are small
        self.bases, self.eigenvectors, self.tolerance = bases, bases.eigenvectors, tolerance
        self._coverage = 1.0 if bases.coverage is None else bases.coverage
        self._rotated, squares = sums.targets, ops.cast(sums.targets * sums.targets, self._dtype)
        totals, residual, counts = map(np.asarray, sums[1:])
        eigenvalues = ops.cast(bases.output_eigenvalues(), self._dtype)
        self.spectrum = Spectrum(eigenvalues, squares, totals, residual, counts, holds_noise)
        self.fit = improve(self.spectrum, noise_scale, tolerance or 0.0, rounds=0 if tolerance is None else 6)
        self.noise_scale = self.fit.noise_scale

    @cached_property
    def _coefficients(self) -> tuple[Array, Array]:
        return reduction.coefficients(self._rotated, self.fit)

    @property
    def variances(self) -> Array:
        """d [P, R]."""
        return self._coefficients[1]

    @cached_property
    def means(self) -> Array:
        """E v [P, R]."""
        if len(self.eigenvectors) == 1:
            return ops.matmul_in(self._dtype, self._coefficients[0], self.eigenvectors[0], transpose_b=True)
        return reduction.by_group(self._coefficients[0], self.bases.sizes, self.eigenvectors, back=True)

    def weighted_means(self) -> Array:
        """τ E V [P, R], so that H is Y times it."""
        return self.means * (1 / self.noise_scale.noise[:, None])

    def second_moments(self) -> Iterator[Array]:
        """G = Σ_i c_i τ_i E v_i v_iᵀ [R, R] of each group."""
        precisions = ops.like((self._coverage / self.noise_scale.noise)[:, None], self._rotated)
        groups = (ops.split(rows, self.bases.sizes) for rows in (*self._coefficients, precisions))
        parts = zip(self.eigenvectors, *groups, strict=True)
        return (reduction.unrotated(reduction.second_moment(V, d, tau, self._dtype), U) for U, V, d, tau in parts)

    def factors(self, share: float = 1.0) -> Factors:
        """`share` is these outputs' of the memory for eigenbases, which matters only where gaps are pooled."""
        noise_scale, bases = self.noise_scale, self.bases
        ratios, noise = self._coverage * noise_scale.scale / noise_scale.noise, expected_noise(self.spectrum, self.fit)
        spectra = np.asarray(bases.eigenvalues), np.stack(self.eigenvectors)
        return Factors(np.asarray(self.means), bases.groups, ratios, noise_scale.scale, noise, *spectra)

    @property
    def divergence(self) -> float:
        """Σ_i KL(q(v_i) ‖ p(v_i))."""
        log_shrinkage = float(np.log(self.fit.shrinkage).sum(dtype=float))
        return 0.5 * float(
            (self.fit.signal_squares / self.noise_scale.scale - self.fit.determined).sum() - log_shrinkage
        )
