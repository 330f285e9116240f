"""What the peers share: the parts of mogp's interface that are benchmarked, on standardised tables."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np
from scipy.cluster.vq import kmeans2

Moments = tuple[np.ndarray, np.ndarray]
Watcher = Callable[[], None]
PILOT_ROWS = 300  # on which a model with latents learns its first kernel
FEW_OUTPUTS = 16  # can each afford a signal and a noise variance


class GaussianPrediction(NamedTuple):
    mean: np.ndarray
    variance: np.ndarray

    def interval(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        half_width = NormalDist().inv_cdf(0.5 + level / 2) * np.sqrt(self.variance)
        return self.mean - half_width, self.mean + half_width


class Peer(ABC):
    """Standardises the inputs and outputs, and answers in the original units."""

    precision = "float64"

    def fit(self, X: np.ndarray, Y: np.ndarray, after_step: Watcher = lambda: None) -> Self:
        """`after_step` is called whenever the model, once finished, could predict."""
        (X, *self._inputs), (Y, *self._outputs) = self._standardised(X), self._standardised(Y)
        self._fit(X, Y, after_step)
        self.finish()
        return self

    def _standardised(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        centre = np.nanmean(table, 0) if np.isnan(table.sum()) else table.mean(0)
        table = np.subtract(table, centre, dtype=self.precision)
        squares = np.einsum("np,np->p", table, table) / len(table)
        scale = np.sqrt(np.nanmean(table**2, 0) if np.isnan(squares).any() else squares)
        scale[scale == 0] = 1
        return np.divide(table, scale, out=table), centre, scale

    def finish(self) -> None:  # noqa: B027
        """Any work between the last step and predicting."""

    def predict_distribution(self, X: np.ndarray) -> GaussianPrediction:
        mean, variance = self._predict(((X - self._inputs[0]) / self._inputs[1]).astype(self.precision))
        centre, scale = self._outputs
        return GaussianPrediction(centre + scale * mean, scale.astype(float) ** 2 * variance)

    def impute(self, X: np.ndarray, Y: np.ndarray) -> GaussianPrediction:
        """Right for the gaps in the training table, which are the only cells scored."""
        return self.predict_distribution(X)

    @abstractmethod
    def _fit(self, X: np.ndarray, Y: np.ndarray, after_step: Watcher) -> None: ...

    @abstractmethod
    def _predict(self, X: np.ndarray) -> Moments: ...


def starting_scales(kernel: str, num_inputs: int) -> list[tuple[str, float, float]]:
    """Each term's family, variance and lengthscale, on standardised data."""
    families, typical = kernel.split(" + "), np.sqrt(num_inputs / 2)
    stretches = (0.7,) if len(families) == 1 else (1.5, 0.3)
    return [(family, 1 / len(families), typical * own) for family, own in zip(families, stretches, strict=True)]


def cluster_centres(X: np.ndarray, count: int) -> np.ndarray:
    return X if count >= len(X) else kmeans2(X, count, minit="points", rng=0)[0]


def starting_weights(Y: np.ndarray, ranks: tuple[int, ...]) -> list[np.ndarray]:
    """For a few outputs: each kernel's [P, rank], from the principal components. Those used twice are shared out."""
    _, sizes, directions = np.linalg.svd(np.nan_to_num(Y), full_matrices=False)
    chosen = np.arange(sum(ranks)) % (max(ranks) if max(ranks) > 1 else len(sizes))
    weights = (directions.T * sizes)[:, chosen] / np.sqrt(len(Y) * np.bincount(chosen)[chosen])
    return np.split(weights, np.cumsum(ranks)[:-1], 1)


def starting_stretches(ranks: tuple[int, ...]) -> np.ndarray:
    """Factors on each kernel's lengthscales. Kernels with the same weights must differ, or they would stay equal."""
    return np.geomspace(2.0, 0.5, len(ranks)) if max(ranks) > 1 and len(ranks) > 1 else np.ones(len(ranks))
