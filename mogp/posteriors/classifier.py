"""A fitted classifier, and the PAC-Bayes bound on its error."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import brentq
from scipy.special import ndtr, rel_entr

from mogp.linalg.dense import check_memory
from mogp.posteriors.predictive import chunks
from mogp.posteriors.sites import Approximation, Sites

if TYPE_CHECKING:
    from mogp.kernels.gpflow_kernel import GPflowKernel

SITE_MATRICES = 3  # beyond those of a regression


class PacBayes(NamedTuple):
    """The Gibbs classifier labels each case by the sign of a fresh draw from the posterior of f."""

    training_error: float  # of the Gibbs classifier
    divergence: float  # KL from the posterior to the prior, in nats
    gibbs_bound: float  # on its expected error on new cases
    predictive_bound: float  # on that of `predict`, which is at most twice as large


@dataclass(frozen=True)
class ClassPosterior:
    signal: "GPflowKernel"
    link: str
    X: np.ndarray  # [N, D]
    y: np.ndarray  # ±1 [N]
    precision: np.ndarray  # of the sites [N]
    shift: np.ndarray  # [N]

    @cached_property
    def approximation(self) -> Approximation:
        check_memory([len(self.X)], self.signal.num_matrices + SITE_MATRICES, "Use a machine with more memory.")
        return Approximation(self.signal.matrix(self.X)[0], Sites(self.precision, self.shift))

    def moments(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of f [N]."""
        q, (mean, variance) = self.approximation, np.empty((2, len(X)))
        for rows in chunks(len(X), len(self.X)):
            cross = self.signal.matrix(X[rows], self.X)[0]
            explained = solve_triangular(q.factor, (cross * q.root).T, lower=True, check_finite=False)
            mean[rows], variance[rows] = cross @ q.alpha, self.signal.diagonal(X[rows])[0] - (explained**2).sum(0)
        return mean, np.maximum(variance, 0.0)

    def pac_bayes(self, delta: float) -> PacBayes:
        """Seeger (2002): with probability 1 - δ, kl(training error ‖ true error) ≤ (KL + log((N + 1) / δ)) / N."""
        (mean, variance), N = self.moments(self.X), len(self.y)
        error, divergence = ndtr(-self.y * mean / np.sqrt(variance + 1e-300)).mean(), self.approximation.divergence()

        def excess(p: float) -> float:
            return rel_entr(error, p) + rel_entr(1 - error, 1 - p) - (divergence + np.log((N + 1) / delta)) / N

        bound = brentq(excess, error, 1 - 1e-12) if excess(1 - 1e-12) > 0 else 1.0
        return PacBayes(float(error), divergence, bound, min(2 * bound, 1.0))
