"""What the weights and the nodes tell each other about each row."""

from typing import NamedTuple

from mogp.linalg import ops
from mogp.linalg.ops import Array
from mogp.posteriors.moments import Moments


class NodeSites(NamedTuple):
    """The expected log likelihood of row n, as hᵀ f - ½ fᵀ P f in its nodes f, up to a constant."""

    linear: Array  # h [N, J]
    precision: Array  # P [N, J, J]

    def expectation(self, moments: Moments) -> Array:
        """E Σ_n t_n(f_n), under these moments of f."""
        return ops.dot(self.linear, moments.mean) - 0.5 * ops.dot(self.precision, moments.second())

    def unpadded(self, size: int) -> "NodeSites":
        """The sites on the last `size` nodes, given that the one before them, if any, is 1."""
        if size == self.linear.shape[1]:
            return self
        return NodeSites(self.linear[:, 1:] - self.precision[:, 1:, 0], self.precision[:, 1:, 1:])
