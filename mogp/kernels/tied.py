"""A default kernel on many inputs, most of whose lengthscales move as one."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np

from mogp.kernels.protocol import Kernel, Linearisation, Pullback
from mogp.kernels.stationary import Stationary, UnitVariance
from mogp.kernels.two_scale import TwoScale
from mogp.linalg.ops import Array


def with_few_lengthscales(kernel: Kernel, count: int) -> Kernel:
    """The same kernel. In a default one, only so many of the shortest lengthscales can still move alone."""

    def ties(part: Stationary) -> np.ndarray:
        return np.argsort(np.argsort(part.parameters, kind="stable")).clip(max=count)

    if isinstance(kernel, Stationary) and len(kernel.parameters) > count + 1:
        return Tied(kernel, ties(kernel))
    if isinstance(kernel, TwoScale) and len(kernel.long.parameters) > count + 1:
        return Tied(kernel, np.r_[0, 1 + ties(kernel.long), 2 + count + ties(kernel.short)])
    return kernel


@dataclass(frozen=True)
class Tied(UnitVariance):
    """Each parameter is the mean of some of the kernel's, and shifts them all."""

    kernel: Kernel
    ties: np.ndarray  # for each of the kernel's parameters, the one that shifts it

    @cached_property
    def parameters(self) -> np.ndarray:
        return np.bincount(self.ties, self.kernel.parameters) / np.bincount(self.ties)

    @property
    def name(self) -> str:
        return self.kernel.name

    @property
    def stiffness(self) -> float:
        return self.kernel.stiffness

    def at(self, parameters: np.ndarray) -> Self:
        return replace(self, kernel=self.kernel.at(self.kernel.parameters + (parameters - self.parameters)[self.ties]))

    def stretched(self, spreads: float) -> Self:
        return replace(self, kernel=self.kernel.stretched(spreads))

    def matrix(self, A: Array, B: np.ndarray | None = None) -> tuple[Array, Pullback]:
        K, untied = self.kernel.matrix(A, B)

        def pushforward(V: np.ndarray) -> np.ndarray:
            return np.eye(len(self.parameters))[:, self.ties] @ cast(Linearisation, untied).pushforward(V)

        return K, Linearisation(lambda gradient: np.bincount(self.ties, untied(gradient)), pushforward)

    def log_prior(self) -> tuple[float, np.ndarray]:
        value, gradient = self.kernel.log_prior()
        return value, np.bincount(self.ties, gradient)

    def hyperparameters(self) -> dict[str, np.ndarray]:
        return self.kernel.hyperparameters()

    def to_gpflow(self, variance: float) -> Any:
        return self.kernel.to_gpflow(variance)
