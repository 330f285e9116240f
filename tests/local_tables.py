"""Simulated series and maps with more detail than inducing points can carry, and their true covariances."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.spatial.distance import cdist

import mogp


def rough_series(num_rows, num_outputs, seed=0, noise=0.2):
    """Autoregressions with memories of 3 and 40 rows, mixed differently, and a cycle of 24 rows."""
    rng = np.random.default_rng(seed)
    Y = np.sin(2 * np.pi * np.arange(num_rows)[:, None] / 24 + rng.uniform(0, 6, num_outputs))
    for memory in (3, 40):
        kept = np.exp(-1 / memory)
        latents = lfilter([np.sqrt(1 - kept**2)], [1, -kept], rng.normal(size=(num_rows, 2)), axis=0)
        Y += latents @ rng.normal(size=(2, num_outputs)) / 2
    return Y + noise * rng.normal(size=Y.shape)


def hours(num_rows):
    return pd.DataFrame({"time": pd.date_range("2024-01-01", periods=num_rows, freq="h")})


def with_gaps(Y, seed=0):
    """Single cells, a run of one output, and a few whole rows."""
    hidden = np.random.default_rng(seed).random(Y.shape) < 0.08
    hidden[100:130, 0] = hidden[200:204] = True
    return np.where(hidden, np.nan, Y), hidden


def map_covariance(A, B):
    distances = cdist(A, B)
    return np.exp(-distances / 0.05) + np.exp(-distances / 0.5)


def rough_map(num_sites, num_outputs, seed=0, noise=0.2):
    """Mixtures of two fields with `map_covariance`, the sites, and the mixing."""
    rng = np.random.default_rng(seed)
    X, mixing = rng.random((num_sites, 2)), rng.normal(size=(2, num_outputs))
    fields = np.linalg.cholesky(map_covariance(X, X)) @ rng.normal(size=(num_sites, 2))
    return X, fields @ mixing + noise * rng.normal(size=(num_sites, num_outputs)), mixing


def documented_covariance(model, X):
    """[N P, N P], from the fitted values as the manual combines them."""
    white, P = np.eye(len(X)), model.n_outputs_
    if isinstance(model, mogp.GP):
        K = np.kron(model.kernel_(X), np.diag(model.output_scales_**2))
    elif isinstance(model, mogp.IndependentGP):
        parts = zip(model.kernels_, model.signal_variance_, model.offset_variance_, np.eye(P), strict=True)
        K = sum(np.kron(variance * kernel(X) + offset, np.diag(own)) for kernel, variance, offset, own in parts)
    else:
        kernels = [kernel for kernel, rank in zip(model.kernels_, model.ranks_, strict=True) for _ in range(rank)]
        parts = zip(kernels, model.latent_offset_variance_, model.latent_noise_variance_, model.weights_.T, strict=True)
        K = sum(np.kron(kernel(X) + offset + noise * white, np.outer(w, w)) for kernel, offset, noise, w in parts)
    return K + np.kron(white, np.diag(model.noise_variance_))
