"""Each command as a whole process, beside a script that imports what it must and makes the same calls."""

import os
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from experiments.paths.bench import Bench
from experiments.paths.cases import Shape, simulate
from experiments.paths.timing import OURS, Timing
from experiments.tasks import data_file
from mogp import volatility

_SMALL, _LARGE = Shape(200, 10, kernel="matern32", gaps="scattered"), Shape(2000, 1000, latents=3)
_QUICK = Shape(40, 3)
_DAYS, _ASSETS = 500, 20


class Command(NamedTuple):
    arguments: str
    script: str


_READ = "import mogp, pandas as pd; Y = pd.read_csv('data.csv'); X = pd.concat([Y.pop('x0'), Y.pop('x1')], axis=1); "
_READ_CELLS = _READ.replace("data.csv", "cells.csv")
_FIT = "model = mogp.GPRN(2).fit(X, Y); "
_ON_TABLES = {
    "fit": Command("fit data.csv --inputs x0,x1 --latents 2 --out fit.mogp", _READ + _FIT + "model.save('own.mogp')"),
    "predict": Command(
        "predict fit.mogp data.csv --out out.csv",
        _READ + "own = mogp.load('fit.mogp').predict_distribution(X); "
        "pd.concat([X, own.mean, own.variance**0.5, *own.interval()], axis=1).to_csv('out.csv')",
    ),
    "impute": Command(
        "impute data.csv --fitted fit.mogp --out out.csv",
        _READ + "X.join(mogp.load('fit.mogp').impute(X, Y).mean).to_csv('out.csv')",
    ),
    "update": Command(
        "update fit.mogp data.csv --out more.mogp", _READ + "mogp.load('fit.mogp').update(X, Y).save('own.mogp')"
    ),
    "predict --combine": Command(
        "predict fit.mogp data.csv --combine weights.csv",
        _READ + "own = mogp.load('fit.mogp').predict_distribution(X).combine({'y0': 1, 'y1': -1}); own.interval()",
    ),
    "sensitivity": Command("sensitivity fit.mogp", "import mogp; print(mogp.load('fit.mogp').sensitivity())"),
    "fit --errors": Command(
        "fit cells.csv --inputs x0,x1 --outputs y --errors _err --out cells.mogp",
        _READ_CELLS + "mogp.GPRN().fit(X, Y[['y']], errors=Y[['y_err']].to_numpy()).save('own.mogp')",
    ),
    "fit --output-kinds": Command(
        "fit cells.csv --inputs x0,x1 --outputs y,n --output-kinds n=count --out cells.mogp",
        _READ_CELLS + "mogp.GPRN(output_kinds={'n': 'count'}).fit(X, Y[['y', 'n']]).save('own.mogp')",
    ),
    "compare": Command(
        "compare data.csv --inputs x0,x1 --models independent,slfm --num-folds 2",
        _READ + "print(mogp.compare([mogp.IndependentGP(), mogp.SLFM()], X, Y, num_folds=2))",
    ),
    "report": Command(
        "report data.csv --fitted fit.mogp",
        _READ + "mogp.report.of_fit(mogp.load('fit.mogp'), X, Y, None).save('own.html')",
    ),
}
_HELP = Command("--help", "import typer.rich_utils")
_SENSORS = Command(
    "impute {!r} --inputs time --out out.csv",
    "import mogp, pandas as pd; Y = pd.read_csv({!r}, index_col=0, parse_dates=True); X = Y.index.to_frame(); "
    "mogp.GPRN().fit(X, Y).impute(X, Y).mean.to_csv('out.csv')",
)
_DEMO = Command(
    "demo",
    "import mogp; X, Y, X_new, Y_new = mogp.datasets.simulate(); model = mogp.GPRN(4).fit(X, Y); "
    "model.predict_distribution(X_new).interval(); mogp.plot.overview(model, X_new, Y_new).savefig('own.png')",
)
_VOLATILITY = Command(
    "volatility returns.csv --returns --models gprn,ewma",
    "import pandas as pd; from mogp.volatility import EWMA, GPRNVolatility, backtest; "
    "returns = pd.read_csv('returns.csv', index_col=0); print(backtest([GPRNVolatility(), EWMA()], returns)); "
    "print(GPRNVolatility().fit(returns).forecast().value_at_risk())",
)


def run(bench: Bench) -> None:
    bench.run(without_tensorflow, bench.folder)
    if bench.quick:
        bench.run(on_table, _QUICK, list(_ON_TABLES), bench.folder)
        return
    bench.run(on_table, _SMALL, list(_ON_TABLES), bench.folder)
    bench.run(on_table, _LARGE, ["fit", "predict"], bench.folder)
    bench.run(demo, bench.folder)
    bench.run(on_sensors, bench.folder)


def _timed_process(timing: Timing, arguments: list[str], folder: Path) -> Timing:
    """A child's peak memory starts at its parent's, so this module imports little."""
    started, environment = time.perf_counter(), os.environ | {"PYTHONPATH": os.getcwd()}
    with (folder / "messages.txt").open("w+") as messages:
        process = subprocess.Popen([sys.executable, *arguments], cwd=folder, env=environment, stderr=messages)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{arguments} failed:\n{(folder / 'messages.txt').read_text()}")
    timing.seconds, timing.cpu_seconds = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    timing.peak_megabytes = usage.ru_maxrss * 1024 / 1e6
    return timing


def _beside_script(
    name: str, command: Command, case: object, folder: Path, floor: str = "the script"
) -> Iterator[Timing]:
    operation, arguments = f"`mogp {name}`", shlex.split(command.arguments)
    yield _timed_process(Timing(operation, str(case), OURS), ["-m", "mogp", *arguments], folder)
    yield _timed_process(Timing(operation, str(case), floor, is_floor=True), ["-c", command.script], folder)


def without_tensorflow(folder: Path) -> Iterator[Timing]:
    yield from _beside_script("--help", _HELP, "", folder, "importing Typer")
    volatility.simulate(_DAYS, _ASSETS)[0].to_csv(folder / "returns.csv")
    yield from _beside_script("volatility", _VOLATILITY, f"{_DAYS} days × {_ASSETS} assets", folder)


def on_table(shape: Shape, names: list[str], folder: Path) -> Iterator[Timing]:
    X, Y, _, _ = simulate(shape)
    columns = ["x0", "x1", *(f"y{number}" for number in range(shape.outputs))]
    np.savetxt(folder / "data.csv", np.c_[X, Y], "%.6f", ",", header=",".join(columns), comments="")
    cells = np.c_[X, Y[:, 0], np.linspace(0.1, 1, len(X)), np.exp(Y[:, 1]).round()]
    np.savetxt(folder / "cells.csv", cells, "%.6g", ",", header="x0,x1,y,y_err,n", comments="")
    (folder / "weights.csv").write_text("output,gap\ny0,1\ny1,-1\n")
    for name in names:
        yield from _beside_script(name, _ON_TABLES[name], shape, folder)


def demo(folder: Path) -> Iterator[Timing]:
    return _beside_script("demo", _DEMO, "2,000 × 1,000", folder)


def on_sensors(folder: Path) -> Iterator[Timing]:
    with suppress(FileNotFoundError):
        path = str(data_file("aqi36/with_more_gaps.csv.gz").resolve())
        yield from _beside_script("impute", Command(*(own.format(path) for own in _SENSORS)), "aqi36", folder)
