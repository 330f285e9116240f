"""A Bayesian linear regression whose residual variance is integrated out, for outputs with a few values."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import logsumexp, softmax

_VARIANCES = np.geomspace(1e-6, 30, 60)  # of the residuals, that are tried


class ScaleMixture(NamedTuple):
    """The posterior, from standard normal coefficients."""

    log_evidence: float
    variance: float  # of the residuals
    coefficients: np.ndarray
    covariance: np.ndarray  # of those

    @classmethod
    def of(cls, whitened: np.ndarray, log_determinant: float, prior_square: float) -> Self:
        """From the regressors and, last, the values, whitened by the residuals' correlation, of that log determinant.

        `prior_square` is added to the residuals' squares, so that a few values cannot make them vanish.
        """
        gram = whitened.T @ whitened
        sizes, axes = np.linalg.eigh(gram[:-1, :-1])
        sizes, pulls, tried = sizes.clip(0), axes.T @ gram[:-1, -1], _VARIANCES[:, None]
        squares = (prior_square + gram[-1, -1] - (pulls**2 / (sizes + tried)).sum(1)) / _VARIANCES
        logs = -0.5 * (squares + np.log1p(sizes / tried).sum(1) + len(whitened) * np.log(_VARIANCES))
        variance = softmax(logs) @ _VARIANCES
        inverse = axes / (sizes + variance) @ axes.T
        return cls(logsumexp(logs) - 0.5 * log_determinant, variance, inverse @ gram[:-1, -1], variance * inverse)

    def squared_errors(self, unexplained: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Those to be expected of some guesses [M].

        `unexplained` [M, K + 1] is what kriging from the values' rows leaves of the regressors and the guesses, and
        `shares` [M] what it leaves of the residuals' variance.
        """
        features, misses = unexplained[:, :-1], unexplained @ np.append(-self.coefficients, 1)
        return misses**2 + self.variance * shares + (features @ self.covariance * features).sum(1)
