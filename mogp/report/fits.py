"""The report of a fitted model."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

from mogp import plot
from mogp.figures import correlations, fits
from mogp.figures.cells import Subtable, typical_outputs
from mogp.figures.places import Places
from mogp.figures.slices import Slice, inputs_of, varying_inputs
from mogp.models import Estimator, GPClassifier
from mogp.plot import classes, structure
from mogp.plot.arguments import chosen
from mogp.posteriors.inspection import num_nodes
from mogp.posteriors.mixture import Mixture
from mogp.prediction.fitted import FittedModel
from mogp.report import accuracy
from mogp.report.accuracy import trial_of
from mogp.report.page import Block, Picture, Report, Section, Text, Tile, notes_section
from mogp.support.wording import counted

_SHOWN_OUTPUTS, _SHOWN_NODES = 6, 4
_NOTICEABLE_CORRELATION, _NOTICEABLE_NOISE = 0.1, 0.2  # changes over the inputs; the latter as a share
_SEARCHED_FOR_GAPS = 100  # outputs
_PARTS = (
    "The signal correlation is that of the smooth variation which the outputs get from the nodes. The noise "
    "correlation is that of their scatter within a row."
)
_NOT_CONVERGED = "The fit did not converge. See the model's summary below."


def _shown(fitted: FittedModel, X: Any, Y: Any, outputs: Any) -> Subtable:
    """By default the outputs with the most gaps, which the reader will want to see filled, and then a spread."""
    positions = chosen(fitted, outputs, _SHOWN_OUTPUTS)
    if outputs is None and Y is not None and _SHOWN_OUTPUTS < len(fitted.scaling.modelled) <= _SEARCHED_FOR_GAPS:
        gaps = np.isnan(Subtable.read(fitted, X, Y, fitted.scaling.modelled).Y).sum(0)
        emptiest = fitted.scaling.modelled[np.argsort(-gaps, kind="stable")[: min(3, np.count_nonzero(gaps))]]
        positions = pd.unique(np.append(emptiest, positions))[:_SHOWN_OUTPUTS]
    return Subtable.read(fitted, X, Y, positions)


class _Pictures:
    """The sections that draw a model, on the table (X, Y) if there is one."""

    def __init__(self, model: Estimator, X: Any, Y: Any, outputs: Any) -> None:
        self.model, self.X, self.Y, self.fitted = model, X, Y, model._fitted
        self.cells = _shown(self.fitted, X, Y, outputs)
        self.labels = self.fitted.schema.labels_at(self.cells.positions)
        self.places = Places.of(self.fitted.schema, int(self.cells.positions[0]))
        self.over = [column.name for column in Slice.of_model(self.fitted, self.cells.X).along]

    def _some(self, count: int) -> str:
        return f", for {count} of the {total:,} outputs" if count < (total := self.fitted.schema.num_outputs) else ""

    def predictions(self) -> Section:
        pictures, table = [], (self.model, self.X, self.Y)
        if self.places:
            gaps = np.isnan(Subtable.read(self.fitted, self.X, self.Y, self.places.positions).Y).sum(1)
            figure = plot.field(*table, np.flatnonzero(gaps == gaps.min())[-1], self.labels[:1])
            pictures.append(Picture.of(figure, "The field in one row of the table. Grey cells have no value."))
        if fits.has_curves(self.fitted, self.cells.X):
            figure, caption = plot.fit(*table, self.labels), f"Means and intervals{self._some(len(self.labels))}."
        else:
            figure = plot.response(*table, self.labels[:3], self.over)
            caption = "Predictions along the inputs that matter most. On maps, dots mark observed values."
        return Section("Predictions", [*pictures, Picture.of(figure, caption)])

    def correlations(self, positions: np.ndarray) -> Section:
        fitted, X = self.fitted, self.cells.X
        if not num_nodes(fitted.posterior):
            return Section("Correlations", [Text("This model takes the outputs to be independent, given the inputs.")])
        found, among = correlations.at_rows(fitted, X, positions), counted(len(positions), "output")
        if self.places:
            middle = [fitted.schema.output_label(self.places.middle)]
            figure, some = plot.correlation_field(self.model, self.X, middle), ""
        else:
            figure, some = structure.draw_matrices(fitted, found, positions), self._some(len(positions))
        change: Block = Text(f"Among {among}, none changes by more than {_NOTICEABLE_CORRELATION} over the inputs.")
        if max(np.ptp(part, axis=0).max() for part in found.values()) > _NOTICEABLE_CORRELATION:
            pair = structure.draw_over_inputs(fitted, X, correlations.most_changing(found, positions), self.over)
            change = Picture.of(pair, f"The pair that changes most, among {among}.")
        return Section("Correlations", [Text(_PARTS), Picture.of(figure, f"Averaged over the rows{some}."), change])

    def network(self) -> Section:
        fitted, count = self.fitted, num_nodes(self.fitted.posterior)
        caption = "Each output is a weighted sum of these shared functions. "
        caption += "A node and its weights can swap sign and scale."
        caption += f" These {_SHOWN_NODES} of the {count} move the outputs most." * (count > _SHOWN_NODES)
        caption += " They are those of one posterior draw." * isinstance(fitted.posterior, Mixture)
        pictures = [Picture.of(plot.network(self.model, self.X, None, self.over, _SHOWN_NODES), caption)]
        levels = correlations.noise_levels(fitted, fitted.typical_inputs, self.cells.positions[:3])
        if (np.ptp(levels, axis=0) > _NOTICEABLE_NOISE * levels.max(0)).any():
            figure = plot.noise(self.model, self.X, self.labels[:3], self.over)
            pictures.append(Picture.of(figure, "The noise changes with the weights."))
        return Section("Nodes and weights", pictures)


def _of_classifier(model: GPClassifier, X: Any, y: Any, validation: Any, title: str, notes: Iterable[str]) -> Report:
    if validation is not None and not (isinstance(validation, tuple | list) and len(validation) == 2):
        raise ValueError("For a classifier, validation is a pair (X, y), or None to leave each training row out.")
    predicted, outcomes = classes.predictions(model, *(validation or (None, None)))
    how = "on held-out rows" if validation else "leaving each row out"
    tiles = [
        Tile(f"{np.mean((predicted > 0.5) == outcomes):.1%}", f"classed rightly, {how}"),
        Tile(f"{log_loss(outcomes, predicted, labels=[False, True]):.3f}", "log loss; a coin scores 0.693"),
    ]
    reliability = Picture.of(classes.reliability(predicted, outcomes), "Honest probabilities lie on the diagonal.")
    sections = [
        Section("Predictions", [Picture.of(classes.probabilities(model, X, y), "Marks show the rows' classes.")]),
        Section("Calibration", [reliability]),
        *notes_section(notes),
        Section("Model", [Text(model.summary(), "lines")]),
    ]
    subtitle = f"GPClassifier of {' and '.join(map(str, model.classes_))}"
    return Report(title, subtitle, tiles, sections, [] if model.converged_ else [_NOT_CONVERGED])


def of_fit(
    model: Any,
    X: Any = None,
    Y: Any = None,
    validation: Any = None,
    *,
    outputs: Any = None,
    title: str = "Report of a fit",
    notes: Iterable[str] = (),
) -> Report:
    """A fitted regression or classifier: its predictions, accuracy, calibration, correlations, nodes and convergence.

    Args:
        X, Y: the table to draw, usually that of the fit. Without one, the page shows the model alone.
        validation: the rows to score: held-out (X, Y); "random", "blocked" or "time" to hold some of (X, Y) out from
            a second fit; or None for (X, Y) itself.
        outputs: those to draw, by name or position. By default a few.
        notes: paragraphs on the data.
    """
    if isinstance(model, GPClassifier):
        return _of_classifier(model, X, Y, validation, title, notes)
    if not isinstance(model, Estimator):
        raise ValueError(f"model is a {type(model).__name__}. Give a fitted regression or classifier, such as a GPRN.")
    fitted, schema = model._fitted, model._fitted.schema
    pictures, trial = _Pictures(model, X, Y, outputs), trial_of(model, X, Y, validation)
    cells, nodes = pictures.cells, num_nodes(fitted.posterior)
    scores = accuracy.scores(trial) if trial else None
    sections = [pictures.predictions(), *(accuracy.sections(trial, scores) if trial else [])]
    if len(fitted.scaling.modelled) > 1:
        typical = typical_outputs(fitted, correlations.TYPICAL_OUTPUTS)
        is_chosen = outputs is not None and len(cells.positions) > 1
        sections.append(pictures.correlations(cells.positions if is_chosen else typical))
    if nodes:
        sections.append(pictures.network())
    if sum(map(len, varying_inputs(schema, cells.X))) > 1:
        caption = "What the predictions lose when an input is shuffled. Inputs that act together each get the credit."
        sections.append(Section("Inputs", [Picture.of(plot.relevances(model), caption)]))
    details: list[Block] = [Text(model.summary(), "lines")]
    if len(bounds := model.history_.query("~is_trial")["bound"]) > 1:
        falls = " Its bound can fall back, as where a richer model starts." * bool(bounds.diff().min() < 0)
        details.insert(0, Picture.of(plot.convergence(model), f"The final fit.{falls}"))
    tiles = [
        *(accuracy.tiles(trial, scores) if trial else []),
        Tile(f"{schema.num_outputs:,}", "output" + "s" * (schema.num_outputs > 1)),
        Tile(f"{nodes}", f"shared node{'s' * (nodes != 1)}"),
        Tile("Yes" if model.converged_ else "No", "converged"),
    ]
    subtitle = f"{type(model).__name__} on {counted(len(inputs_of(schema)), 'input')}"
    subtitle += f", shown with a table of {counted(len(cells.X), 'row')}" * (X is not None)
    cautions = [_NOT_CONVERGED] * (not model.converged_) + (accuracy.cautions(trial) if trial else [])
    return Report(title, subtitle, tiles, [*sections, *notes_section(notes), Section("Model", details)], cautions)
