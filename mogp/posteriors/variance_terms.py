"""The two terms of Var[W(x) f], and the parts of them that do not depend on the test inputs."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from mogp.inducing.prior import FeatureValues
from mogp.linalg import blocks, ops
from mogp.linalg.devices import current_backend
from mogp.linalg.ops import Array
from mogp.linalg.tracing import bulk_times, stored, times
from mogp.posteriors.base import PASSES, chunks

if TYPE_CHECKING:
    from mogp.posteriors.weights import WeightPosterior

_COMPRESSION_ERROR = 1e-5  # at most, relative to each variance
_SKELETON_OUTPUTS = 48


def shared_variance(covariance: Array, is_diagonal: bool, W: Array) -> Array:
    """w_iᵀ C_n w_i [N, P] for the nodes' covariances C [N, Q, Q]. W is [Q, P], or [N, Q, P] and is then overwritten."""
    if not is_diagonal:
        return ops.maximum(ops.dot(covariance @ W, W if len(W.shape) == 3 else W[None], 1), 0.0)
    variances = ops.diagonal(covariance) + 0.0  # contiguous, as BLAS needs it
    if len(W.shape) == 2:
        return ops.thin_matmul(variances, W * W)
    W *= W
    return (variances[:, None] @ W)[:, 0]


def along(features: Sequence[Array], second: Array, directions: Sequence[Array]) -> Array:
    """uᵀ Φ_nᵀ E_n Φ_n u [N, K] for directions u [R, K] and second moments E_n. Φ and u are in blocks."""
    rotated = blocks.products(features, directions)
    return ops.maximum(ops.dot(second @ rotated, rotated, 1), 0.0)


def _compressed(variances: np.ndarray, scales: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
    """A [R, K] and B [K, P] with A B = variancesᵀ to _COMPRESSION_ERROR, for a small K; or None and variancesᵀ.

    Outputs' variances over their scales differ by one number, their signal-to-noise ratio, so a few span them all.
    """
    (P, R), unit = variances.shape, variances / scales[:, None]
    if R < _SKELETON_OUTPUTS // 2 or not np.all(unit > 0):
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


class VarianceTerms:
    """Exact by default. Many outputs are quicker in single precision, and with their variances compressed."""

    def __init__(
        self, weights: "WeightPosterior", dtype: Any = np.float64, compresses: bool = False, num_nodes: int = 0
    ) -> None:
        self._means, self._variances, self._scales = weights.means, weights.variances, weights.scales
        self._eigenvectors, self._groups, self._spans = weights.eigenvectors, weights.groups, weights.readout.spans
        self.dtype, self._compresses, self._num_nodes = dtype, compresses, num_nodes

    @property
    def is_bulk(self) -> bool:
        """Whether the prediction under way is so large that its means are summed in single precision too."""
        return self.dtype is np.float32 is current_backend().dtype

    def _cast(self, arrays: Sequence[Array]) -> Sequence[Array]:
        return arrays if self.dtype is np.float64 else [ops.cast(array, self.dtype) for array in arrays]

    @cached_property
    def _one_group(self) -> tuple[Sequence[np.ndarray], np.ndarray | None, np.ndarray]:
        """U in blocks; and as `_compressed`, with a last row for the scales."""
        basis, right = _compressed(self._variances, self._scales) if self._compresses else (None, self._variances.T)
        directions = self._cast([self._eigenvectors[0, span] for span in self._spans])
        return directions, basis, np.vstack([right, self._scales], dtype=self.dtype)

    @cached_property
    def _equal_groups(self) -> tuple[list[np.ndarray], np.ndarray]:
        """The outputs [G, size] of the groups of each size, and the order that puts them all back."""
        sizes = np.bincount(self._groups)[self._groups]
        order = np.lexsort((self._groups, sizes))
        return [order[sizes[order] == size].reshape(-1, size) for size in np.unique(sizes)], np.argsort(order)

    def _by_group(self, features: Sequence[Array], second: Array) -> Iterator[Array]:
        """Groups of one size go together, so that a graph stays small however many there are."""
        cost = 0 if tf.is_symbolic_tensor(second) else PASSES * len(second) * len(features) * self._variances.shape[1]
        for equal in self._equal_groups[0]:
            for outputs in (equal[batch] for batch in chunks(len(equal), cost)):
                U, variances = self._cast([self._eigenvectors[self._groups[outputs[:, 0]]], self._variances[outputs]])
                directions = U.swapaxes(0, 1).reshape(U.shape[1], -1)
                sums = along(features, second, [directions[span] for span in self._spans])
                sums = ops.permute(ops.reshape(sums, [-1, *U.shape[::2]]), (1, 0, 2))
                by_group = times(sums, variances.swapaxes(1, 2))
                yield ops.reshape(ops.permute(by_group, (1, 0, 2)), [-1, outputs.size])

    def from_weights(self, features: FeatureValues, second: Array) -> Array:
        """tr(Cov(w_i(x_n)) E_n) [N, P], for the second moments E_n [N, J, J] of what the weights multiply."""
        residual = ops.dot(features.residual, ops.diagonal(second), 1)[:, None]
        second, residual, *values = self._cast([second, residual, *features.blocks])
        if len(self._eigenvectors) > 1 and self._eigenvectors.size:  # a draw of all the weights has no directions
            explained = ops.concat(list(self._by_group(values, second)), 1)
            return ops.gather(explained, self._equal_groups[1], 1) + residual * self._scales.astype(self.dtype)
        directions, basis, right = self._one_group
        sums = along(values, second, directions)
        sums = sums if basis is None else ops.cast(ops.cast(sums, np.float64) @ basis, self.dtype)
        return times(ops.concat([sums, residual], 1), right)

    @cached_property
    def _coefficients(self) -> list[np.ndarray]:
        """Each function's [M_j, P]. Unlike the folded ones they do not cancel, so single precision can hold them."""
        return [self._means[:, span].T.astype(self.dtype, order="C") for span in self._spans]

    @cached_property
    def _all_coefficients(self) -> np.ndarray:
        return np.vstack(self._coefficients)

    @cached_property
    def _node_coefficients(self) -> np.ndarray:
        """[Q, M, P], padded to one size, so that one product serves all the nodes."""
        of_nodes = self._coefficients[len(self._coefficients) - self._num_nodes :]
        return np.stack([ops.pad(part, [max(map(len, of_nodes)) - len(part), 0]) for part in of_nodes])

    def mean(self, features: FeatureValues, multipliers: Array) -> Array:
        """E W(x_n) f_n [N, P] in bulk, from E f [N, J]."""
        design = ops.concat(blocks.scale(features.blocks, multipliers), 1)
        return ops.cast(bulk_times(ops.cast(design, self.dtype), self._all_coefficients), np.float64)

    def from_nodes(self, features: FeatureValues, covariance: Array, is_diagonal: bool) -> Array:
        """w̄_iᵀ Cov(f) w̄_i [N, P], for the nodes' covariances [N, Q, Q]."""
        Q = covariance.shape[1]
        (covariance, *values), coefficients = self._cast([covariance, *features.blocks[-Q:]]), self._coefficients[-Q:]
        if sum(map(len, coefficients)) > Q and is_diagonal and self.is_bulk:
            scaled, width = blocks.scale(values, ops.sqrt(ops.diagonal(covariance))), self._node_coefficients.shape[1]
            padded = ops.stack([ops.pad(block, [width - block.shape[1]]) for block in scaled])
            W = bulk_times(padded, self._node_coefficients)
            return ops.dot(W, W, 0)
        if sum(map(len, coefficients)) > Q:
            return shared_variance(covariance, is_diagonal, blocks.products(values, coefficients))
        constants = ops.concat(values, 1)
        scaled = covariance * constants[:, :, None] * constants[:, None]
        return shared_variance(scaled, is_diagonal, stored(np.vstack(coefficients), scaled))
