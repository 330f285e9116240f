"""The rows on which a report judges a fit, how far they can be trusted for that, and what it says about them."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from mogp.data.checked_table import read_outputs
from mogp.data.folds import make_folds
from mogp.data.sources import loaded
from mogp.figures import canvas, fits
from mogp.figures.canvas import MOST_BARS, spaced
from mogp.figures.cells import HIDDEN_GROUPS, MOST_OUTPUTS, Scored, Subtable, typical_outputs
from mogp.inference.shared.references import plain_predictions
from mogp.models import Estimator
from mogp.plot import checks
from mogp.posteriors.inspection import num_nodes
from mogp.prediction.fitted import fingerprint
from mogp.prediction.placed import PlacedModel
from mogp.prediction.results import r_squared
from mogp.report.page import Grid, Picture, Section, Text, Tile, number
from mogp.support.wording import counted

_NUM_FOLDS = 5
_REFERENCE_OUTPUTS = 50
_HELD_OUT = {"random": "a random fifth", "blocked": "one compact fifth", "time": "the last sixth"}
_FAMILIAR = 0.1  # of the rows, or of the training inputs that the model kept
_FLATTERING = (
    "The scores are of rows whose inputs the model was fitted on. Unless their values are new measurements, that "
    "flatters it. For honest scores, give held-out rows or have some held out."
)
_COLUMNS = {
    "cells": ("Cells", ","),
    "r2": ("R²", ".3f"),
    "rmse": ("RMSE", "#.3g"),
    "mae": ("MAE", "#.3g"),
    "coverage": ("In 95% interval", ".1%"),
    "given_others": ("R² given the others", ".3f"),
}
_ENDS = 5
_TOLERATED = 0.03  # of coverage, beyond two standard errors


class Validation(NamedTuple):
    scored: Scored
    rows: str  # what to call them
    method: str
    training: Subtable | None = None  # some of the outputs, in the rows that the model was fitted on, if they are known


def _few(scored: Scored) -> np.ndarray:
    """The outputs that plain predictors are tried on."""
    return scored.by_output.index.to_numpy()[spaced(len(scored.by_output), _REFERENCE_OUTPUTS)]


def _refitted(model: Estimator, X: Any, Y: Any, scheme: str) -> Validation:
    schema = model._fitted.schema
    inputs = schema.inputs(loaded(X))
    values = schema.outputs(loaded(Y, inputs.index), "Y", inputs)
    train, test = make_folds(scheme, inputs, read_outputs(values, "Y", inputs), _NUM_FOLDS, None, model.seed)[-1]
    # An output with no value left could not be fitted, so its rows stay in.
    needed = ~np.isnan(values[test][:, np.isnan(values[train]).all(0)]).all(1)
    train, test = np.sort(np.append(train, test[needed])), test[~needed]
    if np.isnan(values[test]).all():
        raise ValueError(f"No value can be held out in {scheme} folds. Use other folds, or none.")
    X = pd.DataFrame(schema.as_given(inputs.values[train]))
    X = X.set_axis(schema.given_names, axis=1) if schema.given_names else X
    with warnings.catch_warnings(action="ignore"):  # the user's own fit has said the same
        Y = pd.DataFrame(values[train], columns=schema.output_names, copy=False)
        more = {"output_inputs": model._fitted.places} if isinstance(model._fitted, PlacedModel) else {}
        fitted = clone(model).fit(X, Y, **more)._fitted
    positions = typical_outputs(fitted, MOST_OUTPUTS)
    method = (
        f"{_HELD_OUT[scheme].capitalize()} of the rows was held out from a second fit with the same settings, which "
        "then predicted them from their inputs alone."
    )
    scored = Scored.of(fitted, Subtable(inputs.values[test], values[test][:, positions], positions))
    few = _few(scored)
    return Validation(scored, "held-out", method, Subtable(inputs.values[train], values[np.ix_(train, few)], few))


def _as_given(model: Estimator, X: Any, Y: Any) -> Validation:
    fitted = model._fitted
    cells = Subtable.read(fitted, X, Y, typical_outputs(fitted, MOST_OUTPUTS))
    rows, kept = (fingerprint(points, points[:, :0]) for points in (cells.X, fitted.typical_inputs))
    is_familiar = max(np.isin(rows, kept).mean(), np.isin(kept, rows).mean()) > _FAMILIAR
    method = "Each row was predicted from its inputs alone."
    return Validation(Scored.of(fitted, cells), "training" if is_familiar else "held-out", method)


def trial_of(model: Estimator, X: Any, Y: Any, validation: Any) -> Validation | None:
    """None if there is nothing to score."""
    if isinstance(validation, tuple | list) and len(validation) == 2:
        trial = _as_given(model, *validation)
        if Y is None or trial.rows != "held-out":
            return trial
        return trial._replace(training=Subtable.read(model._fitted, X, Y, _few(trial.scored)))
    if validation is None:
        return None if Y is None else _as_given(model, X, Y)
    if not isinstance(validation, str) or validation not in _HELD_OUT:
        raise ValueError(f"validation must be a pair (X_held_out, Y_held_out), or one of {', '.join(_HELD_OUT)}.")
    if X is None or Y is None:
        raise ValueError(f"validation={validation!r} holds out rows of the training table. Give X and Y too.")
    return _refitted(model, X, Y, validation)


def _grid(scored: Scored, table: pd.DataFrame, caption: str = "", fold: str = "") -> Grid:
    names = [name for name in _COLUMNS if name in table]
    columns = [[number(value, _COLUMNS[name][1]) for value in table[name]] for name in names]
    labels = map(str, scored.fitted.schema.labels_at(table.index))
    header = ["Output", *(_COLUMNS[name][0] for name in names)]
    return Grid(header, list(zip(labels, *columns, strict=True)), caption, fold=fold)


def scores(trial: Validation) -> pd.DataFrame:
    """A row for each output. A training row's other outputs have been used already, so they are not given again."""
    scored = trial.scored
    is_linked = trial.rows == "held-out" and len(scored.by_output) > 1 and num_nodes(scored.fitted.posterior)
    return scored.by_output.assign(given_others=scored.r2_given_others()) if is_linked else scored.by_output


def tiles(trial: Validation, table: pd.DataFrame) -> list[Tile]:
    labels = {
        "r2": f"{'median ' * (len(table) > 1)}R² on {trial.rows} rows",
        "given_others": "R² given the row's other outputs",
    }
    found = [Tile(number(table[name].median(), ".3f"), label) for name, label in labels.items() if name in table]
    return [*found, Tile(f"{trial.scored.coverage_95:.1%}", f"of {trial.rows} values in their 95% intervals")]


def cautions(trial: Validation) -> list[str]:
    scored, found = trial.scored, [_FLATTERING] * (trial.rows == "training")
    # The cells of a row may well move together, so only the rows count as independent.
    if 0.95 - scored.coverage_95 > _TOLERATED + 2 * np.sqrt(0.95 * 0.05 / len(scored.cells.X)):
        found.append(f"The intervals are too narrow: those at 95% hold {scored.coverage_95:.1%} of the values.")
    if scored.by_output["r2"].median() < 0:
        found.append(f"From the inputs alone, most outputs are predicted worse than by their {trial.rows} mean.")
    return found


def _beside_a_reference(trial: Validation) -> list[Text]:
    if trial.training is None:
        return []
    (X, Y, positions), few = trial.scored.cells, trial.training.positions
    truth, found = Y[:, np.searchsorted(positions, few)], plain_predictions(*trial.training[:2], X)
    plain = pd.DataFrame({name: r_squared(truth, mean) for name, mean in found.items()}).median().dropna()
    if plain.empty:
        return []
    ours = trial.scored.by_output["r2"][few].median()
    what = "R²" if len(few) == 1 else f"median R² of {len(few)} outputs"
    best = f"Of the plain predictors, the best is {plain.idxmax()}, with {plain.max():.3f}."
    return [Text(f"The {what} is {ours:.3f}. {best}")]


def sections(trial: Validation, table: pd.DataFrame) -> list[Section]:
    scored = trial.scored
    (X, Y, positions), total = scored.cells, scored.fitted.schema.num_outputs
    outputs = counted(total, "output") if len(table) == total else f"{len(table):,} of the {total:,} outputs"
    blocks: list[Text | Picture | Grid] = [
        Text(f"Scored on {counted(len(X), trial.rows + ' row')} and {outputs}. {trial.method}"),
        *_beside_a_reference(trial),
    ]
    meaning = "R² is 1 for perfect predictions, and 0 for each output's mean. Errors are in the outputs' own units."
    if "given_others" in table:
        others = "four fifths of the row's outputs" if len(table) > HIDDEN_GROUPS else "the row's other outputs"
        meaning += f" The last column is for filling gaps: it predicts each value from {others} as well."
    ranked = table.dropna(subset="r2").sort_values("r2", ascending=False, kind="stable")
    if len(table) <= MOST_BARS:
        blocks.append(_grid(scored, table, meaning))
    else:
        ends = ranked if len(ranked) <= 2 * _ENDS else pd.concat([ranked.head(_ENDS), ranked.tail(_ENDS)])
        blocks += [Picture.of(checks.draw_errors(scored), "Accuracy by output.")] if len(ranked) else []
        blocks.append(_grid(scored, ends, f"The {_ENDS} best and the {_ENDS} worst outputs. {meaning}"))
        blocks.append(_grid(scored, table, fold=f"All {len(table):,} scored outputs"))
    if trial.rows == "held-out" and len(ranked):
        shown = ranked.index[[0, len(ranked) // 2, -1]].to_numpy() if len(ranked) > 3 else table.index[:3].to_numpy()
        which = " of the best, the median and the worst output" * (len(ranked) > 3)
        figure, panels = canvas.grid(3.6, len(shown))
        fits.draw_against_observed(panels, scored.fitted, Subtable(X, Y[:, np.searchsorted(positions, shown)], shown))
        blocks.append(Picture.of(figure, f"Held-out values{which}, against their predictions."))
    caption = "With honest intervals, the curve follows the diagonal and the bars meet the dashed lines."
    return [Section("Accuracy", blocks), Section("Calibration", [Picture.of(checks.draw_calibration(scored), caption)])]
