"""Corrects a posterior's predictions as held-out errors ask: the variances by a factor, the means by blending."""

from dataclasses import dataclass

import numpy as np

from mogp.inference.search.holdout import Losses
from mogp.inference.sparse.snapshot import Snapshot
from mogp.posteriors.base import Posterior
from mogp.posteriors.predictive import Predictive

# How far off the log variances are expected to be, before any evidence: the dense solver is close to exact.
_EXPECTED_ERROR = {True: 0.15, False: 0.5}
_NARROWEST = 0.5  # held-out rows are easier than some that will come, and too narrow is the worse mistake
_SHARE_SPREAD = 0.25  # of the nested model's best share around a half, before any evidence
_WORTH_BLENDING = 0.005  # the expected fall in squared error, as a share of it
_CHECKED_ROWS = 40


def nested_share(full: Losses, halfway: Losses, nested: Losses, relevance: float) -> float:
    """The share of the nested model in the best blend of means, drawn towards a half as far as it is uncertain.

    Squared error is a parabola in the share, and the three losses are its values at 0, ½ and 1.
    """
    curvature = 2 * (full.squares + nested.squares) - 4 * halfway.squares
    lead = 0.5 * (full.squares - nested.squares)
    if not curvature.sum() > 0:
        return 0.0
    shift = lead.sum() / curvature.sum()
    sampling_variance = np.square(lead - shift * curvature).sum() / curvature.sum() ** 2 + 1 / len(lead) ** 2
    share = float(np.clip(0.5 + relevance * shift / (1 + sampling_variance / _SHARE_SPREAD**2), 0.0, 1.0))
    return share if share**2 * curvature.sum() > _WORTH_BLENDING * full.squares.sum() else 0.0


def consistent_share(share: float, full: Posterior, nested: Posterior, X: np.ndarray) -> float:
    """`share`, lowered until no output's means at the training inputs X move by more than its standard deviation.

    The blend leaves the variances as they are. An output that only the full model fits closely would otherwise miss
    its own training values by many times their spread.
    """
    rows = X[:: 1 + len(X) // _CHECKED_ROWS]
    new, squares = np.full(len(rows), -1), 0.0
    for chunk, gaussian in Predictive(full, rows, new, None, True):
        shifts = np.asarray(nested.rows(rows[chunk], new[chunk], True).mean) - gaussian.mean
        squares += (np.square(shifts) / gaussian.variance()).sum(0)
    return min(share, float(np.max(squares) / len(rows) + 1e-12) ** -0.5)


def variance_factor(losses: Losses, is_dense: bool, in_gaps: bool = False) -> float:
    """The mean squared standardised error, drawn towards 1 as far as it is uncertain."""
    mean = max(losses.standardised.sum() / losses.cells.sum(), 1e-3)
    spread = np.square(losses.standardised / mean - losses.cells).sum() / losses.cells.sum() ** 2
    sampling_variance = max(spread, 2 / losses.cells.sum()) + 1 / len(losses.cells) ** 2
    trust = 1 / (1 + sampling_variance / _EXPECTED_ERROR[is_dense] ** 2)
    factor = float(mean**trust)
    if not np.isfinite(factor):
        return 1.0
    # A few calm runs cannot vouch for the real gaps, so those are never narrowed, and get a standard error more.
    return max(factor, 1.0) * float(np.exp(np.sqrt(trust * sampling_variance))) if in_gaps else max(factor, _NARROWEST)


@dataclass(frozen=True)
class Correction:
    """Nodes are chosen for the joint density, and on a complete table they do little for the means.

    The errors of a fit without them differ, so a blend of the two fits' means usually beats both.
    """

    factor: float
    in_gaps: bool  # or else at new rows
    share: float = 0.0
    nested: Snapshot | None = None

    @property
    def factors(self) -> tuple[float, float]:
        return (1.0, self.factor) if self.in_gaps else (self.factor, 1.0)

    def explain(self) -> list[str]:
        where = "in gaps" if self.in_gaps else "at new rows"
        notes = [f"Variances {where} are multiplied by {self.factor:.3g} to match the held-out errors."]
        return notes + [f"Means {where} are up to {self.share:.0%} those of a fit without nodes."] * bool(self.share)
