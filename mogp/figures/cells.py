"""A part of a table, small enough to draw or score, and how well a model predicts it."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from mogp.data.checked_table import CheckedTable, check_lengths
from mogp.data.sources import ArraySource, Source, loaded, opened
from mogp.figures.canvas import spaced
from mogp.posteriors.maps import MapPosterior
from mogp.posteriors.mixture import Mixture
from mogp.posteriors.series import SeriesPosterior
from mogp.posteriors.widened import Widened
from mogp.prediction.covariances import restricted
from mogp.prediction.fitted import FittedModel
from mogp.prediction.results import r_squared

MOST_OUTPUTS = 5000
LEVELS = np.array([0.2, 0.4, 0.6, 0.8, 0.9, 0.95, 0.99])
_MOST_CELLS, _MOST_MIXTURE_CELLS = 1_000_000, 10_000
HIDDEN_GROUPS = 5
_MOST_ROWS, _FEWEST_ROWS = 5000, 20


def typical_outputs(fitted: FittedModel, most: int) -> np.ndarray:
    """Evenly spread, and not constant."""
    return fitted.scaling.modelled[spaced(len(fitted.scaling.modelled), most)]


def read_columns(fitted: FittedModel, inputs: CheckedTable, Y: Any, positions: np.ndarray) -> np.ndarray:
    """[N, K] of the user's Y. Of a wide array or a file, no other column is read."""
    schema, source = fitted.schema, opened(Y)
    if type(source) in (np.ndarray, np.memmap) and source.ndim == 2 and source.dtype.kind == "f":
        source = ArraySource(source)
    if isinstance(source, Source) and source.shape[1] == schema.num_outputs > MOST_OUTPUTS:
        check_lengths(inputs, source.shape[0], "Y")
        if source.names in (None, schema.output_names):
            return source.columns(positions)
    return schema.outputs(loaded(source, inputs.index), "Y", inputs)[:, positions]


def _shares(hits: np.ndarray, seen: np.ndarray) -> np.ndarray:
    return np.where(seen, hits, 0).sum(0) / np.where(seen.any(0), seen.sum(0), np.nan)


def narrowed(fitted: FittedModel, positions: np.ndarray) -> tuple[FittedModel, np.ndarray]:
    """A model that answers with plain arrays of little more than these outputs, and where they are in it."""
    both, scaling, places = restricted(Widened(fitted.posterior, fitted.widenings), fitted.scaling, positions)
    schema = replace(fitted.schema, output_names=None, num_outputs=len(scaling.scale), is_vector=False, grid=None)
    return replace(fitted, schema=schema, scaling=scaling, **vars(both)), places


def _kept_inputs(fitted: FittedModel) -> np.ndarray:
    """All of a local model's, and a sample of any other's."""
    if isinstance(posterior := fitted.posterior, SeriesPosterior):
        return posterior.grid.origin + posterior.grid.step * np.arange(len(posterior.filled))[:, None]
    return np.asarray(posterior.sites) if isinstance(posterior, MapPosterior) else fitted.typical_inputs


class Subtable(NamedTuple):
    X: np.ndarray  # [N, D]
    Y: np.ndarray  # [N, K]
    positions: np.ndarray  # [K], of the outputs

    @classmethod
    def read(cls, fitted: FittedModel, X: Any, Y: Any, positions: np.ndarray) -> Self:
        """Without X, the training inputs that the model kept. Without Y, no observed cell."""
        if X is None and Y is not None:
            raise ValueError("Y was given without X. Give the inputs of its rows too.")
        if Y is None:
            points = _kept_inputs(fitted) if X is None else fitted.schema.inputs(loaded(X)).values
            return cls(points, np.broadcast_to(np.nan, (len(points), len(positions))), positions)
        inputs = fitted.schema.inputs(loaded(X))
        return cls(inputs.values, read_columns(fitted, inputs, Y, positions), positions)

    @property
    def has_values(self) -> bool:
        return not np.isnan(self.Y).all()

    def rows(self, chosen: Any) -> "Subtable":
        return Subtable(self.X[chosen], self.Y[chosen], self.positions)

    def some_rows(self, most: int) -> "Subtable":
        """Of those with a value. They are drawn at random, since even steps may fall in with a cycle."""
        rows = np.flatnonzero(~np.isnan(self.Y).all(1))
        return self.rows(np.sort(np.random.default_rng(0).permutation(rows)[:most]))


@dataclass(frozen=True)
class Scored:
    fitted: FittedModel
    cells: Subtable
    by_output: pd.DataFrame  # indexed by position
    coverage: np.ndarray  # of the central intervals at LEVELS
    tenths: np.ndarray  # the share of cells in each tenth of its predictive distribution

    @classmethod
    def of(cls, fitted: FittedModel, cells: Subtable) -> Self:
        budget = _MOST_MIXTURE_CELLS if isinstance(fitted.posterior, Mixture) else _MOST_CELLS
        cells = cells.some_rows(int(np.clip(budget // len(cells.positions), _FEWEST_ROWS, _MOST_ROWS)))
        Y, seen = cells.Y, ~np.isnan(cells.Y)
        if not seen.any():
            raise ValueError("Y has no value to compare with a prediction. Give X and Y with some observed cells.")
        narrow, places = narrowed(fitted, cells.positions)
        prediction = narrow.predict_distribution(fitted.schema.as_given(cells.X))
        ranks = np.full((len(Y), narrow.schema.num_outputs), np.nan)
        ranks[:, places] = Y
        ranks = prediction._results.ranks(ranks, np.random.default_rng(0))

        def below(probability: float) -> np.ndarray:
            by_value = np.asarray(prediction.quantile(probability))[:, places] > Y
            return np.where(np.isnan(ranks[:, places]), by_value, ranks[:, places] < probability)

        lower, upper = (np.array([below(0.5 + side * level / 2) for level in LEVELS]) for side in (-1, 1))
        inside, means = upper & ~lower, np.asarray(prediction.mean)[:, places]
        tenths = [0, *lower[3::-1].sum((1, 2)), below(0.5).sum(), *upper[:4].sum((1, 2)), seen.sum()]
        by_output = {
            "cells": seen.sum(0),
            "r2": r_squared(Y, means),
            "rmse": np.sqrt(_shares(np.square(Y - means), seen)),
            "mae": _shares(np.abs(Y - means), seen),
            "coverage": _shares(inside[LEVELS == 0.95][0], seen),
        }
        table = pd.DataFrame(by_output, cells.positions)[seen.any(0)]
        return cls(fitted, cells, table, inside.sum((1, 2)) / seen.sum(), np.diff(tenths) / seen.sum())

    @property
    def coverage_95(self) -> float:
        return float(self.coverage[LEVELS == 0.95][0])

    def r2_given_others(self) -> pd.Series:
        """When the row's other outputs are known. Of more than five outputs, every fifth is hidden at once."""
        (narrow, places), (X, Y, positions) = narrowed(self.fitted, self.cells.positions), self.cells
        known, means = np.full((len(X), narrow.schema.num_outputs), np.nan), np.empty_like(Y)
        known[:, places] = np.where(narrow.scaling.columns(places).is_impossible(Y), np.nan, Y)
        for first in range(min(len(places), HIDDEN_GROUPS)):
            hidden, observed = slice(first, None, HIDDEN_GROUPS), known.copy()
            observed[:, places[hidden]] = np.nan
            prediction = narrow.predict_distribution(narrow.schema.as_given(X), observed)
            means[:, hidden] = np.asarray(prediction.mean)[:, places[hidden]]
        return pd.Series(r_squared(Y, means), positions)[self.by_output.index]
