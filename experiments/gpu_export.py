"""Export the product's sweep and prediction as StableHLO, for `experiments.gpu_replay` on a host without TensorFlow.

The folder gets two cases. "check" is small and in float64, and holds a table with the product's own CPU results on it.
"benchmark" holds only the simulated network's rows and the kernels fitted here on a sample of its outputs.
"""

import argparse
import json
import time
from collections.abc import Callable
from dataclasses import replace
from inspect import signature
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import mogp
from experiments.large_data import Network
from experiments.options import positive_integer
from mogp.inducing.prior import Features, FixedFeatures
from mogp.inference.large import complete
from mogp.inference.large.cluster import Cluster
from mogp.inference.large.wide import ROUNDS, Shards, WideFit, WideTable
from mogp.inference.plan import SAMPLE_OUTPUTS, Plan
from mogp.inference.search.whole import fit_whole
from mogp.inference.shared.noise_scale import NoiseScale
from mogp.inference.sparse import reduction
from mogp.inference.sparse.nodes import node_moments, solve_nodes
from mogp.inference.sparse.sites import NodeSites
from mogp.inference.sparse.snapshot import Snapshot
from mogp.linalg import blocks
from mogp.linalg.batched import tensor
from mogp.linalg.ops import add_diagonal
from mogp.models.gprn_settings import network_options
from mogp.posteriors.moments import Moments
from mogp.posteriors.variance_terms import along, shared_variance

_CHECKED_SWEEPS, TEST_ROWS = 3, 100
Groups = dict[str, Any]  # named structures of tensors


class _OneGpu(Cluster):
    is_on_gpus = True


def _programs(snapshot: Snapshot, dtype: tf.DType) -> list[Callable[..., Groups]]:
    """Each takes groups by the names of its parameters, and returns those that it replaces."""
    pools, noise = snapshot.fresh_noise_scale(1).pools, np.exp(snapshot.log_node_noise)

    def gram(features: Any, moments: Any) -> Groups:
        return {"gram": complete.gram(features, moments)}

    def weight_half(features: Any, moments: Any, basis: Any, chunks: Any, levels: Any) -> Groups:
        parts = [(chunk, *own) for chunk, own in zip(chunks, levels, strict=True)]
        sites, value, levels = complete.weight_half(features, moments, parts, pools, dtype, ROUNDS, basis)
        return {"sites": sites, "value": value, "levels": levels}

    def node_half(node_features: Any, sites: Any, moments: Any) -> Groups:
        sites = NodeSites(*(tf.cast(tf.cast(own, dtype), tf.float64) for own in sites))
        moments, gain = complete.node_half(node_features, noise, sites, moments, snapshot.joint)
        values = solve_nodes(node_features, noise, sites, snapshot.joint)[2]  # XLA merges it with that of node_half
        return {"moments": moments, "gain": gain, "nodes": (values.mean, values.covariances)}

    def weights(features: Any, moments: Any, basis: Any, chunks: Any, levels: Any) -> Groups:
        frame, parts = complete.Frame.of(features, moments, dtype, basis), []
        for chunk, own in zip(chunks, levels, strict=True):
            q = frame.solve(chunk, NoiseScale(*own, pools), 0)
            parts.append((q.means, tf.cast(q.variances, tf.float64), q.noise_scale.scale, q.noise_scale.noise))
        return {"weights": [tf.concat(own, 0) for own in zip(*parts, strict=True)]}

    def predict(new_features: Any, new_node_features: Any, nodes: Any, basis: Any, weights: Any) -> Groups:
        (means, variances, scales, output_noise), clean = weights, node_moments(new_node_features, *nodes)[0]
        own = new_features.blocks
        noisy = Moments(clean.mean, add_diagonal(clean.covariance, noise)).padded(len(own))
        W, second = tf.stack(blocks.apply(own, means), 1), noisy.second()
        sums = along(own, second, blocks.split_like(basis[1][0], own, 0))
        from_weights = (
            sums @ tf.transpose(variances) + reduction.residual_variance(new_features, second)[:, None] * scales
        )
        variance = shared_variance(noisy.covariance, False, W) + from_weights + output_noise
        return {"prediction": ((noisy.mean[:, None] @ W)[:, 0], variance)}

    return [gram, weight_half, node_half, weights, predict]


def _specs(groups: Groups) -> Groups:
    return tf.nest.map_structure(lambda own: tf.TensorSpec(own.shape, own.dtype), groups)


def _export(program: Callable[..., Groups], specs: Groups, folder: Path) -> dict[str, Any]:
    """Adds the program's results to `specs`, and returns how to call it."""
    taken, made = [specs[name] for name in signature(program).parameters], {}

    @tf.function(jit_compile=True, autograph=False)
    def flat(*tensors: tf.Tensor) -> list[tf.Tensor]:
        results = program(*tf.nest.pack_sequence_as(taken, tensors))
        made.update(_specs(results))
        return tf.nest.flatten(list(results.values()))

    text = flat.experimental_get_compiler_ir(*tf.nest.flatten(taken))(stage="stablehlo")
    (folder / f"{program.__name__}.mlir").write_text(text)
    specs |= made
    return {"takes": list(signature(program).parameters), "makes": {k: len(tf.nest.flatten(made[k])) for k in made}}


def _standardised(Y: np.ndarray) -> np.ndarray:
    return (Y - Y.mean(0)) / Y.std(0)


def _cpu_results(snapshot: Snapshot, X: np.ndarray, chunks: list[np.ndarray], X_new: np.ndarray) -> Groups:
    """By the uncompiled path that every CPU fit takes."""
    table = WideTable(
        X, chunks.__getitem__, [len(own.T) for own in chunks], [False] * len(chunks), np.zeros(len(X), bool)
    )
    solver = WideFit(Shards(table, Cluster(), tf.float64, False, False), snapshot)
    sweeps = list(islice(solver.sweeps([], -np.inf, -np.inf), _CHECKED_SWEEPS))
    posterior = solver.posterior(sweeps[-1].state, finished=True)
    rows = posterior.rows(X_new, np.full(len(X_new), -1), True)
    bounds = np.array([sweep.bound - snapshot.log_prior for sweep in sweeps])
    # The product's last step, on the host, widens each noise level by about 2 / N of itself. It is not exported.
    variance = rows.variance() - posterior.noise + solver.saved(sweeps[-1].state)[2]
    return {"tables": chunks, "expected": (bounds, rows.mean, variance)}


def export_case(folder: Path, rows: int, outputs: int, latents: int, dtype: tf.DType, is_check: bool) -> None:
    network, model = Network(min(outputs, SAMPLE_OUTPUTS)), mogp.GPRN(latents)
    X, X_new = network.inputs(rows), network.inputs(TEST_ROWS)
    design = network._design(X)
    Y = _standardised(
        design @ network._weights.T + network._noise * network.rng.normal(size=(rows, len(network._noise)))
    )
    start, plan = time.perf_counter(), network_options(model, X, Plan("wide", "float64"))
    plan = replace(plan, structure=replace(plan.structure, inducing_only=True))
    snapshot = fit_whole(plan, (X, Y), np.random.default_rng(0), lambda _: None).restart().snapshot
    groups: Groups = {"moments": tf.nest.map_structure(tensor, snapshot.moments)}
    for prefix, at in (("", X), ("new_", X_new)):
        for name, prior in (("features", snapshot.weights), ("node_features", snapshot.nodes)):
            groups[prefix + name] = FixedFeatures.of(Features(prior, at))
    seconds = time.perf_counter() - start

    sizes = (
        [outputs // 3, outputs - outputs // 3]
        if is_check
        else np.diff(_OneGpu().chunk_edges(rows, outputs, outputs)).tolist()
    )
    levels, size = [snapshot.fresh_noise_scale(count) for count in sizes], sum(snapshot.weights.sizes)
    groups["levels"] = [(tensor(own.noise), tensor(own.scale)) for own in levels]
    specs = _specs(groups)
    specs["basis"] = tf.TensorSpec([1, size], tf.float64), [tf.TensorSpec([size, size], tf.float64)]
    specs["chunks"] = [complete.Chunk(tf.TensorSpec([rows, k], dtype), tf.TensorSpec([k], tf.float64)) for k in sizes]
    folder.mkdir(parents=True, exist_ok=True)
    calls = {program.__name__: _export(program, specs, folder) for program in _programs(snapshot, dtype)}

    groups |= {"inputs": (X, X_new), "designs": (design, network._design(X_new))}
    if is_check:
        groups |= _cpu_results(snapshot, X, np.split(Y, sizes[:1], 1), X_new)
    flattened = {name: tf.nest.flatten(group) for name, group in groups.items()}
    np.savez(folder / "groups.npz", **{f"{k} {n}": own for k in flattened for n, own in enumerate(flattened[k])})
    facts = {"sizes": sizes, "features": size, "dtype": dtype.name, "sample_seconds": seconds}
    facts |= {"tolerance": model.tolerance, "max_sweeps": model.max_sweeps}
    (folder / "case.json").write_text(json.dumps({"calls": calls} | facts, indent=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("rows", 10_000), ("outputs", 100_000), ("latents", 4)):
        parser.add_argument(f"--{name}", type=positive_integer, default=default)
    parser.add_argument("--precision", choices=["float32", "float64"], default="float32")
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    tf.config.experimental.enable_tensor_float_32_execution(False)  # as in a fit on a GPU
    export_case(options.folder / "check", 200, 300, options.latents, tf.float64, True)
    size = options.rows, options.outputs, options.latents
    export_case(options.folder / "benchmark", *size, tf.as_dtype(options.precision), False)


if __name__ == "__main__":
    main()
