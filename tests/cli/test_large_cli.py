"""The command line on large tables and long fits. The references are the library's own calls."""

import io
import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from cluster_runs import at_sweep
from hypothesis import given, settings
from hypothesis import strategies as st

import mogp
from mogp.cli import stored
from mogp.cli.options import Reading
from mogp.data.sources import ParquetSource
from mogp.models import memory
from mogp.tables import LongForm, Table

X, Y, X_NEW, _ = mogp.datasets.simulate(80, 4, 4200, num_latents=1)
NAMES = [f"s{number}" for number in range(4200)]
SMALL = "--latents 1 --inducing 10"


@pytest.fixture
def run(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(np.c_[X, Y[:, :3]][:80], columns=list("uvabc")).to_csv("small.csv", index=False)
    return run


def small_fit(*arguments, **options):
    return mogp.GPRN(1, num_inducing=10, **options).fit(*arguments)


def test_a_wide_parquet_table_is_never_loaded_whole(run, monkeypatch):
    inputs = pd.DataFrame(X, columns=["u", "v"])
    others = {"site_id": 7 * np.arange(len(X)), "note": "dry", "land": np.nan}
    coded = np.where(np.arange(Y.size).reshape(Y.shape) == 5, -999, Y)
    pd.concat([inputs, pd.DataFrame(coded, columns=NAMES)], axis=1).assign(**others).to_parquet("large.parquet")
    monkeypatch.setattr(Reading, "table", None)
    monkeypatch.setattr(ParquetSource, "whole", None)
    err = run(
        f"fit large.parquet --inputs U,v --exclude s9 --missing -999 {SMALL} --precision float64 --out m.mogp"
    ).err
    assert all(f"Skipped {part}" in err for part in ("(identifier): 'site_id'", "(text): 'note'", "(empty): 'land'"))
    expected = small_fit(X, np.delete(np.where(coded == -999, np.nan, Y), 9, 1), precision="float64")
    model = mogp.load("m.mogp")
    assert model.output_names_ == NAMES[:9] + NAMES[10:] and model.precision == "float64"
    np.testing.assert_allclose(model.predict(X_NEW), expected.predict(X_NEW), atol=1e-6)


def test_a_long_parquet_table_is_never_loaded_whole(run, monkeypatch):
    inputs, outputs, _, _ = mogp.datasets.simulate(100_100, 4, 3, num_latents=1)
    np.save("X.npy", inputs)
    pd.DataFrame(outputs, columns=list("abc")).to_parquet("long.parquet")
    monkeypatch.setattr(ParquetSource, "whole", None)
    run(f"fit long.parquet --inputs-from X.npy {SMALL} --precision float64 --out m.mogp")
    expected = small_fit(inputs, outputs, precision="float64").predict(X_NEW)
    np.testing.assert_allclose(mogp.load("m.mogp").predict(X_NEW), expected, atol=1e-6)


@pytest.mark.parametrize(("shape", "expected"), [((2, 4097), True), ((10**6 + 1, 10), True), ((2000, 4096), False)])
def test_many_columns_or_many_cells_make_a_table_large(tmp_path, shape, expected):
    np.lib.format.open_memmap(tmp_path / "Y.npy", "w+", "int8", shape)
    assert stored.is_large(tmp_path / "Y.npy") == expected


def test_a_large_npy_table_holds_its_inputs_or_takes_them_from_another(run):
    for name, values in {"both": np.c_[X, Y], "X": X, "Y": Y, "new": X_NEW}.items():
        np.save(name, values)
    expected = small_fit(X, Y).predict(X_NEW)[:, 5]
    for table, column in (("both.npy --inputs 0,1", "7_mean"), ("Y.npy --inputs-from X.npy", "y5_mean")):
        run(f"fit {table} {SMALL} --out m.mogp")
        np.testing.assert_allclose(
            pd.read_csv(io.StringIO(run("predict m.mogp new.npy").out))[column], expected, atol=1e-5
        )
    assert "Y.npy has 80 rows and --inputs-from has 4" in run("fit Y.npy --inputs-from new.npy --out m", code=1).err


def test_a_small_npy_table_takes_its_inputs_from_another(run):
    np.save("X.npy", X)
    np.save("Y.npy", Y[:, :3])
    run(f"fit Y.npy --inputs-from X.npy {SMALL} --out m.mogp")
    np.testing.assert_allclose(mogp.load("m.mogp").predict(X_NEW), small_fit(X, Y[:, :3]).predict(X_NEW), atol=1e-5)


COLUMNS = {
    "level": np.linspace(0, 1, 12),
    "count": np.arange(12) % 5,
    "step": np.arange(12),
    "float step": np.arange(12.0),
    " spaced ": np.linspace(2, 1, 12),
    "id": 3 * np.arange(12),
    "date": 20240101 + 2 * np.arange(12),
    "when": pd.date_range("2024-01-01", periods=12),
    "written": [f"2024-01-{day + 10}" for day in range(12)],
    "quarter": pd.period_range("2020Q1", periods=12, freq="Q"),
    "rock": ["clay", "chalk"] * 6,
    "wet": [True, False] * 6,
    "land": np.full(12, np.nan),
    "late": [np.nan] * 11 + [0.5],
}


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.permutations(list(COLUMNS)), st.booleans(), st.booleans())
def test_a_stored_table_finds_the_kinds_that_a_loaded_one_does(tmp_path_factory, order, indexed, statistics):
    path, frame = tmp_path_factory.mktemp("kinds") / "table.parquet", pd.DataFrame(COLUMNS)[order]
    (frame.set_index(order[0]) if indexed else frame).to_parquet(path, write_statistics=statistics, row_group_size=10)
    table, loaded = stored.StoredTable(path, Reading()), Table(path)
    assert table.kinds == loaded.kinds
    pd.testing.assert_frame_equal(table.select(["when", "SPACED", "step"]), loaded.select(["when", "SPACED", "step"]))


@pytest.fixture
def cells(run, monkeypatch):
    """70 tasks, each at inputs of its own, with a gap in every seventh row."""
    monkeypatch.setattr(LongForm, "pivot", None)
    rng, tasks = np.random.default_rng(0), np.arange(840) % 70
    x = rng.random(840).round(6)
    values = 5 + rng.normal(size=70)[tasks] * np.sin(6 * x) + 0.05 * rng.normal(size=840)
    cells = pd.DataFrame({"x": x, "task": [f"t{task}" for task in tasks], "y": values.round(4)})
    cells.loc[rng.permutation(840)[:120], "y"] = np.nan
    cells.to_csv("cells.csv", index=False)
    return cells


def test_tasks_with_their_own_inputs_are_fitted_predicted_and_filled_unpivoted(run, cells):
    flags = f"--inputs x --long task,y --exclude t69 --log-outputs t3 {SMALL}"
    run(f"fit cells.csv {flags} --out m.mogp")
    model, kept = mogp.load("m.mogp"), cells.query("task != 't69'")
    assert "of the tasks" in model.summary() and model.n_outputs_ == 69
    kept.to_csv("kept.csv", index=False)
    whole, own = model.predict_distribution(kept), (np.arange(len(kept)), kept["task"].str[1:].astype(int))
    mean, upper = whole.mean.to_numpy()[own], whole.interval()[1].to_numpy()[own]
    predicted = pd.read_csv(io.StringIO(run("predict m.mogp kept.csv --long task,y").out))
    np.testing.assert_allclose(predicted[["y_mean", "y_upper"]].T, [mean, upper])
    for command in (f"impute cells.csv {flags}", "impute kept.csv --fitted m.mogp --long task,y"):
        out, err = run(f"{command} --intervals")
        filled = pd.read_csv(io.StringIO(out))
        assert filled.query("task == 't69'")["y_sd"].isna().all()
        filled = filled.query("task != 't69'")
        np.testing.assert_allclose(filled["y"], kept["y"].fillna(pd.Series(mean, kept.index)))
        np.testing.assert_allclose(filled["y_upper"], np.where(kept["y"].isna(), upper, kept["y"]))
        assert f"Filled {kept['y'].isna().sum()} of {len(kept)} cells" in err


def test_ctrl_c_saves_what_there_is_and_the_same_command_goes_on(run, monkeypatch):
    command = f"fit small.csv --inputs u,v {SMALL} --checkpoint-dir kept --out m.mogp"
    for saved in ("m.mogp", "m.interrupted-1.mogp"):
        with monkeypatch.context() as patch:
            at_sweep(patch, 2, lambda: os.kill(os.getpid(), signal.SIGINT))
            out, err = run(command, code=130)
        assert not out and f"is in {saved}. The same command goes on" in err
        assert mogp.load(saved).score(X[:80], Y[:80, :3]) > 0.25 and not mogp.load(saved).converged_
    run(command)
    first, last = (mogp.load(name).history_["seconds"].iloc[:2] for name in ("m.interrupted-1.mogp", "m.mogp"))
    assert first.equals(last) and mogp.load("m.mogp").converged_


def test_ctrl_c_before_the_first_sweep_saves_nothing(run, monkeypatch, tmp_path):
    at_sweep(monkeypatch, 1, lambda: os.kill(os.getpid(), signal.SIGINT))
    assert "no model was saved" in run(f"fit small.csv --inputs u,v {SMALL} --out m.mogp", code=130).err
    assert not (tmp_path / "m.mogp").exists()


@pytest.mark.parametrize(
    ("free", "mend"), [(5.05e7, r"Set --inducing \d+\.$"), (1, "Lower both --inducing and --latents, or")]
)
def test_a_fit_too_large_is_refused_in_the_commands_own_words(run, monkeypatch, free, mend):
    monkeypatch.setattr(memory, "free_memory", lambda: free)
    err = run("fit small.csv --inputs u,v --latents 2 --inducing 80 --quiet --out m", code=1).err
    assert pd.Series(err.strip()).str.match(f"Error: This fit needs about .*{mend}").all(), err


@pytest.mark.parametrize(
    ("flags", "config", "message"),
    [
        ("--model lmc --precision float32", "", "--precision"),
        ("--inference ess --checkpoint-dir kept", "", "--checkpoint-dir"),
        ("--model gp --distribute devices", "", "--distribute"),
        ("--long a,b --inputs-from X.npy", "", "--inputs-from"),
        ("--distribute workers", "", "TF_CONFIG"),
        (
            "--distribute workers",
            '{"cluster": {"worker": ["a:1"]}, "task": {"type": "worker", "index": 1}}',
            "TF_CONFIG",
        ),
        ("--distribute workers", '{"cluster": {"worker": ["a"]}, "task": {"type": "worker", "index": 0}}', "TF_CONFIG"),
        (
            "--distribute workers --validation small.csv",
            '{"cluster": {"chief": ["a:1"], "worker": ["a:2"]}, "task": {"type": "chief", "index": 0}}',
            "--validation",
        ),
    ],
)
def test_wrong_usage_starts_nothing(run, monkeypatch, flags, config, message):
    monkeypatch.setenv("TF_CONFIG", config.replace('"a', '"127.0.0.1'))
    monkeypatch.setattr("mogp.cli.training.import_tensorflow_quietly", None)
    assert message in run(f"fit small.csv --inputs u,v --out m {flags}", code=2).err


def test_mistakes_in_a_large_table_answer_without_tensorflow(tmp_path):
    np.save(tmp_path / "wide.npy", np.ones((3, 5000)))
    np.save(tmp_path / "cube.npy", np.ones((3, 3, 3)))
    pd.DataFrame(np.ones((3, 4100))).rename(columns=str).assign(text="1.5").to_parquet(tmp_path / "wide.parquet")
    script = """
import contextlib, sys
from mogp.cli import main
for table in ("wide.npy --inputs x", "cube.npy --inputs 0", "wide.parquet --inputs 0"):
    with contextlib.suppress(SystemExit):
        main(f"fit {table} --out m".split())
assert "tensorflow" not in sys.modules
"""
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    expected = (
        "has no column 'x'",
        "does not hold one table",
        "'text' of wide.parquet is not stored as a column of numbers",
    )
    assert process.returncode == 0, process.stderr
    assert all(part in line for part, line in zip(expected, process.stderr.splitlines(), strict=True))
