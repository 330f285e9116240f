"""The exported sweep, and its replay without TensorFlow."""

import os
import subprocess
from pathlib import Path

import pytest
import tensorflow as tf

from experiments.gpu_export import export_case

REPLAY = """
import pathlib, sys, jax
from experiments.gpu_replay import Case, disagreement
jax.config.update("jax_enable_x64", True)
print(disagreement(Case(pathlib.Path(sys.argv[1]))))
assert not {"tensorflow", "mogp"} & set(sys.modules)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    export_case(folder := tmp_path_factory.mktemp("exported"), 40, 30, 1, tf.float64, True)
    return folder


def test_the_programs_call_nothing_of_tensorflows_or_of_the_host(folder):
    programs = [path.read_text() for path in folder.glob("*.mlir")]
    assert len(programs) == 5 and all("stablehlo.dot" in text for text in programs)
    assert not any(word in text for text in programs for word in ("custom_call", "stablehlo.send", "stablehlo.outfeed"))


@pytest.mark.skipif("MOGP_JAX_PYTHON" not in os.environ, reason="MOGP_JAX_PYTHON does not name a Python that has JAX")
def test_they_replay_to_the_cpu_results(folder):
    command = [os.environ["MOGP_JAX_PYTHON"], "-c", REPLAY, str(folder)]
    assert float(subprocess.check_output(command, cwd=Path(__file__).parents[2])) < 1e-8
