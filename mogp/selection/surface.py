"""A fitted `GP`'s objective over a grid of two hyperparameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mogp.inference.exact.fit import RegressionFit
from mogp.models import GP
from mogp.support.wording import listed

_MOST_POINTS = 250_000


def objective_surface(model: GP, grid: Mapping[str, Any]) -> pd.DataFrame:
    """The objective, by default the log evidence, with the other hyperparameters at their fitted values.

    As in `model.optima_`, the objective of a logged output is that of its logarithm.

    Args:
        grid: the values of two hyperparameters, named as in `model.optima_`. The first gives the columns.
    """
    if not isinstance(model, GP):
        raise ValueError(f"model is a {type(model).__name__}. The objective surface needs a fitted mogp.GP.")
    posterior = model._exact("objective surface")
    fit = RegressionFit(posterior.X, posterior.Y, posterior.scale, posterior.white, model.objective)
    problem = fit.problem(posterior.signal)
    space, position = problem.space, np.concatenate([posterior.signal.parameters, posterior.white.parameters])
    names = list(space.values(position))
    if len(grid) != 2 or not set(grid) <= set(names):
        raise ValueError(f"grid has {listed(grid)}. Give values for two of {listed(names)}.")
    (first, columns), (second, rows) = ((name, np.ravel(values).astype(float)) for name, values in grid.items())
    if len(columns) * len(rows) > _MOST_POINTS:
        raise ValueError(f"The grid has {len(columns) * len(rows):,} points, and the limit is {_MOST_POINTS:,}.")

    def move(name: str, value: float) -> np.ndarray:
        if not np.isfinite(moved := space.with_value(position, name, value)).all():
            raise ValueError(f"grid gives {name} the value {value:g}, which it cannot take. Stay inside its bounds.")
        return moved - position

    across, down = [move(first, value) for value in columns], [move(second, value) for value in rows]
    surface = [[problem.value(position + right + up) for right in across] for up in down]
    return pd.DataFrame(surface, pd.Index(rows, name=second), pd.Index(columns, name=first))
