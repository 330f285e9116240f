"""A rival with the default's structure and tails but none of its dynamics, and those tails for any other rival."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from mogp.volatility import Forecaster
from mogp.volatility.forecaster import FittedEngine, Recorder
from mogp.volatility.matrices import Covariance, Factored, correlations
from mogp.volatility.tails import Student, jumpy_log_densities

_CLIP, _LEAST_NOISE = 4.2, 0.02


@dataclass
class _FactorAverages:
    variance_decay: float
    correlation_decay: float
    variances: np.ndarray  # [P]
    products: np.ndarray  # [P, P], of the standardised returns
    vectors: np.ndarray  # [P, Q]: their leading eigenvectors, kept up by one step of subspace iteration a day

    def step(self, returns: np.ndarray) -> None:
        y = np.nan_to_num(returns)
        z = np.clip(y / np.sqrt(self.variances), -_CLIP, _CLIP)
        self.products += (1 - self.correlation_decay) * (np.outer(z, z) - self.products)
        self.variances += (1 - self.variance_decay) * (y * y - self.variances)

    def ahead(self, horizon: int) -> Iterator[Covariance]:
        matrix = correlations(self.products)
        self.vectors = np.linalg.qr(matrix @ self.vectors)[0]
        values, turn = np.linalg.eigh(self.vectors.T @ matrix @ self.vectors)
        rest = (len(matrix) - values.sum()) / (len(matrix) - len(values))
        loadings = (self.vectors @ turn * np.sqrt(np.maximum(values - rest, 0.0))).T[::-1]
        core = Factored(loadings, np.maximum(1 - np.square(loadings).sum(0), _LEAST_NOISE))
        return iter([Covariance(core, np.sqrt(self.variances / core.variance()))] * horizon)


@dataclass(eq=False)
class FactorEWMA(Forecaster):
    """An iterated EWMA whose correlations keep only their leading factors, as in probabilistic PCA."""

    num_factors: int
    variance_decay: float
    correlation_decay: float

    def _learn(self, X: np.ndarray, units: np.ndarray, record: Recorder) -> FittedEngine:
        P, first = X.shape[1], np.clip(np.nan_to_num(X[:250]), -_CLIP, _CLIP)
        products = first.T @ first / len(first)
        engine = _FactorAverages(self.variance_decay, self.correlation_decay, np.ones(P), products, np.zeros(0))
        for row in X:
            engine.step(row)
        engine.vectors = np.linalg.eigh(correlations(engine.products))[1][:, -self.num_factors :]
        return FittedEngine(engine, Student(None), {})  # type: ignore[arg-type]


def own_shocks(covariance: Covariance, returns: np.ndarray) -> np.ndarray:
    """Whitened so that each entry stays with its asset, which a Cholesky factor does not do."""
    if isinstance(covariance.core, Factored):
        return covariance.whiten(returns)
    values, vectors = np.linalg.eigh(correlations(covariance.core.matrix()))
    return vectors @ (returns / np.sqrt(covariance.variance()) @ vectors / np.sqrt(values))


def best_log_density(shocks: np.ndarray) -> float:
    """Of whitened returns [T, P], per day: a Student-t for each asset, a scale for each day, and one for all days."""

    def loss(at: np.ndarray) -> float:
        excess, spread, scale = np.exp(at)
        return -jumpy_log_densities(shocks / scale, shocks.shape[1], excess, spread).mean() / shocks.shape[1] + at[2]

    bounds = np.log([[1.0, 200.0], [0.01, 1.5], [0.3, 3.0]])  # on a peg's zeros, the density would have no bound
    found = minimize(loss, np.log([3.0, 0.4, 1.0]), method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-6})
    return -shocks.shape[1] * found.fun
