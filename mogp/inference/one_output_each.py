"""A posterior asked about one output in each row, as tasks with inputs of their own are."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from mogp.algebra.linalg import tensor
from mogp.algebra.low_rank import LowRank
from mogp.inference.predictive import Divisible, Posterior, Predictive, chunks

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
        if isinstance(posterior, Divisible):
            distinct, columns = np.unique(columns, return_inverse=True)
            posterior = posterior.columns(distinct)
        return Predictive(posterior, self.X[rows], np.full(len(rows), -1), None, self.noise), columns

    def tiles(self) -> Iterator[tuple[slice, slice, LowRank]]:
        order = np.argsort(self.outputs, kind="stable")[np.count_nonzero(self.outputs < 0) :]
        firsts = np.unique(self.outputs[order], return_index=True)[1]
        mean, variance = np.zeros(len(self.X)), np.ones(len(self.X))
        for rows in np.split(order, firsts[_TASKS_AT_ONCE::_TASKS_AT_ONCE]) if len(order) else ():
            predictive, columns = self._asked(rows)
            for own, _, gaussian in predictive.tiles():
                for result, values in ((mean, gaussian.mean), (variance, gaussian.variance())):
                    result[rows[own]] = tf.gather(values, columns[own], batch_dims=1)
        moments = self.centre + self.scale * mean, self.scale**2 * variance
        yield slice(None), slice(None), LowRank.uncorrelated(*(tensor(part[:, None]) for part in moments))

    def __iter__(self) -> Iterator[tuple[slice, LowRank]]:
        return ((rows, gaussian) for rows, _, gaussian in self.tiles())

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
