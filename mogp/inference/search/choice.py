"""Chooses the number of nodes, and which have varying weights, on held-out training data."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import tensorflow as tf

from mogp.inference import plan
from mogp.inference.dense.nodes import DenseState
from mogp.inference.lmc.fit import LMCState
from mogp.inference.search.candidate import Candidate, earns_its_place
from mogp.inference.search.holdout import Losses, hold_out
from mogp.inference.search.network import Fitter, NetworkState, usage
from mogp.inference.shared.progress import Report, TrialSweep
from mogp.inference.sparse.fit import SparseState
from mogp.inference.sparse.start import OWN_KERNELS, Structure, choose_pilot

_MOST_SWEEPS, _MINOR_SWEEPS = 8, 4  # of a trial; and of a sparse final fit that has a minor part in the average
_ROWS_PER_OUTPUT = 10  # with fewer, the sparse ELBO can rise with every node
_LOOSER = {True: 2.0, False: 4.0}  # the tolerance, by whether the solver is the dense one, whose ELBO is compared


def _part_of(Y: np.ndarray, most_rows: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The rows and the outputs. Rows keep their order, so that runs of gaps stay runs."""
    rows, outputs = (
        np.sort(rng.permutation(len(Y))[:most_rows]),
        np.sort(rng.permutation(Y.shape[1])[: plan.TRIAL_OUTPUTS]),
    )
    seen = ~np.isnan(Y[np.ix_(rows, outputs)])
    return rows[seen.any(1)], outputs[seen.any(0)]


class StructureSearch:
    """On inducing points, it starts with no nodes, and doubles them for as long as they earn their place."""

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
        self._most_points = plan.TRIAL_POINTS // (1 + is_beside_stack)
        self._is_dense = base.dense_nodes > 0
        sites = final.data.sites
        most_rows = plan.trial_rows(final.data.shape, bool(sites and sites.bounds is not None))
        everything: tuple[np.ndarray, np.ndarray] = np.arange(len(Y)), np.arange(Y.shape[1])
        rows, self.outputs = everything if self._is_dense else _part_of(Y, most_rows, final.rng)
        cells = np.ix_(rows, self.outputs)
        self.holdout = hold_out(X[rows], Y[cells], final.rng, self._is_dense, sites and sites.at(cells))
        tolerance = _LOOSER[self._is_dense] * final.tolerance
        tables = (replace(fold.data, plan=final.data.plan) for fold in self.holdout.folds)
        self._fitters = [replace(final, data=data, tolerance=tolerance) for data in tables]
        if len(X) <= plan.FEW_ROWS:  # the pilot's kernel would have much to tell of the held-out rows
            self._fitters = [
                replace(fit, pilot=choose_pilot(fit.data, base.mean_kernel, fit.rng)) for fit in self._fitters
            ]
        self.tried: list[Candidate] = []
        self.is_sample = base.inducing_only

    @property
    def is_possible(self) -> bool:
        return bool(self._fitters) and len(self._final.data.X) >= plan.FEWEST_ROWS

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
        states, posteriors, losses = [], [], []
        for number, fold in enumerate(self.holdout.folds):
            for state in islice(sweeps(number), _MOST_SWEEPS):
                if not np.isfinite(state.bound):
                    raise FloatingPointError("The ELBO is not a number.")
                self.report(TrialSweep(state))
            states.append(state)
            posteriors.append(state.posterior())
            losses.append(fold.losses(posteriors[-1]))
        pooled, data = Losses.pooled(losses), self._fitters[0].data
        if not np.isfinite(pooled).all():
            raise FloatingPointError("The held-out predictions are not numbers.")
        if isinstance(states[0], LMCState):
            structure = self._with(states[0].num_latents, False)
        used, varies = usage(states[0], data.X)
        if data.sites and isinstance(states[0], DenseState) and not used.any():
            used[0] = True  # with no exact regressions beside it, only this solver gives each output its own kernel
        return Candidate(structure, states, posteriors, pooled, data.num_cells, used, varies)

    def _sparse(self, count: int, varying: bool) -> Candidate:
        structure = replace(self._with(count, varying), most_points=self._most_points)
        return self._try(structure, lambda fold: self._fitters[fold].sparse(structure))

    def _most_nodes(self, limit: int) -> int:
        return min(limit, self.table[1].shape[1], max(len(self.table[0]) // 3, 1))

    def _best_sparse(self) -> Candidate:
        """Varying weights need fewer nodes, so they find the count. Then they must earn their own place."""
        most = self._most_nodes(plan.MOST_NODES_BESIDE_STACK if self._is_beside_stack else plan.MOST_NODES)
        counts = [0] * self._base.mean_process + [2**k for k in range(most > 3, (most - 1).bit_length())] + [most]
        best, (N, P) = self._sparse(counts[0], True), self.table[1].shape
        # Nodes then carry all the signal. Few cells are held out, while the ELBO sees all and charges for size.
        trusts_elbo = not self._base.mean_process and min(plan.FEW_OUTPUTS, N // _ROWS_PER_OUTPUT) >= P
        for count in counts[1:]:
            richer = self._sparse(count, True)
            is_ranked = trusts_elbo and not (richer.has_failed or best.has_failed)
            if not (earns_its_place(richer, best) or (is_ranked and richer.elbo > best.elbo + best.clear_margin)):
                break
            best = richer
            if not best.used.all():
                break
        if not (self._base.weight_offset and any(best.trimmed.varying)):
            return best
        constant = self._sparse(len(best.used), False)
        return best if earns_its_place(best, constant) else constant

    def _best_dense(self) -> Candidate:
        """One generous fit, which switches off the nodes that it has no use for; and one with varying weights.

        Few held-out cells cannot rank them, but this solver's ELBO is tight, and can.
        """
        fitters, wanted = self._fitters, plan.searched_dense_nodes(self.table[1].shape[1], self.holdout.fills_gaps)
        fixed = self._with(self._most_nodes(min(wanted, self._base.dense_nodes)), False)
        constant = self._try(fixed, lambda fold: fitters[fold].dense_from_components(fixed))
        if any(fixed.varying) or not self._may_vary or constant.has_failed:
            return constant
        free, margin = self._with(max(int(constant.used.sum()), 1), True), constant.clear_margin
        varying = self._try(free, lambda fold: fitters[fold].while_varying(free, constant.states[fold].bound + margin))
        return varying if any(varying.trimmed.varying) and varying.elbo > constant.elbo + margin else constant

    def choose(self) -> tuple[Candidate, list[Candidate]]:
        """The network, and the models of other kinds to average it with."""
        base, fills_gaps = self._base, self.holdout.fills_gaps
        is_special = base.shared_noise or base.inducing_only or self._final.data.sites or not base.mean_process
        # A node for each of a few outputs correlates them in full, as the exact regressions do at new rows.
        has_slfm = base.weight_offset and not is_special and 1 < self.table[1].shape[1] <= plan.FEW_OUTPUTS
        found = []
        if has_slfm and (fills_gaps or not self._is_beside_stack):
            plain = replace(self._with(0, False), most_points=plan.TRIAL_POINTS)
            found.append(self._try(plain, lambda fold: self._fitters[fold].slfm(plain)))
        if self._is_dense:
            found.insert(0, self._best_dense())
        elif not (found and fills_gaps):  # converged, the sparse solver gives shared signal to the mean processes
            found.insert(0, self._best_sparse())
        if base.mean_process and (found[0].has_failed or not (self._is_beside_stack or self._is_dense)):
            nodeless = [old for old in self.tried if not (old.structure.varying or old.has_failed)]
            found.append(nodeless[0] if nodeless else self._sparse(0, False))
        if not (sound := list({id(candidate): candidate for candidate in found if not candidate.has_failed}.values())):
            raise ValueError(
                "Every candidate model broke down on the training rows. If you gave a kernel, check that it is "
                "positive definite and of a sane size on these inputs."
            )
        return sound[0], sound[1:]

    def explain(self, chosen: Candidate) -> list[str]:
        varying = self.kept(chosen).varying
        return [
            f"Nodes: {len(varying)}, {sum(varying)} with varying weights. "
            f"Chosen on held-out {self.holdout.description}:",
            *(f"  {'*' if candidate is chosen else ' '} {candidate}" for candidate in self.tried),
        ]

    def kept(self, chosen: Candidate) -> Structure:
        """Without what its fit switched off, except that a model with no mean process needs a node."""
        if chosen.is_dense and self.holdout.scarce.any():  # a fit to still fewer values is no guide
            return self._with(len(chosen.used), True)
        structure = replace(chosen.trimmed, most_points=self._base.most_points)
        return structure if structure.varying or structure.mean_process else self._with(1, True)

    def refit(self, chosen: Candidate, is_minor: bool = False) -> Iterator[NetworkState]:
        """The chosen structure on the whole table. For a minor part in an average, with less effort."""
        structure, final, state = self.kept(chosen), self._final, chosen.states[0]
        if isinstance(state, DenseState):
            if not structure.varying:
                return final.sparse(structure)
            if len(self.table[0]) <= plan.FEW_ROWS or self.holdout.scarce.any():  # a trial on fewer is a poor start
                return final.dense(structure)
            return final.dense_from_fit(state, np.flatnonzero(chosen.used), structure)
        solver, limit = (Fitter.slfm, _MOST_SWEEPS) if isinstance(state, LMCState) else (Fitter.sparse, _MINOR_SWEEPS)
        if is_minor:
            rough = replace(final, tolerance=self._fitters[0].tolerance)
            return islice(solver(rough, replace(structure, most_points=self._most_points)), limit)
        # A long table goes on from the trial, which can spare a third of its time. A short one does better afresh.
        is_thinned = len(self.holdout.folds[0].X) < len(self.table[0])
        if is_thinned and isinstance(state, SparseState) and len(structure.varying) == chosen.used.sum():
            return final.from_trial(structure, state, chosen.used, self.table[1][:, self.outputs])
        return solver(final, structure)
