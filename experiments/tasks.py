"""The published tasks and their fixed splits. Real data is read from the folder named by MOGP_DATA_DIR.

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


def load(name: str) -> Split:
    return simulate() if name == "simulated" else REAL_TASKS[name]()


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
        return hold_out_rows(X, Y, rng.permutation(len(X)) < len(split.X_test))
    hidden, Y = ~np.isnan(split.Y_test), np.fmax(split.Y, split.Y_test)
    if split.X.shape[1] > 1:
        hidden = rng.permutation(hidden)
    else:
        rows = np.flatnonzero(hidden.any(1))
        hidden = np.roll(hidden, rng.integers(-rows[0], len(Y) - rows[-1]), axis=0)
    return hide_cells(split.X, Y, hidden)


def data_file(relative_path: str) -> Path:
    path = Path(os.environ.get("MOGP_DATA_DIR") or "data", relative_path)
    if not path.is_file():
        raise FileNotFoundError(f"There is no {path}. Run `python -m experiments.download`, or set MOGP_DATA_DIR.")
    return path


def read_table(relative_path: str, index: str | int | None = None) -> pd.DataFrame:
    return pd.read_csv(data_file(relative_path), index_col=index)


def hold_out_rows(inputs: np.ndarray | pd.DataFrame, outputs: np.ndarray | pd.DataFrame, is_test: np.ndarray) -> Split:
    X, Y = np.asarray(inputs, float), np.asarray(outputs, float)
    return Split(X=X[~is_test], Y=Y[~is_test], X_test=X[is_test], Y_test=Y[is_test])


def hide_cells(X: np.ndarray | pd.DataFrame, outputs: np.ndarray | pd.DataFrame, is_hidden: np.ndarray) -> Split:
    Y = np.asarray(outputs, float)
    return Split(X=X, Y=np.where(is_hidden, np.nan, Y), X_test=X, Y_test=np.where(is_hidden, Y, np.nan))


def _hide_rows_of(inputs: pd.DataFrame, outputs: pd.DataFrame, hidden_rows: dict[str, pd.Index]) -> Split:
    """`hidden_rows` maps an output's name to the labels of the rows in which it is hidden."""
    is_hidden = np.column_stack([outputs.index.isin(hidden_rows.get(name, [])) for name in outputs])
    return hide_cells(inputs.to_numpy(float), outputs, is_hidden)


def _jura() -> Split:
    """Log concentrations of three metals, with cadmium hidden at the 100 validation sites."""
    sites = read_table("jura/jura.csv")
    validation = sites.index[sites["split"] == "validation"]
    return _hide_rows_of(sites[["Xloc", "Yloc"]], np.log(sites[["Cd", "Ni", "Zn"]]), {"Cd": validation})


def _eeg() -> Split:
    """Seven electrodes, three of them hidden for the last 100 samples."""
    trial = read_table("eeg/eeg.csv")
    hidden_rows = dict.fromkeys(["FZ", "F1", "F2"], trial.index[-100:])
    return _hide_rows_of(trial[["time"]], trial.drop(columns="time"), hidden_rows)


def _fx2007() -> Split:
    """Dollar prices of 13 currencies and metals, three of them hidden for 51 days each."""
    per_dollar = read_table("fx2007/fx2007.csv", "day").drop(columns="date")
    hidden_rows = read_table("fx2007/test_cells.csv", "day").groupby("series").groups
    return _hide_rows_of(per_dollar.index.to_frame(), 1 / per_dollar, hidden_rows)


def _weather() -> Split:
    """Air temperature at four stations over 15 days, two of them hidden for most of a day."""
    readings = read_table("weather/air_temperature.csv", "timestamp")
    hidden_rows = read_table("weather/test_cells.csv", "timestamp").groupby("series").groups
    return _hide_rows_of(readings[["day"]], readings.drop(columns="day"), hidden_rows)


def _gene(num_genes: int, training: int = 1, test: int = 2) -> Split:
    """Train on one replicate's most variable genes, and test on another replicate."""
    table = read_table("gene/tomancak_2000.csv")
    replicate, time = table.columns[:2]
    table = table[table[replicate].isin([training, test])]
    is_test = (table[replicate] == test).to_numpy()
    expression = table.drop(columns=[replicate, time])
    most_variable = expression[~is_test].var().nlargest(num_genes).index
    return hold_out_rows(table[[time]], expression[most_variable], is_test)


def _sarcos() -> Split:
    """Seven joint torques. Neighbouring rows are alike, so every fifth block of 50 is held out."""
    arm = read_table("sarcos/sarcos_4449.csv")
    torques = arm.filter(like="torque")
    return hold_out_rows(arm.drop(columns=torques.columns), torques, np.arange(len(arm)) % 250 >= 200)


def _heat() -> Split:
    """Solutions of a heat equation on a 64 x 64 mesh, with the last 20 of 100 runs held out."""
    with np.load(data_file("heat/heat.npz")) as runs:
        return hold_out_rows(runs["X"], runs["Y"], np.arange(len(runs["X"])) >= 80)


def _sea_surface(relative_path: str, variable: str) -> Split:
    """Monthly maps from the year and the phase of the seasons, with a random fifth of the months held out."""
    with np.load(data_file(relative_path)) as archive:
        maps = archive[variable]
    months = np.arange(len(maps))
    phase = np.pi * months / 6
    inputs = np.stack([months / 12, np.cos(phase), np.sin(phase)], axis=1)
    return hold_out_rows(inputs, maps, np.random.default_rng(0).random(len(maps)) < 0.2)


def _motorcycle() -> Split:
    """One output whose noise changes with time, with every fifth row held out."""
    crash = read_table("motorcycle/motorcycle.csv")
    return hold_out_rows(crash[["time_ms"]], crash[["acceleration_g"]], np.arange(len(crash)) % 5 == 4)


REAL_TASKS: dict[str, Callable[[], Split]] = {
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
