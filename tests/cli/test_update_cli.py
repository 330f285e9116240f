"""`mogp update`, on a dated table with gaps."""

import pandas as pd
import pytest
from local_tables import hours, rough_series, with_gaps

import mogp

TABLE = hours(360).join(pd.DataFrame(with_gaps(rough_series(360, 2))[0], columns=["a", "b"]))


@pytest.fixture
def folder(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mogp.GPRN().fit(TABLE[["time"]][:336], TABLE[["a", "b"]][:336]).save("fit.mogp")
    TABLE[336:].to_csv("new.csv", index=False)
    return tmp_path


def test_wide_and_long_tables_update_it_as_the_library_does(run, folder):
    expected = mogp.load("fit.mogp").update(TABLE[336:], TABLE[["a", "b"]][336:]).predict(hours(370))
    TABLE[336:].melt("time").to_csv("long.csv", index=False)
    run("update fit.mogp long.csv --long variable,value --out long.mogp")
    assert "from 24 rows" in run("update fit.mogp new.csv --out fit.mogp").err
    for name in "fit.mogp", "long.mogp":
        pd.testing.assert_frame_equal(mogp.load(name).predict(hours(370)), expected, atol=1e-6)


def test_no_failure_loses_the_model_or_the_table(run, folder, monkeypatch):
    TABLE[["time"]].to_csv("times.csv", index=False)
    TABLE[336:].assign(time=pd.date_range("2200", periods=24)).to_csv("late.csv", index=False)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    for arguments, message in (
        ("times.csv --out fit.mogp", "none of the model's outputs"),
        ("late.csv --out fit.mogp", "after its last"),
        ("new.csv --out new.csv", "new.csv"),
    ):
        assert message in run(f"update fit.mogp {arguments}", code=1).err

    def fill_the_disk(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("numpy.lib.format.write_array", fill_the_disk)
    run("update fit.mogp new.csv --out fit.mogp", code=1)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
