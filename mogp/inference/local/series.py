"""The fit of a series on evenly spaced rows."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np

from mogp.inference.local.held_out import HeldOut, held_cells
from mogp.inference.local.sweeps import LocalFit, LocalOptions, until_settled
from mogp.inference.local.thin_outputs import gap_inflations, with_thin_outputs_drawn
from mogp.inference.local.whittle import Whittle
from mogp.inference.shared.progress import Report, SweepRecord, run
from mogp.linalg import ops
from mogp.linalg.devices import current_backend
from mogp.linalg.ops import Array
from mogp.local.chunked import ChunkedArray
from mogp.local.gaps import Gaps
from mogp.local.grid import TimeGrid, jittered, on_circle
from mogp.local.series import SeriesPrior, modulated
from mogp.local.spectra import Spectra
from mogp.local.warp import Warp
from mogp.posteriors.local import LocalPosterior
from mogp.posteriors.series import SeriesPosterior, conditioned

_STEADY_SWEEPS = 2  # before the gaps hold draws good enough to measure changing variances by
# Innovations of both phases have one sum of squares. If the causal ones' absolute sum is under this share of the
# others', the series moves in jumps, each of which would otherwise pass for a stormy spell.
_CLEARLY_SPARSER = 0.9
_LEAST_STEP_VARIANCE = 1e-5  # of any mixture of the outputs from one row to the next, for single precision to do
_TREND_SHARES = 0.8, 0.95  # of an output's variance, between which a straight line comes to be taken as its trend


def _trends(table: np.ndarray) -> np.ndarray:
    """[P]: slopes for each row. A lesser trend is left to the long scales, and so is not extrapolated."""
    is_seen = ~np.isnan(table)
    rows, values, counts = np.arange(len(table)) / len(table), np.nan_to_num(table), is_seen.sum(0)
    middles, means = rows @ is_seen / counts, values.sum(0) / counts
    covariances, spreads = rows @ values / counts - middles * means, rows**2 @ is_seen / counts - middles**2 + 1e-12
    shares = covariances**2 / spreads / (np.nanvar(table, 0) + 1e-12)
    # A line through part of the series says little of the rest.
    return np.interp(shares, _TREND_SHARES, [0, 1]) * (spreads > 1 / 24) * covariances / spreads / len(table)


def _precision(table: np.ndarray, asked: str) -> np.dtype:
    if asked != "auto":
        return np.dtype(asked)
    steps = np.diff(table[:20_000, :256], 2, axis=0)
    is_rough = np.linalg.eigvalsh(steps.T @ steps / len(steps))[0] > _LEAST_STEP_VARIANCE
    return np.dtype(np.float32 if is_rough and table.size > 50_000 else np.float64)


class SeriesFit:
    def __init__(
        self,
        times: np.ndarray,
        Y: np.ndarray,
        grid: TimeGrid,
        periods: list[float],
        options: LocalOptions,
        rng: np.random.Generator,
    ) -> None:
        self._grid, self._options, self._rng, rows = grid, options, rng, grid.rows(times)
        values = grid.table(rows, Y, rows.max() + 1)
        self._num_rows, P = values.shape
        pairs = rng.integers(len(values) - 1, size=min(len(values), 2_000_000 // P)) + np.arange(2)[:, None]
        self._warp = Warp.chosen(values, pairs) if options.structure.varies else Warp.none(P)
        values = self._warp.forward(values)
        self._log_jacobian, self._slopes = self._warp.log_jacobian(values), _trends(values)
        values = values - np.outer(np.arange(len(values)), self._slopes)
        self._levels = np.nanmean(values, 0)
        values -= self._levels

        spectra = Spectra.spanning(len(values), [period / grid.step for period in periods])
        self._held = np.nonzero(held_cells(~np.isnan(values), rng))
        self._truth, values[self._held] = values[self._held], np.nan
        table, self._is_missing = on_circle(values, spectra)
        self._start = table.astype(_precision(table[: len(values)], options.precision))
        self._whittle = Whittle(spectra, len(values), len(table), options.structure)

    def _step(self, table: Array, prior: SeriesPrior | None, is_missing: np.ndarray, varies: bool) -> SeriesPrior:
        table, whittle = jittered(table, self._rng), self._whittle
        prior = whittle.step(table, prior)
        if not (varies and (candidates := whittle.modulations())):
            return prior
        priors = [replace(prior, is_causal=is_causal) for is_causal in (False, True)]
        innovations = [whittle.circle(each, self._start.dtype).whiten(table) for each in priors]
        sizes = [float(ops.total(abs(each))) for each in innovations]
        jumps = sizes[1] < _CLEARLY_SPARSER * sizes[0]
        return modulated(priors[jumps], candidates, whittle.rows, innovations[jumps], ~is_missing)

    def _posterior(self, prior: SeriesPrior, table: Array, is_missing: np.ndarray, effort: float) -> SeriesPosterior:
        """Its draws have their own seed, so that watching a fit does not change it."""
        tables = conditioned(
            self._whittle.circle(prior, self._start.dtype), table, is_missing, np.random.default_rng(0), effort
        )
        filled, variances, signal = (ChunkedArray((cells[: self._num_rows],)) for cells in tables)
        trend = np.stack([self._levels, self._slopes])
        num_shown, varies = self._options.num_shown, self._options.structure.varies
        return SeriesPosterior(
            prior, self._warp, filled, variances, num_shown, self._grid, trend, signal, varies=varies
        )

    def _sweeps(self) -> Iterator[SweepRecord]:
        table, prior = current_backend().put(with_thin_outputs_drawn(self._start, self._is_missing, self._rng)), None
        share = 1 + len(self._truth) / np.count_nonzero(~self._is_missing)
        for number in count():
            prior = self._step(table, prior, self._is_missing, number >= _STEADY_SWEEPS)
            gaps = Gaps(self._whittle.circle(prior, self._start.dtype), self._is_missing)
            table = gaps.draw(table, self._rng)
            self._latest = prior, table
            posterior = partial(self._posterior, prior, table, self._is_missing, 0.5)
            yield SweepRecord(share * gaps.elbo(table) + self._log_jacobian, self._options.num_shown, posterior)

    def fit(self, report: Report) -> LocalFit:
        """Sweeps without the held-out cells, scores on them, and ends with a step on every cell."""
        options, is_missing = self._options, self._is_missing.copy()
        enough = options.tolerance * np.count_nonzero(~is_missing)
        last, converged = run(until_settled(self._sweeps(), enough, _STEADY_SWEEPS + 4), options.max_sweeps, report)
        held_out, in_empty_rows = self._held_out(last.posterior())
        prior, table = self._latest[0], np.array(self._latest[1])
        table[self._held], is_missing[self._held] = self._truth, False
        table = Gaps(self._whittle.circle(prior, self._start.dtype), is_missing).draw(table, self._rng)
        posterior = self._posterior(self._step(table, prior, is_missing, True), table, is_missing, 1.0)
        in_gaps = gap_inflations(np.asarray(posterior.filled), np.asarray(posterior.gap_variances), held_out.inflation)
        posterior = replace(posterior, inflation=max(in_empty_rows.inflation, 1), gap_inflation=in_gaps)
        return LocalFit(posterior, converged, held_out.notes("linear interpolation"))

    def _held_out(self, posterior: LocalPosterior) -> tuple[HeldOut, HeldOut]:
        """Of all those cells, and of those in rows with nothing left, which are as new rows are."""
        rows, outputs = self._held
        distinct, places = np.unique(rows, return_inverse=True)
        X, trend = self._grid.times(distinct), self._levels + np.outer(distinct, self._slopes)
        bridged, truth = self._start[distinct] + trend, trend.copy()
        truth[places, outputs] += self._truth
        tables = self._warp.backward(truth), *posterior.remembered(X[:, None], distinct), self._warp.backward(bridged)
        cells = np.stack([table[places, outputs] for table in tables])
        return HeldOut.of(*cells), HeldOut.of(*cells[:, self._is_missing[rows].all(1)])
