"""The GPRN's noise process as published: the generalised Wishart process of Wilson and Ghahramani (2011)."""

from dataclasses import dataclass
from typing import Any, Self

import gpflow
import numpy as np
import pandas as pd

from mogp.data.checked_table import CheckedTable, read_inputs
from mogp.support import checks
from mogp.support.files import FilePath
from mogp.volatility.dates import Calendar, in_time_order
from mogp.volatility.forecast import Forecast
from mogp.volatility.forecaster import FEWEST_ROWS, FittedEngine, Forecaster, Record
from mogp.volatility.matrices import Factored, correlations
from mogp.volatility.outlook import Outlook
from mogp.volatility.panel import read_returns
from mogp.volatility.tails import Student
from mogp.volatility.units import Convention
from mogp.volatility.wishart_paths import NO_DATE, NUM_PATHS, Reweighed, fit_network, mean_covariance

_LENGTHSCALE = 30.0  # steps


@dataclass(frozen=True)
class CovariancePath:
    """Posterior means [N, K, K] and the ends of their credible bands, at the rows in `index`."""

    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    index: pd.Index | None


class WishartProcess(Forecaster):
    """Σ(x) = W(x) diag(σ_f²) W(x)ᵀ + diag(σ_y²), where each entry of W is a Gaussian process over time or other inputs.

    Args:
        num_latents: the number of columns of W.
        kernel: any GPflow kernel for W; it is copied, then optimised. Time is counted in rows. None is a Matérn-3/2.
        inference: "vb", or "ess" for posterior sampling.
        num_draws: the draws of each of four chains, for "ess".
        window: the most rows of the latest that a fit over time uses.
        seed: fixes every random choice.
    """

    _most_assets = 200

    def __init__(
        self,
        num_latents: int = 1,
        *,
        kernel: Any = None,
        inference: str = "vb",
        num_draws: int = 400,
        window: int = 1000,
        seed: int = 0,
    ) -> None:
        self.num_latents = num_latents
        self.kernel = kernel
        self.inference = inference
        self.num_draws = num_draws
        self.window = window
        self.seed = seed

    def fit(self, returns: Any, log_dir: FilePath | None = None, inputs: Any = None) -> Self:
        """As for every forecaster. `inputs` [T, D], in the order of the rows given, take the place of time."""
        table = read_returns(returns)
        if inputs is not None:
            if len(read_inputs(inputs).values) != len(table.values):
                raise ValueError(
                    f"inputs has {len(inputs):,} rows and returns {len(table.values):,}. Give one for each."
                )
            if isinstance(table.index, pd.DatetimeIndex):  # the returns may have been put in order
                numbered = returns.to_frame() if returns.ndim == 1 else returns.copy()
                numbered[object()] = np.arange(len(numbered))
                order = in_time_order(numbered, "returns").iloc[:, -1].to_numpy()
                inputs = (
                    inputs.iloc[order] if isinstance(inputs, pd.Series | pd.DataFrame) else np.asarray(inputs)[order]
                )
        return self._fit(table, Convention.of(returns, table), log_dir, inputs=inputs)

    def _fit(self, table: CheckedTable, convention: Convention, log_dir: FilePath | None, **more: Any) -> Self:
        rows = table.values[-self._rows_used(more.get("inputs")) :]
        for position in np.flatnonzero(np.isfinite(rows).sum(0) < 2)[:1]:
            raise ValueError(f"{table.column(position)} has no returns to fit. Drop it, or use GPRNVolatility.")
        return super()._fit(table, convention, log_dir, **more)._dated(table.index)

    def _dated(self, index: pd.Index | None) -> Self:
        if isinstance(index, pd.DatetimeIndex):
            dates = self._engine.dates
            dates[-len(index) :] = index.to_numpy(NO_DATE.dtype)[-len(dates) :]
        return self

    def _rows_used(self, inputs: Any) -> int:
        return checks.whole_number("window", self.window, FEWEST_ROWS) if inputs is None else len(inputs)

    def _learn(self, X: np.ndarray, units: np.ndarray, record: Record, inputs: Any = None) -> FittedEngine:
        rows = X[-self._rows_used(inputs) :]
        scales = _LENGTHSCALE if inputs is None else np.maximum(read_inputs(inputs).values.std(0), 1e-9)
        settings = {
            "num_latents": checks.whole_number("num_latents", self.num_latents, 1, 50),
            "weight_kernel": gpflow.kernels.Matern32(lengthscales=scales) if self.kernel is None else self.kernel,
            "node_kernel": gpflow.kernels.Constant(1e-4),  # returns have no signal, only the nodes' noise
            "mean_process": False,
            "weight_offset": False,
            "inference": self.inference,
            "num_draws": self.num_draws,
            "max_draws": self.num_draws,
            "stored_draws": 100,
            "progress": False,
            "seed": self.seed,
        }
        model = fit_network(settings, np.arange(len(X) - len(rows), len(X)) if inputs is None else inputs, rows)
        for bound in model.history_["bound"]:
            record({"log_score": bound / np.isfinite(rows).sum()})
        engine = Reweighed(settings, self.window, model._fitted, rows, np.full(len(rows), NO_DATE), 0, len(X))
        parameters = {"num_latents": self.num_latents, "over_time": float(inputs is None)}
        return FittedEngine(engine, Student(None), parameters, model.converged_, (model.summary(),))

    @property
    def _engine(self) -> Reweighed:
        engine = self._fitted.engine
        assert isinstance(engine, Reweighed)
        return engine

    def _require_time(self, method: str) -> None:
        if not self._fitted.parameters["over_time"]:
            raise ValueError(f"This model was fitted on inputs, so {method} does not apply. Use forecast_at(inputs).")

    def update(self, returns: Any, accept: bool = False) -> Self:
        self._require_time("update")
        return super().update(returns, accept)

    def update_prices(self, prices: Any, **options: Any) -> Self:
        self._require_time("update_prices")
        return super().update_prices(prices, **options)

    def _check_room(self, listings: list[Any]) -> None:
        raise ValueError(
            f"A WishartProcess cannot take in new assets, such as {listings[0]!r}. Drop them, or fit again."
        )

    def _reached(self, calendar: Calendar | None, index: pd.Index | None) -> Self:
        return super()._reached(calendar, index)._dated(index)

    def forecast(self, horizon: int = 1, cumulative: bool = False, **simulation: Any) -> Forecast:
        self._require_time("forecast")
        return super().forecast(horizon, cumulative, **simulation)

    def _values_per_step(self) -> int:
        return 3 * NUM_PATHS * self.num_latents * len(self._fitted.sizes)

    def _paths(self, inputs: Any) -> tuple[Factored, pd.Index | None]:
        engine, calendar = self._engine, self._fitted.calendar
        if inputs is None:
            self._require_time("a path with no inputs")
            steps = np.arange(engine.num_steps - len(engine.rows), engine.num_steps - engine.num_later)
            dates = pd.DatetimeIndex(engine.dates[: len(steps)], name="date")
            if calendar and calendar.last.tz:
                dates = dates.tz_localize("UTC").tz_convert(calendar.last.tz)
            inputs = pd.Series(steps, steps if dates.hasnans else dates)
        table = engine.fitted.schema.inputs(inputs)
        checks.fits_memory("The paths", len(table.values) * self._values_per_step(), "Give fewer inputs at a time.")
        return engine.draw(table.values, self.seed), table.index

    def forecast_at(self, inputs: Any) -> Forecast:
        """The distribution of the returns at each row of `inputs`, under the last fit."""
        (paths, index), state = self._paths(inputs), self._fitted
        weights = np.full(len(paths.noise), 1 / len(paths.noise))
        steps = [
            mean_covariance(paths, row, weights)._replace(scale=state.sizes) for row in range(paths.noise.shape[1])
        ]
        return Forecast(
            Outlook(steps, state.tails, state.convention), state.schema, index, state.active, range(len(steps))
        )

    def covariance_path(
        self, inputs: Any = None, level: float = 0.95, outputs: Any = None, correlation: bool = False
    ) -> CovariancePath:
        """Covariances, or correlations, between the assets in `outputs`; by default over the rows of the last fit."""
        level, state = checks.between("level", level, 0, 1, 0.95), self._fitted
        (paths, index), chosen = self._paths(inputs), state.schema.positions(outputs)
        N, units = paths.noise.shape[1], state.sizes[chosen]
        result = np.empty((3, N, len(chosen), len(chosen)))
        for row in range(N):
            loadings, noise = paths.loadings[:, row][..., chosen] * units, paths.noise[:, row, chosen] * units**2
            draws = loadings.swapaxes(1, 2) @ loadings + noise[..., None] * (chosen[:, None] == chosen)
            draws = correlations(draws) if correlation else draws
            result[:, row] = draws.mean(0), *np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], 0)
        return CovariancePath(result[0], result[1], result[2], index)

    def _first_forecast(self) -> Forecast:
        fitted = self._engine.fitted
        return self.forecast_at(fitted.schema.as_given(fitted.typical_inputs[:1]))
