"""Tasks of the kinds that users bring: series with gaps, forecasts, maps, small tables and a simulator.

A trial is a function of a seed, which places its gaps, its test rows or its forecast's origin.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy import fft, signal
from scipy.stats import qmc

from experiments.tasks import data_file, hide_cells, hold_out_rows, read_table
from mogp.datasets import Split

_TRANSFORMER, _METRO = "etth1/ETTh1", "metro/entries"
_MOST_HISTORY = 6000


def _series(name: str) -> pd.DataFrame:
    return pd.read_csv(data_file(f"{name}.csv.gz"), index_col=0, parse_dates=True)


def _with_gaps(table: pd.DataFrame | str, single_share: float, run_share: float, seed: int) -> Split:
    """Hides cells singly, and in runs of 24 to 48 rows of one output."""
    table = _series(table) if isinstance(table, str) else table
    rng, (N, P) = np.random.default_rng(seed), table.shape
    is_hidden = rng.random((N, P)) < single_share
    for _ in range(int(run_share * N * P / 36)):
        first, length, output = rng.integers(N - 48), rng.integers(24, 49), rng.integers(P)
        is_hidden[first : first + length, output] = True
    return hide_cells(table.index.to_frame(index=False), table, is_hidden)


def _ahead(name: str, origin: int, spacing: int, horizon: int, seed: int) -> Split:
    table, now = _series(name), origin - spacing * seed
    X, Y, past = table.index.to_frame(index=False), table.to_numpy(float), slice(max(now - _MOST_HISTORY, 0), now)
    return Split(X[past], Y[past], X[now:][:horizon], Y[now:][:horizon])


def _at_random(X: np.ndarray | pd.DataFrame, Y: np.ndarray | pd.DataFrame, test_share: float, seed: int) -> Split:
    return hold_out_rows(X, Y, np.random.default_rng(seed).permutation(len(Y)) < test_share * len(Y))


def _air_quality(_: int) -> Split:
    """The published test cells, in every third month."""
    table, thinned = _series("aqi36/readings"), _series("aqi36/with_more_gaps")
    is_hidden = thinned.isna().to_numpy() & (table.index.month % 3 == 0)[:, None]
    return hide_cells(table.index.to_frame(index=False), table, is_hidden)


def _satellite(_: int) -> Split:
    """The published test pixels, under a cloud."""
    table = read_table("satellite/temperature.csv.gz")
    return hold_out_rows(table[["lon", "lat"]], table[["temperature"]], table["is_test"].to_numpy(bool))


def _california(seed: int) -> Split:
    table = read_table("california/housing.csv.gz").eval("rooms = total_rooms / households")
    Y = np.log(table[["median_house_value", "median_income", "rooms"]]).assign(age=table["housing_median_age"])
    return _at_random(table[["longitude", "latitude"]], Y, 0.2, seed)


def _table(name: str, seed: int) -> Split:
    with np.load(data_file(f"tables/{name}.npz")) as arrays:
        return _at_random(arrays["X"], arrays["Y"], 0.3, seed)


def burgers(design: np.ndarray) -> np.ndarray:
    """Solves uₜ + (u² / 2)ₓ = ν uₓₓ + r u (1 - u) from a front and a bump, by upwind differences.

    `design` [N, 6] is in the unit cube. The result [N, 2000] is u in 200 cells of [0, 1], at ten times up to 0.6.
    """
    ranges = [(0.6, 1.2), (0, 0.3), (0.1, 0.3), (-2.6, -1.8), (0, 1), (0, 0.15)]
    inflow, level, front, log_viscosity, rate, bump = qmc.scale(design, *np.transpose(ranges)).T[..., None]
    dx, dt, snapshots = 1 / 200, 1 / 2000, []
    x = np.arange(dx / 2, 1, dx)
    u = level + (inflow - level) * (1 - np.tanh(50 * (x - front))) / 2 + bump * np.exp(-np.square((x - 0.65) / 0.08))
    for _ in range(10):
        for _ in range(120):
            slopes = np.diff(u, prepend=inflow, append=u[:, -1:]) / dx
            advection = np.diff(u**2, prepend=inflow**2) / (2 * dx)
            u = u + dt * (10**log_viscosity * np.diff(slopes) / dx - advection + rate * u * (1 - u))
        snapshots.append(u)
    return np.hstack(snapshots)


def _emulation(seed: int) -> Split:
    X, X_test = (qmc.LatinHypercube(6, seed=10 * seed + part).random(runs) for part, runs in enumerate((120, 200)))
    return Split(X, burgers(X), X_test, burgers(X_test))


def _simulated_series(num_rows: int, num_outputs: int, seed: int) -> Split:
    """Autoregressions with three memories, each mixed in its own way, and noise. Longer ones start the same."""
    mixings, *streams = np.random.default_rng(seed).spawn(5)
    Y = 0.2 * streams[0].normal(size=(num_rows, num_outputs))
    for kept, rng in zip(np.exp(-1 / np.array([2, 12, 60])), streams[1:], strict=True):
        latents = signal.lfilter([np.sqrt(1 - kept**2)], [1, -kept], rng.normal(size=(num_rows, 3)), axis=0)
        Y += latents @ mixings.normal(size=(3, num_outputs)) / 3
    return _with_gaps(pd.DataFrame(Y), 0.1, 0.0, seed)


def _simulated_map(num_sites: int, seed: int) -> Split:
    """A rough field on a fine grid, seen at random places with noise."""
    rng, size, count = np.random.default_rng(seed), 2048, num_sites + 5000
    spectrum = (0.01**2 + np.add.outer(fft.fftfreq(size) ** 2, fft.rfftfreq(size) ** 2)) ** -0.75
    field, places = fft.irfft2(fft.rfft2(rng.normal(size=(size, size))) * spectrum), rng.random((count, 2))
    Y = field[tuple((size * places).astype(int).T)][:, None] / field.std() + 0.1 * rng.normal(size=(count, 1))
    return hold_out_rows(places, Y, np.arange(count) >= num_sites)


Trials = dict[str, Callable[[int], Split]]
GAPS: Trials = {
    "aqi36": _air_quality,
    "etth1_cells": partial(_with_gaps, _TRANSFORMER, 0.1, 0.0),
    "etth1_runs": partial(_with_gaps, _TRANSFORMER, 0.0, 0.05),
    "metro": partial(_with_gaps, _METRO, 0.05, 0.05),
    "beijing": partial(_with_gaps, "beijing/pollutants", 0.05, 0.05),
}
FORECASTS: Trials = {
    "etth1_week": partial(_ahead, _TRANSFORMER, 17_000, 2500, 168),
    "metro_day": partial(_ahead, _METRO, 23 * 108, 2 * 108, 108),  # a day has 108 rows, and the night none
}
MAPS: Trials = {"satellite": _satellite, "california": _california}
TABLES: Trials = {name: partial(_table, name) for name in ("atp1d", "oes10", "enb", "wq", "edm", "slump", "tecator")}
FIELDS: Trials = {"burgers": _emulation}
SIMULATED: Trials = {
    **{f"series_{rows}": partial(_simulated_series, rows, 10) for rows in (1000, 10_000, 100_000, 1_000_000)},
    "series_wide": partial(_simulated_series, 20_000, 1000),
    "map_1000000": partial(_simulated_map, 1_000_000),
}
TRIALS = GAPS | FORECASTS | MAPS | TABLES | FIELDS | SIMULATED
