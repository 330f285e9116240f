"""The exact evidence of a model with constant weights, from the covariance of all its observed cells.

With few outputs there are fewer cells than the nodes have values, and this is the cheaper way to the same number.
"""

from functools import cached_property

import numpy as np
import scipy.sparse
from scipy.linalg import lapack

from mogp.algebra.linalg import tensor
from mogp.inference.mixing import Mixing, MixingEvidence, Slopes
from mogp.inference.observations import Observations


class DenseEvidence(MixingEvidence):
    """Cov y = Σ_b (W diag(a_b) Wᵀ)[i, j] K_b[n, m] + noise, over the kernels, the constant and the node noise.

    Costs O(C³) for C cells.
    """

    def __init__(self, data: Observations, mixing: Mixing) -> None:
        super().__init__(data, mixing)
        self._outputs, self._rows = np.nonzero(data.patterns[data.groups])  # of each cell, output by output
        self._counts = np.bincount(self._outputs)
        self._kernels = [basis.kernel.matrix(data.X) for basis in mixing.prior.bases]
        self._variances = np.vstack([mixing.prior.loadings(), np.exp(mixing.log_node_noise)])  # a [B + 2, Q]
        kernels = [K.numpy().take(self._rows, 1).take(self._rows, 0) for K, _ in self._kernels]
        self._between_rows = [*kernels, 1.0, self._rows[:, None] == self._rows]

    def _between_outputs(self, variances: np.ndarray) -> np.ndarray:
        B = (self.mixing.weights * variances) @ self.mixing.weights.T
        return B.repeat(self._counts, 1).repeat(self._counts, 0)

    def _per_output(self, values: np.ndarray, axis: int = 0) -> np.ndarray:
        return np.add.reduceat(values, np.cumsum(self._counts) - self._counts, axis)

    @cached_property
    def _solved(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The Cholesky factor, α, and the log evidence, which is NaN if the factorisation fails."""
        covariance = np.diag(self.mixing.noise[self._outputs])
        for variances, between_rows in zip(self._variances, self._between_rows, strict=True):
            part = self._between_outputs(variances)
            covariance += np.multiply(part, between_rows, out=part)
        y = self.data.Y.numpy()[self._rows, self._outputs] - self.mixing.offsets[self._outputs]
        factor, failed = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
        if failed:
            return factor, y, np.nan
        alpha = lapack.dpotrs(factor, y, lower=True)[0]
        return factor, alpha, float(-0.5 * (y @ alpha + len(y) * np.log(2 * np.pi)) - np.log(factor.diagonal()).sum())

    @cached_property
    def log_evidence(self) -> float:
        return self._solved[2]

    def _slopes(self) -> Slopes:
        (factor, alpha, _), W, prior = self._solved, self.mixing.weights, self.mixing.prior
        lower = lapack.dpotri(factor, lower=True)[0]
        twice = np.outer(alpha, alpha)  # twice the gradient by the covariance
        twice -= lower
        twice -= lower.T
        twice[np.diag_indices_from(twice)] += lower.diagonal()
        to_rows = scipy.sparse.eye_array(len(self.data.X), format="csc")[:, self._rows].tocsr()
        pulls = to_rows @ (alpha[:, None] * W[self._outputs])

        sums = np.stack([self._per_output(self._per_output(twice * K, 1)) @ W for K in self._between_rows])
        by_variances = 0.5 * self._variances * (sums * W).sum(1)
        smoothed = [*(K.numpy() @ pulls for K, _ in self._kernels), pulls.sum(0), pulls]
        squares = self._variances * np.stack([(pulls * part).sum(0) for part in smoothed])
        determined = np.maximum(squares - 2 * by_variances, 0.0)

        # The prior's parameters follow the node noise, which is the last row of these tables.
        terms = (
            [len(prior.bases) if term.basis is None else term.basis for term in prior.terms],
            [term.function for term in prior.terms],
        )
        by_prior = [by_variances[terms] * [term.learned for term in prior.terms]]
        curvature = [0.25 * (determined + squares)[where] for where in (-1, terms)]
        for b, (basis, (_, pullback)) in enumerate(zip(prior.bases, self._kernels, strict=True)):
            by_kernel = to_rows @ (to_rows @ (twice * self._between_outputs(self._variances[b]))).T
            by_prior.append(0.5 * pullback(tensor(by_kernel)))
            count = len(by_prior[-1])
            curvature.append(np.full(count, basis.kernel.stiffness * determined[b].sum() / max(count, 1)))
        return Slopes(
            np.column_stack([self._per_output(alpha), (sums * self._variances[:, None]).sum(0)]),
            self.mixing.noise * self._per_output(alpha**2),
            self.mixing.noise * self._per_output(lower.diagonal()),
            np.square(pulls).sum(0),
            np.concatenate([by_variances[-1], np.concatenate(by_prior) + prior.log_prior()[1]]),
            np.concatenate(curvature) + 0.25,
        )
