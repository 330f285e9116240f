"""How many nodes a model with constant weights gets, and a start for it from the table's principal components."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from mogp.inducing.basis import Basis
from mogp.inducing.prior import Prior, Term
from mogp.inference.lmc.model import MOST_VARIANCE, NO_NOISE, LMCModel
from mogp.inference.plan import own_lengthscales
from mogp.inference.shared.noise_scale import NOISE_FLOOR, Pool
from mogp.inference.shared.observations import Observations
from mogp.inference.shared.pilot import Pilot, choose_scales, choose_smoothness, cut_tiles, fit_pilot, mean_variance
from mogp.inference.sparse.start import principal_components
from mogp.kernels.protocol import Kernel
from mogp.kernels.tied import with_few_lengthscales
from mogp.linalg import ops
from mogp.linalg.backend import NUMPY, Backend

MOST_AUTOMATIC = 32  # nodes
_LEAST_VARIANCE = 0.1  # of a node at the start
_RIDGE = 1e-9
_ROUGHNESS_ROWS = 200


class Survey:
    """A first look at the table: pilot fits of single kernels, and principal components."""

    def __init__(self, data: Observations, rng: np.random.Generator) -> None:
        self.data, self.rng = data, rng
        self._tiles = cut_tiles(data, rng, quick=True)
        self._components = np.zeros((len(data.X), 0)), np.zeros(0)

    def _principal_components(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Of a complete table, fewer components are the first of more. How gaps are filled depends on their number."""
        if count > len(self._components[1]) or not self.data.patterns.all():
            self._components = principal_components(self.data, count, self.rng)
        return self._components[0][:, :count], self._components[1][:count]

    def pilots(self, kernels: Sequence[Kernel | None]) -> list[Pilot]:
        """One for each kernel. None is chosen from the Matérn family."""

        @cache
        def chosen() -> Pilot:
            single = choose_smoothness(self._tiles, self.data.X)
            return choose_scales(single) if len(kernels) == 1 else single  # several kernels are several scales

        found = [fit_pilot(self._tiles, kernel) if kernel else chosen() for kernel in kernels]
        found, count = [_with_bounded_variance(own, self.data.X) for own in found], own_lengthscales(self.data.shape)
        return [replace(pilot, kernel=with_few_lengthscales(pilot.kernel, count)) for pilot in found]

    def count_components(self, noise: float, most: int = MOST_AUTOMATIC) -> int:
        """Those that stand above the largest that noise alone would give (the Marchenko-Pastur edge).

        The noise is the pilot's, or what the components leave if that is less. Half the rows are kept to measure it.
        """
        N, P = self.data.Y.shape
        count = max(min(most, P, N // 2), 1)
        shares = self._principal_components(count)[1]
        left = (1 - shares.sum()) / max((1 - count / P) * (1 - count / N), 1e-9)
        edge = max(min(left, noise), NOISE_FLOOR) * (1 + np.sqrt(P / N)) ** 2
        count = max(int(np.count_nonzero(P * shares > edge)), 1)
        # Gaps that many components cannot fill pass for more components. With few outputs that does no harm.
        return self._count_by_fit(count) if most < P and self.data.num_cells < 0.99 * N * P else count

    def _count_by_fit(self, most: int) -> int:
        """Add components while they lower the generalised cross-validation error on the observed cells."""
        (N, P), best, lowest = self.data.Y.shape, 1, np.inf
        for count in np.unique(np.geomspace(1, most, 10).round().astype(int)).tolist():
            errors = regress(self.data, self._principal_components(count)[0])[1]
            score = errors.sum() / max(self.data.num_cells - count * (N + P - count), 1) ** 2
            if score >= lowest:
                break
            best, lowest = count, score
        return best

    def roughness(self, pilot: Pilot, count: int) -> np.ndarray:
        """The mean squared difference between each component's scores at rows that the pilot's kernel finds closest."""
        scores = self._principal_components(count)[0]
        rows = self.rng.permutation(len(scores))[:_ROUGHNESS_ROWS]
        similarity = pilot.kernel.matrix(self.data.X[rows], self.data.X)[0].copy()
        similarity[np.arange(len(rows)), rows] = -np.inf
        return np.square(scores[rows] - scores[similarity.argmax(1)]).mean(0)

    def start(
        self, pilots: Sequence[Pilot], components: Sequence[np.ndarray | list[int]], node_noise: bool
    ) -> LMCModel:
        """Each pilot's kernel gets a node for each of its principal components, and no inducing points yet."""
        data, chosen = self.data, np.concatenate(components).astype(int)
        P, Q = len(data.order), len(chosen)
        scores = self._principal_components(chosen.max() + 1)[0]
        coefficients, errors, freedom = regress(data, scores)
        white = float(np.clip(min(pilot.noise for pilot in pilots), NOISE_FLOOR, 1.0))
        noise = np.maximum(errors / freedom, 0.5 * white * min(scores.shape[1] / P, 1.0) ** 2)
        pool = Pool(1.0, 2.0).recentred(noise).reweighed(noise, freedom)

        loadings = coefficients[:, 1 + chosen] / np.sqrt(np.bincount(chosen)[chosen])
        # A column of zeros is a saddle point, and so are two equal columns.
        loadings += 0.1 * np.sqrt(noise / P)[:, None] * self.rng.standard_normal((P, Q))
        owners = [b for b, indices in enumerate(components) for _ in indices]
        terms = [term for q, b in enumerate(owners) for term in (Term(q, None, learned=False), Term(q, b))]
        variances = [value for b in owners for value in (1.0, pilots[b].variance)]
        prior = Prior(tuple(Basis(pilot.kernel, data.X[:1]) for pilot in pilots), tuple(terms), np.log(variances))
        # Noise that is spread evenly over the components is a larger share of the weaker ones.
        shares = np.square(coefficients[:, 1 + chosen]).mean(0)
        node_noises = np.clip(0.5 * white / (scores.shape[1] * shares + 1e-300), NOISE_FLOOR, 0.3)
        log_node_noise = np.log(node_noises) if node_noise else np.full(Q, NO_NOISE)
        log_noise = np.log(pool.shrink(noise * freedom, freedom))
        return LMCModel(prior, coefficients[:, 0], loadings, np.eye(Q), log_noise, log_node_noise, pool.strength)


def _with_bounded_variance(pilot: Pilot, X: np.ndarray) -> Pilot:
    """With a variance in bounds. Noise-free data drive it, and the lengthscales, up until the jitter acts as noise."""
    size = pilot.variance * mean_variance(pilot.kernel, X)
    if size <= MOST_VARIANCE:
        return replace(pilot, variance=pilot.variance * max(_LEAST_VARIANCE / size, 1.0))
    share, short = np.log(MOST_VARIANCE) / np.log(size), pilot.kernel.stretched(1.0).parameters
    kernel = pilot.kernel.at(short + share * (pilot.kernel.parameters - short))
    return replace(pilot, kernel=kernel, variance=MOST_VARIANCE / mean_variance(kernel, X))


def regress(data: Observations, scores: np.ndarray, backend: Backend = NUMPY) -> tuple[np.ndarray, ...]:
    """Each output on 1 and the scores: coefficients [P, 1 + Q], squared error [P], and degrees of freedom left [P]."""
    design = np.column_stack([np.ones(len(scores)), scores])
    targets = np.transpose(ops.matmul_in(backend.dtype, design, data.Y_on(backend), transpose_a=True))
    parts = []
    for pattern, target in zip(data.patterns, np.split(targets, np.cumsum(data.sizes)[:-1]), strict=True):
        ridge = _RIDGE if pattern.all() else 1.0  # on some of the rows, the scores can be collinear
        parts.append(np.linalg.solve(design[pattern].T @ design[pattern] + ridge * np.eye(design.shape[1]), target.T).T)
    coefficients = np.vstack(parts)
    errors = np.maximum(data.squares - (coefficients * targets).sum(1), 0.0)
    return coefficients, errors, np.maximum(data.counts - design.shape[1], 1.0)
