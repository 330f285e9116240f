"""How one day's returns follow the day before's, as when markets close at different hours or prices are averaged.

Each day's covariance stays as the model forecasts it. Only sums over days change. With z the whitened returns of a few
portfolios, z_t = K z_{t-1} + (I - K Kᵀ)^½ e_t. On a small panel those portfolios are the assets themselves, and on a
wide one its principal components.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import block_diag

from mogp.volatility.matrices import Covariance, correlations, leading_components

_MOST_ASSETS, _NUM_COMPONENTS = 24, 8
_VARIANCE_MEMORY, _MEMORY = 0.97, 0.999
_LEAST_VARIANCE = 0.05  # of an asset's typical one
_CLIP = 4.0
_SIGNIFICANCE = 2.0  # standard deviations by which the lagged correlations' squares must exceed those of chance
_STRONGEST = 0.9  # canonical correlation between two days
_MOST_LAGS = 20  # steps


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    """Of a symmetric matrix. Directions with next to no variance, as between twin assets, stay tame."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 1e-6 * values[-1]) ** exponent) @ vectors.T


def _bounded(matrix: np.ndarray) -> np.ndarray:
    return matrix * min(1.0, _STRONGEST / float(np.linalg.norm(matrix, 2)))


@dataclass(frozen=True)
class Autoregression:
    basis: np.ndarray  # [P, K]: the portfolios, of returns over their volatilities
    matrix: np.ndarray  # [K, K]

    def _whitening(self, covariance: Covariance) -> tuple[np.ndarray, np.ndarray]:
        """The map [P, K] from returns to z, and the regression [K, P] of the returns on z."""
        portfolios = self.basis / np.sqrt(covariance.variance())[:, None]
        products = covariance.times(portfolios.T)
        inverse_root = _power(products @ portfolios, -0.5)
        return portfolios @ inverse_root, inverse_root @ products

    def summed(self, covariance: Covariance, num_steps: int) -> Covariance:
        """The covariance of a sum of returns, from the sum of their covariances."""
        identity = np.eye(len(self.matrix))
        ratio, lagged = identity, identity
        for lag in range(1, min(num_steps, _MOST_LAGS)):
            lagged = lagged @ self.matrix
            ratio = ratio + (1 - lag / num_steps) * (lagged + lagged.T)
        whiten, regression = self._whitening(covariance)
        return covariance.mapped(whiten @ (_power(ratio, 0.5) - identity), regression)

    def linked(self, steps: list[Covariance], draws: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """From each step's uncorrelated draws [S, P], draws that follow those of the step before."""
        innovation, z = _power(np.eye(len(self.matrix)) - self.matrix @ self.matrix.T, 0.5), None
        for step, y in zip(steps, draws, strict=True):
            whiten, regression = self._whitening(step)
            e = y @ whiten
            z = e if z is None else z @ self.matrix.T + e @ innovation
            yield y + (z - e) @ regression


@dataclass(eq=False)
class LaggedMoments:
    """Slowly forgetting sums of s_t s_tᵀ and s_t s_{t-1}ᵀ, where s holds the portfolios' devolatilised returns."""

    basis: np.ndarray  # [P, K]
    variances: np.ndarray  # [P]
    previous: np.ndarray  # [K]
    products: np.ndarray  # [2, K, K]
    was_seen: np.ndarray  # [P]: in the previous row
    num_rows: int = 0
    num_returns: float = 0.0  # forgotten likewise
    num_pairs: float = 0.0  # those of them that came the day after another of the same asset

    @classmethod
    def of(cls, X: np.ndarray) -> Self:
        """From standardised returns [T, P], with NaN in the gaps."""
        basis = np.eye(min(P := X.shape[1], _MOST_ASSETS))
        if P > _MOST_ASSETS:
            basis = leading_components(np.clip(np.nan_to_num(X[-1000:]), -_CLIP, _CLIP), _NUM_COMPONENTS)[1].T
        moments = cls(basis, np.ones(P), np.zeros(K := basis.shape[1]), np.zeros((2, K, K)), np.ones(P, bool))
        for row in X:
            moments.step(row)
        return moments

    def step(self, returns: np.ndarray) -> None:
        seen = returns == returns
        x = np.where(seen, returns, 0.0) / np.sqrt(self.variances + _LEAST_VARIANCE)
        x = np.minimum(np.maximum(x, -_CLIP), _CLIP)
        self.variances += (1 - _VARIANCE_MEMORY) * seen * (x * x * (self.variances + _LEAST_VARIANCE) - self.variances)
        scores = x @ self.basis / np.sqrt(0.5 + 0.5 * (x @ x) / len(x))  # or a few wild days decide
        self.products *= _MEMORY
        self.products += scores[:, None] * np.array([scores, self.previous])[:, None]
        self.num_returns = _MEMORY * self.num_returns + np.count_nonzero(seen)
        self.num_pairs = _MEMORY * self.num_pairs + np.count_nonzero(seen & self.was_seen)
        self.previous, self.was_seen, self.num_rows = scores, seen, self.num_rows + 1

    def add_assets(self, count: int) -> None:
        """While there is room each is a portfolio of its own. Otherwise it follows those that it moves with."""
        self.was_seen = np.pad(self.was_seen, (0, count))
        new = min(count, _MOST_ASSETS - len(self.previous))
        self.basis = block_diag(self.basis, np.eye(count, new))
        self.variances = np.append(self.variances, np.ones(count))
        self.previous = np.pad(self.previous, (0, new))
        self.products = np.pad(self.products, [(0, 0), (0, new), (0, new)])

    def autoregression(self) -> Autoregression | None:
        """None if chance explains the lagged correlations. The diagonal and the rest each get James-Stein shrinkage."""
        same, lagged = self.products
        if not (used := same.diagonal() > 1e-6 * same.diagonal().max()).any():
            return None
        same, lagged = same[np.ix_(used, used)], lagged[np.ix_(used, used)]
        whiten = _power(correlations(same), -0.5) / np.sqrt(same.diagonal())
        found, matrix, is_diagonal = whiten @ lagged @ whiten.T, np.zeros(same.shape), np.eye(len(same), dtype=bool)
        kept = _MEMORY**self.num_rows
        effective_rows = (1 + _MEMORY) / (1 - _MEMORY) * (1 - kept) / (1 + kept)
        for part in (is_diagonal, ~is_diagonal):
            count, squares = part.sum(), effective_rows * np.sum(found[part] ** 2)
            matrix[part] = found[part] * (
                1 - count / squares if squares > count + _SIGNIFICANCE * np.sqrt(2 * count) else 0.0
            )
        if not matrix.any():
            return None
        # Late news is an MA(1) process, so K is the autoregression with the same long-run covariance.
        matrix = _bounded(matrix * self.num_returns / max(self.num_pairs, 1.0))  # gaps had counted as zeros
        return Autoregression(self.basis[:, used], _bounded(np.linalg.solve(np.eye(len(matrix)) + matrix, matrix)))
