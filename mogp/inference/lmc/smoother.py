"""Independent regressions of some nodes' scores on one kernel, each with the best variance and noise for it."""

from functools import cached_property
from typing import Self

import numpy as np

from mogp.inducing.basis import Basis
from mogp.linalg.backend import NUMPY
from mogp.linalg.batched import eigh

_RATIOS = np.exp(np.arange(-7, 24, 0.15))  # of a node's variance to its noise


class Eigenfeatures:
    """A basis at the rows X. Its features are centred, as if each node's constant were free."""

    def __init__(self, basis: Basis, X: np.ndarray) -> None:
        self.basis, self.X, features = basis, X, basis.features(X, NUMPY)
        self.values, self.pullback = features.values - features.values.mean(0), features.pullback
        self.residual = float(features.residual.sum())
        eigenvalues, self.eigenvectors = eigh(self.values.T @ self.values)
        self.eigenvalues = np.maximum(eigenvalues, 0.0)

    def project(self, scores: np.ndarray) -> np.ndarray:
        """[M, Q], in the eigenbasis."""
        return self.eigenvectors.T @ (self.values.T @ scores)


class Smoother:
    """The collapsed ELBO of centred scores z [N, Q], each with the covariance σ² (I + r k) and σ² ≥ its floor.

    In the eigenbasis, every ratio r on a grid costs O(M), and the best σ² for it has a closed form.
    """

    def __init__(self, features: Eigenfeatures, scores: np.ndarray, floors: np.ndarray) -> None:
        self.features, self._scores, self._floors, N = features, scores, floors, len(scores)
        self._projected = features.project(scores)
        inflation = 1 + np.outer(_RATIOS, features.eigenvalues)
        unexplained = np.square(scores).sum(0) - (_RATIOS[:, None] / inflation) @ np.square(self._projected)
        unexplained = np.abs(unexplained)  # rounding must not pass for a perfect fit
        noise = np.maximum(unexplained / N, floors)
        price = np.log(inflation).sum(1) + _RATIOS * features.residual
        elbos = -0.5 * (N * np.log(2 * np.pi * noise) + unexplained / noise + price[:, None])
        best = elbos.argmax(0), np.arange(len(floors))
        self.ratios, self.noise, self.elbo = _RATIOS[best[0]], noise[best], float(elbos[best].sum())
        self._gains = self.ratios / inflation[best[0]].T  # [M, Q]
        self.value = self.elbo + features.basis.kernel.log_prior()[0]

    @property
    def parameters(self) -> np.ndarray:
        return self.features.basis.kernel.parameters

    def moved(self, parameters: np.ndarray) -> Self:
        basis, X = self.features.basis, self.features.X
        features = Eigenfeatures(Basis(basis.kernel.at(parameters), basis.points), X)
        return type(self)(features, self._scores, self._floors)

    @cached_property
    def slope(self) -> tuple[np.ndarray, np.ndarray]:
        features, kernel, U = self.features, self.features.basis.kernel, self.features.eigenvectors
        means = U @ (self._gains * self._projected)
        errors = (self._scores - features.values @ means) / self.noise
        by_values = errors @ means.T - features.values @ ((U * self._gains.sum(1)) @ U.T)
        by_residual = np.full(len(errors), -0.5 * self.ratios.sum())
        # Centred features have a centred gradient, so the pullback needs no other correction.
        gradient = features.pullback(by_values, by_residual) + kernel.log_prior()[1]
        determined = float(features.eigenvalues @ self._gains.sum(1))
        return gradient, np.full(len(gradient), kernel.stiffness * determined / max(len(gradient), 1) + 0.25)

    def misfits(self, scores: np.ndarray) -> list[np.ndarray]:
        """Zᵀ Cov(z_q)⁻¹ Z for each node q here, given any scores Z."""
        projected, products = self.features.project(scores), scores.T @ scores
        parts = zip(self._gains.T, self.noise, strict=True)
        return [(products - (projected.T * gains) @ projected) / noise for gains, noise in parts]
