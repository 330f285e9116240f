"""The weights' sums, as pure functions of tensors.

A and b add over rows, and G and H over outputs. So one table, chunks of it, a stream of rows and the shards of several
workers are all fitted by these same functions.
"""

from collections.abc import Iterator

import numpy as np

from mogp.inducing.prior import Features, FeatureValues
from mogp.inference.shared.noise_scale import NoiseScale
from mogp.inference.shared.patterns import Patterns
from mogp.inference.sparse.regressions import Regressions
from mogp.inference.sparse.sites import NodeSites
from mogp.linalg import blocks, ops
from mogp.linalg.batched import eigh
from mogp.linalg.ops import Array, add_diagonal
from mogp.posteriors.moments import Moments

_EIGENVALUE_ERROR = 1e-15  # as a share of the largest


def design(features: FeatureValues, nodes: Moments) -> Array:
    """Φ_nᵀ μ_n [N, R], so that b = Yᵀ design."""
    return ops.concat(blocks.scale(features.blocks, nodes.mean), 1)


def residual_variance(features: FeatureValues, second: Array) -> Array:
    """ρ_n · diag E_n [N]: the variance in each cell that the features miss."""
    return ops.dot(features.residual, ops.diagonal(second), 1)


def grams(features: FeatureValues, second: Array, patterns: Patterns | None = None) -> Array:
    """A = Σ_n Φ_nᵀ E_n Φ_n [G, R, R] over the rows of each pattern; by default one that has them all."""
    if patterns is None:
        return blocks.gram(features.blocks, second)[None]
    listed = ops.concat([blocks.gram(*stack.at(features, second)) for stack in patterns.stacks], 0)
    return grams(features, second) - listed if patterns.by_missed else listed


def eigenbases(A: Array) -> tuple[Array, list[Array]]:
    """λ [G, R] and U of each A.

    Each λ is raised by its rounding error. Were one too small, a noise-free output's ELBO would have no maximum.
    """
    values, vectors = eigh(A)
    values = ops.maximum(values, 0.0)
    return values + _EIGENVALUE_ERROR * values[..., -1:], ops.unstack(vectors)


def unrotated(G: Array, U: Array) -> Array:
    return ops.matmul(U, ops.matmul(G, U, transpose_b=True))


def projected(
    features: Features, G: Iterator[Array], patterns: Patterns | None, second: Array | None = None
) -> tuple[Array, list[Array]]:
    """Σ_g Φ_n G_g Φ_nᵀ [N, J, J] over the patterns that see each row; and, given E_n, `blocks.project`'s gradient."""
    dtype = features.backend.dtype
    if patterns is None:
        return blocks.project(features.blocks, next(G), second, dtype)
    N, J = features.residual.shape
    totals = [np.zeros((N, J, J)), *(np.zeros(block.shape) for block in features.blocks if second is not None)]
    of_all = 0.0
    for stack in patterns.stacks:
        (phi, weights), stacked = stack.at(features, second), ops.stack([next(G) for _ in stack.counts])
        projection, gradient = blocks.project(phi, stacked, weights, dtype)
        of_all = of_all + ops.total(stacked, 0)
        for total, parts in zip(totals, [projection * stack.weights[..., None, None], *gradient], strict=True):
            for rows, count, part in zip(stack.rows, stack.counts, np.asarray(parts), strict=True):
                total[rows[:count]] += part[:count]
    if patterns.by_missed:
        projection, gradient = blocks.project(features.blocks, of_all, second, dtype)
        totals = [whole - missed for whole, missed in zip([projection, *gradient], totals, strict=True)]
    projection, *gradient = (ops.like(total, features.residual) for total in totals)
    return projection, gradient


def residual_precision(noise_scale: NoiseScale, patterns: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Σ_i τ_i s_i over the outputs observed in each row [N]: what a unit of residual variance costs."""
    return np.einsum("gn,g->n", patterns, np.bincount(groups, noise_scale.scale / noise_scale.noise))


def sites(features: FeatureValues, H: Array, projection: Array, residual_precision: Array) -> NodeSites:
    """h_n = Φ_n H_nᵀ and P_n = Φ_n G Φ_nᵀ + diag(ρ_n) Σ_i τ_i s_i, for H = Y τ E V [N, R] and that sum [N or 1]."""
    linear = blocks.contract(features.blocks, blocks.split_like(H, features.blocks))
    return NodeSites(linear, add_diagonal(projection, features.residual * residual_precision[:, None]))


def sites_of(q: Regressions, features: Features, H: Array, patterns: Patterns | None, precision: Array) -> NodeSites:
    """The same, from the weights' posterior and without any gradient."""
    return sites(features, H, projected(features, q.second_moments(features.backend.dtype), patterns)[0], precision)
