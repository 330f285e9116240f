"""The distribution of future returns, in the user's units and with their labels."""

import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mogp.data.schema import Schema
from mogp.support import checks
from mogp.support.wording import listed
from mogp.volatility.dates import Calendar, shown, span
from mogp.volatility.matrices import Covariance, correlations
from mogp.volatility.outlook import Outlook
from mogp.volatility.panel import PanelWarning, read_rows
from mogp.volatility.portfolios import EQUAL, MEASURES, Portfolios, read_portfolios
from mogp.volatility.tails import StudentMixtures

_BLOCK = 256  # assets


class Forecast:
    """Returns of P assets at each of H steps ahead, or summed up to each step. Their mean is zero.

    Row k is the return that ends k steps after the last row that the model saw. Each quantity is computed when asked
    for, and later updates of the model leave it as it is.

    Weights are a list or a mapping by name; by default equal over the assets that still trade. Several portfolios are
    a table's rows or a mapping by name, and add a last axis to a result. If the returns were made from prices, losses
    are in simple returns.
    """

    def __init__(
        self, outlook: Outlook, schema: Schema, labels: Calendar | pd.Index | None, active: np.ndarray, steps: range
    ) -> None:
        self._outlook, self._schema, self._labels, self._active, self._steps = outlook, schema, labels, active, steps

    def __repr__(self) -> str:
        return f"<Forecast of {self._schema.num_outputs:,} assets at {len(self._steps):,} steps>"

    @cached_property
    def _rows(self) -> list[Covariance]:
        return [self._outlook.covariance(step) for step in self._steps]

    @cached_property
    def index(self) -> pd.Index | None:
        """The rows' dates, or steps from 1; None if the returns had no labels."""
        if isinstance(self._labels, Calendar):
            return self._labels.following(self._steps.stop)[self._steps.start :]
        if self._labels is None:
            return None if self._schema.output_names is None else self._numbered
        return self._labels[self._steps.start :]

    @property
    def _numbered(self) -> pd.Index:
        return pd.RangeIndex(self._steps.start + 1, self._steps.stop + 1, name="step")

    @property
    def _row_labels(self) -> pd.Index:
        return self._numbered if self.index is None else self.index

    @property
    def as_of(self) -> pd.Timestamp | None:
        """The date of the last row that the model had seen, if the rows had dates."""
        return self._labels.last if isinstance(self._labels, Calendar) else None

    @property
    def units(self) -> str:
        """In words: "fractions", "percent", or "the returns' units" where those are not known."""
        return self._outlook.convention.name

    @property
    def _since(self) -> str:
        """For titles: " after 2020-03-13", or nothing if the rows had no dates."""
        return "" if self.as_of is None else f" after {shown(self.as_of)}"

    def _span(self, num_steps: int) -> str:
        """For titles: such as "10 days"."""
        return span(num_steps, self._labels if isinstance(self._labels, Calendar) else None)

    @property
    def _title(self) -> str:
        """What the first row is, such as "returns over 10 days to 2020-03-27"."""
        label, steps = self._row_labels[0], self._steps[0] + 1 if self._outlook.cumulative else 1
        return f"returns over {self._span(steps)} to {shown(label) if self.as_of else f'step {label}'}"

    def last_step(self) -> "Forecast":
        """The last row alone: for a cumulative forecast, the return over the whole horizon."""
        return Forecast(self._outlook, self._schema, self._labels, self._active, self._steps[-1:])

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
        result = np.empty((len(self._rows), len(positions), len(positions)))
        for step, row in enumerate(self._rows):
            result[step] = row.matrix() if outputs is None else row.block(positions)
        return result

    def correlation(self, outputs: Any = None) -> np.ndarray:
        """[H, K, K], as `covariance`."""
        return correlations(self.covariance(outputs))

    def _matrices(self, values: np.ndarray, outputs: Any) -> pd.DataFrame:
        names = pd.Index(self._schema.labels_at(self._schema.positions(outputs)), name="asset")
        rows = pd.MultiIndex.from_product([self._row_labels, names])
        return pd.DataFrame(values.reshape(-1, len(names)), rows, names.rename(None))

    def covariance_table(self, outputs: Any = None) -> pd.DataFrame:
        """`covariance` with labels: rows by date and asset, and columns by asset."""
        return self._matrices(self.covariance(outputs), outputs)

    def correlation_table(self, outputs: Any = None) -> pd.DataFrame:
        """`correlation` with labels, as `covariance_table`."""
        return self._matrices(self.correlation(outputs), outputs)

    def _of_each(self, row: Covariance, measure: Callable[[StudentMixtures, slice], np.ndarray]) -> np.ndarray:
        """[P]: a measure of each asset's marginal, a block of assets at a time."""
        P = self._schema.num_outputs
        blocks = ((np.eye(min(_BLOCK, P - k), P, k), slice(k, k + _BLOCK)) for k in range(0, P, _BLOCK))
        return np.concatenate([measure(self._outlook.tails.marginals(row, block), some) for block, some in blocks])

    def quantile(self, probability: float) -> Any:
        """[H, P]: the return that each asset falls below with this probability."""
        probability = checks.between("probability", probability, 0, 1, 0.01)

        def of(row: Covariance | np.ndarray) -> np.ndarray:
            if isinstance(row, Covariance):
                return self._of_each(row, lambda marginals, _: marginals.quantile(probability))
            return np.quantile(row, probability, 0)

        return self._by_asset(list(map(of, self._outlook.distributions(self._steps))))

    @property
    def median(self) -> Any:
        """[H, P]"""
        return self.quantile(0.5)

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """The lower and upper ends [H, P] of the central interval with this probability."""
        level = checks.between("level", level, 0, 1, 0.95)
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def log_density(self, returns: Any, joint: bool = True) -> Any:
        """[H]: the joint log density of each row's returns that are not NaN. With joint=False, each cell's [H, P].

        A sum has its own covariance here, but the shape of one step.
        """
        values = read_rows(returns, self._schema)[0]
        if len(values) != len(self._rows):
            raise ValueError(f"returns has {len(values):,} rows. Give one for each of {len(self._rows):,} steps.")

        def of(row: Covariance, y: np.ndarray) -> Any:
            if not joint:
                return self._of_each(row, lambda marginals, assets: marginals.log_density(y[assets]))
            return self._outlook.tails.log_density(row.columns(seen), y[seen]) if (seen := ~np.isnan(y)).any() else 0.0

        found = list(map(of, self._rows, values))
        return self._by_step(found, "log_density") if joint else self._by_asset(found)

    def sample(self, num_samples: int = 1, seed: int = 0) -> np.ndarray:
        """[S, H, P]: paths on which each step's returns move the volatility of later ones."""
        count, outlook = checks.whole_number("num_samples", num_samples, 1), self._outlook
        checks.fits_memory("The samples", count * len(outlook.steps) * len(self._active), "Draw fewer at a time.")
        draws = np.stack(list(outlook.paths(count, checks.whole_number("seed", seed, 0))), 1)
        draws = (draws.cumsum(1) if outlook.cumulative else draws)[:, self._steps.start :]
        return draws[..., 0] if self._schema.is_vector else draws

    def _portfolios(self, weights: Any, money: bool = False) -> Portfolios:
        if weights is None:
            if money:
                raise ValueError("Risk in money needs positions. Give the money that is held in each asset.")
            return Portfolios(self._active[None] / self._active.sum(), [EQUAL], True)
        held = read_portfolios(weights, self._schema)
        if idle := self._schema.labels_at(np.flatnonzero(held.weights.any(0) & ~self._active)):
            message = f"The portfolio holds assets with no recent returns, whose risk is a guess: {listed(idle)}."
            warnings.warn(f"{message} Give their returns, or leave them out.", PanelWarning, stacklevel=3)
        return held._replace(weights=self._outlook.convention.in_money(held.weights)) if money else held

    def _by_portfolio(self, values: np.ndarray, held: Portfolios, name: str) -> Any:
        if held.is_single:
            return self._by_step(values[:, 0], name)
        return pd.DataFrame(values, self._row_labels, pd.Index(held.names, name="portfolio"))

    def _volatilities(self, held: Portfolios) -> np.ndarray:
        return np.array([row.volatilities(held.weights) for row in self._rows])

    def _losses(self, held: Portfolios, level: float, by_asset: bool = False) -> np.ndarray:
        return self._outlook.losses(held.weights, checks.between("level", level, 0.5, 1, 0.99), self._steps, by_asset)

    def portfolio_volatility(self, weights: Any = None) -> Any:
        """[H]: the standard deviation of the weighted sum of returns."""
        held = self._portfolios(weights)
        return self._by_portfolio(self._volatilities(held), held, "volatility")

    def value_at_risk(self, weights: Any = None, level: float = 0.99) -> Any:
        """[H]: the loss that the portfolio exceeds with probability 1 - `level`, as a positive return."""
        held = self._portfolios(weights)
        return self._by_portfolio(self._losses(held, level)[:, 0], held, "value_at_risk")

    def expected_shortfall(self, weights: Any = None, level: float = 0.99) -> Any:
        """[H]: the portfolio's mean loss when that exceeds the value at risk."""
        held = self._portfolios(weights)
        return self._by_portfolio(self._losses(held, level)[:, 1], held, "expected_shortfall")

    def _stated(self, table: pd.DataFrame, steps: np.ndarray, level: float, money: bool) -> pd.DataFrame:
        horizon = steps + 1 if self._outlook.cumulative else 1
        table = table.assign(horizon=horizon, level=level, units="money" if money else self.units)
        return table if self.as_of is None else table.assign(as_of=self.as_of)

    def risk(self, weights: Any = None, level: float = 0.99, *, money: bool = False) -> pd.DataFrame:
        """Volatility, value at risk and expected shortfall by date and portfolio, with their horizon and units.

        With `money`, the weights are the money held in each asset, and the results are in money.
        """
        held = self._portfolios(weights, money)
        values = np.concatenate([self._volatilities(held)[:, None], self._losses(held, level)], 1)  # [H, 3, K]
        rows = pd.MultiIndex.from_product([self._row_labels, pd.Index(held.names, name="portfolio")])
        table = pd.DataFrame(values.swapaxes(1, 2).reshape(-1, 3), rows, MEASURES)
        return self._stated(table, np.repeat(self._steps, len(held.names)), level, money)

    def contributions(self, weights: Any = None, level: float = 0.99, *, money: bool = False) -> pd.DataFrame:
        """Each held asset's share of the last row of `risk`, by portfolio and asset. A hedge's is negative."""
        last, held = self.last_step(), self._portfolios(weights, money)
        sizes = held.weights * (self._outlook.convention.scale if money else 1.0)
        of_volatility = held.weights * last._rows[0].times(held.weights) / last._volatilities(held).T  # w ∂σ/∂w
        values = np.array([sizes, of_volatility, *last._losses(held, level, True)[0]])
        portfolios, assets = np.nonzero(sizes)
        labels = [[held.names[k] for k in portfolios], self._schema.labels_at(assets)]
        rows = pd.MultiIndex.from_arrays(labels, names=["portfolio", "asset"])
        table = pd.DataFrame(values[:, portfolios, assets].T, rows, ["position" if money else "weight", *MEASURES])
        return self._stated(table, np.array(self._steps[-1]), level, money)

    def minimum_variance_weights(self) -> Any:
        """[H, P]: they sum to 1, may be negative, and are zero for assets that have stopped trading."""
        weights = np.zeros((len(self._rows), len(self._active)))
        for step, row in enumerate(self._rows):
            weights[step, self._active] = row.columns(self._active).minimum_variance_weights()
        return self._by_asset(weights)
