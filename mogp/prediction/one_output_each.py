"""A posterior asked about one output in each row, as tasks with inputs of their own are."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mogp.linalg.low_rank import LowRank
from mogp.posteriors.base import Marginals, Posterior, chunks
from mogp.posteriors.predictive import CellBlock, Predictive

_TASKS_AT_ONCE = 16
MOST_SAMPLED = 20_000_000


@dataclass(frozen=True)
class OneOutputEach:
    """A `Predictive` of one column, whose row n is centre_n + scale_n times output `outputs[n]` at X[n].

    The output -1 is one that is not modelled, and stands for a standard normal value.
    """

    posterior: Posterior
    X: np.ndarray  # [C, D]
    outputs: np.ndarray  # [C]
    centre: np.ndarray  # [C]
    scale: np.ndarray  # [C]
    noise: bool

    def _asked(self, rows: np.ndarray) -> tuple[Predictive, np.ndarray]:
        """The predictive at some rows, and the column of it that each is about."""
        posterior, columns = self.posterior, self.outputs[rows]
        distinct, places = np.unique(columns, return_inverse=True)
        if (narrow := posterior.columns(distinct)) is not None:
            posterior, columns = narrow, places
        return Predictive(posterior, self.X[rows], np.full(len(rows), -1), None, self.noise), columns

    def _marginals(self, with_variance: bool = True) -> Marginals:
        order = np.argsort(self.outputs, kind="stable")[np.count_nonzero(self.outputs < 0) :]
        firsts = np.unique(self.outputs[order], return_index=True)[1]
        moments = np.tile([[0.0], [1.0]], len(self.X))
        for rows in np.split(order, firsts[_TASKS_AT_ONCE::_TASKS_AT_ONCE]) if len(order) else ():
            predictive, columns = self._asked(rows)
            for tile in predictive.tiles():
                for result, found in zip(moments[: 1 + with_variance], tile.marginals(with_variance), strict=False):
                    result[rows[tile.rows]] = found[np.arange(len(found)), columns[tile.rows]]
        return Marginals((self.centre + self.scale * moments[0])[:, None], (self.scale**2 * moments[1])[:, None])

    def tiles(self) -> Iterator[CellBlock]:
        yield CellBlock(next(self.chunks()), slice(None), self._marginals)

    def chunks(self, least_cost: int = 0) -> Iterator[slice]:
        yield slice(0, len(self.X))

    def at(self, rows: slice) -> LowRank:
        """`rows` is the one chunk."""
        return LowRank.uncorrelated(*self._marginals())

    def samples(self, count: int, seed: int) -> Iterator[tuple[slice, np.ndarray]]:
        rows = np.flatnonzero(self.outputs >= 0)
        if not len(rows):
            yield from ((batch, self.centre[None, :, None]) for batch in chunks(count, 1))
            return
        if len(rows) * (num_tasks := len(np.unique(self.outputs[rows]))) > MOST_SAMPLED:
            raise ValueError(
                f"Joint samples cost rows times tasks, {len(rows):,} by {num_tasks:,} here, and the limit is "
                f"{MOST_SAMPLED:,}. Predict fewer tasks at a time."
            )
        predictive, columns = self._asked(rows)
        for batch, values in predictive.samples(count, seed):
            drawn = np.zeros((len(values), len(self.X)))
            drawn[:, rows] = values[:, np.arange(len(rows)), columns]
            yield batch, (self.centre + self.scale * drawn)[..., None]
