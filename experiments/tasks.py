"""The regression tasks and their fixed splits. Real data is read from the folder named by MOGP_DATA_DIR.

Some tasks hold out whole rows. The others hide single cells: there `X_test` is `X`, the hidden cells
are NaN in `Y`, and all other cells are NaN in `Y_test`.
"""

import os
from collections.abc import Callable
from functools import partial
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd

from mogp.datasets import Split, simulate


def load(name: str, num_simulated_outputs: int = 1000) -> Split:
    if name == "simulated":
        return simulate(num_outputs=num_simulated_outputs)
    if name not in _REAL_TASKS:
        raise ValueError(f"Unknown task {name!r}. Choose from {', '.join(TASKS)}.")
    return _REAL_TASKS[name]()


def hides_cells(split: Split) -> bool:
    return split.X_test is split.X


def reshuffled(name: str, seed: int) -> Split:
    """The task with its test cells or rows placed anew. Runs of hidden cells keep their lengths and their outputs."""
    rng = np.random.default_rng(seed)
    if name.startswith("gene"):
        return _gene(int(name.removeprefix("gene")), *list(permutations((1, 2, 3), 2))[seed % 6])
    split = load(name)
    if not hides_cells(split):
        X, Y = np.vstack([split.X, split.X_test]), np.vstack([split.Y, split.Y_test])
        return _hold_out_rows(X, Y, rng.permutation(len(X)) < len(split.X_test))
    hidden, Y = ~np.isnan(split.Y_test), np.fmax(split.Y, split.Y_test)
    if split.X.shape[1] > 1:
        hidden = rng.permutation(hidden)
    else:
        rows = np.flatnonzero(hidden.any(1))
        hidden = np.roll(hidden, rng.integers(-rows[0], len(Y) - rows[-1]), axis=0)
    return Split(X=split.X, Y=np.where(hidden, np.nan, Y), X_test=split.X, Y_test=np.where(hidden, Y, np.nan))


def _data_file(relative_path: str) -> Path:
    folder = os.environ.get("MOGP_DATA_DIR")
    if not folder:
        raise FileNotFoundError(f"Set MOGP_DATA_DIR to the folder that holds {relative_path}.")
    path = Path(folder, relative_path)
    if not path.is_file():
        raise FileNotFoundError(f"MOGP_DATA_DIR is {folder}, which holds no {relative_path}.")
    return path


def read_table(relative_path: str, index: str | None = None) -> pd.DataFrame:
    return pd.read_csv(_data_file(relative_path), index_col=index)


def _hold_out_rows(inputs: np.ndarray | pd.DataFrame, outputs: np.ndarray | pd.DataFrame, is_test: np.ndarray) -> Split:
    X, Y = np.asarray(inputs, float), np.asarray(outputs, float)
    return Split(X=X[~is_test], Y=Y[~is_test], X_test=X[is_test], Y_test=Y[is_test])


def _hide_cells(inputs: pd.DataFrame, outputs: pd.DataFrame, hidden_rows: dict[str, pd.Index]) -> Split:
    """`hidden_rows` maps an output's name to the labels of the rows in which it is hidden."""
    seen = outputs.copy()
    for name, rows in hidden_rows.items():
        seen.loc[rows, name] = np.nan
    X = inputs.to_numpy(float)
    return Split(X=X, Y=seen.to_numpy(float), X_test=X, Y_test=outputs.where(seen.isna()).to_numpy(float))


def _listed_test_rows(folder: str, index: str) -> dict[str, pd.Index]:
    return dict(read_table(f"{folder}/test_cells.csv", index).groupby("series").groups)


def _jura() -> Split:
    """Log concentrations of three metals, with cadmium hidden at the 100 validation sites."""
    sites = read_table("jura/jura.csv")
    validation = sites.index[sites["split"] == "validation"]
    return _hide_cells(sites[["Xloc", "Yloc"]], np.log(sites[["Cd", "Ni", "Zn"]]), {"Cd": validation})


def _eeg() -> Split:
    """Seven electrodes, three of them hidden for the last 100 samples."""
    trial = read_table("eeg/eeg.csv")
    hidden_rows = dict.fromkeys(["FZ", "F1", "F2"], trial.index[-100:])
    return _hide_cells(trial[["time"]], trial.drop(columns="time"), hidden_rows)


def _fx2007() -> Split:
    """Dollar prices of 13 currencies and metals, three of them hidden for 51 days each."""
    per_dollar = read_table("fx2007/fx2007.csv", "day").drop(columns="date")
    return _hide_cells(per_dollar.index.to_frame(), 1 / per_dollar, _listed_test_rows("fx2007", "day"))


def _weather() -> Split:
    """Air temperature at four stations over 15 days, two of them hidden for most of a day."""
    readings = read_table("weather/air_temperature.csv", "timestamp")
    return _hide_cells(readings[["day"]], readings.drop(columns="day"), _listed_test_rows("weather", "timestamp"))


def _gene(num_genes: int, training: int = 1, test: int = 2) -> Split:
    """Train on one replicate's most variable genes, and test on another replicate."""
    table = read_table("gene/tomancak_2000.csv")
    replicate, time = table.columns[:2]
    table = table[table[replicate].isin([training, test])]
    is_test = (table[replicate] == test).to_numpy()
    expression = table.drop(columns=[replicate, time])
    most_variable = expression[~is_test].var().nlargest(num_genes).index
    return _hold_out_rows(table[[time]], expression[most_variable], is_test)


def _sarcos() -> Split:
    """Seven joint torques. Neighbouring rows are alike, so every fifth block of 50 is held out."""
    arm = read_table("sarcos/sarcos_4449.csv")
    torques = arm.filter(like="torque")
    return _hold_out_rows(arm.drop(columns=torques.columns), torques, np.arange(len(arm)) % 250 >= 200)


def _heat() -> Split:
    """Solutions of a heat equation on a 64 x 64 mesh, with the last 20 of 100 runs held out."""
    with np.load(_data_file("heat/heat.npz")) as runs:
        return _hold_out_rows(runs["X"], runs["Y"], np.arange(len(runs["X"])) >= 80)


def _sea_surface(relative_path: str, variable: str) -> Split:
    """Monthly maps from the year and the phase of the seasons, with a random fifth of the months held out."""
    with np.load(_data_file(relative_path)) as archive:
        maps = archive[variable]
    months = np.arange(len(maps))
    phase = np.pi * months / 6
    inputs = np.stack([months / 12, np.cos(phase), np.sin(phase)], axis=1)
    return _hold_out_rows(inputs, maps, np.random.default_rng(0).random(len(maps)) < 0.2)


def _motorcycle() -> Split:
    """One output whose noise changes with time, with every fifth row held out."""
    crash = read_table("motorcycle/motorcycle.csv")
    return _hold_out_rows(crash[["time_ms"]], crash[["acceleration_g"]], np.arange(len(crash)) % 5 == 4)


_REAL_TASKS: dict[str, Callable[[], Split]] = {
    "jura": _jura,
    "eeg": _eeg,
    "fx2007": _fx2007,
    "weather": _weather,
    "gene50": partial(_gene, 50),
    "gene1000": partial(_gene, 1000),
    "sarcos": _sarcos,
    "heat": _heat,
    "sst_oisst": partial(_sea_surface, "sst_oisst/sst.npz", "sst"),
    "sst_anomaly": partial(_sea_surface, "sst_anomaly/sst_anomaly.npz", "anomaly"),
    "motorcycle": _motorcycle,
}
TASKS = ("simulated", *_REAL_TASKS)
