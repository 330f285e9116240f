"""A posterior together with the columns and units that it answers in."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mogp.algebra.low_rank import LowRank
from mogp.inference.predictive import Posterior, Predictive, chunks
from mogp.inference.sampling.mixture import Mixture, MixturePredictive
from mogp.mixture_prediction import MixturePrediction
from mogp.prediction import Prediction, covariance_matrices
from mogp.scaling import Scaling
from mogp.schema import Schema


def fingerprint(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each row [N], by which `impute` recognises a training row."""
    cells = np.hstack([X, np.nan_to_num(Y, nan=np.inf)]) + 0.0  # one spelling each of NaN and zero
    keys = pd.util.hash_array(np.arange(cells.shape[1]))
    return pd.util.hash_array((cells.view(np.uint64) ^ keys).ravel()).reshape(cells.shape).sum(1)


@dataclass(frozen=True)
class FittedModel:
    schema: Schema
    scaling: Scaling
    posterior: Posterior | Mixture
    fingerprints: np.ndarray  # of the training rows that the posterior remembers
    typical_inputs: np.ndarray  # some training inputs, in random order

    @property
    def can_predict(self) -> bool:
        """False for a candidate that the search fits on only some of the outputs."""
        return len(self.posterior.noise) == len(self.scaling.modelled)

    def relevances(self) -> np.ndarray:
        """[D]: the share of the outputs' variance that is lost without each input (Sobol's total effect)."""
        posteriors = self.posterior.few() if isinstance(self.posterior, Mixture) else [self.posterior]

        def means(X: np.ndarray) -> np.ndarray:
            each = (Predictive(posterior, X, np.full(len(X), -1), None, False) for posterior in posteriors)
            return np.mean([np.concatenate([rows.mean for _, rows in own]) for own in each], 0)

        X = self.typical_inputs
        reference = means(X)
        shuffled = (np.where(np.arange(X.shape[1]) == d, np.roll(X, 1, 0), X) for d in range(X.shape[1]))
        return np.array([0.5 * np.square(means(other) - reference).mean() for other in shuffled])

    def _recognise(self, X: np.ndarray, Y: np.ndarray) -> np.ndarray:
        numbers = {key: number for number, key in enumerate(self.fingerprints.tolist())}
        keys = (key for rows in chunks(len(X), Y.shape[1]) for key in fingerprint(X[rows], Y[rows]).tolist())
        return np.array([numbers.get(key, -1) for key in keys])

    def predict_distribution(
        self, X: Any, observed: Any = None, noise: bool = True, recognise: bool = False
    ) -> Prediction:
        inputs = self.schema.inputs(X)
        points, known = inputs.values.copy(), np.full(len(inputs.values), -1)  # the prediction is lazy, so copy
        given = encoded = None
        if observed is not None:
            given = self.schema.outputs(observed, "Y" if recognise else "observed", inputs).copy()
            for row, position in np.argwhere((given <= 0) & self.scaling.logged):
                raise ValueError(
                    f"Output {self.schema.output_label(position)!r} is modelled on the log scale, but is "
                    f"{given[row, position]:g} in row {row}. Correct the cell, or make it NaN."
                )
            encoded = self.scaling.encode(given)
            if recognise:
                known = self._recognise(points, given)
        query, labels = (points, known, encoded, noise), (self.schema, self.scaling, inputs, given)
        if isinstance(self.posterior, Mixture):
            return MixturePrediction(MixturePredictive(self.posterior, *query), *labels)
        return Prediction(Predictive(self.posterior, *query), *labels)

    def covariance(self, part: Callable[[np.ndarray], LowRank], X: Any, positions: np.ndarray) -> np.ndarray:
        points = self.schema.inputs(X).values
        parts = ((rows, part(points[rows])) for rows in chunks(len(points), self.posterior.row_cost))
        return covariance_matrices(parts, len(points), self.scaling, positions)
