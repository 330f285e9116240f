"""The means and variances of W(x) f, written straight into their tables with few operations for each cell.

    E y_i = Σ_j μ_j w̄_ij,        Var y_i = w̄_iᵀ Cov(f) w̄_i + tr(Cov(w_i) E f fᵀ) + σ_i²

A mean takes R products. The first term of a variance takes as many, and the second a dozen or two.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from mogp.inducing.readout import Readout
from mogp.inference.sparse import reduction
from mogp.posteriors.cells import Cells
from mogp.posteriors.moments import Moments
from mogp.posteriors.weight_tensors import WeightTensors, along

_TILE_BYTES = 1_600_000  # of the weights at once, which then stay in the cache
MANY_OUTPUTS = 256  # from which variances are compressed, and summed in single precision
_LEAST_SINGLE_NOISE = 1e-3  # an output with less keeps them all in double precision
_COMPRESSION_ERROR = 1e-5  # at most, relative to each variance
_SKELETON_OUTPUTS = 48
_FEW_GROUPS = 16


def shared_variance(covariance: np.ndarray, is_diagonal: bool, W: np.ndarray) -> np.ndarray:
    """w_iᵀ C_n w_i [N, P] for the nodes' covariances C [N, Q, Q]. W is [Q, P], or [N, Q, P] and is then overwritten."""
    if not is_diagonal:
        return np.maximum(np.einsum("...qp,...qp->...p", covariance @ W, W), 0.0)
    variances = np.ascontiguousarray(covariance.diagonal(0, 1, 2))
    return variances @ np.square(W) if W.ndim == 2 else (variances[:, None] @ np.square(W, out=W))[:, 0]


def _compressed(variances: np.ndarray, scales: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
    """A [R, K] and B [K, P] with A B = variancesᵀ to _COMPRESSION_ERROR, for a small K; or None and variancesᵀ.

    Outputs' variances over their scales differ by one number, their signal-to-noise ratio, so a few span them all.
    """
    (P, R), unit = variances.shape, variances / scales[:, None]
    if P < MANY_OUTPUTS or R < _SKELETON_OUTPUTS // 2 or not np.all(unit > 0):
        return None, variances.T
    sizes, totals = unit.max(0), unit.sum(1)
    unit /= sizes
    order = np.argsort(totals)
    chosen = order[np.searchsorted(totals[order], np.geomspace(totals.min(), totals.max(), _SKELETON_OUTPUTS)) % P]
    _, values, basis = np.linalg.svd(unit[np.r_[chosen, order[[0, -1]]]], full_matrices=False)
    basis = basis[values > 1e-3 * _COMPRESSION_ERROR * values[0]]
    coefficients = basis @ unit.T
    if np.abs(coefficients.T.astype(np.float32) @ basis.astype(np.float32) / unit - 1).max() > _COMPRESSION_ERROR:
        return None, variances.T
    return (basis * sizes).T, coefficients * scales


class NetworkMarginals:
    """What can be worked out before the rows are known."""

    def __init__(self, readout: Readout, weights: WeightTensors, noise: np.ndarray) -> None:
        self._readout, self._weights, self._noise = readout, weights, noise
        self._means = readout.all_folded(weights.means.T)  # [R, P]
        is_single = len(noise) >= MANY_OUTPUTS and noise.min() >= _LEAST_SINGLE_NOISE
        self._precision = np.float32 if is_single else np.float64

    @cached_property
    def _directions(self) -> list[list[np.ndarray]]:
        """Each group's, in blocks. Those of many groups are left as they are, since a copy would double the model."""
        groups = self._weights.groups
        precision = self._precision if len(groups) <= _FEW_GROUPS else np.float64
        return [[own.T[span].astype(precision, copy=False) for span in self._readout.spans] for own, _ in groups]

    @cached_property
    def _own_factors(self) -> tuple[np.ndarray | None, np.ndarray]:
        """For outputs that are all of one group: as `_compressed`, and then rows for the scales and the noise."""
        basis, coefficients = _compressed(self._weights.groups[0][1], self._weights.scales)
        return basis, np.vstack([coefficients, self._weights.scales, self._noise], dtype=self._precision)

    @cached_property
    def _coefficients(self) -> list[np.ndarray]:
        """Each function's [M_j, P]. Unlike the folded ones they do not cancel, so single precision can hold them."""
        return [self._weights.means[:, span].T.astype(self._precision, order="C") for span in self._readout.spans]

    def write(self, X: np.ndarray, nodes: Moments, is_diagonal: bool, noise: bool, out: Cells) -> None:
        """For means alone, the nodes need no covariance."""
        readout, Q = self._readout, nodes.mean.shape[1]
        columns, padded = readout.columns(X), np.ones((len(X), len(readout.spans)))
        first = padded.shape[1] - Q  # the mean process, if there is one, is multiplied by 1
        padded[:, first:] = nodes.mean
        out.put_means(columns.take(readout.positions, 1) * padded.take(readout.functions, 1), self._means)
        if out.variance is None:
            return
        features, second = readout.features(X, columns), padded[:, :, None] * padded[:, None]
        second[:, first:, first:] += nodes.covariance
        blocks = [block.astype(self._precision, copy=False) for block in features.blocks]
        own = self._own(blocks, second.astype(self._precision), reduction.left_out(features, second), noise)
        covariance = nodes.covariance.astype(self._precision)
        size = max(_TILE_BYTES // (covariance.itemsize * (Q + 2) * len(self._noise)), 16)
        for start in range(0, len(X), size):
            rows = slice(start, start + size)
            tile = own(rows)
            if Q:
                tile += self._shared([block[rows] for block in blocks[first:]], covariance[rows], is_diagonal)
            np.multiply(tile, out.variance_scale, out=out.variance[rows])

    def _own(
        self, blocks: list[np.ndarray], second: np.ndarray, left_out: np.ndarray, noise: bool
    ) -> Callable[[slice], np.ndarray]:
        """The variance that no two outputs share, at any of the rows."""
        weights, sums = self._weights, (along(blocks, second, own) for own in self._directions)
        if len(weights.groups) > 1:
            parts = [own @ variances.T for own, (_, variances) in zip(sums, weights.groups, strict=True)]
            whole = weights.ungroup(parts) + (left_out[:, None] * weights.scales + self._noise * noise)
            return lambda rows: whole[rows]
        basis, right = self._own_factors
        left = np.empty((len(second), len(right)), right.dtype)
        left[:, :-2] = next(sums) if basis is None else next(sums) @ basis
        left[:, -2], left[:, -1] = left_out, noise
        return lambda rows: left[rows] @ right

    def _shared(self, blocks: list[np.ndarray], covariance: np.ndarray, is_diagonal: bool) -> np.ndarray:
        coefficients = self._coefficients[-len(blocks) :]
        if sum(map(len, coefficients)) == len(blocks):  # constant weights
            values = np.hstack(blocks)
            scaled = covariance * values[:, :, None] * values[:, None]
            return shared_variance(scaled, is_diagonal, np.vstack(coefficients))
        W = np.empty((len(covariance), len(blocks), len(self._noise)), self._precision)
        for q, (block, own) in enumerate(zip(blocks, coefficients, strict=True)):
            (np.matmul if len(own) > 1 else np.multiply)(block, own, out=W[:, q])
        return shared_variance(covariance, is_diagonal, W)
