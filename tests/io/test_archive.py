import io
import json
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from mogp.io.archive import FORMAT_VERSION, ModelFileError, read_archive, write_archive

HEADER = {"names": ["x", "é"], "scale": 0.1 + 0.2, "seed": None}
ARRAYS = {"weights/mean": np.arange(6.0).reshape(2, 3).T, "count": np.array(3)}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("archive") / "fit.mogp"


def write_by_hand(path, member, version=FORMAT_VERSION, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("mogp.json", json.dumps({"format_version": version, "arrays": ["a"], "header": {}}))
        archive.writestr("a.npy", member)


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


@settings(derandomize=True, max_examples=40, deadline=None)
@given(hnp.arrays(st.sampled_from(["f8", "f4", "i8", "?", "U3", "M8[us]"]), hnp.array_shapes(min_dims=0, min_side=0)))
def test_arrays_come_back_bit_for_bit(path, array):
    write_archive(path, HEADER, {"a": array})
    header, arrays = read_archive(path)
    assert header == HEADER
    assert npy(arrays["a"]) == npy(array)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.data())
def test_damage_is_reported_or_harmless(path, data):
    write_archive(path, HEADER, ARRAYS)
    content = bytearray(path.read_bytes())
    position = data.draw(st.integers(0, len(content) - 1))
    path.write_bytes(content[:position])
    with pytest.raises(ModelFileError, match="truncated"):
        read_archive(path)
    content[position] ^= data.draw(st.integers(1, 255))
    path.write_bytes(content)
    try:
        loaded = read_archive(path)
    except ModelFileError:
        return
    np.testing.assert_equal(loaded, (HEADER, ARRAYS))


def test_numpy_reads_the_file_and_its_scalars_are_settings(path):
    write_archive(path, {"latents": np.int64(3)}, ARRAYS)
    assert read_archive(path)[0] == {"latents": 3}
    with np.load(path) as arrays:
        np.testing.assert_array_equal(arrays["weights/mean"], ARRAYS["weights/mean"])


def test_foreign_and_newer_files_are_told_apart(path):
    with path.open("wb") as file:
        np.savez(file, a=np.ones(2))
    with pytest.raises(ModelFileError, match="not a mogp model"):
        read_archive(path)
    write_by_hand(path, npy(np.ones(2)), version=FORMAT_VERSION + 1)
    with pytest.raises(ModelFileError, match="Upgrade mogp"):
        read_archive(path)


def test_sizes_beyond_the_file_are_refused_before_allocation(path):
    member = io.BytesIO()
    np.lib.format.write_array_header_1_0(member, {"descr": "<f8", "fortran_order": False, "shape": (10**15,)})
    write_by_hand(path, member.getvalue())
    with pytest.raises(ModelFileError, match="declares 8000000000000000 bytes and holds 0"):
        read_archive(path)
    write_by_hand(path, npy(np.zeros(1000)), compression=zipfile.ZIP_DEFLATED)
    with pytest.raises(ModelFileError, match="compressed"):
        read_archive(path)


def test_objects_are_neither_written_nor_read(path):
    objects = np.array([{}], dtype=object)
    with pytest.raises(ValueError, match="array 'a' of type object"):
        write_archive(path, {}, {"a": objects})
    write_by_hand(path, npy(objects))
    with pytest.raises(ModelFileError, match="type object"):
        read_archive(path)
