"""Vecchia's (1988) approximation: each site is conditioned on its nearest neighbours among the sites before it.

Sites come in random order, so early ones have distant neighbours, and carry the long scales.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from mogp.linalg.threads import slices
from mogp.local.gaps import Operator
from mogp.local.mixing import LatentMixing
from mogp.local.scales import Scales

NUM_NEIGHBOURS = 22
_JITTER = 1e-9
_BATCH_VALUES = 30_000  # in the matrices of a batch of sites, which then stay in the cache


def tree_of(points: np.ndarray) -> KDTree:
    return KDTree(points, balanced_tree=False, compact_nodes=False)


def earlier_neighbours(scales: Scales, features: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """[N, m + 1]: for ascending sites, the nearest in each metric by turns, and the site itself; -1 for none."""
    count = NUM_NEIGHBOURS + 5 * len(scales.periods)
    found, ends = np.full((len(sites), count + 1), -1), np.minimum(2 ** np.arange(6, 40), len(features))
    for first, end in pairwise([0, *np.unique(ends)]):
        places = np.arange(*np.searchsorted(sites, [first, end]))
        trees = [tree_of(features[:end] @ metric.T) for metric in scales.search_metrics] if len(places) else []
        for own in np.array_split(places, len(places) // 20_000 + 1) if trees else []:
            near = [tree.query(tree.data[sites[own]], min(5 * count // 2, end))[1] for tree in trees]
            candidates = np.stack(near, -1).reshape(len(own), -1)
            order = np.argsort(candidates, 1, kind="stable")
            is_usable = np.empty(candidates.shape, bool)
            np.put_along_axis(is_usable, order, np.diff(np.take_along_axis(candidates, order, 1), prepend=-1) > 0, 1)
            is_usable &= candidates < sites[own, None]
            chosen = np.argsort(~is_usable, 1, kind="stable")[:, :count]
            found[own, : chosen.shape[1]] = np.take_along_axis(np.where(is_usable, candidates, -1), chosen, 1)
    found[:, -1] = sites
    return found


def site_batches(neighbours: np.ndarray) -> Iterator[slice]:
    return slices(len(neighbours), _BATCH_VALUES // neighbours.shape[1] ** 2 + 1)


def covariances(matrices: np.ndarray, shares: np.ndarray, is_present: np.ndarray) -> np.ndarray:
    """[N, m + 1, m + 1], from each scale's matrices [S, ...] and the shares of white noise and of those [1 + S]."""
    K = np.tensordot(shares[1:], matrices, 1)
    if not is_present.all():
        K *= is_present[:, None] & is_present[..., None]
    np.einsum("nii->ni", K)[:] = shares.sum()
    return K


def regressions(K: np.ndarray, values: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of the last site on the others: u = (-b, 1) [N, m + 1], the variance of uᵀ y [N], and K⁻¹ `values` [N, m, C]."""
    right = K[:, :-1, -1:] if values is None else np.concatenate([K[:, :-1, -1:], values], -1)
    solved = np.linalg.solve(K[:, :-1, :-1], right)
    u = np.hstack([-solved[..., 0], np.ones((len(K), 1))])
    return u, np.maximum(np.einsum("ni,ni->n", u, K[:, -1]), 1e-14), solved[..., 1:]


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

    def filters(self, features: np.ndarray, neighbours: np.ndarray, num_noisy: float = np.inf) -> np.ndarray:
        """[G, N, m + 1]: for each group at size one, the weights that make an innovation of those values.

        Sites after the first `num_noisy` stand for the signal alone.
        """
        filters = np.empty((len(self.shares), *neighbours.shape))
        for batch in site_batches(neighbours):
            near = neighbours[batch]
            points = features[near] - features[near[:, -1:]]
            matrices = self.scales.matrices(points, points)
            for own, shares in zip(filters, self.shares, strict=True):
                K = covariances(matrices, shares, near >= 0)
                np.einsum("nii->ni", K)[:] -= (near >= num_noisy) * (shares[0] - _JITTER * shares.sum())
                u, variance, _ = regressions(K)
                own[batch] = u / np.sqrt(variance)[:, None]
        return filters


def filter_matrix(filters: np.ndarray, neighbours: np.ndarray, num_sites: int) -> sparse.csr_array:
    starts = np.arange(0, neighbours.size + 1, neighbours.shape[1])
    return sparse.csr_array((filters.ravel(), neighbours.clip(0).ravel(), starts), (len(neighbours), num_sites))


class Vecchia:
    """The prior's whitening, as a sparse triangular matrix for each group."""

    def __init__(self, prior: MapPrior, features: np.ndarray) -> None:
        neighbours = earlier_neighbours(prior.scales, features, np.arange(len(features)))
        self.dtype, self.num_latents = np.dtype(float), prior.mixing.num_latents
        self._prior, self._gain = prior, np.sqrt(prior.mixing.unshared / prior.sizes)
        filters = prior.filters(features, neighbours)
        self._factors = [filter_matrix(own, neighbours, len(features)) for own in filters]
        log_variances = np.log(prior.sizes) - 2 * np.log(filters[..., -1]).mean(1)[prior.groups]
        self.log_determinant = -len(features) * prior.mixing.log_determinant(log_variances)

    def _filtered(self, F: np.ndarray, factors: list[sparse.sparray]) -> np.ndarray:
        F, filtered = F.swapaxes(0, 1), np.empty_like(F.swapaxes(0, 1))
        for factor, members in zip(factors, self._prior.members, strict=True):
            filtered[..., members] = (factor @ F[..., members].reshape(len(F), -1)).reshape(*F.shape[:2], -1)
        return filtered.swapaxes(0, 1) * self._gain

    def whiten(self, Y: np.ndarray) -> np.ndarray:
        return self._filtered(self._prior.mixing.latents(Y), self._factors)

    def adjoint(self, innovations: np.ndarray) -> np.ndarray:
        return self._prior.mixing.latents_adjoint(self._filtered(innovations, [own.T for own in self._factors]))

    def preconditioner(self, rows: np.ndarray, outputs: np.ndarray) -> tuple[Operator, float]:
        """Q's diagonal."""
        by_group = np.column_stack([factor.power(2).sum(0) for factor in self._factors])
        diagonal = self._prior.mixing.precisions(by_group[:, self._prior.groups] / self._prior.sizes)[rows, outputs]
        return lambda right: right / diagonal, float(np.log(diagonal).sum())
