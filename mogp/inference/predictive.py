"""A posterior at given inputs, conditioned on the outputs seen there, worked through in chunks of rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import tensorflow as tf

from mogp.algebra.kernel import Kernel
from mogp.algebra.linalg import tensor
from mogp.algebra.low_rank import Evidence, LowRank
from mogp.inference.draws import Streams

CHUNK_VALUES = 2_000_000  # per temporary array; larger ones cost more in page faults than in arithmetic


class Component(NamedTuple):
    """One of a model's Gaussian processes, for reports."""

    name: str
    kernel: Kernel | None
    num_inducing: int
    variances: dict[str, float]


class Posterior(Protocol):
    """`known` [N] numbers the rows that the posterior remembers from training, and is -1 for new ones."""

    @property
    def row_cost(self) -> int: ...

    @property
    def noise(self) -> np.ndarray:
        """σ_y² [P]."""

    def components(self) -> list[Component]: ...

    def rows(self, X: np.ndarray, known: np.ndarray, noise: bool) -> LowRank: ...

    def signal_covariance(self, X: np.ndarray) -> LowRank: ...

    def noise_covariance(self, X: np.ndarray) -> LowRank: ...

    def sampler(
        self, X: np.ndarray, known: np.ndarray, streams: Streams
    ) -> Callable[[int], tuple[tf.Tensor, tf.Tensor]]: ...


@runtime_checkable
class Divisible(Protocol):
    """A posterior with too many outputs to ask about all at once."""

    def columns(self, outputs: np.ndarray | slice) -> Posterior: ...

    def parts(self) -> Iterator[tuple[slice, Posterior]]: ...


@runtime_checkable
class QuickMarginals(Protocol):
    """A posterior whose means and variances cost much less than its covariances."""

    @property
    def marginal_cost(self) -> int: ...

    def marginals(self, X: np.ndarray, known: np.ndarray, noise: bool) -> LowRank: ...


def marginal_rows(posterior: Posterior) -> tuple[Callable[[np.ndarray, np.ndarray, bool], LowRank], int]:
    """The cheapest way to rows whose means and variances are right, and what it costs for each."""
    if isinstance(posterior, QuickMarginals):
        return posterior.marginals, posterior.marginal_cost
    return posterior.rows, posterior.row_cost


def chunks(count: int, cost_each: int) -> Iterator[slice]:
    size = max(CHUNK_VALUES // max(cost_each, 1), 1)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


@dataclass(frozen=True)
class Predictive:
    posterior: Posterior
    X: np.ndarray  # [N, D]
    known: np.ndarray  # [N]
    observed: np.ndarray | None  # [N, P], NaN where not
    noise: bool

    def _target(self, rows: slice) -> tuple[LowRank, Evidence | None]:
        target = self.posterior.rows(self.X[rows], self.known[rows], self.noise)
        if self.observed is None:
            return target, None
        source = target if self.noise else self.posterior.rows(self.X[rows], self.known[rows], True)
        return target, Evidence(source, ~np.isnan(self.observed[rows]), self.known[rows] < 0)

    def __iter__(self) -> Iterator[tuple[slice, LowRank]]:
        for rows in chunks(len(self.X), self.posterior.row_cost):
            target, evidence = self._target(rows)
            if evidence is not None and self.observed is not None:
                target = evidence.condition(target, self.observed[rows])
            yield rows, target

    def tiles(self) -> Iterator[tuple[slice, slice, LowRank]]:
        """By rows and by outputs. Means and variances are right, but covariances may be left out."""
        if self.observed is not None:
            yield from ((rows, slice(None), gaussian) for rows, gaussian in self)
            return
        posterior = self.posterior
        for outputs, part in posterior.parts() if isinstance(posterior, Divisible) else [(slice(None), posterior)]:
            at, cost = marginal_rows(part)
            yield from (
                (rows, outputs, at(self.X[rows], self.known[rows], self.noise)) for rows in chunks(len(self.X), cost)
            )

    def samples(self, count: int, seed: int) -> Iterator[tuple[slice, np.ndarray]]:
        """Batches [S, N, P]. Conditioning moves each draw by the regression on its own misses (Matheron's rule)."""
        draw = self.posterior.sampler(self.X, self.known, Streams(seed))
        target, evidence = (None, None) if self.observed is None else self._target(slice(None))
        for batch in chunks(count, max(len(self.X), 100) * self.posterior.row_cost):
            signal, noisy = draw(batch.stop - batch.start)
            values = noisy if self.noise else signal
            if target is not None and evidence is not None:
                values += evidence.shift(target, tensor(self.observed)[:, None] - noisy)
            yield batch, values.numpy().transpose(1, 0, 2)
