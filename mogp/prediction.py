"""The predictive distribution at a set of inputs, in the user's units and with their labels."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from scipy.special import ndtri

from mogp.algebra.low_rank import LowRank
from mogp.checked_table import Table
from mogp.checks import fits_memory
from mogp.inference.one_output_each import OneOutputEach
from mogp.inference.predictive import Divisible, Posterior, Predictive
from mogp.scaling import Scaling
from mogp.schema import Schema

P = TypeVar("P")


def allocate(shape: tuple[int, ...], what: str, mend: str) -> np.ndarray:
    fits_memory(f"{what} of shape {shape}", np.prod(shape, dtype=float), mend)
    return np.empty(shape)


def covariance_matrices(
    parts: Iterable[tuple[slice, LowRank]], num_rows: int, scaling: Scaling, positions: np.ndarray
) -> np.ndarray:
    """[N, K, K] for the K outputs at `positions`, in their units, or those of their logarithms."""
    shape = (num_rows, len(positions), len(positions))
    result = allocate(shape, "Covariances", "Choose some with outputs=, or pass fewer rows at a time.")
    unique, repeats = np.unique(positions, return_inverse=True)
    units = np.outer(scaling.scale[positions], scaling.scale[positions])
    for rows, gaussian in parts:
        matrices = scaling.widen_rows(gaussian).columns(unique).covariance().numpy()
        result[rows] = units * (matrices if np.array_equal(unique, positions) else matrices[:, repeats][:, :, repeats])
    return result


def restricted(posterior: P, scaling: Scaling, positions: np.ndarray) -> tuple[P | Posterior, Scaling, np.ndarray]:
    """A wide model cut down to little more than the outputs at `positions`, and where they are in it."""
    if not isinstance(posterior, Divisible):
        return posterior, scaling, positions
    kept = np.union1d(positions, scaling.modelled[:1])  # a posterior needs an output that is modelled
    own = scaling.columns(kept)
    return posterior.columns(scaling.places(kept[own.modelled])), own, np.searchsorted(kept, positions)


def floored(gaussian: LowRank) -> LowRank:
    """Without noise a few nodes can fix every output; the floor keeps the joint density finite."""
    return gaussian._replace(diagonal=gaussian.diagonal + 1e-12 * gaussian.variance())


def _check_probability(value: Any, name: str) -> None:
    if not (isinstance(value, float | np.floating) and 0 < value < 1):
        raise ValueError(f"{name} is {value!r}. Give a probability strictly between 0 and 1, such as 0.95.")


class Prediction:
    """What a model expects at N rows for its P outputs. Each quantity is computed when asked for.

    Means, variances, covariances and samples are exact under the fitted posterior. Quantiles, densities
    and conditioning use the Gaussian with those moments, as do the moments of outputs on the log scale.
    Cells that were given as observed keep their values, have no variance, and add nothing to densities.
    """

    def __init__(
        self,
        predictive: Predictive | OneOutputEach,
        schema: Schema,
        scaling: Scaling,
        inputs: Table,
        observed: np.ndarray | None,
    ) -> None:
        self._predictive, self._schema, self._scaling, self._inputs = predictive, schema, scaling, inputs
        self._shape = (len(inputs.values), schema.num_outputs)
        self._given = observed if predictive.noise else None  # the signal stays uncertain where y was seen

    def __repr__(self) -> str:
        return f"<Prediction of {self._shape[1]:,} outputs at {self._shape[0]:,} rows>"

    def _rows(self) -> Iterator[tuple[slice, LowRank]]:
        return ((rows, self._scaling.widen_rows(gaussian)) for rows, gaussian in self._predictive)

    def _standard_marginals(self) -> tuple[np.ndarray, np.ndarray]:
        mean, variance, modelled = np.zeros(self._shape), np.ones(self._shape), self._scaling.modelled
        for rows, outputs, gaussian in self._predictive.tiles():
            cells = rows, outputs if len(modelled) == self._shape[1] else modelled[outputs]
            mean[cells], variance[cells] = gaussian.mean, gaussian.variance()
        return mean, variance

    def _quantiles(self, probability: float) -> np.ndarray:
        mean, variance = self._marginals
        return mean + ndtri(probability) * np.sqrt(variance)

    def _covariances(self, positions: np.ndarray) -> np.ndarray:
        predictive, scaling = self._predictive, self._scaling
        if isinstance(predictive, Predictive) and predictive.observed is None:
            posterior, scaling, positions = restricted(predictive.posterior, scaling, positions)
            predictive = replace(predictive, posterior=posterior)
        return covariance_matrices(predictive, self._shape[0], scaling, positions)

    def _standard_log_density(self, Z: np.ndarray, joint: bool) -> np.ndarray:
        if joint:
            return np.concatenate([floored(gaussian).log_density(Z[rows]) for rows, gaussian in self._rows()])
        mean, variance = self._standard_marginals()
        variance[np.isnan(Z)] = 1.0
        return -0.5 * (np.log(2 * np.pi * variance) + (Z - mean) ** 2 / variance)

    @cached_property
    def _marginals(self) -> tuple[np.ndarray, np.ndarray]:
        """Mean and variance of each output, or of its logarithm."""
        mean, variance = self._standard_marginals()
        mean *= self._scaling.scale
        mean += self._scaling.centre
        variance *= self._scaling.scale**2
        if self._given is not None:
            variance[~np.isnan(self._given)] = 0.0
        return mean, variance

    def _pinned(self, values: np.ndarray) -> np.ndarray:
        return values if self._given is None else np.where(np.isnan(self._given), values, self._given)

    def _label(self, values: np.ndarray) -> Any:
        return self._schema.label(values, self._inputs.index)

    def _means(self) -> np.ndarray:
        mean, variance = self._marginals
        return self._scaling.unlog(np.add(mean, 0.5 * variance, out=mean.copy(), where=self._scaling.logged))

    def _variances(self) -> np.ndarray:
        variance, logged = self._marginals[1].copy(), self._scaling.logged
        if logged.any():
            variance[:, logged] = np.expm1(variance[:, logged]) * self._means()[:, logged] ** 2
        return variance

    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self._pinned(self._means()), self._variances()

    @cached_property
    def mean(self) -> Any:
        """[N, P]"""
        return self._label(self._pinned(self._means()))

    @cached_property
    def variance(self) -> Any:
        """[N, P]"""
        return self._label(self._variances())

    @property
    def median(self) -> Any:
        """[N, P]. It differs from the mean only after sampling, and for outputs modelled on the log scale."""
        return self.quantile(0.5)

    def quantile(self, probability: float) -> Any:
        """[N, P]: the value that each output falls below with this probability."""
        _check_probability(probability, "probability")
        return self._label(self._pinned(self._scaling.unlog(self._quantiles(probability))))

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """The lower and upper ends [N, P] of the central interval with this probability."""
        _check_probability(level, "level")
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def covariance(self, outputs: Any = None) -> np.ndarray:
        """[N, K, K]: the covariance within each row between K outputs, given by name or position; by default all."""
        positions = self._schema.positions(outputs)
        result = self._covariances(positions)
        logged = self._scaling.logged[positions]
        if logged.any():
            np.expm1(result, out=result, where=np.outer(logged, logged))
            factors = np.where(logged, self._means()[:, positions], 1.0)
            result *= factors[:, :, None] * factors[:, None, :]
        return result

    def log_density(self, Y: Any, joint: bool = True) -> Any:
        """[N]: the joint log density of each row's cells that are not NaN. With joint=False, each cell's [N, P]."""
        values = self._schema.outputs(Y, "Y", self._inputs)
        if self._given is not None:
            values = np.where(np.isnan(self._given), values, np.nan)
        impossible = (values <= 0) & self._scaling.logged
        values = np.where(impossible, np.nan, values)
        result = self._standard_log_density(self._scaling.standardise(values), joint)
        jacobian = self._scaling.log_jacobian(values)
        result += np.where(np.isnan(values), 0.0, jacobian).sum(1) if joint else jacobian
        result[impossible.any(1) if joint else impossible] = -np.inf
        if not joint:
            return self._label(result)
        return result if self._inputs.index is None else pd.Series(result, self._inputs.index, name="log_density")

    def sample(self, num_samples: int = 1, seed: int = 0) -> np.ndarray:
        """[S, N, P]: draws that are joint over rows and outputs. The same seed gives the same draws."""
        for name, value, least in (("num_samples", num_samples, 1), ("seed", seed, 0)):
            if not isinstance(value, Integral) or isinstance(value, bool) or value < least:
                raise ValueError(f"{name} is {value!r}. Give a whole number, at least {least}.")
        result = allocate((num_samples, *self._shape), "Samples", "Draw fewer at a time, with different seeds.")
        for batch, values in self._predictive.samples(num_samples, seed):
            result[batch] = self._pinned(self._scaling.decode(np.asarray(self._scaling.widen(values))))
        return result[..., 0] if self._schema.is_vector else result

    def to_tfp(self) -> Any:
        """A `tfp.distributions.Distribution` with a batch of N rows, each joint over its P outputs.

        Rows are independent in it. Covariances stay low-rank plus diagonal, so nothing of size [P, P] is formed.
        """
        from mogp.distributions import convert  # TFP takes seconds to import

        given = np.full(self._shape, np.nan) if self._given is None else self._given
        return convert(self._predictive, self._scaling, given, self._schema.is_vector, self._moments)
