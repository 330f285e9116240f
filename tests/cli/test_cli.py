import io
import json
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mogp
from mogp.cli.columns import training_data
from mogp.cli.console import plain_messages
from mogp.cli.options import ColumnChoice, split_names
from mogp.tables import Table


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    rng = np.random.default_rng(0)
    x = np.linspace(0, 6, 30)
    data = pd.DataFrame({"site": [f"{row:03}" for row in range(30)], "x": x, "a": np.sin(x), "b": 5 - 2 * np.sin(x)})
    data[["a", "b"]] += 0.05 * rng.normal(size=(30, 2))
    data.loc[[4, 17], "b"] = np.nan
    data.assign(note="dry").to_csv(folder / "data.csv", index=False, float_format="%.3f")
    (folder / "new.csv").write_text("site,X,a\n007,1.5,1.1\n008,4,\n")
    (folder / "stray.csv").write_text("x,a\n1,2\n2,oops\n3,4\n")
    return folder


@pytest.fixture
def run(run, folder, monkeypatch):
    monkeypatch.chdir(folder)
    return run


@pytest.fixture(scope="module")
def fit_process(folder):
    command = "fit data.csv --inputs X --latents 1 --out fit.mogp"
    process = subprocess.run(
        [sys.executable, "-m", "mogp", *command.split()], cwd=folder, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process


@pytest.fixture(scope="module")
def model(folder, fit_process):
    return mogp.load(folder / "fit.mogp")


def parse(text):
    return pd.read_csv(io.StringIO(text), dtype={"site": str})


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit absent.csv --inputs x --out m", "absent.csv: No such file"),
        ("fit data.csv --out m", "--inputs"),
        ("fit data.csv --inputs z --out m", "no column 'z'"),
        ("fit data.csv --inputs x --outputs note --out m", "'dry' is not a number"),
        ("fit data.csv --inputs x --outputs x --out m", "Keep it in one"),
        ("fit data.csv --inputs x --exclude a,b --out m", "no number column left"),
        ("fit data.csv --inputs x --out absent/m", "does not exist"),
        ("fit data.csv --inputs x --validation new.csv --out m", "new.csv has no column 'b'"),
        ("fit data.csv --inputs x --log-outputs x --out m", "not an output"),
        ("fit stray.csv --inputs x --out m", "line 3, column 'a'"),
        ("impute data.csv --inputs x --out data.csv", "also an input"),
        ("impute data.csv --inputs x --out filled.xlsx", "end its name in .csv"),
        ("impute data.csv --inputs x --categorical a", "Add it to --inputs"),
        ("impute data.csv --inputs x --sheet one", "not a workbook"),
        ("impute fit.mogp --inputs x", "is a model, not a table"),
        ("impute data.csv --inputs b", "'b' is NaN in line 6"),
        ("predict data.csv new.csv", "not a mogp model"),
    ],
)
def test_mistakes_get_one_line(run, fit_process, command, message):
    out, err = run(command, code=1)
    assert (out, err.count("\n")) == ("", 1)
    assert message in err


@pytest.mark.parametrize(
    "command", ["predict m new.csv --level 95", "impute data.csv --fitted m --seed 0", "demo --figure a.doc", "fit -z"]
)
def test_wrong_usage_exits_with_two(run, command):
    assert run(command, code=2).out == ""


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model icm", "'slfm'"),
        ("--latents many", "nor auto"),
        ("--model independent --latents 2", "no latents"),
        ("--model lmc --published", "for --model gprn"),
        ("--model lmc --inference ess", "for --model gprn"),
        ("--model slfm --fitted m", "for a new fit"),
    ],
)
def test_an_option_that_the_model_lacks_is_wrong_usage(run, flags, message):
    assert message in run(f"impute data.csv --inputs x {flags}", code=2).err


def test_every_model_is_on_offer(run):
    from mogp.models import MODELS

    offered = run("fit data.csv --out m --model other", code=2).err
    assert all(repr(name) in offered for name in MODELS)


@pytest.mark.parametrize(
    ("flags", "name", "expected"),
    [
        ("--model independent --inducing 9", "IndependentGP", {"num_inducing": 9}),
        ("--model slfm --latents auto --log-outputs B", "SLFM", {"num_latents": "auto", "log_outputs": ["b"]}),
        ("--model lmc --latents 2", "LMC", {"ranks": 2}),
        ("--model cmogp --latents 1", "CMOGP", {"num_latents": 1}),
    ],
)
def test_options_reach_the_chosen_model(run, folder, flags, name, expected):
    assert run(f"fit data.csv --inputs x --out baseline.mogp {flags}").out.startswith(name)
    assert expected.items() <= mogp.load(folder / "baseline.mogp").get_params().items()


def test_a_warning_is_one_line(capsys):
    with plain_messages():
        warnings.simplefilter("always")
        warnings.warn("did not\nconverge", stacklevel=1)
    assert capsys.readouterr().err == "Warning: did not converge\n"


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.text("aé, (", min_size=1).map(str.strip).filter(bool)))
def test_any_name_can_be_given(names):
    assert split_names(", ".join(f'"{name}"' if "," in name else name for name in names)) == names


def test_help_and_mistakes_answer_without_tensorflow(folder, fit_process):
    commands = [
        "--help",
        "fit --wrong",
        "fit data.csv --inputs z --out m",
        "fit data.csv --inputs x --out absent/m",
        "predict absent.mogp new.csv",
        "predict fit.mogp no-x.csv",
        "impute new.csv --fitted fit.mogp",
        "impute data.csv --inputs x --long note,absent",
        "predict fit.mogp stray.csv --condition",
        "predict data.csv new.csv",
        "compare data.csv --inputs x --models kriging",
        "compare data.csv --inputs x --groups absent",
    ]
    (folder / "no-x.csv").write_text("z\n1\n")
    script = f"""
import contextlib, sys
from mogp.cli import main
for command in {commands}:
    with contextlib.suppress(SystemExit):
        main(command.split())
    assert "tensorflow" not in sys.modules, command
"""
    process = subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_commands_import_only_what_they_need():
    script = """
import contextlib, sys
from mogp.cli import console, main
for command in (["--help"], ["report", "--help"], ["fit", "--wrong"]):
    with contextlib.suppress(SystemExit):
        main(command)
assert not {"numpy", "pandas"} & set(sys.modules)
console.import_tensorflow_quietly()
assert not {"keras", "matplotlib"} & set(sys.modules)
assert sys.modules["tensorflow"].keras.optimizers.Adam
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_fit_reports_its_columns_and_no_start_up_noise(fit_process, model):
    assert [line for line in fit_process.stderr.splitlines() if not line.startswith("Warning: ")] == [
        "Inputs: 'x'",
        "Outputs (2): 'a', 'b'",
        "Skipped (identifier): 'site'",
        "Skipped (text): 'note'",
    ]
    assert fit_process.stdout.strip() == model.summary().strip()


@pytest.mark.parametrize(
    ("flags", "arguments"),
    [("", {}), ("--no-noise", {"noise": False}), ("--condition", {"observed": pd.DataFrame({"a": [1.1, np.nan]})})],
)
def test_predict_prints_what_the_library_returns(run, model, flags, arguments):
    result = parse(run(f"predict fit.mogp new.csv --out - --level 0.8 {flags}").out)
    prediction = model.predict_distribution(pd.DataFrame({"x": [1.5, 4]}), **arguments)
    parts = [prediction.mean, prediction.variance**0.5, *prediction.interval(0.8)]
    expected = {
        f"{name}_{label}": part[name]
        for name in "ab"
        for label, part in zip(("mean", "sd", "lower", "upper"), parts, strict=True)
    }
    pd.testing.assert_frame_equal(result, pd.DataFrame({"site": ["007", "008"], "X": [1.5, 4], **expected}))


@pytest.mark.parametrize("flags", ["--fitted fit.mogp", "--inputs x --latents 1 --published --validation data.csv"])
def test_impute_changes_only_the_gaps(run, folder, model, flags):
    run(f"impute data.csv {flags} --intervals --out filled.csv")
    before, after = (pd.read_csv(folder / name, dtype=str) for name in ("data.csv", "filled.csv"))
    pd.testing.assert_frame_equal(after[before.columns].where(before.notna()), before)
    gaps = after.loc[[4, 17], ["x", "b", "b_lower", "b_upper"]].astype(float)
    np.testing.assert_allclose(gaps["b"], 5 - 2 * np.sin(gaps["x"]), atol=0.3)
    assert ((gaps["b_lower"] < gaps["b"]) & (gaps["b"] < gaps["b_upper"])).all()


def test_impute_can_fill_with_medians(run, folder):
    data = pd.read_csv(folder / "data.csv")
    X, Y = data[["x"]], data[["a", "b"]]
    filled = parse(run("impute data.csv --inputs x --model independent --log-outputs b --median").out)
    np.testing.assert_allclose(filled["b"], mogp.IndependentGP(log_outputs=["b"]).fit(X, Y).impute(X, Y).median["b"])


def test_a_model_fitted_on_arrays_needs_its_columns_named(run, folder):
    data = pd.read_csv(folder / "data.csv")
    model = mogp.GPRN(num_latents=1).fit(data[["x"]].to_numpy(), data[["a", "b"]].to_numpy())
    model.save(folder / "arrays.mogp")
    assert "--inputs" in run("predict arrays.mogp new.csv", code=1).err
    result = parse(run("predict arrays.mogp new.csv --inputs x").out)
    np.testing.assert_allclose(result[["y0_mean", "y1_mean"]], model.predict(np.array([[1.5], [4]])))
    assert "b_mean" in run("predict arrays.mogp new.csv --inputs x --outputs a,b --condition").out
    assert parse(run("impute data.csv --fitted arrays.mogp --inputs x --outputs a,b").out)["b"].notna().all()


def test_demo_prints_scores_and_draws(run, folder):
    assert "SMSE" in run("demo --outputs 8 --figure demo.png").out
    assert (folder / "demo.png").read_bytes().startswith(b"\x89PNG")


@pytest.fixture(scope="module")
def long_rows(folder):
    wide = pd.read_csv(folder / "data.csv")
    rows = wide.melt("x", ["a", "b"], "metal", "ppm").sort_values("x", kind="stable", ignore_index=True)
    rows.to_csv(folder / "long.csv", index=False)
    return rows


def test_a_long_table_is_filled_as_the_wide_one_is(run, model, long_rows):
    for flags in ("--fitted fit.mogp", "--inputs x --model independent"):
        wide = parse(run(f"impute data.csv {flags} --intervals").out)
        out, err = run(f"impute long.csv {flags} --long metal,ppm --intervals")
        long = parse(out)
        assert list(long) == ["x", "metal", "ppm", "ppm_sd", "ppm_lower", "ppm_upper"]
        np.testing.assert_allclose(long["ppm"], wide[["a", "b"]].to_numpy().ravel())
        np.testing.assert_allclose(long["ppm_sd"], wide[["a_sd", "b_sd"]].to_numpy().ravel())
        assert "Filled 2 of 60 cells" in err


def test_a_long_table_asks_for_one_prediction_in_each_row(run, folder, model):
    (folder / "ask.csv").write_text("metal,x,ppm\nb,1.5,\na,4,\na,1.5,1.1\n")
    X, observed = pd.DataFrame({"x": [1.5, 4]}), pd.DataFrame({"a": [1.1, np.nan]})
    for flags, given_outputs in (("", None), ("--condition", observed)):
        mean = model.predict_distribution(X, observed=given_outputs).mean
        result = parse(run(f"predict fit.mogp ask.csv --long metal,ppm {flags}").out)
        np.testing.assert_allclose(result["ppm_mean"], [mean["b"][0], mean["a"][1], mean["a"][0]])
    (folder / "ask.csv").write_text("metal,x\nc,1.5\n")
    assert "holds 'c', which the model has no output" in run("predict fit.mogp ask.csv --long metal,ppm", code=1).err


def test_a_long_table_read_as_a_wide_one_gets_a_warning(folder, long_rows):
    with pytest.warns(UserWarning, match="add --long metal,ppm"):
        training_data(Table(folder / "long.csv"), ColumnChoice("x"))


def test_a_pivot_keeps_groups_apart(folder):
    (folder / "plots.csv").write_text("plot,x,metal,ppm\np,1,a,1\nq,1,a,2\nq,1,b,3\n")
    data = training_data(Table(folder / "plots.csv"), ColumnChoice("x", long="metal,ppm"), groups="plot")
    np.testing.assert_array_equal(data.Y, [[1, np.nan], [2, 3]])


def test_categories_and_dates_go_from_a_workbook_to_json(run, folder):
    days, use = pd.date_range("2024-01-01", periods=12), [1, 2, 4] * 4
    X = pd.DataFrame({"day": days, "use": pd.Categorical(use), "rock": ["clay", "NA"] * 6})
    Y = pd.DataFrame({"a": np.sin(np.arange(12) / 3).round(3) + use})
    pd.concat([X, Y], axis=1).to_excel(folder / "book.xlsx", sheet_name="soil", index=False)
    flags = "--sheet soil --inputs day,use,rock --categorical use --model independent"
    assert "Categories of 'use': '1', '2', '4'" in run(f"fit book.xlsx {flags} --out soil.mogp").err
    (folder / "ask.csv").write_text("rock;use;day\nNA;4;6 Jan 2024\n")
    (row,) = json.loads(run("predict soil.mogp ask.csv --format json").out)
    assert (row["rock"], row["use"], row["day"]) == ("NA", 4, "2024-01-06")
    assert row["a_mean"] == pytest.approx(mogp.IndependentGP().fit(X, Y).predict(X)["a"][5], 1e-6)
    (folder / "ask.csv").write_text("rock;use;day\nNA;3;6 Jan 2024\n")
    assert "holds '3' in line 2, a category" in run("predict soil.mogp ask.csv", code=1).err


def test_a_field_goes_from_npz_to_parquet(run, folder):
    months, field = np.arange("2020-01", "2021-01", dtype="M8[M]"), np.sin(np.arange(12)[:, None] / 3 + np.arange(4))
    field[:, 2] = np.nan
    np.savez(folder / "sea.npz", sst=field, lon=[150.5, 151.5, 152.5, 153.5], month=months.astype(str))
    assert (
        "Skipped (empty): 'sst[lon=152.5]'" in run("fit sea.npz --inputs month --model independent --out sea.mogp").err
    )
    run("predict sea.mogp sea.npz --out sea.parquet")
    np.testing.assert_allclose(pd.read_parquet(folder / "sea.parquet")["sst[lon=153.5]_mean"], field[:, 3], atol=0.05)
