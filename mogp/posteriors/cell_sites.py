"""Gaussian sites: a cell measures its output's noisy value z with a variance of its own, on top of the learned noise.

A known error is such a site as it stands. A censored cell, such as a count or a zero, only says that z lies between
two bounds. Expectation propagation replaces it by the site that gives z the same mean and variance (Minka 2001).
The sites' means take the cells' places in the table.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import log_ndtr

from mogp.linalg import ops
from mogp.linalg.low_rank import LowRank, only

_SHRINKAGE = 1e-8, 1 - 1e-10  # of a cavity's variance. Between these a site's variance is finite and positive
_STEP = 0.7  # all sites move at once, so a whole step can overshoot
_MOST_ITERATIONS, _SETTLED = 100, 1e-6


def log_normal(errors: np.ndarray, variances: np.ndarray | float) -> np.ndarray:
    return -0.5 * (np.log(2 * np.pi * variances) + errors**2 / variances)


def log_mass(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """log(Φ(upper) - Φ(lower)), taken in the left tail, where Φ keeps its digits."""
    near, far = log_ndtr(np.minimum(upper, -lower)), log_ndtr(np.minimum(lower, -upper))
    return near + np.log(-np.expm1(far - near))


def matched(bounds: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The site's mean and variance for z ~ N(mean, variance) cut to bounds [2, ...], and the log mass between them."""
    deviation = np.sqrt(variance)
    ends = (bounds - mean) / deviation
    mass = log_mass(*ends)
    heights = np.exp(log_normal(ends, 1.0) - mass)
    pull, tilts = heights[0] - heights[1], np.nan_to_num(ends, posinf=0.0, neginf=0.0) * heights
    shrinkage = np.clip(pull**2 + tilts[1] - tilts[0], *_SHRINKAGE)
    return mean + deviation * pull / shrinkage, variance * (1 / shrinkage - 1), mass


def _loo_errors(gaussian: LowRank, Y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The error and the variance of each cell that is not NaN, when it is predicted from the rest of its row."""
    precision, errors = only(~np.isnan(Y), 1 / gaussian.diagonal), np.nan_to_num(Y - gaussian.mean)
    weighted = gaussian.loadings * precision[:, None]
    gains = np.linalg.solve(ops.add_diagonal(weighted @ gaussian.loadings.swapaxes(1, 2), 1.0), weighted)
    variances = 1 / (precision - ops.dot(weighted, gains, 1))
    return (precision * errors - ops.matvec(weighted, ops.matvec(gains, errors), True)) * variances, variances


@dataclass(frozen=True)
class CellSites:
    variances: np.ndarray  # [N, P], zero in plain cells and in gaps
    bounds: np.ndarray | None = None  # [2, N, P], NaN in the cells that are not censored
    log_scales: np.ndarray | None = None  # [N, P]: a censored cell's probability over its site's density, in logs

    @classmethod
    def of(cls, Y: np.ndarray, variances: np.ndarray, bounds: np.ndarray | None) -> tuple[np.ndarray, Self]:
        """The means and the sites, with the censored cells' matched under z ~ N(0, 1)."""
        sites = cls(variances, bounds)
        means = Y if bounds is None else np.where(np.isnan(bounds[0]), Y, 0.0)
        return sites.refined(means, means, variances + 1.0, step=1.0)

    @property
    def log_scale(self) -> float:
        return 0.0 if self.log_scales is None else float(self.log_scales.sum())

    def at(self, cells: Any) -> "CellSites":
        """Those at an index into [N, P], held fixed from now on."""
        return CellSites(self.variances[cells])

    def added_to(self, gaussian: LowRank) -> LowRank:
        """From z to the sites' means."""
        return gaussian._replace(diagonal=gaussian.diagonal + self.variances)

    @ops.host_work()
    def refined(
        self, means: np.ndarray, errors: np.ndarray, variances: np.ndarray, step: float = _STEP
    ) -> tuple[np.ndarray, Self]:
        """One step of expectation propagation, from the leave-one-out errors and variances of the sites' means."""
        if self.bounds is None:
            return means, self
        cells = ~np.isnan(self.bounds[0])
        old_mean, old_variance = means[cells], self.variances[cells]
        cavity_mean = old_mean - errors[cells]
        cavity_variance = np.maximum(variances[cells] - old_variance, 1e-12 * variances[cells])
        mean, variance, mass = matched(self.bounds[:, cells], cavity_mean, cavity_variance)
        if step < 1:
            new, old = step / variance, (1 - step) / old_variance
            mean, variance = (new * mean + old * old_mean) / (new + old), 1 / (new + old)
        means, variances, log_scales = means.copy(), self.variances.copy(), np.zeros(means.shape)
        means[cells], variances[cells] = mean, variance
        log_scales[cells] = mass - log_normal(mean - cavity_mean, cavity_variance + variance)
        return means, type(self)(variances, self.bounds, log_scales)

    @ops.host_work()
    def settled(self, gaussian: LowRank, means: np.ndarray) -> tuple[np.ndarray, Self]:
        """Refined until they agree with a Gaussian over each row's z."""
        sites = self
        for done in range(_MOST_ITERATIONS if self.bounds is not None else 0):
            before = means / (1 + sites.variances)
            means, sites = sites.refined(means, *_loo_errors(sites.added_to(gaussian), means), _STEP if done else 1.0)
            if not (np.abs(means / (1 + sites.variances) - before) > _SETTLED).any():
                break
        return means, sites

    def log_density(self, gaussian: LowRank, means: np.ndarray) -> np.ndarray:
        """Joint over each row's cells [N]. It is exact unless several of a row's cells are censored."""
        means, sites = self.settled(gaussian, means)
        log_scales = 0 if sites.log_scales is None else sites.log_scales.sum(1)
        return sites.added_to(gaussian).log_density(means) + log_scales

    @ops.host_work()
    def cell_log_densities(self, gaussian: LowRank, means: np.ndarray) -> np.ndarray:
        """Of each cell alone [N, P]."""
        mean, variance = gaussian.mean, gaussian.variance()
        densities = log_normal(means - mean, variance + self.variances)
        if self.bounds is None:
            return densities
        return np.where(np.isnan(self.bounds[0]), densities, log_mass(*((self.bounds - mean) / np.sqrt(variance))))
