"""An objective on a space of hyperparameters, with or without their prior."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import numpy as np

from mogp.inference.tuning.space import Kernels, Space


class ObjectiveValue(NamedTuple):
    value: float  # in nats; higher is better
    gradient: np.ndarray
    log_evidence: float  # or the approximation or ELBO that stands in for it


class Objective(Protocol):
    def __call__(self, kernels: Kernels, with_gradient: bool) -> ObjectiveValue:
        """May raise LinAlgError."""

    def subsampled(self) -> "Objective":
        """A much cheaper one with similar optima, on a sample of the rows; or this one, if it is cheap."""

    def sampled_inputs(self) -> list[np.ndarray]:
        """Of each set of rows that `subsampled` scores together."""

    def curvature(self, kernels: Kernels) -> np.ndarray:
        """A guess at it in each parameter."""


@dataclass(frozen=True)
class Hyperparameters:
    """A position in a problem's space, and the objective there, which is -inf where the algebra breaks down."""

    problem: "Problem"
    position: np.ndarray
    value: float
    gradient: np.ndarray
    log_evidence: float
    converged: bool = True  # for an optimum, whether the optimiser stopped by itself,
    starts: int = 1  # and how many starts led to it
    num_whitened = 0

    def moved(self, step: np.ndarray) -> "Hyperparameters":
        return self.problem.at(self.position + step)


@dataclass(frozen=True)
class Problem:
    space: Space
    objective: Objective
    prior: str | None = None  # "values" for the MAP; "coordinates" for a density; "defaults" without the user's

    def at(self, position: np.ndarray, with_gradient: bool = True) -> Hyperparameters:
        failure = Hyperparameters(self, position, -np.inf, np.zeros_like(position), -np.inf)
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
        is_finite = np.isfinite(value + gradient.sum())
        return Hyperparameters(self, position, value, gradient, log_evidence) if is_finite else failure

    def value(self, position: np.ndarray) -> float:
        return self.at(position, with_gradient=False).value

    def start_from(self, kernels: Kernels) -> Hyperparameters:
        """Where fitted kernels stand, scored on a sample of the rows as other starts are."""
        position = np.concatenate([kernel.parameters for kernel in kernels])
        return self.subsampled().at(position.clip(self.space.lower, self.space.upper), with_gradient=False)

    def subsampled(self) -> Self:
        return replace(self, objective=self.objective.subsampled())

    def step_sizes(self, position: np.ndarray) -> np.ndarray:
        """Roughly, the posterior's standard deviation in each parameter, given the others."""
        try:
            with np.errstate(all="ignore"):
                curvature = self.objective.curvature(self.space.at(position))
        except np.linalg.LinAlgError:
            curvature = np.zeros_like(position)
        return (np.nan_to_num(curvature, posinf=0.0) + 1.0) ** -0.5
