"""The trials from the fit to the intervals, beside their rivals' means, with a seed that no default was chosen on."""

from collections.abc import Iterator
from importlib import import_module

import mogp
from experiments import accuracy, trials
from experiments.paths.bench import Bench
from experiments.paths.timing import OURS, Timing, timed
from experiments.rivals import RIVALS

_SEED = 5
_TASKS = [name for name in trials.TRIALS if name not in ("beijing", *trials.SIMULATED)]


def run(bench: Bench) -> None:
    for name in ["series_1000"] if bench.quick else _TASKS:
        bench.run(fit_and_predict, name)


def fit_and_predict(name: str) -> Iterator[Timing]:
    import_module("gpflow")
    try:
        split, model = trials.TRIALS[name](_SEED), mogp.GPRN(progress=False)
    except FileNotFoundError:
        return
    for by, method in ({OURS: lambda split: accuracy.predicted(model, split)} | RIVALS[name]).items():
        with timed("`GPRN()`: fit and predict", name, by) as timing:
            summary = accuracy.summaries(method(split))
        yield timing.scored("SMSE", accuracy.scores(name, split, *summary)["smse"])
