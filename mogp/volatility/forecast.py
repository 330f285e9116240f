"""The distribution of future returns, in the user's units and with their labels."""

import warnings
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd

from mogp.data.schema import Schema
from mogp.support import checks
from mogp.support.wording import listed
from mogp.volatility.dates import Calendar
from mogp.volatility.marginals import Marginals
from mogp.volatility.matrices import Covariance
from mogp.volatility.panel import PanelWarning, read_rows, read_weights
from mogp.volatility.tails import Tails

_ASSETS_AT_ONCE = 256


def correlations(covariances: np.ndarray) -> np.ndarray:
    deviations = np.sqrt(np.diagonal(covariances, 0, -2, -1))
    return covariances / deviations[..., None] / deviations[..., None, :]


class Forecast:
    """Returns of P assets at each of H steps ahead, or summed up to each step. Their mean is zero.

    Row k is the return that ends k steps after the last row that the model saw. Each quantity is computed when asked
    for, and later updates of the model leave it as it is.
    """

    def __init__(
        self,
        steps: list[Covariance],
        tails: Tails,
        schema: Schema,
        labels: Calendar | pd.Index | None,
        active: np.ndarray,
        cumulative: bool = False,
    ) -> None:
        self._steps, self._tails, self._schema, self._labels = steps, tails, schema, labels
        self._active, self._cumulative = active, cumulative
        self._rows = list(accumulate(steps, Covariance.plus)) if cumulative else steps

    def __repr__(self) -> str:
        return f"<Forecast of {self._schema.num_outputs:,} assets at {len(self._rows):,} steps>"

    @cached_property
    def index(self) -> pd.Index | None:
        """The rows' dates, or steps from 1; None if the returns had no labels."""
        if isinstance(self._labels, Calendar):
            return self._labels.following(len(self._rows))
        if self._labels is None and self._schema.output_names is not None:
            return pd.RangeIndex(1, len(self._rows) + 1, name="step")
        return self._labels

    def last_step(self) -> "Forecast":
        """The last row alone: for a cumulative forecast, the return over the whole horizon."""
        index = None if self.index is None else self.index[-1:]
        return Forecast(self._rows[-1:], self._tails, self._schema, index, self._active)

    def _by_asset(self, rows: Any) -> Any:
        return self._schema.label(np.array(rows), self.index)

    def _by_step(self, values: Any, name: str) -> Any:
        return np.array(values) if self.index is None else pd.Series(values, self.index, name=name)

    @property
    def mean(self) -> Any:
        """[H, P] of zeros."""
        return self._by_asset(np.zeros((len(self._rows), self._schema.num_outputs)))

    @property
    def variance(self) -> Any:
        """[H, P]"""
        return self._by_asset([row.variance() for row in self._rows])

    @property
    def volatility(self) -> Any:
        """[H, P]: standard deviations, not annualised."""
        return np.sqrt(self.variance)

    def covariance(self, outputs: Any = None) -> np.ndarray:
        """[H, K, K] between K assets, given by name or position; by default all."""
        positions = self._schema.positions(outputs)
        checks.fits_memory("The covariances", len(self._rows) * len(positions) ** 2, "Choose assets with outputs=.")
        unique, repeats = np.unique(positions, return_inverse=True)
        result = np.empty((len(self._rows), len(positions), len(positions)))
        for own, row in zip(result, self._rows, strict=True):
            own[:] = row.matrix() if outputs is None else row.columns(unique).matrix()[np.ix_(repeats, repeats)]
        return result

    def correlation(self, outputs: Any = None) -> np.ndarray:
        """[H, K, K], as `covariance`."""
        return correlations(self.covariance(outputs))

    def _assets(self, row: Covariance) -> list[Marginals]:
        P = self._schema.num_outputs
        blocks = (np.eye(min(_ASSETS_AT_ONCE, P - first), P, first) for first in range(0, P, _ASSETS_AT_ONCE))
        return [self._tails.marginals(row, block) for block in blocks]

    def quantile(self, probability: float) -> Any:
        """[H, P]: the return that each asset falls below with this probability."""
        probability = checks.between("probability", probability, 0, 1, 0.01)
        return self._by_asset(
            [np.concatenate([part.quantile(probability) for part in self._assets(row)]) for row in self._rows]
        )

    @property
    def median(self) -> Any:
        """[H, P]"""
        return self.quantile(0.5)

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """The lower and upper ends [H, P] of the central interval with this probability."""
        level = checks.between("level", level, 0, 1, 0.95)
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def log_density(self, returns: Any, joint: bool = True) -> Any:
        """[H]: the joint log density of each row's returns that are not NaN. With joint=False, each cell's [H, P]."""
        values = read_rows(returns, self._schema)[0]
        if len(values) != len(self._rows):
            raise ValueError(f"returns has {len(values):,} rows. Give one for each of {len(self._rows):,} steps.")
        pairs = zip(self._rows, values, ~np.isnan(values), strict=True)
        if joint:
            each = [
                self._tails.log_density(row.columns(seen), y[seen]) if seen.any() else 0.0 for row, y, seen in pairs
            ]
            return self._by_step(each, "log_density")
        cuts = range(_ASSETS_AT_ONCE, values.shape[1], _ASSETS_AT_ONCE)
        return self._by_asset(
            [np.hstack(list(map(Marginals.log_density, self._assets(row), np.split(y, cuts)))) for row, y, _ in pairs]
        )

    def sample(self, num_samples: int = 1, seed: int = 0) -> np.ndarray:
        """[S, H, P]. Steps are drawn independently, so their sums have thinner tails than `value_at_risk` assumes."""
        count = checks.whole_number("num_samples", num_samples, 1)
        checks.fits_memory("The samples", count * len(self._steps) * self._schema.num_outputs, "Draw fewer at a time.")
        rng = np.random.default_rng(checks.whole_number("seed", seed, 0))
        draws = np.stack([self._tails.sample(step, count, rng) for step in self._steps], 1)
        draws = draws.cumsum(1) if self._cumulative else draws
        return draws[..., 0] if self._schema.is_vector else draws

    def _weights(self, weights: Any) -> np.ndarray:
        held = self._active / self._active.sum() if weights is None else read_weights(weights, self._schema)
        if idle := [self._schema.output_label(own) for own in np.flatnonzero((held != 0) & ~self._active)]:
            message = f"The portfolio holds assets with no recent returns, whose risk is a guess: {listed(idle)}."
            warnings.warn(f"{message} Give their returns, or leave them out.", PanelWarning, stacklevel=2)
        return held[None]

    def _risk(self, weights: Any, level: float) -> np.ndarray:
        held, level = self._weights(weights), checks.between("level", level, 0.5, 1, 0.99)
        return np.hstack([self._tails.marginals(row, held).risk(level) for row in self._rows])

    def portfolio_volatility(self, weights: Any = None) -> Any:
        """[H]. Weights are a list or a mapping by name; by default equal over the assets that still trade."""
        held = self._weights(weights)
        return self._by_step([np.linalg.norm(row.exposures(held)) for row in self._rows], "volatility")

    def value_at_risk(self, weights: Any = None, level: float = 0.99) -> Any:
        """[H]: the loss that the portfolio exceeds with probability 1 - `level`, as a positive return."""
        return self._by_step(self._risk(weights, level)[0], "value_at_risk")

    def expected_shortfall(self, weights: Any = None, level: float = 0.99) -> Any:
        """[H]: the portfolio's mean loss when that exceeds the value at risk."""
        return self._by_step(self._risk(weights, level)[1], "expected_shortfall")

    def minimum_variance_weights(self) -> Any:
        """[H, P]: they sum to 1, may be negative, and are zero for assets that have stopped trading."""
        weights = np.zeros((len(self._rows), len(self._active)))
        for own, row in zip(weights, self._rows, strict=True):
            own[self._active] = row.columns(self._active).minimum_variance_weights()
        return self._by_asset(weights)
