"""Prediction and scores for a table in long form, whose rows each name the one output that they hold."""

from typing import Any

import numpy as np
import pandas as pd

from mogp.data.checked_table import read_outputs
from mogp.models import settings
from mogp.models.estimator import Estimator
from mogp.prediction.prediction import Prediction
from mogp.tables.pivot import pivot


class TaskEstimator(Estimator):
    """A model whose methods take `tasks=`."""

    def predict(self, X: Any, *, tasks: Any = None) -> Any:
        """The mean of each output [N, P]; or, given the task of each row, of that one [N]."""
        return self.predict_distribution(X, tasks=tasks)._mean_alone()

    def predict_distribution(
        self, X: Any, observed: Any = None, noise: bool = True, *, errors: Any = None, tasks: Any = None
    ) -> Prediction:
        """The distribution of the outputs at new inputs X.

        Args:
            observed: outputs already seen at these inputs [N, P], NaN where not. Each row conditions its own others.
            noise: False gives the signal alone, without node or output noise.
            errors: the known standard errors of `observed`.
            tasks: the one output to predict in each row, by name. Results then have one value for each row.
        """
        if tasks is None:
            return super().predict_distribution(X, observed, noise, errors=errors)
        if observed is not None or errors is not None:
            raise ValueError(
                "With tasks=, a row has no other outputs to condition on. Omit observed= and errors=, or tasks=."
            )
        return self._fitted.predict_tasks(X, tasks, settings.one_of("noise", noise, True, False))

    def _pivoted(self, X: Any, Y: Any, tasks: Any) -> tuple[Any, np.ndarray]:
        """New rows of one value each, as inputs and a table with a column for each output."""
        fitted = self._fitted
        inputs = fitted.schema.inputs(X)
        values, positions = read_outputs(Y, "Y", inputs).values, fitted.task_positions(tasks, inputs)
        if values.shape[1] != 1:
            raise ValueError(f"Y has {values.shape[1]:,} columns. With tasks=, give one value for each row of X.")
        points, present = pivot(inputs.values, positions, values[:, 0])
        table = np.full((len(points), self.n_outputs_), np.nan)
        table[:, np.unique(positions)] = present
        return fitted.schema.as_given(points), table

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, tasks: Any = None) -> float:
        """R² of each output, or of each of `tasks`, over its observed cells; averaged over those that vary."""
        if tasks is None:
            return super().score(X, y, sample_weight)
        if sample_weight is not None:
            raise ValueError("Tasks are scored without weights. Omit sample_weight or tasks.")
        inputs = self._fitted.schema.inputs(X)
        values, groups = read_outputs(y, "Y", inputs).values[:, 0], np.asarray(tasks)
        errors = pd.Series(np.square(values - np.asarray(self.predict(X, tasks=tasks)))).groupby(groups).mean()
        variances = pd.Series(values).groupby(groups).var(ddof=0)
        if not (variances > 0).any():
            raise ValueError("R² is undefined, as no task has two different values. Score more rows.")
        return float((1 - errors / variances)[variances > 0].mean())
