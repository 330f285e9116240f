"""The prior of a complete map, by Vecchia's likelihood at a sample of its sites.

With u_i and σ_i² the regression of site i on its neighbours under a group's kernel, and c_j the size of latent j,

    log p(f_j) = -½ Σ_i [log 2π c_j σ_i² + (u_iᵀ f_j)² / (c_j σ_i²)].

The gradient by the neighbours' covariance has rank two, so it costs no more than the value.
"""

from dataclasses import replace
from operator import itemgetter

import numpy as np
from scipy.optimize import minimize

from mogp.inference.local.structure import LEAST_VARIANCE, LocalStructure, start_mixing, unmixing_step
from mogp.linalg import ops
from mogp.linalg.devices import current_backend
from mogp.linalg.ops import Array
from mogp.linalg.signals import filter_matrix, filtered
from mogp.local.mixing import LatentMixing
from mogp.local.scales import Scales
from mogp.local.vecchia import MapPrior, Neighbours, earlier_neighbours, regressions, site_batches, tree_of

_SAMPLE_SITES, _UNMIXED_SITES, _MOST_PAIRS = 2000, 6000, 50_000
_STEPS = 20  # of L-BFGS, between choices of the neighbours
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
    """The log likelihood of each group's latents [N, m + 1, C] of size one; its gradients by the shares and metrics."""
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
    by_shares = ops.total(ops.dot(ops.concat([right[None], matrices @ right], 0), u[None], 1), 1)
    flat, by_metrics = ops.reshape(points, (-1, points.shape[-1])), []
    extended = ops.concat([points, ops.filled(points[..., :1], 1.0)], -1)  # one product then gives row sums too
    for scale, (_, slope, factor) in enumerate(profiles):
        weights = ops.matmul(u * prior.shares[:, 1 + scale], right, transpose_b=True) * slope()
        pulled = (weights + ops.transpose(weights)) @ extended
        spread = pulled[..., -1:] * points - pulled[..., :-1]
        by_metrics.append(
            -factor * scales.metrics[scale] @ ops.matmul(flat, ops.reshape(spread, flat.shape), transpose_a=True)
        )
    return total, ops.transpose(by_shares), ops.stack(by_metrics)


class NeighbourLikelihood:
    """Half its sites are drawn evenly, and half from early in the order, where the long scales show."""

    def __init__(self, features: np.ndarray, structure: LocalStructure, rng: np.random.Generator) -> None:
        N, self._features, self._structure = len(features), features, structure
        early = np.exp(rng.uniform(np.log(min(30, N / 2)), np.log(N), _SAMPLE_SITES // 2)).astype(int)
        self._even = rng.permutation(N)[: _SAMPLE_SITES // 2]
        self._unmixed_sites = np.sort(rng.permutation(N)[: max(_UNMIXED_SITES, 40 * structure.num_nodes)])
        self._sites = np.unique(np.r_[early, self._even])

    def _optimised(self, prior: MapPrior, near: np.ndarray, latents: np.ndarray) -> MapPrior:
        """Each metric is stretched along the inputs, and sheared, from where it stands: A ← (diag(eᵃ) + U) A."""
        start, D = prior.scales.metrics, len(prior.scales.centre)
        (S, F), is_free = start.shape[:2], prior.shares > 0
        is_sheared = np.triu(np.pad(np.full((D, D), D <= _MOST_SHEARED_INPUTS), (0, F - D)), 1)
        # A cycle's cosine and sine go together.
        tied = np.eye(F)[np.r_[:D, np.repeat(np.arange(D, F, 2), 2)].astype(int)]

        backend, fitted = current_backend(), [group[:: -(-len(group) // _MOST_MEMBERS)] for group in prior.members]
        features = backend.put(self._features)
        batches = [
            (Neighbours.of(features, near[rows]), [backend.put(latents[rows][..., group]) for group in fitted])
            for rows in site_batches(near)
        ]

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
            total, *slopes = map(sum, zip(*(_objective(moved, *batch) for batch in batches), strict=True))
            value, (by_shares, by_metrics) = float(total), map(np.asarray, slopes)
            by_moves, by_logs = (
                by_metrics @ start.swapaxes(1, 2),
                by_shares * (moved.shares - _LEAST_SHARE * (np.arange(S + 1) == 0)),
            )
            parts = by_logs, np.einsum("sff->sf", by_moves) * stretches @ tied, by_moves[:, is_sheared]
            gradient = np.concatenate([part.ravel() for part in parts]) - parameters / _PRIOR_DEVIATION**2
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
