"""The posterior of an evenly spaced series: tables on its rows, interpolated between them and forecast beyond."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy.signal import fftconvolve

from mogp.kernels.matern import DISTANCE_FACTORS, profile
from mogp.linalg import ops
from mogp.linalg.devices import current_backend
from mogp.linalg.ops import Array
from mogp.linalg.tracing import stored
from mogp.local.chunked import ChunkedArray
from mogp.local.descriptions import Summand
from mogp.local.forecast import LatentForecast
from mogp.local.gaps import Gaps
from mogp.local.grid import TimeGrid, jittered, on_circle
from mogp.local.series import Circulant, SeriesPrior, modulated
from mogp.posteriors.draws import Streams
from mogp.posteriors.local import Errors, LocalMoments, LocalPosterior

_FAMILIES = {0.5: "Matern12", 1.5: "Matern32", 2.5: "Matern52"}
_TAPS = np.arange(-2, 4)
# Keys' (1981) cubic convolution on six rows, from the constant term up. Its slope is continuous.
_CUBIC = np.array([[0, 0, 12, 0, 0, 0], [1, -8, 0, 8, -1, 0], [-2, 15, -28, 20, -6, 1], [1, -7, 16, -16, 7, -1]]) / 12
_BRIDGE_TERMS = np.arange(1, 5)  # of the sine series of a Brownian bridge, for draws between two rows
_LEAST_MEMORY, _REMEMBERED_CYCLES = 2048, 10  # the rows that a forecast is made from
_HALO = 512, 16_384  # the least and the most rows, on each side of some, that are solved for with them
_FADING_ROWS = 8
_MOST_EMPTY = 1_000_000  # rows that an update may skip


@dataclass(frozen=True)
class SeriesPosterior(LocalPosterior):
    prior: SeriesPrior
    grid: TimeGrid
    trend: np.ndarray  # [2, P]: the level at the first row and the slope of a straight line, which the tables leave out
    signal: ChunkedArray  # [N, P], its mean

    @property
    def marginal_cost(self) -> int:
        return 2 * len(_TAPS) * self.trend.shape[1]

    @property
    def _innovation_variances(self) -> np.ndarray:
        return self.prior.innovation_variances

    def _summands(self) -> list[Summand]:
        spectra, step = self.prior.spectra, self.grid.step
        materns = [Summand(_FAMILIES[order], np.array([step * length])) for order, length in spectra.materns]
        return materns + [
            Summand("Matern12", np.array([step * memory]), step * period, k) for period, memory, k in spectra.cycles
        ]

    @cached_property
    def _longest_period(self) -> float:
        return self.prior.spectra.periods.max(initial=1.0)

    @cached_property
    def _memory(self) -> int:
        return int(max(_LEAST_MEMORY, _REMEMBERED_CYCLES * self._longest_period))

    @cached_property
    def _horizon(self) -> int:
        """The rows that are forecast at each end. Beyond them, their last cycle repeats."""
        return int(max(min(self._memory, len(self.filled)), 2 * self._longest_period)) + len(_TAPS)

    def _extension(self, rows: np.ndarray) -> LatentForecast:
        latents = self.mixing.latents(self.filled[rows].astype(float))
        return LatentForecast.of(latents, self.prior.spectra, self.prior.variances, self._horizon)

    @cached_property
    def _forecast(self) -> LatentForecast:
        return self._extension(np.arange(max(len(self.filled) - self._memory, 0), len(self.filled)))

    @cached_property
    def _backcast(self) -> LatentForecast:
        return self._extension(np.arange(min(self._memory, len(self.filled)))[::-1])

    def _beyond(self, rows: np.ndarray) -> list[tuple[np.ndarray, np.ndarray, LatentForecast]]:
        """For each end that some of the rows lie beyond: which do, how far, and its forecast."""
        ends = (rows - len(self.filled), "_forecast"), (-1 - rows, "_backcast")
        return [(steps >= 0, steps[steps >= 0], getattr(self, end)) for steps, end in ends if (steps >= 0).any()]

    @cached_property
    def _halfway_variances(self) -> np.ndarray:
        """[J]: of the error of interpolating the signal, halfway between two rows."""
        places, weights = np.r_[0.5, _TAPS], np.r_[-1, 0.5 ** np.arange(4) @ _CUBIC]
        errors = []
        for smoothness, length in self.prior.spectra.materns:
            family = _FAMILIES[smoothness]
            squares = DISTANCE_FACTORS[family] * np.square(np.subtract.outer(places, places) / length)
            errors.append(max(weights @ profile(family, squares)[0] @ weights, 0.0))
        return self.prior.variances[:, 1 : 1 + len(errors)] @ errors

    def _positions(self, X: Array) -> tuple[Array, Array]:
        """The row before each input, within the horizon, and how far past it the input lies."""
        positions, period = self.grid.positions(X[:, 0]), self._longest_period
        first, last = len(_TAPS) - self._horizon, len(self.filled) + self._horizon - len(_TAPS)
        turns = ops.floor(ops.maximum(first - positions + period, 0.0) / period)
        turns -= ops.floor(ops.maximum(positions - last + period, 0.0) / period)
        positions = ops.clip(positions + period * turns, first, last)
        rows = ops.floor(positions + 1e-6)
        return ops.cast(rows, np.int64), positions - rows

    def _line(self, positions: Array) -> Array:
        return self.trend[0] + positions * self.trend[1]

    def _signal_at(self, rows: np.ndarray) -> np.ndarray:
        signal = self.signal[rows.clip(0, len(self.signal) - 1)].astype(float)
        for are_beyond, steps, forecast in self._beyond(rows):
            signal[are_beyond] = self.mixing.outputs(forecast.mean[steps])
        return signal

    def _latent_signal_at(self, rows: np.ndarray) -> np.ndarray:
        white = self.prior.variances[:, 0]
        variances = np.tile(white * np.maximum(1 - white / self.prior.innovation_variances, 0), (len(rows), 1))
        for are_beyond, steps, forecast in self._beyond(rows):
            variances[are_beyond] = np.maximum(forecast.variance[steps] - white, variances[are_beyond])
        return variances

    def _variances_at(self, rows: np.ndarray) -> np.ndarray:
        """[N, 3, P]: the amplitudes, the signal's variance without them, and the gaps' variance."""
        gaps = self.gap_variances[rows.clip(0, len(self.filled) - 1)]
        # The inflation mends variances that were measured on the very rows nearby. A forecast's are not.
        distances = np.abs(rows - rows.clip(0, len(self.filled) - 1))[:, None]
        amplitudes = self.prior.amplitudes(rows) * self.inflation ** np.expm1(-distances / _FADING_ROWS)
        return np.stack([amplitudes, self.mixing.variances(self._latent_signal_at(rows)), gaps], 1)

    def _interpolated(
        self, table: Callable[[np.ndarray], np.ndarray], rows: Array, taps: np.ndarray, weights: Array
    ) -> Array:
        """Σ weights [N, T] × the table at `rows` [N] + `taps` [T]."""
        if ops.on_host(rows):  # a tap without weight is not worth a forecast
            needed, places = np.unique(rows[:, None] + taps * (np.abs(weights) > 1e-6), return_inverse=True)
            values = table(needed)
        else:
            values = table(np.arange(-self._horizon, len(self.filled) + self._horizon))
            places = rows[:, None] + (taps + self._horizon)
        flat = ops.gather(stored(values.reshape(len(values), -1), weights), ops.reshape(places, (-1, len(taps))))
        return ops.reshape(weights[:, None] @ flat, (-1, *values.shape[1:]))

    def _moments(self, X: Array) -> LocalMoments:
        rows, u = self._positions(X := ops.at_hand(X))
        weights = ops.stack([ops.filled(u, 1.0), u, u * u, u * u * u], 1) @ _CUBIC
        mean = self._interpolated(self._signal_at, rows, _TAPS, weights) + self._line(self.grid.positions(X))
        ahead = u * u * (3 - 2 * u)
        tables = self._interpolated(self._variances_at, rows, np.arange(2), ops.stack([1 - ahead, ahead], 1))
        between = _between(u)[:, None] * self.mixing.variances(self._halfway_variances)
        unknown = self.grid.closedness(X) * self.mixing.variances(self.prior.variances.sum(1))
        noise = tables[:, 0] * self.mixing.variances(self.prior.variances[:, 0])
        return LocalMoments(mean, tables[:, 0] * (tables[:, 1] + between), noise, tables[:, 2] + unknown)

    def _latent_errors(self, X: np.ndarray, moments: LocalMoments) -> tuple[np.ndarray | None, np.ndarray]:
        rows, u = self._positions(X)
        rows = rows + (u > 0.5)
        mixing = self.prior.node_mixing(rows) if self.prior.modulations else None
        return mixing, self._latent_signal_at(rows) + np.outer(_between(u), self._halfway_variances)

    def _held(self, X: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = self.grid.rows(X[:, 0])
        return self.filled[rows] + self._line(rows[:, None]), self.gap_variances[rows].astype(float)

    def _window(self, first: int, last: int) -> np.ndarray:
        """The rows that bear on those from `first` to `last`. It passes the series' end only as far as they do."""
        halo = int(np.clip(4 * self._longest_period, *_HALO))
        return np.arange(max(min(first, len(self.filled)) - halo, 0), max(min(last + halo, len(self.filled)), last + 1))

    def _observed(self, rows: np.ndarray) -> np.ndarray:
        inside = rows.clip(0, len(self.filled) - 1)
        return np.where((self.gap_variances[inside] > 0) | (rows != inside)[:, None], np.nan, self.filled[inside])

    def _observed_at(self, X: np.ndarray) -> np.ndarray:
        rows = self.grid.rows(X[:, 0])
        return self._observed(rows) + self._line(rows[:, None])

    def _errors(self, X: np.ndarray, known: np.ndarray, streams: Streams) -> Callable[[int], Errors]:
        (rows, u), J = self._positions(X), self.mixing.num_latents
        intervals, numbers = np.unique(rows, return_inverse=True)
        waves = np.sin(np.pi * np.outer(u, _BRIDGE_TERMS)) / _BRIDGE_TERMS
        waves /= np.linalg.norm(waves, axis=1, keepdims=True) + 1e-300
        rows = rows + (u > 0.5)
        inside, between = rows.clip(0, len(self.filled) - 1), np.outer(_between(u), self._halfway_variances)
        fresh = np.sqrt(between / (between + self._latent_signal_at(rows) + 1e-300))
        window = self._window(inside.min(), inside.max())
        table, is_missing = on_circle(self._observed(window), self.prior.spectra)
        circle = Circulant(self.prior, window[0] + np.arange(len(table)), table.dtype)
        deviations = np.sqrt(self.gap_variances[inside])
        gaps = Gaps(circle, is_missing) if deviations.any() else None

        def draw(count: int) -> Errors:
            latents = circle.denoising_errors(streams.normal("signal", count, len(table), J))[:, inside - window[0]]
            for end, (are_beyond, steps, forecast) in enumerate(self._beyond(rows)):
                # The next innovations move the signal by all but their white part.
                responses = forecast.responses[: steps.max() + 2].copy()
                responses[0] -= self.prior.variances[:, 0] / responses[0]
                paths = fftconvolve(streams.normal(end, count, *responses.shape), responses[None], axes=1)
                latents[:, are_beyond] = paths[:, steps] / np.sqrt(np.cumsum(responses**2, 0)[steps] + 1e-300)
            if fresh.any():
                z = streams.normal("between", count, len(intervals), J, len(_BRIDGE_TERMS))
                latents = np.sqrt(1 - fresh**2) * latents + fresh * np.einsum("snjk,nk->snj", z[:, numbers], waves)
            if gaps is None:
                return Errors(latents, np.zeros((count, *deviations.shape)))
            errors = gaps.errors(streams.normal("gaps", count, len(table), J))[:, inside - window[0]]
            return Errors(latents, ops.ratio(errors, deviations))

        return draw

    def updated(self, X: np.ndarray, Y: np.ndarray, rng: np.random.Generator) -> Self:
        """The rows near the new ones are solved for again, with their variances and correlations."""
        rows, count = self.grid.rows(X[:, 0]), len(self.filled)
        if rows.min() < 0 or rows.max() > count + _MOST_EMPTY:
            where = "before the series' first row" if rows.min() < 0 else f"over {_MOST_EMPTY:,} rows after its last"
            raise ValueError(f"A new row lies {where}. Check its time and the units, or fit the model to all the rows.")
        if (self.grid.closedness(X) > 0.5).any():
            raise ValueError(
                "A new row lies at a time of the day or week at which the series never had one. Check its time zone, "
                "drop it, or fit the model to all the rows."
            )
        window = self._window(rows.min(), rows.max())
        new = self.grid.table(rows - window[0], self.warp.forward(Y) - self._line(rows[:, None]), len(window))
        values = np.where(np.isnan(new), self._observed(window), new).astype(self.filled.pieces[0].dtype)
        table, is_missing = on_circle(values, self.prior.spectra)
        around, prior = window[0] + np.arange(len(table)), self.prior
        densities, is_last = current_backend().put(prior.spectra.on_circle(len(table))), window[-1] >= count - 1
        circle = partial(Circulant, rows=around, dtype=table.dtype, densities=densities)
        if prior.modulations:
            table = Gaps(circle(prior), is_missing).draw(table, rng)
            innovations, used = (
                circle(prior.steady()).whiten(jittered(table, rng)),
                slice(None if is_last else len(window)),
            )
            prior = modulated(
                prior.steady(), list(prior.modulations), around[used], innovations[used], ~is_missing[used]
            )
        tables = conditioned(circle(prior), table, is_missing, rng, 0.25)
        # The window's edges know less than the rows that are held for them.
        first = (min(rows.min(), count) - window[0]) // 2 if window[0] else 0
        kept = slice(first, len(window) - (0 if is_last else (window[-1] - rows.max()) // 2))
        extended = zip((self.filled, self.gap_variances, self.signal), tables, strict=True)
        filled, gap_variances, signal = (old.spliced(window[first], cells[kept]) for old, cells in extended)
        return replace(self, prior=prior, filled=filled, gap_variances=gap_variances, signal=signal)


def _between(u: Array) -> Array:
    """4 u (1 - u), as for a Brownian bridge, with the corners at the rows rounded off."""
    return ops.sqrt((4 * u * (1 - u)) ** 2 + 1e-3) - np.sqrt(1e-3)


def conditioned(
    circle: Circulant, start: Array, is_missing: np.ndarray, rng: np.random.Generator, effort: float = 1.0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """On a circle: the filled table, its variances, and the mean of its signal."""
    gaps = Gaps(circle, is_missing)
    filled = gaps.mean(start)
    return np.asarray(filled), gaps.variances(rng, effort), np.asarray(circle.denoised(filled))
