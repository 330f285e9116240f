"""Exact regressions averaged over draws of their hyperparameters, and of which kernel made the data."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mogp.posteriors.base import Component, Posterior
from mogp.posteriors.exact import ExactPosterior
from mogp.posteriors.mixture import Mixture


@dataclass(frozen=True)
class Average(Mixture):
    members: list[ExactPosterior]  # at their optima
    positions: list[np.ndarray]  # each member's draws [S, K]; there may be none
    tables: dict[str, Any]  # what the estimator reports of the draws
    num_few = 4  # each is a whole factorisation

    @cached_property
    def draws(self) -> list[tuple[ExactPosterior, np.ndarray]]:
        return [(member, at) for member, drawn in zip(self.members, self.positions, strict=True) for at in drawn]

    def part(self, draw: tuple[ExactPosterior, np.ndarray]) -> Posterior:
        return draw[0].at(draw[1])

    @cached_property
    def noise(self) -> np.ndarray:
        return np.mean([part.noise for part, _ in self.parts()], 0)

    @property
    def row_cost(self) -> int:
        return len(self.draws) * len(self.noise)

    def components(self) -> list[Component]:
        return [member.components()[0]._replace(kind="model", number=n) for n, member in enumerate(self.members, 1)]
