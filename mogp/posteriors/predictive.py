"""A posterior at given inputs, conditioned on the outputs seen there, worked through in chunks of rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from mogp.linalg.low_rank import Evidence, LowRank
from mogp.linalg.threads import for_each
from mogp.posteriors.base import Marginals, Posterior, chunks
from mogp.posteriors.cell_sites import CellSites
from mogp.posteriors.draws import Streams

_KEPT_CHUNKS = 8  # whose evidence serves every batch of samples; more would be worked out again for each


class CellBlock(NamedTuple):
    """Some cells, and what gives their marginals, with or without the variances."""

    rows: slice
    outputs: slice
    marginals: Callable[[bool], Marginals]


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
    are_held: np.ndarray | None = None  # [N]: other rows whose observed cells the posterior has used already
    sites: CellSites | None = None  # of the observed cells, which are then their means

    def _rows(self, rows: slice | np.ndarray, noise: bool) -> LowRank:
        return self.posterior.rows(self.posterior.query(self.X[rows]), self.known[rows], noise).together()

    def _target(self, rows: slice | np.ndarray, observed: np.ndarray) -> tuple[LowRank, Evidence]:
        target = self._rows(rows, self.noise)
        source = target if self.noise else self._rows(rows, True)
        source = self.sites.at(rows).added_to(source) if self.sites else source
        are_new = self.known[rows] < 0 if self.are_held is None else (self.known[rows] < 0) & ~self.are_held[rows]
        return target, Evidence(source, ~np.isnan(observed[rows]), are_new)

    def chunks(self, least_cost: int = 0) -> Iterator[slice]:
        return chunks(len(self.X), max(self.posterior.row_cost, least_cost))

    def at(self, rows: slice | np.ndarray) -> LowRank:
        """On the device, if the posterior works there."""
        if self.observed is None:
            return self._rows(rows, self.noise)
        target, evidence = self._target(rows, self.observed)
        return evidence.condition(target, self.observed[rows])

    def __iter__(self) -> Iterator[tuple[slice, LowRank]]:
        return ((rows, self.at(rows).on_host()) for rows in self.chunks())

    def _conditioned(self, rows: slice, with_variance: bool) -> Marginals:
        """Rows that were seen in full need no prediction, and are left to the caller."""
        assert self.observed is not None
        is_open = np.isnan(self.observed[rows]).any(1) | (not self.noise)
        is_known = (self.known[rows] >= 0) & self.noise  # and so conditioned on already
        is_open &= ~is_known
        if is_open.all():
            gaussian = self.at(rows)
            return Marginals(np.asarray(gaussian.mean), np.asarray(gaussian.variance()) if with_variance else None)
        mean, variance = np.zeros((2, *self.observed[rows].shape))
        if is_open.any():
            gaussian = self.at(np.r_[rows][is_open])
            mean[is_open], variance[is_open] = gaussian.mean, gaussian.variance()
        if is_known.any():
            held = np.r_[rows][is_known]
            mean[is_known], variance[is_known] = self.posterior.remembered(self.X[held], self.known[held])
        return Marginals(mean, variance)

    def tiles(self) -> Iterator[CellBlock]:
        if self.observed is not None:
            yield from (CellBlock(rows, slice(None), partial(self._conditioned, rows)) for rows in self.chunks())
            return
        for outputs, part in self.posterior.column_blocks():
            for rows in chunks(len(self.X), part.marginal_cost):
                yield CellBlock(rows, outputs, partial(part.placed_marginals, self.X[rows], self.noise))

    def samples(self, count: int, seed: int) -> Iterator[tuple[slice, np.ndarray]]:
        """Batches [S, N, P]. Conditioning moves each draw by the regression on its own misses (Matheron's rule)."""
        streams, observed = Streams(seed), self.observed
        draw = self.posterior.sampler(self.X, self.known, streams)

        @lru_cache(_KEPT_CHUNKS)
        def target_of(start: int, stop: int) -> tuple[LowRank, Evidence]:
            assert observed is not None
            return self._target(slice(start, stop), observed)

        def shift(values: np.ndarray, misses: np.ndarray, rows: slice) -> None:
            target, evidence = target_of(rows.start, rows.stop)
            values[rows] += np.asarray(evidence.shift(target, misses[rows]))

        for batch in sample_batches(count, self.posterior, len(self.X)):
            signal, noisy = map(np.asarray, draw(batch.stop - batch.start))
            values = noisy if self.noise else signal
            if observed is not None:
                values = values.copy()
                if self.sites:
                    z = streams.normal("sites", batch.stop - batch.start, *observed.shape)
                    noisy = noisy + (z * np.sqrt(self.sites.variances)).swapaxes(0, 1)
                work = partial(shift, values, observed[:, None] - noisy)
                for_each(work, self.chunks(), threaded=not self.posterior.is_compact)
            yield batch, values.swapaxes(0, 1)
