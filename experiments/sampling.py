"""Measure posterior sampling: whether default runs converge, their scores, and their speed. Times are CPU seconds."""

import argparse
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from sklearn.exceptions import ConvergenceWarning

import mogp
from experiments import tasks
from experiments.options import positive_integer
from mogp.datasets import Split, simulate
from mogp.inference.mcmc.densities import variances
from mogp.inference.mcmc.diagnostics import Diagnostics, import_arviz
from mogp.inference.mcmc.run import Run
from mogp.inference.shared.observations import Observations
from mogp.models.given import GivenTable
from mogp.models.sampled import run_of
from mogp.models.training_set import TrainingSet

TABLES = ("motorcycle", "gene50", "gene1000", "jura", "eeg", "outliers")
_TFP_THINNING, _TFP_KEPT_PER_CALL = 20, 10
_OUTLIER_SHARE, _OUTLIER_SIZES = 0.05, (5, 20)  # the latter in standard deviations of the output

Step = Callable[[Any], tuple[Any, np.ndarray]]  # moves all the chains, and returns their signal [chain, draw, cell]


def _with_outliers() -> Split:
    split, rng = simulate(num_rows=200, num_outputs=40, num_latents=2), np.random.default_rng(0)
    sizes = rng.choice([-1, 1], split.Y.shape) * rng.uniform(*_OUTLIER_SIZES, split.Y.shape)
    replaced = rng.random(split.Y.shape) < _OUTLIER_SHARE
    return split._replace(Y=np.where(replaced, split.Y.mean(0) + sizes * split.Y.std(0), split.Y))


def _log_score(model: mogp.GPRN, split: Split) -> float:
    prediction = (
        model.impute(split.X, split.Y) if tasks.hides_cells(split) else model.predict_distribution(split.X_test)
    )
    return float(prediction.log_density(split.Y_test, joint=False)[~np.isnan(split.Y_test)].mean())


def converge(table: str, seed: int) -> None:
    """A default run, beside the variational fit with as many nodes and the same kind of weights."""
    split, freedom = (_with_outliers(), 4) if table == "outliers" else (tasks.load(table), None)
    started = time.process_time()
    model = mogp.GPRN(inference="ess", degrees_of_freedom=freedom, seed=seed).fit(split.X, split.Y)
    seconds, run = time.process_time() - started, run_of(model._fitted, "This experiment")
    weights = "varying" if any(kernel is not None for kernel in model.weight_kernels_) else "constant"
    variational = mogp.GPRN(model.num_latents_, weights=weights, seed=seed).fit(split.X, split.Y)
    print(
        f"{table}, seed {seed}: {model.num_latents_} nodes, {weights} weights, converged: {model.converged_}, "
        f"{run.num_draws:,} draws, {seconds:.0f} s. Log score {_log_score(model, split):.3f}, variational "
        f"{_log_score(variational, split):.3f}. {run.diagnostics}",
        flush=True,
    )


def _effective_rate(step: Step, chains: Any, seconds: float) -> float:
    """Median effective samples of the signal a second. Tracing is left out."""
    chains, traces, started = step(chains)[0], [], time.process_time()
    while (elapsed := time.process_time() - started) < seconds:
        chains, signal = step(chains)
        traces.append(signal)
    return float(np.median(Diagnostics.of({"signal": np.concatenate(traces, 1)}).bulk)) / elapsed


def _tfp_step(run: Run, sampler: Any) -> tuple[Step, list[tf.Tensor]]:
    """TensorFlow Probability's sampler on the joint prior of a model with one node, compiled by XLA; and the starts."""
    chains, (noise, scale) = run.chains, (part[0] for part in variances(run.chains))
    weights, prior = sampler.model.weights(chains["parameters"]), sampler.model.nodes(chains["parameters"])
    Phi, basis, spread = weights.values[0], prior.features.values[0], np.sqrt(prior.noise_by_row[0])
    white = (chains["nodes"] - prior.features.functions(chains["inducing"])) / spread
    parts = chains["weights"] / np.sqrt(scale)[:, None], chains["inducing"], white
    starts, rng = np.hstack([part.reshape(len(white), -1) for part in parts]), np.random.default_rng(0)

    def signal(z: tf.Tensor, noisy: bool) -> tf.Tensor:
        v, u, white = tf.split(z[:, None], [part[0].size for part in parts])
        padded = tf.pad(basis @ u + noisy * spread * white, [[0, 0], [1, 0]], constant_values=1.0)
        return (Phi * (padded @ weights.membership)) @ tf.transpose(tf.reshape(v, (len(scale), -1))) * np.sqrt(scale)

    kernel = tfp.experimental.mcmc.EllipticalSliceSampler(
        lambda seed: tf.random.stateless_normal(starts[0].shape, seed, dtype=tf.float64),
        lambda z: -0.5 * tf.reduce_sum(tf.square(sampler.cells.Y - signal(z, True)) / noise),
    )

    @tf.function(jit_compile=True, autograph=False)
    def sample(z: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        states, cells = tfp.mcmc.sample_chain(
            _TFP_KEPT_PER_CALL,
            z,
            kernel=kernel,
            num_steps_between_results=_TFP_THINNING - 1,
            trace_fn=lambda z, _: tf.gather_nd(signal(z, False), np.c_[run.watched.rows, run.watched.outputs]),
            seed=seed,
        )
        return states[-1], cells

    def step(chains: list[tf.Tensor]) -> tuple[Any, np.ndarray]:
        moved, cells = zip(*(sample(z, rng.integers(2**31, size=2, dtype=np.int32)) for z in chains), strict=True)
        return moved, np.array(cells)

    return step, tf.unstack(starts)


def speed(table: str, seconds: float) -> None:
    """With one node and fixed hyperparameters."""
    (X, Y, *_), rng = tasks.load(table), np.random.default_rng(0)
    model = mogp.GPRN(1, inference="ess", sample_hyperparameters=False, num_draws=10, max_draws=10).fit(X, Y)
    run, data = run_of(model._fitted, "speed"), Observations.group(*TrainingSet(GivenTable(X, Y), False).modelled)
    sampler = run.target.sampler(data, run.watched, run.num_chains)

    def step(chains: Any) -> tuple[Any, np.ndarray]:
        advance = sampler.advance(chains, {}, rng, 0.0)
        return advance.chains, advance.traces["signal"]

    ours, theirs = _effective_rate(step, run.chains, seconds / 5), _effective_rate(*_tfp_step(run, sampler), seconds)
    print(f"{table}: {ours:,.0f} effective samples a second against TFP's {theirs:.3g}, or {ours / theirs:,.0f} times")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*TABLES, "speed"], default=[*TABLES, "speed"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--seconds", type=positive_integer, default=8, help="that TFP's sampler runs for")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)  # diagnostics are printed
    import_arviz()  # which is not to be timed
    for name in options.only:
        for case in ("gene50", "gene1000") if name == "speed" else options.seeds:
            speed(case, options.seconds) if name == "speed" else converge(name, case)


if __name__ == "__main__":
    main()
