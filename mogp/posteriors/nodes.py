"""The fitted nodes: their moments at new rows, and draws of them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from mogp.inducing.prior import Prior
from mogp.inducing.readout import Readout
from mogp.linalg import blocks, dense, ops
from mogp.linalg.batched import row_roots
from mogp.linalg.ops import Array
from mogp.linalg.tracing import times
from mogp.posteriors.draws import FunctionDraws, Streams
from mogp.posteriors.moments import Moments, NoisyNodes

_UNTOUCHED = 1e-9  # a direction of which the data explain a smaller share keeps its prior variance


def _explained_root(covariance: np.ndarray) -> np.ndarray:
    """B [R, K] with B Bᵀ = I - covariance. K is the number of directions that the data speak of, often far below R."""
    explained = np.eye(len(covariance)) - covariance
    factor, pivots, rank, _ = lapack.dpstrf(explained, tol=_UNTOUCHED, lower=True)
    root = np.tril(factor[:, :rank])[np.argsort(pivots)]
    if np.abs(explained.diagonal() - np.square(root).sum(1)).max() <= 2 * _UNTOUCHED:
        return root
    values, vectors = np.linalg.eigh(explained)  # rounding had left it indefinite
    return vectors * np.sqrt(values.clip(0))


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

    def means(self, columns: Array) -> Array:
        """E f [N, Q], from the readout's columns."""
        return times(columns[:, : len(self._mean_map)], self._mean_map)

    def explained(self, columns: Array) -> list[Array]:
        """For each node an A_q [N, K]. Cov(f_q, f_r) is the prior's less A_q · A_r, or zero for independent nodes."""
        return self.readout.mapped(columns, self._explained_maps)

    def _prior_and_explained(self, X: Array, columns: Array) -> tuple[Array, list[Array]]:
        if not self.readout.is_exact:
            return self.readout.variance(X), self.explained(columns)
        # Such a basis is nearly singular, and its features can overshoot the prior by more than is left of it.
        features, residual = self.readout.features(X, columns)
        return residual + blocks.contract(features, features), list(map(times, features, self._explained_roots))

    @cached_property
    def _identity(self) -> np.ndarray:
        return np.eye(len(self.noise))

    def moments(self, X: Array, noise: bool = False, with_covariance: bool = True) -> Moments:
        """Of f at new rows, or with noise of f̂."""
        columns = self.readout.columns(X)
        if not with_covariance:
            return Moments(self.means(columns), None)
        prior, explained = self._prior_and_explained(X, columns)
        if self.are_independent:
            lost, between = ops.concat([part[:, None] @ part[:, :, None] for part in explained], 1)[..., 0], 0.0
        else:
            stacked = ops.stack(explained, 1)
            products = stacked @ ops.transpose(stacked)
            lost, between = ops.diagonal(products), products * (self._identity - 1)
        variances = ops.maximum(prior - lost, 0.0) + self.noise * noise
        return Moments(self.means(columns), variances[..., None] * self._identity + between)

    def rooted(self, X: Array, known: np.ndarray, noise: bool) -> tuple[Array, Array]:
        """The mean of f̂, or of f, and a root [N, K, Q] of its covariance. That of f is the first part of f̂'s."""
        clean = self.moments(X)
        if not noise:
            return clean.mean, row_roots(clean.covariance)
        noisy = NoisyNodes(*(ops.like(part, X) for part in self.noisy(known)))
        roots = ops.concat([row_roots(clean.covariance) @ noisy.gain, row_roots(noisy.covariance)], 1)
        return noisy.offset + ops.matvec(noisy.gain, clean.mean, transpose_a=True), roots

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

    def sampler(self, X: np.ndarray, known: np.ndarray, streams: Streams) -> Callable[[int], tuple[Array, Array]]:
        """Draws of f and f̂ [N, S, Q]."""
        functions, noisy = FunctionDraws(self.prior, X, streams), self.noisy(known)
        noise_roots, rank = row_roots(noisy.covariance), sum(root.shape[1] for root in self._roots)

        def draw(count: int) -> tuple[Array, Array]:
            parts = zip(blocks.split_like(streams.normal("nodes", count, rank), self._roots), self._roots, strict=True)
            clean = ops.stack(list(functions(self.mean + np.hstack([z @ root.T for z, root in parts]))), 2)
            z = streams.normal("node noise", count, len(X), len(self.noise)).swapaxes(0, 1)
            return clean, noisy.offset[:, None] + clean @ noisy.gain + z @ noise_roots

        return draw
