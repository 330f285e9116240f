"""Random functions from a prior's features, joint over rows."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial, reduce
from itertools import groupby
from operator import iadd
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from mogp.inducing.basis import Basis
from mogp.inducing.prior import Prior
from mogp.linalg import ops
from mogp.linalg.backend import NUMPY
from mogp.linalg.ops import Array
from mogp.linalg.threads import for_each, slices
from mogp.linalg.tracing import stored

MOST_ANCHORS = 2000
_ANCHORS_AT_ONCE, _ROWS_AT_ONCE = 250, 500
_NEGLIGIBLE = 1e-7  # of the kernel's largest variance


class Streams:
    """A random stream for each use, filled sample by sample, so that draws do not depend on how they are batched."""

    def __init__(self, seed: int) -> None:
        root = np.random.default_rng(seed)
        self._streams: dict[object, np.random.Generator] = defaultdict(lambda: root.spawn(1)[0])

    def normal(self, use: object, *shape: int) -> np.ndarray:
        return self._streams[use].standard_normal(shape)


def output_noise(streams: Streams, count: int, num_rows: int, variances: np.ndarray) -> np.ndarray:
    """[N, S, P]"""
    z = streams.normal("output noise", count, num_rows, len(variances))
    return np.multiply(z, np.sqrt(variances), out=z).swapaxes(0, 1)


class Process(NamedTuple):
    """A kernel's covariance at N rows: that of a basis's features, that of what they leave out, and a diagonal.

    The last is empty unless MOST_ANCHORS rows fail to explain the others.
    """

    factor: np.ndarray  # [N, M + K], the features first
    rank: int  # K
    rows: np.ndarray
    deviations: np.ndarray  # of those rows' independent parts

    @classmethod
    def of(cls, basis: Basis, X: np.ndarray) -> Self:
        """By pivoted Cholesky, on a few of the unexplained rows at a time."""
        factors, residual = [np.empty((len(X), len(basis.points)))], np.empty(len(X))

        def add_features(rows: slice) -> None:
            factors[0][rows], residual[rows], _ = basis.features(X[rows], NUMPY)

        def unexplained(rows: np.ndarray | slice, anchors: np.ndarray) -> np.ndarray:
            explained = sum(factor[rows] @ factor[anchors].T for factor in factors)
            return basis.kernel.matrix(X[rows], X[anchors])[0] - explained

        def add_columns(result: np.ndarray, anchors: np.ndarray, whitener: np.ndarray, rows: slice) -> None:
            result[rows] = unexplained(rows, anchors) @ whitener.T
            residual[rows] -= np.square(result[rows]).sum(1)

        parts = list(slices(len(X), _ROWS_AT_ONCE))
        for_each(add_features, parts)
        floor = _NEGLIGIBLE * float(np.max(basis.kernel.diagonal(X)[0])) + 1e-300
        waiting, tried = np.random.default_rng(0).permutation(len(X)), 0
        while len(waiting := waiting[residual[waiting] > floor]) and tried < MOST_ANCHORS:
            anchors, waiting = np.split(waiting, [min(_ANCHORS_AT_ONCE, MOST_ANCHORS - tried)])
            tried += len(anchors)
            triangle, pivots, rank, _ = lapack.dpstrf(unexplained(anchors, anchors), tol=floor, lower=True)
            if rank:
                whitener = lapack.dtrtri(np.tril(triangle[:rank, :rank]), lower=True)[0]
                columns = np.empty((len(X), rank))
                for_each(partial(add_columns, columns, anchors[pivots[:rank] - 1], whitener), parts)
                factors.append(columns)
        rows = np.sort(waiting)
        return cls(np.hstack(factors), sum(factor.shape[1] for factor in factors[1:]), rows, np.sqrt(residual[rows]))

    def draws(self, streams: Streams, use: object, variances: np.ndarray, coefficients: Array = None) -> Array:
        """[N, B]: the features times any coefficients [B, M], plus the rest with `variances` [B] as factors."""
        amplitudes = np.sqrt(variances)[:, None]
        right = amplitudes * streams.normal((use, "shared"), len(variances), self.rank)
        right = right if coefficients is None else ops.concat([coefficients, right], 1)
        factor = stored(self.factor, right)[:, self.factor.shape[1] - right.shape[1] :]
        draws = ops.matmul(factor, right, transpose_b=True)
        if len(self.rows):
            z = streams.normal((use, "independent"), len(variances), len(self.rows)) * amplitudes * self.deviations
            draws += ops.transpose(ops.scattered(ops.like(z, draws), ops.like(self.rows, draws), len(self.factor)))
        return draws


class FunctionDraws:
    """Adds to given coefficients a draw of the residual processes, which matter away from the inducing points."""

    def __init__(self, prior: Prior, X: np.ndarray, streams: Streams) -> None:
        self._prior, self._num_rows, self._streams = prior, len(X), streams
        self._processes = [Process.of(basis, X) for basis in prior.bases]

    def __call__(self, coefficients: Array, scales: np.ndarray | float = 1.0) -> Iterator[Array]:
        """J functions [N, B] in turn, from coefficients [B, R] whose priors are scaled by the variances `scales`."""
        prior, scales = self._prior, np.broadcast_to(scales, len(coefficients))
        per_term = ops.split(coefficients, prior.sizes, 1)
        for _, terms in groupby(enumerate(prior.terms), lambda pair: pair[1].function):
            parts, constant = [], np.zeros(len(coefficients))
            for t, term in terms:
                variance = np.exp(prior.log_variances[t])
                scaled = per_term[t] * np.sqrt(variance)
                if term.basis is None:
                    constant = scaled[:, 0] + constant
                else:
                    parts.append(self._processes[term.basis].draws(self._streams, (self, t), variance * scales, scaled))
            yield reduce(iadd, [*parts, constant]) if parts else constant + np.zeros((self._num_rows, 1))
