"""The table that `compare` returns, as a figure."""

from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from mogp.figures import canvas


class Score(NamedTuple):
    title: str
    goal: Any  # "lower", "higher", the right value, or None

    @property
    def advice(self) -> str:
        return f"{self.goal} is better" if isinstance(self.goal, str) else f"nearer {self.goal:g} is better"

    def losses(self, values: pd.Series) -> pd.Series:
        return values if self.goal == "lower" else -values if self.goal == "higher" else abs(values - self.goal)

    def is_best(self, values: pd.Series) -> pd.Series:
        return self.losses(values) == self.losses(values).min()


SCORES = {
    "smse": Score("SMSE", "lower"),
    "msll": Score("MSLL", "lower"),
    "joint_log_score": Score("Joint log score", "higher"),
    "coverage": Score("Coverage", 0.95),
    "mae": Score("MAE", "lower"),
    "crps": Score("CRPS", "lower"),
    "energy_score": Score("Energy score", "lower"),
    "fit_seconds": Score("Seconds to fit", "lower"),
    "log_evidence": Score("Log evidence", "higher"),
    "probability": Score("Probability", "higher"),
}


def scores_in(table: Any) -> dict[str, Score]:
    is_table = isinstance(table, pd.DataFrame)
    found = {name: score for name, score in SCORES.items() if is_table and name in table and table[name].notna().any()}
    if not found:
        raise ValueError("scores has no score to show. Give the table from mogp.compare, with folds or an exact GP.")
    return found


def comparison(scores: pd.DataFrame) -> Figure:
    """Each score in a table from `mogp.compare`, with its standard error. The best model's dot is filled."""
    shown, rows = scores_in(scores), range(len(scores))
    figure, panels = canvas.grid(canvas.num_rows(len(shown), 4) * (1.1 + 0.3 * max(len(scores), 3)), len(shown), 4)
    for number, (axes, name) in enumerate(zip(panels, shown, strict=True)):
        score, values = shown[name], scores[name]
        axes.errorbar(values, rows, xerr=scores.get(f"{name}_se"), fmt="none", color=canvas.BLUE, lw=1.3)
        fills = [canvas.BLUE if is_best else "w" for is_best in score.is_best(values)]
        axes.scatter(values, rows, c=fills, edgecolors=canvas.BLUE, zorder=3)
        if not isinstance(score.goal, str):
            axes.axvline(score.goal, ls="--", color=canvas.GREY, lw=0.9)
        axes.set_yticks(rows, [canvas.literal(model) * (number % 4 == 0) for model in scores.index])
        axes.set_ylim(len(scores) - 0.5, -0.5)
        axes.margins(x=0.1)
        axes.locator_params(axis="x", nbins=3)
        axes.grid(axis="y", alpha=0.25)
        axes.set_xlabel(score.advice, size="small", color=canvas.GREY)
        canvas.title(axes, score.title)
    return figure
