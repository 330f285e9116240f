"""A row's gaps kriged from the outputs seen near them, and blended with what a posterior makes of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mogp.linalg import ops
from mogp.linalg.low_rank import LowRank
from mogp.local.kriging import Kriging
from mogp.posteriors.sums import DerivedPredictive

_NEIGHBOURS, _FEWEST_SEEN = 12, 3
_COMMON_SHARE = 0.5  # of the smaller of the two error variances, that is taken to be common to both


@dataclass(frozen=True)
class RowKriging:
    """Between L outputs of one kind. Their changes in their own units are offsets + scales z, for standardised z."""

    kriging: Kriging
    outputs: np.ndarray  # [L]
    offsets: np.ndarray
    scales: np.ndarray
    deviations: np.ndarray  # of the changes

    def fill(self, observed: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> None:
        """Writes the moments of a row's gaps [P]."""
        changes = self.offsets + self.scales * observed[self.outputs]
        gaps, seen = np.flatnonzero(np.isnan(changes)), np.flatnonzero(~np.isnan(changes))
        if len(gaps) and len(seen) >= _FEWEST_SEEN:
            stencil = self.kriging.stencil(gaps, replace(self.kriging, lenders=seen).nearest(gaps, _NEIGHBOURS)[1])
            spreads = self.deviations[stencil.neighbours].mean(1) / self.scales[gaps]
            mean[self.outputs[gaps]] = (stencil(changes[None])[0] - self.offsets[gaps]) / self.scales[gaps]
            variance[self.outputs[gaps]] = stencil.variances * spreads**2


@dataclass(frozen=True)
class KrigedPredictive(DerivedPredictive):
    """Each gap has the blend of least variance. The correlations stay the posterior's."""

    krigings: Sequence[RowKriging]
    observed: np.ndarray  # [N, P]

    def _blend(self, rows: slice) -> tuple[LowRank, np.ndarray, np.ndarray]:
        """The posterior's Gaussian, the blend's mean, and the factor on each deviation."""
        gaussian = self.source.at(rows)
        own = gaussian.variance() + (0.0 if self.noise else self.posterior.noise)
        kriged, other = np.array(gaussian.mean), np.full(own.shape, np.inf)
        for kriging in self.krigings:
            for row in zip(self.observed[rows], kriged, other, strict=True):
                kriging.fill(*row)
        common = _COMMON_SHARE * np.minimum(own, other)
        weights = ops.ratio(own - common, own + other - 2 * common)
        factors = np.sqrt(1 - ops.ratio(weights * (own - common), own))
        return gaussian, gaussian.mean + weights * (kriged - gaussian.mean), factors

    def at(self, rows: slice, joint: bool = True) -> LowRank:
        gaussian, mean, factors = self._blend(rows)
        return LowRank(mean, gaussian.loadings * factors[:, None], gaussian.diagonal * factors**2)

    def samples(self, count: int, seed: int) -> Iterator[tuple[slice, np.ndarray]]:
        shifts, factors = np.empty((2, *self.observed.shape))
        for rows in self.chunks():
            gaussian, mean, factors[rows] = self._blend(rows)
            shifts[rows] = mean - factors[rows] * gaussian.mean
        return ((batch, shifts + factors * values) for batch, values in self.source.samples(count, seed))
