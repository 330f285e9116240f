"""Averages the chosen network with its nested models, by their errors on the same held-out cells."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mogp.inference.averaged.stack import FittedStack, fit_stack
from mogp.inference.averaged.weights import combined, stacking_weights
from mogp.inference.plan import SCARCE_VALUES
from mogp.inference.search.calibration import Correction, variance_factor
from mogp.inference.search.candidate import Candidate, is_clearly_denser
from mogp.inference.search.choice import StructureSearch
from mogp.inference.search.holdout import HeldOutCells, Losses
from mogp.inference.search.network import NetworkState, final_posterior
from mogp.inference.shared.progress import TrialSweep, run
from mogp.kernels.viewed import ViewedKernel
from mogp.posteriors.averaged import AveragedPosterior
from mogp.posteriors.base import Posterior

_WORTH_KEEPING = 0.01  # the share of the held-out squared error that a member must save
_CLEAR_SAVING, _CONVINCING_ROWS = 0.8, 150
_NAMED_KERNELS = 5


class Member(NamedTuple):
    name: str
    trials: Sequence[Posterior]  # one for each fold
    is_exact: bool
    finish: Callable[[bool], Any]  # fits it to the whole table, roughly if it has a minor part
    optimism: np.ndarray | float = 1.0  # a factor on its errors [P]


def _pruned_weights(errors: np.ndarray) -> np.ndarray:
    """Without the members that clearly save next to nothing, the least used first: each would cost time."""
    weights = stacking_weights(errors)
    least = np.square(combined(errors, weights))
    for member in np.argsort(weights.sum(1))[:-1]:
        kept, fewer = weights.any(1) & (np.arange(len(errors)) != member), np.zeros(weights.shape)
        fewer[kept] = stacking_weights(errors[kept])
        rises = np.mean((np.square(combined(errors, fewer)) - least) / (least.sum(0) + 1e-300), 1)
        saving = min(max(rises.sum(), 0) + rises.std() * np.sqrt(len(rises)), weights[member].max())
        weights = fewer if saving < _WORTH_KEEPING else weights
    return weights


def _pooled_weights(errors: np.ndarray, has_stack: bool) -> np.ndarray:
    """The same for all outputs. A few runs cannot rank networks that are close, so those share the weight.

    Hiding more runs weakens the networks, so exact regressions must be clearly better to get any.
    """
    pooled = errors.reshape(len(errors), -1, 1)
    sizes = np.square(pooled).sum(1) + 1e-300
    shared = np.square(sizes.min() / sizes) * (np.arange(len(errors)) < len(errors) - has_stack)[:, None]
    shared *= shared > _WORTH_KEEPING * shared.max()
    options = _pruned_weights(pooled), shared / shared.sum()
    squares = [np.square(combined(pooled, weights)).sum() for weights in options]
    return np.repeat(options[0 if squares[0] < _CLEAR_SAVING * squares[1] else 1], errors.shape[2], 1)


def _towards_the_stack(errors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """It was tested on all the rows, so it takes more where the held-out ones are few, and show little against it."""
    ratios = np.square(combined(errors, weights)).sum(0) / (np.square(errors[-1]).sum(0) + 1e-300)
    pull = ratios.clip(0, 1) ** 2 / (1 + errors.shape[1] / _CONVINCING_ROWS)
    return weights + pull * (np.eye(len(errors))[:, -1:] - weights)


def _describe(stack: FittedStack) -> str:
    shares: Counter[str] = Counter()
    for kernel, share in zip(stack.posterior.kernels, stack.use.mean(1), strict=True):
        shares[kernel.name] += share
    leading = ", ".join(f"{share:.0%} {name}" for name, share in shares.most_common(_NAMED_KERNELS))
    return f"Exact regressions, by leave-one-out errors: {leading}."


class Averaging(NamedTuple):
    search: StructureSearch
    candidates: list[Candidate]  # the chosen network first
    kernels: list[ViewedKernel]  # of the exact regressions, if they suit the table and the settings
    may_vary: bool
    max_sweeps: int

    def _network(self, candidate: Candidate) -> Member:
        def finish(is_minor: bool) -> NetworkState:
            sweeps = self.search.refit(candidate, is_minor)
            return run(sweeps, self.max_sweeps, lambda sweep: self.search.report(TrialSweep(sweep)))[0]

        return Member(candidate.name, candidate.posteriors, candidate.is_dense, finish)

    def _stack(self) -> Member | None:
        stacks = [fit_stack(self.kernels, *fold.table, self.may_vary) for fold in self.search.holdout.folds]
        if not (found := [stack for stack in stacks if stack]) or len(found) < len(stacks):
            return None
        trials, table = [stack.posterior for stack in found], self.search.table
        finish = partial(fit_stack, self.kernels, *table, self.may_vary)
        return Member("exact regressions", trials, True, lambda _: finish(), found[0].optimism)

    def _weights(self, members: list[Member], has_stack: bool) -> np.ndarray:
        """[J, P]"""
        holdout = self.search.holdout
        by_fold = ([*map(HeldOutCells.errors, holdout.folds, member.trials)] for member in members)
        errors = np.array([np.vstack(parts) * member.optimism for parts, member in zip(by_fold, members, strict=True)])
        weights = _pooled_weights(errors, has_stack) if holdout.has_few_runs else _pruned_weights(errors)
        if has_stack and weights[-1].any() and not holdout.fills_gaps:
            weights = _towards_the_stack(errors, weights)
        return weights

    def _losses(self, members: list[Member], weights: np.ndarray, lead: int) -> Losses:
        """Of the average, with that member's covariance."""
        optimism = sum(row * member.optimism for row, member in zip(weights, members, strict=True))
        by_fold = zip(self.search.holdout.folds, *(member.trials for member in members), strict=True)
        return Losses.pooled(
            fold.losses(AveragedPosterior(tuple(parts), weights, lead), optimism) for fold, *parts in by_fold
        )

    def _factors(self, losses: Losses, is_exact: bool, is_stack: bool) -> tuple[float, float]:
        """On the variances at new rows and in gaps. The stack is calibrated on all the rows already."""
        holdout, factor = self.search.holdout, 1.0 if is_stack else variance_factor(losses, is_exact)
        if holdout.fills_gaps:
            return max(factor, 1.0), variance_factor(losses, is_exact, True)
        # What a part shows of a network fades as it gets the rest.
        return factor ** np.sqrt(len(holdout.folds[0].X) / len(self.search.table[0])), 1.0

    def correction(self) -> tuple[Correction, list[str]]:
        search, stack = self.search, self._stack()
        members = [*map(self._network, self.candidates), *filter(None, [stack])]
        weights = self._weights(members, bool(stack))
        borrows = search.holdout.scarce & bool(self.candidates[0].structure.varying)  # from the others, by the nodes
        weights[:, borrows] = np.eye(len(members), 1)
        losses = [self._losses(members, weights, j) for j in range(len(members))]
        densities = np.nan_to_num([found.log_density.sum() for found in losses], nan=-np.inf)
        # The stack finds each output's variances from its values alone, where a network pools them over the outputs.
        must_pool = bool(stack) and len(search.table[0]) < min(SCARCE_VALUES, search.table[1].shape[1])
        lead = 0 if search.is_sample or borrows.any() else int(densities[: len(members) - must_pool].argmax())
        stack_may_lead = stack and weights[-1].any() and not (search.holdout.fills_gaps or must_pool)
        if stack_may_lead and not is_clearly_denser(losses[lead], losses[-1]):
            lead = len(members) - 1  # whose calibration rests on all the rows
        factors = self._factors(losses[lead], members[lead].is_exact, members[lead] is stack)

        kept = [j for j in range(len(members)) if j in (0, lead) or weights[j].any()]
        every = np.repeat(weights[kept].mean(1, keepdims=True), search.table[1].shape[1], 1)
        every[:, search.outputs] = weights[kept]
        shares = ", ".join(f"{row.mean():.0%} {members[j].name}" for j, row in zip(kept, every, strict=True))
        notes = [
            search.holdout.beside_a_reference(losses[lead]),
            f"Means, by held-out errors: {shares}. Covariances: {members[lead].name}.",
        ]
        if factors != (1, 1):
            notes.append(
                "Held-out errors multiply the variances by {:.3g} at new rows, {:.3g} in gaps.".format(*factors)
            )
        fits = [members[j].finish(bool(stack) and weights[j].mean() < 0.5) for j in kept[1:]]
        if search.is_sample:
            return Correction(factors, every, nested=fits[0].snapshot() if fits else None), notes
        others = tuple(
            fit.posterior if isinstance(fit, FittedStack) else final_posterior(fit, self.candidates[0].structure)
            for fit in fits
        )
        notes += [_describe(fit) for fit in fits if isinstance(fit, FittedStack)]
        return Correction(factors, every, kept.index(lead), others), notes
