"""What inference needs of a covariance function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from mogp.linalg.ops import Array

# Maps the gradient of a scalar with respect to a result to its gradient with respect to the kernel's parameters.
Pullback = Callable[[Array], np.ndarray]


@dataclass(frozen=True)
class Linearisation:
    """A pullback that comes with the derivatives the other way, which a Newton step needs."""

    pullback: Pullback
    pushforward: Callable[[np.ndarray], np.ndarray]  # from V [M, R] to dK V [N, K, R], by each of the K parameters

    def __call__(self, gradient: Array) -> np.ndarray:
        return self.pullback(gradient)


class Kernel(Protocol):
    """An immutable kernel on inputs in the user's units. A step of one in any parameter is a large step."""

    @property
    def name(self) -> str: ...

    @property
    def parameters(self) -> np.ndarray: ...

    @property
    def stiffness(self) -> float:
        """Roughly, the evidence's curvature in all parameters at once, per coefficient that the data determine."""

    def at(self, parameters: np.ndarray) -> Self: ...

    def matrix(self, A: Array, B: np.ndarray | None = None) -> tuple[Array, Pullback]:
        """k(A, B) [N, M], or k(A, A), as an array or a tensor as A is. Nobody may write to it.

        A traced A needs B. The result is then differentiable in A, and the pullback is not to be called.
        """

    def diagonal(self, A: Array) -> tuple[Array, Pullback]:
        """k(a, a) [N], likewise."""

    def log_prior(self) -> tuple[float, np.ndarray]:
        """The parameters' log prior and its gradient."""

    def stretched(self, spreads: float) -> Self:
        """The kernel with its lengthscales set to this multiple of the inputs' spread."""

    def hyperparameters(self) -> dict[str, np.ndarray]: ...

    def to_gpflow(self, variance: float) -> Any:
        """`variance` times this kernel, as a GPflow kernel."""
