"""The predictive distribution at a set of inputs, in the user's units and with their labels."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mogp.data.checked_table import CheckedTable
from mogp.data.errors import labelled_like, read_errors
from mogp.data.schema import Schema
from mogp.linalg.devices import placed, placement
from mogp.prediction.results import Results
from mogp.prediction.sums import DrawnSums, read_weights, summed
from mogp.support.checks import between, whole_number


class Prediction:
    """What a model expects at N rows for its P outputs. Each quantity is computed when asked for.

    Means, variances, covariances and samples are exact under the fitted posterior. Quantiles, densities
    and conditioning use the Gaussian with those moments, as do the moments of outputs on the log scale.
    Cells that were given as observed keep their values, have no variance, and add nothing to densities.
    """

    def __init__(self, results: Results, schema: Schema, inputs: CheckedTable) -> None:
        self._results, self._schema, self._inputs, self._placement = results, schema, inputs, placement()

    def __repr__(self) -> str:
        return f"<Prediction of {self._schema.num_outputs:,} outputs at {len(self._inputs.values):,} rows>"

    def _label(self, values: np.ndarray) -> Any:
        return self._schema.label(values, self._inputs.index)

    @placed
    def _mean_alone(self) -> Any:
        """As `mean`, where no variance will be asked for."""
        return self._label(self._results.means())

    @cached_property
    @placed
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self._results.moments()

    @cached_property
    def mean(self) -> Any:
        """[N, P]"""
        return self._label(self._moments[0])

    @cached_property
    def variance(self) -> Any:
        """[N, P]"""
        return self._label(self._moments[1])

    @property
    def median(self) -> Any:
        """[N, P]. It differs from the mean only after sampling, and for outputs with a log scale or a kind."""
        return self.quantile(0.5)

    @placed
    def quantile(self, probability: float) -> Any:
        """[N, P]: the value that each output falls below with this probability."""
        between("probability", probability, 0, 1, 0.05)
        return self._label(*self._results.quantiles(probability))

    @placed
    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """The lower and upper ends [N, P] of the central interval with this probability."""
        between("level", level, 0, 1, 0.95)
        lower, upper = self._results.quantiles((1 - level) / 2, (1 + level) / 2)
        return self._label(lower), self._label(upper)

    @placed
    def covariance(self, outputs: Any = None) -> np.ndarray:
        """[N, K, K]: the covariance within each row between K outputs, given by name or position; by default all."""
        return self._results.covariances(self._schema.positions(outputs))

    @placed
    def log_density(self, Y: Any, joint: bool = True, errors: Any = None) -> Any:
        """[N]: the joint log density of each row's cells that are not NaN. With joint=False, each cell's [N, P].

        `errors` are the known standard errors of Y. Counts, binary outputs and exact zeros have probabilities.
        """
        values, has_kind = self._schema.outputs(Y, "Y", self._inputs), self._results.scaling.has_kind
        if errors is not None:
            errors = read_errors(labelled_like(errors, Y), values, self._schema, self._inputs, has_kind)
        result = self._results.log_density(values, joint, errors)
        if not joint:
            return self._label(result)
        return result if self._inputs.index is None else pd.Series(result, self._inputs.index, name="log_density")

    @placed
    def sample(self, num_samples: int = 1, seed: int = 0) -> np.ndarray:
        """[S, N, P]: draws that are joint over rows and outputs. The same seed gives the same draws."""
        result = self._results.samples(whole_number("num_samples", num_samples, 1), whole_number("seed", seed, 0))
        return result[..., 0] if self._schema.is_vector else result

    @placed
    def combine(self, weights: Any) -> "Prediction":
        """The prediction of weighted sums of each row's outputs, such as a region's mean, with their correlations.

        Args:
            weights: [P] for one sum or [P, K] for several. A dict, Series or DataFrame may name only some outputs.
                For a field, it may be a DataArray over its dimensions.
        """
        values, schema = read_weights(weights, self._schema)
        return Prediction(summed(self._results, values), schema, self._inputs)

    def to_tfp(self) -> Any:
        """A `tfp.distributions.Distribution` with a batch of N rows, each joint over its P outputs.

        Rows are independent in it. Covariances stay low-rank plus diagonal, so nothing of size [P, P] is formed.
        """
        if isinstance(self._results, DrawnSums):
            self._results.log_density()
        from mogp.prediction.distributions import convert  # TFP takes seconds to import

        return convert(self._results, self._schema.is_vector)
