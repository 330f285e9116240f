"""Predictions for a category that had no training value: it is one more draw from the categories that had."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from mogp.linalg import ops
from mogp.linalg.low_rank import LowRank
from mogp.linalg.ops import Array
from mogp.posteriors.base import Marginals, Posterior, Sampler, chunks
from mogp.posteriors.draws import Streams
from mogp.posteriors.mixture import Mixture

_MOST_STAND_INS = 16


@dataclass(frozen=True)
class UnseenCategories(Posterior):
    """Such a row has the average of the known categories' means, and their scatter added to its covariance.

    Kernels alone would put it amid the others, and be sure of it.
    """

    posterior: Posterior
    stand_ins: list[tuple[np.ndarray, np.ndarray]]  # for each categorical input: its unseen indicators, and its others

    @classmethod
    def around(cls, posterior: Posterior, groups: Iterable[list[int]], unseen: Sequence[int]) -> Posterior:
        """`groups` are each input's columns. One known category shows no scatter, and a mixture has no `rows`."""
        pairs = ((np.intersect1d(group, unseen).astype(int), np.setdiff1d(group, unseen)) for group in groups)
        stand_ins = [pair for pair in pairs if len(pair[0]) and len(pair[1]) > 1]
        return cls(posterior, stand_ins) if stand_ins and not isinstance(posterior, Mixture) else posterior

    @property
    def is_compact(self) -> bool:  # type: ignore[override]
        return self.posterior.is_compact

    @property
    def noise(self) -> np.ndarray:
        return self.posterior.noise

    @property
    def _count(self) -> int:
        return min(max(len(seen) for _, seen in self.stand_ins), _MOST_STAND_INS)

    @property
    def row_cost(self) -> int:
        return self.posterior.row_cost + self._count * len(self.noise)

    def _as_known(self, X: Array, number: int) -> Array:
        moves = np.eye(X.shape[1])
        for unseen, seen in self.stand_ins:
            moves[unseen] = np.eye(X.shape[1])[seen[number * max(len(seen) // self._count, 1) % len(seen)]]
        return X @ moves

    def _scatter(self, X: Array) -> tuple[Array, Array]:
        """The average mean [N, P], and loadings [N, K, P], which are zero in other rows."""
        K = self._count
        means = ops.stack([self.posterior.marginals(self._as_known(X, k), True, False).mean for k in range(K)], 1)
        mean = ops.total(means, 1) / K
        # As for a new value beside K others, and widened towards Student's t since K tell their spread only roughly.
        factor = np.sqrt((1 + 1 / K) / (K - 1)) * stdtrit(K + 1, 0.975) / ndtri(0.975)
        return mean, factor * (means - mean[:, None])

    def marginals(self, X: Array, noise: bool, with_variance: bool = True) -> Marginals:
        mean, loadings = self._scatter(X)
        if not with_variance:
            return Marginals(mean)
        return Marginals(mean, self.posterior.marginals(X, noise).variance + ops.dot(loadings, loadings, 1))

    def _unseen(self, X: np.ndarray) -> np.ndarray:
        return X[:, np.concatenate([unseen for unseen, _ in self.stand_ins])]

    def rows(self, X: np.ndarray, known: np.ndarray, noise: bool) -> LowRank:
        gaussian, (mean, loadings) = self.posterior.rows(X, known, noise).on_host(), self._scatter(X)
        mean = np.where(self._unseen(X).any(1, keepdims=True), mean, gaussian.mean)
        return LowRank(mean, np.hstack([loadings, gaussian.loadings]), gaussian.diagonal)

    def sampler(self, X: np.ndarray, known: np.ndarray, streams: Streams) -> Sampler:
        """Rows of one category move together."""
        draw, rows = self.posterior.sampler(X, known, streams), np.flatnonzero(self._unseen(X).any(1))
        parts = (self._scatter(X[rows[some]]) for some in chunks(len(rows), self.row_cost))
        mean, loadings = map(np.concatenate, zip(*parts, strict=True))
        shift = mean - self.posterior.chunked_marginals(X[rows], True, False).mean
        groups = np.unique(self._unseen(X[rows]), axis=0, return_inverse=True)[1].ravel()

        def scattered(count: int) -> tuple[np.ndarray, np.ndarray]:
            z = streams.normal("unseen categories", count, groups.max() + 1, self._count).swapaxes(0, 1)
            signal, noisy = (np.array(drawn) for drawn in draw(count))
            for drawn in signal, noisy:
                drawn[rows] += shift[:, None] + z[groups] @ loadings
            return signal, noisy

        return scattered
