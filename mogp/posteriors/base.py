"""The interface between every solver and prediction. Outputs are standardised throughout."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import tensorflow as tf

from mogp.kernels.protocol import Kernel
from mogp.linalg import ops
from mogp.linalg.devices import batch_values, current_backend
from mogp.linalg.low_rank import LowRank
from mogp.linalg.ops import Array
from mogp.linalg.threads import slices
from mogp.posteriors.draws import Streams

CHUNK_VALUES = 2_000_000  # per temporary array; larger ones cost more in page faults than in arithmetic
PASSES = 16  # chunks that are read many times are smaller by this factor, to stay in the cache

Sampler = Callable[[int], tuple[Array, Array]]  # S draws [N, S, P] of the signal, and the noisy outputs that go with it
Kind = Literal["node", "weights", "mean process", "process", "kernel", "model"]


def chunks(count: int, cost_each: int) -> Iterator[slice]:
    return slices(count, max(batch_values(CHUNK_VALUES) // max(cost_each, 1), 1))


class Component(NamedTuple):
    """One of a model's Gaussian processes, for reports."""

    kind: Kind
    number: int | None  # from 1; None for the only one of its kind
    kernel: Kernel | None
    num_inducing: int
    variances: dict[str, float]

    @property
    def name(self) -> str:
        return self.kind if self.number is None else f"{self.kind} {self.number}"


class Marginals(NamedTuple):
    """Arrays are new, so whoever receives them may write to them."""

    mean: Array  # [N, P]
    variance: Array = None  # [N, P]; None if it was not asked for

    @classmethod
    def joined(cls, parts: Sequence["Marginals"], axis: int, order: np.ndarray | None = None) -> "Marginals":
        """One after another along an axis, and then taken in `order`."""

        def join(arrays: Sequence[Array]) -> Array:
            return ops.concat(arrays, axis) if order is None else ops.gather(ops.concat(arrays, axis), order, axis)

        if len(parts) == 1:
            return parts[0]
        return cls(*(join(arrays) for arrays in zip(*parts, strict=True) if arrays[0] is not None))


class Posterior:
    """A frozen dataclass with an entry in `mogp.io.records`.

    `known` [N] numbers the rows that the posterior remembers from training, and is -1 for new ones. With `noise`,
    moments are those of the outputs; without, of their signal.
    """

    is_compact = False  # whether it has too many outputs to be unpacked whole, or on several threads at once
    takes_tensors = False  # whether `rows` and the two covariances do, as `marginals` always does

    if TYPE_CHECKING:  # a field in some, and a property in others

        @property
        def noise(self) -> np.ndarray:
            """σ_y² [P]."""

    @property
    def row_cost(self) -> int:
        """Roughly, the values in the largest array that `rows` needs for one row. It sets the size of chunks."""
        raise NotImplementedError

    @property
    def marginal_cost(self) -> int:
        """Likewise, for `marginals`."""
        return self.row_cost

    def components(self) -> list[Component]:
        raise NotImplementedError

    def marginals(self, X: Array, noise: bool, with_variance: bool = True) -> Marginals:
        """At new rows. X is an array or a tensor. A traced one has any number of rows, and gives derivatives."""
        raise NotImplementedError

    def query(self, X: np.ndarray) -> Array:
        """X for `rows` or a covariance: on the device, if they can work there."""
        return current_backend().array(X) if self.takes_tensors else X

    def placed_marginals(self, X: np.ndarray, noise: bool, with_variance: bool = True) -> Marginals:
        """`marginals` on the current device, returned as arrays."""
        found = self.marginals(current_backend().array(X), noise, with_variance)
        return Marginals(*(part.numpy() if tf.is_tensor(part) else part for part in found))

    def chunked_marginals(self, X: np.ndarray, noise: bool, with_variance: bool = True) -> Marginals:
        batches = chunks(len(X), self.marginal_cost)
        return Marginals.joined([self.placed_marginals(X[rows], noise, with_variance) for rows in batches], 0)

    def rows(self, X: np.ndarray, known: np.ndarray, noise: bool) -> LowRank:
        """Each row's joint moments. The signal's z is the first part of the outputs' z. By default, uncorrelated."""
        mean, variance = self.placed_marginals(X, noise)
        return LowRank.uncorrelated(np.asarray(mean, float), np.asarray(variance, float))

    def remembered(self, X: np.ndarray, known: np.ndarray) -> Marginals:
        """The outputs' marginals in rows that are all remembered."""
        gaussian = self.rows(X, known, True)
        return Marginals(gaussian.mean, gaussian.variance())

    def signal_covariance(self, X: np.ndarray) -> LowRank:
        """E[W(x) diag(k_f(x, x)) W(x)ᵀ], with a mean of zero."""
        raise NotImplementedError

    def noise_covariance(self, X: np.ndarray) -> LowRank:
        """E[W(x) diag(σ_f²) W(x)ᵀ] + diag(σ_y²), likewise. By default there is no node noise."""
        return LowRank.uncorrelated(np.zeros((len(X), len(self.noise))), np.tile(self.noise, (len(X), 1)))

    def sampler(self, X: np.ndarray, known: np.ndarray, streams: Streams) -> Sampler:
        """Draws that are joint over rows and outputs."""
        raise NotImplementedError

    def columns(self, outputs: np.ndarray) -> "Posterior | None":
        """The posterior of some outputs alone, if that is cheaper than all of them."""
        return None

    def column_blocks(self) -> Iterator[tuple[slice, "Posterior"]]:
        """All the outputs, as many at a time as can be unpacked."""
        yield slice(None), self

    def __getstate__(self: Any) -> dict[str, Any]:
        """Without cached factors, for a `Prediction` that is pickled."""
        return {field.name: getattr(self, field.name) for field in fields(self)}
