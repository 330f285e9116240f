"""The prior of a complete map, by Vecchia's likelihood at a sample of its sites.

With u_i and σ_i² the regression of site i on its neighbours under a group's kernel, and c_j the size of latent j,

    log p(f_j) = -½ Σ_i [log 2π c_j σ_i² + (u_iᵀ f_j)² / (c_j σ_i²)].

The gradient by the neighbours' covariance has rank two, so it costs no more than the value.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from operator import itemgetter
from typing import Self

import numpy as np

from mogp.inference.local.structure import LEAST_VARIANCE, LocalStructure, start_mixing, unmixing_step
from mogp.inference.shared.newton import newton_steps
from mogp.linalg import ops
from mogp.linalg.devices import current_backend
from mogp.linalg.ops import Array
from mogp.linalg.signals import filter_matrix, filtered
from mogp.local.mixing import LatentMixing
from mogp.local.scales import Scales
from mogp.local.vecchia import MapPrior, Neighbours, earlier_neighbours, regressions, site_batches, tree_of

_SAMPLE_SITES, _UNMIXED_SITES, _MOST_PAIRS = 2000, 6000, 50_000
_MOST_STEPS, _ENOUGH = 8, 1.0  # between choices of the neighbours; and the nats that a step must promise
_MOST_GROUPS, _MOST_MEMBERS = 8, 8  # of latents that share a kernel, and those of a group that it is fitted to
_MOST_SHEARED_INPUTS = 4
_PRIOR_DEVIATION = 3.0  # of each parameter about its start
_LEAST_SHARE = 1e-9


def start_scales(X: np.ndarray, time: int | None, periods: list[float]) -> Scales:
    """A rough and a smooth kernel at a short and a long scale. Time gets one to itself, and one for each cycle."""
    (N, D), spread = X.shape, np.where(X.std(0) > 0, X.std(0), 1.0)
    points = np.unique((X - X.mean(0)) / spread, axis=0)
    spacing = np.median(tree_of(points).query(points[:: N // 2000 + 1], [min(2, len(points))])[0]) or 1.0
    lengths = spacing * (1 / min(spacing, 0.2)) ** np.array([0.25, 0.9, 0.4, 0.8])
    families, rates = ["Matern12", "Matern12", "Matern52", "Matern52"], np.zeros((4, D + 2 * len(periods)))
    rates[:, :D] = 1 / lengths[:, None]
    if time is not None:
        step = np.median(np.diff(np.unique(X[:, time])))
        for number, length in enumerate([10 * step, *(20 * np.array(periods))]):
            rate = np.r_[np.full(D, 0.3), np.repeat(np.arange(len(periods)) + 1 == number, 2) * 0.7]
            rate[time] = spread[time] / length
            if number or D > 1:
                families, rates = [*families, "Matern32" if number else "Matern12"], np.vstack([rates, rate])
    metrics = rates[..., None] * np.eye(rates.shape[1])
    return Scales(X.mean(0), spread, time or 0, np.array(periods), tuple(families), metrics)


def neighbouring_pairs(scales: Scales, features: np.ndarray) -> np.ndarray:
    """[2, N]: some sites, and the nearest other to each under the scale that finds the closest."""
    sites, searches = np.arange(min(len(features), _MOST_PAIRS)), []
    for metric in scales.metrics[[0, 4]] if len(scales.metrics) > 4 else scales.metrics[:1]:
        tree = tree_of(features @ metric.T)
        distances, near = tree.query(tree.data[sites], 2)
        searches.append((np.median(distances[:, 1]), np.where(near[:, 1] == sites, near[:, 0], near[:, 1])))
    return np.stack([sites, min(searches, key=itemgetter(0))[1]])


def _groups(roughness: np.ndarray, structure: LocalStructure) -> np.ndarray:
    """[J]: the structure's ties, and then latents of like roughness. Specifics that are white make one group."""
    groups, tied = np.zeros(len(roughness), int), np.repeat(np.arange(len(structure.ties)), structure.ties)
    groups[: len(tied)] = tied
    end = len(groups) if structure.specific_signal else structure.num_nodes
    if end > len(tied):
        ranks = np.argsort(np.argsort(roughness[len(tied) : end]))
        scores = np.log(roughness[len(tied) : end] + 1e-9)
        even = (scores - scores.min()) / (np.ptp(scores) + 1e-9) * (_MOST_GROUPS - 1e-6)
        groups[len(tied) : end] = len(structure.ties) + (ranks if len(ranks) <= _MOST_GROUPS else even.astype(int))
    groups[end:] = groups.max() + 1
    return np.unique(groups, return_inverse=True)[1]


def _sizes(prior: MapPrior, filters: list[Array], neighbours: np.ndarray, latents: np.ndarray) -> np.ndarray:
    """The best c [J]."""
    sizes = np.empty(len(prior.groups))
    for weights, members in zip(filters, prior.members, strict=True):
        innovations = filtered(filter_matrix(weights, neighbours, len(latents)), latents[:, members])
        sizes[members] = ops.dot(innovations, innovations, 0) / len(neighbours)
    return sizes + LEAST_VARIANCE


def _objective(prior: MapPrior, near: Neighbours, by_group: list[Array]) -> tuple[Array, Array, Array]:
    """The log likelihood of each group's latents [N, m + 1, C] of size one, and each site's gradients.

    Those are by the shares [N, G, 1 + S] and by the metrics [N, S, F, F].
    """
    points, scales = near.offsets, prior.scales
    profiles = list(scales.profiles(points, points))
    matrices, total, pulls = ops.stack([profile[0] for profile in profiles]), 0.0, []
    for shares, values in zip(prior.shares, by_group, strict=True):
        u, variance, solved = regressions(near.covariances(matrices, shares[1:], shares[0]), values[:, :-1])
        residuals = (u[:, None] @ values)[:, 0] / variance[:, None]
        squares, count = ops.dot(residuals, residuals, 1), values.shape[2]
        total -= 0.5 * ops.total(count * ops.log(variance) + variance * squares)
        of_others = ops.concat([(solved @ residuals[..., None])[..., 0], 0.0 * u[:, :1]], 1)
        pulls.append((u, u * (0.5 * (squares - count / variance))[:, None] + of_others))
    u, right = (ops.stack(parts, -1) for parts in zip(*pulls, strict=True))  # the gradient by K is u rightᵀ
    by_shares, by_metrics = ops.dot(ops.concat([right[None], matrices @ right], 0), u[None], 2), []
    extended = ops.concat([points, ops.filled(points[..., :1], 1.0)], -1)  # one product then gives row sums too
    for scale, (_, slope, factor) in enumerate(profiles):
        weights = ops.matmul(u * prior.shares[:, 1 + scale], right, transpose_b=True) * slope()
        pulled = (weights + ops.transpose(weights)) @ extended
        spread = pulled[..., -1:] * points - pulled[..., :-1]
        by_metrics.append(ops.matmul(points @ (-factor * scales.metrics[scale].T), spread, transpose_a=True))
    return total, ops.permute(by_shares, (1, 2, 0)), ops.stack(by_metrics, 1)


@dataclass(frozen=True)
class SampleLikelihood:
    """Of a prior near `start`, with its shares scaled and each metric stretched and sheared: A ← (diag(eᵃ) + U) A."""

    start: MapPrior
    batches: list[tuple[Neighbours, list[Array]]]
    is_sheared: np.ndarray  # [F, F]
    tied: np.ndarray  # [F, F], since a cycle's cosine and sine go together
    parameters: np.ndarray

    @classmethod
    def at(cls, start: MapPrior, batches: list[tuple[Neighbours, list[Array]]]) -> Self:
        (S, F), D = start.scales.metrics.shape[:2], len(start.scales.centre)
        is_sheared = np.triu(np.pad(np.full((D, D), D <= _MOST_SHEARED_INPUTS), (0, F - D)), 1)
        tied = np.eye(F)[np.r_[:D, np.repeat(np.arange(D, F, 2), 2)].astype(int)]
        return cls(start, batches, is_sheared, tied, np.zeros(start.shares.size + S * (F + is_sheared.sum())))

    def stepped(self, step: np.ndarray) -> Self:
        return replace(self, parameters=self.parameters + step)

    @cached_property
    def _moves(self) -> tuple[np.ndarray, np.ndarray]:
        """The scaled shares, and diag(eᵃ) + U [S, F, F]."""
        shares, (S, F) = self.start.shares, self.start.scales.metrics.shape[:2]
        changes, stretches, shears = np.split(self.parameters, np.cumsum([shares.size, S * F]))
        moves = ops.diagonal_matrix(np.exp(stretches.reshape(S, F) @ self.tied.T))
        moves[:, self.is_sheared] = shears.reshape(S, -1)
        return shares * np.exp(changes.reshape(shares.shape)), moves

    @cached_property
    def prior(self) -> MapPrior:
        (shares, moves), scales = self._moves, self.start.scales
        shares = shares + _LEAST_SHARE * np.eye(shares.shape[1])[0]
        return replace(self.start, shares=shares, scales=replace(scales, metrics=moves @ scales.metrics))

    @cached_property
    def _by_batch(self) -> list[tuple[Array, ...]]:
        return list(zip(*(_objective(self.prior, *batch) for batch in self.batches), strict=True))

    @property
    def value(self) -> float:
        return float(sum(self._by_batch[0])) - 0.5 * np.square(self.parameters / _PRIOR_DEVIATION).sum()

    @cached_property
    def derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        """The sites' gradients are uncorrelated, so their scatter estimates the information (Berndt et al., 1974)."""
        by_shares, by_metrics = (np.asarray(ops.concat(parts, 0)) for parts in self._by_batch[1:])
        (shares, moves), by_moves = self._moves, by_metrics @ self.start.scales.metrics.swapaxes(1, 2)
        parts = by_shares * shares, ops.diagonal(by_moves * moves) @ self.tied, by_moves[:, :, self.is_sheared]
        scores = np.hstack([part.reshape(len(part), -1) for part in parts])
        centred = scores - scores.mean(0)
        return scores.sum(0) - self.parameters / _PRIOR_DEVIATION**2, centred.T @ centred


class NeighbourLikelihood:
    """Half its sites are drawn evenly, and half from early in the order, where the long scales show."""

    def __init__(self, features: np.ndarray, structure: LocalStructure, rng: np.random.Generator) -> None:
        N, self._features, self._structure = len(features), features, structure
        early = np.exp(rng.uniform(np.log(min(30, N / 2)), np.log(N), _SAMPLE_SITES // 2)).astype(int)
        self._even = rng.permutation(N)[: _SAMPLE_SITES // 2]
        self._unmixed_sites = np.sort(rng.permutation(N)[: max(_UNMIXED_SITES, 40 * structure.num_nodes)])
        self._sites = np.unique(np.r_[early, self._even])

    def _optimised(self, prior: MapPrior, near: np.ndarray, latents: np.ndarray) -> MapPrior:
        backend, fitted = current_backend(), [group[:: -(-len(group) // _MOST_MEMBERS)] for group in prior.members]
        features = backend.put(self._features)
        batches = [
            (Neighbours.of(features, near[rows]), [backend.put(latents[rows][..., group]) for group in fitted])
            for rows in site_batches(near)
        ]
        *_, best = islice(newton_steps(SampleLikelihood.at(prior, batches), _ENOUGH), _MOST_STEPS + 1)
        return replace(best.prior, shares=best.prior.shares / best.prior.shares.sum(1, keepdims=True))

    def _unmixed(self, Y: np.ndarray, prior: MapPrior) -> LatentMixing:
        """A better mixing, from the nodes' innovations under each group's kernel at sites drawn evenly."""
        mixing, K = prior.mixing, prior.mixing.num_nodes
        if K < 2:
            return mixing
        near = earlier_neighbours(prior.scales, self._features, self._unmixed_sites)
        nodes, filters = current_backend().put(Y @ mixing.unmixing.T), prior.filters(self._features, near)
        innovations = ops.stack([filtered(filter_matrix(weights, near, len(Y)), nodes) for weights in filters])
        covariances = np.asarray(ops.matmul(innovations, innovations, transpose_a=True)) / len(near)
        covariances += LEAST_VARIANCE * np.eye(K)
        for _ in range(10):
            products, squares = (
                covariances[prior.groups[:K], np.arange(K)],
                covariances.diagonal(0, 1, 2)[prior.groups[:K]],
            )
            sizes = products.diagonal()[:, None]
            change = unmixing_step(products / sizes, squares / sizes, np.sqrt(sizes[:, 0]))
            mixing, covariances = mixing.transformed(change), change @ covariances @ change.T
        return mixing

    def step(self, Y: np.ndarray, prior: MapPrior | Scales, pairs: np.ndarray) -> tuple[MapPrior, float]:
        """A better prior for the complete table Y [N, P], from an earlier one or from its scales, and log p(Y)."""
        if isinstance(prior, Scales):
            steps = Y[pairs[0]] - Y[pairs[1]]
            mixing = start_mixing(Y, steps, self._structure.num_nodes)
            roughness = np.square(mixing.latents(steps)).mean(0) / (
                np.square(mixing.latents(Y[pairs[0]])).mean(0) + 1e-12
            )
            groups = _groups(roughness, self._structure)
            shares = np.ones((groups.max() + 1, 1 + len(prior.metrics)))
            shares[:, 0] = np.clip(np.bincount(groups, roughness) / np.bincount(groups), 1e-4, 1.9)
            shares[-1, 1:] *= self._structure.specific_signal or not mixing.has_specifics
            prior = MapPrior(mixing, prior, shares, groups, np.ones(len(groups)))
        else:
            mixing = self._unmixed(Y, prior)
        near = earlier_neighbours(prior.scales, self._features, self._sites)
        sites, places = np.unique(near, return_inverse=True)
        places, latents = places.reshape(near.shape), mixing.latents(Y[sites]) * (sites >= 0)[:, None]
        sizes = _sizes(prior, prior.filters(self._features, near), places, latents)
        prior = self._optimised(replace(prior, mixing=mixing), near, (latents / np.sqrt(sizes))[places])

        filters = prior.filters(self._features, near)
        prior = replace(prior, sizes=_sizes(prior, filters, places, latents))
        even = np.flatnonzero(np.isin(self._sites, self._even))
        log_variances = prior.log_variances([ops.gather(weights, even) for weights in filters])
        log_density = -0.5 * len(Y) * (mixing.log_determinant(log_variances) + Y.shape[1] * np.log(2 * np.pi * np.e))
        return prior, log_density
