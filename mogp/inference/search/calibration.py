"""What held-out errors make of a network: its share in an average with other models, and a factor on its variances."""

from dataclasses import dataclass

import numpy as np

from mogp.inference.search.holdout import Losses
from mogp.inference.sparse.snapshot import Snapshot
from mogp.posteriors.averaged import AveragedPosterior
from mogp.posteriors.base import Posterior
from mogp.posteriors.calibrated import Calibrated
from mogp.posteriors.stacked import StackedPosterior

# How far off the log variances are expected to be, before any evidence, by whether inference was close to exact.
_EXPECTED_ERROR = {True: 0.15, False: 0.5}
_PROBES = 100  # inputs between the rows, at which members are compared
_NARROWEST = 0.5  # held-out rows are easier than some that will come, and too narrow is the worse mistake


def variance_factor(losses: Losses, is_exact: bool, in_gaps: bool = False) -> float:
    """The mean squared standardised error, drawn towards 1 as far as it is uncertain."""
    mean = max(losses.standardised.sum() / losses.cells.sum(), 1e-3)
    spread = np.square(losses.standardised / mean - losses.cells).sum() / losses.cells.sum() ** 2
    sampling_variance = max(spread, 2 / losses.cells.sum()) + 1 / len(losses.cells) ** 2
    expected = max(_EXPECTED_ERROR[is_exact] ** 2, max(np.log(mean), 0) ** 2 - 4 * sampling_variance)  # or far more
    trust = 1 / (1 + sampling_variance / expected)
    factor = float(mean**trust)
    if not np.isfinite(factor):
        return 1.0
    # A few calm runs cannot vouch for the real gaps, so those are never narrowed, and get a standard error more.
    return max(factor, 1.0) * float(np.exp(np.sqrt(trust * sampling_variance))) if in_gaps else max(factor, _NARROWEST)


@dataclass(frozen=True)
class Correction:
    factors: tuple[float, float]  # on the variances at new rows, and in the table's gaps
    weights: np.ndarray  # [J, P]: of the network's means, then of the others'
    lead: int = 0  # the member whose covariance is kept
    others: tuple[Posterior, ...] = ()
    nested: Snapshot | None = None  # in their place for a sample of a wide table: a fit without nodes, to go on from

    def applied(self, network: Posterior) -> Posterior:
        if not self.others:
            return Calibrated(network, *self.factors)
        members = network, *self.others
        return Calibrated(AveragedPosterior(members, _plausible(self.weights, members), self.lead), *self.factors)


def _plausible(weights: np.ndarray, members: tuple[Posterior, ...]) -> np.ndarray:
    """Less weight for a network that departs from the exact regressions by more than they can be wrong.

    Its weight was earned by another fit, on a part of the rows and perhaps of the outputs.
    """
    if not isinstance(stack := members[-1], StackedPosterior):
        return weights
    first, second = stack.X[np.random.default_rng(0).integers(len(stack.X), size=(2, _PROBES))]
    probes, weights = first + 0.2 * (second - first), weights.copy()
    mean, variance = stack.chunked_marginals(probes, True)
    for row, member in zip(weights[:-1], members, strict=False):
        departures = np.mean(np.square(member.chunked_marginals(probes, True, False).mean - mean) / variance, 0)
        np.minimum(row, 2 / (np.nan_to_num(departures, nan=np.inf) + 1e-9), out=row, where=weights[-1] > 0)
    weights[-1] = np.where(weights[-1] > 0, 1 - weights[:-1].sum(0), 0.0)
    return weights
