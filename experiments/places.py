"""The figures of docs/places.md and docs/guide-emulator.md. Name the parts to run: ozone, aqi36, emulator."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import mogp
from experiments import trials
from experiments.tasks import data_file, read_table
from mogp import metrics


def _kriged(Z: np.ndarray, day: np.ndarray) -> np.ndarray:
    peer = GaussianProcessRegressor(1.0 * kernels.Matern([2, 2], nu=0.5) + kernels.WhiteKernel(0.1), normalize_y=True)
    return peer.fit(Z[~np.isnan(day)], day[~np.isnan(day)]).predict(Z)


def ozone() -> Iterator[dict]:
    """Twenty stations are hidden, wholly or but for three readings."""
    Y, Z = map(np.load(data_file("ozone/ozone.npz")).get, ("Y", "lonlat"))
    days = np.arange(len(Y))
    for seed, readings in np.ndindex(3, 2):
        rng = np.random.default_rng(seed)
        stations, ranks = rng.permutation(len(Z))[:20], (rng.random(Y.shape) + np.isnan(Y)).argsort(0).argsort(0)
        is_hidden = np.isin(np.arange(len(Z)), stations) & (ranks >= 3 * readings)
        shown, truth = np.where(is_hidden, np.nan, Y), np.where(is_hidden, Y, np.nan)
        filled = mogp.GPRN().fit(days, shown, output_inputs=Z).impute(days, shown)
        means = {"mogp": filled.mean} | ({} if readings else {"kriging": [_kriged(Z, day) for day in shown]})
        errors = {name: np.sqrt(np.nanmean((mean - truth) ** 2)) for name, mean in means.items()}
        yield {"seed": seed, "readings": 3 * readings, "coverage": metrics.coverage(truth, *filled.interval())} | errors


def aqi36() -> Iterator[dict]:
    X, Y, _, Y_test = trials.GAPS["aqi36"](0)
    for Z in (None, read_table("aqi36/stations.csv", "sensor_id").to_numpy()):
        mean = np.asarray(mogp.GPRN().fit(X, Y, output_inputs=Z).impute(X, Y).mean)
        yield {"output_inputs": Z is not None, "mae": metrics.mae(Y_test, mean)}


def emulator() -> Iterator[dict]:
    page = (Path(__file__).parents[1] / "docs/guide-emulator.md").read_text("utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), guide := {})
    exact = stats.sobol_indices(func=lambda U: trials.burgers(U.T).T, n=2048, dists=[stats.uniform()] * 6, rng=0)
    yield {"mean error of the total indices": np.abs(guide["indices"].total.to_numpy() - exact.total_order.T).mean()}
    anywhere = (rng := np.random.default_rng(1)).random((40, 6))
    for name, truth in {"anywhere": anywhere, "in corners": (anywhere[:20] - 0.5) / 4 % 1}.items():
        fields, (lower, upper) = trials.burgers(truth), guide["model"].predict_distribution(truth).interval()
        ends = np.quantile(guide["infer"](fields + rng.normal(0, 0.02, fields.shape)), [0.025, 0.975], 0)
        inputs, cells = (ends[0] < truth) & (truth < ends[1]), (lower < fields) & (fields < upper)
        yield {"where": name, "inputs covered": inputs.mean(), "cells covered": cells.mean()}


if __name__ == "__main__":
    parts = {"ozone": ozone, "aqi36": aqi36, "emulator": emulator}
    for name in sys.argv[1:] or parts:
        for row in parts[name]():
            print(name, row, flush=True)
