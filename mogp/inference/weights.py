"""The weights' half of a sweep: the optimal q(v_i) of every output, given the nodes' moments."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import tensorflow as tf

from mogp.algebra import blocks
from mogp.algebra.basis import Basis
from mogp.algebra.linalg import tensor
from mogp.algebra.prior import Features
from mogp.inference import reduction
from mogp.inference.levels import Levels, Spectrum, expected_noise, improve
from mogp.inference.messages import Moments, Sites
from mogp.inference.observations import Observations
from mogp.inference.progress import leave_one_out_scores

_SCORED_ROWS = 250


class Factors(NamedTuple):
    """q(v_i) = N(means_i, U diag(scales_i / (1 + ratios_i λ)) Uᵀ), with the U and λ of output i's group."""

    means: np.ndarray  # [P, R]
    groups: np.ndarray  # [P]
    ratios: np.ndarray  # [P]
    scales: np.ndarray  # [P]
    noise: np.ndarray  # E σ² [P]
    eigenvalues: np.ndarray  # [G, R]
    eigenvectors: np.ndarray  # [G, R, R]

    def columns(self, outputs: np.ndarray | slice) -> "Factors":
        used, groups = np.unique(self.groups[outputs], return_inverse=True)
        own = (values[outputs] for values in (self.ratios, self.scales, self.noise))
        return Factors(self.means[outputs], groups, *own, self.eigenvalues[used], self.eigenvectors[used])  # type: ignore[call-arg]

    @classmethod
    def joined(cls, parts: list["Factors"]) -> "Factors":
        firsts = np.cumsum([0, *(len(part.eigenvalues) for part in parts)])
        renumbered = [part._replace(groups=part.groups + first) for part, first in zip(parts, firsts, strict=False)]
        return cls(*map(np.concatenate, zip(*renumbered, strict=True)))

    def variances(self) -> np.ndarray:
        return self.scales[:, None] / (1 + self.ratios[:, None] * self.eigenvalues[self.groups])


class WeightUpdate:
    """Cov v_i = U diag(d_i) Uᵀ and E v_i = Cov(v_i) b_i / σ_i², with U the eigenvectors of A = Σ_n Φ_nᵀ E_n Φ_n.

    A is shared by the outputs with the same gaps, and b_i = Σ_n y_ni Φ_nᵀ μ_n. The levels are refined in that basis
    until they gain less than `tolerance`; None leaves them as given. Costs O(N P R + P R² + Σ_g (N_g R² + R³)).
    """

    def __init__(
        self, data: Observations, features: Features, nodes: Moments, levels: Levels, tolerance: float | None
    ) -> None:
        self.data, self.features, self.nodes, self.tolerance = data, features, nodes, tolerance
        self._moments = nodes.padded(features.prior.num_functions)
        self._second = self._moments.second()
        self._design = reduction.design(features, self._moments)
        eigenvalues, squares = self._set_up(levels)
        targets = tf.matmul(self._responses, self._design, transpose_a=True)
        self._rotated = reduction.by_group(targets, self._sizes, self.eigenvectors)
        left_out = np.einsum("gn,n->g", data.patterns, reduction.left_out(features, self._second))[data.groups]
        self.spectrum = Spectrum(eigenvalues, tf.square(self._rotated), squares, left_out, data.counts.numpy())
        self.fit = improve(self.spectrum, levels, tolerance or 0.0, rounds=0 if tolerance is None else 6)
        self.levels = self.fit.levels
        self.log_prior = features.prior.log_prior()[0] + self.levels.log_prior().sum()
        self.value = float(self.fit.bound.sum() + self.log_prior)  # the bound, less the nodes' own terms

    def _set_up(self, levels: Levels) -> tuple[tf.Tensor, np.ndarray]:
        """Finds the groups' bases. Returns each output's λ, or the one that all share, and ‖y‖²."""
        data = self.data
        self._responses, self._sizes, self._coverage = data.Y, data.sizes, np.ones(len(data.order))
        grams = (reduction.gram(self.features, self._second, rows) for rows in data.rows)
        self._eigenvalues, self.eigenvectors = reduction.eigenbases(grams)
        own = self._eigenvalues if len(data.sizes) == 1 else tf.gather(self._eigenvalues, data.groups)
        return own, data.squares.numpy()

    @property
    def parameters(self) -> np.ndarray:
        return self.features.prior.parameters

    def moved(self, parameters: np.ndarray) -> Self:
        features = Features(self.features.prior.at(parameters), self.data.X)
        return type(self)(self.data, features, self.nodes, self.levels, self.tolerance)

    def exact(self, levels: Levels) -> Self:
        """With every distinct input for an inducing point."""
        prior, inputs = self.features.prior, np.unique(self.data.X, axis=0)
        prior = replace(prior, bases=tuple(Basis.exact(basis.kernel, inputs) for basis in prior.bases))
        return type(self)(self.data, Features(prior, self.data.X), self.nodes, levels, None)

    @cached_property
    def _coefficients(self) -> tuple[tf.Tensor, tf.Tensor]:
        return reduction.coefficients(self._rotated, self.fit)

    @property
    def variances(self) -> tf.Tensor:
        """d [P, R]."""
        return self._coefficients[1]

    @cached_property
    def means(self) -> tf.Tensor:
        """E v [P, R]."""
        return reduction.by_group(self._coefficients[0], self._sizes, self.eigenvectors, back=True)

    def factors(self) -> Factors:
        """With the outputs in the caller's order."""
        groups, levels = np.repeat(np.arange(len(self._sizes)), self._sizes), self.levels
        ratios, noise = self._coverage * levels.scale / levels.noise, expected_noise(self.spectrum, self.fit)
        bases = self._eigenvalues.numpy(), np.stack(self.eigenvectors)
        return Factors(self.means.numpy(), groups, ratios, levels.scale, noise, *bases).columns(
            np.argsort(self.data.order)
        )

    @cached_property
    def residual_precision(self) -> np.ndarray:
        """Σ_i s_i / σ_i² over the outputs observed in each row [N]: what a unit of residual variance costs."""
        totals = np.bincount(self.data.groups, self.levels.scale / self.levels.noise)
        return np.einsum("gn,g->n", self.data.patterns, totals)

    def _project(self, seconds: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
        if self.data.is_complete:
            return blocks.project(self.features.blocks, seconds[0], self._second)
        return reduction.projected(self.features, zip(self.data.rows, seconds, strict=True), self._second)

    @cached_property
    def _sums(self) -> tuple[Sites, list[tf.Tensor]]:
        """The nodes' sites, and the gradient by the features. Both come from H = Y τ E V and G = Σ τ_i E v_i v_iᵀ."""
        precisions = tensor(1 / self.levels.noise[:, None])
        H = tf.matmul(self._responses, self.means * precisions)
        groups = (tf.split(rows, self._sizes) for rows in (*self._coefficients, precisions * self._coverage[:, None]))
        parts = zip(self.eigenvectors, *groups, strict=True)
        projection, pulls = self._project(
            [reduction.turned_back(reduction.second_moment(*own), U) for U, *own in parts]
        )
        pushes = blocks.scale(blocks.split_like(H, self.features.blocks), self._moments.mean)
        sites = reduction.sites(self.features, H, projection, tensor(self.residual_precision))
        return sites, [push - pull for push, pull in zip(pushes, pulls, strict=True)]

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
        design = tf.gather(self._design, rows)
        parts = zip(self.eigenvectors, tf.split(self.variances, self._sizes), strict=True)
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
