"""A run's stored draws, as the mixture that predicts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from mogp.inducing.basis import Basis
from mogp.inference.mcmc.run import Run
from mogp.posteriors.base import Component, Posterior
from mogp.posteriors.mixture import Mixture
from mogp.posteriors.student import StudentNoise

Whiteners = dict[str, list[np.ndarray | None]]  # of the bases of a draw's "weights" and "nodes", as in `Basis`


@dataclass(frozen=True)
class SampledPosterior(Mixture):
    run: Run
    pinned_whiteners: list[Whiteners] | None = None

    @cached_property
    def draws(self) -> list[dict[str, Any]]:
        draws = [
            {name: values[index] for name, values in block.items()}
            for block in self.run.draws.blocks
            for index in np.ndindex(block["weight_parameters"].shape[:2])
        ]
        for draw, whiteners in zip(draws, self.pinned_whiteners or (), strict=False):
            draw["whiteners"] = whiteners
        return draws

    def part(self, draw: dict[str, Any]) -> Posterior:
        part: Any = self.run.target.component(draw)
        for name, whiteners in draw.get("whiteners", {}).items():
            side = getattr(part, name)
            part = replace(part, **{name: replace(side, prior=side.prior.with_whiteners(whiteners))})
        return part

    def tails(self, draw: dict[str, Any]) -> StudentNoise | None:
        target = self.run.target
        return StudentNoise(target.noise(draw), target.freedom) if target.freedom else None

    def whiteners(self, of_basis: Callable[[Basis], np.ndarray | None]) -> list[Whiteners]:
        sides = "weights", "nodes"
        priors = ({name: getattr(vars(part)[name], "prior", None) for name in sides} for part, _ in self.parts())
        return [{name: list(map(of_basis, prior.bases)) for name, prior in both.items() if prior} for both in priors]

    def pinned(self) -> Self:
        whiteners = self.pinned_whiteners or self.whiteners(lambda basis: basis.pinned().pinned_whitener)
        return replace(self, pinned_whiteners=whiteners)

    @cached_property
    def noise(self) -> np.ndarray:
        target = self.run.target
        mean = np.mean([target.noise(draw) for draw in self.draws], 0)
        return StudentNoise(mean, target.freedom).variance if target.freedom else mean

    @property
    def row_cost(self) -> int:
        return len(self.draws) * (self.run.target.num_nodes + 1) * len(self.noise)

    def components(self) -> list[Component]:
        """At the mean of the log hyperparameters."""
        draws = self.draws
        means = {name: np.mean([draw[name] for draw in draws], 0) for name in draws[0] if name.endswith("_parameters")}
        return self.run.target.component(draws[0] | means).components()
