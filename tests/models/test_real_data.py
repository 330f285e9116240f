"""Published benchmarks, read from the folder named by MOGP_DATA_DIR."""

import os

import numpy as np
import pytest

import mogp
from experiments import tasks
from experiments.peers.gpflow_independent import SharedKernelGP
from mogp import metrics

pytestmark = pytest.mark.skipif(not os.environ.get("MOGP_DATA_DIR"), reason="Set MOGP_DATA_DIR to the benchmark data.")


def test_jura_cadmium_beats_the_published_constant_weight_models():
    X, Y, _, Y_test = tasks.load("jura")
    filled = mogp.GPRN(2, log_outputs=True).fit(X, np.exp(Y)).impute(X, np.exp(Y))
    assert metrics.mae(np.exp(Y_test), filled.median) < 0.4114  # the ICM; the SLFM has 0.4145


def test_sea_temperatures_beat_the_shared_kernel_gp():
    X, Y, X_test, Y_test = tasks.load("sst_oisst")
    models = mogp.GPRN(3), SharedKernelGP("Matern32", variance_per_output=False)
    ours, theirs = (model.fit(X, Y).predict_distribution(X_test) for model in models)
    assert metrics.smse(Y_test, ours.mean, Y) <= 1.05 * metrics.smse(Y_test, theirs.mean, Y)
    losses = [metrics.msll(Y_test, prediction.mean, prediction.variance, Y) for prediction in (ours, theirs)]
    assert losses[0] <= losses[1] - 0.08


def test_varying_weights_follow_the_motorcycle_noise():
    X, Y, _, _ = tasks.load("motorcycle")
    table = mogp.compare({kind: mogp.GPRN(1, weights=kind) for kind in ("varying", "constant")}, X, Y)
    assert table.loc["varying", "joint_log_score"] > table.loc["constant", "joint_log_score"]


@pytest.mark.parametrize("name", ["jura", "eeg", "fx2007", "heat"])
def test_a_reshuffled_task_holds_out_as_much_of_the_same_data(name):
    fixed, moved = tasks.load(name), tasks.reshuffled(name, seed=1)
    values = [np.sort(np.concatenate([Y[~np.isnan(Y)] for Y in (split.Y, split.Y_test)])) for split in (fixed, moved)]
    np.testing.assert_array_equal(*values)
    assert np.isfinite(moved.Y_test).sum() == np.isfinite(fixed.Y_test).sum()
    assert not np.array_equal(moved.Y_test, fixed.Y_test, equal_nan=True)


@pytest.mark.parametrize("seed", [0, 3])
def test_twelve_rows_of_many_genes_give_intervals_that_hold_another_replicate(seed):
    X, Y, X_test, Y_test = tasks.load("gene1000")
    assert metrics.coverage(Y_test, *mogp.GPRN(seed=seed).fit(X, Y).predict_distribution(X_test).interval()) > 0.88
