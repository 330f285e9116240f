"""One kernel's eigenvectors on the training rows, which give every column's regression at every noise level.

With K = U diag(λ) Uᵀ and a noise ratio r, a fit leaves the residuals A y, where A = U diag(r / (λ + r)) Uᵀ.
Leaving out the rows B gives the errors A_BB⁻¹ (A y)_B, with the covariance r A_BB⁻¹.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import eigh, lapack

from mogp.kernels.viewed import ViewedKernel
from mogp.linalg import ops
from mogp.linalg.ops import Array
from mogp.linalg.threads import slices
from mogp.linalg.tracing import times

RATIOS = np.geomspace(1e-11, 100, 27)  # of the noise's variance to the kernel's
# Steps among those. Further down, a smooth kernel on rough data is a polynomial that explodes just beyond the rows.
_BELOW_LIKELIEST = 6
_RESOLVED = 1e-12  # of the kernel's variance: a point that adds less to the earlier ones adds rounding
_TRIED_COLUMNS, _SCORED_ROWS = 48, 1000


@dataclass(frozen=True)
class KernelSpectrum:
    """What a posterior covariance needs: k(X, points) transform = U diag(λ)."""

    kernel: ViewedKernel
    points: np.ndarray  # [M, D]
    transform: np.ndarray  # [M, R]
    values: np.ndarray  # λ [R]

    def variances(self, X: Array, K: Array, ratios: np.ndarray) -> Array:
        """[N, C]: the signal's posterior variance, in units of the kernel's, where K = k(X, points)."""
        levels, which = np.unique(ratios, return_inverse=True)
        explained = times(times(K, self.transform) ** 2, 1 / (self.values[:, None] + levels))
        return ops.gather(ops.maximum(self.kernel.diagonal(X)[:, None] - explained, 0.0), which, 1)


@dataclass(frozen=True)
class Eigenbasis:
    """On fewer points than rows, K is Nyström's approximation, and A is the identity on all that it leaves out."""

    spectrum: KernelSpectrum
    vectors: np.ndarray  # U [N, R]
    unexplained: np.ndarray  # the diagonal of what K leaves out [N]

    @classmethod
    def of(cls, kernel: ViewedKernel, X: np.ndarray, points: np.ndarray) -> Self:
        K = kernel(points, points)
        if len(points) == len(X):
            values, vectors = eigh(K, overwrite_a=True, check_finite=False, driver="evd")
            return cls(KernelSpectrum(kernel, points, vectors, values.clip(0)), vectors, np.zeros(len(X)))
        factor, pivots, rank, _ = lapack.dpstrf(K, tol=_RESOLVED * K.diagonal().mean(), lower=True)
        whitener = np.zeros((len(points), rank))
        whitener[pivots[:rank] - 1] = lapack.dtrtri(np.tril(factor[:rank, :rank]), lower=True)[0].T
        features = kernel(X, points) @ whitener
        values, rotation = eigh(features.T @ features, overwrite_a=True, check_finite=False, driver="evd")
        kept = values > 1e-15 * values[-1]
        roots, rotation = np.sqrt(values[kept]), rotation[:, kept]
        spectrum = KernelSpectrum(kernel, points, whitener @ (rotation * roots), values[kept])
        return cls(spectrum, features @ (rotation / roots), kernel.diagonal(X) - ops.dot(features, features, 1))

    @property
    def _is_partial(self) -> bool:
        return self.vectors.shape[1] < len(self.vectors)

    def _shares(self, ratios: np.ndarray) -> np.ndarray:
        """[R, C]: A's eigenvalues. On a partial basis, those of A - I."""
        return ratios / (self.spectrum.values[:, None] + ratios) - self._is_partial

    @cached_property
    def _diagonals(self) -> np.ndarray:
        """[N, L]: A's, for each of RATIOS."""
        return np.maximum(np.square(self.vectors) @ self._shares(RATIOS) + self._is_partial, 1e-14)

    def _residuals(self, Y: np.ndarray, projected: np.ndarray, ratios: np.ndarray) -> np.ndarray:
        return self.vectors @ (self._shares(ratios) * projected) + self._is_partial * Y

    def _holed(self, holes: np.ndarray, ratios: np.ndarray) -> Iterator[tuple[tuple, np.ndarray, np.ndarray]]:
        """The holes of each column that has any, the eigenvectors there, and its shares."""
        for column in np.flatnonzero(holes.any(0)):
            yield (holes[:, column], column), self.vectors[holes[:, column]], self._shares(ratios[[column]])

    def _with_identity(self, block: np.ndarray) -> np.ndarray:
        """A_BB, from its part in the basis."""
        return block + (self._is_partial + 1e-15) * np.eye(len(block))

    def filled(self, Y: np.ndarray, ratios: np.ndarray) -> np.ndarray:
        """With its NaNs predicted from their columns' other rows. A fit to the result is the fit to Y."""
        if not (holes := np.isnan(Y)).any():
            return Y
        Y = np.nan_to_num(Y)
        residuals = self._residuals(Y, self.vectors.T @ Y, ratios)
        for cells, U, shares in self._holed(holes, ratios):
            if len(U) > len(shares):  # more holes than eigenvectors, so by Woodbury's identity
                inner = np.linalg.solve(self._with_identity(shares * (U.T @ U)), shares[:, 0] * (residuals[cells] @ U))
                Y[cells] -= residuals[cells] - U @ inner
            else:
                Y[cells] -= np.linalg.solve(self._with_identity(U @ (shares * U.T)), residuals[cells])
        return Y

    def left_out_errors(self, Y: np.ndarray, ratios: np.ndarray) -> np.ndarray:
        """[N, C]: each row's, as the other rows predict it. The ratios are among RATIOS."""
        return self._residuals(Y, self.vectors.T @ Y, ratios) / self._diagonals[:, np.searchsorted(RATIOS, ratios)]

    def left_out_variances(self, holes: np.ndarray, ratios: np.ndarray) -> np.ndarray:
        """[N, C]: the signal's, likewise. A column's holes are left out together."""
        inverses = 1 / self._diagonals[:, np.searchsorted(RATIOS, ratios)]
        for cells, U, shares in self._holed(holes, ratios):
            inverses[cells] = np.linalg.inv(self._with_identity(U @ (shares * U.T))).diagonal()
        return np.maximum(ratios * (inverses - 1), 0.0) + self.unexplained.clip(0)[:, None]

    def coefficients(self, Y: np.ndarray, ratios: np.ndarray) -> np.ndarray:
        """[M, C]: the posterior mean is k(x, points) times these."""
        return self.spectrum.transform @ (self.vectors.T @ Y / (self.spectrum.values[:, None] + ratios))

    def deviances(self, Y: np.ndarray) -> np.ndarray:
        """[L, C]: -2 log evidence but for a constant, at each of RATIOS, with each column's scale at its best."""
        shares = self._shares(RATIOS)
        squares = shares.T @ np.square(self.vectors.T @ Y) + self._is_partial * np.square(Y).sum(0)
        return len(Y) * np.log(squares.clip(1e-300)) - np.log(shares + self._is_partial + 1e-300).sum(0)[:, None]

    def best_ratios(self, Y: np.ndarray, scored: np.ndarray | None = None) -> np.ndarray:
        """[C]: those with the least leave-one-out error in the `scored` cells, which outlast a wrong kernel.

        Beyond the first columns they are those with the best evidence, which costs less, moved as the first ones' are.
        """
        if not (tried := Y[:, :_TRIED_COLUMNS]).size:
            return np.zeros(0)
        rows, projected, squares = slice(None, None, 1 + len(Y) // _SCORED_ROWS), self.vectors.T @ tried, []
        U, counted = (
            np.ascontiguousarray(self.vectors[rows]),
            True if scored is None else scored[rows, None, :_TRIED_COLUMNS],
        )
        for levels in slices(len(RATIOS), max(_TRIED_COLUMNS // tried.shape[1], 1)):  # as wide a product is faster
            scaled = self._shares(RATIOS[levels])[..., None] * projected[:, None]
            residuals = np.tensordot(U, scaled, 1) + self._is_partial * tried[rows, None]
            squares.append(np.einsum("nl,nlc->lc", self._diagonals[rows, levels] ** -2, residuals**2 * counted))
        best, likeliest = np.vstack(squares).argmin(0), self.deviances(Y).argmin(0)
        best = np.append(best, likeliest[len(best) :] + int(np.median(best - likeliest[: len(best)])))
        return RATIOS.take(np.maximum(best, likeliest - _BELOW_LIKELIEST), mode="clip")

    def fitted(self, Y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Y filled, and its best ratios, each of which depends on the other."""
        seen, ratios = ~np.isnan(Y), np.full(Y.shape[1], RATIOS[16])
        for _ in range(1 if seen.all() else 3):
            ratios = self.best_ratios(self.filled(Y, ratios), seen)
        return self.filled(Y, ratios), ratios
