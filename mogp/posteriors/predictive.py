"""A posterior at given inputs, conditioned on the outputs seen there, worked through in chunks of rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple, Protocol

import numpy as np

from mogp.kernels.protocol import Kernel
from mogp.linalg.low_rank import Evidence, LowRank
from mogp.linalg.ops import Array
from mogp.linalg.threads import for_each
from mogp.posteriors.cells import Cells
from mogp.posteriors.draws import Streams

CHUNK_VALUES = 2_000_000  # per temporary array; larger ones cost more in page faults than in arithmetic
PASSES = 16  # times smaller is a chunk that is gone over again and again, to stay in the cache
_KEPT_CHUNKS = 8  # whose evidence serves every batch of samples; more would be worked out again for each

Sampler = Callable[[int], tuple[Array, Array]]  # S draws [N, S, P] of the signal, and the noisy outputs that go with it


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

    def sampler(self, X: np.ndarray, known: np.ndarray, streams: Streams) -> Sampler: ...


class Divisible:
    """A posterior with too many outputs to ask about all at once."""

    def columns(self, outputs: np.ndarray | slice) -> Posterior:
        raise NotImplementedError

    def parts(self) -> Iterator[tuple[slice, Posterior]]:
        raise NotImplementedError


def of_outputs(posterior: object, outputs: np.ndarray) -> Posterior | None:
    """The posterior of some outputs alone, if it has `columns` to give it."""
    return posterior.columns(outputs) if hasattr(posterior, "columns") else None


def write_marginals(posterior: Posterior, X: np.ndarray, known: np.ndarray, noise: bool, out: Cells) -> None:
    """By the posterior's own method, if it has a quicker way than `rows`."""
    if hasattr(posterior, "write_marginals"):
        posterior.write_marginals(X, known, noise, out)
    else:
        out.put_rows(posterior.rows(X, known, noise))


def marginal_cost(posterior: Posterior) -> int:
    """As `row_cost`, for `write_marginals`."""
    return posterior.marginal_cost if hasattr(posterior, "marginal_cost") else posterior.row_cost


class Tile(NamedTuple):
    """Some cells, and what writes their moments."""

    rows: slice
    outputs: slice
    write: Callable[[Cells], None]


def chunks(count: int, cost_each: int) -> Iterator[slice]:
    size = max(CHUNK_VALUES // max(cost_each, 1), 1)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def sample_batches(count: int, posterior: Posterior, num_rows: int) -> Iterator[slice]:
    """A draw holds a value for each cell, and coefficients that take about as much as a hundred rows."""
    return chunks(count, max(num_rows * len(posterior.noise), 100 * posterior.row_cost))


@dataclass(frozen=True)
class Predictive:
    posterior: Posterior
    X: np.ndarray  # [N, D]
    known: np.ndarray  # [N]
    observed: np.ndarray | None  # [N, P], NaN where not
    noise: bool

    def _target(self, rows: slice | np.ndarray, observed: np.ndarray) -> tuple[LowRank, Evidence]:
        target = self.posterior.rows(self.X[rows], self.known[rows], self.noise)
        source = target if self.noise else self.posterior.rows(self.X[rows], self.known[rows], True)
        return target, Evidence(source, ~np.isnan(observed[rows]), self.known[rows] < 0)

    def chunks(self, least_cost: int = 0) -> Iterator[slice]:
        return chunks(len(self.X), max(self.posterior.row_cost, least_cost))

    def at(self, rows: slice | np.ndarray) -> LowRank:
        if self.observed is None:
            return self.posterior.rows(self.X[rows], self.known[rows], self.noise).on_host()
        target, evidence = self._target(rows, self.observed)
        return evidence.condition(target, self.observed[rows])

    def __iter__(self) -> Iterator[tuple[slice, LowRank]]:
        return ((rows, self.at(rows)) for rows in self.chunks())

    def _write_conditioned(self, rows: slice, out: Cells) -> None:
        """Rows that were seen in full need no prediction, and are left to the caller."""
        assert self.observed is not None
        is_open = np.isnan(self.observed[rows]).any(1) | (not self.noise)
        if is_open.all():
            out.put_rows(self.at(rows))
            return
        mean, variance = np.zeros((2, *out.mean.shape))
        if is_open.any():
            gaussian = self.at(np.r_[rows][is_open])
            mean[is_open], variance[is_open] = gaussian.mean, gaussian.variance()
        out.put(mean, variance)

    def tiles(self) -> Iterator[Tile]:
        if self.observed is not None:
            yield from (Tile(rows, slice(None), partial(self._write_conditioned, rows)) for rows in self.chunks())
            return
        posterior = self.posterior
        for outputs, part in posterior.parts() if isinstance(posterior, Divisible) else [(slice(None), posterior)]:
            for rows in chunks(len(self.X), marginal_cost(part)):
                yield Tile(rows, outputs, partial(write_marginals, part, self.X[rows], self.known[rows], self.noise))

    def samples(self, count: int, seed: int) -> Iterator[tuple[slice, np.ndarray]]:
        """Batches [S, N, P]. Conditioning moves each draw by the regression on its own misses (Matheron's rule)."""
        draw, observed = self.posterior.sampler(self.X, self.known, Streams(seed)), self.observed

        @lru_cache(_KEPT_CHUNKS)
        def target_of(start: int, stop: int) -> tuple[LowRank, Evidence]:
            assert observed is not None
            return self._target(slice(start, stop), observed)

        def shift(values: np.ndarray, misses: np.ndarray, rows: slice) -> None:
            target, evidence = target_of(rows.start, rows.stop)
            values[rows] += evidence.shift(target, misses[rows])

        for batch in sample_batches(count, self.posterior, len(self.X)):
            signal, noisy = map(np.asarray, draw(batch.stop - batch.start))
            values = noisy if self.noise else signal
            if observed is not None:
                values = values.copy()
                work = partial(shift, values, observed[:, None] - noisy)
                for_each(work, self.chunks(), threaded=not isinstance(self.posterior, Divisible))
            yield batch, values.swapaxes(0, 1)
