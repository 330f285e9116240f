"""Several devices and workers, against one process. They run in a network namespace of their own: see cluster_runs."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import cluster_runs
import numpy as np
import pytest
from cluster_runs import SETTINGS, SLOW, answers
from hypothesis import given, settings
from hypothesis import strategies as st
from large_tables import count_as_wide

import mogp
from experiments.workers import isolated, why_not_isolated
from mogp.inference.large.cluster import Cluster

X, Y, X_NEW, _ = mogp.datasets.simulate(60, 5, 140, num_latents=2)
GAPS = np.where((np.random.default_rng(0).random(Y.shape) < 0.2) & (np.arange(140) >= 35), np.nan, Y)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if reason := why_not_isolated():
        pytest.skip(reason)
    folder = tmp_path_factory.mktemp("cluster")
    for name, values in {"X": X, "Y": Y, "gaps": GAPS, "new": X_NEW, "rows": np.hstack([X, Y])}.items():
        np.save(folder / name, values)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3]), "CUDA_VISIBLE_DEVICES": ""}
    command = isolated([sys.executable, cluster_runs.__file__, str(folder)])
    run = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stderr
    codes = json.loads((folder / "codes.json").read_text())
    assert codes.pop("first_start") == [0, -signal.SIGKILL] and not any(map(any, codes.values())), run.stderr
    return folder


@pytest.fixture
def seen(folder, monkeypatch):
    """What each process of a scene saw."""
    monkeypatch.chdir(folder)
    count_as_wide(monkeypatch)
    return lambda scene: [json.loads(path.read_text()) for path in sorted(folder.glob(f"{scene}-?.json"))]


@pytest.mark.parametrize(("name", "outputs"), [("complete", Y), ("gaps", GAPS)])
def test_two_workers_and_three_devices_give_the_fit_of_one_process(seen, name, outputs):
    expected = answers(mogp.GPRN(**SETTINGS).fit(X, outputs))
    for own in (*seen("first_start"), *seen("alone")):
        np.testing.assert_allclose(own[name], expected, rtol=0, atol=3e-6)
    assert seen("alone")[0]["used"] == ["CPU:0", "CPU:1", "CPU:2"]


def test_a_worker_may_have_no_chunk(seen):
    for own in seen("first_start"):
        np.testing.assert_allclose(own["idle"], own["complete"], atol=1e-4)


def test_each_worker_reads_only_its_shard(seen):
    assert [own["read"] for own in seen("first_start")] == [list(range(70)), list(range(70, 140))]


def test_only_the_chief_keeps_logs(seen, folder):
    assert len(list(folder.glob("logs/**/events.*"))) == 1


@pytest.mark.parametrize(
    ("name", "failing", "message"),
    [
        ("bad cell", 1, "Y column 100 is infinite in row 0"),
        ("crash", 1, "division by zero"),
        ("other checkpoint", 0, "comes from a fit with other data or settings"),
    ],
)
def test_an_error_on_one_worker_ends_the_other_with_its_reason(seen, name, failing, message):
    own, other = (seen("first_start")[k][name] for k in (failing, 1 - failing))
    assert message in own and not own.startswith("WorkerError")
    assert message in other and other.startswith(f"WorkerError: Worker {failing} has stopped")


def test_workers_refuse_validation(seen):
    assert all("Omit validation" in own["validation"] for own in seen("first_start"))


def test_workers_that_were_given_different_jobs_say_so(seen):
    for own in seen("first_start"):
        assert "Workers 0 and 1 differ in the inputs, the number of outputs" in own["other table"]
        assert "Workers 0 and 1 differ in tolerance, max_sweeps" in own["other settings"]


@pytest.mark.filterwarnings("ignore:The bound was still rising")
def test_ctrl_c_on_one_worker_leaves_every_worker_the_whole_model(seen):
    chief, other = seen("first_start")
    assert chief["ctrl-c"] == other["ctrl-c"] == "KeyboardInterrupt: "
    assert (
        chief["interrupted"]
        == other["interrupted"]
        == [pytest.approx(mogp.GPRN(**SLOW).fit(X, Y).score(X, Y), 0.01), 2]
    )


@pytest.mark.filterwarnings("ignore:The bound was still rising")
def test_killing_a_worker_loses_only_the_sweep_in_progress(seen):
    assert seen("first_start")[0]["kill"].startswith("WorkerError: Another worker has stopped")
    expected = answers(mogp.GPRN(**SLOW).fit(X, Y))
    for own in seen("restart"):
        np.testing.assert_allclose(own["answers"], expected, rtol=0, atol=1e-6)
        assert own["sweeps"] == 4  # the third to the fifth, and one to see whether it had converged


@pytest.mark.filterwarnings("ignore:The bound was still rising")
def test_one_process_goes_on_from_a_clusters_checkpoint(seen):
    model = mogp.GPRN(**SLOW | {"max_sweeps": 3}).fit(X, Y, checkpoint_dir="ctrl-c")
    np.testing.assert_allclose(answers(model), seen("restart")[0]["answers"], rtol=0, atol=1e-6)


def test_nothing_listens_unless_a_cluster_is_asked_for(seen):
    assert seen("alone")[0]["ports"] == []
    assert [set(own["ports"]) for own in seen("first_start")] == [{20_000}, {20_001}]


def test_the_command_line_distributes_and_only_the_chief_writes(seen, folder):
    (chief, other), (alone,) = seen("command_line"), seen("alone")
    assert [own[0] for own in (chief["fit"], other["fit"], alone["plain"], alone["devices"])] == [0] * 4
    assert "GPRN" in chief["fit"][1] and other["fit"][1].count("\n") == 1 and "no authentication" in other["fit"][1]
    assert not (folder / "worker-1.mogp").exists() and not other["survives SIGTERM"]
    for name in ("worker-0.mogp", "devices.mogp"):
        np.testing.assert_allclose(mogp.load(name).predict(X_NEW), mogp.load("plain.mogp").predict(X_NEW), atol=1e-6)


def test_the_manuals_example_saves_a_model(seen):
    assert mogp.load("fit.mogp").score(X, Y) > 0.7


def test_a_strategy_must_be_one():
    with pytest.raises(ValueError, match="strategy is 'mirrored'"):
        mogp.GPRN(1).fit(X, Y, strategy="mirrored")


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(1, 10**5), st.integers(1, 10**6), st.integers(1, 64), st.sampled_from(["/CPU:0", "/GPU:0"]))
def test_the_shards_hold_every_output_once(num_rows, num_outputs, num_replicas, device):
    cluster = Cluster()
    cluster.devices, cluster.replicas, cluster.num_replicas = [device], list(range(num_replicas)), num_replicas
    edges = cluster.chunk_edges(num_rows, num_outputs, 512)
    assert (edges[0], edges[-1]) == (0, num_outputs) and (np.diff(edges) > 0).all()
    shards = cluster.shards(len(edges) - 1)
    assert [k for shard in shards for k in shard] == list(range(len(edges) - 1))
    assert np.ptp([len(shard) for shard in shards]) <= 1
