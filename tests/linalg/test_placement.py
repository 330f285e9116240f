"""Every engine on a second device, as `device_runs` traces it; and how a setting comes to name a device."""

import json
import os
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import device_runs
import numpy as np
import pytest
import tensorflow as tf
from small_problems import waves
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import mogp
from mogp.inference.plan import Shape, gains_from_gpu
from mogp.linalg.backend import NUMPY
from mogp.linalg.devices import Placement, find_device
from mogp.support.cuda import take_memory_as_needed

each_engine = pytest.mark.parametrize("engine", device_runs.ENGINES)
X, Y = waves()


@pytest.fixture(scope="module")
def seen():
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    return json.loads(subprocess.check_output([sys.executable, device_runs.__file__], env=environment))


@each_engine
def test_a_device_fits_and_predicts_as_the_host_does(seen, engine):
    tolerance = 1e-4 if engine == "wide" else 1e-6  # that one is in single precision
    assert "Device: CPU:1." in seen[engine]["summary"]
    # A chain's path depends on the signs of eigenvectors, which differ between libraries.
    assert engine == "sampler" or seen[engine]["fits differ"] < tolerance
    assert {form: gap for form, gap in seen[engine]["predictions differ"].items() if not gap < tolerance} == {}


@each_engine
@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this build of TensorFlow has no GPU kernels")
def test_a_gpu_has_a_kernel_for_every_operation(seen, engine):
    assert seen[engine]["sweep"][0]["operations"] > 100 and seen[engine]["faults"] == []


@each_engine
@pytest.mark.parametrize("work", ["sweep", "prediction"])
def test_operations_and_transfers_do_not_grow_with_the_table(seen, engine, work):
    """The large table has at least three times the rows. Iterations may take a few more steps on it."""
    large, small = seen[engine][work]
    for count in ("operations", "reads", "eigendecompositions"):
        assert large.get(count, 0) <= (2 if engine.startswith(("series", "map")) else 1.5) * small.get(count, 0), count


def test_a_wide_sweep_sends_back_its_elbo_and_nothing_else(seen):
    small, large = seen["wide sweeps"]
    assert small == large and small["values_read"] == small["uploads"] == 1


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this build of TensorFlow has no GPU kernels")
def test_the_trace_knows_a_type_that_a_gpu_lacks():
    double, text = (("T", tf.float64.as_datatype_enum),), (("T", tf.string.as_datatype_enum),)
    assert device_runs.runs_on_gpu("Cholesky", double) and not device_runs.runs_on_gpu("Cholesky", text)
    assert not device_runs.runs_on_gpu("MatrixSquareRoot", double)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"device": "gpu:99"}, "'gpu:99' is not there. .*(GPU|last is gpu)"),
        ({"device": "cpu:99"}, "last is cpu:"),
        ({"device": "cuda"}, 'Give "auto", "cpu", "gpu"'),
        ({"device": 0}, "device is 0"),
    ],
)
def test_a_device_that_is_not_there_is_refused_with_the_reason(settings, message):
    with pytest.raises(ValueError, match=message):
        mogp.GPRN(1, **settings).fit(X, Y)


def test_auto_takes_a_gpu_only_for_a_large_table(monkeypatch):
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind: ["one", "two"])
    shapes = Shape(1000, 100), Shape(2000, 100_000), Shape(100_000, 1)
    assert [find_device("auto", gains_from_gpu(shape)) for shape in shapes] == ["CPU:0", "GPU:0", "GPU:0"]
    assert [find_device(name, False) for name in ("cpu", "gpu", "GPU:1")] == ["CPU:0", "GPU:0", "GPU:1"]


def test_a_model_from_a_device_that_is_absent_loads_and_predicts(tmp_path):
    model = mogp.GPRN(1, solver="sparse", max_sweeps=500).fit(X, Y, log_dir=tmp_path / "logs")
    expected = model.predict(X)
    (events,) = (tmp_path / "logs").rglob("events*")
    assert EventAccumulator(str(events)).Reload().Tensors("device")[0].tensor_proto.string_val == [b"CPU"]
    with pytest.raises(ValueError, match="not there"):
        model.set_params(device="gpu:99").predict(X)
    model.save(tmp_path / "fit.mogp")
    loaded = mogp.load(tmp_path / "fit.mogp")
    for copy in (loaded, pickle.loads(pickle.dumps(loaded))):
        np.testing.assert_array_equal(copy.predict(X), expected)


def test_tf32_is_off_on_a_device_and_comes_back():
    is_on = tf.config.experimental.tensor_float_32_execution_enabled
    with Placement.on("GPU:0").entered():
        with Placement.on("GPU:0").entered():
            assert not is_on()
        assert not is_on()
    assert is_on()


@pytest.mark.parametrize(("growth", "limits", "expected"), [(None, None, 2), (False, None, 0), (None, ["1 GB"], 0)])
def test_memory_grows_as_needed_unless_the_user_has_chosen(monkeypatch, growth, limits, expected):
    grown = []
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: ["one", "two"])
    monkeypatch.setattr(tf.config, "get_logical_device_configuration", lambda gpu: limits)
    monkeypatch.setattr(tf.config.experimental, "get_memory_growth", lambda gpu: growth)
    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", lambda gpu, grows: grown.append(grows))
    take_memory_as_needed.__wrapped__()
    assert grown == [True] * expected


def test_bulk_moments_are_those_of_double_precision_to_five_digits():
    X, Y, X_new, _ = mogp.datasets.simulate(100, 50, 260, 2, seed=3)
    posterior = mogp.GPRN(2, num_inducing=70, tolerance=0.01, solver="sparse").fit(X, Y)._fitted.posterior
    exact = posterior.rows(X_new, np.full(len(X_new), -1), True)
    with Placement(backend=replace(NUMPY, dtype=np.float32)).entered():
        mean, variance = posterior.marginals(X_new, True)
    assert 1e-9 < np.abs(mean - exact.mean).max() < 1e-5
    np.testing.assert_allclose(variance, exact.variance(), rtol=2e-5)
