"""Fits a GPRN of a given structure, in whichever variational family suits the table."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from mogp.inference.mixing_fit import MixingFit, MixingState
from mogp.inference.mixing_start import Survey
from mogp.inference.observations import Observations
from mogp.inference.pilot import Pilot
from mogp.inference.start import Structure, start
from mogp.inference.structured.fit import StructuredFit, StructuredState
from mogp.inference.structured.start import from_components, from_fit
from mogp.inference.variational import State, VariationalFit

NetworkState = State | StructuredState | MixingState
_USAGE_ROWS = 200
_MOST_CONSTANT_SWEEPS = 20
_WORTH_BUILDING_ON = 0.3  # share of the outputs' variance


def usage(state: NetworkState, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which nodes the outputs use, and which have weights that vary."""
    if isinstance(state, MixingState):
        return np.ones(state.num_latents, bool), np.zeros(state.num_latents, bool)
    return state.posterior().weights.usage(X[:: 1 + len(X) // _USAGE_ROWS], state.num_latents)


@dataclass(frozen=True)
class Fitter:
    data: Observations
    pilot: Pilot
    tolerance: float
    rng: np.random.Generator

    def inducing(self, structure: Structure) -> Iterator[State]:
        return iter(VariationalFit(self.data, start(self.data, structure, self.rng, self.pilot), self.tolerance))

    def nodes_alone(self, structure: Structure) -> Iterator[MixingState]:
        """Constant, point-estimated weights and no mean process: the semiparametric latent factor model."""
        survey, count = Survey(self.data, self.rng), min(len(structure.varying), max(len(self.data.X) // 2, 1))
        begin = survey.start(
            survey.pilots(structure.node_kernels) * count, [[q] for q in range(count)], node_noise=True
        )
        for state in MixingFit(self.data, begin, structure.num_inducing, self.tolerance, self.rng):
            yield state
        yield state.finished()

    def afresh(self, structure: Structure) -> Iterator[StructuredState]:
        return iter(
            StructuredFit(self.data, from_components(self.data, structure, self.rng, self.pilot), self.tolerance)
        )

    def resumed(self, earlier: StructuredState, kept: np.ndarray, structure: Structure) -> Iterator[StructuredState]:
        return iter(
            StructuredFit(self.data, from_fit(earlier.nodes, kept, self.data, structure, self.rng), self.tolerance)
        )

    def freed(self, constant: NetworkState, structure: Structure) -> Iterator[StructuredState]:
        """Lets a fit's constant weights vary. If they explain little, as when a correlation changes sign, start again."""
        if isinstance(constant, StructuredState) and constant.shared_variance > _WORTH_BUILDING_ON:
            return self.resumed(constant, np.arange(constant.num_latents), structure)
        return self.afresh(structure)

    def structured(self, structure: Structure) -> Iterator[StructuredState]:
        """Constant weights first: variation that is free from the start takes the place of the weaker nodes."""
        if not (structure.weight_offset and any(structure.varying)):
            yield from self.afresh(structure)
            return
        constant = replace(structure, varying=(False,) * len(structure.varying))
        for state in islice(replace(self, tolerance=3 * self.tolerance).afresh(constant), _MOST_CONSTANT_SWEEPS):
            yield state
        yield from self.freed(state, structure)
