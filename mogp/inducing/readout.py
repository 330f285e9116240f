"""A fitted prior's functions at new rows, on the host, as linear maps of the kernels' values there.

Whatever is linear in the features can be folded into those maps once, so that a row pays for one product.
"""

from itertools import accumulate, groupby, pairwise

import numpy as np
from scipy.linalg import block_diag
from scipy.spatial.distance import cdist

from mogp.inducing.prior import FixedFeatures, Prior
from mogp.kernels.stacks import CrossCovariances
from mogp.kernels.stationary import Stationary


def _spans(sizes: list[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


class Readout:
    """`columns` are, for each basis, a 1 and then k(x, Z). Function j's features are a linear map of `reads[j]`."""

    def __init__(self, prior: Prior) -> None:
        self._prior, self._loadings = prior, prior.loadings()
        spans = _spans([1 + len(basis.points) for basis in prior.bases])
        self.exact = [(basis, span) for basis, span in zip(prior.bases, spans, strict=True) if basis.jitter_is_signal]
        kernels = [basis.kernel for basis in prior.bases if isinstance(basis.kernel, Stationary)]
        self._stationary = None
        if len(kernels) == len(prior.bases) > 0:
            fused = CrossCovariances(kernels, [basis.points for basis in prior.bases])
            self._stationary = fused if fused.is_precise else None

        positions, self._maps, amplitudes = [], [], np.exp(prior.log_variances / 2)
        for _, run in groupby(zip(prior.terms, amplitudes, strict=True), lambda pair: pair[0].function):
            own = [(term.basis, amplitude) for term, amplitude in run]
            one = next((spans[b].start for b, _ in own if b is not None), 0)
            positions.append(np.hstack([one if b is None else np.r_[spans[b]][1:] for b, _ in own]))
            whiteners = [a if b is None else a * np.asarray(prior.bases[b].whitener) for b, a in own]
            self._maps.append(block_diag(*whiteners))
        self.reads = [slice(own[0], own[-1] + 1) if np.all(np.diff(own) == 1) else own for own in positions]
        self.spans = _spans([len(own) for own in positions])  # of each function's coefficients
        self.positions = np.concatenate(positions)  # [R], the column that goes with each coefficient
        self.functions = np.repeat(np.arange(len(positions)), [len(own) for own in positions])  # [R], and its function
        self._constant_variance = self._loadings.sum(0)

    def columns(self, X: np.ndarray) -> np.ndarray:
        if self._stationary:
            columns = self._stationary(X)
        else:
            ones = np.ones((len(X), 1))
            parts = [part for basis in self._prior.bases for part in (ones, basis.kernel.matrix(X, basis.points)[0])]
            columns = np.concatenate(parts or [ones], 1)
        for basis, span in self.exact:
            columns[:, span][:, 1:][cdist(X, basis.points, "chebyshev") == 0] += basis.added_variance
        return columns

    def variance(self, X: np.ndarray) -> np.ndarray:
        """Each function's prior variance [N, J], or [J] if that is the same everywhere."""
        return self._constant_variance if self._stationary else np.asarray(self._prior.variance(X))

    def folded(self, function: int, coefficients: np.ndarray) -> np.ndarray:
        """The map [M_j, K] from the columns that a function reads, for K sets of its coefficients [M_j, K]."""
        return self._maps[function].T @ coefficients

    def all_folded(self, coefficients: np.ndarray) -> np.ndarray:
        """[R, K], likewise for every function."""
        return np.concatenate([self.folded(j, coefficients[span]) for j, span in enumerate(self.spans)])

    def features(self, X: np.ndarray, columns: np.ndarray | None = None) -> FixedFeatures:
        columns = self.columns(X) if columns is None else columns
        flat = np.empty((len(X), len(self.positions)))
        parts = zip(self.reads, self._maps, self.spans, strict=True)
        blocks = [np.matmul(columns[:, read], own.T, out=flat[:, span]) for read, own, span in parts]
        explained = np.add.reduceat(flat * flat, [span.start for span in self.spans], 1)
        return FixedFeatures(blocks, np.maximum(self.variance(X) - explained, 0.0))
