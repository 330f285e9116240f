"""The weights' half of a sweep: the optimal q(v_i) of every output, given the nodes' moments."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from mogp.inducing.basis import Basis
from mogp.inducing.prior import Features
from mogp.inference.shared.noise_scale import NoiseScale
from mogp.inference.shared.observations import Observations
from mogp.inference.shared.progress import leave_one_out_scores
from mogp.inference.sparse import reduction
from mogp.inference.sparse.regressions import Bases, OutputSums, Regressions
from mogp.inference.sparse.sites import NodeSites
from mogp.linalg import blocks, ops
from mogp.linalg.ops import Array
from mogp.posteriors.factors import Factors
from mogp.posteriors.moments import Moments

_SCORED_ROWS = 250


class WeightUpdate(Regressions):
    """The regressions with A = Σ_n Φ_nᵀ E_n Φ_n, shared by the outputs with the same gaps, and b_i = Σ_n y_ni Φ_nᵀ μ_n.

    Costs O(N P R + P R² + Σ_g (N_g R² + R³)), for groups g that have seen N_g rows.
    """

    @ops.host_work()
    def __init__(
        self, data: Observations, features: Features, nodes: Moments, noise_scale: NoiseScale, tolerance: float | None
    ) -> None:
        self.data, self.features, self.nodes = data, features, Moments(*map(features.backend.array, nodes))
        self._moments = self.nodes.padded(features.prior.num_functions)
        self._second = self._moments.second()
        design = reduction.design(features, self._moments)
        bases, self._responses, squares = self._problem(design, noise_scale)
        residual = np.einsum("gn,n->g", data.patterns, reduction.residual_variance(features, self._second))[data.groups]
        super().__init__(
            bases,
            OutputSums(self._rotated_targets(design, bases), squares, residual, data.counts),
            noise_scale,
            tolerance,
            features.backend.dtype,
            holds_noise=data.is_weighed,
        )
        self.log_prior = features.prior.log_prior()[0] + self.noise_scale.log_prior().sum()

    @property
    def value(self) -> float:
        """The terms of the ELBO that depend on the weights' hyperparameters."""
        return float(self.fit.elbos.sum() + self.log_prior)

    def _problem(self, design: Array, noise_scale: NoiseScale) -> tuple[Bases, Array, Array]:
        """The bases, the responses [N, P] and their squares [P]."""
        grams = reduction.grams(self.features, self._second, self.data.pattern_rows)
        backend = self.features.backend
        backend = backend if len(self.data.sizes) == 1 else replace(backend, dtype=np.float64)  # see `_rotated_targets`
        return Bases(*reduction.eigenbases(grams), self.data.sizes), self.data.Y_on(backend), self.data.squares

    def _times_responses(self, A: Array, transpose: bool = False) -> Array:
        """Y A or Yᵀ A, in the responses' precision."""
        return ops.matmul_in(ops.dtype(self._responses), self._responses, A, transpose_a=transpose)

    def _rotated_targets(self, design: Array, bases: Bases) -> Array:
        """b [P, R] in the eigenbasis."""
        if ops.dtype(self._responses) is np.float64:
            return bases.rotated(self._times_responses(design, transpose=True))
        # Rotated first, or rounding in the strong directions would leak into the weak ones.
        (U,) = bases.eigenvectors
        return self._times_responses(ops.matmul(design, U), transpose=True)

    @property
    def parameters(self) -> np.ndarray:
        return self.features.prior.parameters

    def moved(self, parameters: np.ndarray) -> Self:
        self.features.release()  # the search seldom comes back
        return type(self)(self.data, self.features.at(parameters), self.nodes, self.noise_scale, self.tolerance)

    def exact(self, noise_scale: NoiseScale) -> Self:
        """With every distinct input for an inducing point."""
        prior, inputs = self.features.prior, np.unique(self.data.X, axis=0)
        prior = replace(prior, bases=tuple(Basis.exact(basis.kernel, inputs) for basis in prior.bases))
        return type(self)(self.data, self.data.features(prior, noise_scale.noise), self.nodes, noise_scale, None)

    def factors(self, share: float = 1.0) -> Factors:
        """With the outputs in the caller's order."""
        return super().factors().columns(np.argsort(self.data.order))

    @cached_property
    def residual_precision(self) -> np.ndarray:
        return reduction.residual_precision(self.noise_scale, self.data.patterns, self.data.groups)

    def _project(self, seconds: Iterator[Array]) -> tuple[Array, list[Array]]:
        return reduction.projected(self.features, seconds, self.data.pattern_rows, self._second)

    @cached_property
    @ops.host_work()
    def _sums(self) -> tuple[NodeSites, list[Array]]:
        """The nodes' sites, and the gradient by the features. Both come from H = Y τ E V and G = Σ τ_i E v_i v_iᵀ."""
        H = self._times_responses(self.weighted_means())
        projection, pulls = self._project(self.second_moments(self.features.backend.dtype))
        pushes = blocks.scale(blocks.split_like(H, self.features.blocks), self._moments.mean)
        sites = reduction.sites(self.features, H, projection, self.residual_precision)
        return sites, [push - pull for push, pull in zip(pushes, pulls, strict=True)]

    @cached_property
    def padded_sites(self) -> NodeSites:
        """On the mean process's node too. They come with the gradient, if that has been asked for."""
        if "_sums" in vars(self):
            return self._sums[0]
        H = self._times_responses(self.weighted_means())
        return reduction.sites_of(self, self.features, H, self.data.pattern_rows, self.residual_precision)

    @property
    def sites(self) -> NodeSites:
        return self.padded_sites.unpadded(self.nodes.mean.shape[1])

    @cached_property
    def by_residual(self) -> Array:
        return ops.diagonal(self._second) * (-0.5 * self.residual_precision[:, None])

    @cached_property
    @ops.host_work()
    def slope(self) -> tuple[np.ndarray, np.ndarray]:
        mean_squares = ops.dot(self.means, self.means * (1 / self.noise_scale.scale[:, None]), 0)
        slope = self.features.gradient(self._sums[1], self.by_residual, np.asarray(mean_squares))
        self._sums[1].clear()  # as large as the features
        return slope

    def leave_one_out(self) -> dict[str, float]:
        rows = np.arange(0, len(self.data.X), 1 + len(self.data.X) // _SCORED_ROWS)
        design = reduction.design(
            replace(self.features, X=self.data.X[rows]), Moments(*(ops.gather(part, rows) for part in self._moments))
        )
        parts = zip(self.eigenvectors, ops.split(self.variances, self.bases.sizes), strict=True)
        spread = np.hstack([ops.matmul(ops.matmul(design, U) ** 2, d, transpose_b=True) for U, d in parts])
        weights = self.data.patterns[:, rows][self.data.groups].T
        kept = np.maximum(1 - spread * weights / self.noise_scale.noise, 1e-12)
        Y = ops.ratio(self.data.Y[rows], weights)
        errors = (Y - np.asarray(ops.matmul(design, self.means, transpose_b=True))) / kept
        seen = weights > 0
        return leave_one_out_scores(Y[seen], errors[seen], (self.noise_scale.noise / kept)[seen] / weights[seen])
