"""Whatever happens to a model file, or while it is written, the user gets a whole model or a clear error."""

import copy
import errno
import pickle
import subprocess
import sys
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from saved_models import table

import mogp
from mogp.io.archive import read_archive, write_archive

FILES = Path(__file__).parents[1] / "model_files" / "format-1"
NAMES = [f"format-{number}/{name}" for number in (1, 2) for name in ("auto", "structured", "independent", "lmc")]
ARCHIVES = {name: read_archive(FILES.parent / f"{name}.mogp") for name in NAMES}
STRANGE = [None, -1, 0, 10**12, 1e308, "os.system", [], [[]], {}, {"array": "0"}, {"os.system": {"command": "true"}}]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged") / "fit.mogp"


def places(value, path=()):
    """The path to every part of a JSON value."""
    parts = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [place for key, part in parts for place in [(*path, key), *places(part, (*path, key))]]


def assert_refused_or_usable(path):
    try:
        model = mogp.load(path)
    except mogp.ModelFileError as error:
        assert str(path) in str(error)
    else:
        assert np.size(model.predict(table()[0].to_numpy())) == 16 * 3


@settings(derandomize=True, max_examples=120, deadline=None)
@given(name=st.sampled_from(NAMES), strange=st.sampled_from(STRANGE), data=st.data())
def test_any_change_to_the_header_is_refused_or_harmless(path, name, strange, data):
    header, arrays = copy.deepcopy(ARCHIVES[name])
    *parents, key = data.draw(st.sampled_from(places(header)))
    reduce(getitem, parents, header)[key] = strange
    write_archive(path, header, arrays)
    assert_refused_or_usable(path)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(name=st.sampled_from(NAMES), data=st.data())
def test_any_misshapen_array_is_refused_or_harmless(path, name, data):
    header, arrays = ARCHIVES[name]
    key = data.draw(st.sampled_from(sorted(arrays)))
    array = arrays[key]
    other = data.draw(st.sampled_from([array.ravel()[1:], array[..., None], array.astype(str), np.empty((0, 5))]))
    write_archive(path, header, arrays | {key: other})
    assert_refused_or_usable(path)


def test_an_empty_array_cannot_declare_a_huge_axis(path):
    write_archive(path, {}, {"a": np.empty((0, 10**12))})
    with pytest.raises(mogp.ModelFileError, match="is empty, yet declares"):
        mogp.load(path)


def test_a_pickle_is_refused_and_not_run(path, tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    path.write_bytes(pickle.dumps(Touch()))
    with pytest.raises(mogp.ModelFileError, match="not a mogp model"):
        mogp.load(path)
    assert not (tmp_path / "ran").exists()


def test_running_out_of_room_during_save_leaves_the_earlier_model(tmp_path):
    resource = pytest.importorskip("resource")
    model, path = mogp.load(FILES / "auto.mogp"), tmp_path / "fit.mogp"
    path.write_bytes(earlier := (FILES / "lmc.mogp").read_bytes())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))  # The system refuses to write, as on a full disk.
    try:
        with pytest.raises(OSError, match="earlier file is unchanged") as stop:
            model.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (stop.value.errno, stop.value.filename) == (errno.EFBIG, str(path))
    assert [entry.read_bytes() for entry in tmp_path.iterdir()] == [earlier]


def test_a_kill_during_save_leaves_the_earlier_model(tmp_path):
    path = tmp_path / "fit.mogp"
    path.write_bytes(earlier := (FILES / "lmc.mogp").read_bytes())
    script = """
import sys, numpy as np
from mogp.io.archive import write_archive

class Slow:
    def __array__(self):
        print("half way", flush=True)
        sys.stdin.read()

write_archive(sys.argv[1], {}, {"a": np.ones(100_000), "b": Slow()})
"""
    command, root = [sys.executable, "-c", script, path], Path(mogp.__file__).parent.parent
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=root) as process:
        assert process.stdout.readline() == "half way\n"
        process.kill()
    assert path.read_bytes() == earlier
