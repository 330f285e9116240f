"""Between outputs and the independent latent processes that they are mixed from."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mogp.linalg import ops
from mogp.linalg.ops import Array
from mogp.linalg.tracing import times


@dataclass(frozen=True)
class LatentMixing:
    """y = W f + g, with K nodes f = V y and V W = I.

    With as many nodes as outputs, g is zero. With fewer, each output has a specific process g, which is what the nodes
    leave of it. The J latents are the nodes, and then any specifics.
    """

    unmixing: np.ndarray  # V [K, P]
    weights: np.ndarray  # W [P, K]

    @property
    def num_nodes(self) -> int:
        return len(self.unmixing)

    @property
    def has_specifics(self) -> bool:
        return self.num_nodes < len(self.weights)

    @property
    def num_latents(self) -> int:
        return self.num_nodes + self.has_specifics * len(self.weights)

    @property
    def unshared(self) -> np.ndarray:
        """[J]: the share of each latent's variance that is left in it, since V takes a part of g for nodes."""
        leverage = np.einsum("pk,kp->p", self.weights, self.unmixing)
        return np.r_[np.ones(self.num_nodes), np.clip(1 - leverage, 1e-3, 1)][: self.num_latents]

    def astype(self, dtype: np.dtype) -> Self:
        return type(self)(self.unmixing.astype(dtype), self.weights.astype(dtype))

    def transformed(self, A: np.ndarray) -> Self:
        """With the nodes A f."""
        return type(self)(A @ self.unmixing, np.linalg.solve(A.T, self.weights.T).T)

    def latents(self, Y: Array) -> Array:
        """[..., P] -> [..., J]."""
        nodes = Y @ self.unmixing.T
        return ops.concat([nodes, Y - nodes @ self.weights.T], -1) if self.has_specifics else nodes

    def latents_adjoint(self, F: Array) -> Array:
        if not self.has_specifics:
            return F @ self.unmixing
        nodes, specifics = F[..., : self.num_nodes], F[..., self.num_nodes :]
        return (nodes - specifics @ self.weights) @ self.unmixing + specifics

    def outputs(self, F: Array) -> Array:
        """[..., J] -> [..., P]."""
        return self._combined(F, self.weights)

    def outputs_adjoint(self, Y: Array) -> Array:
        return ops.concat([Y @ self.weights, Y], -1) if self.has_specifics else Y @ self.weights

    def variances(self, latent_variances: Array) -> Array:
        """Of the outputs [..., P], from those of the latents [..., J]."""
        return self._combined(latent_variances, self.weights**2)

    def precisions(self, latent_precisions: Array) -> Array:
        """Of each output given the others [..., P]."""
        return self._combined(latent_precisions * self.unshared**2, self.unmixing.T**2)

    def log_determinant(self, log_variances: np.ndarray) -> float:
        """Of the outputs' covariance, from the logarithms of the latents' variances [J]."""
        nodes, specifics = np.split(log_variances - np.log(self.unshared), [self.num_nodes])
        scaled = self.weights.T * np.exp(-specifics) if self.has_specifics else self.weights.T
        return float(nodes.sum() + specifics.sum() + np.linalg.slogdet(scaled @ self.weights)[1])

    def _combined(self, F: Array, matrix: np.ndarray) -> Array:
        from_nodes = times(F[..., : self.num_nodes], matrix.T)
        return from_nodes + F[..., self.num_nodes :] if self.has_specifics else from_nodes
