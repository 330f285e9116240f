"""Score mogp's models, with all defaults, beside their rivals, on the trials and the published tasks.

Real data is read from the folder named by MOGP_DATA_DIR. CPU time covers the fit, the means, the variances and the 95%
intervals, in one process. Rows are kept in a file, so rivals that are there already are not run again.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import mogp
from experiments import tasks, trials
from experiments.paths.timing import timed
from experiments.report import markdown_table, replace_rows, saved_rows
from experiments.rivals import RIVALS
from mogp import metrics
from mogp.datasets import Split

MODELS: dict[str, Callable[[], Any]] = {
    "gprn": lambda: mogp.GPRN(),
    "gprn-constant": lambda: mogp.GPRN(weights="constant"),
    **{f"gprn-{count}": lambda count=count: mogp.GPRN(count) for count in (1, 2, 3, 4)},
    "independent": lambda: mogp.IndependentGP(),
    "slfm": lambda: mogp.SLFM(),
    "lmc": lambda: mogp.LMC(),
    "cmogp": lambda: mogp.CMOGP(),
}
GROUPS = {
    "series": [*trials.GAPS, *trials.FORECASTS],
    "maps": list(trials.MAPS),
    "tables": [*trials.TABLES, *trials.FIELDS],
    "published": list(tasks.REAL_TASKS),
}
_SMALL = trials.FORECASTS | trials.TABLES | trials.FIELDS
_KEY = ["task", "seeds", "method"]
_SHOWN = 0.1  # of a test row's cells


def predicted(model: Any, split: Split) -> Any:
    model.fit(split.X, split.Y)
    return model.impute(split.X, split.Y) if tasks.hides_cells(split) else model.predict_distribution(split.X_test)


def scores(task: str, split: Split, mean: Any, variance: Any = None, *interval: Any) -> dict[str, float]:
    """With the error that the literature reports for this task, where that is not the SMSE."""
    Y, Y_test, mean = split.Y, split.Y_test, np.asarray(mean)
    found = {"smse": metrics.smse(Y_test, mean, Y)}
    if variance is not None:
        found |= {"msll": metrics.msll(Y_test, mean, variance, Y), "coverage": metrics.coverage(Y_test, *interval)}
    if task == "jura":
        found["cadmium_mae"] = metrics.mae(np.exp(Y_test), np.exp(mean))
    elif task == "aqi36":
        found["mae"] = metrics.mae(Y_test, mean)
    elif task == "satellite":
        found["rmse"] = np.sqrt(np.mean(np.square(mean - Y_test)))
    elif task == "heat":
        found["nrmse"] = np.linalg.norm(mean - Y_test) / np.linalg.norm(Y_test)
    elif task == "eeg":
        found["smse_over_test_variance"] = metrics.smse(Y_test, mean, Y_train=Y_test)
    return found


def summaries(prediction: Any) -> tuple[Any, ...]:
    if isinstance(prediction, np.ndarray):
        return (prediction,)
    return prediction.mean, prediction.variance, *prediction.interval(0.95)


def _measure(task: str, method: str, split: Split) -> dict[str, float]:
    model = MODELS[method]().set_params(progress=False) if method in MODELS else None
    with timed(method, task) as timing:
        prediction = RIVALS[task][method](split) if model is None else predicted(model, split)
        summary = summaries(prediction)
    found = scores(task, split, *summary) | {"cpu": timing.cpu_seconds, "added_megabytes": timing.added_megabytes}
    if model is not None and task not in trials.GAPS | trials.MAPS | trials.SIMULATED:
        found["joint_log_score"] = metrics.joint_log_score(split.Y_test, prediction)
    if model is not None and task.startswith("sst"):
        is_shown = np.random.default_rng(0).random(split.Y_test.shape) < _SHOWN
        given = model.predict_distribution(split.X_test, observed=np.where(is_shown, split.Y_test, np.nan))
        found["smse_given_a_tenth"] = metrics.smse(np.where(is_shown, np.nan, split.Y_test), given.mean, split.Y)
    return found


def _splits(task: str, seeds: list[int] | None) -> dict[int | str, Split]:
    if task in trials.TRIALS:
        return {seed: trials.TRIALS[task](seed) for seed in seeds or range(3 if task in _SMALL else 1)}
    return {seed: tasks.reshuffled(task, seed) for seed in seeds} if seeds else {"fixed": tasks.load(task)}


def _rows(task: str, options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Means over the splits: the models' first, and then the rivals'."""
    splits, saved = _splits(task, options.seeds), saved_rows(options.results, _KEY)
    for method in [*options.methods, *RIVALS[task]]:
        key = task, " ".join(map(str, splits)), method
        if method in MODELS or options.rivals == "all" or (options.rivals == "missing" and key not in saved):
            runs = pd.DataFrame(map(partial(_measure, task, method), splits.values()))
            saved[key] = {**dict(zip(_KEY, key, strict=True)), **runs.mean(), "smse_error": runs["smse"].sem()}
            replace_rows(options.results, [saved[key]], _KEY)
            print(f"{task}, {method}: SMSE {saved[key]['smse']:.4g} in {saved[key]['cpu']:.1f} s", file=sys.stderr)
        if key in saved:
            yield {name: value for name, value in saved[key].items() if pd.notna(value)}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m experiments.accuracy", description=__doc__)
    add = parser.add_argument
    add("--tasks", nargs="+", choices=[*GROUPS, *RIVALS], default=list(GROUPS), help="by default, the four groups")
    add("--methods", nargs="*", choices=MODELS, default=["gprn"], help="with no name, the rivals alone")
    add("--seeds", nargs="+", type=int, help="by default 0, or 0 to 2 on small trials, or a published task's own split")
    add("--rivals", choices=["missing", "all", "none"], default="missing", help="which of them to run")
    add("--results", type=Path, default=Path("build/accuracy.csv"), help="whose rows are replaced or added to")
    options, table = parser.parse_args(arguments), []
    predicted(mogp.GPRN(1, progress=False), mogp.datasets.simulate(30, 1, 2))  # bears the imports
    for task in (task for name in options.tasks for task in GROUPS.get(name, [name])):
        try:
            rows = list(_rows(task, options))
        except FileNotFoundError as error:
            print(f"Skipping {task}. {error}", file=sys.stderr)
            continue
        rivals = sorted((row for row in rows if row["method"] not in MODELS), key=lambda row: row["smse"])
        table += [row for row in rows if row["method"] in MODELS] + rivals[:1]
    print(markdown_table(table))


if __name__ == "__main__":
    main()
