"""Between the user's units and the standardised outputs that are modelled."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import tensorflow as tf

from mogp.algebra.low_rank import LowRank
from mogp.checked_table import Table
from mogp.inference.outliers import far_out

_CONSTANT_SPREAD = 1e-9  # relative to its value: not zero, so that a constant output's densities stay finite


@dataclass(frozen=True)
class Scaling:
    """Output i, or its logarithm where `logged`, is centre_i + scale_i z_i.

    A constant output says nothing about the others and would wreck the pooled noise, so it is not modelled.
    """

    centre: np.ndarray  # [P]
    scale: np.ndarray  # [P]
    logged: np.ndarray  # [P]
    modelled: np.ndarray  # positions

    @classmethod
    def of(cls, Y: Table, logged: np.ndarray, robust: bool = False) -> Self:
        """If `robust`, gross outliers have no say in the centre and scale."""
        seen = ~np.isnan(Y.values)
        counts = seen.sum(0)
        for position in np.flatnonzero(counts == 0):
            raise ValueError(
                f"{Y.column(position)} is NaN in all {len(seen):,} rows ({np.sum(counts == 0):,} of {len(counts):,} "
                "columns are empty), so nothing ties it to the other outputs. Drop it, or give it some values."
            )
        if logged.any():
            Y.reject((Y.values <= 0) & logged, "not positive", "It has no logarithm: take it out of log_outputs.")
        if robust:
            seen &= ~far_out(Y.values)
            counts = seen.sum(0)
        values, where = _logs(Y.values, logged), True if seen.all() else seen
        centre = values.mean(0, where=where)
        deviations = values - centre if where is True else np.where(seen, values - centre, 0.0)
        spread = np.sqrt(np.einsum("np,np->p", deviations, deviations) / counts)
        size = np.where(centre == 0, 1.0, np.abs(centre))
        is_flat = spread <= 1e-13 * np.abs(centre)
        # One value shows no spread, yet is no sign of a constant.
        is_constant = is_flat & (counts > 1)
        scale = np.where(is_constant, _CONSTANT_SPREAD * size, np.where(is_flat, size, spread))
        return cls(centre, scale, logged, np.flatnonzero(~is_constant | is_constant.all()))

    def standardise(self, Y: np.ndarray) -> np.ndarray:
        """All P outputs. A logged value at or below zero becomes -inf."""
        values = _logs(Y, self.logged) - self.centre
        values /= self.scale
        return values

    def encode(self, Y: np.ndarray) -> np.ndarray:
        """The modelled outputs."""
        values = self.standardise(Y)
        return values if len(self.modelled) == len(self.scale) else values[:, self.modelled]

    def decode(self, values: np.ndarray) -> np.ndarray:
        """From all P standardised outputs, along the last axis."""
        return self.unlog(values * self.scale + self.centre)

    def unlog(self, values: np.ndarray) -> np.ndarray:
        """Exponentiate the logged outputs, in place."""
        return np.exp(values, out=values, where=self.logged) if self.logged.any() else values

    def log_jacobian(self, Y: np.ndarray) -> np.ndarray:
        """log |dz/dy| in each cell."""
        return -np.log(self.scale) - np.where(self.logged, _logs(Y, self.logged), 0.0)

    def total_log_jacobian(self, Y: np.ndarray) -> float:
        """Its sum over the observed cells of the modelled outputs, which takes an evidence to the user's units."""
        counts = len(Y) - np.isnan(Y).sum(0)
        logs = np.log(Y[:, np.intersect1d(np.flatnonzero(self.logged), self.modelled)])
        return -float(counts[self.modelled] @ np.log(self.scale[self.modelled]) + np.nansum(logs))

    def widen(self, values: tf.Tensor, fill: float = 0.0) -> tf.Tensor:
        """From the modelled outputs to all P, along the last axis."""
        if len(self.modelled) == len(self.scale):
            return values
        sources = np.zeros(len(self.scale), int)
        sources[self.modelled] = np.arange(len(self.modelled))
        return tf.where(np.isin(np.arange(len(self.scale)), self.modelled), tf.gather(values, sources, axis=-1), fill)

    def widen_rows(self, rows: LowRank) -> LowRank:
        return LowRank(self.widen(rows.mean), self.widen(rows.loadings), self.widen(rows.diagonal, 1.0))


def _logs(Y: np.ndarray, logged: np.ndarray) -> np.ndarray:
    if not logged.any():
        return Y
    with np.errstate(divide="ignore"):
        return np.log(np.maximum(Y, 0.0), out=Y.copy(), where=logged)
