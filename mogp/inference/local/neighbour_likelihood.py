"""The prior of a complete map, by Vecchia's likelihood at a sample of its sites.

With u_i and σ_i² the regression of site i on its neighbours under a group's kernel, and c_j the size of latent j,

    log p(f_j) = -½ Σ_i [log 2π c_j σ_i² + (u_iᵀ f_j)² / (c_j σ_i²)].

The gradient by the neighbours' covariance has rank two, so it costs no more than the value.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from mogp.inference.local.structure import LEAST_VARIANCE, LocalStructure, start_mixing, unmixing_step
from mogp.local.mixing import LatentMixing
from mogp.local.scales import Scales
from mogp.local.vecchia import (
    MapPrior,
    covariances,
    earlier_neighbours,
    filter_matrix,
    regressions,
    site_batches,
    tree_of,
)

_SAMPLE_SITES, _UNMIXED_SITES, _MOST_PAIRS = 2000, 6000, 50_000
_STEPS = 20  # of L-BFGS, between choices of the neighbours
_MOST_GROUPS, _MOST_MEMBERS = 8, 8  # of latents that share a kernel, and those of a group that it is fitted to
_MOST_SHEARED_INPUTS = 4
_PRIOR_DEVIATION = 3.0  # of each parameter about its start
_LEAST_SHARE = 1e-9
_NEGLIGIBLE = 2e-3  # of an innovation's variance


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
            own = np.r_[np.full(D, 0.3), np.repeat(np.arange(len(periods)) + 1 == number, 2) * 0.7]
            own[time] = spread[time] / length
            if number or D > 1:
                families, rates = [*families, "Matern32" if number else "Matern12"], np.vstack([rates, own])
    metrics = rates[..., None] * np.eye(rates.shape[1])
    return Scales(X.mean(0), spread, time or 0, np.array(periods), tuple(families), metrics)


def neighbouring_pairs(scales: Scales, features: np.ndarray) -> np.ndarray:
    """[2, N]: some sites, and the nearest other to each under the scale that finds the closest."""
    sites, searches = np.arange(min(len(features), _MOST_PAIRS)), []
    for metric in scales.metrics[[0, 4]] if len(scales.metrics) > 4 else scales.metrics[:1]:
        tree = tree_of(features @ metric.T)
        distances, near = tree.query(tree.data[sites], 2)
        searches.append((np.median(distances[:, 1]), np.where(near[:, 1] == sites, near[:, 0], near[:, 1])))
    return np.stack([sites, min(searches, key=lambda own: own[0])[1]])


def _groups(roughness: np.ndarray, structure: LocalStructure) -> np.ndarray:
    """[J]: the structure's ties, and then latents of like roughness. Own processes that are white make one group."""
    groups, tied = np.zeros(len(roughness), int), np.repeat(np.arange(len(structure.ties)), structure.ties)
    groups[: len(tied)] = tied
    end = len(groups) if structure.own_signal else structure.num_nodes
    if end > len(tied):
        ranks = np.argsort(np.argsort(roughness[len(tied) : end]))
        scores = np.log(roughness[len(tied) : end] + 1e-9)
        even = (scores - scores.min()) / (np.ptp(scores) + 1e-9) * (_MOST_GROUPS - 1e-6)
        groups[len(tied) : end] = len(structure.ties) + (ranks if len(ranks) <= _MOST_GROUPS else even.astype(int))
    groups[end:] = groups.max() + 1
    return np.unique(groups, return_inverse=True)[1]


def _sizes(prior: MapPrior, filters: np.ndarray, neighbours: np.ndarray, latents: np.ndarray) -> np.ndarray:
    """The best c [J]."""
    sizes = np.empty(len(prior.groups))
    for own, members in zip(filters, prior.members, strict=True):
        sizes[members] = np.square(filter_matrix(own, neighbours, len(latents)) @ latents[:, members]).mean(0)
    return sizes + LEAST_VARIANCE


class NeighbourLikelihood:
    """Half its sites are drawn evenly, and half from early in the order, where the long scales show."""

    def __init__(self, features: np.ndarray, structure: LocalStructure, rng: np.random.Generator) -> None:
        N, self._features, self._structure = len(features), features, structure
        early = np.exp(rng.uniform(np.log(min(30, N / 2)), np.log(N), _SAMPLE_SITES // 2)).astype(int)
        self._even = rng.permutation(N)[: _SAMPLE_SITES // 2]
        self._unmixed_sites = np.sort(rng.permutation(N)[: max(_UNMIXED_SITES, 40 * structure.num_nodes)])
        self._sites = np.unique(np.r_[early, self._even])

    def _objective(
        self, prior: MapPrior, near: np.ndarray, latents: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """The log likelihood of latents of size one, and its gradients by the shares and by the metrics."""
        points, scales = self._features[near] - self._features[near[:, -1:]], prior.scales
        profiles = list(scales.profiles(points, points))
        matrices, total, pulls = np.stack([own[0] for own in profiles]), 0.0, []
        for shares, members in zip(prior.shares, prior.members, strict=True):
            values = latents[..., members[:: -(-len(members) // _MOST_MEMBERS)]]
            u, variance, solved = regressions(covariances(matrices, shares, near >= 0), values[:, :-1])
            residuals = (u[:, None] @ values)[:, 0] / variance[:, None]
            total -= 0.5 * (np.log(variance)[:, None] + variance[:, None] * residuals**2).sum()
            right = u * (0.5 * (residuals**2 - 1 / variance[:, None]).sum(1))[:, None]
            right[:, :-1] += (solved @ residuals[..., None])[..., 0]
            pulls.append((u, right))
        u, right = np.moveaxis(np.array(pulls), 0, -1)  # each [N, m + 1, G]; the gradient by K is u rightᵀ
        by_shares = np.einsum("nig,snig->gs", u, matrices @ right)
        by_metrics = np.empty(scales.metrics.shape)
        for scale, (_, slope, factor) in enumerate(profiles):
            weights = (u * prior.shares[:, 1 + scale]) @ right.swapaxes(1, 2) * slope()
            flat = points.reshape(-1, points.shape[-1])
            cross = flat.T @ (weights @ points).reshape(flat.shape)
            degrees = np.einsum("nij->ni", weights) + np.einsum("nij->nj", weights)
            by_metrics[scale] = -factor * scales.metrics[scale] @ (flat.T * degrees.ravel() @ flat - cross - cross.T)
        return total, np.column_stack([np.einsum("nig,nig->g", u, right), by_shares]), by_metrics

    def _optimised(self, prior: MapPrior, near: np.ndarray, latents: np.ndarray) -> MapPrior:
        """Each metric is stretched along the inputs, and sheared, from where it stands: A ← (diag(eᵃ) + U) A."""
        start, D = prior.scales.metrics, len(prior.scales.centre)
        (S, F), is_free = start.shape[:2], prior.shares > 0
        is_sheared = np.triu(np.pad(np.full((D, D), D <= _MOST_SHEARED_INPUTS), (0, F - D)), 1)
        tied = np.eye(F)[
            np.r_[:D, np.repeat(np.arange(D, F, 2), 2)].astype(int)
        ]  # a cycle's cosine and sine go together

        def unpacked(parameters: np.ndarray) -> tuple[MapPrior, np.ndarray]:
            changes, stretches, shears = np.split(parameters, np.cumsum([is_free.size, S * F]))
            stretches = np.exp(stretches.reshape(S, F) @ tied.T)
            moves = stretches[..., None] * np.eye(F)
            moves[:, is_sheared] = shears.reshape(S, -1)
            shares = prior.shares * np.exp(changes.reshape(is_free.shape))
            shares[:, 0] += _LEAST_SHARE
            return replace(prior, shares=shares, scales=replace(prior.scales, metrics=moves @ start)), stretches

        def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            moved, stretches = unpacked(parameters)
            terms = (self._objective(moved, near[own], latents[own]) for own in site_batches(near))
            value, by_shares, by_metrics = map(sum, zip(*terms, strict=True))
            by_moves, by_logs = (
                by_metrics @ start.swapaxes(1, 2),
                by_shares * (moved.shares - _LEAST_SHARE * (np.arange(S + 1) == 0)),
            )
            parts = by_logs, np.einsum("sff->sf", by_moves) * stretches @ tied, by_moves[:, is_sheared]
            gradient = np.concatenate([own.ravel() for own in parts]) - parameters / _PRIOR_DEVIATION**2
            return -(value - 0.5 * np.square(parameters / _PRIOR_DEVIATION).sum()) / len(near), -gradient / len(near)

        size, options = is_free.size + S * F + S * is_sheared.sum(), {"maxfun": _STEPS, "ftol": 2e-5, "gtol": 1e-4}
        found = unpacked(minimize(loss, np.zeros(size), jac=True, bounds=[(-7, 7)] * size, options=options).x)[0]
        return replace(found, shares=found.shares / found.shares.sum(1, keepdims=True))

    def _unmixed(self, Y: np.ndarray, prior: MapPrior) -> LatentMixing:
        """A better mixing, from the nodes' innovations under each group's kernel at sites drawn evenly."""
        mixing, K = prior.mixing, prior.mixing.num_nodes
        if K < 2:
            return mixing
        near = earlier_neighbours(prior.scales, self._features, self._unmixed_sites)
        nodes = Y @ mixing.unmixing.T
        innovations = (filter_matrix(own, near, len(Y)) @ nodes for own in prior.filters(self._features, near))
        covariances = np.stack([own.T @ own / len(own) for own in innovations]) + LEAST_VARIANCE * np.eye(K)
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
            shares[-1, 1:] *= self._structure.own_signal or not mixing.has_own
            prior = MapPrior(mixing, prior, shares, groups, np.ones(len(groups)))
        else:
            mixing = self._unmixed(Y, prior)
        near = earlier_neighbours(prior.scales, self._features, self._sites)
        sites, places = np.unique(near, return_inverse=True)
        places, latents = places.reshape(near.shape), mixing.latents(Y[sites]) * (sites >= 0)[:, None]
        sizes = _sizes(prior, prior.filters(self._features, near), places, latents)
        units = (latents / np.sqrt(sizes)).astype(np.float32)
        prior = self._optimised(replace(prior, mixing=mixing), near, units[places])

        filters = prior.filters(self._features, near)
        sizes = _sizes(prior, filters, places, latents)
        is_even = np.isin(self._sites, self._even)
        log_variances = np.log(sizes) - 2 * np.log(filters[:, is_even, -1]).mean(1)[prior.groups]
        log_density = -0.5 * len(Y) * (mixing.log_determinant(log_variances) + Y.shape[1] * np.log(2 * np.pi * np.e))
        return replace(prior, sizes=sizes), log_density

    def pruned(self, prior: MapPrior) -> MapPrior:
        """Without the scales that matter to no group's innovations, near or far, which would only cost time."""
        near = earlier_neighbours(prior.scales, self._features, self._sites[:: len(self._sites) // 200 + 1])
        points = self._features[near] - self._features[near[:, -1:]]
        filters = np.moveaxis(prior.filters(self._features, near), 0, -1)
        parts = np.einsum("nig,snig->gs", filters, prior.scales.matrices(points, points) @ filters) / len(near)
        importance = np.maximum(
            parts * prior.shares[:, 1:] / _NEGLIGIBLE, prior.shares[:, 1:] / (10 * _NEGLIGIBLE)
        ).max(0)
        kept = np.flatnonzero(importance >= min(importance.max(), 1))
        families = tuple(prior.scales.families[scale] for scale in kept)
        scales = replace(prior.scales, families=families, metrics=prior.scales.metrics[kept])
        return replace(prior, scales=scales, shares=prior.shares[:, np.r_[0, 1 + kept]])
