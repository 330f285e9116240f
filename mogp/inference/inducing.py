"""How many inducing points each kernel gets, and where."""

from dataclasses import dataclass, replace

import numpy as np

from mogp.algebra.basis import Basis
from mogp.algebra.prior import Features, Prior

# The variance that the features leave out, as a share of the noise it is measured against.
LEFT_OUT = 0.01
_SLACK = 1.5  # on that, for points that are in place
_FEWEST_NEEDED = 0.6  # of them


@dataclass(frozen=True)
class InducingRule:
    """Points are added until what they miss is small beside the noise, or a kernel reaches its limit."""

    candidates: np.ndarray  # the training inputs, shuffled
    limits: tuple[int, ...]  # per basis
    exact_count: bool  # the user chose the number, so use all of it
    left_out: float = LEFT_OUT

    def _tolerances(self, prior: Prior, precision: np.ndarray) -> np.ndarray:
        cost = (prior.loadings()[:-1] * precision).sum(1)
        return np.zeros_like(cost) if self.exact_count else self.left_out / np.maximum(cost, 1e-300)

    def place(self, prior: Prior, precision: np.ndarray) -> Prior:
        """`precision` [J] is that of one observation of each function."""
        choices = zip(prior.bases, self._tolerances(prior, precision), self.limits, strict=True)
        bases = [
            Basis.select(basis.kernel, self.candidates, tolerance, limit, len(basis.points))
            for basis, tolerance, limit in choices
        ]
        return replace(prior, bases=tuple(bases))

    def renewed(self, features: Features, precision: np.ndarray) -> Features:
        """New points for the kernels that theirs no longer suit. The others keep them, since a change costs a sweep."""
        prior, bases = features.prior, []
        choices = zip(prior.bases, features.per_basis, self._tolerances(prior, precision), self.limits, strict=True)
        for basis, own, tolerance, limit in choices:
            left, spare = np.mean(own.residual), np.asarray(own.values)[:, int(_FEWEST_NEEDED * len(basis.points)) + 1 :]
            suits = left < _SLACK * tolerance and left + np.square(spare).sum() / len(spare) > tolerance
            bases.append(basis if suits else Basis.select(basis.kernel, self.candidates, tolerance, limit, len(basis.points)))
        if all(new is old for new, old in zip(bases, prior.bases, strict=True)):
            return features
        return Features.to_fit(replace(prior, bases=tuple(bases)), features.X)

    def is_short(self, features: Features, precision: np.ndarray) -> bool:
        """Whether a kernel misses far too much, and may still have more points."""
        prior = features.prior
        return not self.exact_count and any(
            len(basis.points) < min(limit, len(self.candidates)) and np.mean(own.residual) > 4 * tolerance
            for basis, own, tolerance, limit in zip(
                prior.bases, features.per_basis, self._tolerances(prior, precision), self.limits, strict=True
            )
        )
