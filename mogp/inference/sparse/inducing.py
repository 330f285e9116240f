"""How many inducing points each kernel gets, and where."""

from dataclasses import dataclass, replace
from operator import is_

import numpy as np

from mogp.inducing.basis import Basis, BasisFeatures
from mogp.inducing.prior import Features, Prior
from mogp.linalg import ops

# The variance that the features leave out, as a share of the noise it is measured against.
RESIDUAL_SHARE = 0.01
_SLACK = 1.5  # on that, for points that are in place
_NEGLIGIBLE = 0.05  # as a share of it
_WORTH_TRIMMING = 0.8  # the share of the points that is needed


@dataclass(frozen=True)
class InducingRule:
    """Points are added until what they miss is small beside the noise, or a kernel reaches its limit."""

    candidates: np.ndarray  # the training inputs, shuffled
    limits: tuple[int, ...]  # per basis
    exact_count: bool  # the user chose the number, so use all of it
    residual_share: float | np.ndarray = RESIDUAL_SHARE  # for all the bases, or for each

    def _tolerances(self, prior: Prior, precision: np.ndarray) -> np.ndarray:
        cost = (prior.loadings()[:-1] * precision).sum(1)
        return np.zeros_like(cost) if self.exact_count else self.residual_share / np.maximum(cost, 1e-300)

    def place(self, prior: Prior, precision: np.ndarray) -> Prior:
        """`precision` [J] is that of one observation of each function."""
        choices = zip(prior.bases, self._tolerances(prior, precision), self.limits, strict=True)
        bases = [
            Basis.select(basis.kernel, self.candidates, tolerance, limit, len(basis.points))
            for basis, tolerance, limit in choices
        ]
        return replace(prior, bases=tuple(bases))

    def finer(self) -> "InducingRule":
        """For a last solve, since what the points miss costs half its share of the noise in log loss."""
        return replace(self, residual_share=0.1 * self.residual_share)

    def _renewed(self, basis: Basis, features: BasisFeatures, tolerance: float, limit: int) -> Basis:
        missed = np.mean(features.residual)
        if not missed < _SLACK * tolerance:
            return Basis.select(basis.kernel, self.candidates, tolerance, limit, len(basis.points))
        shares = np.asarray(ops.dot(features.values, features.values, 0)) / features.values.shape[0]
        needed = max(np.count_nonzero(np.cumsum(shares[::-1]) > _NEGLIGIBLE * tolerance), 1)
        return Basis(basis.kernel, basis.points[:needed]) if needed < _WORTH_TRIMMING * len(shares) else basis

    def renewed(self, features: Features, precision: np.ndarray) -> Features:
        """New points for kernels that miss too much. The others only shed idle ones, so that the ELBO barely dips."""
        prior = features.prior
        bases = tuple(
            map(self._renewed, prior.bases, features.per_basis, self._tolerances(prior, precision), self.limits)
        )
        return features if all(map(is_, bases, prior.bases)) else replace(features, prior=replace(prior, bases=bases))

    def is_short(self, features: Features, precision: np.ndarray) -> bool:
        """Whether a kernel misses far too much, and may still have more points."""
        prior = features.prior
        return not self.exact_count and any(
            len(basis.points) < min(limit, len(self.candidates)) and np.mean(whitened.residual) > 4 * tolerance
            for basis, whitened, tolerance, limit in zip(
                prior.bases, features.per_basis, self._tolerances(prior, precision), self.limits, strict=True
            )
        )
