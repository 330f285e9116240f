"""The accuracy command, its simulator and its rivals, on made-up data."""

import numpy as np
import pandas as pd
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel

import mogp
from experiments import accuracy, rivals, tasks, trials
from mogp.metrics import smse


def test_a_burgers_front_moves_at_the_mean_of_its_two_levels():
    without_reaction_or_bump = np.array([[1.0, 2 / 3, 0.5, 0.0, 0.0, 0.0]])  # from 1.2 down to 0.2, at 0.2
    snapshots = trials.burgers(without_reaction_or_bump).reshape(10, 200)
    np.testing.assert_allclose((snapshots > 0.7).mean(1), 0.2 + 0.7 * np.linspace(0.06, 0.6, 10), atol=0.006)


def test_the_stacks_errors_are_those_of_refitting_without_each_row():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(15, 2))
    K, y = rbf_kernel(X, X[:12]), np.sin(X[:12, 0]) + 0.2 * rng.normal(size=12)

    def refitted(noise):
        others = [(np.delete(np.arange(12), row), [row]) for row in range(12)] + [(np.arange(12), [12, 13, 14])]
        model = KernelRidge(alpha=noise, kernel="precomputed")
        means = [model.fit(K[np.ix_(own, own)] + 1, y[own]).predict(K[np.ix_(new, own)] + 1) for own, new in others]
        return np.r_[y - np.concatenate(means[:-1]), means[-1]]

    best = min(map(refitted, np.geomspace(1e-7, 30, 18)), key=lambda own: np.square(own[:12]).sum())
    np.testing.assert_allclose(rivals._left_out(K, y[:, None])[0][:, 0], best, atol=1e-8)


def test_the_fourier_lmc_fills_a_long_gap_from_another_output():
    rng, times = np.random.default_rng(0), pd.date_range("2024-01-01", periods=600, freq="h")
    Y = np.outer(rng.normal(size=600).cumsum(), [1, -2]) + 0.1 * rng.normal(size=(600, 2))
    split = tasks.hide_cells(times.to_frame(), Y, np.outer(np.arange(600) // 100 == 2, [True, False]))
    assert np.nanmax(np.abs(rivals.fourier_lmc(split) - split.Y_test)) < 0.5


def test_the_command_scores_each_seed_and_keeps_the_rivals_rows(tmp_path, monkeypatch, capsys):
    X, Y, _, _ = mogp.datasets.simulate(50, 0, 2)
    (tmp_path / "tables").mkdir()
    np.savez(tmp_path / "tables/slump.npz", X=X, Y=Y)
    monkeypatch.setenv("MOGP_DATA_DIR", str(tmp_path))
    arguments = ["--tasks", "slump", "edm", "--seeds", "3", "4", "--results", str(tmp_path / "rows.csv"), "--methods"]
    accuracy.main(arguments)
    capsys.readouterr()
    accuracy.main([*arguments, "independent"])
    printed, rows = capsys.readouterr(), pd.read_csv(tmp_path / "rows.csv", index_col="method")

    splits = [trials.TRIALS["slump"](seed) for seed in (3, 4)]
    expected = [smse(own.Y_test, mogp.IndependentGP().fit(own.X, own.Y).predict(own.X_test), own.Y) for own in splits]
    assert rows.loc["independent", "smse"] == pytest.approx(np.mean(expected), rel=1e-3)
    assert list(rows.index) == ["ridge", "extra trees", "stacked GPs", "independent"]
    assert [line.split("|")[2].strip() for line in printed.out.splitlines()[2:]] == [
        "independent",
        rows["smse"][:3].idxmin(),
    ]
    assert "ridge" not in printed.err
    assert "Skipping edm" in printed.err
