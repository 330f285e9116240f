"""Every operation on a fitted regression model, beside GPflow's cached posterior or a floor.

Each is timed at the usual size, on one row, and at ten times the size, after one call on one row. The peer is timed
eagerly, and after XLA has compiled it for that very size.
"""

import pkgutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import mogp
from experiments.paths.bench import Bench
from experiments.paths.cases import Shape, simulate
from experiments.paths.timing import Growth, Timing, timed
from mogp.io.archive import read_archive

_SAMPLES, _ONE_ROW_CALLS, _PEER_ROWS = 5, 10, 2000
_MOMENTS, _CONDITIONED, _DENSITY, _SAMPLE = "means and variances", "with `observed=`", "`log_density`", "`sample`"
_MAIN, _FILES = (_MOMENTS, _CONDITIONED, _DENSITY, _SAMPLE), ("`save`", "`mogp.load`")


class Case(NamedTuple):
    name: str
    model: str
    settings: dict[str, Any]
    shape: Shape
    rows: int  # to predict
    operations: tuple[str, ...] | None = _MAIN  # None means all
    peer: tuple[str, dict[str, Any]] | None = None  # a GPflow model of the same kind and size


def _cases() -> list[Case]:
    few, some = Shape(140, 4, kernel="matern32", gaps="blocks"), Shape(600, 120, 3, 3, "matern52")
    exact = "gpflow_exact:ExactLMC", {"kernel": "Matern32", "ranks": (1, 1), "max_iterations": 1}
    sparse = "gpflow_sparse:SparseLMC", {"kernel": "Matern52", "ranks": (1, 1, 1), "num_steps": 0}
    shared = "gpflow_independent:SharedKernelGP", {"kernel": "Matern52", "tolerance": 0.1}
    many = "gpflow_sparse:SparseLMC", {"lengthscale": mogp.datasets.NODE_LENGTHSCALE, "num_steps": 0}  # 32 latents
    chains = {"inference": "ess", "num_chains": 2, "num_draws": 40, "max_draws": 40, "stored_draws": 20}
    files, logs = _MAIN + _FILES, (_MOMENTS, "`interval`", _DENSITY)
    return [
        Case("`GPRN(4)`", "GPRN", {"num_latents": 4}, Shape(2000, 1000, latents=4), 6000, (_MOMENTS,), many),
        Case("`GPRN()`", "GPRN", {}, Shape(300, 40, 4, 3, "matern52"), 500, None),
        Case("`GPRN(3)`", "GPRN", {"num_latents": 3}, Shape(900, 400, 3, 3, gaps="blocks"), 1000, None),
        Case("`GPRN(2)`, log outputs", "GPRN", {"num_latents": 2, "log_outputs": True}, Shape(400, 300), 3000, logs),
        Case("`GPRN(2)`, small table", "GPRN", {"num_latents": 2}, few, 500, peer=exact),
        Case("`GPRN(2)`, wide", "GPRN", {"num_latents": 2}, Shape(80, 30_000), 30, files),
        Case("`GPRN(2)`, sampled", "GPRN", {"num_latents": 2} | chains, Shape(120, 40), 500, (*files, "`interval`")),
        Case("`SLFM(3)`", "SLFM", {"num_latents": 3}, some._replace(rows=2500), 2000, peer=sparse),
        Case("`LMC([1, 1])`", "LMC", {"ranks": [1, 1]}, few, 1000, peer=exact),
        Case("`CMOGP(2)`", "CMOGP", {"num_latents": 2}, few, 500, peer=exact),
        Case("`IndependentGP()`", "IndependentGP", {}, some, 1000, peer=shared),
    ]


def moments(prediction: Any) -> tuple[np.ndarray, np.ndarray]:
    return prediction.mean, prediction.variance


def repeated(call: Callable[[], object], operation: str, case: object, calls: int = 1, **fields: Any) -> Timing:
    with timed(operation, case, calls=calls, **fields) as timing:
        for _ in range(calls):
            call()
    return timing


class Operation(NamedTuple):
    call: Callable[[], object]
    floor: str
    floor_call: Callable[[], object]


def _operations(model: Any, X: np.ndarray, path: Path) -> dict[str, Operation]:
    """At the rows of X, of whose cells half are seen."""
    rng, at = np.random.default_rng(0), partial(model.predict_distribution, X)
    Y = model.predict(X)
    Y[rng.random(Y.shape) < 0.5] = np.nan
    some, archive = range(min(10, Y.shape[1])), path.with_suffix(".npz")
    one, two, matrices = (
        ("writing the result", partial(np.ones, shape))
        for shape in (Y.shape, (2, *Y.shape), (len(X), len(some), len(some)))
    )
    logs = "a logarithm for each cell", partial(np.log, np.ones(Y.shape))
    normals = "as many normal draws", partial(rng.standard_normal, (_SAMPLES, *Y.shape))
    weights = rng.random((Y.shape[1], 10))
    model.save(path)
    arrays = read_archive(path)[1]
    np.savez(archive, **arrays)
    return {
        "`predict`": Operation(partial(model.predict, X), *one),
        _MOMENTS: Operation(lambda: moments(at()), *two),
        "`interval`": Operation(lambda: at().interval(), *two),
        "`quantile`": Operation(lambda: at().quantile(0.01), *one),
        _CONDITIONED: Operation(lambda: moments(at(Y)), *two),
        "`impute`": Operation(lambda: moments(model.impute(X, Y)), *two),
        _DENSITY: Operation(lambda: at().log_density(Y), *logs),
        "`log_density(joint=False)`": Operation(lambda: at().log_density(Y, joint=False), *logs),
        _SAMPLE: Operation(lambda: at().sample(_SAMPLES), *normals),
        "`combine` into 10": Operation(lambda: moments(at().combine(weights)), *two),
        "`sensitivity`": Operation(partial(model.sensitivity, num_samples=max(len(X), 2)), *one),
        "`score`": Operation(partial(model.score, X, Y), *one),
        "`covariance` of 10": Operation(lambda: at().covariance(some), *matrices),
        "`signal_covariance` of 10": Operation(partial(model.signal_covariance, X, some), *matrices),
        "`noise_covariance` of 10": Operation(partial(model.noise_covariance, X, some), *matrices),
        "`save`": Operation(partial(model.save, path), "`numpy.savez`", partial(np.savez, archive, **arrays)),
        "`mogp.load`": Operation(partial(mogp.load, path), "`numpy.load`", lambda: dict(np.load(archive))),
    }


def _fitted(case: Case) -> Any:
    X, Y, *_ = simulate(case.shape)
    Y = np.exp(Y) if case.settings.get("log_outputs") else Y
    return getattr(mogp, case.model)(**case.settings, progress=False).fit(X, Y)


def _peer(case: Case, X: np.ndarray, labels: dict[int, str]) -> Iterator[Timing]:
    from experiments.peers.gpflow_cached import CachedPosterior

    assert case.peer
    peer = pkgutil.resolve_name(f"experiments.peers.{case.peer[0]}")(**case.peer[1]).fit(*simulate(case.shape)[:2])
    for way in ("eager", "compiled"):
        predict, by = CachedPosterior(peer, _PEER_ROWS, way == "compiled"), f"GPflow's cached posterior, {way}"
        with peer._configured():
            for rows, label in labels.items():
                predict(X[:rows])
                yield repeated(partial(predict, X[:rows]), f"{case.name}: {_MOMENTS}", label, by=by)


def operate(case: Case, path: Path) -> Iterator[Timing]:
    model, X = _fitted(case), np.random.default_rng(0).uniform(-1.7, 1.7, (10 * case.rows, case.shape.inputs))
    labels = {rows: f"{rows:,} × {case.shape.outputs:,}; fitted on {case.shape}" for rows in (case.rows, 1)}
    single, usual, longer = (_operations(model, X[:rows], path) for rows in (1, case.rows, len(X)))
    for name in case.operations or usual:
        title = f"{case.name}: {name}"
        if name != "`score`":  # of one row is undefined
            single[name].call()
        sizes = [(usual[name], case.rows, 1)]
        if name == _MOMENTS or (case.operations is None and name in _MAIN):
            sizes.append((single[name], 1, _ONE_ROW_CALLS))
        for own, rows, calls in sizes:
            label = str(case.shape) if name in _FILES else labels[rows]
            yield repeated(own.call, title, label, calls)
            if not (case.peer and name == _MOMENTS):
                yield repeated(own.floor_call, title, label, calls, by=own.floor, is_floor=True)
        if name not in _FILES:
            # Draws under a rough kernel are exact at more rows, until there are enough of those.
            limits = (50, 40) if name == _SAMPLE and case.shape.kernel != "se" else ()
            yield repeated(longer[name].call, title, labels[case.rows], growth=Growth("N", *limits))
    if case.peer:
        yield from _peer(case, X, labels)
    if case.operations is None:
        title, label = f"{case.name}: {_SAMPLE}", labels[case.rows]
        draw = partial(model.predict_distribution(X[: case.rows]).sample, 10 * _SAMPLES)
        yield repeated(draw, title, label, growth=Growth("S"))
        wider = _operations(_fitted(case._replace(shape=case.shape.grown("P"))), X[: case.rows], path)
        for name, own in wider.items():
            case_name = str(case.shape) if name in _FILES else label
            yield repeated(own.call, f"{case.name}: {name}", case_name, growth=Growth("P"))


def run(bench: Bench) -> None:
    for case in _cases():
        small = case._replace(shape=case.shape._replace(rows=40, outputs=min(case.shape.outputs, 12)), rows=10)
        bench.run(operate, small if bench.quick else case, bench.folder / "model.mogp")
