"""Training cells set aside to choose a model by, picked to resemble the job that the table suggests."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mogp.inference.plan import GAPS_THAT_MATTER, MOSTLY_EMPTY, is_scarce
from mogp.inference.shared.observations import Observations
from mogp.inference.shared.references import plain_predictions
from mogp.kernels.viewed import outwards
from mogp.posteriors.averaged import means_at
from mogp.posteriors.base import Posterior
from mogp.posteriors.cell_sites import CellSites
from mogp.posteriors.predictive import Predictive

_FOLDS = 5
_FEWEST_HELD_OUT_ROWS = 18  # short tables are held out in several folds to reach this many
_FEWEST_RUNS, _SHORTEST_RUN = 8, 5
_REPLICATED, _SCATTERED, _FEWEST_POINTS = 2 / 3, 0.8, 10  # points per row; and an input's values per point
_OUTPUT_SETS = 4  # each set hidden adds a pattern of gaps, and with it a factorisation


class Losses(NamedTuple):
    """Sums over each of U roughly independent units of held-out cells."""

    cells: np.ndarray
    squares: np.ndarray  # of the errors
    standardised: np.ndarray  # of the squared errors over the predicted variances
    log_density: np.ndarray  # joint within rows

    @classmethod
    def pooled(cls, folds: Iterable["Losses"]) -> "Losses":
        return cls(*map(np.concatenate, zip(*folds, strict=True)))


@dataclass(frozen=True)
class HeldOutCells:
    X: np.ndarray
    Y: np.ndarray
    hidden: np.ndarray  # [N, P]
    units: np.ndarray  # [N]; neighbouring rows of one block share a unit
    keeps_empty_rows: bool  # so that a fit can be resumed on the whole table
    sites: CellSites | None

    @cached_property
    def _kept(self) -> np.ndarray:
        return (~(self.hidden | np.isnan(self.Y))).any(1) | self.keeps_empty_rows

    @cached_property
    def table(self) -> tuple[np.ndarray, np.ndarray]:
        """What is left to fit."""
        return self.X[self._kept], np.where(self.hidden, np.nan, self.Y)[self._kept]

    @cached_property
    def data(self) -> Observations:
        return Observations.group(*self.table, sites=self.sites and self.sites.at(self._kept))

    @cached_property
    def _query(self) -> tuple[np.ndarray, np.ndarray]:
        """The inputs of the rows with held-out cells, and their numbers among the rows that a fit remembers."""
        known, has_gaps, rows = np.full(len(self.X), -1), ~self.data.patterns.all(0), self.hidden.any(1)
        known[np.flatnonzero(self._kept)[has_gaps]] = np.arange(has_gaps.sum())
        return self.X[rows], known[rows]

    def errors(self, posterior: Posterior) -> np.ndarray:
        """In those rows, and zero in their other cells."""
        rows = self.hidden.any(1)
        return np.where(self.hidden[rows], self.Y[rows] - means_at(posterior, *self._query, True), 0.0)

    def _weights(self, rows: np.ndarray) -> np.ndarray | float:
        """Of squared errors, so that the vaguest sites do not decide."""
        return 1 / (1 + self.sites.variances[rows]) if self.sites else 1.0

    def plain_squares(self) -> dict[str, float]:
        """The sum of each plain predictor's squared errors."""
        rows = self.hidden.any(1)
        found = plain_predictions(self.X, np.where(self.hidden, np.nan, self.Y), self.X[rows])
        squares = {name: np.square(mean - self.Y[rows]) * self._weights(rows) for name, mean in found.items()}
        return {name: cells[self.hidden[rows]].sum() for name, cells in squares.items()}

    def losses(self, posterior: Posterior, optimism: np.ndarray | float = 1.0) -> Losses:
        """Densities get half the correction, in logs, that the variances need: the final model is calibrated too.

        Errors are multiplied by `optimism` [P].
        """
        rows, parts = self.hidden.any(1), list(Predictive(posterior, *self._query, None, True))
        mean = np.concatenate([gaussian.mean for _, gaussian in parts])
        truth = mean + optimism * (np.where(self.hidden, self.Y, np.nan)[rows] - mean)
        if self.sites:
            parts = [(chunk, self.sites.at(rows).at(chunk).added_to(gaussian)) for chunk, gaussian in parts]
        squares = np.square(truth - mean)
        standardised = squares / np.concatenate([gaussian.variance() for _, gaussian in parts])
        factor = max(float(np.nanmean(standardised)), 1e-3) ** 0.5
        densities = [gaussian.widened(factor).log_density(truth[chunk]) for chunk, gaussian in parts]
        squares = squares * self._weights(rows)
        per_row = self.hidden[rows].sum(1), np.nansum(squares, 1), np.nansum(standardised, 1), np.concatenate(densities)
        units = np.unique(self.units[rows], return_inverse=True)[1]
        return Losses(*(np.bincount(units, values) for values in per_row))


@dataclass(frozen=True)
class Holdout:
    folds: list[HeldOutCells]
    fills_gaps: bool  # or else predicts new rows
    run_length: int = 1  # of the held-out cells

    @property
    def description(self) -> str:
        return (
            "rows"
            if not self.fills_gaps
            else f"runs of {self.run_length} cells"
            if self.run_length > 1
            else "scattered cells"
        )

    @property
    def has_few_runs(self) -> bool:
        """Too few of each output to weigh the models for it alone: any of them may be lucky once."""
        return self.run_length > 1 and len(self.folds) * len(self.folds[0].X) < _FEWEST_RUNS * _FOLDS * self.run_length

    @cached_property
    def scarce(self) -> np.ndarray:
        """[P]: the outputs with far fewer values than others, and too few for held-out ones to judge anything by."""
        counts = (~np.isnan(self.folds[0].Y)).sum(0)
        return is_scarce(counts)

    def beside_a_reference(self, losses: Losses) -> str:
        """A note that sets a model's error on these folds beside the best plain predictor's."""
        squares: Counter[str] = Counter()
        for fold in self.folds:
            squares.update(fold.plain_squares())
        (name, least), cells = squares.most_common()[-1], losses.cells.sum()
        return (
            f"Held-out squared error, as a share of variance: {losses.squares.sum() / cells:.3g}; "
            f"{name} has {least / cells:.3g}."
        )


def _long_gap(gaps: np.ndarray) -> int:
    """The length of the longer runs of gaps, which are the hard ones: the 90th percentile over missing cells."""
    edges = np.flatnonzero(np.diff(np.pad(gaps.T, [(0, 0), (1, 1)]).ravel()))
    lengths = edges[1::2] - edges[::2]
    return int(np.percentile(np.repeat(lengths, lengths), 90))


def _block_folds(shape: tuple[int, ...], length: int, rng: np.random.Generator) -> np.ndarray:
    """The fold of each cell. Rows are cut into blocks, in each of which a fold has one set of outputs at most."""
    sets, blocks = rng.permutation(shape[1]) % _OUTPUT_SETS, np.arange(shape[0]) // length
    return (rng.permutation(blocks[-1] + 1)[blocks, None] + sets) % _FOLDS


def _distinct_rows(X: np.ndarray, Y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first copy of each row, in the table's order, and which of those each row is a copy of [N]."""
    cells = np.hstack([X, np.nan_to_num(Y, nan=np.inf)])
    _, first, copies = np.unique(cells, axis=0, return_index=True, return_inverse=True)
    return np.unique(first[copies], return_inverse=True)


def has_replicates(X: np.ndarray, Y: np.ndarray) -> bool:
    """Whether noisy runs were repeated at scattered points. New rows lie elsewhere, as those of a grid may not."""
    points = np.unique(X, axis=0)
    if not _FEWEST_POINTS <= len(points) <= _REPLICATED * len(X) or np.isnan(Y).mean() >= GAPS_THAT_MATTER:
        return False
    is_scattered = sum(len(np.unique(column)) > _SCATTERED * len(points) for column in points.T) > 1
    return is_scattered and len(points) <= _REPLICATED * len(_distinct_rows(X, Y)[0])


def hold_out(
    X: np.ndarray, Y: np.ndarray, rng: np.random.Generator, keeps_empty_rows: bool, sites: CellSites | None = None
) -> Holdout:
    """Whole rows from a complete table. From one with gaps, runs of cells as long as its own gaps.

    Runs are taken along the input if there is only one, and otherwise along the table.
    Copies and replicates are held out together: one left behind would give the answer away, and shrink every interval.
    """
    distinct, copies = _distinct_rows(X, Y[:, :0] if has_replicates(X, Y) else Y)
    inputs, seen, N = X[distinct], ~np.isnan(Y[distinct]), len(distinct)
    fills_gaps, length = bool(1 - seen.mean() >= GAPS_THAT_MATTER), 1
    if fills_gaps:
        order = np.argsort(inputs[:, 0], kind="stable") if X.shape[1] == 1 else np.arange(N)
        position, length = np.argsort(order), min(_long_gap(~seen[order]), max(N // _FOLDS, 1))
        # Where outputs have inputs of their own, the empty cells are no gaps that anyone wants filled.
        length = 1 if seen.mean() < MOSTLY_EMPTY else length
        if X.shape[1] > 1 and length < _SHORTEST_RUN:  # no sign that the table's order means anything
            position, length = np.argsort(outwards(inputs)), 1
        ranks = np.argsort(np.argsort(np.nansum(np.abs(Y) ** 3, 0), kind="stable"))  # nor does that of its columns
        labels, units = _block_folds(seen.shape, length, rng)[position][:, ranks], position // max(length // 4, 1)
    else:
        # Rows at the edge of the inputs come last: holding them out would test extrapolation.
        edges = np.isin(units := np.arange(N), [inputs.argmin(0), inputs.argmax(0)])
        labels = np.argsort(np.argsort(rng.random(N)[np.argsort(outwards(inputs))] + edges))[:, None] * _FOLDS // N
    masks = [(labels == fold) & seen for fold in range(min(-(-_FEWEST_HELD_OUT_ROWS * _FOLDS // N), _FOLDS))]
    masks = [mask & (2 * mask.sum(0) <= seen.sum(0)) for mask in masks]  # every output keeps half of its cells
    hidden = (mask[copies] & ~np.isnan(Y) for mask in masks if mask.any())
    folds = [HeldOutCells(X, Y, cells, units[copies], keeps_empty_rows, sites) for cells in hidden]
    return Holdout(folds, fills_gaps, length)
