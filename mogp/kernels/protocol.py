"""What inference needs of a covariance function."""

from collections.abc import Callable
from typing import Any, Protocol, Self

import numpy as np
import tensorflow as tf

from mogp.linalg.ops import Array

# Maps the gradient of a scalar with respect to a result to its gradient with respect to the kernel's parameters.
Pullback = Callable[[Array], np.ndarray]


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

    def matrix(self, A: np.ndarray, B: np.ndarray | None = None) -> tuple[tf.Tensor, Pullback]: ...

    def array(self, A: np.ndarray, B: np.ndarray | None = None) -> tuple[np.ndarray, Pullback]:
        """`matrix` on the host."""

    def diagonal(self, A: np.ndarray) -> tuple[tf.Tensor, Pullback]: ...

    def log_prior(self) -> tuple[float, np.ndarray]:
        """The parameters' log prior and its gradient."""

    def stretched(self, spreads: float) -> Self:
        """The kernel with its lengthscales set to this multiple of the inputs' spread."""

    def hyperparameters(self) -> dict[str, np.ndarray]: ...

    def to_gpflow(self, variance: float) -> Any:
        """`variance` times this kernel, as a GPflow kernel."""
