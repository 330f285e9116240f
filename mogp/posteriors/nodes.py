"""The fitted nodes: their moments at new rows, and draws of them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from mogp.inducing.prior import Prior
from mogp.inducing.readout import Readout
from mogp.linalg import blocks, dense
from mogp.linalg.batched import symmetric_root
from mogp.posteriors.draws import FunctionDraws, Streams
from mogp.posteriors.moments import Moments, NoisyNodes

_UNTOUCHED = 1e-9  # a direction of which the data explain a smaller share keeps its prior variance


def row_roots(covariance: np.ndarray) -> np.ndarray:
    """B [N, Q, Q] with Bᵀ B = covariance, which may be singular."""
    return np.asarray(symmetric_root(covariance)).swapaxes(1, 2)


def _diagonal(matrices: np.ndarray) -> np.ndarray:
    """A view that can be written to."""
    return matrices.reshape(len(matrices), -1)[:, :: matrices.shape[1] + 1]


def _explained_root(covariance: np.ndarray) -> np.ndarray:
    """B [R, K] with B Bᵀ = I - covariance. K is the number of directions that the data speak of, often far below R."""
    explained = np.eye(len(covariance)) - covariance
    factor, pivots, rank, _ = lapack.dpstrf(explained, tol=_UNTOUCHED, lower=True)
    root = np.tril(factor[:, :rank])[np.argsort(pivots)]
    if np.abs(explained.diagonal() - np.square(root).sum(1)).max() <= 2 * _UNTOUCHED:
        return root
    return np.asarray(symmetric_root(explained))  # rounding had left it indefinite


@dataclass(frozen=True)
class NodePosterior:
    """q(u), the node noise D, and q(f̂ | f) at the training rows that have gaps."""

    prior: Prior
    mean: np.ndarray  # [1, R]
    covariances: tuple[np.ndarray, ...]  # one [R, R], or one for each node
    noise: np.ndarray  # [Q]
    offsets: np.ndarray  # [K, Q]
    gains: np.ndarray  # [K, Q, Q]
    noise_covariances: np.ndarray  # [K, Q, Q]

    @property
    def are_independent(self) -> bool:
        return len(self.covariances) == len(self.noise)

    @cached_property
    def readout(self) -> Readout:
        return Readout(self.prior)

    @cached_property
    def _mean_map(self) -> np.ndarray:
        readout = self.readout
        result = np.zeros((readout.positions.max() + 1, len(self.noise)))
        np.add.at(result, (readout.positions, readout.functions), readout.all_folded(self.mean[0]))
        return result

    @cached_property
    def _explained_roots(self) -> list[np.ndarray]:
        roots = [_explained_root(covariance) for covariance in self.covariances]
        return roots if self.are_independent else [roots[0][span] for span in self.readout.spans]

    @cached_property
    def _explained_maps(self) -> list[np.ndarray]:
        return [self.readout.folded(q, root) for q, root in enumerate(self._explained_roots)]

    def means(self, columns: np.ndarray) -> np.ndarray:
        """E f [N, Q], from the readout's columns."""
        return columns[:, : len(self._mean_map)] @ self._mean_map

    def explained(self, columns: np.ndarray) -> list[np.ndarray]:
        """For each node an A_q [N, K]. Cov(f_q, f_r) is the prior's less A_q · A_r, or zero for independent nodes."""
        return [columns[:, read] @ own for read, own in zip(self.readout.reads, self._explained_maps, strict=True)]

    def _prior_and_explained(self, X: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        if not self.readout.exact:
            return self.readout.variance(X), self.explained(columns)
        # Such a basis is nearly singular, and its features can overshoot the prior by more than is left of it.
        own, residual = self.readout.features(X, columns)
        explained = [block @ root for block, root in zip(own, self._explained_roots, strict=True)]
        return residual + blocks.contract(own, own), explained

    def clean(self, X: np.ndarray) -> Moments:
        columns, Q = self.readout.columns(X), len(self.noise)
        prior, explained = self._prior_and_explained(X, columns)
        if self.are_independent:
            covariance = np.zeros((len(X), Q, Q))
            for q, own in enumerate(explained):
                np.matmul(own[:, None], own[:, :, None], out=covariance[:, q : q + 1, q : q + 1])
        else:
            stacked = np.stack(explained, 1)
            covariance = stacked @ stacked.swapaxes(1, 2)
        diagonal = _diagonal(np.negative(covariance, out=covariance))
        np.maximum(diagonal + prior, 0.0, out=diagonal)
        return Moments(self.means(columns), covariance)

    def moments(self, X: np.ndarray, known: np.ndarray, noise: bool, only_means: bool) -> tuple[Moments, bool]:
        """Of f̂, or without noise of f; and whether the covariances are diagonal."""
        if noise and known.max() >= 0:
            return self.noisy(known).moments(self.clean(X)), False
        if only_means:
            return Moments(self.means(self.readout.columns(X)), None), True
        mean, covariance = self.clean(X)
        if noise:
            _diagonal(covariance)[:] += self.noise
        return Moments(mean, covariance), self.are_independent

    def rooted(self, X: np.ndarray, known: np.ndarray, noise: bool) -> tuple[np.ndarray, np.ndarray]:
        """The mean of f̂, or of f, and a root [N, K, Q] of its covariance. That of f is the first part of f̂'s."""
        clean = self.clean(X)
        if not noise:
            return clean.mean, row_roots(clean.covariance)
        noisy = self.noisy(known)
        roots = np.concatenate([row_roots(clean.covariance) @ noisy.gain, row_roots(noisy.covariance)], 1)
        return noisy.moments(clean).mean, roots

    def noisy(self, known: np.ndarray) -> NoisyNodes:
        """f̂ given f: as remembered for the rows numbered in `known`, and as in the prior where it holds -1."""
        Q, parts = len(self.noise), []
        stored = (self.offsets, self.gains, self.noise_covariances)
        for remembered, fresh in zip(stored, (np.zeros(Q), np.eye(Q), np.diag(self.noise)), strict=True):
            part = np.repeat(fresh[None], len(known), 0)
            part[known >= 0] = remembered[known[known >= 0]]
            parts.append(part)
        return NoisyNodes(*parts)

    @cached_property
    def _roots(self) -> list[np.ndarray]:
        return [dense.semidefinite_root(covariance) for covariance in self.covariances]

    def sampler(
        self, X: np.ndarray, known: np.ndarray, streams: Streams
    ) -> Callable[[int], tuple[np.ndarray, np.ndarray]]:
        """Draws of f and f̂ [N, S, Q]."""
        functions, noisy = FunctionDraws(self.prior, X, streams), self.noisy(known)
        noise_roots, rank = row_roots(noisy.covariance), sum(root.shape[1] for root in self._roots)

        def draw(count: int) -> tuple[np.ndarray, np.ndarray]:
            parts = zip(blocks.split_like(streams.normal("nodes", count, rank), self._roots), self._roots, strict=True)
            clean = np.stack(list(functions(self.mean + np.hstack([z @ root.T for z, root in parts]))), 2)
            z = streams.normal("node noise", count, len(X), len(self.noise)).swapaxes(0, 1)
            return clean, noisy.offset[:, None] + clean @ noisy.gain + z @ noise_roots

        return draw
