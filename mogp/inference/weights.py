"""The weights' half of a sweep: the optimal q(v_i) of every output, given the nodes' moments."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import tensorflow as tf

from mogp.algebra import blocks
from mogp.algebra.basis import Basis
from mogp.algebra.linalg import eigh, tensor
from mogp.algebra.prior import Features
from mogp.inference.levels import Levels, Spectrum, improve
from mogp.inference.messages import Moments, Sites
from mogp.inference.observations import Observations
from mogp.inference.progress import leave_one_out_scores

_SCORED_ROWS = 250


class WeightUpdate:
    """Cov v_i = U diag(d_i) Uᵀ and E v_i = Cov(v_i) b_i / σ_i², with U the eigenvectors of A = Σ_n Φ_nᵀ E_n Φ_n.

    A is shared by the outputs with the same gaps, and b_i = Σ_n y_ni Φ_nᵀ μ_n. The levels are refined in that basis
    until they gain less than `tolerance`; None leaves them as given. Costs O(N P R + P R² + G (N R² + R³)).
    """

    def __init__(
        self, data: Observations, features: Features, nodes: Moments, levels: Levels, tolerance: float | None
    ) -> None:
        self.data, self.features, self.nodes, self.tolerance = data, features, nodes, tolerance
        self._moments = nodes.padded(features.prior.num_functions)
        self._second = self._moments.second()
        self._masks = [tensor(pattern[:, None, None].astype(float)) for pattern in data.patterns]

        design = tf.concat(blocks.scale(features.blocks, self._moments.mean), 1)
        targets = tf.split(tf.matmul(data.Y, design, transpose_a=True), data.sizes)
        spectra = [eigh(blocks.gram(features.blocks, self._second * mask)) for mask in self._masks]
        self.eigenvectors = [vectors for _, vectors in spectra]
        eigenvalues = tf.nn.relu(tf.stack([values for values, _ in spectra]))
        self._rotated = tf.concat([tf.matmul(b, U) for b, U in zip(targets, self.eigenvectors, strict=True)], 0)
        left_out = tf.reduce_sum(features.residual * tf.linalg.diag_part(self._second), 1).numpy()
        self.spectrum = Spectrum(
            eigenvalues if len(spectra) == 1 else tf.gather(eigenvalues, data.groups),
            tf.square(self._rotated),
            data.squares.numpy(),
            np.einsum("gn,n->g", data.patterns, left_out)[data.groups],
            data.counts.numpy(),
        )
        self.fit = improve(self.spectrum, levels, tolerance or 0.0, rounds=0 if tolerance is None else 6)
        self.levels = self.fit.levels
        self.log_prior = features.prior.log_prior()[0] + self.levels.log_prior().sum()
        self.value = float(self.fit.bound.sum() + self.log_prior)  # the bound, less the nodes' own terms

    @property
    def parameters(self) -> np.ndarray:
        return self.features.prior.parameters

    def moved(self, parameters: np.ndarray) -> "WeightUpdate":
        features = Features(self.features.prior.at(parameters), self.data.X)
        return WeightUpdate(self.data, features, self.nodes, self.levels, self.tolerance)

    def exact(self, levels: Levels) -> "WeightUpdate":
        """With every distinct input for an inducing point."""
        prior, inputs = self.features.prior, np.unique(self.data.X, axis=0)
        prior = replace(prior, bases=tuple(Basis.exact(basis.kernel, inputs) for basis in prior.bases))
        return WeightUpdate(self.data, Features(prior, self.data.X), self.nodes, levels, None)

    @cached_property
    def variances(self) -> tf.Tensor:
        """d [P, R]."""
        return self.fit.shrinkage * tensor(self.levels.scale[:, None])

    @cached_property
    def means(self) -> tf.Tensor:
        """E v [P, R]."""
        rotated = self.variances * self._rotated * tensor(1 / self.levels.noise[:, None])
        parts = zip(tf.split(rotated, self.data.sizes), self.eigenvectors, strict=True)
        return tf.concat([tf.matmul(part, U, transpose_b=True) for part, U in parts], 0)

    @cached_property
    def residual_precision(self) -> np.ndarray:
        """Σ_i s_i / σ_i² over the outputs observed in each row [N]: what a unit of residual variance costs."""
        totals = np.bincount(self.data.groups, self.levels.scale / self.levels.noise)
        return np.einsum("gn,g->n", self.data.patterns, totals)

    @cached_property
    def _sums(self) -> tuple[Sites, list[tf.Tensor]]:
        """The nodes' sites, and the gradient by the features. Both come from H = Y τ E V and G = Σ τ_i E v_i v_iᵀ."""
        own, sizes = self.features.blocks, self.data.sizes
        precisions = tensor(1 / self.levels.noise[:, None])
        weighted = self.means * precisions
        H = blocks.split_like(tf.matmul(self.data.Y, weighted), own)
        precision = tf.linalg.diag(self.features.residual * tensor(self.residual_precision[:, None]))
        by_blocks = blocks.scale(H, self._moments.mean)
        groups = (tf.split(rows, sizes) for rows in (self.means, weighted, self.variances * precisions))
        for U, mask, means, scaled, variances in zip(self.eigenvectors, self._masks, *groups, strict=True):
            G = tf.matmul(means, scaled, transpose_a=True)
            G += tf.matmul(U * tf.reduce_sum(variances, 0), U, transpose_b=True)
            projected, gradients = blocks.project(own, G, self._second * mask)
            precision += projected * mask
            by_blocks = [total - part for total, part in zip(by_blocks, gradients, strict=True)]
        return Sites(blocks.contract(own, H), precision), by_blocks

    @property
    def sites(self) -> Sites:
        return self._sums[0].unpadded(self.nodes.mean.shape[1])

    @cached_property
    def by_residual(self) -> tf.Tensor:
        return tf.linalg.diag_part(self._second) * tensor(-0.5 * self.residual_precision[:, None])

    @cached_property
    def slope(self) -> tuple[np.ndarray, np.ndarray]:
        mean_squares = tf.reduce_sum(tf.square(self.means) * tensor(1 / self.levels.scale[:, None]), 0)
        return self.features.gradient(self._sums[1], self.by_residual, mean_squares.numpy())

    def leave_one_out(self) -> dict[str, float]:
        rows = np.arange(0, len(self.data.X), 1 + len(self.data.X) // _SCORED_ROWS)
        design = tf.gather(tf.concat(blocks.scale(self.features.blocks, self._moments.mean), 1), rows)
        parts = zip(self.eigenvectors, tf.split(self.variances, self.data.sizes), strict=True)
        spread = tf.concat([tf.matmul(tf.square(design @ U), d, transpose_b=True) for U, d in parts], 1).numpy()
        kept = np.maximum(1 - spread / self.levels.noise, 1e-12)
        Y, seen = tf.gather(self.data.Y, rows).numpy(), self.data.patterns[:, rows][self.data.groups].T
        errors = (Y - tf.matmul(design, self.means, transpose_b=True).numpy()) / kept
        return leave_one_out_scores(Y[seen], errors[seen], (self.levels.noise / kept)[seen])

    @property
    def divergence(self) -> float:
        """Σ_i KL(q(v_i) ‖ p(v_i))."""
        log_shrinkage = float(tf.reduce_sum(tf.math.log(self.fit.shrinkage)))
        return 0.5 * float((self.fit.signal_squares / self.levels.scale - self.fit.determined).sum() - log_shrinkage)
