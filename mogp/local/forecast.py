"""Exact forecasts of stationary latents from their last M values, in O(M log M)."""

from typing import NamedTuple, Self

import numpy as np
from scipy import fft

from mogp.linalg.batched import conjugate_gradients
from mogp.local.spectra import Spectra

_VALUES_AT_ONCE = 2_000_000


class LatentForecast(NamedTuple):
    """Each [H, J], from one row ahead on."""

    mean: np.ndarray
    variance: np.ndarray  # white noise included
    responses: np.ndarray  # of later rows to the next row's innovation

    @classmethod
    def of(cls, past: np.ndarray, spectra: Spectra, variances: np.ndarray, horizon: int) -> Self:
        """From `past` [M, J], for latents with these variances at each scale [J, S]."""
        size = spectra.circle_size(3 * (len(past) + horizon))
        densities, step = spectra.on_circle(size), max(_VALUES_AT_ONCE // size, 1)
        parts = [
            _forecast(past.T[first : first + step], variances[first : first + step] @ densities, size, horizon)
            for first in range(0, len(variances), step)
        ]
        return cls(*np.concatenate(parts, 1).swapaxes(1, 2))


def _forecast(past: np.ndarray, spectrum: np.ndarray, size: int, horizon: int) -> np.ndarray:
    """With T the past's Toeplitz covariance, the mean is k T⁻¹ y.

    The variance at horizon h is Σ_{i ≤ h} u_i² - v_i², as in Schur's algorithm. u holds the later rows' covariances
    with the standardised error of predicting the next row, and v those with that of the row before the past.
    """
    M, covariance = past.shape[1], fft.irfft(spectrum, size)

    def filtered(values: np.ndarray, gain: np.ndarray) -> np.ndarray:
        return fft.irfft(fft.rfft(values, size) * gain, size)

    right = np.stack([past, covariance[:, M:0:-1]])
    tolerances = 1e-6 * np.stack([np.ones(len(past)), 1 / (1 / spectrum).mean(1)])[..., None]
    coefficients, next_row = conjugate_gradients(
        lambda values: filtered(values, spectrum)[..., :M],
        lambda values: filtered(values, 1 / spectrum)[..., :M],
        right,
        tolerances,
    )
    mean, explained, before = filtered(np.stack([coefficients, next_row, next_row[:, ::-1]]), spectrum)
    u = covariance[:, :horizon] - explained[:, M : M + horizon]
    v = covariance[:, M : M + horizon] - before[:, M - 1 : M + horizon - 1]
    innovation = np.maximum(u[:, :1], 1 / (1 / spectrum).mean(1, keepdims=True))
    variance = np.maximum(np.cumsum(u**2 - v**2, 1) / innovation, innovation)
    return np.stack([mean[:, M : M + horizon], variance, u / np.sqrt(innovation)])
