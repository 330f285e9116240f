"""Fits a GPRN of a given structure, in whichever variational family suits the table."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from mogp.inference.observations import Observations
from mogp.inference.pilot import Pilot
from mogp.inference.start import Structure, start
from mogp.inference.structured.fit import StructuredFit, StructuredState
from mogp.inference.structured.start import from_components, from_fit
from mogp.inference.variational import State, VariationalFit

NetworkState = State | StructuredState
_USAGE_ROWS = 200
_MOST_CONSTANT_SWEEPS = 20


def usage(state: NetworkState, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which nodes the outputs use, and which have weights that vary."""
    return state.posterior().weights.usage(X[:: 1 + len(X) // _USAGE_ROWS], state.num_latents)


@dataclass(frozen=True)
class Fitter:
    data: Observations
    pilot: Pilot
    tolerance: float
    rng: np.random.Generator

    def inducing(self, structure: Structure) -> Iterator[State]:
        return iter(VariationalFit(self.data, start(self.data, structure, self.rng, self.pilot), self.tolerance))

    def afresh(self, structure: Structure) -> Iterator[StructuredState]:
        return iter(
            StructuredFit(self.data, from_components(self.data, structure, self.rng, self.pilot), self.tolerance)
        )

    def resumed(self, earlier: StructuredState, kept: np.ndarray, structure: Structure) -> Iterator[StructuredState]:
        return iter(
            StructuredFit(self.data, from_fit(earlier.nodes, kept, self.data, structure, self.rng), self.tolerance)
        )

    def freed(self, constant: StructuredState, structure: Structure) -> Iterator[StructuredState]:
        """Lets a fit's constant weights vary. If it uses no node, there is nothing to build on, so start again."""
        if usage(constant, self.data.X)[0].any():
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
