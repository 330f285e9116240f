"""The weights' half of a sweep when too many outputs have gaps of their own to factorise each pattern."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.cluster.vq import vq
from scipy.special import chdtri
from sklearn.cluster import kmeans_plusplus

from mogp.inducing.prior import Features
from mogp.inference.plan import FACTOR_VALUES
from mogp.inference.shared.noise_scale import NoiseScale
from mogp.inference.shared.observations import Observations
from mogp.inference.sparse import reduction
from mogp.inference.sparse.regressions import Bases
from mogp.inference.sparse.sites import NodeSites
from mogp.inference.sparse.weights import WeightUpdate
from mogp.kernels.stationary import centre_and_spread
from mogp.linalg import blocks, ops
from mogp.linalg.batched import conjugate_gradients
from mogp.linalg.ops import Array, add_diagonal
from mogp.posteriors.factors import Factors
from mogp.posteriors.moments import Moments
from mogp.posteriors.predictive import chunks

_SOLVED = 1e-5  # nats per cell
_MOST_STEPS = 50
_NEIGHBOURHOOD = 25  # rows
_SMALL_NEIGHBOURHOOD = 8
_BY_CHANCE = 1e-4  # the share of outputs with random gaps that seem to clump
_MOST_NEIGHBOURHOODS = 200
_LONG_GAP = 0.2  # an output is seen this much less often in some neighbourhood than overall
_CAUTION = 0.3  # by which outputs seem less often seen, so that they are matched with wider gaps rather than narrower
_FEWEST_EXPECTED = 12  # cells in a neighbourhood; with fewer, chance looks like a gap


def weight_update(
    data: Observations, features: Features, nodes: Moments, noise_scale: NoiseScale, tolerance: float | None
) -> WeightUpdate:
    update = PooledWeightUpdate if data.is_scattered else WeightUpdate
    return update(data.weighed(noise_scale.noise), features, nodes, noise_scale, tolerance)


def _seen_nearby(data: Observations, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Each output's cells [K, P] in neighbourhoods of about so many rows, and the rows that each has [K]."""
    X, spread = data.X, centre_and_spread(data.X)[1]
    points = (X - X.mean(0)) / np.where(spread > 0, spread, 1.0)
    count = int(np.clip(len(X) // rows, 1, _MOST_NEIGHBOURHOODS))
    owners = vq(points, points[np.random.default_rng(0).permutation(len(X))[:count]])[0]
    seen = np.stack([data.mask[owners == k].sum(0) for k in range(count)]) / data.mask.max(0)
    return seen, np.bincount(owners, minlength=count)


def _clumping(data: Observations) -> np.ndarray:
    """[P]: Pearson's χ² of each output's cells against the pooled pattern, over the most that chance would give."""
    seen, sizes = _seen_nearby(data, _SMALL_NEIGHBOURHOOD)
    expected = np.outer(seen.sum(1) / seen.sum(), seen.sum(0))
    variances = expected * (1 - expected / np.maximum(sizes, 1)[:, None])
    return (np.square(seen - expected) / np.maximum(variances, 1.0)).sum(0) / chdtri(len(sizes), _BY_CHANCE)


def long_gaps(data: Observations) -> np.ndarray:
    """The positions of the outputs that are all but unseen in some region, or whose gaps clump; the worst first."""
    seen, sizes = _seen_nearby(data, _NEIGHBOURHOOD)
    expected, clumping = np.outer(sizes, seen.sum(0) / len(data.X)), _clumping(data)
    missed = np.where((expected >= _FEWEST_EXPECTED) & (seen < _LONG_GAP * expected), expected - seen, 0.0).sum(0)
    badness = missed + np.where(clumping > 1, clumping, 0.0)
    return np.argsort(-badness, kind="stable")[: np.count_nonzero(badness)]


def _exemplars(data: Observations, outputs: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """So many of the outputs, whose gaps are unlike; the rest; and for each of those, the closest of the former."""
    if count == len(outputs):
        return outputs, outputs[:0], outputs[:0]
    seen, sizes = _seen_nearby(data, _SMALL_NEIGHBOURHOOD)
    chosen = np.unique(outputs[kmeans_plusplus(seen.T[outputs], count, random_state=0, n_local_trials=2)[1]])
    rest = np.setdiff1d(outputs, chosen)
    return chosen, rest, chosen[vq(seen.T[rest] - _CAUTION * sizes, seen.T[chosen])[0]]


class PooledWeightUpdate(WeightUpdate):
    """All outputs share one eigenbasis. In variances, cell (n, i) counts as seen with the weight r_n c_i.

    The means are solved exactly, by conjugate gradients. Around them the problem is that of a complete table of working
    responses r_n c_i ŷ + (y - ŷ), with the second term in the observed cells only. Costs O(N P R) for each step.
    """

    def _problem(self, design: Array, noise_scale: NoiseScale) -> tuple[Bases, Array, Array]:
        data, backend = self.data, self.features.backend
        coverage, density = data.patterns.mean(1)[data.groups], np.einsum("gn,g->n", data.patterns, data.sizes)
        self._density = backend.array(density / density.mean())[:, None]
        self._weighted_second = self._second * self._density[:, None]
        gram = reduction.grams(self.features, self._weighted_second)
        bases = Bases(*reduction.eigenbases(gram), [len(coverage)], coverage)
        design = design @ bases.eigenvectors[0]

        # The steps only correct for the difference from the pooled pattern.
        Y, mask, dtype = data.Y_on(replace(backend, dtype=np.float64)), data.mask_on(backend), backend.dtype
        pooled, rounded = self._density * coverage[None], ops.cast(design, dtype)
        difference, precisions = mask - ops.cast(pooled, dtype), backend.array(1 / noise_scale.noise[:, None])
        diagonal = bases.output_eigenvalues() * precisions + 1 / noise_scale.scale[:, None]

        def multiply(V: Array) -> Array:
            cells = ops.matmul(rounded, ops.cast(V, dtype), transpose_b=True) * difference
            return diagonal * V + precisions * ops.matmul_in(dtype, cells, rounded, transpose_a=True)

        targets = precisions * ops.matmul(Y, design, transpose_a=True)
        means = conjugate_gradients(multiply, lambda V: V / diagonal, targets, _SOLVED * data.num_cells, _MOST_STEPS)
        fitted = ops.matmul(design, means, transpose_b=True)
        errors = Y - fitted * ops.cast(mask, np.float64)
        responses = pooled * fitted + errors
        return bases, responses, data.squares + ops.dot(fitted, responses - Y, 0)

    def _project(self, seconds: Iterator[Array]) -> tuple[Array, list[Array]]:
        return blocks.project(self.features.blocks, next(seconds), self._weighted_second, self.features.backend.dtype)

    @cached_property
    def padded_sites(self) -> NodeSites:
        """The weights' means reach the nodes through each row's own cells, since gaps may hide just what tells them."""
        phi, root, backend = self.features.blocks, self.noise_scale.noise**-0.5, self.features.backend
        *rounded, means = (ops.cast(A, backend.dtype) for A in (*phi, self.means * root[:, None]))
        parts = []
        for rows in chunks(len(self.data.X), len(phi) * len(root)):
            W = ops.stack(blocks.apply([block[rows] for block in rounded], means), 1)
            outer = ops.matmul(W * self.data.mask_on(backend)[rows, None], W, transpose_b=True)
            parts.append((ops.matvec(W, backend.rounded(self.data.Y[rows] * root)), outer))
        linear, precision = (ops.cast(ops.concat(part, 0), np.float64) for part in zip(*parts, strict=True))
        spread = ops.total(self.variances * (self._coverage / self.noise_scale.noise)[:, None], 0)
        G = reduction.unrotated(ops.diagonal_matrix(spread), self.eigenvectors[0])
        precision += blocks.project(phi, G, None, backend.dtype)[0] * self._density[:, None]
        precision = add_diagonal(precision, self.features.residual * self.residual_precision[:, None])
        return NodeSites(linear, precision)

    def factors(self, share: float = 1.0) -> Factors:
        """Outputs with long gaps get their own exact covariance, as many as `share` of the memory for that holds.

        The rest take the eigenbasis of the one with the closest gaps.
        """
        pooled, clumped = super().factors(), long_gaps(self.data)
        if not (count := min(int(share * FACTOR_VALUES / pooled.eigenvectors.size), len(clumped))):
            return pooled
        clumped, rest, closest = _exemplars(self.data, clumped, count)
        data, order = self.data.columns(clumped), self.data.order
        noise_scale = self.noise_scale.columns(clumped[data.order])
        exact = WeightUpdate(
            data, self.features, self.nodes, noise_scale, noise_scale.pools and _SOLVED * data.num_cells
        ).factors()
        sources = np.arange(len(pooled.means))
        sources[order[clumped]] = len(sources) + np.arange(len(clumped))
        factors = Factors.joined([pooled, exact], len(sources) + len(clumped)).columns(sources)
        factors.groups[order[rest]] = factors.groups[order[closest]]
        factors.ratios[order[rest]] = (self.noise_scale.scale / self.noise_scale.noise)[rest]
        return factors
