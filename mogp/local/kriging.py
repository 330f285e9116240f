"""Ordinary kriging between outputs, each from its nearest neighbours, under a kernel over the outputs' coordinates."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack, solve_triangular
from scipy.optimize import minimize
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from mogp.linalg.threads import slices

NEIGHBOURS = 24
_TARGETS = 160  # lenders that are left out in turn to fit a kernel
_JITTER = 1e-9
_START, _PRIOR_SD = np.array([0.0, -0.5, 0.0, -3.0]), np.array([1.5, 1.5, 5.0, 5.0])
_STRETCH_SD = 1.0


class Stencil(NamedTuple):
    """Target t is Σ_k weights_tk y[neighbours_tk], with an error of this variance."""

    targets: np.ndarray  # [T]
    neighbours: np.ndarray  # [T, k]
    weights: np.ndarray  # [T, k]
    variances: np.ndarray  # [T]

    def __call__(self, Y: np.ndarray) -> np.ndarray:
        """[N, T] from all the outputs [N, P]."""
        return np.einsum("ntk,tk->nt", Y[:, self.neighbours], self.weights)


@dataclass(frozen=True)
class Kriging:
    """k = variance (rough Matérn + smooth Matérn + nugget), with each coordinate stretched by a factor of its own."""

    points: np.ndarray  # [P, K], with a spread of about one
    lenders: np.ndarray
    parameters: np.ndarray  # logs of the two lengthscales, of the first and last terms' sizes, and of the K stretches
    variance: float = 1.0

    @property
    def _stretched(self) -> np.ndarray:
        return self.points * np.exp(self.parameters[4:])

    def _kernel(self, distances: np.ndarray, are_same: np.ndarray) -> np.ndarray:
        long, short, rough, nugget = np.exp(self.parameters[:4])
        r = np.sqrt(5) * distances / short
        terms = rough * np.exp(-distances / long) + (1 + r + r * r / 3) * np.exp(-r) + (nugget + _JITTER) * are_same
        return self.variance * terms / (1 + rough + nugget)

    def _stencil(self, targets: np.ndarray, neighbours: np.ndarray) -> Stencil:
        """The weights add up to one, so that no mean has to be known."""
        points = self._stretched[np.c_[targets, neighbours]]
        distances = np.sqrt(sum(np.square(own[:, None] - own[..., None]) for own in np.moveaxis(points, 2, 0)))
        K = self._kernel(distances, np.eye(points.shape[1]))
        cross, ones = K[:, 1:, 0], np.ones(neighbours.shape)
        simple, level = np.moveaxis(np.linalg.solve(K[:, 1:, 1:], np.stack([cross, ones], 2)), 2, 0)
        multiplier = (1 - simple.sum(1)) / level.sum(1)
        weights = simple + multiplier[:, None] * level
        variances = K[:, 0, 0] - (weights * cross).sum(1) + multiplier
        return Stencil(targets, neighbours, weights, np.maximum(variances, 0.1 * _JITTER * self.variance))

    def nearest(self, targets: np.ndarray, count: int = NEIGHBOURS) -> tuple[np.ndarray, np.ndarray]:
        """Distances and lenders [T, k]."""
        points, ranks = self._stretched, 1 + np.arange(min(count, len(self.lenders)))
        distances, found = KDTree(points[self.lenders]).query(points[targets], ranks)
        return distances, self.lenders[found]

    def stencil(self, targets: np.ndarray, neighbours: np.ndarray) -> Stencil:
        parts = (self._stencil(targets[some], neighbours[some]) for some in slices(len(targets), 10 * _TARGETS))
        return Stencil(*map(np.concatenate, zip(*parts, strict=True)))

    def left_out(self, borrowers: np.ndarray) -> Stencil:
        """Some lenders, each from the others. Every second one has as wide a hole around it as some borrower has."""
        rng, points = np.random.default_rng(0), self._stretched
        targets = rng.permutation(self.lenders)[:_TARGETS]
        holes = rng.choice(np.append(self.nearest(borrowers, 1)[0], 0.0), len(targets)) * (np.arange(len(targets)) % 2)
        distances = cdist(points[targets], points[self.lenders])
        distances[distances < 0.99 * holes[:, None]] += distances.max()
        distances[targets[:, None] == self.lenders] = np.inf
        count = min(NEIGHBOURS, len(self.lenders) - 1)
        return self._stencil(targets, self.lenders[np.argpartition(distances, count - 1)[:, :count]])

    def fitted(self, differences: np.ndarray, counts: np.ndarray, trial: Stencil) -> Self:
        """To the leave-one-out likelihood, from each neighbour less its target [N, T, k], or zero in its gaps."""
        roots = np.linalg.qr(differences.swapaxes(0, 1), "r")  # so that a step's cost does not grow with N
        start = self.of(self.points, self.lenders).parameters
        widths = np.append(_PRIOR_SD, np.full(self.points.shape[1], _STRETCH_SD))
        worth = len(differences) ** -0.5  # rows are far from independent, so N of them count as √N

        def best_variance(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            stencil = replace(self, parameters=parameters, variance=1.0)._stencil(trial.targets, trial.neighbours)
            squares = np.square(roots @ stencil.weights[..., None]).sum((1, 2))
            return (squares / stencil.variances).sum() / max(counts.sum(), 1) + 1e-30, stencil.variances

        def loss(parameters: np.ndarray) -> float:
            variance, variances = best_variance(parameters)
            prior = np.square((parameters - start) / widths).sum()
            return (worth * counts @ np.log(variance * variances) + prior) / (worth * counts.sum() + 1)

        bounds = np.c_[start - 3 * widths, start + 3 * widths]
        options = {"maxiter": 30, "ftol": 1e-4, "eps": 1e-4}
        best = minimize(loss, self.parameters, method="L-BFGS-B", bounds=bounds, options=options).x
        return replace(self, parameters=best, variance=best_variance(best)[0])

    @classmethod
    def of(cls, points: np.ndarray, lenders: np.ndarray) -> Self:
        """Not yet fitted."""
        return cls(points, lenders, np.append(_START, np.zeros(points.shape[1])))

    def error_loadings(self, stencil: Stencil, rank: int) -> np.ndarray:
        """L [R, T]: off its diagonal, LᵀL is the errors' correlation matrix; or if T > `rank`, its Nyström form."""
        points, cells = self._stretched, np.c_[stencil.targets, stencil.neighbours]
        contrasts = np.c_[-np.ones(len(cells)), stencil.weights] / np.sqrt(stencil.variances)[:, None]
        used, places = np.unique(cells, return_inverse=True)
        pivots = np.random.default_rng(0).permutation(len(cells))[:rank]

        def correlations(pivot: int) -> np.ndarray:
            K = self._kernel(cdist(points[used], points[cells[pivot]]), used[:, None] == cells[pivot])
            return ((K @ contrasts[pivot])[places.reshape(cells.shape)] * contrasts).sum(1)

        rows = np.array(list(map(correlations, pivots)))
        root, order, rank, _ = lapack.dpstrf(rows[:, pivots], tol=1e-4, lower=True)
        loadings = solve_triangular(root[:rank, :rank], rows[order[:rank] - 1], lower=True)
        return loadings / np.maximum(np.linalg.norm(loadings, axis=0), 1.0)
