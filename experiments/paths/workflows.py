"""Comparisons, kernel searches, updates, warm starts, exports, and fits that are told more about their outputs."""

import copy
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

import mogp
from experiments.paths.bench import Bench
from experiments.paths.cases import Shape, msll, simulate
from experiments.paths.fits import MODELS
from experiments.paths.timing import Growth, Timing, timed

_QUICK = Shape(40, 3, inputs=1, latents=1)
_COMPARED = Shape(200, 10, kernel="matern32"), Shape(1000, 1000, latents=3)
_SEARCHED = Shape(40, 1, inputs=1, kernel="matern32")
_REFITTED = Shape(600, 100, latents=3, kernel="matern52")
_FOLDS = 3


def run(bench: Bench) -> None:
    bench.run(compare, [_QUICK] if bench.quick else _COMPARED)
    bench.run(search, _SEARCHED, bench.quick)
    names = ["`SLFM(Q)`"] if bench.quick else [name for name, model in MODELS.items() if not model.is_sampled]
    bench.run(fit_with_more, _QUICK if bench.quick else _REFITTED)
    bench.run(refit_and_export, names, _QUICK if bench.quick else _REFITTED, bench.folder)


def compare(shapes: list[Shape]) -> Iterator[Timing]:
    def compared(shape: Shape, usual: Shape, growth: Growth | None = None) -> tuple[Timing, Any]:
        X, Y, _, _ = simulate(shape)
        models = [MODELS[name].build(shape, num_inducing=30) for name in ("`IndependentGP()`", "`SLFM(Q)`")]
        with timed(f"`compare`: 2 models, {_FOLDS} folds", usual, growth=growth) as timing:
            scores = mogp.compare(models, X, Y, num_folds=_FOLDS)
        return timing, scores

    for shape in shapes:
        timing, scores = compared(shape, shape)
        seconds = _FOLDS * float(scores[["fit_seconds", "predict_seconds"]].sum(axis=None))
        yield timing
        cpu_seconds = seconds * timing.cpu_seconds / timing.seconds
        yield Timing(timing.operation, timing.case, "its fits and predictions", seconds, cpu_seconds, is_floor=True)
    for axis in "NP":
        yield compared(shapes[0].grown(axis), shapes[0], Growth(axis))[0]


def search(shape: Shape, is_quick: bool) -> Iterator[Timing]:
    operation, search_kernels = "`search_kernels`: 2 steps", mogp.selection.search_kernels
    X, Y, _, _ = simulate(shape)
    with timed(operation, shape) as timing:
        found = search_kernels(X, Y, max_steps=2)
    yield timing.scored("Log evidence", found.model.log_evidence_)
    with timed(operation, shape, "one fit for each kernel tried", is_floor=True) as timing:
        for _ in range(len(found.table)):
            mogp.GP("se", progress=False).fit(X, Y)
    yield timing
    if not is_quick:
        X, Y, _, _ = simulate(shape.grown("N"))
        with timed(operation, shape, growth=Growth("N", time=30)) as timing:
            search_kernels(X, Y, max_steps=2)
        yield timing


def fit_with_more(shape: Shape) -> Iterator[Timing]:
    import_module("gpflow")
    (X, Y, _, _), rng = simulate(shape), np.random.default_rng(0)
    counts = rng.poisson(np.exp(Y))
    for name, table, settings, given in (
        ("errors", Y, {}, {"errors": rng.uniform(0.1, 1, Y.shape)}),
        ("output_inputs", Y, {}, {"output_inputs": rng.random((shape.outputs, 2))}),
        ("output_kinds", counts, {"output_kinds": "count"}, {}),
    ):
        with timed(f"`GPRN()` with `{name}`", shape, "the same without", is_floor=True) as floor:
            mogp.GPRN().fit(X, table)
        with timed(floor.operation, shape) as timing:
            mogp.GPRN(**settings).fit(X, table, **given)
        yield from (timing, floor)


def refit_and_export(names: list[str], shape: Shape, folder: Path) -> Iterator[Timing]:
    split, old = simulate(shape), round(shape.rows / 1.1)
    for number, name in enumerate(names):
        warm = MODELS[name].build(shape, warm_start=True).fit(split.X[:old], split.Y[:old])
        updated = copy.deepcopy(warm)
        with timed(f"{name}: a tenth more rows", shape) as timing:
            updated.update(split.X[old:], split.Y[old:])
        yield timing.scored("MSLL", msll(updated, split))
        for model, by in ((warm, "A warm start"), (MODELS[name].build(shape), "A new fit")):
            with timed(f"{name}: a tenth more rows", shape, by) as timing:
                model.fit(split.X, split.Y)
            yield timing.scored("MSLL", msll(model, split))
        with timed(f"{name}: export", shape) as timing:
            warm.export(folder / str(number))
        yield timing
        yield _export_one_product(timing.operation, shape, folder / f"{number}-floor")


def _export_one_product(operation: str, shape: Shape, path: Path) -> Timing:
    import tensorflow as tf

    with timed(operation, shape, "a SavedModel of one product", is_floor=True) as timing:
        module = tf.Module()
        module.weights = tf.Variable(np.ones((shape.inputs, shape.outputs)))
        module.predict = tf.function(lambda X: X @ module.weights, [tf.TensorSpec([None, shape.inputs], tf.float64)])
        tf.saved_model.save(module, path)
    return timing
