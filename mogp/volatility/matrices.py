"""Covariance matrices, dense or of low rank plus a diagonal, with the operations that forecasts need."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import scipy.linalg

_MOST_SUMMED_RANK = 128


def times_matrix(vectors: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """vᵀ M for v [..., A] and M [..., A, B]."""
    return vectors @ matrices if matrices.ndim == 2 else (vectors[..., None, :] @ matrices)[..., 0, :]


def diagonal_of(matrices: np.ndarray) -> np.ndarray:
    return matrices.diagonal(0, -2, -1)


def correlations(covariances: np.ndarray) -> np.ndarray:
    deviations = np.sqrt(diagonal_of(covariances))
    return covariances / deviations[..., None] / deviations[..., None, :]


def leading_components(Z: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The largest eigenvalues of Zᵀ Z and their eigenvectors [count, P], by the smaller Gram matrix."""
    is_wide = len(Z) < Z.shape[1]
    values, vectors = np.linalg.eigh(Z @ Z.T if is_wide else Z.T @ Z)
    values, vectors = np.maximum(values[::-1][:count], 1e-12), vectors.T[::-1][:count]
    return values, vectors @ Z / np.sqrt(values)[:, None] if is_wide else vectors


def market_rotation(exposures: np.ndarray) -> np.ndarray:
    """The least rotation [Q, Q] of the nodes that leaves a portfolio with these `exposures` [Q] on the first alone."""
    identity, direction = np.eye(len(exposures)), exposures / max(np.linalg.norm(exposures), 1e-300)
    signs = np.where(identity[0] * direction < 0, -1.0, 1.0)
    skew = np.outer(identity[0], signs * direction) - np.outer(signs * direction, identity[0])
    return (identity + skew + skew @ skew / (1 + abs(direction[0]))) * signs


@dataclass(eq=False)
class Factored:
    """Σ = loadingsᵀ loadings + diag(noise). Leading axes are a batch. Only `matrix` forms a [P, P] array.

    With U = loadings / √noise and R Rᵀ = I + U Uᵀ, its root is A = diag(√noise) (I + Uᵀ (R + I)⁻¹ U), whose inverse is
    (I - Uᵀ (R + I)⁻ᵀ R⁻¹ U) / √noise. Unlike a Cholesky factor, it does not depend on the order of the assets.
    """

    loadings: np.ndarray  # [..., Q, P]
    noise: np.ndarray  # [..., P]

    @cached_property
    def parts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """√noise, U, the nodes' posterior precision I + U Uᵀ, and its inverse."""
        deviation = np.sqrt(self.noise)
        U = self.loadings * (1 / deviation)[..., None, :]
        precision = U @ U.swapaxes(-1, -2) + np.eye(U.shape[-2])
        return deviation, U, precision, np.linalg.inv(precision)

    @cached_property
    def _root(self) -> np.ndarray:
        return np.linalg.cholesky(self.parts[2])

    @cached_property
    def _mixer(self) -> np.ndarray:
        return np.linalg.inv(self._root + np.eye(self._root.shape[-1]))

    @cached_property
    def _variance(self) -> np.ndarray:
        return np.einsum("...qp,...qp->...p", self.loadings, self.loadings) + self.noise

    @cached_property
    def gain(self) -> tuple[np.ndarray, np.ndarray]:
        """The nodes' Kalman gain [..., Q, P], and each asset's noise over its variance given the other assets."""
        _, U, _, covariance = self.parts
        gain = covariance @ U
        return gain, np.maximum(1 - np.einsum("...qp,...qp->...p", gain, U), 1e-9)

    def variance(self) -> np.ndarray:
        return self._variance

    def matrix(self) -> np.ndarray:
        return self.loadings.T @ self.loadings + np.diag(self.noise)

    def columns(self, chosen: np.ndarray) -> "Factored":
        return Factored(self.loadings[..., chosen], self.noise[..., chosen])

    def ignoring(self, seen: np.ndarray) -> "Factored":
        """With each asset that is not `seen` made an independent standard normal."""
        return Factored(self.loadings * seen[..., None, :], np.where(seen, self.noise, 1.0))

    def log_determinant(self) -> np.ndarray:
        return 2 * np.log(diagonal_of(self._root)).sum(-1) + np.log(self.noise).sum(-1)

    def solve(self, vector: np.ndarray) -> np.ndarray:
        deviation, U, _, covariance = self.parts
        x = vector / deviation
        return (x - x @ U.T @ covariance @ U) / deviation

    def whiten(self, vectors: np.ndarray) -> np.ndarray:
        """A⁻¹ v."""
        deviation, U, _, covariance = self.parts
        x = vectors / deviation
        nodes = times_matrix(times_matrix(x, U.swapaxes(-1, -2)), covariance)
        return x - times_matrix(times_matrix(times_matrix(nodes, self._root), self._mixer), U)

    def colour(self, vectors: np.ndarray) -> np.ndarray:
        """A v."""
        deviation, U, _, _ = self.parts
        return (vectors + vectors @ U.T @ self._mixer.T @ U) * deviation

    def exposures(self, weights: np.ndarray) -> np.ndarray:
        """Aᵀ w."""
        deviation, U, _, _ = self.parts
        x = weights * deviation
        return x + x @ U.T @ self._mixer @ U

    @property
    def _market(self) -> np.ndarray:
        """The portfolio that holds each asset as it follows the first node."""
        return self.loadings[0] / self.variance()

    def _same_market(self, loadings: np.ndarray) -> np.ndarray:
        """Other loadings, rotated so that their first node is this one's, since the skew goes with it."""
        return market_rotation(loadings @ self._market) @ loadings

    def leading_direction(self) -> np.ndarray:
        """The market's exposures, as a unit vector."""
        direction = self.exposures(self._market)
        return direction / max(np.linalg.norm(direction), 1e-300)

    def along_market(self, returns: np.ndarray) -> tuple[float, float]:
        """The whitened return along the leading direction u, and Σ u⁴."""
        portfolio = self._market
        exposures = self.exposures(portfolio)
        norm = max(np.linalg.norm(exposures), 1e-300)
        return float(portfolio @ returns / norm), float(np.square(np.square(exposures / norm)).sum())

    def squared_norm(self, scale: np.ndarray) -> float:
        loadings, noise = self.loadings * scale, self.noise * scale**2
        return float(np.square(loadings @ loadings.T).sum() + noise @ (2 * np.square(loadings).sum(0) + noise))

    def plus(self, other: Self, scale: np.ndarray) -> "Factored":
        """Σ + diag(scale) other diag(scale). Past a rank of 128, the faintest directions move to the diagonal."""
        loadings, noise = np.vstack([self.loadings, other.loadings * scale]), self.noise + other.noise * scale**2
        rotation = np.linalg.eigh((loadings / noise) @ loadings.T)[1][:, ::-1]
        kept, dropped = np.split(rotation.T @ loadings, [min(_MOST_SUMMED_RANK, len(noise))])
        return Factored(self._same_market(kept), noise + np.square(dropped).sum(0))

    def mapped(self, left: np.ndarray, right: np.ndarray) -> "Factored":
        """The covariance of y + y left right, for left [P, K] and right [K, P].

        Past 128 assets the noise is left as it is: a few broad portfolios y left hold almost none of it.
        """
        loadings, deviation = self.loadings + self.loadings @ left @ right, np.sqrt(self.noise)
        if len(deviation) > _MOST_SUMMED_RANK:
            return Factored(loadings, self.noise)
        root = np.vstack([loadings, np.diag(deviation) + deviation[:, None] * left @ right]) / deviation
        values, vectors = np.linalg.eigh(root.T @ root)
        least = min(values[0], 1.0)
        rotated = (vectors * np.sqrt(values - least)).T[::-1]
        return Factored(self._same_market(rotated * deviation), least * self.noise)


@dataclass(eq=False)
class Dense:
    """A full matrix, whose root A is its Cholesky factor."""

    values: np.ndarray  # [P, P]

    @cached_property
    def _root(self) -> np.ndarray:
        return scipy.linalg.cholesky(self.values.T, lower=True, check_finite=False)

    def variance(self) -> np.ndarray:
        return self.values.diagonal()

    def matrix(self) -> np.ndarray:
        return self.values

    def columns(self, chosen: np.ndarray) -> "Dense":
        return Dense(self.values[np.ix_(chosen, chosen)])

    def log_determinant(self) -> np.ndarray:
        return 2 * np.log(self._root.diagonal()).sum()

    def solve(self, vector: np.ndarray) -> np.ndarray:
        return scipy.linalg.cho_solve((self._root, True), vector.T, check_finite=False).T

    def whiten(self, vectors: np.ndarray) -> np.ndarray:
        return scipy.linalg.solve_triangular(self._root, vectors.T, lower=True, check_finite=False).T

    def colour(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self._root.T

    def exposures(self, weights: np.ndarray) -> np.ndarray:
        return weights @ self._root

    def squared_norm(self, scale: np.ndarray) -> float:
        return float(scale**2 @ np.square(self.values) @ scale**2)

    def plus(self, other: Self, scale: np.ndarray) -> "Dense":
        return Dense(self.values + other.values * np.outer(scale, scale))

    def mapped(self, left: np.ndarray, right: np.ndarray) -> "Dense":
        half = self.values + self.values @ left @ right
        return Dense(half + right.T @ (left.T @ half))


class Covariance(NamedTuple):
    """diag(scale) core diag(scale). Units go into `scale`, so a filter and its forecast share one factorisation."""

    core: Factored | Dense
    scale: np.ndarray  # [P]
    rare: np.ndarray | None = None  # [P]: the part of the core's diagonal that only rare days bring

    def variance(self) -> np.ndarray:
        return self.core.variance() * self.scale**2

    def matrix(self) -> np.ndarray:
        return self.core.matrix() * np.outer(self.scale, self.scale)

    def columns(self, chosen: np.ndarray) -> "Covariance":
        """For a mask or positions."""
        if chosen.dtype == bool and chosen.all():
            return self
        rare = None if self.rare is None else self.rare[chosen]
        return Covariance(self.core.columns(chosen), self.scale[chosen], rare)

    def block(self, positions: np.ndarray) -> np.ndarray:
        """The matrix of these assets, which may repeat."""
        unique, repeats = np.unique(positions, return_inverse=True)
        return self.columns(unique).matrix()[np.ix_(repeats, repeats)]

    def log_determinant(self) -> float:
        return float(self.core.log_determinant() + 2 * np.log(self.scale).sum())

    def whiten(self, vectors: np.ndarray) -> np.ndarray:
        return self.core.whiten(vectors / self.scale)

    def exposures(self, weights: np.ndarray) -> np.ndarray:
        return self.core.exposures(weights * self.scale)

    def volatilities(self, weights: np.ndarray) -> np.ndarray:
        return np.linalg.norm(self.exposures(weights), axis=1)

    def times(self, weights: np.ndarray) -> np.ndarray:
        """w Σ: each asset's covariance with each portfolio."""
        return self.core.colour(self.exposures(weights)) * self.scale

    def minimum_variance_weights(self) -> np.ndarray:
        weights = self.core.solve(1 / self.scale) / self.scale
        return weights / weights.sum()

    def plus(self, other: "Covariance") -> "Covariance":
        ratio = other.scale / self.scale
        rare = [part * factor for part, factor in ((self.rare, 1.0), (other.rare, ratio**2)) if part is not None]
        core = self.core.plus(other.core, ratio)  # type: ignore[arg-type]
        return Covariance(core, self.scale, np.sum(rare, 0) if rare else None)

    def mapped(self, left: np.ndarray, right: np.ndarray) -> "Covariance":
        """The covariance of y + y left right."""
        core, rare = self.core.mapped(left * self.scale[:, None], right / self.scale), self.rare
        if rare is not None:
            rare = rare * core.noise / self.core.noise  # type: ignore[union-attr]
        return Covariance(core, self.scale, rare)
