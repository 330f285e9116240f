"""No command loses one of its results, or a file of another kind."""

import shutil
from pathlib import Path

import pytest

from mogp.cli.destinations import check_destinations

MODEL = Path(__file__).parents[1] / "model_files" / "format-1" / "labelled" / "categories.mogp"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("data.csv", "other.csv", "notes"):
        Path(name).write_text("x,a\n1,2\n2,4\n3,5\n")
    shutil.copy(MODEL, "earlier")
    return tmp_path


@pytest.mark.parametrize(
    ("command", "code", "message"),
    [
        ("fit data.csv --out other.csv", 1, "the name of a table"),
        ("fit data.csv --out new.PARQUET", 1, "the name of a table"),
        ("fit data.csv --out notes", 1, "is not a model, and would be lost"),
        ("fit data.csv --out run --log-dir ./run/logs", 2, "--log-dir writes run too"),
        ("impute data.csv --out run --checkpoint-dir run", 2, "--checkpoint-dir writes run too"),
        ("impute data.csv --out earlier", 1, "holds a model"),
        ("compare data.csv --out fit.mogp", 1, "end its name in .csv"),
        ("report data.csv --save other.csv", 1, "the name of a table"),
    ],
)
def test_a_command_that_would_lose_something_changes_nothing(run, folder, command, code, message):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert message in run(f"{command} --inputs x", code=code).err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_one_file_is_known_under_any_spelling():
    Path("link").symlink_to("result")
    for spelling in ("result", "./RESULT", "link"):
        with pytest.raises(Exception, match="--save writes"):
            check_destinations([], files={"--out": spelling}, models={"--save": "result"})


def test_a_rerun_may_replace_its_own_kind_of_file():
    folders = {"--log-dir": "run", "--checkpoint-dir": "run"}
    check_destinations(["data.csv"], files={"--out": "other.csv"}, models={"--save": "earlier"}, folders=folders)
    with pytest.raises(FileExistsError, match="also an input"):
        check_destinations(["data.csv", None], files={"--out": "data.csv"})
