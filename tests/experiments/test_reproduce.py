"""The command that reproduces the published experiments, on made-up data. Nothing here is downloaded."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal
from sklearn.base import BaseEstimator

import mogp
from experiments.reproduce import covariances
from experiments.reproduce.__main__ import FULL, QUICK, main
from experiments.reproduce.page import Page
from experiments.reproduce.runs import repeat
from mogp import volatility

NO_MIRROR = ["--mirror", "none"]  # not an address, so no connection can follow


class Seeded(BaseEstimator):
    def __init__(self, seed=0, inference="vb", num_draws=1000):
        self.seed, self.inference, self.num_draws = seed, inference, num_draws


def test_each_seed_gets_a_fresh_model_and_quick_runs_do_not_sample():
    models = {"quick": Seeded(), "sampled": Seeded(inference="ess"), "no seed": BaseEstimator()}

    def runs(effort):
        table = repeat(models, lambda model: {"settings": tuple(model.get_params().values())}, effort).table
        return list(zip(table["model"], table["settings"], strict=True))

    assert runs(QUICK) == [("quick", ("vb", 1000, 0)), ("no seed", ())]
    assert runs(FULL._replace(seeds=2, draws=30)) == [
        ("quick", ("vb", 1000, 0)),
        ("quick", ("vb", 1000, 1)),
        ("sampled", ("ess", 30, 0)),
        ("sampled", ("ess", 30, 1)),
        ("no seed", ()),
    ]
    assert models["sampled"].get_params() == {"inference": "ess", "num_draws": 1000, "seed": 0}


def test_the_table_has_the_spread_the_published_figures_and_what_went_wrong():
    runs = pd.DataFrame(
        {"model": list("aaabbc"), "msll": [1, 2, 6, 1, np.nan, 4], "converged": [1, 0, 1, 1, 1, np.nan]}
    )
    page = Page("", "", [], runs, ["msll"], ["msll"], "msll", {"a": 0.5, "d": "days"})
    assert page.table().reset_index().to_numpy().tolist() == [
        ["a", "0.500", f"3.000 ± {7**0.5:.3f}", "2 of 3"],
        ["b", "", "nan ± nan", "2 of 2"],
        ["c", "", "4.000", ""],
        ["d", "days", "not run", ""],
    ]


def test_volatility_scores_are_those_of_dense_gaussians_in_fractions():
    returns, truth = volatility.simulate(num_days=44, num_assets=3)
    models = {covariances.VB: volatility.WishartProcess(), covariances.DEFAULT: volatility.EWMA()}
    row = covariances.backtests(returns, 40, truth, QUICK, models)["runs"].iloc[1]
    model, forecasts = volatility.EWMA().fit(returns[:40]), []
    for day in range(40, 44):
        forecasts.append(model.forecast().covariance()[0])
        model.update(returns[day : day + 1])
    days = zip(returns.to_numpy()[40:] / 100, np.array(forecasts) / 1e4, strict=True)
    assert row["gaussian_log_density"] == pytest.approx(sum(multivariate_normal.logpdf(y, cov=S) for y, S in days))
    assert row["forecast_rmse"] == pytest.approx(np.sqrt(np.mean((forecasts - truth[40:]) ** 2)))


@pytest.mark.filterwarnings("ignore::RuntimeWarning:sklearn")  # its unbounded climb overflows on irrelevant inputs
def test_the_command_writes_a_page_whose_scores_are_the_models(tmp_path, monkeypatch, capsys):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(250, 21))
    y = np.sin(X[:, 0]) + X[:, 1] + 0.2 * rng.normal(size=250)
    (tmp_path / "sarcos").mkdir()
    pd.DataFrame(X).assign(torque1=y).to_csv(tmp_path / "sarcos/sarcos_4449.csv", index=False)
    monkeypatch.setenv("MOGP_DATA_DIR", str(tmp_path))
    main(["--only", "robot_arm", "--quick", "--arm-rows", "200", "--out", str(tmp_path / "out"), *NO_MIRROR])

    text, runs = (tmp_path / "out/robot_arm.md").read_text("utf-8"), pd.read_csv(tmp_path / "out/robot_arm.csv")
    error = np.mean((mogp.GP("se").fit(X[:200], y[:200]).predict(X[200:]) - y[200:]) ** 2)
    assert runs["smse"][0] == pytest.approx(error / np.mean((y[:200].mean() - y[200:]) ** 2), rel=1e-3)
    assert f"| {runs['smse'][0]:#.4g} " in text
    assert "200 are fitted and 50 scored" in text
    pictures = re.findall(r"\]\((.*?)\)", text)
    assert [(tmp_path / "out" / name).read_bytes()[1:4] for name in pictures] == 2 * [b"PNG"]
    printed = capsys.readouterr().out
    assert printed.index("Credit: Sethu Vijayakumar") < printed.index("# Robot arm")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--seeds", "0"], "expected a positive integer"),
        (["--out", __file__], "--out needs a folder"),
        (["--arm-training-file", "absent.mat"], "there is no file absent.mat"),
    ],
)
def test_bad_options_stop_it_before_anything_is_fetched(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit):
        main([*arguments, "--data", str(tmp_path / "data"), *NO_MIRROR])
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_its_options_need_no_tensorflow():
    code = "import sys, experiments.reproduce.__main__; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2]).returncode == 0
