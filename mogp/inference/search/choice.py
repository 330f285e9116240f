"""Chooses the number of nodes, and which have varying weights, on held-out training data."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import tensorflow as tf

from mogp.inference.dense.nodes import DenseState
from mogp.inference.lmc.fit import LMCState
from mogp.inference.plan import FEW_OUTPUTS, SEARCHED_DENSE_NODES
from mogp.inference.search.candidate import Candidate, earns_its_place
from mogp.inference.search.holdout import Losses, hold_out
from mogp.inference.search.network import Fitter, NetworkState, usage
from mogp.inference.shared.progress import Report, TrialSweep
from mogp.inference.sparse.fit import SparseState
from mogp.inference.sparse.start import OWN_KERNELS, Structure

MOST_NODES, _MOST_NODES_BESIDE_STACK = 32, 8  # exact regressions on principal components do the work of more
FEWEST_ROWS = 6
# A large table's candidates are compared on a part of it, and with less effort than the final fit gets.
_MOST_ROWS = 1000
_MOST_SPARSE_ROWS = 6000  # where a row holds few cells
_MOST_OUTPUTS = 400
_MOST_POINTS = 256
_MOST_SWEEPS = 8
_LOOSER = {True: 2.0, False: 4.0}  # the tolerance, by whether the solver is the dense one, whose ELBO is compared


def _part_of(Y: np.ndarray, most_rows: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The rows and the outputs. Rows keep their order, so that runs of gaps stay runs."""
    rows, outputs = np.sort(rng.permutation(len(Y))[:most_rows]), np.sort(rng.permutation(Y.shape[1])[:_MOST_OUTPUTS])
    seen = ~np.isnan(Y[np.ix_(rows, outputs)])
    return rows[seen.any(1)], outputs[seen.any(0)]


class StructureSearch:
    """Starts with no nodes, and doubles them for as long as they earn their place."""

    def __init__(
        self,
        X: np.ndarray,
        Y: np.ndarray,
        base: Structure,
        may_vary: bool,
        final: Fitter,
        report: Report,
        is_beside_stack: bool,
    ) -> None:
        self._base, self._may_vary, self._final, self.report = base, may_vary, final, report
        self.table, self._is_beside_stack = (X, Y), is_beside_stack
        self._most_points = _MOST_POINTS // (1 + is_beside_stack)
        self._is_dense = base.dense_nodes > 0
        most_rows = _MOST_SPARSE_ROWS if final.data.is_sparse else _MOST_ROWS
        everything: tuple[np.ndarray, np.ndarray] = np.arange(len(Y)), np.arange(Y.shape[1])
        rows, self.outputs = everything if self._is_dense else _part_of(Y, most_rows, final.rng)
        cells, sites = np.ix_(rows, self.outputs), final.data.sites
        self.holdout = hold_out(X[rows], Y[cells], final.rng, self._is_dense, sites and sites.at(cells))
        tolerance = _LOOSER[self._is_dense] * final.tolerance
        tables = (replace(fold.data, plan=final.data.plan) for fold in self.holdout.folds)
        self._fitters = [replace(final, data=data, tolerance=tolerance) for data in tables]
        self.tried: list[Candidate] = []
        self._finalists: list[Candidate] = []
        self.is_sample = base.inducing_only

    @property
    def is_possible(self) -> bool:
        return bool(self._fitters) and len(self._final.data.X) >= FEWEST_ROWS

    @property
    def _is_thinned(self) -> bool:
        return len(self.holdout.folds[0].X) < len(self.table[0])

    def _with(self, count: int, varying: bool) -> Structure:
        """Only the strongest nodes may vary, unless there is no constant for the others to keep."""
        varying = varying and self._may_vary
        flags = tuple((varying and node < OWN_KERNELS) or not self._base.weight_offset for node in range(count))
        return replace(self._base, varying=flags)

    def _try(self, structure: Structure, sweeps: Callable[[int], Iterator[NetworkState]]) -> Candidate:
        """`sweeps` fits the structure on the fold with the given number. A numerical failure only rules it out."""
        try:
            candidate = self._fitted(structure, sweeps)
        except (FloatingPointError, np.linalg.LinAlgError, tf.errors.InvalidArgumentError):
            candidate = Candidate.failed(structure)
        self.tried.append(candidate)
        return candidate

    def _fitted(self, structure: Structure, sweeps: Callable[[int], Iterator[NetworkState]]) -> Candidate:
        states, losses = [], []
        for number, fold in enumerate(self.holdout.folds):
            for state in islice(sweeps(number), _MOST_SWEEPS):
                if not np.isfinite(state.bound):
                    raise FloatingPointError("The ELBO is not a number.")
                self.report(TrialSweep(state))
            states.append(state)
            losses.append(fold.losses(state.posterior()))
        pooled, data = Losses.pooled(losses), self._fitters[0].data
        if not np.isfinite(pooled).all():
            raise FloatingPointError("The held-out predictions are not numbers.")
        if isinstance(states[0], LMCState):
            structure = self._with(states[0].num_latents, False)
        return Candidate(structure, states, pooled, data.num_cells, *usage(states[0], data.X))

    def _try_afresh(self, count: int, varying: bool) -> Candidate:
        structure = self._with(count, varying)
        if self._is_dense and count:
            return self._try(structure, lambda fold: self._fitters[fold].dense_from_components(structure))
        cheaper = replace(structure, most_points=self._most_points)
        return self._try(structure, lambda fold: self._fitters[fold].sparse(cheaper))

    def _counts(self) -> Iterator[int]:
        data = self._final.data
        most = min(
            _MOST_NODES_BESIDE_STACK if self._is_beside_stack else MOST_NODES, len(data.order), max(len(data.X) // 3, 1)
        )
        if self._is_dense:
            # One generous fit, which switches off the nodes that it has no use for. Few held-out cells cannot rank
            # nearby counts, and the ELBO charges more for a node than it costs in prediction.
            yield min(most, SEARCHED_DENSE_NODES, max(len(data.order) - 1, 1), self._base.dense_nodes)
            return
        count = 1 if most <= 3 else 2
        while count < most:
            yield count
            count *= 2
        yield most

    def _best_count(self) -> Candidate:
        """Constant weights are cheaper on a small table. On a large one, varying weights need fewer nodes."""
        counts = self._counts()
        best = self._try_afresh(0 if self._base.mean_process else next(counts), not self._is_dense)
        for count in counts:
            richer = self._try_afresh(count, not self._is_dense)
            if not earns_its_place(richer, best):
                break
            best = richer
            if not best.used.all():
                break
        return best

    def _or_varying(self, best: Candidate) -> Candidate:
        """Varying weights can earn a node its place where constant ones did not, as with noise that changes."""
        if not self._may_vary or best.has_failed:
            return best
        structure = self._with(max(int(self.tried[-1].used.sum()), 1), True)
        to_beat = [state.bound + best.clear_margin for state in best.states]
        varying = self._try(structure, lambda fold: self._fitters[fold].while_varying(structure, to_beat[fold]))
        return varying if any(varying.trimmed.varying) and earns_its_place(varying, best) else best

    def _or_constant(self, best: Candidate) -> Candidate:
        if not any(best.trimmed.varying):
            return best
        constant = self._try_afresh(len(best.used), False)
        return best if earns_its_place(best, constant) else constant

    def _or_slfm(self, best: Candidate) -> Candidate:
        """Few outputs can be correlated in full, which a node for each captures and mean processes do not."""
        cheaper = replace(self._with(0, False), most_points=self._most_points)
        slfm = self._try(cheaper, lambda fold: self._fitters[fold].slfm(cheaper))
        self._finalists = [best, slfm]
        return slfm if earns_its_place(slfm, best) else best

    def choose(self) -> Candidate:
        best = self._best()
        if best.has_failed:
            raise ValueError(
                "Every candidate model broke down on the training rows. If you gave a kernel, check that it is "
                "positive definite and of a sane size on these inputs."
            )
        return best

    def _best(self) -> Candidate:
        base = self._base
        if not base.weight_offset:
            return self._best_count()
        has_few_outputs = (
            1 < len(self._final.data.order) <= FEW_OUTPUTS
            and (self.holdout.fills_gaps or not self._is_beside_stack)
            and base.mean_process
            and not (base.shared_noise or base.inducing_only or self._final.data.sites)
        )
        if self._is_dense:
            best = self._or_varying(self._best_count())
            if best.used.sum() < SEARCHED_DENSE_NODES:
                return best
        elif has_few_outputs and self.holdout.fills_gaps:
            # As the sparse solver converges it hands shared signal to the mean processes, and fills gaps badly.
            best = self._try_afresh(0, False)
        else:
            best = self._or_constant(self._best_count())
        return self._or_slfm(best) if has_few_outputs else best

    def rivals(self, chosen: Candidate) -> list[Candidate]:
        """Those tried that are of another kind: one without nodes, and an SLFM or the network that it beat."""
        others = [self.tried[0]] * (not self.tried[0].structure.varying) + self._finalists
        distinct = {id(candidate): candidate for candidate in others if candidate is not chosen}
        return [candidate for candidate in distinct.values() if not candidate.has_failed]

    def explain(self, chosen: Candidate) -> list[str]:
        varying = self.kept(chosen).varying
        return [
            f"Nodes: {len(varying)}, {sum(varying)} with varying weights. "
            f"Chosen on held-out {self.holdout.description}:",
            *(f"  {'*' if candidate is chosen else ' '} {candidate}" for candidate in self.tried),
        ]

    def kept(self, chosen: Candidate) -> Structure:
        """Without what its fit switched off, except that a model with no mean process needs a node."""
        structure = chosen.trimmed
        return structure if structure.varying or structure.mean_process else self._with(1, True)

    def refit(self, chosen: Candidate, is_rough: bool = False) -> Iterator[NetworkState]:
        """The chosen structure on the whole table. A rough fit, for a minor part, gets a trial's effort."""
        structure, final = self.kept(chosen), self._final
        if is_rough:
            structure, final = (
                replace(structure, most_points=self._most_points),
                replace(self._fitters[0], data=final.data),
            )
            return islice(self._refit(chosen, structure, final), _MOST_SWEEPS)
        return self._refit(chosen, structure, final)

    def _refit(self, chosen: Candidate, structure: Structure, final: Fitter) -> Iterator[NetworkState]:
        state = chosen.states[0]
        if isinstance(state, LMCState):
            return final.slfm(structure, state if self._is_thinned else None)
        if isinstance(state, DenseState) and structure.varying:
            return final.dense_from_fit(state, np.flatnonzero(chosen.used), structure)
        # A long table goes on from the trial, which spares most of its sweeps. A short one does better afresh.
        if self._is_thinned and isinstance(state, SparseState) and len(structure.varying) == chosen.used.sum():
            return final.from_trial(structure, state, chosen.used, self.table[1][:, self.outputs])
        return final.sparse(structure)
