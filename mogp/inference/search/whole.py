"""The variational fit of a table that is held whole: the search if one is wanted, then the final sweeps."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mogp.inference.averaged.stack import shortlist
from mogp.inference.dense.nodes import DenseState
from mogp.inference.plan import FEWEST_ROWS, Plan
from mogp.inference.search.averaging import Averaging
from mogp.inference.search.calibration import Correction
from mogp.inference.search.choice import StructureSearch
from mogp.inference.search.holdout import has_replicates
from mogp.inference.search.network import Fitter, NetworkState, final_posterior
from mogp.inference.search.resume import WarmFit
from mogp.inference.shared.observations import Observations
from mogp.inference.shared.progress import Report, run
from mogp.inference.sparse.fit import SparseFit, SparseState
from mogp.inference.sparse.snapshot import Snapshot
from mogp.inference.sparse.start import SparseStart, Structure, choose_pilot
from mogp.inference.warm import AFRESH, Earlier
from mogp.posteriors.base import Posterior
from mogp.posteriors.cell_sites import CellSites

_TOO_SMALL = "The table is too small to hold any of it out, so the simplest model was fitted."


@dataclass(frozen=True)
class NetworkOptions:
    plan: Plan
    structure: Structure
    searches: bool
    may_vary: bool
    tolerance: float
    max_sweeps: int
    corrects: bool = True  # whether held-out errors may correct the predictions, after a search
    earlier: Earlier | None = None  # a fit to fewer rows, for a warm start
    sites: CellSites | None = None  # of the table's cells


@dataclass(frozen=True)
class Restart:
    """What a sparse fit resumes from: after an interruption, or on the table that it saw a sample of."""

    snapshot: Snapshot
    correction: Correction | None
    notes: list[str]


class WholeFit(NamedTuple):
    state: NetworkState
    correction: Correction | None
    notes: list[str]
    converged: bool
    data: Observations
    structure: Structure

    @property
    def solver(self) -> str:
        """The one that the search ended in."""
        return {SparseState: "sparse", DenseState: "dense"}.get(type(self.state), "lmc")

    def restart(self) -> Restart:
        assert isinstance(self.state, SparseState)
        return Restart(self.state.snapshot(), self.correction, self.notes)

    def posterior(self) -> Posterior:
        network = final_posterior(self.state, self.structure)
        return self.correction.applied(network) if self.correction else network


def _chosen_sweeps(
    options: NetworkOptions, table: tuple[np.ndarray, np.ndarray], fitter: Fitter, report: Report
) -> tuple[Iterator[NetworkState], Correction | None, list[str]]:
    """The final fit, not yet run: of the structure that the search chooses, or else of the one given."""
    structure, corrects = options.structure, options.corrects and not options.sites
    stacks = options.corrects and options.plan.stacks and len(table[0]) >= FEWEST_ROWS
    # Beside its replicates, a row that is left out says nothing of how a kernel predicts between the points.
    kernels = shortlist(*table, fitter.rng) if stacks and not has_replicates(*table) else []
    search = (
        StructureSearch(*table, structure, options.may_vary, fitter, report, bool(kernels))
        if options.searches
        else None
    )
    if search is None or not search.is_possible:
        sweeps = fitter.dense(structure) if structure.is_dense else fitter.sparse_given(structure)
        return sweeps, None, [] if search is None else [_TOO_SMALL]
    chosen, rivals = search.choose()
    if not corrects:
        return search.refit(chosen), None, search.explain(chosen)
    correction, notes = Averaging(search, [chosen, *rivals], kernels, options.may_vary, options.max_sweeps).correction()
    return (
        search.refit(chosen, bool(kernels) and correction.weights[0].mean() < 0.5),
        correction,
        search.explain(chosen) + notes,
    )


def fit_whole(
    options: NetworkOptions,
    table: tuple[np.ndarray, np.ndarray],
    rng: np.random.Generator,
    report: Report,
    earlier: Restart | None = None,
    keep: Callable[[Restart], object] | None = None,
) -> WholeFit:
    """Runs the sweeps of a warm start, of a new fit, or of the one that `earlier` was taken from.

    `keep` is called after each final sweep of the sparse solver, to write a checkpoint.
    """
    data = Observations.group(*table, options.plan, options.sites)
    sweeps: Iterator[NetworkState]
    warm = WarmFit(*table, data, options.structure, options.tolerance, rng)
    if earlier is None and options.earlier and (resumed := warm.resume(options.earlier)):
        (sweeps, correction), notes = resumed, options.earlier.notes
    elif earlier is None:
        pilot = choose_pilot(data, options.structure.mean_kernel, rng)
        sweeps, correction, notes = _chosen_sweeps(options, table, Fitter(data, pilot, options.tolerance, rng), report)
        notes = [*notes, AFRESH] if options.earlier else notes
    else:
        sweeps = iter(
            SparseFit(data, SparseStart.at(earlier.snapshot, data, options.structure, rng), options.tolerance)
        )
        correction, notes = earlier.correction, earlier.notes

    def record(state: NetworkState) -> None:
        report(state)
        if keep and isinstance(state, SparseState):
            keep(Restart(state.snapshot(), correction, notes))

    state, converged = run(sweeps, options.max_sweeps, record)
    return WholeFit(state, correction, notes, converged, data, options.structure)
