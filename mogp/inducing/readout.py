"""A fitted prior's functions at new rows, as linear maps of the kernels' values there. Rows may be traced.

Whatever is linear in the features can be folded into those maps once, so that a row pays for one product.
"""

from itertools import accumulate, groupby, pairwise

import numpy as np
from scipy.linalg import block_diag

from mogp.inducing.basis import coincide
from mogp.inducing.prior import FixedFeatures, Prior
from mogp.kernels.stacks import CrossCovariances
from mogp.kernels.stationary import Stationary
from mogp.linalg import ops
from mogp.linalg.ops import Array
from mogp.linalg.tracing import times


def _spans(sizes: list[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


class Readout:
    """`columns` are, for each basis, a 1 and then k(x, Z). Function j's features are a linear map of `reads[j]`."""

    def __init__(self, prior: Prior) -> None:
        self._prior, bases = prior, prior.bases
        spans = _spans([1 + len(basis.points) for basis in bases])
        self.is_exact = any(basis.jitter_is_signal for basis in bases)
        if self.is_exact:  # for each column, its point, and what is added at that very point
            self._points = np.vstack([part for basis in bases for part in (basis.points[:1], basis.points)])
            jitters = [basis.jitter_is_signal * basis.added_variance for basis in bases]
            self._jitter = np.repeat(jitters, [span.stop - span.start for span in spans])
            self._jitter[[span.start for span in spans]] = 0.0
        kernels = [basis.kernel for basis in bases if isinstance(basis.kernel, Stationary)]
        fused = CrossCovariances(kernels, [basis.points for basis in bases]) if len(kernels) == len(bases) > 0 else None
        self._fused = fused if fused and fused.is_precise else None
        self._constant_variance = prior.loadings().sum(0) if len(kernels) == len(bases) else None

        positions, self._maps, amplitudes = [], [], np.exp(prior.log_variances / 2)
        for _, run in groupby(zip(prior.terms, amplitudes, strict=True), lambda pair: pair[0].function):
            terms = [(term.basis, amplitude) for term, amplitude in run]
            one = next((spans[b].start for b, _ in terms if b is not None), 0)
            positions.append(np.hstack([one if b is None else np.r_[spans[b]][1:] for b, _ in terms]))
            self._maps.append(block_diag(*(a if b is None else a * bases[b].whitener for b, a in terms)).T)
        self.reads = [slice(int(at[0]), int(at[-1]) + 1) if np.all(np.diff(at) == 1) else at for at in positions]
        self.spans = _spans([len(at) for at in positions])  # of each function's coefficients
        self.positions = np.concatenate(positions)  # [R], the column that goes with each coefficient
        self.functions = np.repeat(np.arange(len(positions)), [len(at) for at in positions])  # [R], and its function
        self._membership = np.eye(len(positions))[self.functions]

    def columns(self, X: Array) -> Array:
        if self._fused:
            columns = self._fused(X)
        else:
            ones = ops.filled(X[:, :1], 1.0)
            parts = [part for basis in self._prior.bases for part in (ones, basis.kernel.matrix(X, basis.points)[0])]
            columns = ops.concat(parts or [ones], 1)
        if self.is_exact:
            hits = coincide(X, self._points)
            if not ops.on_host(X) or hits.any():
                columns += hits * self._jitter
        return columns

    def variance(self, X: Array) -> Array:
        """Each function's prior variance [N, J], or [J] if that is the same everywhere."""
        return self._prior.variance(X) if self._constant_variance is None else self._constant_variance

    def folded(self, function: int, coefficients: np.ndarray) -> np.ndarray:
        """The map [M_j, K] from the columns that a function reads, for K sets of its coefficients [M_j, K]."""
        return self._maps[function] @ coefficients

    def all_folded(self, coefficients: np.ndarray) -> np.ndarray:
        """[R, K], likewise for every function."""
        return np.concatenate([self.folded(j, coefficients[span]) for j, span in enumerate(self.spans)])

    def mapped(self, columns: Array, maps: list[np.ndarray]) -> list[Array]:
        """What each function reads, times its map."""
        return [times(ops.take_columns(columns, read), right) for read, right in zip(self.reads, maps, strict=True)]

    def features(self, X: Array, columns: Array = None) -> FixedFeatures:
        blocks = self.mapped(self.columns(X) if columns is None else columns, self._maps)
        squares = ops.concat(blocks, 1)
        squares *= squares
        return FixedFeatures(blocks, ops.maximum(self.variance(X) - squares @ self._membership, 0.0))
