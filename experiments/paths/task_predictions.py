"""Means and variances for the simulated task, beside GPflow's cached posterior for the 32-latent LMC.

First calls include whatever is traced, compiled or cached on the way. Building GPflow's posterior and loading our model
are left out.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import mogp
from experiments.paths.bench import Bench
from experiments.paths.cases import msll
from experiments.paths.timing import OURS, Timing, timed
from mogp import datasets

_SEED = 90_210  # which no default was chosen on
_NETWORKS = {"`GPRN(4)`": 4, "`GPRN()`": "auto"}


class Size(NamedTuple):
    rows: int = 100_000
    outputs: int = 1000
    peer_latents: int = 32
    one_row_calls: int = 200

    def task(self) -> datasets.Split:
        return datasets.simulate(2 * self.outputs, num_outputs=self.outputs, seed=_SEED)


def inputs(rows: int, columns: int = 2) -> np.ndarray:
    return np.random.default_rng(_SEED).uniform(-1.7, 1.7, (rows, columns))


def moments(prediction: Any) -> tuple[np.ndarray, np.ndarray]:
    return prediction.mean, prediction.variance


def repeated(call: Callable[[], object], operation: str, case: object, calls: int = 1, **fields: Any) -> Timing:
    with timed(operation, case, calls=calls, **fields) as timing:
        for _ in range(calls):
            call()
    return timing


def _timings(
    predictor: Callable[[], Callable], by: str, names: Iterable[str], score: float, size: Size
) -> Iterator[Timing]:
    """`predictor` makes a function that has not been called yet. Its timings stand in the rows of each of `names`."""
    for rows in (size.rows, 1):
        call, case = partial(predictor(), inputs(rows)), f"{rows:,} × {size.outputs:,}"
        timings = []
        for turn, calls in (("first call", 1), ("later calls", 1 if rows > 1 else size.one_row_calls)):
            np.ones((5, rows, size.outputs))  # a virtual machine is slow to hand out pages that it has not used lately
            timings.append(repeated(call, turn, case, calls, by=by))
        for name, timing in product(names, timings):
            yield replace(timing.scored("MSLL", score), operation=f"{name}: means and variances, {timing.operation}")


def predict_task(folder: Path, name: str, size: Size) -> Iterator[Timing]:
    split, path = size.task(), folder / "task.mogp"
    fitted = mogp.GPRN(_NETWORKS[name], progress=False).fit(split.X, split.Y)
    fitted.save(path)

    def predictor() -> Callable:
        model = mogp.load(path)
        return lambda X: moments(model.predict_distribution(X))

    yield from _timings(predictor, OURS, [name], msll(fitted, split), size)


def predict_task_in_gpflow(size: Size) -> Iterator[Timing]:
    from experiments.peers.gpflow_cached import CachedPosterior
    from experiments.peers.gpflow_sparse import SparseLMC

    split = size.task()
    peer = SparseLMC(ranks=(size.peer_latents,), lengthscale=datasets.NODE_LENGTHSCALE).fit(split.X, split.Y)
    score = msll(peer, split)
    # Each way has its quickest size of chunk.
    for way, chunk_rows, own in (("eager", 20_000, size._replace(one_row_calls=5)), ("compiled", 2000, size)):
        predictor = partial(CachedPosterior, peer, chunk_rows, way == "compiled")
        with peer._configured():
            yield from _timings(predictor, f"GPflow's cached LMC, {way}", _NETWORKS, score, own)


def run(bench: Bench) -> None:
    size = Size(300, 50, 2, 2) if bench.quick else Size()
    for name in _NETWORKS:
        bench.run(predict_task, bench.folder, name, size)
    bench.run(predict_task_in_gpflow, size)
