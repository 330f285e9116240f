"""Averages the chosen network with its nested models, by their errors on the same held-out cells."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mogp.inference.averaged.stack import Stack, fit_stack
from mogp.inference.averaged.weights import combined, stacking_weights
from mogp.inference.search.calibration import Correction, variance_factor
from mogp.inference.search.candidate import Candidate, is_clearly_denser
from mogp.inference.search.choice import StructureSearch
from mogp.inference.search.holdout import Losses
from mogp.inference.search.network import final_posterior
from mogp.inference.shared.progress import TrialSweep, run
from mogp.kernels.viewed import ViewedKernel
from mogp.posteriors.averaged import AveragedPosterior
from mogp.posteriors.base import Posterior

_WORTH_KEEPING = 0.01  # the share of the held-out squared error that a member must save
_NAMED_KERNELS = 5


class Member(NamedTuple):
    name: str
    trials: list[Posterior]  # one for each fold
    is_exact: bool
    finish: Callable[[], Any]  # fits it to the whole table
    optimism: np.ndarray | float = 1.0  # a factor on its errors [P]


def _pruned_weights(errors: np.ndarray) -> np.ndarray:
    """Without the members that hardly matter, the least used first: each would cost a fit, and time to predict."""
    weights = stacking_weights(errors)
    least = np.square(combined(errors, weights)).sum(0) + 1e-300
    for member in np.argsort(weights.sum(1))[:-1]:
        kept, fewer = weights.any(1) & (np.arange(len(errors)) != member), np.zeros(weights.shape)
        fewer[kept] = stacking_weights(errors[kept]) if kept.sum() > 1 else 1.0
        if (
            kept.any()
            and np.mean(np.square(combined(errors, fewer)).sum(0) / least - (least > 1e-300)) < _WORTH_KEEPING
        ):
            weights = fewer
    return weights


def _describe(stack: Stack) -> str:
    shares: dict[str, float] = {}
    for kernel, share in zip(stack.posterior.kernels, stack.use.mean(1), strict=True):
        shares[kernel.name] = shares.get(kernel.name, 0.0) + share
    leading = sorted(shares, key=shares.__getitem__, reverse=True)[:_NAMED_KERNELS]
    return (
        "Exact regressions, by leave-one-out errors: "
        + ", ".join(f"{shares[name]:.0%} {name}" for name in leading)
        + "."
    )


class Averaging(NamedTuple):
    search: StructureSearch
    chosen: Candidate
    kernels: list[ViewedKernel]  # of the exact regressions, if they suit the table and the settings
    may_vary: bool
    max_sweeps: int

    def _networks(self, has_stack: bool) -> list[Member]:
        """The chosen one and its rivals. The exact regressions stand in for a fit without nodes."""
        search = self.search

        def member(candidate: Candidate) -> Member:
            def finish() -> Any:
                return run(search.refit(candidate), self.max_sweeps, lambda sweep: search.report(TrialSweep(sweep)))[0]

            return Member(candidate.name, [state.posterior() for state in candidate.states], candidate.is_dense, finish)

        rivals = [candidate for candidate in search.rivals(self.chosen) if candidate.structure.varying or not has_stack]
        return [member(candidate) for candidate in (self.chosen, *rivals)]

    def _stack(self) -> Member | None:
        stacks = [fit_stack(self.kernels, *fold.table, self.may_vary) for fold in self.search.holdout.folds]
        if not (found := [stack for stack in stacks if stack]) or len(found) < len(stacks):
            return None
        trials, table = [stack.posterior for stack in found], self.search.table
        return Member(
            "exact regressions", trials, True, lambda: fit_stack(self.kernels, *table, self.may_vary), found[0].optimism
        )

    def correction(self) -> tuple[Correction, list[str]]:
        search, folds, stack = self.search, self.search.holdout.folds, self._stack()
        members = self._networks(stack is not None) + ([stack] if stack else [])
        errors = [
            np.vstack([fold.errors(trial) for fold, trial in zip(folds, member.trials, strict=True)]) * member.optimism
            for member in members
        ]
        weights = _pruned_weights(np.array(errors))
        optimism = sum(row * member.optimism for row, member in zip(weights, members, strict=True))
        trials = list(zip(*(member.trials for member in members), strict=True))
        losses = [
            Losses.pooled(
                fold.losses(AveragedPosterior(parts, weights, j), optimism)
                for fold, parts in zip(folds, trials, strict=True)
            )
            for j in range(len(members))
        ]
        lead = 0 if search.is_sample else int(np.nanargmax([found.log_density.sum() for found in losses]))
        if stack and not search.holdout.fills_gaps and not is_clearly_denser(losses[lead], losses[-1]):
            lead = len(members) - 1  # whose calibration rests on all the rows
        if search.holdout.fills_gaps:
            factors = 1.0, variance_factor(losses[lead], members[lead].is_exact, True)
        else:  # The stack is calibrated on all the rows. What a part shows of a network fades as it gets the rest.
            relevance = np.sqrt(len(folds[0].X) / len(search.table[0])) * (members[lead] is not stack)
            factors = variance_factor(losses[lead], members[lead].is_exact) ** relevance, 1.0

        kept = [j for j in range(len(members)) if j in (0, lead) or weights[j].any()]
        every = np.repeat(weights[kept].mean(1, keepdims=True), search.table[1].shape[1], 1)
        every[:, search.outputs] = weights[kept]
        shares = ", ".join(f"{row.mean():.0%} {members[j].name}" for j, row in zip(kept, every, strict=True))
        notes = [
            search.holdout.beside_a_reference(losses[lead]),
            f"Means: {shares}. Covariances: {members[lead].name}.",
        ]
        if max(factors) != min(factors):
            where = "in gaps" if search.holdout.fills_gaps else "at new rows"
            notes.append(f"Variances {where} are multiplied by {np.prod(factors):.3g} to match the held-out errors.")
        fits = [members[j].finish() for j in kept[1:]]
        if search.is_sample:
            return Correction(factors, every, nested=fits[0].snapshot() if fits else None), notes
        others = tuple(
            fit.posterior if isinstance(fit, Stack) else final_posterior(fit, self.chosen.structure) for fit in fits
        )
        notes += [_describe(fit) for fit in fits if isinstance(fit, Stack)]
        return Correction(factors, every, kept.index(lead), others), notes
