"""Ledoit and Wolf's analytical nonlinear shrinkage of a covariance matrix (Annals of Statistics, 2020)."""

import numpy as np

_ROOT_5 = np.sqrt(5.0)


def _hilbert_kernel(x: np.ndarray) -> np.ndarray:
    """The Hilbert transform of the Epanechnikov kernel of variance 1."""
    with np.errstate(all="ignore"):
        logs = np.nan_to_num(np.log(np.abs((_ROOT_5 - x) / (_ROOT_5 + x))), posinf=0.0, neginf=0.0)
        near = -0.3 / np.pi * x + 0.75 / (_ROOT_5 * np.pi) * (1 - x**2 / 5) * logs
        return np.where(np.abs(x) < 300, near, -(1 + 1 / x**2) / (np.pi * x))  # far out, the two terms cancel


def nonlinear_shrinkage(covariance: np.ndarray, num_rows: int) -> np.ndarray:
    """Keeps the sample covariance's eigenvectors, and gives each the variance to expect of it on new rows."""
    values, vectors = np.linalg.eigh(covariance)
    P, kept = len(values), values[values > 1e-10 * values[-1]][-num_rows:]
    if num_rows < P:  # rows that repeat others, or are zero, add nothing to the sample
        num_rows = len(kept)
    widths = num_rows ** (-1 / 3) * kept
    x = (kept[:, None] - kept) / widths
    density = (0.75 / _ROOT_5 * np.maximum(1 - x**2 / 5, 0) / widths).mean(1)
    hilbert = (_hilbert_kernel(x) / widths).mean(1)
    if num_rows >= P:
        ratio = len(kept) / num_rows
        shrunk = kept / ((np.pi * ratio * kept * density) ** 2 + (1 - ratio - np.pi * ratio * kept * hilbert) ** 2)
        rest = shrunk.min()  # for assets that repeat others
    else:
        shrunk = 1 / (np.pi**2 * kept * (density**2 + hilbert**2))
        rest = 1 / (np.pi * (P - num_rows) / num_rows * (_hilbert_kernel(-kept / widths) / widths).mean())
    return (vectors * np.concatenate([np.full(P - len(kept), rest), shrunk])) @ vectors.T
