"""Exact regressions averaged over draws of their hyperparameters, and of which kernel made the data."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mogp.posteriors.exact import ExactPosterior
from mogp.posteriors.mixture import Mixture
from mogp.posteriors.predictive import Component, Posterior

_FEW = 4


@dataclass(frozen=True)
class Average(Mixture):
    """An equal mixture, with no run of the network's sampler behind it."""

    run: None  # type: ignore[assignment]
    members: list[ExactPosterior]  # at their optima
    positions: list[np.ndarray]  # each member's draws [S, K]; there may be none
    tables: dict[str, Any]  # what the estimator reports of the draws

    @property
    def draws(self) -> list[Any]:
        return [(member, own) for member, drawn in zip(self.members, self.positions, strict=True) for own in drawn]

    def parts(self) -> Iterator[tuple[Posterior, None]]:
        return ((member.at(position), None) for member, position in self.draws)

    def few(self) -> list[Posterior]:
        return [member.at(position) for member, position in self.draws[:: 1 + len(self.draws) // _FEW]]

    @cached_property
    def noise(self) -> np.ndarray:
        return np.mean([part.noise for part, _ in self.parts()], 0)

    @property
    def row_cost(self) -> int:
        return len(self.draws) * len(self.noise)

    def components(self) -> list[Component]:
        return [
            own._replace(name=f"model {n}") for n, member in enumerate(self.members, 1) for own in member.components()
        ]

    def noise_covariance(self, X: np.ndarray) -> Any:
        return self._average(lambda posterior: posterior.noise_covariance(X))
