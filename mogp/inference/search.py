"""Chooses the number of nodes, and which have varying weights, on held-out training data."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from mogp.inference.holdout import Holdout, Losses, hold_out
from mogp.inference.network import Fitter, NetworkState, usage
from mogp.inference.observations import Observations
from mogp.inference.pilot import Pilot
from mogp.inference.progress import Report
from mogp.inference.start import OWN_KERNELS, Structure
from mogp.inference.structured.fit import StructuredState, is_affordable

MOST_NODES = 32
_FEWEST_ROWS = 6
_MOST_ROWS = 1000  # candidates are compared on a part of a large table
_MOST_OUTPUTS = 400
_LOOSER = 4.0  # than the final fit's tolerance
_MOST_SWEEPS = 8
_LIKELY, _CLEAR = 1.0, 2.0  # standard errors
_CLEAR_BOUND = 3.0  # nats
_NOTICEABLE = 0.002  # nats per cell
_TOLERATED_ERROR = 0.02  # a rise in squared error that a better density may cost


@dataclass(frozen=True)
class Candidate:
    structure: Structure
    states: list[NetworkState]  # one per fold
    losses: Losses
    used: np.ndarray  # [Q]
    varies: np.ndarray  # [Q]

    @property
    def bound(self) -> float:
        return sum(state.bound for state in self.states)

    @property
    def is_structured(self) -> bool:
        return isinstance(self.states[0], StructuredState)

    @property
    def trimmed(self) -> Structure:
        """Without the nodes and the variation that the fit switched off."""
        return replace(
            self.structure, varying=tuple((self.varies | (not self.structure.weight_offset))[self.used].tolist())
        )

    def __str__(self) -> str:
        varying, cells = self.structure.varying, self.losses.cells.sum()
        weights = "" if not varying else ", varying weights" if any(varying) else ", constant weights"
        return (
            f"{len(varying)} nodes{weights}: held-out log score {self.losses.log_density.sum() / cells:.3f}, "
            f"squared error {self.losses.squares.sum() / cells:.4g}"
        )


def _standard_errors(gains: np.ndarray, cells: np.ndarray) -> float:
    """How many standard errors the units' total gain is above zero."""
    deviations = gains - cells * gains.sum() / cells.sum()
    return float(gains.sum() / max(np.sqrt(np.square(deviations).sum() * len(gains) / max(len(gains) - 1, 1)), 1e-300))


def _costs_accuracy(candidate: Candidate, rival: Candidate) -> bool:
    excess = candidate.losses.squares - (1 + _TOLERATED_ERROR) * rival.losses.squares
    return _standard_errors(excess, rival.losses.cells) > (_CLEAR if candidate.is_structured else _LIKELY)


def earns_its_place(richer: Candidate, simpler: Candidate) -> bool:
    """Whether it has a better held-out density, without a worse error.

    Where the held-out cells of a small table are not clear, the bound decides. It charges for size, and in the
    structured family it is tight. In the other it rises with every node once outputs outnumber rows.
    """
    new, old, cells = richer.losses, simpler.losses, simpler.losses.cells
    if not richer.used.any() or not np.isfinite(new.log_density).all() or _costs_accuracy(richer, simpler):
        return False
    evidence = _standard_errors(new.log_density - old.log_density - _NOTICEABLE * cells, cells)
    if richer.is_structured and abs(evidence) < _CLEAR:
        return richer.bound - simpler.bound > _CLEAR_BOUND * len(richer.states)
    return evidence > _LIKELY


def _part_of(X: np.ndarray, Y: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Rows keep their order, so that runs of gaps stay runs."""
    rows, outputs = (
        np.sort(rng.permutation(size)[:most]) for size, most in zip(Y.shape, (_MOST_ROWS, _MOST_OUTPUTS), strict=True)
    )
    part = Y[np.ix_(rows, outputs)]
    part = part[:, ~np.isnan(part).all(0)]
    seen = ~np.isnan(part).all(1)
    return X[rows][seen], part[seen]


class Search:
    """Starts with no nodes, and doubles them for as long as they earn their place."""

    def __init__(self, X: np.ndarray, Y: np.ndarray, base: Structure, final: Fitter, report: Report) -> None:
        self._base, self._final, self._report = base, final, report
        self._structured = is_affordable(final.data, self._with(1, False))
        self.holdout: Holdout = hold_out(
            *((X, Y) if self._structured else _part_of(X, Y, final.rng)), final.rng, self._structured
        )
        self._fitters = [
            replace(final, data=fold.data, tolerance=_LOOSER * final.tolerance) for fold in self.holdout.folds
        ]
        self.tried: list[Candidate] = []

    @property
    def is_possible(self) -> bool:
        return bool(self._fitters) and len(self._final.data.X) >= _FEWEST_ROWS

    def _with(self, count: int, varying: bool) -> Structure:
        """Only the strongest nodes may vary, unless there is no constant for the others to keep."""
        flags = tuple((varying and node < OWN_KERNELS) or not self._base.weight_offset for node in range(count))
        return replace(self._base, varying=flags)

    def _try(
        self, structure: Structure, sweeps: Callable[[int, Fitter], Iterator[NetworkState]] | None = None
    ) -> Candidate:
        states = []
        for number, fitter in enumerate(self._fitters):
            fresh = fitter.afresh if self._structured and structure.varying else fitter.inducing
            for state in islice(sweeps(number, fitter) if sweeps else fresh(structure), _MOST_SWEEPS):
                self._report(state)
            states.append(state)
        per_fold = [fold.losses(state.posterior()) for fold, state in zip(self.holdout.folds, states, strict=True)]
        losses = Losses(*map(np.concatenate, zip(*per_fold, strict=True)))
        self.tried.append(Candidate(structure, states, losses, *usage(states[0], self._fitters[0].data.X)))
        return self.tried[-1]

    def _counts(self) -> Iterator[int]:
        data = self._final.data
        most = min(MOST_NODES, len(data.order), max(len(data.X) // 3, 1))
        while self._structured and not is_affordable(data, self._with(most, False)):
            most -= 1
        count = 1 if most <= 3 else 2
        while count < most:
            yield count
            count *= 2
        yield most

    def choose(self) -> Candidate:
        # Constant weights are the cheaper ladder on a small table. On a large one, varying weights need fewer nodes.
        best = self._try(self._with(0, False)) if self._base.mean_process else None
        last = None
        for count in self._counts():
            last = self._try(self._with(count, not self._structured))
            if best is not None and not earns_its_place(last, best):
                break
            best = last
            if not best.used.all():
                break
        assert best is not None and last is not None
        if not self._base.weight_offset:
            return best
        if self._structured:
            constant = best if best.structure.varying else last
            structure = self._with(len(constant.used), True)
            varying = self._try(structure, lambda fold, fitter: fitter.freed(constant.states[fold], structure))
            return varying if varying.varies[varying.used].any() and earns_its_place(varying, best) else best
        if not best.varies[best.used].any():
            return best
        constant = self._try(self._with(len(best.used), False))
        return best if earns_its_place(best, constant) else constant

    def refit(self, chosen: Candidate) -> Iterator[NetworkState]:
        """The chosen structure on the whole table."""
        state, structure = chosen.states[0], chosen.trimmed
        if not structure.varying and not structure.mean_process:
            structure = self._with(1, True)
        if isinstance(state, StructuredState) and structure.varying:
            return self._final.resumed(state, np.flatnonzero(chosen.used), structure)
        return self._final.inducing(structure)
