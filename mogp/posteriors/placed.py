"""A posterior widened to outputs that it was not fitted on, which borrow from their neighbours."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from mogp.inducing.basis import Basis
from mogp.kernels.stationary import Stationary
from mogp.linalg import ops
from mogp.linalg.low_rank import LowRank
from mogp.linalg.ops import Array
from mogp.linalg.tracing import stored
from mogp.posteriors.base import Component, Marginals, Posterior, Sampler, chunks
from mogp.posteriors.draws import Process, Streams
from mogp.posteriors.sums import DIAGONAL_SHARE, DerivedPredictive, weighted_sums

_MOST_SHARED = 250_000  # lenders times outputs, up to which a borrower is correlated with a lender's own noise too
_LEAST_SIGNAL = 0.05  # of a borrower's error


@dataclass(frozen=True)
class PlacedPosterior(Posterior):
    """Borrower b is Σ_k weights_bk y[neighbours_bk], plus an error that all rows share and one in each row.

    A graph has the lenders' variances but not their covariances. So at new rows the weighted sum is given the variance
    max(a u, u - (1 - a) u₀), for the neighbours' mean variance u. Among the data, where u = u₀, that is a share a of u,
    as their noise averages out; what u gains away from the data, they have in common.
    """

    posterior: Posterior
    is_borrower: np.ndarray  # [P]
    neighbours: np.ndarray  # [B, k], among the outputs of `posterior`
    weights: np.ndarray  # [B, k]
    variances: np.ndarray  # [2, B], of the two errors
    loadings: np.ndarray  # [R, B], which correlate either error between borrowers
    usual: np.ndarray | None = None  # [2, 2, B]: a and u₀, without and with noise
    row_kernel: Stationary | None = None  # which this share of the error in each row follows over the inputs
    row_share: float = 0.0

    @property
    def is_compact(self) -> bool:  # type: ignore[override]
        return self.posterior.is_compact

    @cached_property
    def _order(self) -> np.ndarray:
        """From the lenders followed by the borrowers to all the outputs."""
        return np.argsort(np.argsort(self.is_borrower, kind="stable"))

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """[P - B, P]: each output's weights on those of `posterior`."""
        (B, k), count = self.weights.shape, len(self.posterior.noise)
        lent = sparse.csc_array((self.weights.ravel(), self.neighbours.ravel(), k * np.arange(B + 1)), (count, B))
        return sparse.csr_array(sparse.hstack([sparse.eye_array(count), lent], "csc")[:, self._order])

    @cached_property
    def _is_joint(self) -> bool:
        return len(np.unique(self.neighbours)) * len(self.is_borrower) <= _MOST_SHARED

    @cached_property
    def _mean_weights(self) -> np.ndarray:
        sizes = np.abs(self.weights)
        return sizes * (np.square(self.weights.sum(1)) / sizes.sum(1))[:, None]

    def _lent(self, values: Array, weights: np.ndarray) -> Array:
        return ops.total(ops.gather(values, stored(self.neighbours, values), 1) * stored(weights, values), 2)

    @cached_property
    def noise(self) -> np.ndarray:
        lent = self._lent(self.posterior.noise[None], self._mean_weights)[0]
        return np.append(self.posterior.noise, np.minimum(lent, (1 - _LEAST_SIGNAL) * self.variances[1]))[self._order]

    def _errors(self, noise: bool) -> np.ndarray:
        return self.variances if noise else self.variances - [[0], [1]] * self.noise[self.is_borrower]

    @property
    def row_cost(self) -> int:
        further = len(self.loadings) + self._is_joint * min(self.neighbours.size, len(self.is_borrower))
        widening = len(self.is_borrower) / len(self.posterior.noise)
        return int(widening * self.posterior.row_cost) + further * len(self.is_borrower)

    @property
    def marginal_cost(self) -> int:
        return max(self.posterior.marginal_cost, self.weights.size, len(self.is_borrower))

    def components(self) -> list[Component]:
        return self.posterior.components()

    def _sum_variances(self, variances: Array, noise: bool) -> Array:
        assert self.usual is not None
        (share, usual), mean = self.usual[int(noise)], self._lent(variances, self._mean_weights)
        return share * mean + np.maximum(1 - share, 0.0) * ops.maximum(mean - usual, 0.0)

    def _exact(self, X: np.ndarray, noise: bool) -> tuple[LowRank, LowRank]:
        """The lenders at new rows, and the borrowers' weighted sums of them."""
        lenders = self.posterior.rows(X, np.full(len(X), -1), noise).on_host()
        return lenders, weighted_sums(lenders, self.matrix[:, self.is_borrower], False)

    def matched_at(self, X: np.ndarray) -> Self:
        """With the `usual` variances of these rows."""

        def usual(noise: bool) -> list[np.ndarray]:
            parts = (self._exact(X[rows], noise) for rows in chunks(len(X), self.row_cost))
            variances = ([gaussian.variance() for gaussian in pair] for pair in parts)
            lenders, sums = map(np.vstack, zip(*variances, strict=True))
            mean = self._lent(lenders.mean(0)[None], self._mean_weights)[0]
            return [ops.ratio(sums.mean(0), mean), mean]

        return replace(self, usual=np.array([usual(False), usual(True)]))

    def marginals(self, X: Array, noise: bool, with_variance: bool = True) -> Marginals:
        mean, variance = lenders = self.posterior.marginals(X, noise, with_variance)
        variance = self._sum_variances(variance, noise) + self._errors(noise).sum(0) if with_variance else None
        return Marginals.joined([lenders, Marginals(self._lent(mean, self.weights), variance)], 1, self._order)

    def _stretches(self, lenders: LowRank, sums: LowRank, noise: bool) -> np.ndarray:
        """[N, B]: the factors that give the weighted sums the deviations that `marginals` does."""
        return np.sqrt(ops.ratio(self._sum_variances(lenders.variance(), noise), sums.variance()))

    def _with_errors(self, gaussian: LowRank, variances: np.ndarray) -> LowRank:
        loadings, diagonal = np.zeros((len(self.loadings), len(self.is_borrower))), np.zeros(len(self.is_borrower))
        loadings[:, self.is_borrower] = self.loadings * np.sqrt((1 - DIAGONAL_SHARE) * variances)
        diagonal[self.is_borrower] = variances - np.square(loadings).sum(0)[self.is_borrower]
        loadings = np.broadcast_to(loadings, (len(gaussian.mean), *loadings.shape))
        return LowRank(gaussian.mean, np.hstack([gaussian.loadings, loadings]), gaussian.diagonal + diagonal)

    def widened(self, lenders: LowRank, noise: bool, joint: bool = True) -> LowRank:
        """All the outputs, from any Gaussian of the lenders."""
        sums = weighted_sums(lenders, self.matrix, joint and self._is_joint)
        return self._with_errors(sums, self._errors(noise).sum(0))

    def rows(self, X: np.ndarray, known: np.ndarray, noise: bool) -> LowRank:
        """At new rows only: `PlacedPredictive` conditions. Unlike other posteriors', the signal has a z of its own."""
        lenders, sums = self._exact(X, noise)
        mean, loadings, diagonal = weighted_sums(lenders, self.matrix, self._is_joint)
        stretches = self._stretches(lenders, sums, noise)
        loadings[..., self.is_borrower] *= stretches[:, None]
        diagonal[:, self.is_borrower] *= stretches**2
        return self._with_errors(LowRank(mean, loadings, diagonal), self._errors(noise).sum(0))

    def signal_covariance(self, X: np.ndarray) -> LowRank:
        sums = weighted_sums(self.posterior.signal_covariance(X), self.matrix, self._is_joint)
        return self._with_errors(sums, self._errors(False)[1])

    def noise_covariance(self, X: np.ndarray) -> LowRank:
        sums = weighted_sums(self.posterior.noise_covariance(X), self.matrix, self._is_joint)
        return self._with_errors(sums, self.noise[self.is_borrower])

    def row_process(self, X: np.ndarray) -> Process | None:
        return Process.of(Basis(self.row_kernel, X[:1]), X) if self.row_kernel and self.row_share else None

    def widened_draws(self, values: np.ndarray, noise: bool, streams: Streams, process: Process | None) -> np.ndarray:
        """[N, S, P] from draws of the lenders."""
        (N, S, _), (R, B), deviations = values.shape, self.loadings.shape, np.sqrt(self._errors(noise))
        z = streams.normal(("borrowers", noise), S, N + 1, R + B).swapaxes(0, 1)
        if process:
            first = streams.normal(("first row", noise), S * (R + B), 1)
            lasting = process.draws(streams, ("rows", noise), np.ones(len(first)), first).reshape(N, S, -1)
            z[1:] = np.sqrt(1 - self.row_share) * z[1:] + np.sqrt(self.row_share) * lasting
        errors = z[..., :R] @ self.loadings + z[..., R:] * np.sqrt(np.abs(1 - np.square(self.loadings).sum(0)))
        result = (values.reshape(N * S, -1) @ self.matrix).reshape(N, S, -1)
        result[..., self.is_borrower] += deviations[0] * errors[0] + deviations[1] * errors[1:]
        return result

    def sampler(self, X: np.ndarray, known: np.ndarray, streams: Streams) -> Sampler:
        draw, lent = self.posterior.sampler(X, known, streams), self.matrix[:, self.is_borrower]
        (means, stretches), process = np.empty((2, 2, len(X), 1, len(self.weights))), self.row_process(X)
        for noise in (False, True):
            for rows in chunks(len(X), self.row_cost):
                lenders, sums = self._exact(X[rows], noise)
                means[+noise, rows, 0], stretches[+noise, rows, 0] = sums.mean, self._stretches(lenders, sums, noise)

        def widened(values: np.ndarray, noise: bool) -> np.ndarray:
            result = self.widened_draws(values, noise, streams, process)
            sums = (values.reshape(-1, lent.shape[0]) @ lent).reshape(len(X), -1, lent.shape[1])
            result[..., self.is_borrower] += (stretches[+noise] - 1) * (sums - means[+noise])
            return result

        def both(count: int) -> tuple[np.ndarray, np.ndarray]:
            signal, noisy = map(np.asarray, draw(count))
            return widened(signal, False), widened(noisy, True)

        return both


@dataclass(frozen=True)
class PlacedPredictive(DerivedPredictive):
    """The lenders are conditioned on what was seen of them, and the borrowers follow."""

    observed: np.ndarray  # [N, P]

    def at(self, rows: slice, joint: bool = True) -> LowRank:
        mean, loadings, diagonal = self.posterior.widened(self.source.at(rows), self.noise, joint)
        is_open = np.isnan(self.observed[rows]) | (not self.noise)
        return LowRank(np.where(is_open, mean, self.observed[rows]), loadings * is_open[:, None], diagonal * is_open)

    def samples(self, count: int, seed: int) -> Iterator[tuple[slice, np.ndarray]]:
        streams, process = Streams(2**64 + int(seed)), self.posterior.row_process(self.X)
        for batch, values in self.source.samples(count, seed):
            widened = self.posterior.widened_draws(values.swapaxes(0, 1), self.noise, streams, process)
            yield batch, widened.swapaxes(0, 1)
