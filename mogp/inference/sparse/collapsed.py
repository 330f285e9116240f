"""The collapsed ELBO of each output's regression, and the steps on its noise variance and scale that raise it.

Output i has noise variance σ_i² and coefficients v_i ~ N(0, s_i I). In the eigenbasis of its Gram matrix,
with v_i integrated out, its share of the ELBO costs O(R) to evaluate:

    2 L_i = -N_i log 2πσ² - (‖y‖² + s ρ) / σ² + Σ_r [d_r b_r² / σ⁴ + log(d_r / s)],   d_r = 1 / (1/s + λ_r/σ²).
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mogp.inference.shared.noise_scale import NoiseScale
from mogp.linalg import ops
from mogp.linalg.ops import Array


class Spectrum(NamedTuple):
    """Each output's regression problem, in the eigenbasis of its Gram matrix."""

    eigenvalues: Array  # λ [P or 1, R]
    projections: Array  # b² [P, R]
    squares: np.ndarray  # ‖y‖² [P]
    residual: np.ndarray  # Σ_n ρ_n · diag E_n [P]
    counts: np.ndarray  # N_i [P]
    holds_noise: bool = False  # the cells are weighted by σ², so only the scale may move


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


def collapsed_elbos(spectrum: Spectrum, noise_scale: NoiseScale) -> CollapsedFit:
    """The equation above, and the sums that a step on σ² and s needs."""
    ratio = noise_scale.scale / noise_scale.noise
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
    unexplained = spectrum.squares + noise_scale.scale * spectrum.residual - ratio * fitted
    elbos = -0.5 * (
        spectrum.counts * ops.log(2 * np.pi * noise_scale.noise) + unexplained / noise_scale.noise + log_determinant
    )
    errors = ops.maximum(unexplained - ratio * squared, 0.0)
    return CollapsedFit(noise_scale, shrinkage, elbos, shrinkage.shape[1] - undetermined, ratio**2 * squared, errors)


def _noise(spectrum: Spectrum, noise_scale: NoiseScale, errors: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return noise_scale.noise if spectrum.holds_noise else noise_scale.noise_for(errors, counts)


def mackay_step(spectrum: Spectrum, fit: CollapsedFit) -> NoiseScale:
    """MacKay's fixed-point step."""
    noise_scale, scale = fit.noise_scale, fit.noise_scale.scale
    noise = _noise(spectrum, noise_scale, fit.error_squares, ops.maximum(spectrum.counts - fit.determined, 1e-3))
    if noise_scale.pools is not None:
        scale = noise_scale.pools[1].shrink(
            fit.signal_squares, fit.determined + scale * spectrum.residual / noise_scale.noise
        )
    return replace(noise_scale, noise=noise, scale=scale)


def _safeguarded_step(spectrum: Spectrum, fit: CollapsedFit, bold: NoiseScale, gained: np.ndarray) -> NoiseScale:
    """`bold` where it gained; elsewhere the EM step, which is slower but cannot lower the ELBO."""
    noise_scale, kept = fit.noise_scale, gained & (fit.noise_scale.pools is not None)
    noise = _noise(spectrum, noise_scale, fit.error_squares + fit.determined * noise_scale.noise, spectrum.counts)
    return replace(
        noise_scale, noise=np.where(kept, bold.noise, noise), scale=np.where(kept, bold.scale, noise_scale.scale)
    )


def _recentred(noise_scale: NoiseScale) -> NoiseScale:
    if noise_scale.pools is None:
        return noise_scale
    return replace(noise_scale, pools=(noise_scale.pools[0].recentred(noise_scale.noise), noise_scale.pools[1]))


def improve(spectrum: Spectrum, noise_scale: NoiseScale, tolerance: float, rounds: int = 6) -> CollapsedFit:
    """Raise the ELBO over the noise and scale until a round gains less than `tolerance`. It never falls."""
    fit = collapsed_elbos(spectrum, noise_scale)
    for _ in range(rounds):
        trial = collapsed_elbos(spectrum, mackay_step(spectrum, fit))
        gains = trial.objective - fit.objective
        if gains.sum() < 0:
            trial = collapsed_elbos(spectrum, _safeguarded_step(spectrum, fit, trial.noise_scale, gains > 0))
        before, fit = fit, trial._replace(noise_scale=_recentred(trial.noise_scale))
        if not fit.objective.sum() - before.objective.sum() > tolerance:
            break
    return fit


def repooled(spectrum: Spectrum, fit: CollapsedFit, rounds: int = 3) -> NoiseScale:
    """The noise and scale with the pools' strengths estimated anew."""
    for remaining in reversed(range(rounds)):
        noise_scale = fit.noise_scale
        if noise_scale.pools is None:
            break
        noise_pool = noise_scale.pools[0].reweighed(
            noise_scale.noise, np.maximum(spectrum.counts - fit.determined, 0.0)
        )
        noise_scale = replace(
            noise_scale, pools=(noise_pool, noise_scale.pools[1].reweighed(noise_scale.scale, fit.determined))
        )
        if remaining:
            fit = improve(spectrum, noise_scale, 0.0, rounds=1)
    return noise_scale


def expected_noise(spectrum: Spectrum, fit: CollapsedFit) -> np.ndarray:
    """E σ², which exceeds the fitted 1 / E σ⁻² when few cells are left over to measure it."""
    if fit.noise_scale.pools is None:
        return fit.noise_scale.noise
    # A dimension that is partly signal tells of the noise by the square of its share.
    freedom = (
        np.maximum(spectrum.counts - fit.determined, 0.0) ** 2 / spectrum.counts + fit.noise_scale.pools[0].strength
    )
    return fit.noise_scale.noise * (1 + 2 / np.maximum(freedom - 2, 1.0))
