"""Measure posterior sampling: its speed beside TensorFlow Probability's sampler, its scores, and how it scales.

Times are CPU seconds.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from scipy.stats import norm
from sklearn.exceptions import ConvergenceWarning

import mogp
from experiments import tasks
from experiments.options import positive_integer
from mogp import metrics
from mogp.datasets import Split, simulate
from mogp.inference.mcmc.diagnostics import Diagnostics
from mogp.inference.mcmc.inducing import InducingSampler, to_position
from mogp.inference.mcmc.run import Run
from mogp.inference.mcmc.sweeps import PriorSweep
from mogp.inference.mcmc.target import BATCH, Arrays
from mogp.inference.shared.observations import Observations
from mogp.models.given import GivenTable
from mogp.models.sampled import run_of
from mogp.models.training_set import TrainingSet

_TFP_THINNING = 20
_TFP_KEPT_PER_CALL = 10
_OUTLIER_SHARE = 0.05
_OUTLIER_SIZES = (5, 20)  # standard deviations of the output

Step = Callable[[Any], tuple[Any, Arrays]]  # moves one chain, and returns its traces


def _fit(split: Split, draws: int | None = None, **settings: Any) -> tuple[mogp.GPRN, float]:
    length = {} if draws is None else {"num_draws": draws, "max_draws": draws}
    model, started = mogp.GPRN(**length, **settings), time.process_time()
    return model.fit(split.X, split.Y), time.process_time() - started


def _run(model: mogp.GPRN) -> Run:
    return run_of(model._fitted, "This experiment")


def _started(split: Split, **settings: Any) -> tuple[Run, InducingSampler]:
    """Chains that have just set out, and their sampler."""
    run = _run(_fit(split, BATCH, inference="ess", **settings)[0])
    sampler = run.target.sampler(
        Observations.group(*TrainingSet(GivenTable(split.X, split.Y), False).modelled), run.watched
    )
    assert isinstance(sampler, InducingSampler)
    return run, sampler


def _effective_rate(step: Step, chains: list[Any], seconds: float) -> tuple[float, Diagnostics]:
    """Median effective samples a second, one chain after another. Tracing is left out."""
    step(chains[0])
    traces: list[list[Arrays]] = [[] for _ in chains]
    started = time.process_time()
    while (elapsed := time.process_time() - started) < seconds:
        for number, own in enumerate(traces):
            chains[number], trace = step(chains[number])
            own.append(trace)
    signal = np.stack([np.concatenate([trace["signal"] for trace in own]) for own in traces])
    diagnostics = Diagnostics.of({"signal": signal})
    return float(np.median(diagnostics.bulk)) / elapsed, diagnostics


def _tfp_step(run: Run, sampler: InducingSampler) -> tuple[Step, list[tf.Tensor]]:
    """TensorFlow Probability's sampler on the joint prior, compiled by XLA, and the same starts."""
    like, sides = to_position(run.chains[0]), sampler.sides(run.chains[0])
    prior, rng = PriorSweep(sampler.likelihood, None), np.random.default_rng(0)
    starts = [prior.whitened(to_position(chain), sides) for chain in run.chains]
    kernel = tfp.experimental.mcmc.EllipticalSliceSampler(
        lambda seed: tf.random.stateless_normal(starts[0].shape, seed, dtype=tf.float64),
        lambda z: tf.reduce_sum(prior.log_likelihood(z, like, sides)),
    )

    @tf.function(jit_compile=True, autograph=False)
    def sample(z: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        states, signal = tfp.mcmc.sample_chain(
            _TFP_KEPT_PER_CALL,
            z,
            kernel=kernel,
            num_steps_between_results=_TFP_THINNING - 1,
            trace_fn=lambda z, _: sampler.watch(prior.placed(z, like, sides), sides)["signal"],
            seed=seed,
        )
        return states[-1], signal

    def step(z: tf.Tensor) -> tuple[tf.Tensor, Arrays]:
        z, signal = sample(z, tf.constant(rng.integers(2**31, size=2, dtype=np.int32)))
        return z, {"signal": signal.numpy()}

    return step, starts


def _compare_speed(task: str, seconds: float) -> None:
    run, sampler = _started(tasks.load(task), num_latents=1, sample_hyperparameters=False)
    rng = np.random.default_rng(0)
    ours, mixed = _effective_rate(lambda chain: sampler.advance(chain, rng, 0.0)[:2], list(run.chains), seconds / 5)
    theirs, stuck = _effective_rate(*_tfp_step(run, sampler), seconds)
    print(f"{task}: {ours:,.0f} effective samples a second against TFP's {theirs:.3g}, or {ours / theirs:,.0f} times")
    print(f"  blocked: {mixed}\n  TFP: {stuck}")


def speed(options: argparse.Namespace) -> None:
    for task in ("gene50", "gene1000"):
        _compare_speed(task, options.seconds)


def _scores(model: mogp.GPRN, split: Split) -> str:
    """MSLL scores a Gaussian with the prediction's moments. The second figure scores the prediction's own density."""
    prediction = model.predict_distribution(split.X_test)
    trivial = norm.logpdf(split.Y_test, split.Y.mean(0), split.Y.std(0))
    return (
        f"SMSE {metrics.smse(split.Y_test, prediction.mean, split.Y):.4f}, "
        f"MSLL {metrics.msll(split.Y_test, prediction.mean, prediction.variance, split.Y):.3f} "
        f"({np.mean(trivial - prediction.log_density(split.Y_test, joint=False)):.3f} by its density), "
        f"coverage {metrics.coverage(split.Y_test, *prediction.interval(0.95)):.3f}"
    )


def _mixing(model: mogp.GPRN) -> str:
    state, run = "converged" if model.converged_ else "not converged", _run(model)
    return f"  {model.num_latents_} nodes, {state} after {run.num_draws:,} draws a chain: {run.diagnostics}"


def gene(options: argparse.Namespace) -> None:
    split = tasks.load("gene1000")
    _fit(split)  # the first fit of a process pays for loading TensorFlow's kernels
    (variational, quick), (sampled, slow) = _fit(split), _fit(split, options.draws, inference="ess")
    print(f"Variational: {quick:.1f} s, {_scores(variational, split)}")
    print(f"Sampled: {slow:.1f} s, or {slow / quick:.1f} times as long, {_scores(sampled, split)}\n{_mixing(sampled)}")


def small(options: argparse.Namespace) -> None:
    for task in ("gene50", "motorcycle"):
        split = tasks.load(task)
        model, seconds = _fit(split, options.draws, inference="ess")
        print(f"{task}: {seconds:.0f} s, {_scores(model, split)}\n{_mixing(model)}")


def jura(options: argparse.Namespace) -> None:
    split = tasks.load("jura")
    for num_latents in ("auto", 2):
        model, seconds = _fit(split, options.draws, inference="ess", num_latents=num_latents)
        filled = model.impute(split.X, split.Y)
        print(
            f"num_latents={num_latents}: Cd MAE {metrics.mae(np.exp(split.Y_test), np.exp(filled.mean)):.4f}, "
            f"coverage {metrics.coverage(split.Y_test, *filled.interval(0.95)):.2f}, {seconds:.0f} s\n{_mixing(model)}",
            flush=True,
        )


def with_outliers(split: Split, rng: np.random.Generator) -> Split:
    sizes = rng.choice([-1, 1], split.Y.shape) * rng.uniform(*_OUTLIER_SIZES, split.Y.shape)
    replaced = rng.random(split.Y.shape) < _OUTLIER_SHARE
    return split._replace(Y=np.where(replaced, split.Y.mean(0) + sizes * split.Y.std(0), split.Y))


def outliers(options: argparse.Namespace) -> None:
    for name, clean, settings in (
        ("simulated", simulate(num_rows=200, num_outputs=40, num_latents=2), {"num_latents": 2}),
        ("gene50", tasks.load("gene50"), {}),
    ):
        spoiled, errors = with_outliers(clean, np.random.default_rng(0)), []
        known = clean._replace(Y=np.where(spoiled.Y == clean.Y, clean.Y, np.nan))
        for label, split, noise in (
            ("clean, Gaussian", clean, {"inference": "ess"}),
            ("outliers, Student-t", spoiled, {"inference": "ess", "degrees_of_freedom": 4}),
            ("outliers as gaps, Gaussian (variational)", known, {}),
            ("outliers, Gaussian (variational)", spoiled, {}),
        ):
            model, seconds = _fit(split, options.draws, **settings, **noise)
            errors.append(metrics.smse(clean.Y_test, model.predict(clean.X_test), clean.Y))
            print(f"{name}, {label}: SMSE {errors[-1]:.4f}, {errors[-1] / errors[0]:.2f} of the clean, {seconds:.0f} s")


def scaling(_: argparse.Namespace) -> None:
    for num_outputs in (100, 1000, 3000, 10_000):
        split = simulate(num_rows=200, num_outputs=num_outputs, num_latents=2)
        run, sampler = _started(split, num_latents=2, num_inducing=30, num_chains=2)
        rng, seconds = np.random.default_rng(0), []
        for _ in range(3):
            started = time.process_time()
            sampler.advance(run.chains[0], rng, 0.0)
            seconds.append((time.process_time() - started) / BATCH)
        each = 1e3 * min(seconds)
        print(f"{num_outputs:,} outputs: {each:.1f} ms a sweep, {1e3 * each / num_outputs:.1f} µs an output")


def main() -> None:
    experiments = {experiment.__name__: experiment for experiment in (speed, gene, small, jura, outliers, scaling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=experiments, default=list(experiments))
    parser.add_argument("--seconds", type=positive_integer, default=20, help="that TFP's sampler runs for")
    parser.add_argument("--draws", type=positive_integer, help="a fixed length of each chain, in place of the default")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)  # short runs are meant, and diagnostics are printed
    for name in options.only:
        print(f"\n## {name}", flush=True)
        experiments[name](options)


if __name__ == "__main__":
    main()
