"""The results of `Prediction.combine`: weighted sums of a prediction's outputs."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy import sparse

from mogp.data.checked_table import CheckedTable
from mogp.data.fields import Field
from mogp.data.schema import Schema
from mogp.linalg.threads import slices
from mogp.posteriors.sums import SummedPredictive
from mogp.prediction.covariances import allocate
from mogp.prediction.results import Results
from mogp.prediction.scaling import Scaling
from mogp.support.arrays import is_xarray

_DRAWS = 4000
_VALUES_AT_ONCE = 2**25  # of the outputs' draws, or of their covariances


def read_weights(weights: Any, schema: Schema) -> tuple[np.ndarray, Schema]:
    """[P, K], and the schema of the sums. Outputs that labelled weights leave out have none."""
    is_gridded = is_xarray(weights) and schema.grid is not None
    if is_xarray(weights):
        weights = Field(**schema.grid).weights(weights) if schema.grid else weights.to_pandas()
    table = CheckedTable.read(pd.Series(weights) if isinstance(weights, Mapping) else weights, "weights")
    table.reject(~np.isfinite(table.values), "not a finite number", "Give 0 to leave an output out.")
    positions = np.arange(schema.num_outputs) if table.index is None or is_gridded else schema.positions(table.index)
    if len(table.values) != len(positions):
        raise ValueError(
            f"weights has {len(table.values):,} rows, and there are {len(positions):,} outputs. Give [P] or [P, K]."
        )
    values = np.zeros((schema.num_outputs, table.values.shape[1]))
    np.add.at(values, positions, table.values)
    columns = {"output_names": table.names, "num_outputs": values.shape[1], "is_vector": table.is_vector}
    return values, replace(schema, **columns, grid=None, output_spans=None)  # type: ignore[arg-type]


def summed(results: Results, weights: np.ndarray) -> Results:
    """Sums of Gaussian outputs are Gaussian. A sum whose outputs were all observed counts as observed."""
    scaling, predictive, given = results.scaling, results.predictive, results.given
    if type(results) is not Results or scaling.kinds or weights[scaling.logged].any():
        return DrawnSums(results, weights)
    if given is not None:
        given = np.where(np.isnan(given) @ np.abs(weights) > 0, np.nan, np.nan_to_num(given) @ weights)
    standard = sparse.csr_array((weights * scaling.scale[:, None])[scaling.modelled])
    sums = SummedPredictive(predictive, predictive.posterior, standard, scaling.centre @ weights)
    floors = None
    if scaling.floors is not None:  # amounts add up to an amount
        may_be_negative = (weights < 0) | ((weights > 0) & (scaling.floors[:, None] < 0))
        floors = np.where(may_be_negative.any(0), -np.inf, 0.0)
    return Results(sums, replace(Scaling.identity(weights.shape[1]), floors=floors), given)


class DrawnSums(Results):
    """Of outputs that are not Gaussian. Quantiles come from draws, as do covariances if the outputs are very many."""

    def __init__(self, outputs: Results, weights: np.ndarray) -> None:
        self._outputs, self._weights, self._used = outputs, weights, np.flatnonzero(weights.any(1))
        self.shape, self.scaling = (outputs.shape[0], weights.shape[1]), Scaling.identity(weights.shape[1])
        self.predictive, self.given = outputs.predictive, None

    def samples(self, count: int, seed: int) -> np.ndarray:
        result = allocate((count, *self.shape), "Samples", "Draw fewer at a time, or combine fewer rows.")
        for number, batch in enumerate(slices(count, _VALUES_AT_ONCE // int(np.prod(self._outputs.shape)) + 1)):
            result[batch] = self._outputs.samples(batch.stop - batch.start, int(seed) + (number << 64)) @ self._weights
        return result

    @cached_property
    def _draws(self) -> np.ndarray:
        return self.samples(_DRAWS, 0)

    def means(self) -> np.ndarray:
        return self._outputs.means() @ self._weights

    def covariances(self, positions: np.ndarray) -> np.ndarray:
        if self.shape[0] * len(self._used) ** 2 > _VALUES_AT_ONCE:
            deviations = (self._draws - self._draws.mean(0))[..., positions].swapaxes(0, 1)
            return deviations.swapaxes(1, 2) @ deviations / (_DRAWS - 1)
        weights = self._weights[np.ix_(self._used, positions)]
        return weights.T @ self._outputs.covariances(self._used) @ weights

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self.means(), np.einsum("nkk->nk", self.covariances(np.arange(self.shape[1]))).copy()

    def quantiles(self, *probabilities: float) -> list[np.ndarray]:
        return list(np.quantile(self._draws, probabilities, 0, method="inverted_cdf"))

    def log_density(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError(
            "A sum has no density or TFP distribution if its outputs have log_outputs or output_kinds, or the model "
            "was sampled. Use its sample()."
        )
