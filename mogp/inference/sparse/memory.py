"""The memory that a sweep takes at its peak."""

from typing import NamedTuple

from mogp.inference.plan import Shape
from mogp.support.memory import free_memory

_WORTH_CHECKING = 50e6  # bytes


class SweepSize(NamedTuple):
    shape: Shape
    weight_features: int  # R
    node_points: int  # of all the nodes
    num_nodes: int
    num_bases: int  # eigenbases: one for each pattern of gaps, unless they are pooled
    has_gaps: bool

    def bytes(self) -> float:
        """Beyond the table itself. Each factor counts the arrays of that size that are held at once, as measured."""
        N, P, R, M, Q = float(self.shape.rows), self.shape.outputs, *self[1:4]
        by_row = N * (12 * R + 9 * M + 12 * (Q + 1) ** 2 + (12 if self.has_gaps else 4) * P)
        return 8 * (by_row + 26 * P * R + (20 + 9 * self.num_bases) * R**2 + 20 * M * min(M, max(M / max(Q, 1), 1600)))

    def check_growth(self, held: float) -> float:
        """Its bytes, if they fit beside the `held` ones that the last sweep took. The data set the number of points."""
        needed = self.bytes()
        check_free(
            needed, f"The {self.weight_features + self.node_points:,} inducing points that this table calls for", held
        )
        return max(needed, held)


def check_free(needed: float, what: str, held: float = 0.0) -> None:
    if needed - held > _WORTH_CHECKING and needed - held > (free := free_memory()):
        raise MemoryError(
            f"{what} need about {needed / 1e9:,.1f} GB of memory, and {(held + free) / 1e9:,.1f} GB is free. "
            "Set num_inducing, or lower it."
        )
