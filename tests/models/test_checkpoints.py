"""A fit that is cut short: by a crash, after which it goes on; or by Ctrl-C, after which it predicts."""

import json
import zipfile

import numpy as np
import pytest
from large_tables import LONG, WIDE

import mogp
from mogp import datasets
from mogp.inference.shared.progress import TrialSweep
from mogp.models.monitor import Monitor

X, Y, X_TEST, Y_TEST = datasets.simulate(600, 50, 60, num_latents=2)


def stop_at(patch, final_sweep, error):
    """Raises `error` as that sweep of the final fit is about to be recorded."""
    record, seen = Monitor.record, []

    def stopping(monitor, sweep):
        seen.extend([sweep] * (not isinstance(sweep, TrialSweep)))
        if len(seen) == final_sweep:
            raise error
        record(monitor, sweep)

    patch.setattr(Monitor, "record", stopping)


@pytest.mark.parametrize("solver", [WIDE, LONG, {"name": "tasks", "sample_size": 6}], ids=lambda solver: solver["name"])
def test_a_network_fit_goes_on_as_if_it_had_never_stopped(solver, tmp_path, monkeypatch):
    tasks = np.arange(len(X)) % 10 if solver["name"] == "tasks" else None
    outputs = Y if tasks is None else Y[np.arange(len(X)), tasks]
    model = mogp.GPRN(1, num_inducing=15, tolerance=5e-3, precision="float64", solver=solver)
    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        stop_at(patch, 2, RuntimeError)
        model.fit(X, outputs, tasks=tasks, checkpoint_dir=tmp_path)
    straight = model.fit(X, outputs, tasks=tasks).predict(X_TEST), model.history_["bound"]
    monkeypatch.setattr("mogp.models.network_fit.fit_whole", None)  # the sample must not be fitted again
    model.fit(X, outputs, tasks=tasks, checkpoint_dir=tmp_path)
    np.testing.assert_allclose(model.predict(X_TEST), straight[0], atol=1e-8)
    np.testing.assert_allclose(model.history_["bound"], straight[1])


def test_a_whole_table_goes_on_without_another_search_and_no_other_fit_does(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        stop_at(patch, 3, RuntimeError)
        mogp.GPRN().fit(X, Y, checkpoint_dir=tmp_path)
    monkeypatch.setattr("mogp.inference.search.whole.StructureSearch", None)
    model = mogp.GPRN().fit(X, Y, checkpoint_dir=tmp_path)
    bounds = model.history_.query("not is_trial")["bound"]
    assert bounds.iloc[2] > bounds.iloc[1] - 0.002 * Y.size > bounds.iloc[0]
    assert model.converged_ and "Chosen on held-out rows" in model.summary()
    for other, outputs in ((mogp.GPRN(), Y + np.eye(*Y.shape)), (mogp.GPRN(seed=1), Y)):
        with pytest.raises(ValueError, match="other data or settings"):
            other.fit(X, outputs, checkpoint_dir=tmp_path)


@pytest.mark.parametrize("solver", ["sparse", WIDE], ids=["whole", "wide"])
def test_a_finished_fit_is_read_back_and_sweeps_no_more(solver, tmp_path):
    first, second = (mogp.GPRN(1, solver=solver).fit(X[:80], Y[:80], checkpoint_dir=tmp_path) for _ in range(2))
    assert second.summary() == first.summary() and len(second.history_) == len(first.history_)
    np.testing.assert_array_equal(second.predict(X_TEST), first.predict(X_TEST))


def test_a_finished_fit_is_refused_for_other_inputs_outside_its_sample(tmp_path):
    model = mogp.GPRN(1, solver={"name": "long", "sample_size": 30}).fit(X, Y[:, :3], checkpoint_dir=tmp_path)
    for row in range(3):
        with pytest.raises(ValueError, match="other data or settings"):
            model.fit(X + 0.01 * (np.arange(len(X)) == row)[:, None], Y[:, :3], checkpoint_dir=tmp_path)


def test_an_earlier_releases_checkpoint_is_refused_and_kept(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "checkpoint.npz", "w") as archive:
        archive.writestr("mogp.json", json.dumps({"format_version": 1, "arrays": [], "header": {"checkpoint of": ""}}))
    before = path.read_bytes()
    with pytest.raises(ValueError, match="an earlier release"):
        mogp.GPRN().fit(X, Y, checkpoint_dir=tmp_path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("model", [mogp.GPRN(2), mogp.GPRN(), mogp.SLFM(2)], ids=["given", "searching", "SLFM"])
def test_ctrl_c_leaves_a_usable_model(model, tmp_path, monkeypatch):
    stop_at(monkeypatch, 1 if model.num_latents == "auto" else 2, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y)
    model.save(tmp_path / "fit.mogp")
    assert not model.converged_ and "interrupted" in model.summary()
    assert mogp.load(tmp_path / "fit.mogp").score(X_TEST, Y_TEST) > 0.5
