"""How a fit reports on itself as it goes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol, TypeVar

import numpy as np

from mogp.posteriors.base import Posterior


class Sweep(Protocol):
    """The state of a fit after one pass over its parameters."""

    @property
    def bound(self) -> float:
        """The ELBO."""

    @property
    def num_latents(self) -> int: ...

    @property
    def terms(self) -> Callable[[], dict[str, float]]:
        """Gives the parts of the ELBO."""

    @property
    def training_scores(self) -> Callable[[], dict[str, float]]:
        """Gives estimates of held-out scores that need no held-out data."""

    @property
    def posterior(self) -> Callable[[], Posterior]: ...


def elbo_terms(bound: float, weight_divergence: float, node_divergence: float, log_prior: float) -> dict[str, float]:
    return {
        "expected_log_likelihood": bound + weight_divergence + node_divergence - log_prior,
        "weight_divergence": weight_divergence,
        "node_divergence": node_divergence,
        "log_prior": log_prior,
    }


def leave_one_out_scores(Y: np.ndarray, errors: np.ndarray, variances: np.ndarray) -> dict[str, float]:
    """SMSE and MSLL of standardised cells Y, each predicted from its output's other cells.

    Optimistic when there are few outputs, since the nodes, which are held fixed, have seen the cell.
    """
    losses = 0.5 * (np.log(variances) + errors**2 / variances - Y**2)
    return {"leave_one_out_smse": float(np.mean(errors**2)), "leave_one_out_msll": float(losses.mean())}


@dataclass(frozen=True)
class SweepRecord:
    """A `Sweep`, for a solver whose state is not one itself."""

    bound: float
    num_latents: int
    posterior: Callable[[], Any]
    terms: Callable[[], dict[str, float]] = dict
    training_scores: Callable[[], dict[str, float]] = dict


class TrialSweep(SweepRecord):
    """A sweep of a candidate on a part of the table. Its ELBO cannot be compared with the final fit's."""

    def __init__(self, sweep: Sweep) -> None:
        super().__init__(sweep.bound, sweep.num_latents, sweep.posterior, sweep.terms, sweep.training_scores)


Report = Callable[[Sweep], None]
S = TypeVar("S", bound=Sweep)


def run(sweeps: Iterable[S], max_sweeps: int, report: Callable[[S], None]) -> tuple[S, bool]:
    """The last of at most `max_sweeps` sweeps, and whether they ended by themselves."""
    remaining = iter(sweeps)
    for sweep in islice(remaining, max_sweeps):
        if not np.isfinite(sweep.bound):
            raise ValueError(
                "The fit broke down: its ELBO is not a number. If you gave a kernel, check that it is positive "
                "definite and of a sane size on these inputs; otherwise try fewer latents or inducing points."
            )
        report(sweep)
    return sweep, next(remaining, None) is None
