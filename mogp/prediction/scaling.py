"""Between the user's units and the standardised outputs that are modelled."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import digamma, polygamma

from mogp.data.checked_table import CheckedTable
from mogp.data.outliers import far_out
from mogp.linalg import ops
from mogp.linalg.low_rank import LowRank
from mogp.linalg.ops import Array
from mogp.posteriors.cell_sites import CellSites
from mogp.prediction.kinds import OutputKind, is_outside

_CONSTANT_SPREAD = 1e-9  # relative to its value: not zero, so that a constant output's densities stay finite
_FEW_CELLS = 10  # with fewer, a mostly missing output's spread leans on the other outputs'
_FEWEST_LENDERS = 10  # outputs, from which a prior on the spreads is estimated
_REWEIGHINGS = 12
_MIXED_UNITS = 4.0  # a variance of the outputs' log variances above which they say nothing of one another
_NOT_POSITIVE = "not positive", "It has no logarithm: take it out of log_outputs."


class ColumnMoments(NamedTuple):
    """Of the observed cells of each output, or of their logarithms."""

    counts: np.ndarray
    centre: np.ndarray
    squares: np.ndarray  # about the centre

    @classmethod
    def of(cls, Y: CheckedTable, logged: np.ndarray, robust: bool = False) -> Self:
        """If `robust`, gross outliers have no say."""
        if logged.any():
            Y.reject((Y.values <= 0) & logged, *_NOT_POSITIVE)
        unseen = np.isnan(Y.values) | far_out(Y.values) if robust else np.isnan(Y.values)
        values, counts = logs(Y.values, logged), np.full(unseen.shape[1], len(unseen))
        if unseen.any():
            values, counts = np.where(unseen, 0.0, values), counts - np.count_nonzero(unseen, 0)
        centre = values.sum(0) / np.maximum(counts, 1)
        deviations = values - centre
        np.copyto(deviations, 0.0, where=unseen)
        return cls(counts, centre, np.einsum("np,np->p", deviations, deviations))

    @classmethod
    def of_cells(cls, values: CheckedTable, tasks: np.ndarray, logged: np.ndarray) -> Self:
        """From one column without gaps, and the output that each of its rows belongs to."""
        values.reject((values.values <= 0) & logged[tasks, None], *_NOT_POSITIVE)
        cells, counts = logs(values.values[:, 0], logged[tasks]), np.bincount(tasks)
        centre = np.bincount(tasks, cells) / counts
        return cls(counts, centre, np.bincount(tasks, np.square(cells - centre[tasks])))

    def given_errors(self, Y: np.ndarray, errors: np.ndarray, logged: np.ndarray) -> "ColumnMoments":
        """With each cell weighted by 1 / (spread² + error²), so that one that is barely known sets no units."""
        seen, values, variances = ~np.isnan(Y), np.nan_to_num(logs(Y, logged)), _variances(Y, errors, logged)
        centre, spread = self.centre, self.squares / np.maximum(self.counts, 1)
        for _ in range(_REWEIGHINGS):
            weights = seen / (1 + variances / np.where(spread > 0, spread, np.inf))
            weights /= np.maximum(weights.sum(0), 1e-300)
            centre = ops.dot(weights, values, 0)
            # Errors beside a few exact cells would draw the spread down to nothing.
            floor = 0.1 * ops.dot(weights, variances, 0) * (spread > 0)
            spread = np.maximum(ops.dot(weights, np.square(values - centre), 0), floor)
        return ColumnMoments(self.counts, centre, spread * self.counts)

    def as_constants(self, outputs: list[int]) -> "ColumnMoments":
        """With these outputs taken for constants, which are not modelled."""
        is_kept = ~np.isin(np.arange(len(self.counts)), outputs)
        return ColumnMoments(np.where(is_kept, self.counts, _FEW_CELLS), self.centre * is_kept, self.squares * is_kept)

    def merged(self, other: "ColumnMoments") -> "ColumnMoments":
        """With those of other rows."""
        counts, step = self.counts + other.counts, other.centre - self.centre
        share = other.counts / np.maximum(counts, 1)
        squares = self.squares + other.squares + share * self.counts * step**2
        return ColumnMoments(counts, self.centre + share * step, squares)


@dataclass(frozen=True)
class Scaling:
    """Output i, or its logarithm where `logged`, is centre_i + scale_i z_i. So is the Gaussian value behind a kind.

    A constant output says nothing about the others and would wreck the pooled noise, so it is not modelled.
    """

    centre: np.ndarray  # [P]
    scale: np.ndarray  # [P]
    logged: np.ndarray  # [P]
    modelled: np.ndarray  # positions
    kinds: tuple[OutputKind, ...] = ()
    floors: np.ndarray | None = None  # [P], at which means, quantiles and draws are cut: zero, or -inf

    @classmethod
    def from_moments(
        cls, moments: ColumnMoments, num_rows: int, logged: np.ndarray, column: Callable[[Any], str]
    ) -> Self:
        """`column` names an output in messages."""
        counts, centre, squares = moments
        for position in np.flatnonzero(counts == 0):
            raise ValueError(
                f"{column(position)} is NaN in every row ({np.sum(counts == 0):,} of {len(counts):,} columns are "
                "empty), so nothing ties it to the other outputs. Drop it, or give it some values."
            )
        spread, size = np.sqrt(squares / counts), np.where(centre == 0, 1.0, np.abs(centre))
        is_flat = spread <= 1e-13 * np.abs(centre)
        # One value shows no spread, yet is no sign of a constant.
        is_constant = is_flat & (counts > 1)
        scale = np.where(is_constant, _CONSTANT_SPREAD * size, np.where(is_flat, size, spread))
        borrows = counts < min(_FEW_CELLS, 0.5 * num_rows)
        if borrows.any() and (borrowed := _borrowed_spreads(counts, np.where(is_flat, 0.0, squares))) is not None:
            scale, is_constant = np.where(borrows, borrowed, scale), is_constant & ~borrows
        return cls(centre, scale, logged, np.flatnonzero(~is_constant | is_constant.all()))

    @classmethod
    def identity(cls, count: int) -> Self:
        return cls(np.zeros(count), np.ones(count), np.zeros(count, bool), np.arange(count))

    @property
    def is_warped(self) -> bool:
        return bool(self.kinds or self.logged.any())

    @cached_property
    def has_kind(self) -> np.ndarray:
        """[P]"""
        return np.isin(np.arange(len(self.scale)), [position for kind in self.kinds for position in kind.positions])

    def places(self, positions: np.ndarray) -> np.ndarray:
        """Where some outputs are among the modelled ones; -1 if they are not."""
        places = np.searchsorted(self.modelled, positions).clip(max=len(self.modelled) - 1)
        return np.where(self.modelled[places] == positions, places, -1)

    def columns(self, positions: np.ndarray) -> "Scaling":
        chosen = self.centre[positions], self.scale[positions], self.logged[positions]
        kinds = tuple(part for kind in self.kinds if len((part := kind.among(positions)).positions))
        floors = None if self.floors is None else self.floors[positions]
        return Scaling(*chosen, np.flatnonzero(self.places(positions) >= 0), kinds, floors)

    def is_impossible(self, Y: np.ndarray) -> np.ndarray:
        """Where Y is what its output cannot be."""
        found = (Y <= 0) & self.logged
        for kind in self.kinds:
            found[:, kind.positions] = is_outside(kind.name, Y[:, kind.positions])
        return found

    def sites(self, Y: np.ndarray, errors: np.ndarray | None) -> tuple[np.ndarray, CellSites]:
        """Of all P outputs, standardised: the sites' means, and the sites."""
        values, bounds = self.standardise(Y), np.full((2, *Y.shape), np.nan) if self.kinds else None
        variances = np.zeros(Y.shape) if errors is None else _variances(Y, errors, self.logged) / self.scale**2
        for kind in self.kinds:
            k = kind.positions
            ends = (kind.bounds(Y[:, k]) - self.centre[k]) / self.scale[k]
            values[:, k], bounds[..., k] = ends[0], np.where(ends[0] < ends[1], ends, np.nan)  # type: ignore[index]
        return CellSites.of(values, variances, bounds)

    def encode_sites(self, Y: np.ndarray, errors: np.ndarray | None) -> tuple[np.ndarray, CellSites | None]:
        """Those of the modelled outputs. Plain cells need none."""
        if not self.kinds and (errors is None or not errors.any()):
            return self.encode(Y), None
        errors = None if errors is None else errors[:, self.modelled]
        return self.columns(self.modelled).sites(Y[:, self.modelled], errors)

    def standardise(self, Y: np.ndarray) -> np.ndarray:
        """All P outputs. A logged value at or below zero becomes -inf."""
        values = logs(Y, self.logged) - self.centre
        values /= self.scale
        return values

    def encode(self, Y: np.ndarray) -> np.ndarray:
        """The modelled outputs."""
        values = self.standardise(Y)
        return values if len(self.modelled) == len(self.scale) else values[:, self.modelled]

    def decode(self, values: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """From all P standardised outputs, along the last axis."""
        return self.unwarp(np.add(values * self.scale, self.centre, out=out))

    def unwarp(self, values: np.ndarray) -> np.ndarray:
        """The outputs at these values of their Gaussians, in place."""
        for kind in self.kinds:
            values[..., kind.positions] = kind.values(values[..., kind.positions])
        return np.exp(values, out=values, where=self.logged) if self.logged.any() else values

    def moments(self, mean: Array, variance: Array, noise: Array = None) -> tuple[Array, Array]:
        """The outputs' means and variances, from those of their Gaussians. `noise` is as for `OutputKind.moments`."""
        forms: list[tuple[np.ndarray, Callable]] = [(np.flatnonzero(self.logged), lognormal_moments)]
        for kind in self.kinds:
            omitted = None if noise is None else ops.gather(noise, kind.positions, -1)
            forms.append((kind.positions, partial(kind.moments, noise=omitted)))
        parts, sources, done = [(mean, variance)], np.arange(len(self.scale)), len(self.scale)
        for columns, convert in forms:
            parts.append(convert(ops.gather(mean, columns, -1), ops.gather(variance, columns, -1)))
            sources[columns], done = done + np.arange(len(columns)), done + len(columns)
        mean, variance = (ops.gather(ops.concat(blocks, -1), sources, -1) for blocks in zip(*parts, strict=True))
        return mean, variance

    def log_jacobian(self, Y: np.ndarray) -> np.ndarray:
        """log |dz/dy| in each cell, and zero in one that is censored."""
        result = -np.log(self.scale) - np.where(self.logged, logs(Y, self.logged), 0.0)
        for kind in self.kinds:
            k = kind.positions
            result[:, k] = np.where(np.less(*kind.bounds(Y[:, k])), 0.0, result[:, k] + kind.log_slope(Y[:, k]))
        return result

    def total_log_jacobian(self, Y: np.ndarray) -> float:
        """Its sum over the observed cells of the modelled outputs, which takes an evidence to the user's units."""
        if self.kinds:
            return float(np.where(np.isnan(Y), 0.0, self.log_jacobian(Y))[:, self.modelled].sum())
        log_sums = np.zeros(len(self.scale))
        log_sums[self.logged] = np.nansum(np.log(Y[:, self.logged]), 0)
        return self.summed_log_jacobian(len(Y) - np.isnan(Y).sum(0), log_sums)

    def summed_log_jacobian(self, counts: np.ndarray, log_sums: np.ndarray) -> float:
        """The same from each output's number of cells, and the sum of their logarithms if it is logged."""
        return -float((counts * np.log(self.scale) + np.where(self.logged, log_sums, 0.0))[self.modelled].sum())

    def widen(self, values: np.ndarray, fill: float = 0.0) -> np.ndarray:
        """From the modelled outputs to all P, along the last axis."""
        if len(self.modelled) == len(self.scale):
            return np.asarray(values)
        result = np.full((*values.shape[:-1], len(self.scale)), fill)
        result[..., self.modelled] = values
        return result

    def widen_rows(self, rows: LowRank) -> LowRank:
        if len(self.modelled) == len(self.scale):
            return rows
        return LowRank(self.widen(rows.mean), self.widen(rows.loadings), self.widen(rows.diagonal, 1.0))


def lognormal_moments(mean: Array, variance: Array) -> tuple[Array, Array]:
    """Of exp(z), for a Gaussian z with these."""
    level = np.e ** (mean + 0.5 * variance)
    return level, ops.expm1(variance) * level * level


def _borrowed_spreads(counts: np.ndarray, squares: np.ndarray) -> np.ndarray | None:
    """Each output's spread under a prior that they all give (Smyth 2004), if they are many and in like units.

    Two or three values can lie close together by chance, and every interval would be as narrow as they are.
    """
    lends = squares > 0
    if lends.sum() < _FEWEST_LENDERS:
        return None
    half = (counts[lends] - 1) / 2
    logs, sampling_variance = np.log(squares[lends] / 2) - digamma(half), polygamma(1, half)
    weights = 1 / (sampling_variance + 1)
    typical = np.average(logs, weights=weights)
    between = max(np.average((logs - typical) ** 2 - sampling_variance, weights=weights**2), 0.1)
    if between > _MIXED_UNITS:
        return None
    strength = 1 + 2 / between
    return np.sqrt((strength * np.exp(typical) + squares) / (strength + counts - 1))


def _variances(Y: np.ndarray, errors: np.ndarray, logged: np.ndarray) -> np.ndarray:
    """Of the outputs, or to first order of their logarithms. Zero in the gaps."""
    return np.nan_to_num(np.square(errors / np.where(logged | np.isnan(Y), Y, 1.0)))


def logs(Y: np.ndarray, logged: np.ndarray) -> np.ndarray:
    if not logged.any():
        return Y
    with np.errstate(divide="ignore"):
        return np.log(np.maximum(Y, 0.0), out=Y.copy(), where=logged)
