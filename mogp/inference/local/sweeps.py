"""Stochastic EM, which both local solvers follow: fit the prior to the filled table, then draw the gaps anew."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from mogp.inference.local.structure import LocalStructure
from mogp.inference.shared.progress import SweepRecord
from mogp.posteriors.local import LocalPosterior


class LocalFit(NamedTuple):
    posterior: LocalPosterior
    converged: bool
    notes: list[str]


@dataclass(frozen=True)
class LocalOptions:
    structure: LocalStructure
    num_shown: int  # of the nodes, that are reported as such
    tolerance: float
    max_sweeps: int
    precision: str = "auto"


def until_settled(sweeps: Iterator[SweepRecord], enough: float, fewest: int) -> Iterator[SweepRecord]:
    """Ends when three sweeps have gained less than `enough` each. Draws make the ELBO noisy, so one would not do."""
    elbos: list[float] = []
    for sweep in sweeps:
        elbos.append(sweep.bound)
        yield sweep
        if len(elbos) >= max(fewest, 4) and elbos[-1] - elbos[-4] < 3 * enough:
            return
