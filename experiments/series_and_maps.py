"""Long series and large maps, with all defaults, beside what one would otherwise use.

Real data is read from the folder named by MOGP_DATA_DIR. Each task runs in a fresh process, on CPU time.
"""

import argparse
import os
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import fft, signal
from scipy.spatial import KDTree

import mogp


class Task(NamedTuple):
    X: pd.DataFrame
    Y: np.ndarray
    X_test: pd.DataFrame  # X itself, where cells are hidden
    Y_test: np.ndarray
    reference: np.ndarray  # a plain method's prediction


def _read(name: str, is_series: bool = True) -> pd.DataFrame:
    path = Path(os.environ["MOGP_DATA_DIR"], f"{name}.csv.gz")
    return pd.read_csv(path, index_col=0, parse_dates=True) if is_series else pd.read_csv(path)


def _hiding(table: pd.DataFrame, is_hidden: np.ndarray) -> Task:
    X, shown = table.index.to_frame(index=False), table.mask(is_hidden)
    bridged = shown.reset_index(drop=True).interpolate(limit_direction="both")
    return Task(X, shown.to_numpy(), X, table.where(is_hidden).to_numpy(), bridged.to_numpy())


def _gappy(table: pd.DataFrame, single_share: float, run_share: float) -> Task:
    """Hides cells singly, and in runs of 24 to 48 rows of one output."""
    rng, (N, P) = np.random.default_rng(0), table.shape
    is_hidden = rng.random((N, P)) < single_share
    for _ in range(int(run_share * N * P / 36)):
        first, length, output = rng.integers(N - 48), rng.integers(24, 49), rng.integers(P)
        is_hidden[first : first + length, output] = True
    return _hiding(table, is_hidden)


def _ahead(table: pd.DataFrame, now: int, horizon: int, day: int, days_back: range) -> Task:
    """From at most 6,000 rows. The reference is the mean of some earlier days."""
    X, Y, past = table.index.to_frame(index=False), table.to_numpy(float), slice(max(now - 6000, 0), now)
    usual = np.mean([Y[now - back * day :][:day] for back in days_back], 0)
    return Task(X[past], Y[past], X[now:][:horizon], Y[now:][:horizon], np.resize(usual, (horizon, Y.shape[1])))


def _sites(X: pd.DataFrame, Y: np.ndarray, is_test: np.ndarray) -> Task:
    """The reference is the mean of the ten nearest sites."""
    nearest = KDTree(X[~is_test]).query(X[is_test], 10)[1]
    return Task(X[~is_test], Y[~is_test], X[is_test], Y[is_test], Y[~is_test][nearest].mean(1))


def _air_quality() -> Task:
    table, published = _read("aqi36/readings"), _read("aqi36/with_more_gaps")
    return _hiding(table, published.isna().to_numpy() & (table.index.month % 3 == 0)[:, None])


def _satellite() -> Task:
    table = _read("satellite/temperature", False)
    return _sites(table[["lon", "lat"]], table[["temperature"]].to_numpy(), table["is_test"].to_numpy(bool))


def _california() -> Task:
    table = _read("california/housing", False).eval("rooms = total_rooms / households")
    Y = np.log(table[["median_house_value", "median_income", "rooms"]]).assign(age=table["housing_median_age"])
    is_test = np.random.default_rng(0).permutation(len(Y)) < len(Y) / 5
    return _sites(table[["longitude", "latitude"]], Y.to_numpy(), is_test)


def _simulated_series(num_rows: int, num_outputs: int) -> Task:
    """Autoregressions with three memories, each mixed in its own way, and noise. Longer ones start the same."""
    mixings, *streams = np.random.default_rng(0).spawn(5)
    Y = 0.2 * streams[0].normal(size=(num_rows, num_outputs))
    for kept, rng in zip(np.exp(-1 / np.array([2, 12, 60])), streams[1:], strict=True):
        latents = signal.lfilter([np.sqrt(1 - kept**2)], [1, -kept], rng.normal(size=(num_rows, 3)), axis=0)
        Y += latents @ mixings.normal(size=(3, num_outputs)) / 3
    return _gappy(pd.DataFrame(Y), 0.1, 0.0)


def _simulated_map(num_sites: int) -> Task:
    """A rough field on a fine grid, seen at random places with noise."""
    rng, size, count = np.random.default_rng(0), 2048, num_sites + 5000
    spectrum = (0.01**2 + np.add.outer(fft.fftfreq(size) ** 2, fft.rfftfreq(size) ** 2)) ** -0.75
    field, places = fft.irfft2(fft.rfft2(rng.normal(size=(size, size))) * spectrum), rng.random((count, 2))
    Y = field[tuple((size * places).astype(int).T)][:, None] / field.std() + 0.1 * rng.normal(size=(count, 1))
    return _sites(pd.DataFrame(places, columns=["x", "y"]), Y, np.arange(count) >= num_sites)


TASKS: dict[str, Callable[[], list[Task]]] = {
    "aqi36": lambda: [_air_quality()],
    "etth1_cells": lambda: [_gappy(_read("etth1/ETTh1"), 0.1, 0.0)],
    "etth1_runs": lambda: [_gappy(_read("etth1/ETTh1"), 0.0, 0.05)],
    "metro": lambda: [_gappy(_read("metro/entries"), 0.05, 0.05)],
    "beijing": lambda: [_gappy(_read("beijing/pollutants"), 0.05, 0.05)],
    "etth1_week": lambda: [
        _ahead(_read("etth1/ETTh1"), now, 168, 24, range(1, 15)) for now in (17_000, 14_500, 12_000)
    ],
    "metro_day": lambda: [_ahead(_read("metro/entries"), 108 * day, 108, 108, range(7, 8)) for day in (23, 21, 19)],
    "satellite": lambda: [_satellite()],
    "california": lambda: [_california()],
    **{f"series_{rows}": lambda rows=rows: [_simulated_series(rows, 10)] for rows in 10 ** np.arange(3, 7)},
    "series_wide": lambda: [_simulated_series(20_000, 1000)],
    "map_1000000": lambda: [_simulated_map(1_000_000)],
}


def _scores(task: Task) -> dict[str, float]:
    model, start = mogp.GPRN(), time.process_time()
    model.fit(task.X, task.Y)
    prediction = model.impute(task.X, task.Y) if task.X_test is task.X else model.predict_distribution(task.X_test)
    mean, (lower, upper) = np.asarray(prediction.mean), map(np.asarray, prediction.interval())
    seconds, errors = time.process_time() - start, mean - task.Y_test
    # Rows by how much the outputs have been changing around them.
    changes = pd.DataFrame(np.fmax(task.Y, task.Y_test) if task.X_test is task.X else task.Y_test).diff().abs()
    unrest = (changes / np.nanstd(task.Y, 0)).mean(axis=1).rolling(24, 1, center=True).mean()
    fifths = pd.qcut(unrest.rank(method="first"), 5, labels=False).to_numpy()
    covered = [mogp.metrics.coverage(*(own[fifths == k] for own in (task.Y_test, lower, upper))) for k in range(5)]
    return {
        "smse": mogp.metrics.smse(task.Y_test, mean, task.Y),
        "reference_smse": mogp.metrics.smse(task.Y_test, task.reference, task.Y),
        "mae": np.nanmean(np.abs(errors)),
        "rmse": np.sqrt(np.nanmean(errors**2)),
        "coverage": mogp.metrics.coverage(task.Y_test, lower, upper),
        "worst_fifth": min(covered),
        "best_fifth": max(covered),
        "cpu_seconds": seconds,
    }


def _measure(name: str) -> dict[str, float]:
    scores = pd.DataFrame(map(_scores, TASKS[name]())).mean().to_dict()
    return scores | {"peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in parser.parse_args().tasks:
            scores = pool.submit(_measure, name).result()
            print(f"{name}: {', '.join(f'{key} {value:.4g}' for key, value in scores.items())}", flush=True)


if __name__ == "__main__":
    main()
