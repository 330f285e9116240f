"""Kernels, the exact GP and the evidence on the command line."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mogp

t = np.linspace(0, 6, 30)
TABLE = pd.DataFrame(
    {"t": t, "site": ["north", "south"] * 15, "a": np.sin(2 * np.pi * t / 1.5) + 2 * (np.arange(30) % 2)}
)
TABLE["a"] += np.random.default_rng(0).normal(0, 0.05, 30)


@pytest.fixture
def run(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("data.csv", index=False)
    return run


KERNEL = "periodic(period=1.5, inputs=t) + se(inputs=site)"


def test_a_gp_with_a_written_kernel_answers_as_in_python(run):
    fitting = "fit data.csv --inputs t,site --model gp --objective map --restarts 1 --out m --kernel"
    assert "Periodic(SquaredExponential) + SquaredExponential" in run(fitting, KERNEL).out
    expected = mogp.GP(KERNEL, objective="map", num_restarts=1).fit(TABLE[["t", "site"]], TABLE["a"]).predict(TABLE)
    np.testing.assert_allclose(pd.read_csv(io.StringIO(run("predict m data.csv").out))["a_mean"], expected, atol=1e-4)
    assert list(mogp.load("m").kernel_.kernels[1].active_dims) == [1, 2]


@pytest.mark.parametrize(("flags", "setting"), [("--latents 0", "mean_kernel"), ("--model lmc", "kernels")])
def test_the_kernel_reaches_the_other_models(run, flags, setting):
    run(f"fit data.csv --inputs site,t --out m {flags} --kernel", "matern32(inputs=t)")
    assert mogp.load("m").get_params()[setting] == "matern32(inputs=2)"


def test_compare_prints_the_evidence_and_keeps_bounds_apart(run):
    command = "compare data.csv --inputs t,site --models independent --evidence --folds none --out scores.csv"
    printed = run(command, "--kernel", KERNEL, "--kernel", "linear").out
    scores = pd.read_csv("scores.csv", index_col=0)
    assert scores.loc[KERNEL, "probability"] > 0.99 and scores.loc[KERNEL, "relevance_t"] > 0.1
    assert scores.loc["independent", ["log_evidence", "probability"]].isna().all()
    assert f"{scores.loc[KERNEL, 'log_evidence']:.2f} ±" in printed and "nan" not in printed


def test_a_classifiers_file_is_refused_plainly(run):
    path = Path(__file__).parents[1] / "model_files" / "format-1" / "selection" / "classifier.mogp"
    assert "Give a file from `mogp fit`" in run("predict", path, "data.csv", code=1).err


def test_mistakes_are_named_without_tensorflow(run):
    mistakes = {
        "fit data.csv --inputs t --out m --kernel se+": "ends",
        "fit data.csv --inputs t --out m --kernel se(inputs=z)": "asks for input 'z'",
        "fit data.csv --inputs t --out m --objective loo": "for --model gp",
        "fit data.csv --inputs t --out m --model gp --inference ess": "for --model gprn",
        "compare data.csv --inputs t --kernel rbf": "'rbf'",
        "compare data.csv --inputs t --kernel se --average": "averages exact GPs",
        "compare data.csv --inputs t --folds none": "--folds",
    }
    script = f"""
import contextlib, io, sys
from mogp.cli import main
for command, message in {mistakes}.items():
    with contextlib.suppress(SystemExit), contextlib.redirect_stderr(io.StringIO()) as errors:
        main(command.split())
    assert message in errors.getvalue() and "tensorflow" not in sys.modules, errors.getvalue()
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
