import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mogp.support.files import atomic_write, check_writable


@settings(derandomize=True, max_examples=20, deadline=None)
@given(earlier=st.binary(), later=st.binary(), fails=st.booleans())
def test_the_file_holds_all_of_one_version(tmp_path_factory, earlier, later, fails):
    path = tmp_path_factory.mktemp("write") / "fit.mogp"
    path.write_bytes(earlier)
    try:
        with atomic_write(path) as file:
            file.write(later)
            file.flush()
            assert path.read_bytes() == earlier
            if fails:
                raise KeyboardInterrupt
    except KeyboardInterrupt:
        pass
    assert path.read_bytes() == (earlier if fails else later)
    assert list(path.parent.iterdir()) == [path]


def test_a_full_disk_leaves_the_earlier_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    path = tmp_path / "fit.mogp"
    path.write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"), atomic_write(path) as file:
        file.write(b"later")
    assert [entry.read_bytes() for entry in tmp_path.iterdir()] == [b"earlier"]


def test_permissions_and_links_behave_as_with_open(tmp_path):
    plain, atomic, link = tmp_path / "plain", tmp_path / "atomic", tmp_path / "link"
    plain.touch()
    with atomic_write(atomic):
        pass
    assert atomic.stat().st_mode == plain.stat().st_mode
    atomic.chmod(0o600)
    link.symlink_to(atomic)
    with atomic_write(link) as file:
        file.write(b"new")
    assert (link.is_symlink(), atomic.read_bytes(), atomic.stat().st_mode & 0o777) == (True, b"new", 0o600)


def test_unwritable_places_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent does not exist"), atomic_write(tmp_path / "absent" / "a"):
        pass
    with pytest.raises(OSError, match="is a folder"):
        check_writable(tmp_path)
    (tmp_path / "data").touch()
    (tmp_path / "link").symlink_to(tmp_path / "data")
    with pytest.raises(FileExistsError, match="also an input"):
        check_writable(tmp_path / "link", inputs=[tmp_path / "data"])
