"""Fetching and converting the benchmarks' data. Every download is from a loopback server that the test starts."""

import gzip
import hashlib
import io
import os
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest

from experiments import tasks
from experiments.download.__main__ import main
from experiments.download.folder import DATA_SETS, Source

pytest.importorskip("pooch", reason="Install the experiments extra.")
conversions = pytest.importorskip("experiments.download.conversions", reason="Install the experiments extra.")

CRASH = b" 2.4e+000 0.0e+000\n 2.6e+000 -1.3e+000\n"
CONVERTED = "time_ms,acceleration_g\n2.4,0.0\n2.6,-1.3\n"
LOCATION = "owner/repository/commit/crash.txt"


class Mirror(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.asked = {}, []

    def download(self, folder, name="motorcycle"):
        main(["--only", name, "--data", str(folder), "--mirror", f"http://127.0.0.1:{self.server_port}/"])


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path[1:])
        content = self.server.files.get(self.path[1:])
        self.send_response(404 if content is None else 200)
        self.end_headers()
        self.wfile.write(content or b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Mirror() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def crash(mirror, monkeypatch):
    """A mirror with a made-up source, which is pinned in the place of the motorcycle data's."""
    source = Source("crash.txt", LOCATION, hashlib.sha256(CRASH).hexdigest())
    monkeypatch.setitem(DATA_SETS, "motorcycle", DATA_SETS["motorcycle"]._replace(sources=[source]))
    mirror.files[LOCATION] = CRASH
    return mirror


def lines_of(path):
    return (gzip.decompress if path.suffix == ".gz" else bytes)(path.read_bytes()).decode().splitlines()


def files_in(folder):
    return sorted(path.name for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("name", sorted(DATA_SETS.keys() - {"heat", "sp500", "sst_anomaly"}))
def test_the_pinned_sources_convert_to_the_benchmarks_files(name, mirror, tmp_path):
    reference = Path(os.environ.get("MOGP_DATA_DIR") or tmp_path, name)
    if not (reference / "upstream").is_dir():
        pytest.skip("Set MOGP_DATA_DIR to the benchmark data, with its upstream folders.")
    sources = DATA_SETS[name].sources
    mirror.files = {source.location: (reference / "upstream" / source.name).read_bytes() for source in sources}
    mirror.download(tmp_path, name)
    for file in DATA_SETS[name].files:
        ours, theirs = tmp_path / name / file, reference / file
        if file.endswith(".npz"):
            np.testing.assert_equal(dict(np.load(ours)), dict(np.load(theirs)))
        else:
            for line, expected in zip(lines_of(ours), lines_of(theirs), strict=True):
                assert line == expected


def test_heats_sources_are_rebuilt_from_its_file_and_convert_back(mirror, tmp_path):
    reference = Path(os.environ.get("MOGP_DATA_DIR") or tmp_path, "heat/heat.npz")
    if not reference.exists():
        pytest.skip("Set MOGP_DATA_DIR to the benchmark data.")
    arrays = dict(np.load(reference))
    for source, name in zip(DATA_SETS["heat"].sources, "XY", strict=True):
        np.save(content := io.BytesIO(), arrays[name])  # which has the pinned checksum
        mirror.files[source.location] = content.getvalue()
    mirror.download(tmp_path / "made", "heat")
    np.testing.assert_equal(dict(np.load(tmp_path / "made/heat/heat.npz")), arrays)


def stand_in(name, mean_size, mirror, monkeypatch):
    """Pins the files that R wrote in the layout of a data set's sources."""
    sources = []
    for source in DATA_SETS[name].sources:
        mirror.files[source.location] = content = (Path(__file__).parents[1] / "r_files" / source.name).read_bytes()
        sources.append(source._replace(sha256=hashlib.sha256(content).hexdigest()))
    monkeypatch.setitem(DATA_SETS, name, DATA_SETS[name]._replace(sources=sources, mean_size=mean_size))


def test_a_time_series_of_prices_becomes_a_dated_table(mirror, tmp_path, monkeypatch):
    stand_in("sp500", (153.5 + 1 / 3) / 6, mirror, monkeypatch)
    mirror.download(tmp_path, "sp500")
    lines = lines_of(tmp_path / "sp500/prices.csv.gz")
    assert lines == ["date,A,BRK.B", "2015-01-05,1.5,40.0", "2015-01-06,2.0,50.0", "2015-01-08,0.33333333,60.0"]


def test_anomalies_lose_their_land_and_gain_their_months(mirror, tmp_path, monkeypatch):
    stand_in("sst_anomaly", 3.75 / 4, mirror, monkeypatch)
    mirror.download(tmp_path, "sst_anomaly")
    assert {name: own.tolist() for name, own in np.load(tmp_path / "sst_anomaly/sst_anomaly.npz").items()} == {
        "anomaly": [[0.5, -1], [0.25, 2]],
        "lon": [124, 128],
        "lat": [-29, -27],
        "month": ["1970-01", "1970-02"],
    }


def test_a_conversion_with_other_numbers_is_not_written(mirror, tmp_path, monkeypatch):
    stand_in("sp500", 25.0, mirror, monkeypatch)
    with pytest.raises(SystemExit, match="is not the benchmarks'"):
        mirror.download(tmp_path, "sp500")
    assert not (tmp_path / "sp500/prices.csv.gz").exists()


def test_every_source_is_pinned_to_a_commit_and_a_checksum():
    for data_set in DATA_SETS.values():
        assert callable(getattr(conversions, data_set.name))
        for source in data_set.sources:
            assert re.fullmatch(r"[\w.-]+/[\w.-]+/[0-9a-f]{40}/\S+", source.location)
            assert re.fullmatch("[0-9a-f]{64}", source.sha256)


def test_a_download_is_read_as_a_task_and_is_not_repeated(crash, tmp_path, monkeypatch):
    crash.download(tmp_path)
    monkeypatch.setenv("MOGP_DATA_DIR", str(tmp_path))
    assert tasks.load("motorcycle").Y.tolist() == [[0.0], [-1.3]]
    (tmp_path / "motorcycle/motorcycle.csv").unlink()
    crash.download(tmp_path)
    assert (tmp_path / "motorcycle/motorcycle.csv").read_text() == CONVERTED
    assert crash.asked == [LOCATION]


def test_a_file_with_the_wrong_checksum_is_refused_and_not_kept(crash, tmp_path):
    crash.files[LOCATION] = CRASH.replace(b"2.6", b"2.7")
    with pytest.raises(SystemExit, match=r"crash\.txt is not the pinned file"):
        crash.download(tmp_path)
    assert files_in(tmp_path) == []


def test_a_damaged_source_is_fetched_again(crash, tmp_path):
    (tmp_path / "motorcycle/upstream").mkdir(parents=True)
    (tmp_path / "motorcycle/upstream/crash.txt").write_bytes(CRASH[:19])
    crash.download(tmp_path)
    assert (tmp_path / "motorcycle/motorcycle.csv").read_text() == CONVERTED


def test_the_terms_come_first_and_a_failure_says_where_the_file_belongs(crash, tmp_path, capsys):
    crash.files.clear()
    with pytest.raises(SystemExit, match=r"Could not fetch .*404.*save that file as .*upstream.crash\.txt"):
        crash.download(tmp_path)
    assert re.search(r"Credit: Silverman.*Licence: .*non-commercial", capsys.readouterr().out, re.DOTALL)
    assert files_in(tmp_path) == []


def test_a_file_that_is_there_is_left_alone_and_needs_no_extra(crash, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "pooch", None)
    with pytest.raises(SystemExit, match=r"needs pooch\. Run: pip install"):
        crash.download(tmp_path)
    capsys.readouterr()
    (tmp_path / "motorcycle").mkdir()
    (tmp_path / "motorcycle/motorcycle.csv").write_text("mine")
    crash.download(tmp_path)
    assert ((tmp_path / "motorcycle/motorcycle.csv").read_text(), crash.asked) == ("mine", [])
    assert "Credit: Silverman" in capsys.readouterr().out
