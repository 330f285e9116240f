"""The nodes given the weights: f̂ = Φ u + ε in each chain, under a Gaussian site on each row.

What the features leave out of a node counts as part of its noise ε.
"""

from typing import NamedTuple

import numpy as np

from mogp.inference.mcmc.cells import Cells
from mogp.inference.mcmc.features import ChainFeatures
from mogp.inference.shared.noise_scale import NOISE_FLOOR
from mogp.inference.sparse.nodes import integrate_noise
from mogp.inference.sparse.sites import NodeSites
from mogp.linalg import blocks, ops
from mogp.linalg.batched import inverse_root
from mogp.posteriors.base import chunks


def node_sites(
    features: ChainFeatures, coefficients: np.ndarray, cells: Cells, noise: np.ndarray, scale: np.ndarray, count: int
) -> NodeSites:
    """What the cells say about the `count` nodes of each row, given the weights. Chains' rows follow each other."""
    precisions, (C, N, J), parts = cells.precisions / noise[:, None], features.residual.shape, features.blocks
    linear, precision = 0.0, ops.diagonal_matrix(features.residual * (precisions @ scale[..., None]))
    for outputs in chunks(noise.shape[1], C * N * J):
        W = ops.stack(blocks.apply(parts, coefficients[:, outputs]), 2)
        weighted = W * precisions[:, :, None, outputs]
        linear += np.asarray(ops.matmul(weighted, cells.Y[:, outputs, None]))
        precision += np.asarray(ops.matmul(weighted, W, transpose_b=True))
    return NodeSites(np.reshape(linear, (-1, J)), precision.reshape(-1, J, J)).unpadded(count)


class NodePrior(NamedTuple):
    features: ChainFeatures
    noise: np.ndarray  # σ_f² [C, Q]

    @property
    def noise_by_row(self) -> np.ndarray:
        return self.noise[:, None] + self.features.residual + NOISE_FLOOR


class _Regression:
    """u under sites (h, Π) on Φ u: its precision is I + Σ_n Φ_nᵀ Π_n Φ_n = L Lᵀ. Costs O(N R² + R³) for each chain."""

    def __init__(self, prior: NodePrior, linear: np.ndarray, precision: np.ndarray) -> None:
        self._prior, self._linear, self._precision, features = prior, linear, precision, prior.features
        self._blocks = features.blocks
        self._root, self._log_determinant = inverse_root(ops.add_diagonal(blocks.gram(self._blocks, precision), 1.0))
        targets = ops.total(features.values * (linear @ features.membership), 1)[:, None]
        self._whitened = np.asarray(ops.matmul(targets, self._root, transpose_b=True))

    def value(self) -> np.ndarray:
        collapsed = np.square(self._whitened).sum((1, 2)) - np.asarray(self._log_determinant)
        return 0.5 * collapsed + self._prior.features.log_prior

    def inducing(self, rng: np.random.Generator) -> np.ndarray:
        """A draw of u [C, 1, R]."""
        return np.asarray(ops.matmul(self._whitened + rng.standard_normal(self._whitened.shape), self._root))

    def gradient(self) -> tuple[np.ndarray, np.ndarray]:
        """By log σ_f² and the prior's parameters; and by Φ u at its mean [C, N, Q]."""
        (features, noise), precision, mean = self._prior, self._precision, ops.matmul(self._whitened, self._root)
        errors = self._linear - ops.matvec(precision, features.functions(mean))
        covariance = ops.matmul(self._root, self._root, transpose_a=True)
        projected, pulls = blocks.project(self._blocks, covariance, precision)
        by_noise = 0.5 * (errors**2 - ops.diagonal(precision) + (precision @ np.asarray(projected) * precision).sum(3))
        by_prior = features.pullback(mean * (errors @ features.membership) - ops.concat(pulls, 2), by_noise)
        return np.hstack([noise * by_noise.sum(1), by_prior]), errors


class KnownNodes(_Regression):
    """The prior density of f̂ [C, N, Q]."""

    def __init__(self, prior: NodePrior, nodes: np.ndarray) -> None:
        self._nodes, self._noise = nodes, prior.noise_by_row
        super().__init__(prior, nodes / self._noise, ops.diagonal_matrix(1 / self._noise))

    def value(self) -> np.ndarray:
        return super().value() - 0.5 * (self._nodes * self._linear + np.log(self._noise)).sum((1, 2))


class IntegratedNodes(_Regression):
    """The likelihood of the sites, with u and f̂ integrated out."""

    def __init__(self, prior: NodePrior, sites: NodeSites) -> None:
        noise = prior.noise_by_row
        noisy, clean, _ = integrate_noise(sites, noise.reshape(sites.linear.shape))
        self._offset, self._gain, self._covariance, self._given, *on_clean = (
            part.reshape(*noise.shape[:2], *part.shape[1:]) for part in (*noisy, sites.linear, *clean)
        )
        super().__init__(prior, *on_clean)

    def value(self) -> np.ndarray:
        of_noise = (self._offset * self._given).sum(2) + np.linalg.slogdet(self._gain)[1]
        return super().value() + 0.5 * of_noise.sum(1)

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """u [C, 1, R] and f̂ [C, N, Q]."""
        u = self.inducing(rng)
        mean = self._offset + ops.matvec(self._gain, self._prior.features.functions(u), transpose_a=True)
        return u, mean + ops.matvec(np.linalg.cholesky(self._covariance), rng.standard_normal(mean.shape))
