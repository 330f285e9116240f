"""The GPRN's noise process as published: the generalised Wishart process of Wilson and Ghahramani (2011)."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import gpflow
import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

import mogp
from mogp.data.checked_table import CheckedTable, read_inputs
from mogp.data.schema import Schema
from mogp.support import checks
from mogp.support.blas import one_blas_thread
from mogp.support.files import FilePath
from mogp.volatility.dates import in_time_order
from mogp.volatility.forecast import Forecast
from mogp.volatility.forecaster import FEWEST_ROWS, FittedEngine, Forecaster, Recorder
from mogp.volatility.matrices import Factored, correlations
from mogp.volatility.outlook import Outlook
from mogp.volatility.panel import Convention, read_returns
from mogp.volatility.state import ForecasterState
from mogp.volatility.tails import Student
from mogp.volatility.wishart_draws import KnotFeatures, WishartDraws
from mogp.volatility.wishart_paths import NO_DATE, WishartParticles, knots_over, mean_covariance
from mogp.volatility.wishart_sampler import WishartChain, constant_start

_LENGTHSCALE = 30.0  # rows
_MOST_KNOTS = 50
_MOST_AUTOMATIC_NODES = 3
_ROWS_PER_INDUCING_POINT, _INDUCING_POINTS = 10, (20, 100)


@dataclass(frozen=True)
class CovariancePath:
    """Posterior means [N, K, K] and the ends of their credible bands, at the rows in `index`."""

    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    index: pd.Index | None


def _freedom(draws: WishartDraws, rng: np.random.Generator) -> float:
    """Of the t with the kurtosis of a Gaussian whose log variance is as uncertain as the next day's overall level."""
    following = draws.propagated(draws.processes[:, -1], 1, rng)
    variance = draws.day_variance + np.var(following[:, 0] + following[:, 1:].mean(1))
    return float(4 + 2 / np.expm1(variance))


@dataclass(eq=False, repr=False)
class WishartProcess(Forecaster):
    """Σ(x) = W(x) diag(σ_f²(x)) W(x)ᵀ + diag(σ_y²(x)), where each entry of W is a Gaussian process over time or inputs.

    Over time, the log levels σ_f² and σ_y² are Matérn-1/2 processes; over other inputs they are constant. A GPRN fits
    the kernel, and the posterior is then drawn by Gibbs sampling.

    Args:
        num_latents: the number of columns of W. "auto" is one for every two assets, and at most three.
        kernel: any GPflow kernel for W; it is copied, then optimised. Time is counted in rows. None is a Matérn-1/2
            over time, and a Matérn-3/2 over other inputs.
        inference: how the GPRN fits the kernel: "vb", or "ess" for sampling.
        num_draws: the sweeps of the Gibbs sampler after half as many to warm up, and the draws of each "ess" chain.
        window: the most rows of the latest that a fit over time uses.
        seed: fixes every random choice.
    """

    _most_assets = 200

    num_latents: int | str = "auto"
    _: KW_ONLY
    kernel: Any = None
    inference: str = "vb"
    num_draws: int = 400
    window: int = 1000
    seed: int = 0

    def fit(self, returns: Any, log_dir: FilePath | None = None, inputs: Any = None) -> Self:
        """As for every forecaster. `inputs` [T, D], in the order of the rows given, take the place of time."""
        table = read_returns(returns)
        if inputs is not None:
            if len(read_inputs(inputs).values) != (count := len(table.values)):
                raise ValueError(f"inputs has {len(inputs):,} rows and returns {count:,}. Give one for each.")
            if isinstance(table.index, pd.DatetimeIndex):  # the returns may have been put in order
                numbered = returns.to_frame() if returns.ndim == 1 else returns.copy()
                numbered[object()] = np.arange(len(numbered))
                order = in_time_order(numbered, "returns").iloc[:, -1].to_numpy()
                inputs = inputs.iloc[order] if hasattr(inputs, "iloc") else np.asarray(inputs)[order]
        return self._fit(table, Convention.of(returns, table), log_dir, inputs=inputs)

    def _fit(self, table: CheckedTable, convention: Convention, log_dir: FilePath | None, **more: Any) -> Self:
        rows = table.values[-self._rows_used(more.get("inputs")) :]
        for position in np.flatnonzero(np.isfinite(rows).sum(0) < 2)[:1]:
            raise ValueError(f"{table.column(position)} has no returns to fit. Drop it, or use GPRNVolatility.")
        return super()._fit(table, convention, log_dir, **more)

    def _dated(self, index: pd.Index | None) -> Self:
        if isinstance(index, pd.DatetimeIndex):
            dates = self._engine.dates
            dates[-len(index) :] = index.to_numpy(NO_DATE.dtype)[-len(dates) :]
        return self

    def _rows_used(self, inputs: Any) -> int:
        return checks.whole_number("window", self.window, FEWEST_ROWS) if inputs is None else len(inputs)

    def _learn(self, X: np.ndarray, units: np.ndarray, record: Recorder, inputs: Any = None) -> FittedEngine:
        rows, over_time = X[-self._rows_used(inputs) :], inputs is None
        Q = checks.whole_number("num_latents", self.num_latents, 1, 50, auto=True)
        Q = Q or min(-(-X.shape[1] // 2), _MOST_AUTOMATIC_NODES)
        count = checks.whole_number("num_draws", self.num_draws, 10)
        table = read_inputs(np.arange(len(X) - len(rows), len(X)) if over_time else inputs)
        network = self._fit_kernel(table.values, rows, over_time)
        distinct = np.unique(table.values, axis=0)
        knots = distinct[np.unique(np.linspace(0, len(distinct) - 1, _MOST_KNOTS).round().astype(int))]
        knots = knots_over(len(X) - len(rows), len(X)) if over_time else knots
        features = KnotFeatures(network.weight_kernels_[0], knots)
        with one_blas_thread():
            start, rng = constant_start(features, rows, Q), np.random.default_rng(self.seed)
            draws = WishartChain(table.values, rows, start, over_time, rng).run(count // 2, count, record)
        schema = Schema.of(table, CheckedTable.of_outputs(rows, None))
        engine = WishartParticles(draws, schema, self.window, self.seed, rows, np.full(len(rows), NO_DATE), len(X))
        freedom = _freedom(draws, rng)
        parameters = {"num_latents": Q, "over_time": float(over_time), "freedom": freedom}
        return FittedEngine(engine, Student(freedom), parameters, network.converged_)

    def _fit_kernel(self, X: np.ndarray, returns: np.ndarray, over_time: bool) -> Any:
        """The published model, with one node and constant levels. Over time, it gets devolatilised returns."""
        kernel = gpflow.kernels.Matern32(lengthscales=np.maximum(X.std(0), 1e-9))
        if over_time:
            kernel, squares = gpflow.kernels.Matern12(lengthscales=_LENGTHSCALE), pd.DataFrame(returns**2).mean(axis=1)
            returns = returns / np.sqrt(squares.rolling(21, 1, center=True).mean().to_numpy() + 0.01)[:, None]
        network = mogp.GPRN(
            num_latents=1,
            weight_kernel=kernel if self.kernel is None else self.kernel,
            node_kernel=gpflow.kernels.Constant(1e-4),  # returns have no signal, only the nodes' noise
            mean_process=False,
            weight_offset=False,
            # Left to itself, a fit that starts smooth keeps two or three, and so never finds faster changes.
            num_inducing=int(np.clip(len(X) // _ROWS_PER_INDUCING_POINT, *_INDUCING_POINTS)),
            inference=self.inference,
            num_draws=self.num_draws,
            max_draws=self.num_draws,
            progress=False,
            seed=self.seed,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # its advice names other settings
            network.fit(X, returns)
        if not network.converged_:
            mend = "Raise num_draws." if self.inference == "ess" else "Try another kernel."
            warnings.warn(f"The Wishart process's kernel has not converged. {mend}", ConvergenceWarning, stacklevel=2)
        return network

    @property
    def _engine(self) -> WishartParticles:
        engine = self._fitted.engine
        assert isinstance(engine, WishartParticles)
        return engine

    def _over_time(self, method: str) -> ForecasterState:
        if not self._fitted.parameters["over_time"]:
            raise ValueError(f"This model was fitted on inputs, so {method} does not apply. Use forecast_at(inputs).")
        return self._fitted

    def _check_room(self, listings: list[Any]) -> None:
        self._engine.add_assets(len(listings))  # which refuses, before any row is taken in

    def _values_per_step(self) -> int:
        return 3 * max(self._engine.draws.coefficients[:, :, 0].size, len(self._fitted.sizes) ** 2)

    def _paths(self, inputs: Any) -> tuple[Factored, pd.Index | None]:
        engine, calendar = self._engine, self._fitted.calendar
        if inputs is None:
            self._over_time("a path with no inputs")
            steps = np.arange(engine.num_steps - len(engine.rows), engine.num_steps - engine.num_later)
            dates = pd.DatetimeIndex(engine.dates[: len(steps)], name="date")
            if calendar and calendar.last.tz:
                dates = dates.tz_localize("UTC").tz_convert(calendar.last.tz)
            inputs = pd.Series(steps, steps if dates.hasnans else dates)
        table = engine.schema.inputs(inputs)
        checks.fits_memory("The paths", len(table.values) * self._values_per_step(), "Give fewer inputs at a time.")
        return engine.draws.at(table.values, np.random.default_rng(self.seed)), table.index

    def forecast_at(self, inputs: Any) -> Forecast:
        """The distribution of the returns at each row of `inputs`, under the last fit."""
        (paths, index), state = self._paths(inputs), self._fitted
        steps = [mean_covariance(row)._replace(scale=state.sizes) for row in map(Factored, paths.loadings, paths.noise)]
        outlook = Outlook(steps, state.tails, state.convention)
        return Forecast(outlook, state.schema, index, state.active, range(len(steps)))

    def covariance_path(
        self, inputs: Any = None, level: float = 0.95, outputs: Any = None, correlation: bool = False
    ) -> CovariancePath:
        """Covariances, or correlations, between the assets in `outputs`; by default over the rows of the last fit."""
        level, state = checks.between("level", level, 0, 1, 0.95), self._fitted
        (paths, index), chosen = self._paths(inputs), state.schema.positions(outputs)
        N, units = len(paths.noise), state.sizes[chosen]
        result = np.empty((3, N, len(chosen), len(chosen)))
        for row in range(N):
            loadings, noise = paths.loadings[row][..., chosen] * units, paths.noise[row][:, chosen] * units**2
            draws = loadings.swapaxes(1, 2) @ loadings + noise[..., None] * (chosen[:, None] == chosen)
            draws = correlations(draws) if correlation else draws
            result[:, row] = draws.mean(0), *np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], 0)
        return CovariancePath(result[0], result[1], result[2], index)

    def _first_forecast(self) -> Forecast:
        engine = self._engine
        return self.forecast_at(engine.schema.as_given(engine.draws.features.knots[-1:]))
