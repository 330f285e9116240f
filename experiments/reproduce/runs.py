"""How much to run, and the loop over models and seeds that every experiment shares."""

import sys
import time
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning


class Effort(NamedTuple):
    seeds: int
    sampling: bool
    draws: int | None  # of each chain; None leaves the length to each experiment
    arm_rows: int
    arm_training_file: Path | None = None


class Runs(NamedTuple):
    table: pd.DataFrame  # a row for each model and seed
    first: dict[str, Any]  # each model, as the first seed left it


def repeat(models: Mapping[str, Any], measure: Callable[[Any], Mapping[str, float]], effort: Effort) -> Runs:
    """Measures a copy of each model for each seed. One that takes no seed is measured once."""
    rows, first = [], {}
    for name, template in models.items():
        settings = template.get_params()
        is_sampled = settings.get("inference") == "ess"
        if is_sampled and not effort.sampling:
            continue
        changes = {"progress": False}
        if is_sampled and effort.draws:
            changes |= {"num_draws": effort.draws, "max_draws": effort.draws}
        for seed in range(effort.seeds if "seed" in settings else 1):
            print(f"  {name}, seed {seed}", end="", file=sys.stderr, flush=True)
            own = {key: value for key, value in (changes | {"seed": seed}).items() if key in settings}
            model, started = clone(template).set_params(**own), time.process_time()
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the table has a column
                scores = measure(model)
            seconds = time.process_time() - started
            print(f": {seconds:.1f} s of CPU", file=sys.stderr)
            converged = {"converged": float(model.converged_)} if hasattr(model, "converged_") else {}
            rows.append({"model": name, "seed": seed, "cpu": seconds, **converged, **scores})
            first.setdefault(name, model)
    return Runs(pd.DataFrame(rows), first)
