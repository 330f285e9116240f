"""What the report of a fit says about held-out rows."""

import numpy as np
import pandas as pd

from mogp.figures import canvas, fits
from mogp.figures.canvas import MOST_BARS
from mogp.figures.cells import HIDDEN_GROUPS, Scored, Subtable, r_squared
from mogp.inference.shared.references import plain_predictions
from mogp.plot import checks
from mogp.posteriors.inspection import num_nodes
from mogp.report.held_out import Validation
from mogp.report.page import Grid, Picture, Section, Text, Tile, number
from mogp.support.wording import counted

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


def _grid(scored: Scored, table: pd.DataFrame, caption: str = "", fold: str = "") -> Grid:
    names = [name for name in _COLUMNS if name in table]
    columns = [[number(value, _COLUMNS[name][1]) for value in table[name]] for name in names]
    labels = [str(scored.fitted.schema.output_label(position)) for position in table.index]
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
    scored, found = trial.scored, list(trial.cautions)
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
    plain = pd.DataFrame({name: r_squared(truth, truth - mean) for name, mean in found.items()}).median().dropna()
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
