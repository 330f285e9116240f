"""Each output's noise variance and signal scale, pooled across outputs.

Output i has noise variance σ_i² and coefficients v_i ~ N(0, s_i I). In the eigenbasis of its Gram matrix,
with v_i integrated out, its share of the bound costs O(R) to evaluate:

    2 L_i = -N_i log 2πσ² - (‖y‖² + s ρ) / σ² + Σ_r [d_r b_r² / σ⁴ + log(d_r / s)],   d_r = 1 / (1/s + λ_r/σ²).
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from mogp.linalg import ops
from mogp.linalg.ops import Array

NOISE_FLOOR = 1e-9  # of an output's variance; below it the bound is lost in rounding


@dataclass(frozen=True)
class Pool:
    """A scaled inverse chi-squared prior on variances, worth `strength` observations at `centre`."""

    centre: float
    strength: float

    def _deviance(self, variances: np.ndarray) -> np.ndarray:
        return ops.log(variances / self.centre) + self.centre / variances - 1

    def log_prior(self, variances: np.ndarray) -> np.ndarray:
        """Relative to its peak, so never positive."""
        return -0.5 * self.strength * self._deviance(variances)

    def shrink(self, squares: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return (squares + self.strength * self.centre) / (counts + self.strength)

    def reweighed(self, variances: np.ndarray, counts: np.ndarray) -> Self:
        """The strength that explains the variances' spread (empirical Bayes); weak when there are few."""
        determined = (counts / (counts + self.strength)).sum()
        spread = self.recentred(variances)._deviance(variances).sum()
        return replace(self, strength=float((determined + 1) / (spread + 1)))

    def recentred(self, variances: np.ndarray) -> Self:
        return replace(self, centre=float(1 / np.mean(1 / variances)))


class SettledPool(Pool):
    """The pool of all the outputs, which a few of them must not pull along."""

    def recentred(self, variances: np.ndarray) -> Self:
        return self


@dataclass(frozen=True)
class Levels:
    """Arrays, which are quicker when they are few; or tensors, so that a sweep can stay on its device."""

    noise: np.ndarray  # σ² [P]
    scale: np.ndarray  # s [P]
    pools: tuple[Pool, Pool] | None  # of noise and scale; None: one noise variance, and s = 1

    @classmethod
    def uniform(cls, noise: float, num_outputs: int, shared: bool) -> Self:
        pools = None if shared else (Pool(noise, 2.0), Pool(1.0, 10.0))
        return cls(np.full(num_outputs, noise), np.ones(num_outputs), pools)

    @property
    def mean_ratio(self) -> np.ndarray:
        """[1]: the precision with which a typical cell measures a function of unit scale."""
        return np.mean(self.scale / self.noise, keepdims=True)

    def reordered(self, order: np.ndarray) -> "Levels":
        return Levels(self.noise[order], self.scale[order], self.pools)

    def columns(self, outputs: np.ndarray | slice) -> "Levels":
        """Some outputs' levels, under the pools of them all."""
        pools = self.pools and (SettledPool(self.pools[0].centre, self.pools[0].strength), self.pools[1])
        return Levels(self.noise[outputs], self.scale[outputs], pools)

    def log_prior(self) -> np.ndarray:
        if self.pools is None:
            return 0.0 * self.noise
        return self.pools[0].log_prior(self.noise) + self.pools[1].log_prior(self.scale)


class Spectrum(NamedTuple):
    """Each output's regression problem, in the eigenbasis of its Gram matrix."""

    eigenvalues: Array  # λ [P or 1, R]
    projections: Array  # b² [P, R]
    squares: np.ndarray  # ‖y‖² [P]
    residual: np.ndarray  # Σ_n ρ_n · diag E_n [P]
    counts: np.ndarray  # N_i [P]


class LevelFit(NamedTuple):
    levels: Levels
    shrinkage: Array  # d / s [P, R]
    elbos: np.ndarray  # L_i [P]
    determined: np.ndarray  # coefficients that the data determine [P]
    signal_squares: np.ndarray  # ‖E v‖² [P]
    error_squares: np.ndarray  # expected squared error at v = E v [P]

    @property
    def objective(self) -> np.ndarray:
        return self.elbos + self.levels.log_prior()


def column(values: Array, like: Array) -> Array:
    """[P, 1], in the place and the precision of `like`."""
    return ops.cast(ops.like(values, like), like.dtype)[:, None]


def collapsed_elbos(spectrum: Spectrum, levels: Levels) -> LevelFit:
    """The equation above, and the sums that a step on σ² and s needs."""
    ratio = levels.scale / levels.noise
    inflation = spectrum.eigenvalues * column(ratio, spectrum.projections) + 1.0
    shrinkage = 1.0 / inflation
    shrunk = spectrum.projections * shrinkage
    terms = (
        ops.total(shrunk, 1),
        ops.dot(shrunk, shrinkage, 1),
        ops.total(shrinkage, 1),
        ops.total(ops.log(inflation), 1),
    )
    sums = ops.like(ops.cast(ops.stack(terms), np.float64), ratio)
    fitted, squared, undetermined, log_determinant = ops.unstack(sums)
    unexplained = spectrum.squares + levels.scale * spectrum.residual - ratio * fitted
    elbos = -0.5 * (spectrum.counts * ops.log(2 * np.pi * levels.noise) + unexplained / levels.noise + log_determinant)
    errors = ops.maximum(unexplained - ratio * squared, 0.0)
    return LevelFit(levels, shrinkage, elbos, shrinkage.shape[1] - undetermined, ratio**2 * squared, errors)


def _noise(levels: Levels, errors: np.ndarray, counts: np.ndarray) -> np.ndarray:
    if levels.pools is None:
        return np.full_like(errors, max(errors.sum() / counts.sum(), NOISE_FLOOR))
    return ops.maximum(levels.pools[0].shrink(errors, counts), NOISE_FLOOR)


def mackay_step(spectrum: Spectrum, fit: LevelFit) -> Levels:
    """MacKay's fixed-point step."""
    levels, scale = fit.levels, fit.levels.scale
    noise = _noise(levels, fit.error_squares, ops.maximum(spectrum.counts - fit.determined, 1e-3))
    if levels.pools is not None:
        scale = levels.pools[1].shrink(fit.signal_squares, fit.determined + scale * spectrum.residual / levels.noise)
    return replace(levels, noise=noise, scale=scale)


def _safeguarded_step(spectrum: Spectrum, fit: LevelFit, bold: Levels, gained: np.ndarray) -> Levels:
    """`bold` where it gained; elsewhere the EM step, which is slower but cannot lower the bound."""
    levels, kept = fit.levels, gained & (fit.levels.pools is not None)
    noise = _noise(levels, fit.error_squares + fit.determined * levels.noise, spectrum.counts)
    return replace(levels, noise=np.where(kept, bold.noise, noise), scale=np.where(kept, bold.scale, levels.scale))


def _recentred(levels: Levels) -> Levels:
    if levels.pools is None:
        return levels
    return replace(levels, pools=(levels.pools[0].recentred(levels.noise), levels.pools[1]))


def improve(spectrum: Spectrum, levels: Levels, tolerance: float, rounds: int = 6) -> LevelFit:
    """Raise the bound over the levels until a round gains less than `tolerance`. It never falls."""
    fit = collapsed_elbos(spectrum, levels)
    for _ in range(rounds):
        trial = collapsed_elbos(spectrum, mackay_step(spectrum, fit))
        gains = trial.objective - fit.objective
        if gains.sum() < 0:
            trial = collapsed_elbos(spectrum, _safeguarded_step(spectrum, fit, trial.levels, gains > 0))
        before, fit = fit, trial._replace(levels=_recentred(trial.levels))
        if not fit.objective.sum() - before.objective.sum() > tolerance:
            break
    return fit


def repooled(spectrum: Spectrum, fit: LevelFit, rounds: int = 3) -> Levels:
    """The levels with the pools' strengths estimated anew."""
    for remaining in reversed(range(rounds)):
        levels = fit.levels
        if levels.pools is None:
            break
        noise_pool = levels.pools[0].reweighed(levels.noise, np.maximum(spectrum.counts - fit.determined, 0.0))
        levels = replace(levels, pools=(noise_pool, levels.pools[1].reweighed(levels.scale, fit.determined)))
        if remaining:
            fit = improve(spectrum, levels, 0.0, rounds=1)
    return levels


def expected_noise(spectrum: Spectrum, fit: LevelFit) -> np.ndarray:
    """E σ², which exceeds the fitted 1 / E σ⁻² when few cells are left over to measure it."""
    if fit.levels.pools is None:
        return fit.levels.noise
    # A dimension that is partly signal tells of the noise by the square of its share.
    freedom = np.maximum(spectrum.counts - fit.determined, 0.0) ** 2 / spectrum.counts + fit.levels.pools[0].strength
    return fit.levels.noise * (1 + 2 / np.maximum(freedom - 2, 1.0))
