"""Runs each engine on the host and on a second logical CPU, which takes a GPU's path, and prints what it saw as JSON.

It needs a process of its own, since TensorFlow's devices are fixed once it has started.
"""

import ctypes
import json
import warnings
from collections import Counter
from dataclasses import replace
from functools import cache, partial

import numpy as np
import tensorflow as tf
from local_tables import rough_series
from tensorflow.python.framework import kernels, op_callbacks

import mogp
from mogp.inference.large.cluster import Cluster
from mogp.inference.large.wide import Shards, WideFit, WideTable
from mogp.inference.shared.observations import Observations
from mogp.inference.sparse.start import Structure, start
from mogp.linalg.devices import Placement

DEVICE = "cpu:1"
CHAINS = {"num_chains": 2, "num_draws": 10, "max_draws": 10, "stored_draws": 2}
_AS_BUFFER = 20 * ctypes.sizeof(ctypes.c_void_p)  # where CPython keeps a type's buffer protocol


@cache
def runs_on_gpu(op, types):
    """Whether a GPU kernel is registered whose constraints these types meet."""
    types = dict(types)
    return any(
        kernel.device_type in ("GPU", "DEFAULT")
        and all(types[c.name] in c.allowed_values.list.type for c in kernel.constraint if c.name in types)
        for kernel in kernels.get_registered_kernels_for_op(op).kernel
    )


class Trace:
    """Counts the device's operations, and the tensors that the host reads. Notes those that a GPU is unfit for."""

    def __init__(self):
        self.counts, self.faults = Counter(), set()
        # NumPy reads a CPU tensor through the buffer protocol, unseen. Without that it asks, as it must of a GPU.
        kind = type(tf.constant(0))
        ctypes.c_void_p.from_address(id(kind) + _AS_BUFFER).value = None
        read = kind._numpy
        kind._numpy = lambda tensor: self._note_read(tensor) or read(tensor)
        kind.__array__ = lambda tensor, dtype=None: np.asarray(tensor._numpy(), dtype)
        op_callbacks.add_op_callback(self._note_operation)

    def _note_read(self, tensor):
        if tensor.device.endswith("CPU:1"):
            self.counts.update(reads=1, values_read=tensor.shape.num_elements())

    def _note_operation(self, op, inputs, attrs, outputs, op_name=None, graph=None):
        op = tf.compat.as_str(op)
        if graph is None and not any(output.device.endswith("CPU:1") for output in outputs):
            return
        if op.endswith("Dataset") or op == "PyFunc":  # a stream of rows is read on the host
            return
        self.counts["operations"] += graph is None
        named = dict(zip(attrs[::2], attrs[1::2], strict=True))
        types = {name: getattr(value, "as_datatype_enum", value) for name, value in named.items()}
        types = tuple((name, value) for name, value in types.items() if isinstance(value, int))
        if not runs_on_gpu(op, types):
            self.faults.add(f"{op} has no GPU kernel for {[part.dtype.name for part in inputs]}")
        if op == "SelfAdjointEigV2":
            self.counts["eigendecompositions"] += inputs[0].shape[:-2].num_elements()
        if op == "MatrixTriangularSolve" and inputs[0].shape[:-2] != inputs[1].shape[:-2]:
            self.faults.add("A triangular solve broadcasts its right-hand side")

    def of(self, work):
        self.counts.clear()
        return work(), dict(self.counts)


def table(rows, outputs, gaps=None):
    X, Y, X_new, _ = mogp.datasets.simulate(rows, num_test_rows=rows // 2, num_outputs=outputs, seed=1)
    if gaps == "cells":
        Y[np.random.default_rng(0).random(Y.shape) < 0.2] = np.nan
    elif gaps:
        Y[: rows // 4, : outputs // 2] = np.nan
    return X, Y, X_new


def series(rows, outputs):
    Y = rough_series(rows, outputs)
    Y[np.random.default_rng(0).random(Y.shape) < 0.1] = np.nan
    return np.arange(rows * 1.0)[:, None], Y, np.arange(0, rows + 20, 2.5)[:, None]


def network(solver, **settings):
    return partial(mogp.GPRN, 2, num_inducing=12, precision="float64", solver=solver, **settings)


def baseline(kind, *arguments):
    return partial(kind, *arguments, num_inducing=12)


local, blocks, scattered = (
    partial(mogp.GPRN, solver="local"),
    partial(table, gaps="blocks"),
    partial(table, gaps="cells"),
)
# The model, the table of a size, and a small and a large size. The local solver has a kernel for each of a few outputs.
ENGINES = {
    "sparse": (network("sparse"), table, (80, 12), (320, 48)),
    "sparse, blocks of gaps": (network("sparse"), blocks, (80, 12), (320, 48)),
    "sparse, scattered gaps": (network("sparse"), scattered, (130, 320), (390, 960)),
    "wide": (partial(network("wide"), precision="float32"), table, (80, 260), (320, 1040)),
    "wide, gaps": (network("wide"), blocks, (80, 12), (320, 48)),
    "long": (network("long"), blocks, (80, 12), (320, 48)),
    "independent": (baseline(mogp.IndependentGP), table, (80, 40), (320, 160)),
    "lmc": (baseline(mogp.SLFM, 2), blocks, (80, 12), (320, 48)),
    "dense": (partial(mogp.GPRN, 1, solver="dense"), blocks, (30, 3), (90, 3)),  # each output has a kernel
    "exact": (partial(mogp.GP, "se"), table, (40, 3), (120, 9)),
    "tasks": (network("tasks"), blocks, (30, 6), (90, 6)),  # each task has an eigenbasis
    "sampler": (network("sparse", inference="ess", **CHAINS), table, (40, 4), (120, 12)),
    "series": (local, series, (600, 3), (1800, 9)),
    "map": (local, table, (60, 2), (240, 2)),
    "map, gaps": (local, scattered, (60, 2), (240, 2)),
}


def forms(model, X, Y, X_new):
    """Every form of prediction."""
    prediction, seen = model.predict_distribution(X_new), np.resize(Y, (len(X_new), Y.shape[1]))
    seen[:, 0] = np.nan
    given = model.predict_distribution(X_new, observed=seen)
    return {
        "mean": prediction.mean,
        "variance": prediction.variance,
        "signal": model.predict_distribution(X_new, noise=False).variance,
        "covariance": prediction.covariance([0, 1]),
        "density": prediction.log_density(seen),
        "draws": prediction.sample(2),
        "conditional mean": given.mean,
        "conditional draws": given.sample(2),
        "imputed": model.impute(X, Y).mean,
        "noise covariance": model.noise_covariance(X_new, [0, 1]),
        "signal covariance": model.signal_covariance(X_new, [0, 1]),
        "sum": prediction.combine(np.ones(Y.shape[1])).variance,
    }


def difference(first, second):
    first, second = np.asarray(first), np.asarray(second)
    return float(np.abs(first - second).max() / (np.abs(second).max() + 1e-300))


def fit(model, X, Y):
    rows, outputs = np.nonzero(~np.isnan(Y))
    return model.fit(X[rows], Y[rows, outputs], tasks=outputs) if model.solver == "tasks" else model.fit(X, Y)


def observe(trace, make, make_table, small, large):
    trace.faults.clear()
    seen = {"sweep": [], "prediction": []}  # the large table's counts, then the small one's
    for X, Y, X_new in (make_table(*large), make_table(*small)):
        model, counts = trace.of(partial(fit, make(device=DEVICE, max_sweeps=3), X, Y))
        seen["sweep"].append({name: count / len(model.history_) for name, count in counts.items()})
        results, counts = trace.of(partial(forms, model, X, Y, X_new))
        seen["prediction"].append(counts)
    host = fit(make(device="cpu", max_sweeps=3), X, Y)
    on_host = forms(model.set_params(device="cpu"), X, Y, X_new)
    return seen | {
        "faults": sorted(trace.faults),
        "summary": model.summary(),
        "fits differ": difference(results["mean"], host.predict(X_new)),
        "predictions differ": {name: difference(results[name], on_host[name]) for name in results},
    }


def wide_sweep(trace, rows, outputs):
    """The counts of a second sweep over a complete wide table, and how often its chunk was read."""
    (X, Y, _), reads = table(rows, outputs), []
    with Placement.on(DEVICE.upper()).entered():
        snapshot = start(Observations.group(X, Y), Structure((True, True), num_inducing=12), np.random.default_rng(0))
        snapshot, cluster = replace(snapshot, joint=True), Cluster()
        cluster.default_to(DEVICE)
        chunks = WideTable(X, lambda number: reads.append(number) or Y, [outputs], [False], np.zeros(rows, bool))
        solver = WideFit(Shards(chunks, cluster, tf.float32, True, False), snapshot)
        state = solver.sweep(solver.first_state())[0]
        return trace.of(partial(solver.sweep, state))[1] | {"uploads": len(reads)}


if __name__ == "__main__":
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    warnings.simplefilter("ignore")
    tracer = Trace()
    seen = {engine: observe(tracer, *run) for engine, run in ENGINES.items()}
    print(json.dumps(seen | {"wide sweeps": [wide_sweep(tracer, 40, 6), wide_sweep(tracer, 400, 60)]}))
