"""A structure that has been tried on held-out data, and when one is to be preferred to another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mogp.inference.dense.nodes import DenseState
from mogp.inference.lmc.fit import LMCState
from mogp.inference.search.holdout import Losses
from mogp.inference.search.network import NetworkState
from mogp.inference.sparse.start import Structure
from mogp.posteriors.base import Posterior
from mogp.support.wording import counted

_LIKELY, _CLEAR = 1.0, 2.0  # standard errors
_CLEAR_ELBO = 3.0  # nats, beyond what a roughly converged fit may have left:
_UNCONVERGED = 0.005  # nats per training cell
_NOTICEABLE = 0.002  # nats per cell
_TOLERATED_ERROR = 0.02  # the rise in squared error that a better density may cost


@dataclass(frozen=True)
class Candidate:
    structure: Structure
    states: list[NetworkState]  # one per fold
    posteriors: Sequence[Posterior]  # of those
    losses: Losses
    num_cells: int  # that a fold is fitted on
    used: np.ndarray  # [Q]
    varies: np.ndarray  # [Q]

    @classmethod
    def failed(cls, structure: Structure) -> Self:
        unused = np.zeros(len(structure.varying), bool)
        return cls(structure, [], [], Losses(*np.zeros((4, 0))), 0, unused, unused)

    @property
    def has_failed(self) -> bool:
        return not self.states

    @property
    def elbo(self) -> float:
        return float(np.mean([state.bound for state in self.states]))

    @property
    def clear_margin(self) -> float:
        """By how much a richer candidate's ELBO must be higher."""
        return _CLEAR_ELBO + _UNCONVERGED * self.num_cells

    @property
    def is_dense(self) -> bool:
        return isinstance(self.states[0], DenseState)

    @property
    def trimmed(self) -> Structure:
        """Without the nodes and the variation that the fit switched off."""
        varying = self.varies | (not self.structure.weight_offset)
        return replace(self.structure, varying=tuple(varying[self.used].tolist()))

    @property
    def name(self) -> str:
        varying, is_slfm = self.structure.varying, any(isinstance(state, LMCState) for state in self.states)
        kind = "" if not varying else " with varying weights" if any(varying) else " with constant weights"
        return counted(len(varying), "node") + kind + " and no mean process" * is_slfm

    def __str__(self) -> str:
        if self.has_failed:
            return f"{self.name}: the fit broke down"
        score, squares = (
            values.sum() / self.losses.cells.sum() for values in (self.losses.log_density, self.losses.squares)
        )
        return f"{self.name}: log score {score:.3f}, squared error {squares:.4g}"


def _standard_errors(gains: np.ndarray, cells: np.ndarray) -> float:
    """How many standard errors the units' total gain is above zero."""
    deviations = gains - cells * gains.sum() / cells.sum()
    variance = np.square(deviations).sum() * len(gains) / max(len(gains) - 1, 1)
    return float(gains.sum() / max(np.sqrt(variance), 1e-100))


def is_clearly_denser(new: Losses, old: Losses) -> bool:
    return _standard_errors(new.log_density - old.log_density, old.cells) > _CLEAR


def earns_its_place(richer: Candidate, simpler: Candidate) -> bool:
    """Whether it has a better held-out density, without a worse error. The sparse ELBO rises with every node."""
    new, old, cells = richer.losses, simpler.losses, simpler.losses.cells
    if simpler.has_failed:
        return not richer.has_failed
    if not richer.used.any():
        return False
    if _standard_errors(new.squares - (1 + _TOLERATED_ERROR) * old.squares, cells) > _LIKELY:
        return False
    return _standard_errors(new.log_density - old.log_density - _NOTICEABLE * cells, cells) > _LIKELY
