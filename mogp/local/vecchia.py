"""Vecchia's (1988) approximation: each site is conditioned on its nearest neighbours among the sites before it.

Sites come in random order, so early ones have distant neighbours, and carry the long scales.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial import KDTree

from mogp.linalg import ops
from mogp.linalg.banded import Solver
from mogp.linalg.batched import solve
from mogp.linalg.devices import batch_values, current_backend
from mogp.linalg.ops import Array
from mogp.linalg.signals import filter_matrix, filtered
from mogp.linalg.threads import slices
from mogp.local.mixing import LatentMixing
from mogp.local.scales import Scales

NUM_NEIGHBOURS = 22
_JITTER = 1e-9
_BATCH_VALUES = 30_000  # in the matrices of a batch of sites, which then stay in the cache


def tree_of(points: np.ndarray) -> KDTree:
    return KDTree(points, balanced_tree=False, compact_nodes=False)


def without_repeats(sites: np.ndarray) -> np.ndarray:
    """Each row's sites [N, C] in the order in which they first appear. Places that are left over hold -1."""
    order, is_first = np.argsort(sites, 1, kind="stable"), np.empty(sites.shape, bool)
    np.put_along_axis(is_first, order, np.diff(np.take_along_axis(sites, order, 1), prepend=-1) > 0, 1)
    places = np.argsort(~is_first, 1, kind="stable")[:, : is_first.sum(1).max()]
    return np.take_along_axis(np.where(is_first, sites, -1), places, 1)


def earlier_neighbours(scales: Scales, features: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """[N, m + 1]: for ascending sites, the nearest in each metric by turns, and the site itself; -1 for none."""
    count = NUM_NEIGHBOURS + 5 * len(scales.periods)
    found, ends = np.full((len(sites), count + 1), -1), np.minimum(2 ** np.arange(6, 40), len(features))
    for first, end in pairwise([0, *np.unique(ends)]):
        places = np.arange(*np.searchsorted(sites, [first, end]))
        trees = [tree_of(features[:end] @ metric.T) for metric in scales.search_metrics] if len(places) else []
        for batch in np.array_split(places, len(places) // 20_000 + 1) if trees else []:
            near = [tree.query(tree.data[sites[batch]], min(5 * count // 2, end))[1] for tree in trees]
            candidates = np.stack(near, -1).reshape(len(batch), -1)
            chosen = without_repeats(np.where(candidates < sites[batch, None], candidates, -1))[:, :count]
            found[batch, : chosen.shape[1]] = chosen
    found[:, -1] = sites
    return found


def site_batches(neighbours: np.ndarray) -> Iterator[slice]:
    return slices(len(neighbours), batch_values(_BATCH_VALUES) // neighbours.shape[1] ** 2 + 1)


class Neighbours(NamedTuple):
    """Of a batch of sites, as the backend has them. Each site is the last of its own."""

    offsets: Array  # [N, m + 1, F], of their features from the site's
    pairs: Array  # [N, m + 1, m + 1], zero for two of which one is absent, and otherwise one; None if all are

    @classmethod
    def of(cls, features: Array, sites: np.ndarray) -> Self:
        points, present = ops.gather(features, sites.clip(0)), ops.like((sites >= 0) * 1.0, features)
        return cls(points - points[:, -1:], present[:, None] * present[..., None] if sites.min() < 0 else None)

    def covariances(self, matrices: Array, shares: np.ndarray, noise: Array) -> Array:
        """[N, m + 1, m + 1], from each scale's matrices [S, ...], the shares of those [S], and white noise."""
        K = ops.weighted_sum(shares, matrices)
        return ops.with_diagonal(K if self.pairs is None else K * self.pairs, shares.sum() + noise)


def regressions(K: Array, values: Array = None) -> tuple[Array, Array, Array]:
    """Of the last site on the others: u = (-b, 1) [N, m + 1], the variance of uᵀ y [N], and K⁻¹ `values` [N, m, C]."""
    solved = solve(K[:, :-1, :-1], K[:, :-1, -1:] if values is None else ops.concat([K[:, :-1, -1:], values], -1))
    u = ops.concat([-solved[..., 0], ops.filled(K[:, :1, 0], 1.0)], 1)
    return u, ops.maximum(ops.dot(u, K[:, -1], 1), 1e-14), solved[..., 1:]


@dataclass(frozen=True)
class MapPrior:
    """Latent j has the kernel sizes[j] Σ_s shares[groups[j], s] k_s. Latents in a group share their factorisations."""

    mixing: LatentMixing
    scales: Scales
    shares: np.ndarray  # [G, 1 + S], white noise first
    groups: np.ndarray  # [J]
    sizes: np.ndarray  # [J]

    @property
    def variances(self) -> np.ndarray:
        """[J, 1 + S]"""
        return self.sizes[:, None] * self.shares[self.groups]

    @cached_property
    def members(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.groups == group) for group in range(len(self.shares))]

    def filters(self, features: np.ndarray, neighbours: np.ndarray, num_noisy: float = np.inf) -> list[Array]:
        """For each group at size one, the weights [N, m + 1] that make an innovation of those values.

        Sites after the first `num_noisy` stand for the signal alone.
        """
        points, filters = current_backend().put(features), [list[Array]() for _ in self.shares]
        for batch in site_batches(neighbours):
            near, is_signal = Neighbours.of(points, neighbours[batch]), neighbours[batch] >= num_noisy
            matrices = self.scales.matrices(near.offsets, near.offsets)
            for parts, shares in zip(filters, self.shares, strict=True):
                noise = np.where(is_signal, _JITTER * shares.sum(), shares[0]) if is_signal.any() else shares[0]
                u, variance, _ = regressions(near.covariances(matrices, shares[1:], noise))
                parts.append(u / ops.sqrt(variance)[:, None])
        return [ops.concat(parts, 0) for parts in filters]

    def log_variances(self, filters: list[Array]) -> np.ndarray:
        """[J]: the mean logarithm of the variance of each latent's innovations."""
        by_group = np.array([float(ops.total(ops.log(weights[:, -1]))) / len(weights) for weights in filters])
        return np.log(self.sizes) - 2 * by_group[self.groups]


class Vecchia:
    """The prior's whitening, as a sparse triangular matrix for each group."""

    def __init__(self, prior: MapPrior, features: np.ndarray) -> None:
        N, self._neighbours = len(features), earlier_neighbours(prior.scales, features, np.arange(len(features)))
        self.dtype, self.num_latents = np.dtype(float), prior.mixing.num_latents
        self._prior, self._gain = prior, np.sqrt(prior.mixing.unshared / prior.sizes)
        self._filters = prior.filters(features, self._neighbours)
        self._factors = [filter_matrix(weights, self._neighbours, N) for weights in self._filters]
        self.log_determinant = -N * prior.mixing.log_determinant(prior.log_variances(self._filters))

    def _filtered(self, F: Array, transpose: bool) -> Array:
        (S, N), F, parts = F.shape[:2], ops.permute(F, (1, 2, 0)), []
        for factor, members in zip(self._factors, self._prior.members, strict=True):
            parts.append(filtered(factor, ops.reshape(ops.gather(F, members, 1), (N, -1)), transpose))
        F = ops.gather(
            ops.reshape(ops.concat(parts, 1), (N, -1, S)), np.argsort(np.concatenate(self._prior.members)), 1
        )
        return ops.permute(F, (2, 0, 1)) * self._gain

    def whiten(self, Y: Array) -> Array:
        return self._filtered(self._prior.mixing.latents(Y), False)

    def adjoint(self, innovations: Array) -> Array:
        return self._prior.mixing.latents_adjoint(self._filtered(innovations, True))

    def preconditioner(self, rows: np.ndarray, outputs: np.ndarray) -> Solver:
        """Q's diagonal."""
        prior, N = self._prior, len(self._neighbours)
        squares = (filter_matrix(weights * weights, self._neighbours, N) for weights in self._filters)
        by_group = ops.concat([filtered(matrix, np.ones((N, 1)), transpose=True) for matrix in squares], 1)
        table = prior.mixing.precisions(ops.gather(by_group, prior.groups, 1) / prior.sizes)
        diagonal = ops.gather(ops.reshape(table, [-1]), rows * table.shape[1] + outputs)
        return lambda right: right / diagonal, float(ops.total(ops.log(diagonal)))
