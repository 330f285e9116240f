"""From cells, each with an input and a task, to a table."""

import numpy as np
import pandas as pd


def table_rows(X: np.ndarray | pd.DataFrame, tasks: np.ndarray) -> np.ndarray:
    """The row of each cell, in order of appearance. Tasks share a row at an equal input; a repeat gets a new one."""
    frame = pd.DataFrame(X).reset_index(drop=True)
    points = frame.groupby(list(frame), sort=False, dropna=False).ngroup().to_numpy()
    cells = pd.Series(points * (tasks.max() + 1) + tasks)
    repeats = 0 if cells.is_unique else cells.groupby(cells, sort=False).cumcount().to_numpy()
    return pd.factorize(points + repeats * len(points))[0]


def pivot(X: np.ndarray, tasks: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Inputs [N, D], and outputs [N, P] with a column for each task that occurs, in the order of their numbers."""
    rows, (distinct, columns) = table_rows(X, tasks), np.unique(tasks, return_inverse=True)
    Y = np.full((rows.max() + 1, len(distinct)), np.nan)
    Y[rows, columns] = values
    return X[np.unique(rows, return_index=True)[1]], Y
