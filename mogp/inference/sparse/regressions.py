"""Every output's linear regression on the features, solved from its sums in the eigenbasis of its Gram matrix.

Output i has noise variance σ_i² and coefficients v_i ~ N(0, s_i I). With v_i integrated out, its share of the ELBO
costs O(R) to evaluate:

    2 L_i = -N_i log 2πσ² - (‖y‖² + s ρ) / σ² + Σ_r [d_r b_r² / σ⁴ + log(d_r / s)],   d_r = 1 / (1/s + λ_r/σ²).
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mogp.inference.shared.noise_scale import NoiseScale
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

    def rotated(self, values: Array, back: bool = False) -> Array:
        """Each output's row of `values` [P, R], into its group's eigenbasis or back."""
        parts = zip(ops.split(values, self.sizes), self.eigenvectors, strict=True)
        rotated = [ops.matmul(part, U, transpose_b=back) for part, U in parts]
        return ops.concat(rotated, 0) if len(rotated) > 1 else rotated[0]

    def output_eigenvalues(self) -> Array:
        """[P or 1, R]"""
        values = self.eigenvalues if len(self.sizes) == 1 else ops.gather(self.eigenvalues, self.groups)
        return values if self.coverage is None else values * self.coverage[:, None]


class OutputSums(NamedTuple):
    """Over each output's observed cells."""

    targets: Array  # b [P, R]
    squares: np.ndarray  # ‖y‖² [P]
    residual: np.ndarray  # ρ = Σ_n ρ_n · diag E_n [P]
    counts: np.ndarray  # N_i [P]


class CollapsedFit(NamedTuple):
    noise_scale: NoiseScale
    shrinkage: Array  # d / s [P, R]
    elbos: np.ndarray  # L_i [P]
    determined: np.ndarray  # coefficients that the data determine [P]
    signal_squares: np.ndarray  # ‖E v‖² [P]
    error_squares: np.ndarray  # expected squared error at v = E v [P]

    @property
    def objective(self) -> np.ndarray:
        return self.elbos + self.noise_scale.log_prior()


def column(values: Array, like: Array) -> Array:
    """[P, 1], in the place and the precision of `like`."""
    return ops.cast(ops.like(values, like), like.dtype)[:, None]


class Regressions:
    """Cov v_i = U diag(d_i) Uᵀ and E v_i = Cov(v_i) b_i / σ_i², for sums whose targets are in the eigenbasis.

    The noise and scale are refined until they gain less than `tolerance`. With None they take only `blind_steps`, which
    read no value and so can be traced. With `holds_noise` the cells are weighted by σ², so only the scale moves.
    """

    def __init__(
        self,
        bases: Bases,
        sums: OutputSums,
        noise_scale: NoiseScale,
        tolerance: float | None,
        dtype: Any = np.float64,
        holds_noise: bool = False,
        blind_steps: int = 0,
    ) -> None:
        self._dtype = dtype if len(bases.sizes) == 1 else np.float64  # the products of many groups are small
        self.bases, self.eigenvectors, self.tolerance = bases, bases.eigenvectors, tolerance
        self._coverage, self._holds_noise = 1.0 if bases.coverage is None else bases.coverage, holds_noise
        self._targets, self._projections = sums.targets, ops.cast(sums.targets * sums.targets, self._dtype)
        self._squares, self._residual, self._counts = (ops.like(part, noise_scale.noise) for part in sums[1:])
        self._eigenvalues = ops.cast(bases.output_eigenvalues(), self._dtype)
        fit = self.collapsed(noise_scale)
        for _ in range(blind_steps):
            fit = self.collapsed(self._mackay_step(fit))
        self.fit = fit if tolerance is None else self._improved(fit, tolerance)
        self.noise_scale = self.fit.noise_scale

    def collapsed(self, noise_scale: NoiseScale) -> CollapsedFit:
        """L_i, and the sums that a step on σ² and s needs."""
        noise, ratio = noise_scale.noise, noise_scale.scale / noise_scale.noise
        inflation = self._eigenvalues * column(ratio, self._projections) + 1.0
        shrinkage = 1.0 / inflation
        shrunk = self._projections * shrinkage
        terms = [ops.dot(shrunk, shrinkage, 1), *(ops.total(A, 1) for A in (shrunk, shrinkage, ops.log(inflation)))]
        squared, fitted, undetermined, log_det = ops.unstack(ops.like(ops.cast(ops.stack(terms), np.float64), ratio))
        unexplained = self._squares + noise_scale.scale * self._residual - ratio * fitted
        elbos = -0.5 * (self._counts * ops.log(2 * np.pi * noise) + unexplained / noise + log_det)
        determined, errors = shrinkage.shape[1] - undetermined, ops.maximum(unexplained - ratio * squared, 0.0)
        return CollapsedFit(noise_scale, shrinkage, elbos, determined, ratio**2 * squared, errors)

    def _noise(self, noise_scale: NoiseScale, errors: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return noise_scale.noise if self._holds_noise else noise_scale.noise_for(errors, counts)

    def _mackay_step(self, fit: CollapsedFit) -> NoiseScale:
        """MacKay's fixed-point step."""
        old, scale = fit.noise_scale, fit.noise_scale.scale
        noise = self._noise(old, fit.error_squares, ops.maximum(self._counts - fit.determined, 1e-3))
        if old.pools is not None:
            scale = old.pools[1].shrink(fit.signal_squares, fit.determined + scale * self._residual / old.noise)
        return NoiseScale(noise, scale, old.pools)

    def _safeguarded_step(self, fit: CollapsedFit, bold: NoiseScale, gained: np.ndarray) -> NoiseScale:
        """`bold` where it gained; elsewhere the EM step, which is slower but cannot lower the ELBO."""
        old, kept = fit.noise_scale, gained & (fit.noise_scale.pools is not None)
        noise = self._noise(old, fit.error_squares + fit.determined * old.noise, self._counts)
        return NoiseScale(np.where(kept, bold.noise, noise), np.where(kept, bold.scale, old.scale), old.pools)

    def _improved(self, fit: CollapsedFit, tolerance: float, rounds: int = 6) -> CollapsedFit:
        """Raises the ELBO over the noise and scale until a round gains less than `tolerance`. It never falls."""
        for _ in range(rounds):
            trial = self.collapsed(self._mackay_step(fit))
            gains = trial.objective - fit.objective
            if gains.sum() < 0:
                trial = self.collapsed(self._safeguarded_step(fit, trial.noise_scale, gains > 0))
            before, fit = fit, trial._replace(noise_scale=trial.noise_scale.recentred())
            if not fit.objective.sum() - before.objective.sum() > tolerance:
                break
        return fit

    def repooled(self, rounds: int = 3) -> NoiseScale:
        """The noise and scale with the pools' strengths estimated anew."""
        fit, noise_scale = self.fit, self.noise_scale
        for done in range(rounds if noise_scale.pools else 0):
            fit = self._improved(self.collapsed(noise_scale), 0.0, 1) if done else fit
            noise_scale = fit.noise_scale.reweighed(np.maximum(self._counts - fit.determined, 0.0), fit.determined)
        return noise_scale

    @property
    def expected_noise(self) -> np.ndarray:
        """E σ², which exceeds the fitted 1 / E σ⁻² when few cells are left over to measure it."""
        noise, pools = self.noise_scale.noise, self.noise_scale.pools
        if pools is None:
            return noise
        # A dimension that is partly signal tells of the noise by the square of its share.
        freedom = np.maximum(self._counts - self.fit.determined, 0.0) ** 2 / self._counts + pools[0].strength
        return noise * (1 + 2 / np.maximum(freedom - 2, 1.0))

    @cached_property
    def variances(self) -> Array:
        """d [P, R]."""
        return ops.cast(self.fit.shrinkage, self._targets.dtype) * column(self.noise_scale.scale, self._targets)

    def rotated_means(self) -> Array:
        """E v [P, R] in the eigenbasis."""
        return self.variances * self._targets * column(1 / self.noise_scale.noise, self._targets)

    @cached_property
    def means(self) -> Array:
        """E v [P, R]."""
        if len(self.eigenvectors) == 1:
            return ops.matmul_in(self._dtype, self.rotated_means(), self.eigenvectors[0], transpose_b=True)
        return self.bases.rotated(self.rotated_means(), back=True)

    def weighted_means(self) -> Array:
        """τ E V [P, R], so that H is Y times it."""
        return self.means * (1 / self.noise_scale.noise[:, None])

    def second_moments(self, dtype: Any = np.float64) -> Iterator[Array]:
        """G = Σ_i c_i τ_i E v_i v_iᵀ [R, R] of each group, as one product of a root with itself."""
        precisions = column(self._coverage / self.noise_scale.noise, self._targets)
        groups = (ops.split(rows, self.bases.sizes) for rows in (self.means, self.variances, precisions))
        for U, V, d, tau in zip(self.eigenvectors, *groups, strict=True):
            parts = ops.transpose(U * ops.sqrt(ops.total(d * tau, 0))), V * ops.sqrt(tau)
            root = ops.concat([ops.cast(part, dtype) for part in parts], 0)
            yield ops.matmul(root, root, transpose_a=True)

    def factors(self, share: float = 1.0) -> Factors:
        """`share` is these outputs' of the memory for eigenbases, which matters only where gaps are pooled."""
        scale, bases = self.noise_scale.scale, self.bases
        by_output = self.means, bases.groups, self._coverage * scale / self.noise_scale.noise, scale
        parts = *by_output, self.expected_noise, bases.eigenvalues, np.stack(self.eigenvectors)
        return Factors(*map(np.asarray, parts))

    @property
    def divergence(self) -> float:
        """Σ_i KL(q(v_i) ‖ p(v_i))."""
        fit, log_shrinkage = self.fit, np.log(self.fit.shrinkage).sum(dtype=float)
        return 0.5 * float((fit.signal_squares / self.noise_scale.scale - fit.determined).sum() - log_shrinkage)
