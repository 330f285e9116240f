"""How far a model's variances fall short on new rows, because its parameters were fitted to the old ones."""

import numpy as np

_SAMPLE = 128  # rows and outputs


def optimism(num_parameters: float, num_rows: float) -> float:
    """Akaike's final prediction error over the fitted variance, (N + k) / (N - k), in a form that has no pole.

    Leave-one-out errors cannot stand in for it: at the fitted parameters, they are flattered as much.
    """
    return float(np.exp(2 * min(num_parameters / num_rows, 1.0)))


def independent_outputs(Y: np.ndarray) -> float:
    """How many independent outputs these are worth: (Σ λ)² / Σ λ² over the eigenvalues of their covariance."""
    sample = Y[:: 1 + len(Y) // _SAMPLE, :: 1 + Y.shape[1] // _SAMPLE]
    covariance = sample.T @ sample
    return max(float(covariance.trace() ** 2 / (np.square(covariance).sum() + 1e-300)), 1.0)
