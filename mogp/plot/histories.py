"""How a fit went, and how a comparison came out."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from mogp.figures import progress
from mogp.figures import scores as score_figures


def convergence(model: Any) -> Figure:
    """The bound at each sweep of the final fit, with the chains' traces and the validation scores if there are any."""
    if not hasattr(model, "history_"):
        raise ValueError(f"This {type(model).__name__} has no history_. Give a fitted regression or forecaster.")
    return progress.convergence(model.history_)


def comparison(scores: pd.DataFrame) -> Figure:
    """Each score in a table from `mogp.compare`, with its standard error."""
    return score_figures.comparison(scores)
