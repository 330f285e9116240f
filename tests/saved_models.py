"""Writes a small model file of each kind: `python tests/saved_models.py FOLDER`, once for each format version."""

import sys
import warnings
from pathlib import Path

import gpflow
import numpy as np
import pandas as pd
from large_tables import WIDE

import mogp

MODEL_FILES = Path(__file__).parent / "model_files"


def table():
    x = np.linspace(0, 1, 16)
    wiggle = 0.1 * np.sin(np.outer(np.arange(16) ** 2, [1.0, 2.0, 3.0]))
    Y = pd.DataFrame(2 + np.outer(np.sin(5 * x), [1.0, -0.5, 0.8]) + wiggle, columns=["a", "b", "c"])
    Y.loc[3:5, "b"] = np.nan
    return pd.DataFrame({"x": x}), Y


def answers(model):
    X, Y = table()
    if isinstance(model, mogp.GPClassifier):
        return np.stack([model.predict_proba(X + 0.03), model.leave_one_out()])
    predictions = model.predict_distribution(X + 0.03), model.impute(X, Y)
    return np.stack([part for prediction in predictions for part in (prediction.mean, prediction.variance)])


def write(folder):
    models = {
        "auto": mogp.GPRN(log_outputs=["a"]),
        "structured": mogp.GPRN(1),
        "inducing": mogp.GPRN(1, num_inducing=6, node_kernel=gpflow.kernels.Matern32() + gpflow.kernels.Linear()),
        "sampled": mogp.GPRN(1, inference="ess", num_chains=2, num_draws=10, max_draws=10, stored_draws=2),
        "independent": mogp.IndependentGP(shared_kernel=False),
        "slfm": mogp.SLFM(1),
        "lmc": mogp.LMC(1),
        "cmogp": mogp.CMOGP(1),
    }
    folder.mkdir(parents=True)
    with warnings.catch_warnings(action="ignore"):
        for name, model in models.items():
            model.fit(*table()).save(folder / f"{name}.mogp")
    np.savez(folder / "answers.npz", **{name: answers(model) for name, model in models.items()})


def write_selection(folder):
    """The models with one kernel, and the kernels that GPflow lacks."""
    models = {
        "exact": mogp.GP("fa + nn + linear + warp(matern32, knots=2) + anova", log_outputs=["a"]),
        "sparse": mogp.GP("se", num_inducing=6),
        "mcmc": mogp.GP("se", inference="mcmc", num_chains=2, num_draws=10, stored_draws=4),
        "average": mogp.ModelAverage(["se", "matern52"], stored_draws=6),
        "moved": mogp.SLFM(1, kernel="fa"),
        "classifier": mogp.GPClassifier(),
    }
    folder.mkdir(parents=True)
    X, Y = table()
    with warnings.catch_warnings(action="ignore"):
        for name, model in models.items():
            model.fit(X, Y["a"] > 2 if name == "classifier" else Y).save(folder / f"{name}.mogp")
    np.savez(folder / "answers.npz", **{name: answers(model) for name, model in models.items()})


def wide_table(num_rows=24, num_outputs=56):
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, num_rows)[:, None]
    nodes = np.hstack([np.sin(6 * x), np.cos(4 * x)]) + 0.3 * rng.normal(size=(num_rows, 2))
    own = 0.6 * np.sin(7 * x + rng.uniform(0, 6, num_outputs))
    return x, nodes @ rng.normal(size=(2, num_outputs)) + own + 0.2 * rng.normal(size=own.shape)


def large_answers(model):
    prediction = model.predict_distribution(np.linspace(-0.1, 1.1, 5))
    return np.stack([prediction.mean, prediction.variance])


def write_large(folder):
    """The posteriors of wide tables and of tasks, and means that are blended with those of a fit without nodes."""
    (x, Y), rng = wide_table(), np.random.default_rng(1)
    models = {"blended": mogp.GPRN(num_inducing=5).fit(x, Y[:, :40])}
    assert models["blended"]._fitted.posterior.nested_share > 0
    models["wide"] = mogp.GPRN(num_inducing=5, solver=WIDE).fit(x, Y)
    x, tasks = rng.random(96), np.arange(96) % 8
    y = np.sin(6 * x) * (tasks - 3.5) + 0.2 * rng.normal(size=96)
    models["tasks"] = mogp.GPRN(1, num_inducing=5, solver="tasks").fit(x, y, tasks=np.char.add("t", tasks.astype(str)))
    folder.mkdir(parents=True)
    for name, model in models.items():
        model.save(folder / f"{name}.mogp")
    np.savez(folder / "answers.npz", **{name: large_answers(model) for name, model in models.items()})


def write_local(folder):
    """The local solver's posteriors, on evenly and unevenly spaced rows."""
    X, Y = table()
    inputs = {"series": X, "map": X**2}
    models = {name: mogp.GPRN(solver="local").fit(own, Y) for name, own in inputs.items()}
    folder.mkdir(parents=True)
    for name, model in models.items():
        model.save(folder / f"{name}.mogp")
    np.savez(folder / "answers.npz", **{name: answers(model) for name, model in models.items()})


if __name__ == "__main__":
    write(Path(sys.argv[1]))
    write_selection(Path(sys.argv[1]) / "selection")
    write_large(Path(sys.argv[1]) / "large")
    write_local(Path(sys.argv[1]) / "local")
