"""The report of a comparison of models."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from mogp.plot.scores import Score, comparison, scores_in
from mogp.report.page import Grid, Picture, Report, Section, Text, Tile, notes_section, number
from mogp.support.wording import counted

_HEADLINES = {
    "smse": "least squared error",
    "joint_log_score": "best joint log score",
    "coverage": "most honest intervals",
    "fit_seconds": "fastest fit",
    "probability": "most probable",
}
_MEANINGS = {
    "smse": "SMSE is the squared error over that of the training mean, which scores 1.",
    "msll": "MSLL is the log loss per cell, less that of the training mean and variance.",
    "joint_log_score": "The joint log score is the log density of whole rows, per cell: it rewards right correlations.",
    "coverage": "Coverage is the share of values inside their 95% intervals.",
    "mae": "MAE, CRPS and the energy score are in the outputs' units.",
    "log_evidence": "Only exact GPs have an evidence, and the probabilities are shared among those.",
}
_MOST_INPUTS = 20
_STRONG_EVIDENCE = 3.0  # nats: odds of 20 to 1


def score_grid(table: pd.DataFrame, scores: Mapping[str, Score], caption: str, styles: Mapping[str, str]) -> Grid:
    """A column for each model, and a row for each score, whose best value is marked."""
    rows, bold = [], set()
    for row, (name, score) in enumerate(scores.items()):
        errors = table.get(f"{name}_se", np.nan * table[name])
        cells = [
            number(value, styles.get(name, "#.4g")) + (f" ± {number(error, '#.2g')}" if np.isfinite(error) else "")
            for value, error in zip(table[name], errors, strict=True)
        ]
        rows.append([f"{score.title} ({score.advice})" if score.goal is not None else score.title, *cells])
        if score.goal is not None and len(table) > 1:
            bold |= {(row, 1 + int(column)) for column in np.flatnonzero(score.is_best(table[name]))}
    return Grid(["", *map(str, table.index)], rows, caption, frozenset(bold))


def _verdict(table: pd.DataFrame, name: str, score: Score) -> str:
    losses = score.losses(table[name]).reset_index(drop=True).dropna().sort_values(kind="stable")
    first, second = losses.index[:2]
    error = np.hypot(*table[f"{name}_se"].iloc[[first, second]]) if f"{name}_se" in table else np.nan
    lead = losses[second] - losses[first]
    remark = "" if np.isnan(error) else f", which is {'more' if lead > 2 * error else 'less'} than two standard errors"
    if name == "log_evidence":  # its error is that of a numerical estimate, and says nothing of the lead's meaning
        remark = ", which is " + ("strong support" if lead > _STRONG_EVIDENCE else "too little to rule that out")
    return f"{score.title}: {table.index[first]} leads {table.index[second]} by {number(lead, '.2g')}{remark}."


def _relevances(table: pd.DataFrame) -> list[Section]:
    shares = table.filter(regex="^relevance_")
    names = shares.max().sort_values(ascending=False, kind="stable").index[:_MOST_INPUTS]
    rows = [[name.removeprefix("relevance_"), *(number(share, ".1%") for share in shares[name])] for name in names]
    grid = Grid(["", *map(str, table.index)], rows, "The share of the outputs' variance that depends on each input.")
    return [Section("Inputs", [grid])] if rows else []


def of_comparison(scores: pd.DataFrame, *, title: str = "Comparison of models", notes: Iterable[str] = ()) -> Report:
    """The table from `mogp.compare`: who leads and by how much, and every score. `notes` are paragraphs on the data."""
    known = scores_in(scores)
    contested = {name: score for name, score in known.items() if scores[name].notna().sum() > 1}
    tiles = [
        Tile(str(scores.index[contested[name].is_best(scores[name]).argmax()]), label)
        for name, label in _HEADLINES.items()
        if name in contested
    ]
    verdicts = [
        Text(_verdict(scores, name, contested[name]))
        for name in ("smse", "joint_log_score", "log_evidence")
        if name in contested
    ]
    meanings = " ".join(text for name, text in _MEANINGS.items() if name in known)
    styles = {"coverage": ".3f", "log_evidence": ",.2f", "probability": ".3f", "fit_seconds": ",.2f"}
    caption = "Lines reach one standard error to each side, and the best model's dot is filled."
    sections = [
        Section("Result", [*verdicts, Picture.of(comparison(scores), caption)]),
        Section("Scores", [score_grid(scores, known, f"Means ± their standard errors. {meanings}", styles)]),
        *_relevances(scores),
        *notes_section(notes),
    ]
    how = "on held-out rows" if "smse" in known else "by their evidence"
    return Report(title, f"{counted(len(scores), 'model')}, judged {how}", tiles, sections)
