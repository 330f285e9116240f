"""A GPU that is not used never goes unmentioned."""

import ctypes
import sys
from pathlib import Path

import pytest

from mogp.cli.console import why_gpu_is_unusable
from mogp.support.cuda import load_cusolver

START = "0000 00:00:1700000000.591091   20335"


def test_devices_are_never_the_cpu_in_silence(run, tmp_path):
    import tensorflow as tf

    if len(tf.config.list_logical_devices()) > 1:
        pytest.skip("this machine has devices to share a fit among")
    (tmp_path / "data.csv").write_text("x,a\n1,2\n2,4\n3,5\n")
    err = run("fit --inputs x --distribute devices", tmp_path / "data.csv", "--out", tmp_path / "m", code=1).err
    assert "finds no GPU for --distribute devices" in err and not (tmp_path / "m").exists()


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("Cannot dlopen some GPU libraries. Please make sure", "Cannot dlopen some GPU libraries."),
        ("failed call to cuInit: SYSTEM_DRIVER_MISMATCH", "failed call to cuInit: SYSTEM_DRIVER_MISMATCH."),
        ("failed call to cuInit: INTERNAL: CUDA error: Failed call to cuInit: UNKNOWN ERROR (303)", None),
        ("failed call to cuInit: CUDA_ERROR_NO_DEVICE: no CUDA-capable device is detected", None),
    ],
)
def test_tensorflows_reason_is_passed_on_only_if_there_is_a_gpu(line, reason):
    assert why_gpu_is_unusable(f"I{START} port.cc:153] oneDNN is on.\nW{START} gpu_device.cc:1] {line}\n") == reason


def test_cusolver_is_loaded_from_its_wheel(tmp_path, monkeypatch):
    library, loaded = Path(tmp_path, "nvidia/cusolver/lib/libcusolver.so.11"), []
    library.parent.mkdir(parents=True)
    library.touch()
    monkeypatch.setattr(sys, "path", [str(tmp_path / "other"), str(tmp_path), *sys.path])
    load_cusolver()  # A broken one must not stop the import.
    monkeypatch.setattr(ctypes, "CDLL", loaded.append)
    load_cusolver()
    assert loaded == [str(library)]
