"""Score the GPRN and the baselines, all with their defaults, on the real tasks.

With --splits, each task's test cells or rows are placed anew that many times, and the table gives means and
standard errors. Everything runs in one process, so the times are only a guide.
"""

import argparse
import sys

import pandas as pd

from experiments import tasks
from experiments.harness import fit_and_score
from experiments.methods import METHODS
from experiments.options import positive_integer
from experiments.report import markdown_table

_NOT_MEANINGFUL = ["peak_megabytes", "predict_seconds", "sweep_seconds"]
_REAL_TASKS = [task for task in tasks.TASKS if task not in ("simulated", "motorcycle")]


def _row(task: str, method: str, num_splits: int | None) -> dict[str, object]:
    splits = [tasks.load(task)] if num_splits is None else (tasks.reshuffled(task, seed) for seed in range(num_splits))
    runs = pd.DataFrame([fit_and_score(task, split, METHODS[method].build(task)) for split in splits])
    runs = runs.drop(columns=_NOT_MEANINGFUL, errors="ignore")
    row: dict[str, object] = {"task": task, "method": method, **runs.mean()}
    if num_splits is not None:
        row |= {"splits": num_splits} | {
            key: (runs[key].mean(), runs[key].sem()) for key in runs if key != "fit_seconds"
        }
    print(row, file=sys.stderr)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=tasks.TASKS, default=_REAL_TASKS)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["gprn", "independent", "slfm", "lmc"])
    parser.add_argument("--splits", type=positive_integer)
    options = parser.parse_args()
    print(markdown_table([_row(task, method, options.splits) for task in options.tasks for method in options.methods]))


if __name__ == "__main__":
    main()
