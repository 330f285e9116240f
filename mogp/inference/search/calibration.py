"""What held-out errors make of a network: its share in an average with other models, and a factor on its variances."""

from dataclasses import dataclass

import numpy as np

from mogp.inference.search.holdout import Losses
from mogp.inference.sparse.snapshot import Snapshot
from mogp.posteriors.averaged import AveragedPosterior
from mogp.posteriors.base import Posterior
from mogp.posteriors.calibrated import Calibrated

# How far off the log variances are expected to be, before any evidence, by whether inference was close to exact.
_EXPECTED_ERROR = {True: 0.15, False: 0.5}
_NARROWEST = 0.5  # held-out rows are easier than some that will come, and too narrow is the worse mistake


def variance_factor(losses: Losses, is_exact: bool, in_gaps: bool = False) -> float:
    """The mean squared standardised error, drawn towards 1 as far as it is uncertain."""
    mean = max(losses.standardised.sum() / losses.cells.sum(), 1e-3)
    spread = np.square(losses.standardised / mean - losses.cells).sum() / losses.cells.sum() ** 2
    sampling_variance = max(spread, 2 / losses.cells.sum()) + 1 / len(losses.cells) ** 2
    trust = 1 / (1 + sampling_variance / _EXPECTED_ERROR[is_exact] ** 2)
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
        average = AveragedPosterior((network, *self.others), self.weights, self.lead) if self.others else network
        return Calibrated(average, *self.factors)
