"""An objective on a space of hyperparameters, with or without their prior."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import numpy as np

from mogp.inference.tuning.space import Kernels, Space


class Score(NamedTuple):
    value: float  # in nats; higher is better
    gradient: np.ndarray
    log_evidence: float  # or the approximation or bound that stands in for it


class Objective(Protocol):
    def __call__(self, kernels: Kernels, with_gradient: bool) -> Score:
        """May raise LinAlgError."""

    def smaller(self) -> "Objective | None":
        """A much cheaper one with similar optima, on a sample of the rows; None if this one is cheap."""

    def samples(self) -> list[np.ndarray]:
        """The inputs of each set of rows that `smaller` scores together."""

    def curvature(self, kernels: Kernels) -> np.ndarray:
        """A guess at it in each parameter."""


@dataclass(frozen=True)
class Problem:
    space: Space
    objective: Objective
    prior: str | None = None  # "values" for the MAP; "coordinates" for a density; "defaults" without the user's

    def score(self, position: np.ndarray, with_gradient: bool = True) -> Score:
        """Its value is -inf where the algebra breaks down."""
        failure = Score(-np.inf, np.zeros_like(position), -np.inf)
        if not np.all((self.space.lower - 1e-9 <= position) & (position <= self.space.upper + 1e-9)):
            return failure
        try:
            with np.errstate(all="ignore"):
                value, gradient, log_evidence = self.objective(self.space.at(position), with_gradient)
        except np.linalg.LinAlgError:
            return failure
        priors = [self.space.default_log_prior(position)] if self.prior else []
        if self.prior in ("values", "coordinates"):
            priors.append(self.space.given_log_prior(position, self.prior == "coordinates"))
        for log_prior, by_prior in priors:
            value, gradient = value + log_prior, gradient + by_prior
        return Score(value, gradient, log_evidence) if np.isfinite(value + gradient.sum()) else failure

    def smaller(self) -> Self:
        return replace(self, objective=self.objective.smaller() or self.objective)

    def step_sizes(self, position: np.ndarray) -> np.ndarray:
        """Roughly, the posterior's standard deviation in each parameter, given the others."""
        try:
            with np.errstate(all="ignore"):
                curvature = self.objective.curvature(self.space.at(position))
        except np.linalg.LinAlgError:
            curvature = np.zeros_like(position)
        return (np.nan_to_num(curvature, posinf=0.0) + 1.0) ** -0.5
